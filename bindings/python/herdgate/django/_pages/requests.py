"""Records the cached calls that come before a cached view: in middleware, decorators and permissions.

No setting is needed, because Django's request handler is wrapped. Middleware runs before the view
is known, so each GET is recorded until its URL leads to a view that is known to have no `cache_page`.
"""

from __future__ import annotations

from functools import wraps
from typing import Any

from django.core.handlers.base import BaseHandler

from ..._web.recording import Recording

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
        with _Recorded(request) as recorded:
            return recorded.learn(respond(self, request))

    @wraps(arespond)
    async def get_response_async(self: object, request: Any) -> Any:
        with _Recorded(request) as recorded:
            return recorded.learn(await arespond(self, request))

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


class _Recorded:
    """Surrounds a request."""

    def __init__(self, request: Any) -> None:
        self._request = request

    def __enter__(self) -> _Recorded:
        if self._request.method == "GET":
            setattr(self._request, _RECORDING, Recording())
        return self

    def __exit__(self, *_exception: object) -> None:
        if recording := recording_of(self._request):
            recording.end()

    def learn(self, response: Any) -> Any:
        match = self._request.resolver_match
        if match and response.status_code == 200 and recording_of(self._request):
            _is_cached.setdefault(id(match.func), False)
        return response
