"""Watches the ways in which a view or a middleware can read a request's headers and cookies."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from functools import partial
from typing import Any

from django.conf import settings
from django.http.request import HttpHeaders
from django.utils.functional import SimpleLazyObject

from ..._web.reads import EVERYTHING, Reads, WatchedPairs, replaced, watched_dict

#: Properties that Django computes from a header once, perhaps before the view.
_FROM_HEADERS = ("accepted_types", "accepted_types_by_precedence")
#: What the server knows of the client, apart from its headers.
_CLIENT = ("REMOTE_", "SSL_CLIENT_")
#: The variables that repeat the URL or describe the server.
_SERVERS_OWN = (
    *("PATH_INFO", "QUERY_STRING", "RAW_URI", "REQUEST_METHOD", "REQUEST_URI", "SCRIPT_NAME"),
    *("SERVER_", "apache.", "gunicorn.", "mod_wsgi.", "uwsgi.", "waitress.", "wsgi."),
)
#: These modules read a request on behalf of their callers.
_HELPERS = ("herdgate.", "django.utils.functional", "django.utils.translation")


class RequestReads(Reads):
    """What a view reads of one request."""

    #: The modules whose reads do not count. Each visitor gets their own CSRF token, or their own page.
    _exempt: tuple[str, ...] = ("django.middleware.csrf",)

    def __init__(self, request: Any) -> None:
        super().__init__()
        #: A variable about the client that was read, such as its address.
        self.client_variable: str | None = None
        self.used_csrf_secret = False
        self._request = request
        self._in_url = _variables_in_url()
        self._is_building = False
        self._seen: dict[str, object] = {}

    def watch(self, stack: ExitStack) -> None:
        """Stand in for the request's mappings until the stack is closed."""
        request, attributes = self._request, vars(self._request)
        for name in _FROM_HEADERS:
            attributes.pop(name, None)
        real = request.META
        variables = stack.enter_context(watched_dict(real, self._note_variable))
        for name in ("META", "environ"):
            if attributes.get(name) is real:
                stack.enter_context(replaced(attributes, name, variables))
        # Closing the stack also closes what is added to this one later.
        later = stack.enter_context(ExitStack())
        for name in ("COOKIES", "headers"):
            if name in attributes:
                self._stand_in(later, name)
            else:
                # It is built at its first use, since a middleware may yet change `META`.
                attributes[name] = lazy = SimpleLazyObject(partial(self._build, later, name))
                later.callback(self._discard, name, lazy)
        if "headers" in (scope := attributes.get("scope", {})):
            stack.enter_context(replaced(scope, "headers", WatchedPairs(scope["headers"], self)))
            stand_in = stack.enter_context(watched_dict(scope, self._note_scope_item))
            stack.enter_context(replaced(attributes, "scope", stand_in))

    def has_outdated_header(self) -> bool:
        """Return whether a header was read whose value in `META`, and so in the key, differs."""
        current = HttpHeaders(dict(dict.items(self._request.META)))
        return any(current.get(name) != value for name, value in self._seen.items())

    def include(self, earlier: RequestReads) -> None:
        """Key the response by everything that earlier code has read."""
        self.headers |= earlier.headers
        self.cookies |= earlier.cookies
        self.all_headers |= earlier.all_headers
        self._seen |= earlier._seen
        for name in list(earlier.attributes):
            self.note_attribute(name)

    def note_cookie(self, name: object) -> None:
        if not _reader().startswith(self._exempt):
            super().note_cookie(name)

    def _build(self, stack: ExitStack, name: str) -> object:
        attributes = vars(self._request)
        if type(attributes.get(name)) is SimpleLazyObject:
            del attributes[name]
            self._is_building = True
            try:
                getattr(self._request, name)
            finally:
                self._is_building = False
            self._stand_in(stack, name)
        return getattr(self._request, name)

    def _discard(self, name: str, lazy: object) -> None:
        if vars(self._request).get(name) is lazy:
            del vars(self._request)[name]

    def _stand_in(self, stack: ExitStack, name: str) -> None:
        attributes = vars(self._request)
        stand_in: object
        real = attributes[name]
        if type(real) is SimpleLazyObject:
            real = real._setupfunc()  # type: ignore[attr-defined]
        if name == "headers":
            # An outer cached view learns of an inner one's reads from its key.
            stand_in = _WatchedHeaders(real.real if type(real) is _WatchedHeaders else real, self)
        else:
            stand_in = stack.enter_context(watched_dict(real, self.note_cookie))
        stack.enter_context(replaced(attributes, name, stand_in))

    def _note_variable(self, variable: object) -> None:
        if self._is_building:
            return
        if variable is EVERYTHING:
            self.note_header(EVERYTHING)
            self.note_attribute("META.REMOTE_ADDR")
            return
        if not isinstance(variable, str) or variable.startswith(_SERVERS_OWN):
            return
        if variable in self._in_url or (reader := _reader()).startswith(self._exempt):
            return
        if name := HttpHeaders.parse_header_name(variable):
            self.note_header(name)
            self._seen.setdefault(name, dict.get(self._request.META, variable))
        elif variable.startswith("CSRF_COOKIE"):
            self.used_csrf_secret |= variable == "CSRF_COOKIE"
        elif reader == "django.template.context_processors":
            # With DEBUG, this reads the address for every page, to compare it with these.
            if dict.get(self._request.META, variable) in settings.INTERNAL_IPS:
                self.note_attribute(f"META.{variable}")
        # A copy of `META` reads these too, which differ for every request.
        elif not (self.all_headers and variable in ("REMOTE_PORT", "UNIQUE_ID")):
            self.note_attribute(f"META.{variable}")
            if variable.startswith(_CLIENT):
                self.client_variable = variable

    def _note_scope_item(self, key: object) -> None:
        if key == "client":
            self._note_variable("REMOTE_ADDR")


class MiddlewareReads(RequestReads):
    """What is read of one request before its view. The key accounts for Django's own middleware."""

    _exempt = ("django.middleware.", "django.contrib.sessions.")


class _WatchedHeaders(HttpHeaders):
    """Notes the headers that are read. Every method goes through `__getitem__` or `_store`."""

    def __init__(self, real: Any, reads: RequestReads) -> None:
        self.real = real
        self._reads = reads

    def __getitem__(self, name: str) -> Any:
        self._reads.note_header(name.replace("_", "-"))
        self._reads._seen.setdefault(name, self.real.get(name))
        return self.real[name]

    @property
    def _store(self) -> Any:  # type: ignore[override]
        self._reads.note_header(EVERYTHING)
        return self.real._store


def _reader() -> str:
    """Return the name of the module whose code is reading the request."""
    frame = sys._getframe(1)
    while (name := str(frame.f_globals.get("__name__"))).startswith(_HELPERS) and frame.f_back:
        frame = frame.f_back
    return name


def _variables_in_url() -> list[str]:
    """Return the variables from which Django takes the scheme and the host, which the key holds."""
    forwarded = ["HTTP_X_FORWARDED_HOST"] if settings.USE_X_FORWARDED_HOST else []
    return [*forwarded, *(settings.SECURE_PROXY_SSL_HEADER or ())[:1]]
