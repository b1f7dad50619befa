"""Notices a response that depends on its visitor, before any middleware says so in a header."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from django.http import HttpResponse
from django.utils.functional import SimpleLazyObject

from ..._web.reads import replaced
from .reads import RequestReads

_SAY_WHO = "give `user=` instead of `public=True`"
# Where Django's and REST framework's requests keep what they know of the visitor.
_IDENTITY = ("user", "auser", "_user", "_auth")


class Visitor:
    """Notes what a view and its rendering use of the request, while it is entered."""

    def __init__(self, request: Any, plain: Any, is_public: bool) -> None:
        """`plain` is Django's request, which `request` wraps if that is REST framework's."""
        self.used_session = False
        self.reads = RequestReads(plain)
        self._request = request
        self._plain = plain
        self._is_public = is_public
        self._session = untraced(getattr(plain, "session", None))
        self._used_identity = False
        self._stand_ins = ExitStack()

    def __enter__(self) -> None:
        self.reads.watch(self._stand_ins)
        self._had_auth = "auth" in vars(self._plain)
        self._read_session_before = getattr(self._session, "accessed", False)
        if self._session is not None:
            self._session.accessed = False
            # Reading `session_key` does not set that.
            self._trace(vars(self._plain), "session", self._use_session)
        if self._is_public:
            # A user who is loaded already is read without a trace in the session.
            self._trace_identity(vars(self._plain))
            if self._request is not self._plain:
                self._trace_identity(vars(self._request))

    def __exit__(self, *_exception: object) -> None:
        self._stand_ins.close()
        if self._session is not None:
            self.used_session |= self._session.accessed
            self._session.accessed = self.used_session or self._read_session_before

    def reason_not_to_store(self, response: HttpResponse) -> str | None:
        """Say why the response must not be stored, if Django knows a reason that headers do not."""
        plain = self._plain
        messages = getattr(plain, "_messages", None)
        if response.cookies or getattr(self._session, "modified", False):
            return "it sets a cookie or changes the session"
        if plain.META.get("CSRF_COOKIE_NEEDS_UPDATE"):
            return "it uses a CSRF token"
        if getattr(plain, "_csp_nonce", None):
            return "it uses a CSP nonce"
        if messages is not None and (messages.used or messages.added_new):
            return "it shows or adds messages"
        if any(name.startswith(("_csp", "xframe_")) for name in vars(response)):
            return (
                "a hit would lose its CSP or X-Frame-Options decorator; put that above cache_page"
            )
        if "auth" in vars(plain) and not self._had_auth:
            return (
                "a hit would skip its authentication; put cache_page on the handler, such as `get`"
            )
        if self.reads.has_outdated_header():
            return "it reads from `request.headers` a header that was since changed in `META`"
        if not self._is_public:
            if self.used_session and not self._has_session_from_cookie():
                return "it reads a session that did not come from the session cookie"
            return None
        if variable := self.reads.client_variable:
            return f"it reads {variable}; {_SAY_WHO}"
        if self.used_session or self._used_identity:
            return f"it reads the session or the user; {_SAY_WHO}"
        if self._read_session_before and self._session and self._session.session_key:
            return (
                "the visitor's session was read before the view ran, as authentication does; "
                f'{_SAY_WHO}: `lambda request: "members"` if all who get this far may share the page'
            )
        return None

    def _has_session_from_cookie(self) -> bool:
        """Return whether `Vary: Cookie` tells this visitor's session from the others."""
        key = getattr(self._session, "session_key", None)
        return key is None or key in dict.values(self._plain.COOKIES)

    def _trace_identity(self, attributes: dict[str, Any]) -> None:
        for name in _IDENTITY:
            self._trace(attributes, name, self._use_identity)

    def _trace(self, attributes: dict[str, Any], name: str, use: Callable[[Any], object]) -> None:
        if (real := attributes.get(name)) is not None:
            stand_in = partial(_await, real, use) if name == "auser" else _Traced(real, use)
            self._stand_ins.enter_context(replaced(attributes, name, stand_in))

    def _use_identity(self, real: object) -> object:
        self._used_identity = True
        return real

    def _use_session(self, real: object) -> object:
        self.used_session = True
        return real


class _Traced(SimpleLazyObject):
    """Stands in for an object, and calls `use` when that is first used."""

    def __init__(self, real: object, use: Callable[[Any], object]) -> None:
        super().__init__(partial(use, real))
        vars(self)["_herdgate_real"] = real


def untraced(value: Any) -> Any:
    """Return the real object, so that an inner cached view's look at it does not count as a use."""
    return untraced(vars(value)["_herdgate_real"]) if type(value) is _Traced else value


async def _await(auser: Callable[[], Awaitable[object]], use: Callable[[Any], object]) -> object:
    return use(await auser())
