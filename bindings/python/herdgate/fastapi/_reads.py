"""Watches the ways in which an endpoint can read its request's headers, cookies and session."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from fastapi import Request
from starlette.datastructures import Headers

from .._web.reads import BY_KEY, EVERYTHING, WHOLE, Reads, WatchedPairs, replaced, watched_dict
from .._web.sessions import describe, forget_keys, keys_read, watch_sessions

_WATCHED_SESSIONS: tuple[type, ...] = ()
# The middleware cannot be imported without itsdangerous.
with suppress(ImportError):
    from starlette.middleware.sessions import Session

    watch_sessions(Session, BY_KEY, WHOLE)
    _WATCHED_SESSIONS = (Session,)

#: What a scope says about the caller, apart from its headers and its session.
_IDENTITY = frozenset(["auth", "client", "user"])


def session_part(scope: Any) -> str | None:
    """Return what the session adds to the response's key so far, or `None` to bypass the cache."""
    session = scope.get("session")
    if not isinstance(session, dict):
        return ""
    # Another middleware's session does not tell what was read.
    keys = keys_read(session) if isinstance(session, _WATCHED_SESSIONS) else [EVERYTHING]
    # What was read may have been replaced or removed since.
    return None if keys and getattr(session, "modified", False) else describe(session, keys)


class RequestReads(Reads):
    """What an endpoint reads of one request."""

    def __init__(self, request: Request) -> None:
        super().__init__()
        self.used_identity = self.used_session = self.changed_session = False
        self._request = request

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Note the request's reads while the endpoint runs."""
        request, attributes = self._request, vars(self._request)
        # These are built now, since building one goes through all headers.
        headers, cookies, *_ = request.headers, request.cookies, request.url, request.base_url
        with ExitStack() as stack:
            stack.enter_context(self._watching_headers(headers))
            stack.enter_context(self._watching_session(request.scope.get("session")))
            pairs = WatchedPairs(request.scope["headers"], self)
            stack.enter_context(replaced(attributes["scope"], "headers", pairs))
            for name, real, note in (
                ("scope", attributes["scope"], self._note_item),
                ("_cookies", cookies, self.note_cookie),
            ):
                stand_in = stack.enter_context(watched_dict(real, note))
                stack.enter_context(replaced(attributes, name, stand_in))
            yield

    @contextmanager
    def _watching_headers(self, headers: Any) -> Iterator[None]:
        """Watch the headers in place, since a dependency may have handed the object on."""
        cls, pairs = type(headers), headers._list
        vars(headers).update(_real=Headers(raw=pairs), _reads=self, _list=WatchedPairs(pairs, self))
        headers.__class__ = _WatchedHeaders
        try:
            yield
        finally:
            headers.__class__, headers._list = cls, pairs
            del headers._real, headers._reads

    @contextmanager
    def _watching_session(self, session: Any) -> Iterator[None]:
        """Watch the session, since its middleware adds headers only after the cache has stored."""
        if not isinstance(getattr(session, "accessed", None), bool):
            yield
            return
        modified, session.modified = session.modified, False
        forget_keys(session)
        try:
            yield
        finally:
            self.used_session |= bool(keys_read(session))
            self.changed_session = session.modified
            session.modified |= modified

    def _note_item(self, key: object) -> None:
        self.used_session |= key == "session"
        self.used_identity |= key in _IDENTITY


class _WatchedHeaders(Headers):
    """Notes the headers that are read. The other methods go through these, or through `_list`."""

    _real: Headers
    _reads: Reads

    def __contains__(self, name: Any) -> bool:
        return bool(self.getlist(name))

    def __getitem__(self, name: str) -> str:
        self._reads.note_header(name)
        return self._real[name]

    def getlist(self, name: str) -> list[str]:
        self._reads.note_header(name)
        return self._real.getlist(name)
