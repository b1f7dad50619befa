"""Describes what a Django request holds besides its URL and its headers."""

from __future__ import annotations

from typing import Any

from django.middleware.csrf import get_token
from django.utils.functional import LazyObject, empty

from ..._web.attributes import NOTES, OPAQUE, Holders, as_key, describe
from .requests import watch_middleware
from .sessions import untraced

SESSION_KEY = "session.key"
ARGUMENTS = "view.arguments"
#: What Django and REST framework put on a request. The key or `Visitor` accounts for each of these.
FRAMEWORKS_OWN = frozenset(
    [
        *("COOKIES", "FILES", "GET", "LANGUAGE_CODE", "META", "POST", "environ", "method", "path"),
        *("path_info", "resolver_match", "scope", "script_name", "csrf_processing_done"),
        *("_csp_nonce", "_encoding", "_files", "_messages", "_post", "_read_started", "_stream"),
        *("auser", "auth", "session", "user", "_acached_user", "_auth", "_cached_user", "_user"),
        *("accepted_media_type", "accepted_renderer", "authenticators", "negotiator", "parsers"),
        *("parser_context", "version", "versioning_scheme", "_authenticator", "_content_type"),
        *("_data", "_full_data", "_request"),
    ]
)


def look_up(request: Any, args: Any, kwargs: Any, name: str | None) -> str | None:
    """Serve as the exchange's source until the view runs."""
    plain = getattr(request, "_request", request)
    if name is None:
        return get_token(plain)
    # An outer cached view depends on whatever this one does.
    for note in vars(plain).get(NOTES, ()):
        note(name)
    text = describe(holders_of(request, args, kwargs), name, describe_value)
    if text and text.startswith(OPAQUE):
        # Another process may have stored this page, and this one may be the next to.
        watch_middleware(plain)
    return text


def holders_of(request: Any, args: Any, kwargs: Any) -> Holders:
    """Return copies of the request's mappings, without counting as a read of them."""
    own = {**vars(vars(request).get("_request", request)), **vars(request)}
    key = getattr(untraced(own.get("session")), "session_key", None)
    return {
        "": own,
        "META": dict(dict.items(own["META"])),
        "session": {"key": key} if key else {},
        "view": {"arguments": (args, kwargs)},
    }


def describe_value(value: Any) -> str:
    """Describe a value, and leave a lazy one unevaluated."""
    while issubclass(type(value), LazyObject):
        if value._wrapped is empty:
            return OPAQUE + "lazy"
        value = value._wrapped
    return as_key(value)
