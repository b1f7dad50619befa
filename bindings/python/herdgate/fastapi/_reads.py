"""Watches the ways in which an endpoint can read its request's headers, cookies, state and session."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

from fastapi import Request
from starlette.datastructures import Headers

from .._web.attributes import Holders, as_key, describe, watching_attributes
from .._web.reads import BY_KEY, EVERYTHING, WHOLE, Reads, WatchedPairs, replaced, watched_dict
from .._web.sessions import describe as describe_reads
from .._web.sessions import forget_keys, keys_read, watch_sessions

_WATCHED_SESSIONS: tuple[type, ...] = ()
# The middleware cannot be imported without itsdangerous.
with suppress(ImportError):
    from starlette.middleware.sessions import Session

    watch_sessions(Session, BY_KEY, WHOLE)
    _WATCHED_SESSIONS = (Session,)

#: What a scope says about the caller, apart from its headers and its session.
_IDENTITY = frozenset(["auth", "client", "user"])
#: What ASGI and FastAPI put in a scope, and the key or another rule accounts for.
_FRAMEWORKS_OWN = frozenset(
    [
        *("app", "app_root_path", "asgi", "auth", "endpoint", "extensions", "headers", "method"),
        *("http_version", "path", "path_params", "query_string", "raw_path", "root_path", "route"),
        *("router", "scheme", "server", "session", "state", "type", "user"),
    ]
)
_REQUESTS_OWN = frozenset(
    [
        *("scope", "_base_url", "_body", "_cookies", "_form", "_headers", "_is_disconnected"),
        *("_json", "_query_params", "_receive", "_send", "_state", "_stream_consumed", "_url"),
    ]
)

#: The state of each application's lifespan, which every request starts with.
lifespan_states: WeakKeyDictionary[object, dict[str, Any]] = WeakKeyDictionary()


def look_up(request: Request, name: str | None) -> str | None:
    """Serve as the exchange's source until the endpoint runs."""
    return name and describe(_holders_of(request), name, as_key)


def _holders_of(request: Request) -> Holders:
    """Return copies of the request's mappings, without what all requests have in common."""
    scope, lifespans = dict(request.scope), list(lifespan_states.values())
    state = {
        name: value
        for name, value in scope.get("state", {}).items()
        if not any(name in shared and shared[name] is value for shared in lifespans)
    }
    if client := scope.get("client"):
        # The port differs for every connection.
        scope["client"] = client[0]
    if isinstance(session := scope.get("session"), dict):
        scope["session"] = repr([*dict.items(session)])
    return {"": dict(vars(request)), "scope": {**scope, "state": state}, "state": state}


def session_part(scope: Any) -> str | None:
    """Return what the session adds to the response's key so far, or `None` to bypass the cache."""
    session = scope.get("session")
    if not isinstance(session, dict):
        return ""
    # Another middleware's session does not tell what was read.
    keys = keys_read(session) if isinstance(session, _WATCHED_SESSIONS) else [EVERYTHING]
    # What was read may have been replaced or removed since.
    return None if keys and getattr(session, "modified", False) else describe_reads(session, keys)


class RequestReads(Reads):
    """What an endpoint reads of one request."""

    def __init__(self, request: Request, ignored: Collection[str]) -> None:
        super().__init__()
        self.used_identity = self.used_session = self.changed_session = False
        self._request = request
        self._ignored = ignored

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Note the request's reads while the endpoint runs."""
        request, attributes = self._request, vars(self._request)
        # These are built now, since building one goes through all headers.
        headers, cookies, *_ = request.headers, request.cookies, request.url, request.base_url
        self.start_from(_holders_of(request), self._ignored, as_key)
        with ExitStack() as stack:
            # The object is changed in place, since a dependency may have handed it on.
            holder = vars(request.state)
            state = stack.enter_context(watched_dict(holder["_state"], self._note_state))
            stack.enter_context(replaced(holder, "_state", state))
            stack.enter_context(replaced(attributes["scope"], "state", state))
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
            stack.enter_context(watching_attributes(request, self._note_own))
            yield

    def note_session(self) -> bool:
        """Key the response by the session's content, or return false if that cannot be done."""
        is_plain = isinstance(self._request.scope.get("session"), dict)
        if is_plain:
            self.note_attribute("scope.session")
        return is_plain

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
        is_own = key in _FRAMEWORKS_OWN or str(key).startswith(("fastapi", "herdgate", "starlette"))
        if isinstance(key, str) and not is_own:
            self.note_attribute(f"scope.{key}")

    def _note_state(self, key: object) -> None:
        self.note_attribute("scope.state" if key is EVERYTHING else f"state.{key}")

    def _note_own(self, name: str) -> None:
        if name not in _REQUESTS_OWN:
            self.note_attribute(name)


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
