"""Tells guests from other visitors, and finds the CSRF tokens in a guest's page."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

from django.conf import settings
from django.core.exceptions import SynchronousOnlyOperation
from django.middleware import csrf

from .sessions import untraced

_tokens: ContextVar[list[str] | None] = ContextVar("herdgate.tokens", default=None)


def install() -> None:
    """Wrap the function that makes each CSRF token, with a mask that is random each time."""
    mask = vars(csrf)["_mask_cipher_secret"]

    @wraps(mask)
    def mask_and_note(secret: str) -> str:
        token: str = mask(secret)
        if (tokens := _tokens.get()) is not None:
            tokens.append(token)
        return token

    vars(csrf)["_mask_cipher_secret"] = mask_and_note


@contextmanager
def noting_tokens(tokens: list[str]) -> Iterator[None]:
    """Collect the CSRF tokens that are made meanwhile, for an outer cached view too."""
    outer = _tokens.get()
    _tokens.set(tokens)
    try:
        yield
    finally:
        _tokens.set(outer)
        if outer is not None:
            outer.extend(tokens)


def is_guest(request: Any) -> bool:
    """Return whether the visitor has no session and no credentials."""
    variables, session = request.META, untraced(getattr(request, "session", None))
    if "HTTP_AUTHORIZATION" in variables or "REMOTE_USER" in variables:
        return False
    if session is None:
        if settings.SESSION_COOKIE_NAME in request.COOKIES:
            return False
    elif session.session_key or session.modified:
        return False
    try:
        # A middleware or REST framework may have found a user by some other header.
        is_known = getattr(getattr(request, "user", None), "is_authenticated", False)
    except SynchronousOnlyOperation:
        # It takes a query to find this user, so the request names one.
        return False
    return not is_known and getattr(request, "auth", None) is None
