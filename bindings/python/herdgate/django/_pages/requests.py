"""Records the cached calls that come before a cached view: in middleware, decorators and permissions.

No setting is needed, because Django's request handler is wrapped. Middleware runs before the view
is known, so each GET is recorded until its URL leads to a view that is known to have no `cache_page`.
"""

from __future__ import annotations

from functools import wraps
from typing import Any

from django.core.handlers.base import BaseHandler

from ..._native import Recording
from ..._web.recording import recording_view

#: The request's attribute that holds its recording, or `False` once that was given up.
_RECORDING = "_herdgate_recording"
#: Whether a request for a view has reached `cache_page`, by the view's `id`. One that has yet to
#: answer with a 200 is absent.
_is_cached: dict[int, bool] = {}


def install() -> None:
    """Wrap the handler's methods that begin a request, and the one that finds its view."""
    handler: Any = BaseHandler
    respond, arespond = handler.get_response, handler.get_response_async
    resolve = handler.resolve_request

    @wraps(respond)
    def get_response(self: object, request: Any) -> Any:
        if request.method != "GET":
            return respond(self, request)
        recording = vars(request)[_RECORDING] = Recording(recording_view())
        try:
            return _note_view(request, respond(self, request))
        finally:
            recording.end()

    @wraps(arespond)
    async def get_response_async(self: object, request: Any) -> Any:
        if request.method != "GET":
            return await arespond(self, request)
        recording = vars(request)[_RECORDING] = Recording(recording_view())
        try:
            return _note_view(request, await arespond(self, request))
        finally:
            recording.end()

    @wraps(resolve)
    def resolve_request(self: object, request: Any) -> Any:
        match = resolve(self, request)
        if _is_cached.get(id(match.func)) is False and (recording := recording_of(request)):
            recording.end()
            setattr(request, _RECORDING, False)
        return match

    handler.get_response, handler.get_response_async = get_response, get_response_async
    handler.resolve_request = resolve_request


def recording_of(request: Any) -> Recording | None:
    """Return the request's recording, if the handler began one."""
    return vars(request).get(_RECORDING) or None


def end_recording(request: Any) -> bool:
    """Note that the request has reached `cache_page`. Return false if calls may have gone unrecorded."""
    recording = vars(request).get(_RECORDING)
    if recording is None:
        return True
    if request.resolver_match:
        _is_cached[id(request.resolver_match.func)] = True
    if recording is False:
        return False
    recording.end()
    return True


def _note_view(request: Any, response: Any) -> Any:
    """Remember that a view has answered without `cache_page`, unless it is known to have one."""
    match = request.resolver_match
    if match and id(match.func) not in _is_cached and response.status_code == 200:
        _is_cached.setdefault(id(match.func), False)
    return response
