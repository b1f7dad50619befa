"""What a pickle may build when nobody has signed it: standard values and the listed classes."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, EnumMeta
from importlib import import_module
from typing import Any

from ._classes import name_of
from ._copying import STANDARD_VALUES, set_state

_BUILTINS = {"bool", "dict", "float", "frozenset", "int", "list", "set", "str", "tuple"}
_STANDARD = {
    **STANDARD_VALUES,
    "builtins": STANDARD_VALUES["builtins"] | _BUILTINS,
    "collections": {"Counter", "OrderedDict", "defaultdict", "deque"},
    "datetime": STANDARD_VALUES["datetime"] | {"datetime", "time"},
    # Where Python 3.13 keeps paths.
    "pathlib._local": STANDARD_VALUES["pathlib"],
    "uuid": {"UUID", "SafeUUID"},
    "zoneinfo": {"ZoneInfo"},
    # The time zone of every datetime that pydantic has parsed.
    "pydantic_core._pydantic_core": {"TzInfo"},
}


class NotListed(Exception):
    """The pickle names something that it may not build. The argument is its name."""


class Rules:
    """Answers the native loader whenever a pickle names or calls something."""

    def __init__(self, classes: Iterable[type]) -> None:
        self._found: dict[tuple[str, str], object] = {("builtins", "getattr"): _member}
        for cls in classes:
            self._found[cls.__module__, cls.__qualname__] = cls
            if cls.__module__ in ("__main__", "__mp_main__"):
                self._found["__main__", cls.__qualname__] = cls
                self._found["__mp_main__", cls.__qualname__] = cls

    def find(self, module: str, name: str) -> object:
        """Return the global of that name."""
        found = self._found.get((module, name))
        if found is None:
            if name not in _STANDARD.get(module, ()):
                raise NotListed(f"{module}.{name}")
            found = self._found[module, name] = getattr(import_module(module), name)
        return found

    def reduce(self, make: Any, arguments: tuple[Any, ...]) -> object:
        """Call a class that `find` gave."""
        if not (isinstance(make, type) or make is _member or make is _zone):
            raise NotListed(name_of(make))
        if isinstance(make, EnumMeta) and len(arguments) != 1:
            raise NotListed("a new enum")
        return make(*arguments)

    def new(self, cls: Any, arguments: tuple[object, ...], keywords: Any = None) -> object:
        """Make an empty instance of a class that `find` gave."""
        if not isinstance(cls, type):
            raise NotListed(name_of(cls))
        return cls.__new__(cls, *arguments, **(keywords or {}))

    def build(self, target: object, state: object) -> object:
        """Give an instance its state. Whatever the whole process shares must not be changed."""
        if isinstance(target, (type, Enum)) or target is _member or target is _zone:
            raise NotListed(f"a change to {name_of(target)}")
        set_state(target, state)
        return target


def _member(owner: Any, name: str) -> object:
    """Stands in for `getattr`, with which time zones and some versions' enums are pickled."""
    if isinstance(owner, EnumMeta):
        return owner.__members__[name]
    if (name_of(owner), name) == ("zoneinfo.ZoneInfo", "_unpickle"):
        return _zone
    raise NotListed(f"{name_of(owner)}.{name}")


def _zone(key: str, _cached: bool) -> object:
    from zoneinfo import ZoneInfo

    return ZoneInfo(key)
