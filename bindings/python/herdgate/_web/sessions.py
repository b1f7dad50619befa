"""Notes what is read from a visitor's session from the start of a request, also by middleware."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from .reads import EVERYTHING, report_reads

_KEYS = "_herdgate_keys"


def watch_sessions(cls: type, by_key: tuple[str, ...], whole: tuple[str, ...]) -> None:
    """Make every session of the class remember the keys that these methods have read."""
    report_reads(cls, by_key, whole, _note)


def keys_read(session: object) -> Collection[object]:
    """Return the keys that have been read, among which may be `EVERYTHING`."""
    return getattr(session, _KEYS, ())


def forget_keys(session: object) -> None:
    """Start afresh, to learn whether the code that follows reads the session."""
    vars(session).pop(_KEYS, None)


def describe(data: dict[str, Any], keys: Collection[object]) -> str:
    """Return what these reads have found, as a part of a key. It is empty if they found nothing."""
    found = [item for item in dict.items(data) if item[0] in keys or EVERYTHING in keys]
    return repr(found) if found else ""


def _note(session: object, key: object) -> None:
    vars(session).setdefault(_KEYS, set()).add(key)
