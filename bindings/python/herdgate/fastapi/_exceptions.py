"""Stores an `HTTPException`, and rebuilds it for each caller.

Its response is not what is stored, since an application's exception handlers are shared by all
routes and may write about the request.
"""

from __future__ import annotations

import json

import fastapi
from starlette.exceptions import HTTPException

#: The header that holds a stored exception.
RAISED = b"herdgate-raised"
_APART = ("status_code", "detail", "headers")


class UnknownException(Exception):
    """The stored exception is damaged, or of a class that no endpoint has raised in this process."""


def _name_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


#: Redis is not trusted, so what it holds can build only these.
_classes = {_name_of(cls): cls for cls in (HTTPException, fastapi.HTTPException)}


def is_final(error: BaseException) -> bool:
    """Return whether the exception stands for a 4xx, which no stale value may hide."""
    return isinstance(error, HTTPException) and 400 <= error.status_code < 500


def flatten(error: HTTPException) -> bytes | None:
    """Encode an exception, or return `None` if `rebuild` would not give it back."""
    cls, name = type(error), _name_of(type(error))
    if "<locals>" in name or hasattr(cls, "__slots__") or _classes.setdefault(name, cls) is not cls:
        return None
    own = {key: value for key, value in vars(error).items() if key not in _APART}
    # The arguments of the two base classes are all in their attributes.
    state = [[] if cls in (HTTPException, fastapi.HTTPException) else list(error.args), own]
    try:
        text = json.dumps([name, error.detail, *state])
    except (TypeError, ValueError):
        return None
    _, detail, *loaded = json.loads(text)
    # An enum equals the value that it comes back as, but has another `repr`.
    return text.encode() if detail == error.detail and repr(loaded) == repr(state) else None


def rebuild(status: int, raised: bytes, headers: list[tuple[bytes, bytes]]) -> HTTPException:
    """Make the exception without its constructor, whose parameters a subclass has changed."""
    try:
        name, detail, args, own = json.loads(raised)
        error = Exception.__new__(_classes[name], *args)
        vars(error).update(own)
    except (KeyError, TypeError, ValueError):
        raise UnknownException from None
    sent = {
        key.decode(): value.decode("latin-1")
        for key, value in headers
        if key not in (RAISED, b"content-length")
    }
    vars(error).update(status_code=status, detail=detail, headers=sent)
    return error
