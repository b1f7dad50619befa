"""Checks that a value came back from its codec equal and of the same types."""

from __future__ import annotations

from typing import Any

from .copying import reduce

_LEAVES = frozenset({str, int, bool, bytes, type(None)})


def find_change(before: object, after: object) -> tuple[object, object] | None:
    """Return the first part of `before` that changed, with what it became."""
    # This loop visits each pair once, and does not recurse, since values may be deep or contain themselves.
    pairs: list[tuple[Any, Any]] = [(before, after)]
    seen: dict[tuple[int, int], object] = {}
    while pairs:
        pair = old, new = pairs.pop()
        if type(old) is not type(new):
            return pair
        if type(old) in _LEAVES:
            if old != new:
                return pair
        elif old is not new and seen.setdefault((id(old), id(new)), pair) is pair:
            parts = _parts(old, new)
            if parts is None:
                return pair
            pairs += parts
    return None


def _parts(old: Any, new: Any) -> list[tuple[object, object]] | None:
    """Return the parts on which the verdict depends, or `None` if the two differ."""
    cls: Any = type(old)
    if cls is list or cls is tuple:
        return list(zip(old, new, strict=True)) if len(old) == len(new) else None
    if cls is dict:
        if len(old) != len(new):
            return None
        return [*zip(old, new, strict=True), *zip(old.values(), new.values(), strict=True)]
    if cls is float:
        return [] if repr(old) == repr(new) else None
    if cls is object:
        return None
    if _equal(old, new):
        return []
    # Unequal may only mean that the class has no `==`, or holds a NaN or an object that has none.
    if cls is set or cls is frozenset:
        return [] if len(old) == len(new) else None
    if cls.__eq__ is not object.__eq__ and (attributes := getattr(old, "__dict__", None)):
        if not attributes.keys() <= vars(new).keys():
            return None
        return [(attribute, vars(new)[name]) for name, attribute in attributes.items()]
    return [(_contents(old), _contents(new))]


def _equal(old: object, new: object) -> bool:
    try:
        return (old == new) is True
    except Exception:
        return False


def _contents(value: object) -> object:
    """Return what pickle keeps of an object, apart from the function that rebuilds it."""
    reduced = reduce(value)
    if isinstance(reduced, str):
        return reduced
    # An array hands over its memory in a wrapper that cannot be compared.
    arguments = [bytes(a.raw()) if type(a).__name__ == "PickleBuffer" else a for a in reduced[1]]
    return arguments, reduced[2:5]
