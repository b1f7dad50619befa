"""What identifies an argument that is not a built-in value, in every process alike."""

from __future__ import annotations

import sys
from collections import OrderedDict, deque
from collections.abc import Callable
from datetime import date, datetime, time
from enum import Enum, Flag
from operator import attrgetter
from types import WrapperDescriptorType
from typing import Any
from uuid import UUID

from ._classes import name_of
from ._copying import is_standard_class
from ._native import Identity

Read = Callable[[Any], object]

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
        return Identity("class", name_of, name_of)
    if issubclass(cls, Enum):
        # A combination of flags may have no name, and another member's value may be any object.
        parts = _fields(cls, ["_value_" if issubclass(cls, Flag) else "_name_"])
        return Identity(name, parts, attrgetter("value"))
    if issubclass(cls, UUID):
        return Identity(name, _fields(cls, ["int"]), str)
    if issubclass(cls, (datetime, time)):
        return Identity(name, _moment, _isoformat)
    if issubclass(cls, date):
        return Identity(name, _isoformat, _isoformat)
    if is_standard_class(cls):
        # Not by full name: paths moved to another module in Python 3.13.
        return Identity(cls.__name__, str, str)
    if hasattr(cls, "__pydantic_fields_set__"):
        hidden = "__pydantic_extra__", "__pydantic_private__"
        return Identity(name, _fields(cls, [*cls.model_fields, *hidden]))
    if cls.__eq__ is object.__eq__:
        return None
    if hasattr(cls, "__dataclass_fields__"):
        from dataclasses import fields

        return Identity(name, _fields(cls, [field.name for field in fields(cls)]))
    if hasattr(cls, "__attrs_attrs__"):
        return Identity(name, _fields(cls, [field.name for field in cls.__attrs_attrs__]))
    for base, read in _BUILT_IN.items():
        if issubclass(cls, base):
            text = read if base in (str, int, float) else None
            return Identity(name, _with_attributes(read), text)
    return None


def _fields(cls: type, names: list[str]) -> list[str] | Read:
    """Native code reads names as `object` does, which a class may have overridden."""
    if isinstance(cls.__getattribute__, WrapperDescriptorType):
        return list(map(sys.intern, names))
    return lambda value: [getattr(value, name) for name in names]


def _with_attributes(read: Read) -> Read:
    """A subclass of a built-in type may hold more than its base does."""
    return lambda value: (read(value), dict(getattr(value, "__dict__", ())))


def _isoformat(value: date | time) -> str:
    return value.isoformat()


def _moment(value: datetime | time) -> object:
    return value.isoformat(), value.fold, getattr(value.tzinfo, "key", None)
