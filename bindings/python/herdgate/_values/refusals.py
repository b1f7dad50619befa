"""Explains why a value cannot be kept. Advice to list classes is tried before it is given."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .._errors import InvalidValue, LimitExceeded
from .classes import name_of
from .layouts import find_anywhere
from .unsigned import NotListed

PLAIN_DATA = "Return plain data or a class that pickle keeps, or pass a `codec` that handles it"
JSON_DATA = (
    "JSON keeps only dicts with str keys, lists, str, int, finite float, bool and None: "
    "convert the value, or use the default codec"
)
_SECRET = "give the cache a `secret=`, which allows whatever pickle keeps"
#: Advice for what no pickle keeps, by a piece of the value's class name or of pickle's message. The first fit wins.
_ADVICE = {
    "asyncpg.": "Convert each record with dict(record)",
    "sqlite3.Row": "Convert each row with dict(row)",
    "sqlalchemy.": "A result or a query is tied to its session: call .all() on it",
    "rest_framework.": "Return the serializer's or the response's `data`",
    "<locals>": "Define the class or function at the top level of a module",
    "generator": "Return a list, which is plain data",
}


def refusal(value: object, error: Exception, advice: str) -> Exception:
    """Return what to raise for a codec's error."""
    if isinstance(error, LimitExceeded):
        return LimitExceeded(*error.args)
    if isinstance(error, RecursionError):
        return LimitExceeded("the value is nested too deeply to encode: flatten it")
    problem = f"this {public_name(type(value))} cannot be cached ({error})"
    if advice is PLAIN_DATA:
        advice = next((fix for sign, fix in _ADVICE.items() if sign in problem), advice)
    return InvalidValue(f"{problem}. {advice}")


def unlisted(
    value: object, first: NotListed, try_with: Callable[[list[object]], object]
) -> InvalidValue:
    """Name all that an unsigned entry lacks. `try_with` stores the value with more classes listed."""
    missing: list[Any] = []
    error: Exception = first
    while isinstance(error, NotListed) and (cls := _class_in(error)) and cls not in missing:
        missing.append(cls)
        try:
            try_with(missing)
        except Exception as later:
            error = later
        else:
            names = ", ".join(map(public_name, missing))
            return InvalidValue(
                f"a value that holds {names} cannot be read back from Redis, which is not trusted. "
                f"Add [{names}] to `types=` or to the return annotation; or {_SECRET}"
            )
    held = [public_name(cls) for cls in missing if cls is not type(value)]
    return InvalidValue(
        f"this {public_name(type(value))} cannot be read back from Redis, which is not trusted: "
        f"it needs {' and '.join([*held[:1], str(error)])}, which `types=` cannot allow. "
        f"Convert it to plain data, or {_SECRET}"
    )


def public_name(cls: type) -> str:
    """Return the shortest name by which a class can be imported."""
    path = str(cls.__module__).split(".")
    for length in range(1, len(path)):
        module = ".".join(path[:length])
        if getattr(sys.modules.get(module), "__dict__", {}).get(cls.__qualname__) is cls:
            return f"{module}.{cls.__qualname__}"
    return name_of(cls)


def _class_in(error: NotListed) -> type | None:
    """Return the class that was not found. This process wrote the pickle, so its names are safe."""
    try:
        found = error.place and find_anywhere(*error.place)
    except Exception:
        return None
    # A private class may be renamed in any release of its library.
    return found if isinstance(found, type) and not found.__name__.startswith("_") else None
