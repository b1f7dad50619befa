"""Records in a pickle how its classes were laid out, so that it is a miss once one has changed.

The record is a line for each class, in a `bytes` that the pickle pushes and pops before its value.
Any loader therefore reads such a pickle, and a pickle without a record is taken as it is.
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Iterator
from enum import Enum
from functools import lru_cache, reduce
from importlib import import_module
from typing import Any

from .classes import annotations_of, arguments_of, assigned_in, name_of

_START = pickle.PROTO + b"\x05" + pickle.NONE + pickle.POP + pickle.BINBYTES
_RECORD_AT = len(_START) + 4
_CONSTRUCTORS = "__init__", "__post_init__", "__attrs_post_init__"
_NAME_LISTS = "__slots__", "_fields"

#: A function that returns the class that has a module and a qualified name.
Find = Callable[[str, str], object]


def record(classes: set[type], find: Find) -> bytes:
    """Return what goes before a pickle that holds these classes."""
    lines = sorted(filter(None, (_line(cls, find) for cls in classes)))
    if not lines:
        return b""
    text = "\n".join(lines).encode()
    return _START + len(text).to_bytes(4, "little") + text + pickle.POP


def checked_loads(loads: Callable[[bytes], Any], find: Find, payload: bytes) -> Any:
    """Return the pickle's value, or raise if a class is not as it was recorded."""
    if payload.startswith(_START):
        length = int.from_bytes(payload[len(_START) : _RECORD_AT], "little")
        for line in payload[_RECORD_AT : _RECORD_AT + length].decode().split("\n"):
            module, name, digest = line.split("\t")
            if _digest(find(module, name)) != digest:
                raise ValueError(f"{module}.{name} has changed since the value was stored")
    return loads(payload)


def find_anywhere(module: str, name: str) -> object:
    """Find any class, as is allowed for a trusted pickle."""
    return reduce(getattr, name.split("."), sys.modules.get(module) or import_module(module))


@lru_cache(maxsize=4096)
def _line(cls: type, find: Find) -> str | None:
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    # The name of a generic model may hold an address, and then only its origin is recorded.
    if _is_in_stdlib(cls) or " at 0x" in cls.__qualname__:
        return None
    try:
        found, digest = find(module, cls.__qualname__), _digest(cls)
    except Exception:
        # The class is made at run time or is a proxy, and saves its instances as something else.
        return None
    return f"{module}\t{cls.__qualname__}\t{digest}" if found is cls else None


@lru_cache(maxsize=4096)
def _digest(cls: Any) -> str:
    from hashlib import sha256

    return sha256(repr(list(_layout(cls))).encode()).hexdigest()[:16]


def _layout(cls: Any) -> Iterator[object]:
    """Yield the fields in order, with their types. Every process of a release must get the same."""
    if issubclass(cls, Enum):
        for name, member in cls.__members__.items():
            yield name, member.value if type(member.value) in (int, str) else None
    if hasattr(getattr(cls, "_meta", None), "concrete_fields"):
        yield [(field.attname, name_of(type(field))) for field in cls._meta.concrete_fields]
    if hasattr(getattr(cls, "__table__", None), "columns"):
        yield [(column.key, name_of(type(column.type))) for column in cls.__table__.columns]
    yield [field.name for field in getattr(cls, "__attrs_attrs__", ())]
    for base in cls.__mro__:
        if not _is_in_stdlib(base):
            yield from _declared(base)


def _declared(cls: type) -> Iterator[object]:
    own = vars(cls)
    yield from ((name, _spelling(hint)) for name, hint in annotations_of(cls).items())
    for names in map(own.get, _NAME_LISTS):
        if isinstance(names, (tuple, list)):
            yield from (name for name in names if isinstance(name, str))
        elif isinstance(names, (set, frozenset, dict)):
            yield from sorted(map(str, names))
    for constructor in map(own.get, _CONSTRUCTORS):
        constructor = getattr(constructor, "__wrapped__", constructor)
        if hasattr(constructor, "__code__"):
            yield from sorted(set(assigned_in(constructor)))


def _spelling(hint: object) -> object:
    """Describe an annotation without its `repr`, which may hold an address, or resolving it."""
    if isinstance(text := getattr(hint, "__forward_arg__", hint), str):
        return text
    if hasattr(hint, "__origin__") or hasattr(hint, "__args__"):
        # The parts are sorted, since `typing` may give back an equal union that was first written in another order.
        return sorted(repr(_spelling(part)) for part in arguments_of(hint))
    return name_of(hint)


def _is_in_stdlib(cls: type) -> bool:
    """Return whether the class is the standard library's, whose pickles Python keeps readable."""
    return cls.__module__.partition(".")[0] in sys.stdlib_module_names
