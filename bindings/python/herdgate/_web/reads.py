"""Notes which parts of a request its handler reads, so that the response can be keyed by them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from .attributes import OPAQUE, Holders, as_key, describe

#: The stand-in for the key of a read that takes everything, such as `items()`.
EVERYTHING = ...
#: The methods of a mapping that read the key in their first argument, and those that read all keys.
BY_KEY = ("__contains__", "__getitem__", "get", "pop", "setdefault")
WHOLE = (
    *("__eq__", "__iter__", "__len__", "__ne__", "__or__", "__repr__", "__reversed__", "__ror__"),
    *("copy", "items", "keys", "popitem", "values"),
)

Note = Callable[[Any], object]


class Reads:
    """The headers, cookies and attributes that a handler asked for, present or not."""

    def __init__(self) -> None:
        self.headers: set[str] = set()
        self.cookies: set[str] = set()
        self.all_headers = False
        #: Each attribute's description, as of its first read. The handler may go on to change it.
        self.attributes: dict[str, str | None] = {}
        self._holders: Holders = {}
        self._ignored: Collection[str] = ()
        self._describe_value: Callable[[Any], str] = as_key

    def start_from(
        self, holders: Holders, ignored: Collection[str], describe_value: Callable[[Any], str]
    ) -> None:
        """Take copies of the request's mappings, as they are before the handler runs."""
        self._holders, self._ignored, self._describe_value = holders, ignored, describe_value

    def attribute(self, name: str) -> str | None:
        """Describe an attribute as the handler found it."""
        if name in self.attributes:
            return self.attributes[name]
        return describe(self._holders, name, self._describe_value)

    def opaque_attributes(self) -> list[str]:
        """Return the names of the attributes that were read, but cannot be part of a key."""
        return [name for name, text in self.attributes.items() if text and text.startswith(OPAQUE)]

    def note_attribute(self, name: str) -> None:
        if name not in self.attributes and name not in self._ignored:
            # Describing a value may read the request, and so come back here.
            self.attributes[name] = None
            self.attributes[name] = describe(self._holders, name, self._describe_value)

    def note_header(self, name: object) -> None:
        if name is EVERYTHING:
            self.all_headers = True
        elif isinstance(name, str):
            self.headers.add(name)

    def note_cookie(self, name: object) -> None:
        if name is EVERYTHING:
            self.headers.add("cookie")
        elif isinstance(name, str):
            self.cookies.add(name)


def report_reads(
    cls: type,
    by_key: tuple[str, ...],
    whole: tuple[str, ...],
    report: Callable[[Any, Any], object] = lambda watched, key: watched._note(key),
) -> None:
    """Have these methods of the class first call `report` with their instance and the key."""

    def reporting(method: Callable[..., object], takes_key: bool) -> Callable[..., object]:
        @wraps(method)
        def read(self: object, /, *args: object, **kwargs: object) -> object:
            report(self, args[0] if takes_key and args else EVERYTHING)
            return method(self, *args, **kwargs)

        return read

    for name in (*by_key, *whole):
        setattr(cls, name, reporting(getattr(cls, name), name in by_key))


@contextmanager
def replaced(attributes: dict[str, Any], name: str, stand_in: object) -> Iterator[None]:
    """Put `stand_in` in the place of an item, and undo that unless the handler has set its own."""
    real, attributes[name] = attributes[name], stand_in
    try:
        yield
    finally:
        if attributes.get(name) is stand_in:
            attributes[name] = real


@contextmanager
def watched_dict(real: dict[str, Any], note: Note) -> Iterator[dict[str, Any]]:
    """Yield a copy that reports its reads. Its changes are made to `real` at the end."""
    before = dict(dict.items(real))
    copy = _WatchedDict(before)
    copy._note = note
    try:
        yield copy
    finally:
        after = dict(dict.items(copy))
        for key in before.keys() - after.keys():
            dict.pop(real, key, None)
        real.update((k, v) for k, v in after.items() if k not in before or before[k] is not v)


class _WatchedDict(dict[str, Any]):
    _note: Note

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (self.copy(),)


class WatchedPairs(list[tuple[bytes, bytes]]):
    """A copy of ASGI's headers. They are searched in a loop, so any read is a read of all."""

    def __init__(self, pairs: Any, reads: Reads) -> None:
        super().__init__(list.__iter__(pairs) if isinstance(pairs, list) else pairs)
        self._note = reads.note_header


report_reads(_WatchedDict, BY_KEY, WHOLE)
report_reads(
    WatchedPairs,
    (),
    (
        *("__add__", "__contains__", "__eq__", "__getitem__", "__iter__", "__len__", "__repr__"),
        *("__reversed__", "copy", "count", "index"),
    ),
)
