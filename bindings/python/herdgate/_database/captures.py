"""Finds the objects that a fetcher has within reach, without running any of their code."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

#: How many attributes deep to look, which is enough for `self.repository.session`.
_DEPTH = 2


def within_reach(
    fetcher: object, arguments: Iterable[object], is_opaque: Callable[[type], bool]
) -> Iterator[object]:
    """Yield the arguments, what the fetcher captures, and the attributes of both."""
    values = [*arguments, *_captured_by(fetcher)]
    for _ in range(_DEPTH):
        yield from values
        holders = [(value, _fields(type(value), is_opaque)) for value in values]  # type: ignore[arg-type]
        values = [held for value, fields in holders if fields for held in _read(value, fields)]
    yield from values


def _captured_by(fetcher: Any) -> list[object]:
    kind = type(fetcher)
    if kind is partial:
        return [*fetcher.args, *fetcher.keywords.values(), *_captured_by(fetcher.func)]
    if kind is MethodType:
        return [fetcher.__self__, *_captured_by(fetcher.__func__)]
    if kind is not FunctionType:
        return [fetcher]
    values = [
        *(fetcher.__defaults__ or ()),
        *map(fetcher.__globals__.get, fetcher.__code__.co_names),
    ]
    for cell in fetcher.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:
            # The variable has yet to be assigned.
            continue
    wrapped = vars(fetcher).get("__wrapped__")
    return values + _captured_by(wrapped) if wrapped else values


@lru_cache(maxsize=1024)
def _fields(cls: type, is_opaque: Callable[[type], bool]) -> list[Any]:
    """Return the descriptors of an instance's slots and of its `__dict__`."""
    if issubclass(cls, (type, ModuleType, FunctionType)) or is_opaque(cls):
        return []
    return [
        field
        for base in cls.__mro__
        for name, field in vars(base).items()
        if (type(field) is MemberDescriptorType and "__slots__" in vars(base))
        or (type(field) is GetSetDescriptorType and name == "__dict__")
    ]


def _read(value: object, fields: list[Any]) -> list[object]:
    held: list[object] = []
    for field in fields:
        try:
            content = field.__get__(value)
        except AttributeError:
            continue
        held += content.values() if field.__name__ == "__dict__" else [content]
    return held
