"""Decides how an instance of a class is written into a key, the same way in every process."""

from __future__ import annotations

import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Collection
from datetime import date, datetime, time, timezone
from enum import Enum, Flag
from functools import cached_property, lru_cache
from operator import attrgetter
from types import MemberDescriptorType, WrapperDescriptorType
from typing import Any
from uuid import UUID

from .._native import Identity
from .._values.classes import name_of
from .._values.copying import is_standard_class, is_transparent
from .entities import refuse_unsaved, saved_row
from .libraries import library_identity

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

#: The results of `learn`, which native code reads without calling Python.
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
        mixin = next((_BUILT_IN[b] for b in (str, int, float, bytes) if issubclass(cls, b)), None)
        subclass = name if mixin else None
        return Identity(name, parts, attrgetter("value"), subclass=subclass, built_in=mixin)
    if saved := saved_row(cls):
        # An entity that is also a dataclass or a pydantic model has its fields until it is saved.
        return Identity(name, _model_parts(cls) or refuse_unsaved, saved=saved)
    if known_class := library_identity(cls):
        return known_class
    standard: Any = next(filter(_is_standard, cls.__mro__), cls)
    subclass = None if cls is standard else name
    if issubclass(cls, UUID):
        return Identity(name_of(standard), _fields(cls, ["int"]), str, subclass=subclass)
    if issubclass(cls, (datetime, time)):
        return Identity(name_of(standard), _datetime_parts, _isoformat, subclass=subclass)
    if issubclass(cls, date):
        return Identity(name_of(standard), _isoformat, _isoformat, subclass=subclass)
    if cls is timezone:
        # Its `str` is only its name, and "CST" names several.
        return Identity(name, repr, lambda zone: str(timezone(zone.utcoffset(None))))
    if is_standard_class(cls):
        # Not by full name: paths moved to another module in Python 3.13.
        return Identity(cls.__name__, str, str)
    if (fields := _model_parts(cls)) is not None:
        return Identity(name, fields)
    if cls.__eq__ is object.__eq__:
        return None
    if subclass and cls.__eq__ is standard.__eq__:
        return _of_standard_subclass(cls, standard)
    for base, read in _BUILT_IN.items():
        if issubclass(cls, base):
            return _of_built_in_subclass(cls, base, read)
    return None


def by_attributes(value: object, inner: Collection[object]) -> object:
    """Return a plain object's class and attributes, and any other value as it is.

    An attribute is taken apart in turn if its class is among `inner`.
    """
    read = _attribute_reader(type(value))  # type: ignore[arg-type]
    if read is None:
        return value
    cls, attributes = read(value)
    others = [other for other in inner if other is not cls]
    return cls, {
        name: by_attributes(held, others) if type(held) in others else held
        for name, held in attributes.items()
    }


@lru_cache(maxsize=_MOST_KNOWN)
def _attribute_reader(cls: type) -> Callable[[Any], tuple[object, dict[str, object]]] | None:
    is_plain = cls.__module__ != "builtins" and is_transparent(cls) and not learn(cls)
    return _with_attributes(cls, type) if is_plain else None


def _model_parts(cls: Any) -> list[str] | Read | None:
    """Return what identifies a pydantic model, a dataclass or an attrs class."""
    if hasattr(cls, "__pydantic_fields_set__"):
        # Which fields were set matters to `exclude_unset`.
        hidden = "__pydantic_extra__", "__pydantic_private__", "__pydantic_fields_set__"
        return _fields(cls, [*cls.model_fields, *hidden])
    if cls.__eq__ is object.__eq__:
        return None
    if hasattr(cls, "__dataclass_fields__"):
        from dataclasses import fields

        return _dataclass_parts(cls, [field.name for field in fields(cls)])
    if hasattr(cls, "__attrs_attrs__"):
        return _dataclass_parts(cls, [field.name for field in cls.__attrs_attrs__])
    return None


def _is_standard(cls: type) -> bool:
    return is_standard_class(cls) or name_of(cls) in ("datetime.datetime", "datetime.time")


def _of_standard_subclass(cls: type, base: Any) -> Identity:
    """Give an instance the key of the equal standard value, unless it has its own attributes."""
    read = _with_attributes(cls, base.__str__, dir(base))

    def parts(value: object) -> object:
        text, attributes = read(value)
        return (text, attributes) if attributes else text

    return Identity(base.__name__, parts, base.__str__, subclass=name_of(cls))


def _of_built_in_subclass(cls: type, base: type, read: Read) -> Identity:
    """Give an instance the key of the equal built-in value, unless it has its own attributes."""
    name, parts = name_of(cls), _with_attributes(cls, read)
    # Native code does not write these itself.
    if base in (OrderedDict, deque, bytearray):
        return Identity(name_of(base), parts, subclass=None if cls is base else name)

    def built_in(value: object) -> object:
        equal, attributes = parts(value)
        return None if attributes else equal

    text = read if base in (str, int, float) else None
    return Identity(name, parts, text, subclass=name, built_in=built_in)


def _fields(cls: type, names: list[str]) -> list[str] | Read:
    """Return the names for native code to read, or a function if the class overrides reading."""
    if isinstance(cls.__getattribute__, WrapperDescriptorType):
        return list(map(sys.intern, names))
    return lambda value: [getattr(value, name) for name in names]


def _dataclass_parts(cls: Any, names: list[str]) -> list[str] | Read:
    """Identify a dataclass or attrs class by its fields, and by any attributes that its code sets."""
    is_decorated = "__dataclass_fields__" in vars(cls) or "__attrs_attrs__" in vars(cls)
    code = getattr(cls.__init__, "__code__", None)
    is_generated = code is not None and code.co_filename.startswith(("<string>", "<attrs "))
    hooks = "__post_init__", "__attrs_pre_init__", "__attrs_post_init__"
    if is_decorated and is_generated and not any(hasattr(cls, hook) for hook in hooks):
        return _fields(cls, names)
    return _with_attributes(cls, lambda value: [getattr(value, name) for name in names], names)


def _with_attributes(
    cls: type, read: Read, covered: Collection[str] = ()
) -> Callable[[Any], tuple[object, dict[str, object]]]:
    """Add the attributes that `read` has not `covered`, except those that are only memos."""
    members = {name: member for base in cls.__mro__[::-1] for name, member in vars(base).items()}
    memos = [name for name, member in members.items() if isinstance(member, cached_property)]
    skipped = {*covered, *memos, "__orig_class__", "_attrs_cached_hash", "_sa_instance_state"}
    slots = [
        name
        for name, member in members.items()
        if isinstance(member, MemberDescriptorType)
        and "__slots__" in vars(member.__objclass__)
        # The slots that attrs adds beside its fields are for memos.
        and "__attrs_attrs__" not in vars(member.__objclass__)
        and name not in skipped
    ]

    def parts(value: object) -> tuple[object, dict[str, object]]:
        attributes = getattr(value, "__dict__", None)
        held = {n: item for n, item in attributes.items() if n not in skipped} if attributes else {}
        for name in slots:
            if hasattr(value, name):
                held[name] = getattr(value, name)
        # The order in which they were set means nothing.
        return read(value), dict(sorted(held.items()))

    return parts


def _isoformat(value: date | time) -> str:
    return value.isoformat()


def _datetime_parts(value: datetime | time) -> object:
    # zoneinfo calls a zone's name `key`, and pytz `zone`.
    zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
    return value.isoformat(), value.fold, zone or value.tzname()
