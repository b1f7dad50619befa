"""Tells the native planner how to copy an object that is not a built-in container."""

from __future__ import annotations

import copyreg
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import datetime, time
from enum import Enum
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from .scalars import scalar_of

#: A function that makes the object, its arguments, the attributes to set, and perhaps a
#: function to call with it and with a state.
Recipe = tuple[
    Callable[..., object],
    tuple[object, ...],
    dict[str, object],
    tuple[Callable[[Any, Any], object], object] | None,
]

#: Immutable classes of the standard library, which pickle keeps exactly, by top-level module.
STANDARD_VALUES = {
    "builtins": {"complex", "range"},
    "datetime": {"date", "timedelta", "timezone"},
    "decimal": {"Decimal"},
    "fractions": {"Fraction"},
    "ipaddress": {f"IPv{v}{kind}" for v in "46" for kind in ("Address", "Interface", "Network")},
    "pathlib": {"PosixPath", "PurePosixPath", "PureWindowsPath"},
    "uuid": {"UUID"},
}

REDUCING_HOOKS = {"__reduce__", "__reduce_ex__", "__getnewargs__", "__getnewargs_ex__"}

_STANDARD, _DATETIME, _SHARED, _TRANSPARENT, _OPAQUE = range(5)
_NEW_OBJECT = copyreg.__newobj__  # type: ignore[attr-defined]
_LOADING_HOOKS = "__new__", "__reduce__", "__reduce_ex__", "__setstate__"
_SAVING_HOOKS = {*REDUCING_HOOKS, "__getstate__"}
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_CONTAINERS = (OrderedDict, defaultdict, deque, Counter)
_SAFE_BASES = {object, int, float, str, bytes, tuple, list, dict, set, frozenset, *_CONTAINERS}


@lru_cache(maxsize=1024)
def class_kind(cls: type) -> int | tuple[str, ...]:
    """Return the planner's `ClassKind` of a class, or the attributes that make up its instances."""
    if is_standard_class(cls):
        return _STANDARD
    if cls is datetime or cls is time:
        return _DATETIME
    is_zone = (cls.__module__, cls.__qualname__) == ("zoneinfo", "ZoneInfo")
    is_numpy_scalar = cls.__module__ == "numpy" and scalar_of(cls) is not None
    if (
        is_zone
        or is_numpy_scalar
        or issubclass(cls, (Enum, type, FunctionType, BuiltinFunctionType))
    ):
        return _SHARED
    return (_own_attributes(cls) or _TRANSPARENT) if is_transparent(cls) else _OPAQUE


def is_standard_class(cls: type) -> bool:
    """Return whether `cls` is one of `STANDARD_VALUES`."""
    return cls.__qualname__ in STANDARD_VALUES.get(str(cls.__module__).partition(".")[0], ())


def recipe(value: Any) -> Recipe | bool:
    """Return how to rebuild `value`; `True` if copies may share it; `False` to decode each anew."""
    cls: Any = type(value)
    try:
        # An unsigned entry chooses an instance's attributes, which pickle would take for its hooks.
        if not _SAVING_HOOKS.isdisjoint(getattr(value, "__dict__", ())):
            return False
        reduced = reduce(value)
    except Exception:
        # A custom codec's classes need not be picklable.
        return False
    if isinstance(reduced, str):
        return True
    make, arguments, state, items, pairs, setter = reduced
    if not _is_stateless(make) or (setter and not _is_stateless(setter)):
        return False
    if make is _NEW_OBJECT:
        make = arguments[0].__new__
    if items or pairs or setter:
        return make, arguments, {}, (_restore, (state, items, pairs, setter))
    if state is None:
        return make, arguments, {}, None
    if not hasattr(cls, "__setstate__"):
        return make, arguments, _attributes(state), None
    return make, arguments, {}, (cls.__setstate__, state)


def reduce(value: Any) -> tuple[Any, ...] | str:
    """Return the six parts that pickle takes `value` apart into, or the name of a global."""
    reducer = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(5)
    if isinstance(reduced, str):
        return reduced
    make, arguments, state, items, pairs, setter = (*reduced, None, None, None, None)[:6]
    return make, arguments, state, list(items or ()), list(pairs or ()), setter


def set_state(target: Any, state: Any) -> None:
    """Give a new object its state, as unpickling does."""
    if hook := getattr(type(target), "__setstate__", None):
        hook(target, state)
        return
    own, slots = state if type(state) is tuple else (state, None)
    if own:
        vars(target).update(dict.items(own))
    for name, attribute in dict.items(slots or {}):
        object.__setattr__(target, name, attribute)


def _own_attributes(cls: Any) -> tuple[str, ...]:
    """Return `__dict__` and the slots, if unpickling only makes an empty instance and sets those."""
    django = sys.modules.get("django.db.models.base")
    pydantic = sys.modules.get("pydantic.main")
    known = object, django and django.Model, pydantic and pydantic.BaseModel
    if cls in copyreg.dispatch_table or not any(_loads_as(cls, base) for base in known if base):
        return ()
    slots = {
        name: member
        for base in cls.__mro__
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType
        and (member.__objclass__, member.__name__) == (base, name)
    }
    if any(getattr(cls, name, None) is not slot for name, slot in slots.items()):
        return ()
    return ("__dict__", *slots) if cls.__dictoffset__ else tuple(slots)


def _loads_as(cls: type, base: type) -> bool:
    return issubclass(cls, base) and all(
        getattr(cls, hook, None) is getattr(base, hook, None) for hook in _LOADING_HOOKS
    )


def _is_stateless(function: object) -> bool:
    """Return whether copies may share a function. A `partial`, closure or method holds objects."""
    if isinstance(function, (BuiltinFunctionType, MethodType)):
        return function.__self__ is None or isinstance(function.__self__, (type, ModuleType))
    return isinstance(function, type) or (
        type(function) is FunctionType and not function.__closure__
    )


def _restore(target: Any, parts: tuple[Any, ...]) -> None:
    state, items, pairs, setter = parts
    for item in items:
        target.append(item)
    for key, item in pairs:
        target[key] = item
    if state is not None:
        (setter or set_state)(target, state)


def _attributes(state: Any) -> dict[str, object]:
    own, slots = state if type(state) is tuple else (state, {})
    return {"__dict__": own, **slots} if own else slots


def is_transparent(cls: type) -> bool:
    """Return whether the class has no unknown native code, which may keep a buffer as NumPy does."""
    return all(
        base in _SAFE_BASES
        or base.__module__ == "typing"
        or base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        for base in cls.__mro__
    )
