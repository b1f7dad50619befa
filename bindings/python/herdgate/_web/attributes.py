"""Keys a response by the attributes that its handler read, such as a tenant that a middleware found.

An attribute is named as in `tenant`, or with the mapping that holds it, as in `state.tenant`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

from .._errors import InvalidKey, LimitExceeded
from .._native import Template

#: A request's mappings by their names. Its own attributes are under "".
Holders = Mapping[str, Mapping[str, Any]]

#: This begins the description of a value that cannot be a key.
OPAQUE = "opaque "
#: The attribute that holds the functions to tell of each read of a watched object.
NOTES = "_herdgate_notes"
_VALUE = Template(["=", ""], ["attribute"], True, "")
_ABSENT = object()


def describe(holders: Holders, name: str, describe_value: Callable[[Any], str]) -> str | None:
    """Return an attribute as a part of a key, or `None` if the request does not have it."""
    holder, key = name.split(".", 1) if "." in name else ("", name)
    value = holders.get(holder, {}).get(key, _ABSENT)
    return None if value is _ABSENT else describe_value(value)


def as_key(value: object) -> str:
    """Write a value as a cached function's argument is written, or else name only its class."""
    try:
        return _VALUE.render(value)
    except (InvalidKey, LimitExceeded):
        return OPAQUE + type(value).__qualname__


@contextmanager
def watching_attributes(request: Any, note: Callable[[str], object]) -> Iterator[None]:
    """Report the name of each attribute that is read, present or not, except the class's methods."""
    cls, attributes = type(request), vars(request)
    outer = attributes.get(NOTES, ())
    attributes[NOTES] = (*outer, note)
    if not outer:
        request.__class__ = _watching(cls)  # type: ignore[arg-type]
    try:
        yield
    finally:
        attributes[NOTES] = outer
        if type(request) is _watching(cls):  # type: ignore[arg-type]
            request.__class__ = cls


@cache
def _watching(cls: Any) -> type:
    read = cls.__getattribute__
    members = (item for base in cls.__mro__ for item in vars(base).items())
    computed = {name for name, member in members if hasattr(type(member), "__get__")}

    def note_and_read(request: object, name: str) -> object:
        if name not in computed and not name.startswith(("__", "_herdgate")):
            for note in read(request, "__dict__").get(NOTES, ()):
                note(name)
        return read(request, name)

    namespace = {"__getattribute__": note_and_read, "__module__": cls.__module__, "__slots__": ()}
    return type(cls.__name__, (cls,), namespace)
