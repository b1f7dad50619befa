"""What identifies an argument that is not a built-in value, in every process alike."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from datetime import date, datetime, time
from enum import Enum, Flag
from operator import attrgetter
from typing import Any
from uuid import UUID

from ._classes import name_of
from ._copying import is_standard_class

Read = Callable[[Any], object]
#: The class's name; what gives an instance's parts; and, if it has a plain spelling for a `key=`
#: template, what gives that.
Identity = tuple[str, Read, Read | None]

_BUILT_IN: dict[type, Read] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: lambda value: bytes(memoryview(value)),
    bytearray: bytes,
    OrderedDict: lambda value: list(value.items()),
    dict: dict,
    list: list,
    deque: list,
    tuple: tuple,
    set: set,
    frozenset: set,
}

_MOST_KNOWN = 1024

#: What `learn` has returned. A hit reads this without making a call.
known: dict[type, Identity | None] = {}


def learn(cls: type) -> Identity | None:
    """Return how instances of `cls` go into a key, or `None` if they have no stable identity."""
    if len(known) >= _MOST_KNOWN:
        known.clear()
    identity = known[cls] = _identity_of(cls)
    return identity


def _identity_of(cls: Any) -> Identity | None:
    name = name_of(cls)
    if issubclass(cls, type):
        return "class", name_of, name_of
    if issubclass(cls, Enum):
        # A combination of flags may have no name, and another member's value may be any object.
        return (
            name,
            attrgetter("_value_" if issubclass(cls, Flag) else "_name_"),
            attrgetter("value"),
        )
    if issubclass(cls, UUID):
        return name, attrgetter("int"), str
    if issubclass(cls, (datetime, time)):
        return name, _moment, _isoformat
    if issubclass(cls, date):
        return name, _isoformat, _isoformat
    if is_standard_class(cls):
        # Not by full name: paths moved to another module in Python 3.13.
        return cls.__name__, str, str
    if hasattr(cls, "__pydantic_fields_set__"):
        return (
            name,
            _fields([*cls.model_fields, "__pydantic_extra__", "__pydantic_private__"]),
            None,
        )
    if cls.__eq__ is object.__eq__:
        return None
    if hasattr(cls, "__dataclass_fields__"):
        from dataclasses import fields

        return name, _fields(field.name for field in fields(cls)), None
    if hasattr(cls, "__attrs_attrs__"):
        return name, _fields(field.name for field in cls.__attrs_attrs__), None
    for base, read in _BUILT_IN.items():
        if issubclass(cls, base):
            return name, _with_attributes(read), read if base in (str, int, float) else None
    return None


def _fields(names: Iterable[str]) -> Read:
    names = list(names)
    return attrgetter(*names) if names else lambda _: None


def _with_attributes(read: Read) -> Read:
    """A subclass of a built-in type may hold more than its base does."""
    return lambda value: (read(value), dict(getattr(value, "__dict__", ())))


def _isoformat(value: date | time) -> str:
    return value.isoformat()


def _moment(value: datetime | time) -> object:
    return value.isoformat(), value.fold, getattr(value.tzinfo, "key", None)
