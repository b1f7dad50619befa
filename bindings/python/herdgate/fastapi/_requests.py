"""Records the cached calls that come before a cached endpoint: in middleware and in dependencies.

FastAPI has no hook that runs before all of those, so two of its functions are wrapped. Each GET or HEAD
is recorded until it reaches an endpoint.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

from fastapi import FastAPI, routing
from starlette.types import Message, Receive, Scope, Send

from .._native import Recording
from .._web.recording import recording_view
from .._web.replays import Arrival
from ._arrivals import ARRIVAL, ScopeArrival
from ._reads import lifespan_states, session_part

#: The key of a GET's `Recording` in its scope.
RECORDING = "herdgate.recording"
#: The key in the scope of what middleware has found in the session, as `session_part` returns it.
MIDDLEWARE_SESSION = "herdgate.session"
#: The attribute that marks a cached endpoint. Other decorators copy it.
_IS_CACHED = "_herdgate_is_cached"


def mark_cached(endpoint: Callable[..., object]) -> None:
    """Have the endpoint's dependencies recorded too."""
    setattr(endpoint, _IS_CACHED, True)


def install() -> None:
    """Wrap the method that begins a request, and the function that runs its dependencies."""
    call, solve = FastAPI.__call__, vars(routing)["solve_dependencies"]

    @wraps(call)
    async def record_and_call(app: FastAPI, scope: Scope, receive: Receive, send: Send) -> None:
        outer = scope.get(RECORDING)
        # A mounted application goes on with the recording of the one around it.
        if scope.get("method") not in ("GET", "HEAD") or (outer and outer.running):
            if scope["type"] == "lifespan":
                lifespan_states[app] = scope.get("state", {})
            return await call(app, scope, receive, send)
        if Arrival.is_wanted:
            scope[ARRIVAL] = ScopeArrival(app, scope)
        recording = scope[RECORDING] = Recording(recording_view())

        def end_and_send(message: Message) -> Awaitable[None]:
            """End the recording as the response begins, since a stream may last indefinitely."""
            recording.end()
            return send(message)

        try:
            return await call(app, scope, receive, end_and_send)
        finally:
            recording.end()

    @wraps(solve)
    def look_and_solve(**given: Any) -> Any:
        request = given["request"]
        if request is not None and (recording := request.scope.get(RECORDING)):
            if not hasattr(given["dependant"].call, _IS_CACHED):
                recording.end()
            elif "session" in request.scope:
                request.scope[MIDDLEWARE_SESSION] = session_part(request.scope)
        return solve(**given)

    FastAPI.__call__ = record_and_call  # type: ignore[assignment, method-assign]
    vars(routing)["solve_dependencies"] = look_and_solve
