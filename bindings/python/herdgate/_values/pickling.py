"""Writes pickles, including those of a few common values that `pickle` itself refuses."""

from __future__ import annotations

import pickle
from contextlib import suppress
from typing import Any

from .generics import origin_of, reduce_generic
from .layouts import Find, find_anywhere
from .scalars import scalar_of


class Pickler(pickle.Pickler):
    """Notes the class of every object. The pickle itself may not name it, as with Django's models."""

    def __init__(self, file: Any, find: Find, is_trusted: bool) -> None:
        super().__init__(file, 5)
        self.classes: set[type] = set()
        self._find = find
        self._is_trusted = is_trusted

    def reducer_override(self, value: Any) -> Any:
        cls = type(value)
        # Not `isinstance`, since a lazy proxy would evaluate itself to give its `__class__`.
        if issubclass(cls, type):
            if scalar_of(value) is None:
                self.classes.add(value)
            is_nameless = origin_of(value) and not self._is_found(value)
            return reduce_generic(value) if is_nameless else NotImplemented
        if cls is memoryview and value.format in "Bc" and value.ndim == 1:
            # Some drivers give one for a binary column.
            return bytes, (value.tobytes(),)
        if scalar := scalar_of(cls):
            return NotImplemented if self._is_trusted else (cls, scalar.take_apart(value))
        self.classes.add(cls)
        return NotImplemented

    def _is_found(self, cls: type) -> bool:
        """Return whether both pickle and another process's loader can find the class by its name."""
        place = cls.__module__, cls.__qualname__
        with suppress(Exception):
            return self._find(*place) is find_anywhere(*place) is cls and " at 0x" not in place[1]
        return False
