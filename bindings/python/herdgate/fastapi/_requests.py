"""Records the cached calls that come before a cached endpoint: in middleware and in dependencies.

FastAPI has no hook that runs before all of those, so two of its functions are wrapped. Each GET is
recorded until it reaches an endpoint.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

from fastapi import FastAPI, routing
from starlette.types import Message, Receive, Scope, Send

from .._web.recording import Recording
from ._reads import session_part

#: The key of a request's `BeforeEndpoint` in its scope.
_BEFORE_ENDPOINT = "herdgate"
#: The attribute that marks a cached endpoint. Other decorators copy it.
_IS_CACHED = "_herdgate_is_cached"


@dataclass
class BeforeEndpoint:
    """What a request has done before it reaches its endpoint."""

    recording: Recording
    #: What middleware has found in the session, as `session_part` gives it.
    session: str | None = ""


def mark_cached(endpoint: Callable[..., object]) -> None:
    """Have the endpoint's dependencies recorded too."""
    setattr(endpoint, _IS_CACHED, True)


def before_endpoint(scope: Scope) -> BeforeEndpoint | None:
    """Only a GET has one."""
    before: BeforeEndpoint | None = scope.get(_BEFORE_ENDPOINT)
    return before


def install() -> None:
    """Wrap the method that begins a request, and the function that runs its dependencies."""
    call, solve = FastAPI.__call__, vars(routing)["solve_dependencies"]

    @wraps(call)
    async def record_and_call(app: FastAPI, scope: Scope, receive: Receive, send: Send) -> None:
        outer = before_endpoint(scope)
        # A mounted application goes on with the recording of the one around it.
        if scope.get("method") != "GET" or (outer and outer.recording.fetch.running):
            return await call(app, scope, receive, send)
        recording = Recording()
        scope[_BEFORE_ENDPOINT] = BeforeEndpoint(recording)

        def end_and_send(message: Message) -> Awaitable[None]:
            """A stream that is not FastAPI's own must not be recorded for as long as it lasts."""
            recording.end()
            return send(message)

        try:
            return await call(app, scope, receive, end_and_send)
        finally:
            recording.end()

    @wraps(solve)
    def look_and_solve(**given: Any) -> Any:
        request = given["request"]
        if request is not None and (before := before_endpoint(request.scope)):
            if hasattr(given["dependant"].call, _IS_CACHED):
                before.session = session_part(request.scope)
            else:
                before.recording.end()
        return solve(**given)

    FastAPI.__call__ = record_and_call  # type: ignore[assignment, method-assign]
    vars(routing)["solve_dependencies"] = look_and_solve
