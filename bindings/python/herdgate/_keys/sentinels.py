"""Names the sentinels among a function's arguments, such as `MISSING = object()`, alike in every process."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from .._values.classes import name_of

#: With one of these, an object may stand for something that changes, as a proxy does.
_BEHAVIOUR = {"__aenter__", "__call__", "__enter__", "__getattr__", "__getitem__", "__iter__"}
_SINGLETONS = {"ellipsis", "NotImplementedType", "PydanticUndefinedType", "_NoValueType"}


class Sentinels:
    """Finds a sentinel among a function's defaults, its module's globals or those of the sentinel's class."""

    def __init__(self, function: Any, signature: inspect.Signature) -> None:
        self._defaults = {name: p.default for name, p in signature.parameters.items()}
        self._globals = getattr(inspect.unwrap(function), "__globals__", {})
        #: Names by `id`. Holding the objects keeps those unique.
        self._found: dict[int, tuple[object, str]] = {}

    def __call__(self, value: object) -> object:
        """Return what stands for the value in a key, or `None` if it is no sentinel."""
        cls: Any = type(value)
        if cls.__name__ in _SINGLETONS:
            return cls.__name__
        # A guest has no identity of its own, so that a route's `user` function may not return one.
        if name_of(cls) == "django.contrib.auth.models.AnonymousUser":
            return cls.__name__
        if not _is_inert(cls) or (labels := _labels(value)) is None:
            return None
        if id(value) not in self._found:
            home = getattr(sys.modules.get(cls.__module__), "__dict__", {})
            name = (
                _name_in(home, value, name_of(cls))
                or _name_in(self._defaults, value, "default")
                or _name_in(self._globals, value, "global")
            )
            if name is None:
                return None
            self._found[id(value)] = value, name
        return self._found[id(value)][1], *labels


def _name_in(scope: Mapping[str, object], value: object, label: str) -> str | None:
    names = [name for name, held in list(scope.items()) if held is value]
    return f"{label} {min(names)}" if names else None


@lru_cache(maxsize=1024)
def _is_inert(cls: type) -> bool:
    """Return whether instances can do nothing but be compared. A native class would have public members."""
    members = dir(cls)
    is_public = any(not name.startswith("_") for name in members)
    return not is_public and _BEHAVIOUR.isdisjoint(members) and "__next__" not in members


def _labels(value: object) -> list[tuple[str, object]] | None:
    """Return the instance's attributes, unless one is more than a name."""
    held = dict(getattr(value, "__dict__", {}))
    for name, member in inspect.getmembers(type(value), inspect.ismemberdescriptor):
        with suppress(AttributeError):
            held[name] = member.__get__(value)
    is_label = all(part is None or type(part) in (str, bool) for part in held.values())
    return sorted(held.items()) if is_label else None
