"""Notices a response that depends on its visitor, before any middleware says so in a header."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.conf import settings
from django.http import HttpResponse

from ..._web.attributes import watching_attributes
from ..._web.reads import replaced
from .attributes import ARGUMENTS, FRAMEWORKS_OWN, SESSION_KEY, describe_value, holders_of
from .guests import noting_tokens
from .reads import RequestReads
from .requests import has_passed_middleware, middleware_reads, watch_middleware
from .sessions import Traced, untraced

_SAY_WHO = "give `guests=True` or `user=` instead of `public=True`"
_UNWATCHED = "it depends on what middleware read, which is noted from the next request on"
_USED_TOKEN = "CSRF_COOKIE_NEEDS_UPDATE"
# Where Django's and REST framework's requests keep what they know of the visitor.
_IDENTITY = ("user", "auser", "_user", "_auth")


@dataclass
class Sharing:
    """Who shares a view's pages."""

    public: bool
    #: Whether guests share them. Such a route also stores its pages without their CSRF tokens.
    guests: bool
    ignored_attributes: Collection[str]


class Visitor:
    """Notes what a view and its rendering use of the request, while it is entered."""

    def __init__(self, request: Any, args: Any, kwargs: Any, sharing: Sharing) -> None:
        #: Django's request, which `request` wraps if that is REST framework's.
        plain = self._plain = getattr(request, "_request", request)
        self.used_session = False
        self.reads = RequestReads(plain)
        #: The CSRF tokens that the view has made.
        self.tokens: list[str] = []
        self._request, self._args, self._kwargs = request, args, kwargs
        self._sharing = sharing
        self._session = untraced(getattr(plain, "session", None))
        self._used_identity = False
        self._stand_ins = ExitStack()

    def __enter__(self) -> None:
        plain, request, stand_ins = self._plain, self._request, self._stand_ins
        holders = holders_of(request, self._args, self._kwargs)
        self.reads.start_from(holders, self._sharing.ignored_attributes, describe_value)
        match = plain.resolver_match
        # A decorator may pass an argument that the URL does not have.
        if (self._args, self._kwargs) != ((match.args, match.kwargs) if match else ((), {})):
            self.reads.note_attribute(ARGUMENTS)
        self.reads.watch(stand_ins)
        self._had_auth = "auth" in vars(plain)
        self._had_messages = "_loaded_data" in getattr(vars(plain).get("_messages"), "__dict__", ())
        self._had_token = holders["META"].get(_USED_TOKEN)
        self._has_csrf_middleware = vars(plain).get("csrf_processing_done", False)
        self._read_session_before = getattr(self._session, "accessed", False)
        if self._session is not None:
            self._session.accessed = False
            # Reading `session_key` does not set that.
            self._trace(vars(plain), "session", self._use_session)
        for each in (plain,) if request is plain else (plain, request):
            if self._sharing.public:
                # A user who is loaded already is read without a trace in the session.
                self._trace_identity(vars(each))
            stand_ins.enter_context(watching_attributes(each, self._note_attribute))
        stand_ins.enter_context(noting_tokens(self.tokens))

    def __exit__(self, *_exception: object) -> None:
        self._stand_ins.close()
        if self._session is not None:
            self.used_session |= self._session.accessed
            self._session.accessed = self.used_session or self._read_session_before

    def reason_not_to_store(self, response: HttpResponse) -> str | None:
        """Say why the response must not be stored, if Django knows a reason that headers do not."""
        plain = self._plain
        messages = getattr(plain, "_messages", None)
        cookies = response.cookies.keys() - ([settings.CSRF_COOKIE_NAME] if self.tokens else [])
        if cookies or getattr(self._session, "modified", False):
            return "it sets a cookie or changes the session"
        if reason := self._reason_in_csrf(response):
            return reason
        if getattr(plain, "_csp_nonce", None):
            return "it uses a CSP nonce"
        # What a view reads to find no messages is in the key.
        if messages is not None and (
            messages.added_new
            or (messages.used and (self._had_messages or messages._loaded_messages))
        ):
            return "it shows or adds messages"
        if any(name.startswith(("_csp", "xframe_")) for name in vars(response)):
            return (
                "a hit would lose its CSP or X-Frame-Options decorator; put that above cache_page"
            )
        if "auth" in vars(plain) and not self._had_auth:
            return (
                "a hit would skip its authentication; put cache_page on the handler, such as `get`"
            )
        if reason := self._key_by_earlier_reads():
            return reason
        if self.reads.has_outdated_header():
            return "it depends on a header that was changed in `META` after it had been read"
        if not self._sharing.public:
            if self.used_session or self._sharing.guests:
                self.reads.cookies.add(settings.SESSION_COOKIE_NAME)
            if self.used_session:
                self.reads.note_attribute(SESSION_KEY)
            if self._sharing.guests:
                # Browsers and proxies must not give a guest's page to a caller with credentials.
                self.reads.note_header("authorization")
            return None
        if variable := self.reads.client_variable:
            return f"it reads {variable}; give `user=` instead of `public=True`"
        if self.used_session or self._used_identity:
            return f"it reads the session or the user; {_SAY_WHO}"
        if self._read_session_before and self._session and self._session.session_key:
            return (
                "the visitor's session was read before the view ran, as authentication does; "
                f'{_SAY_WHO}: `lambda request: "members"` if all who get this far may share the page'
            )
        return None

    def _reason_in_csrf(self, response: HttpResponse) -> str | None:
        if self.reads.used_csrf_secret:
            return "it reads the CSRF secret"
        if not self._sharing.guests:
            if self.tokens or dict.get(self._plain.META, _USED_TOKEN):
                return "it uses a CSRF token, which only a view with `guests=True` can share"
        elif not self.tokens and dict.get(self._plain.META, _USED_TOKEN) and not self._had_token:
            return "it renews the CSRF secret, or makes a token on another thread"
        elif not all(token.encode() in response.content for token in self.tokens):
            return (
                "it makes a CSRF token that is not in its content; put ensure_csrf_cookie and "
                "gzip_page above cache_page"
            )
        elif response.cookies and not self._has_csrf_middleware:
            return "a hit would lose its CSRF cookie; put csrf_protect above cache_page"
        return None

    def _key_by_earlier_reads(self) -> str | None:
        """Key the page by what middleware read, as far as it needs that, or say why it cannot be."""
        reads, earlier = self.reads, middleware_reads(self._plain)
        if opaque := reads.opaque_attributes():
            # Such a value can have come from anything that was read before the view.
            watch_middleware(self._plain)
            if earlier is None:
                if has_passed_middleware(self._plain):
                    return _UNWATCHED
                return f"it reads `{opaque[0]}`, which cannot be a key; see `ignore_attributes`"
            reads.include(earlier)
            if self._read_session_before:
                reads.note_attribute(SESSION_KEY)
        elif self._sharing.guests and earlier:
            reads.cookies |= earlier.cookies - {settings.CSRF_COOKIE_NAME}
            reads.headers |= {name for name in earlier.headers if name.lower() == "cookie"}
        elif self._sharing.guests and has_passed_middleware(self._plain):
            return _UNWATCHED
        return None

    def _note_attribute(self, name: str) -> None:
        if name not in FRAMEWORKS_OWN:
            self.reads.note_attribute(name)

    def _trace_identity(self, attributes: dict[str, Any]) -> None:
        for name in _IDENTITY:
            self._trace(attributes, name, self._use_identity)

    def _trace(self, attributes: dict[str, Any], name: str, use: Callable[[Any], object]) -> None:
        if (real := attributes.get(name)) is not None:
            stand_in = partial(_await, real, use) if name == "auser" else Traced(real, use)
            self._stand_ins.enter_context(replaced(attributes, name, stand_in))

    def _use_identity(self, real: object) -> object:
        self._used_identity = True
        return real

    def _use_session(self, real: object) -> object:
        self.used_session = True
        return real


async def _await(auser: Callable[[], Awaitable[object]], use: Callable[[Any], object]) -> object:
    return use(await auser())
