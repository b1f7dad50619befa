"""Keeps a page to one session if code that ran before the view found data in that session."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib.sessions.backends.base import SessionBase
from django.utils.functional import SimpleLazyObject

from ..._web.reads import BY_KEY
from ..._web.sessions import describe, keys_read, watch_sessions

#: Django reads these for every page. `user` stands for the login, and a page that shows a CSRF
#: token never stores it.
_DJANGOS_OWN = frozenset(
    ["_auth_user_backend", "_auth_user_hash", "_auth_user_id", "_csrftoken", "_session_expiry"]
)


def install() -> None:
    """Watch every session, since middleware runs before it is known which view will."""
    by_key = (*BY_KEY, "aget", "ahas_key", "apop", "asetdefault", "has_key")
    watch_sessions(SessionBase, by_key, ("aitems", "akeys", "avalues", "items", "keys", "values"))


def session_part(request: Any) -> str | None:
    """Return what the session adds to the page's key so far, or `None` to bypass the cache."""
    session = untraced(getattr(request, "session", None))
    keys = keys_read(session)
    if _DJANGOS_OWN.issuperset(keys):
        return ""
    if session.modified:
        # What was read may have been replaced or removed since.
        return None
    found = describe(getattr(session, "_session_cache", {}), {*keys} - _DJANGOS_OWN)
    return found and f"{session.session_key} {found}"


class Traced(SimpleLazyObject):
    """Stands in for an object, and calls `use` when that is first used."""

    def __init__(self, real: object, use: Callable[[Any], object]) -> None:
        super().__init__(partial(use, real))
        vars(self)["_herdgate_real"] = real


def untraced(value: Any) -> Any:
    """Return the real object, so that an inner cached view's look at it does not count as a use."""
    return untraced(vars(value)["_herdgate_real"]) if type(value) is Traced else value
