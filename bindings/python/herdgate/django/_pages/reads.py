"""Watches the ways in which a view can read its request's headers and cookies."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from django.conf import settings
from django.http.request import HttpHeaders

from ..._web.reads import EVERYTHING, Reads, WatchedPairs, replaced, watched_dict

#: Properties that Django computes from a header once, perhaps before the view.
_FROM_HEADERS = ("accepted_types", "accepted_types_by_precedence")
#: What the server knows of the client, apart from its headers.
_CLIENT = ("REMOTE_", "SSL_CLIENT_")


class RequestReads(Reads):
    """What a view reads of one request."""

    def __init__(self, request: Any) -> None:
        super().__init__()
        #: A variable about the client that was read, such as its address.
        self.client_variable: str | None = None
        self._request = request
        self._in_url = _variables_in_url()

    def watch(self, stack: ExitStack) -> None:
        """Stand in for the request's mappings until the stack is closed."""
        request, attributes = self._request, vars(self._request)
        # Both are built now, so that building them does not count as reading every header.
        self._headers, cookies = _WatchedHeaders(_unwatched(request.headers), self), request.COOKIES
        for name in _FROM_HEADERS:
            attributes.pop(name, None)
        variables = stack.enter_context(watched_dict(request.META, self._note_variable))
        stand_ins: dict[str, object] = {
            "META": variables,
            "COOKIES": stack.enter_context(watched_dict(cookies, self.note_cookie)),
            "headers": self._headers,
        }
        if attributes.get("environ") is request.META:
            stand_ins["environ"] = variables
        for name, stand_in in stand_ins.items():
            if name in attributes:
                stack.enter_context(replaced(attributes, name, stand_in))
        if "headers" in (scope := attributes.get("scope", {})):
            stack.enter_context(replaced(scope, "headers", WatchedPairs(scope["headers"], self)))

    def has_outdated_header(self) -> bool:
        """Return whether the view read a header whose value in `META`, and so in the key, differs."""
        current = HttpHeaders(dict(dict.items(self._request.META)))
        return any(current.get(name) != value for name, value in self._headers.seen.items())

    def _note_variable(self, variable: object) -> None:
        if variable is EVERYTHING:
            self.note_header(EVERYTHING)
        elif not isinstance(variable, str) or variable in self._in_url:
            return
        elif name := HttpHeaders.parse_header_name(variable):
            self.note_header(name)
        # With DEBUG, Django's `debug` context processor reads the address for every page.
        elif variable.startswith(_CLIENT) and not (settings.DEBUG and variable == "REMOTE_ADDR"):
            self.client_variable = variable


class _WatchedHeaders(HttpHeaders):
    """Notes the headers that are read. Every method goes through `__getitem__` or `_store`."""

    def __init__(self, real: Any, reads: Reads) -> None:
        self.real = real
        self.seen: dict[str, object] = {}
        self._reads = reads

    def __getitem__(self, name: str) -> Any:
        self._reads.note_header(name.replace("_", "-"))
        self.seen[name] = self.real.get(name)
        return self.real[name]

    @property
    def _store(self) -> Any:  # type: ignore[override]
        self._reads.note_header(EVERYTHING)
        return self.real._store


def _unwatched(headers: Any) -> Any:
    """Return the real headers. An outer cached view learns of an inner one's reads from its key."""
    return headers.real if type(headers) is _WatchedHeaders else headers


def _variables_in_url() -> list[str]:
    """Return the variables from which Django takes the scheme and the host, which the key holds."""
    forwarded = ["HTTP_X_FORWARDED_HOST"] if settings.USE_X_FORWARDED_HOST else []
    return [*forwarded, *(settings.SECURE_PROXY_SSL_HEADER or ())[:1]]
