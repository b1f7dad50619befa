"""Converts an endpoint's outcome to bytes, and the cache's answer to a response."""

from __future__ import annotations

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.datastructures import DefaultPlaceholder
from fastapi.routing import serialize_response
from fastapi.utils import is_body_allowed_for_status_code
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException

from .._errors import FetchFailed, FetchTimeout, Overloaded
from .._web.route import NOT_STORED, Answer, Captured, answer_error, apply_cache_control, warn_once
from ._exceptions import RAISED, flatten, rebuild
from ._reads import RequestReads

Headers = list[tuple[bytes, bytes]]
Outcome = Response | HTTPException

#: For these headers the stored value is added to a dependency's. For others it replaces that.
_LISTS = frozenset([b"cache-control", b"link", b"vary"])
_CACHE_CONTROL = (b"cache-control", "cache-control")
_NOT_STORED = (b"cache-status", NOT_STORED.encode())


def handle_errors(app: FastAPI) -> None:
    """Answer `Overloaded` and `FetchFailed` with a 503, and `FetchTimeout` with a 504, on all routes."""

    async def respond(_request: Request, error: Exception) -> Response:
        answer = answer_error(error)
        assert answer is not None
        return from_answer(answer, [])

    for cls in (FetchFailed, FetchTimeout, Overloaded):
        app.add_exception_handler(cls, respond)


def from_answer(answer: Answer, own_headers: Headers) -> Response:
    """Return the answer with the headers that this caller's dependencies have set, or raise it."""
    status, headers = answer.status, answer.header_list()
    if status != 200 and (raised := dict(headers).get(RAISED)):
        raise rebuild(status, raised, headers)
    if own_headers:
        replaced = {name for name, _ in headers} - _LISTS
        kept = [own for own in own_headers if own[0] not in replaced and own not in headers]
        headers = kept + headers
    return _Prepared(status, headers, answer.body)


async def render(request: Request, dependencies: Response, result: Any, awaited: bool) -> Response:
    """Filter and encode an endpoint's value under its route's settings, as FastAPI would next."""
    route = request.scope["route"]
    # An included router's defaults are kept apart from its routes.
    included = request.scope.get("fastapi", {}).get("effective_route_context")
    if included is not None and included.original_route is route:
        route = included
    is_default = isinstance(route.response_class, DefaultPlaceholder)
    is_encoded = is_default and route.response_field is not None
    content = await serialize_response(
        field=route.response_field,
        response_content=result,
        include=route.response_model_include,
        exclude=route.response_model_exclude,
        by_alias=route.response_model_by_alias,
        exclude_unset=route.response_model_exclude_unset,
        exclude_defaults=route.response_model_exclude_defaults,
        exclude_none=route.response_model_exclude_none,
        is_coroutine=awaited,
        dump_json=is_encoded,
    )
    status = dependencies.status_code or route.status_code
    settings: dict[str, Any] = {"status_code": status} if status else {}
    if is_encoded:
        response = Response(content, media_type="application/json", **settings)
    else:
        make = route.response_class.value if is_default else route.response_class
        response = make(content, **settings)
    if not is_body_allowed_for_status_code(response.status_code):
        response.body = b""
    return response


class ResponseBuilder:
    """Builds the response to a miss. It tells the dependencies' headers from the endpoint's."""

    def __init__(
        self, name: str, dependencies: Response, reads: RequestReads, public: bool
    ) -> None:
        self._name = name
        self._reads = reads
        self._public = public
        self._dependencies = dependencies
        self._before: Headers = list(dependencies.raw_headers)
        #: The dependencies' headers to add to the endpoint's response, if that is not stored.
        self._unstored: Headers = []
        self._background: BackgroundTask | None = None

    def keep(self, response: Response) -> Response:
        """Note a response that the endpoint has made itself."""
        self._background = response.background
        return response

    def add_headers(self, response: Response) -> Response:
        """Give a rendered response the headers that the endpoint has set."""
        for header in self._dependencies.raw_headers:
            (self._unstored if header in self._before else response.raw_headers).append(header)
        return response

    def capture(self, outcome: Outcome) -> Captured:
        """Describe the endpoint's outcome. A dependency's headers can only narrow its sharing."""
        captured = _describe(outcome)
        if captured is None or captured[0] >= 500:
            return captured
        status, headers, body = captured
        reads = self._reads
        if reason := self._reason_not_to_store():
            warn_once(self._name, reason)
            return None
        sent = [*headers, *self._before]
        limits = [value for name, value in sent if name.lower() in _CACHE_CONTROL]
        if limits and not apply_cache_control(limits):
            return None
        vary = [own for own in self._before if own[0] == b"vary"]
        if reads.used_session and not reads.note_session():
            vary.append((b"vary", b"cookie"))
        return status, [*headers, *vary], body

    def _reason_not_to_store(self) -> str | None:
        reads = self._reads
        if reads.changed_session:
            return "it changes the session"
        if self._public and (reads.used_session or reads.used_identity):
            return (
                "it reads the session, the user or the client's address; give `user=` instead of "
                "`public=True`"
            )
        if opaque := reads.opaque_attributes():
            return (
                f"it reads {opaque[0]} of the request, which cannot be a key. If that does not "
                f"change the response, or `user=` stands for it, give ignore_attributes={opaque}"
            )
        return None

    def answer(self, answer: Answer) -> Response:
        """Return the cache's answer. Only the endpoint's own caller runs its background task."""
        response = from_answer(answer, self._before)
        response.background = self._background
        return response

    def own(self, outcome: Outcome) -> Response:
        """Return or raise an outcome that is for this caller alone."""
        if isinstance(outcome, HTTPException):
            raise outcome
        # An endpoint may return one response object again and again.
        if _NOT_STORED not in outcome.raw_headers:
            outcome.raw_headers.extend([*self._unstored, _NOT_STORED])
        return outcome


class _Prepared(Response):
    """A response whose headers are complete."""

    def __init__(self, status: int, headers: Headers, body: bytes) -> None:
        self.status_code = status
        self.raw_headers = headers
        self.body = body
        self.background = None


def _describe(outcome: Outcome) -> Captured:
    if isinstance(outcome, Response):
        # Streams and files send themselves.
        is_whole = type(outcome).__call__ is Response.__call__
        if not is_whole and outcome.status_code < 500:
            return None
        body = bytes(outcome.body) if is_whole else b""
        return outcome.status_code, outcome.raw_headers, body
    if outcome.status_code >= 500:
        return outcome.status_code, [], b""
    raised = flatten(outcome)
    if raised is None or outcome.status_code == 200:
        return None
    headers = [(name, value.encode("latin-1")) for name, value in (outcome.headers or {}).items()]
    return outcome.status_code, [*headers, (RAISED, raised)], b""
