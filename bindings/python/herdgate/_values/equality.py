"""Finds what a codec has changed in a value."""

from __future__ import annotations

from typing import Any

_LEAVES = frozenset({str, int, bool, bytes, type(None)})
_CONTAINERS = list, tuple, dict

#: The parts on which a verdict depends, or `None` if two values differ.
Parts = list[tuple[object, object]] | None


def find_change(before: object, after: object, *, exact: bool) -> tuple[object, object] | None:
    """Return the first part of `before` that changed, with what it became.

    Unless `exact`, a class's own pickling may give an equal value of another type.
    """
    # This loop visits each pair once, and does not recurse, since values may be deep or contain themselves.
    pairs: list[tuple[Any, Any]] = [(before, after)]
    seen: dict[tuple[int, int], object] = {}
    while pairs:
        pair = old, new = pairs.pop()
        if type(old) is not type(new):
            if exact:
                return pair
        elif type(old) in _LEAVES:
            if old != new:
                return pair
            continue
        if old is not new and seen.setdefault((id(old), id(new)), pair) is pair:
            parts = _parts(old, new)
            if parts is None:
                return pair
            pairs += parts
    return None


def _parts(old: Any, new: Any) -> Parts:
    cls: Any = type(new)
    if cls in _CONTAINERS and isinstance(old, cls):
        return _items(old, new)
    if cls is float and type(old) is float:
        return [] if repr(old) == repr(new) else None
    if cls is object:
        # A bare sentinel would no longer be itself.
        return None
    if not _is_unequal(old, new):
        return []
    if not isinstance(old, cls):
        return None
    # Unequal may only mean that it holds a NaN, or an object that is compared by identity.
    if isinstance(old, _CONTAINERS):
        return _items(old, new)
    attributes, kept = getattr(old, "__dict__", {}), getattr(new, "__dict__", {})
    # A private attribute that is gone was a memo or a lock, which the class chose to drop.
    if any(name not in kept and not name.startswith("_") for name in attributes):
        return None
    return [(part, kept[name]) for name, part in attributes.items() if name in kept]


def _items(old: Any, new: Any) -> Parts:
    if len(old) != len(new):
        return None
    if isinstance(old, dict):
        return [*zip(old, new, strict=True), *zip(old.values(), new.values(), strict=True)]
    return list(zip(old, new, strict=True))


def _is_unequal(old: object, new: object) -> bool:
    """Return whether `==` says no. That of an array says neither, and identity means nothing here."""
    if type(old).__eq__ is object.__eq__:
        return False
    try:
        return (old == new) is False
    except Exception:
        return False
