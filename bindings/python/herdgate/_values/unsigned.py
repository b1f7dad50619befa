"""Limits an unsigned pickle to building standard values and the listed classes."""

from __future__ import annotations

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from copyreg import dispatch_table
from enum import Enum, EnumMeta
from functools import cache, partial
from importlib import import_module
from types import FunctionType, SimpleNamespace
from typing import Any

from .classes import name_of
from .copying import REDUCING_HOOKS, STANDARD_VALUES
from .generics import origin_of, parametrise
from .scalars import find_scalar, scalar_of

_BUILTINS = {"bool", "bytes", "dict", "float", "frozenset", "int", "list", "set", "str", "tuple"}
_STANDARD = {
    **STANDARD_VALUES,
    "builtins": STANDARD_VALUES["builtins"] | _BUILTINS,
    "collections": {"Counter", "OrderedDict", "defaultdict", "deque"},
    "datetime": STANDARD_VALUES["datetime"] | {"datetime", "time"},
    # Where Python 3.13 keeps paths.
    "pathlib._local": STANDARD_VALUES["pathlib"],
    "types": {"SimpleNamespace"},
    "uuid": {"UUID", "SafeUUID"},
    "zoneinfo": {"ZoneInfo"},
    # The time zone of every datetime that pydantic has parsed.
    "pydantic_core._pydantic_core": {"TzInfo"},
    # What asyncpg gives for a uuid column.
    "asyncpg.pgproto.pgproto": {"UUID"},
}
# The classes of these modules are safe to call with any arguments.
_SAFE_MODULES = {"asyncpg.pgproto.pgproto", "datetime", "decimal", "uuid"}
_MADE_FROM: dict[type, type] = {set: list, frozenset: list, bytearray: bytes}
_SCALARS = {bool, bytes, float, int, str, type(None)}
_PYDANTIC_STATE = (
    "__dict__",
    "__pydantic_extra__",
    "__pydantic_fields_set__",
    "__pydantic_private__",
)


class NotListed(Exception):
    """The pickle names something that it may not build."""

    def __init__(self, what: str, place: tuple[str, str] | None = None) -> None:
        super().__init__(what)
        #: The module and the name, if it is a global that was not found.
        self.place = place


class Allowlist:
    """Answers the native loader whenever a pickle names, makes or restores something."""

    def __init__(self, classes: Iterable[type]) -> None:
        self._listed = set(classes)
        self._listed.update(filter(None, [origin_of(cls) for cls in self._listed]))
        self._named: dict[tuple[str, str], object] = {
            ("builtins", "getattr"): _member,
            (parametrise.__module__, parametrise.__name__): parametrise,
        }
        for cls in self._listed:
            is_main = cls.__module__ in ("__main__", "__mp_main__")
            for module in ("__main__", "__mp_main__") if is_main else (cls.__module__,):
                self._named[module, cls.__qualname__] = cls
        # These are called for every pickle, so their answers are cached.
        self.find = cache(self._find)
        self.maker = cache(self._maker)
        self.allocator = cache(self._allocator)
        self.restorer = cache(self._restorer)

    def _find(self, module: str, name: str) -> object:
        """Return the global of that name, if it is allowed."""
        if (module, name) in self._named:
            return self._named[module, name]
        if name in _STANDARD.get(module, ()):
            return getattr(import_module(module), name)
        if scalar := find_scalar(module, name):
            return scalar
        raise NotListed(f"{module}.{name}", (module, name))

    def _maker(self, make: Any) -> Callable[..., object]:
        """Return what to call in place of something that `find` gave."""
        if make is _member or make is _zone or make is parametrise:
            return make
        if scalar := scalar_of(make):
            return partial(scalar.rebuild, make)
        if isinstance(make, EnumMeta):
            return partial(_enum_member, make)
        guarded = self._guarded(make, make)
        if not _is_pickled_as_a_call(make):
            raise NotListed(f"a call of {name_of(make)}")
        return guarded

    def _allocator(self, cls: Any, with_keywords: bool) -> Callable[..., object]:
        """Return what makes an empty instance, from arguments or from a tuple and a dict of them."""
        # Only `maker` checks a scalar's parts. An earlier release pickled a listed one in its own way.
        if scalar_of(cls) and (cls not in self._listed or cls.__module__ == "numpy"):
            raise NotListed(f"an empty {name_of(cls)}")
        allocate = self._guarded(cls, partial(cls.__new__, cls))
        return (lambda args, kwargs: allocate(*args, **kwargs)) if with_keywords else allocate

    def _restorer(self, cls: Any) -> Callable[[Any, Any], object] | tuple[str, ...] | None:
        """Return a function that restores an instance's state, or the names that the state must hold.

        `None` means that a state which is a dict goes into the instance's own.
        """
        is_listed = cls in self._listed or origin_of(cls) in self._listed
        has_state = (
            is_listed or cls in (OrderedDict, SimpleNamespace) or name_of(cls) == "uuid.UUID"
        )
        # Whatever the whole process shares must not be changed.
        if not has_state or issubclass(cls, (type, Enum)):
            raise NotListed(f"a change to a {name_of(cls)}")
        if _sets_attributes(cls):
            return _PYDANTIC_STATE
        restore = getattr(cls, "__setstate__", None)
        if restore is BaseException.__setstate__:
            return _restore_exception
        return partial(_restore_uuid, restore) if _is_uuid_setstate(restore) else restore

    def _guarded(self, cls: Any, make: Callable[..., object]) -> Callable[..., object]:
        if not isinstance(cls, type):
            raise NotListed(f"a call of a {name_of(type(cls))}")
        base = _standard_base(cls)
        if base is None or base.__module__ in _SAFE_MODULES:
            return make

        def guarded(*arguments: object) -> object:
            if not _are_as_pickled(base, arguments):
                raise ValueError(f"pickle does not make a {name_of(cls)} from such arguments")
            return make(*arguments)

        return guarded


def _sets_attributes(cls: Any) -> bool:
    """Return whether `__setstate__` is pydantic's, which only sets each item of the state."""
    pydantic = sys.modules.get("pydantic.main")
    return (
        pydantic is not None
        and hasattr(cls, "__pydantic_fields_set__")
        and cls.__setstate__ is pydantic.BaseModel.__setstate__
    )


def _standard_base(cls: type) -> type | None:
    """Return the standard class that `cls` is, or whose way of pickling it inherits, if any."""
    for base in cls.__mro__:
        if base in (bytes, bytearray) or base.__qualname__ in _STANDARD.get(base.__module__, ()):
            return base
        if base in dispatch_table or not REDUCING_HOOKS.isdisjoint(vars(base)):
            break
    return None


def _are_as_pickled(cls: type, arguments: tuple[Any, ...]) -> bool:
    """Return whether pickle writes such arguments. Others can fill the memory: `list(range(10**12))`."""
    kinds = tuple(map(type, arguments))
    if cls is Counter:
        return kinds == (dict,)
    if cls is SimpleNamespace:
        return not arguments
    if cls is deque:
        return not arguments or (kinds[0] is tuple and not arguments[0])
    if cls is defaultdict:
        return len(arguments) <= 1
    if cls.__module__ == "builtins" and cls not in (complex, range):
        return kinds in ((), (_MADE_FROM.get(cls, cls),))
    if cls.__module__ == "fractions" and kinds == (str,):
        return "e" not in arguments[0].lower()
    return {int, float, str}.issuperset(kinds)


def _is_pickled_as_a_call(cls: Any) -> bool:
    """Return whether pickle calls the class. Another's constructor may expand a huge `range`."""
    return (
        cls in dispatch_table
        or cls.__reduce__ is not object.__reduce__
        or cls.__reduce_ex__ is not object.__reduce_ex__
        or cls.__module__ == "builtins"
    )


def _enum_member(cls: Any, value: object) -> object:
    """Find a member without the enum's own error, whose `repr` of nested lists can be huge."""
    if type(value) in _SCALARS:
        return cls(value)
    for member in cls.__members__.values():
        if member.value == value:
            return member
    raise ValueError(f"{name_of(cls)} has no such member")


def _is_uuid_setstate(restore: object) -> bool:
    return isinstance(restore, FunctionType) and name_of(restore) == "uuid.UUID.__setstate__"


def _restore_uuid(restore: Any, target: object, state: Any) -> None:
    if type(dict.get(state, "is_safe")) not in _SCALARS:
        raise ValueError("pickle does not give a UUID such a state")
    restore(target, state)


def _restore_exception(target: BaseException, state: Any) -> None:
    if type(dict.get(state, "args", ())) is not tuple:
        raise ValueError("pickle does not give an exception such a state")
    BaseException.__setstate__(target, state)


def _member(owner: Any, name: str) -> object:
    """Stand in for `getattr`, with which time zones and some versions' enums are pickled."""
    if not isinstance(owner, type) or type(name) is not str:
        raise NotListed(f"an attribute of a {name_of(type(owner))}")
    if isinstance(owner, EnumMeta):
        return owner.__members__[name]
    if (name_of(owner), name) == ("zoneinfo.ZoneInfo", "_unpickle"):
        return _zone
    raise NotListed(f"{name_of(owner)}.{name}")


def _zone(key: str, _cached: bool) -> object:
    from zoneinfo import ZoneInfo

    return ZoneInfo(key)
