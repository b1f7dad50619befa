"""Records the cached calls that come before a cached view: in middleware, decorators and permissions.

No setting is needed, because Django's request handler is wrapped. Middleware runs before the view
is known, so each GET or HEAD is recorded until its URL leads to a view that is known to have no `cache_page`.
Once a page needs them, the headers and cookies that are read meanwhile are noted too.
"""

from __future__ import annotations

from asyncio import get_running_loop
from contextlib import ExitStack
from functools import wraps
from typing import Any

from django.core.handlers.base import BaseHandler

from ..._native import Recording
from ..._web.recording import recording_view
from ..._web.replays import Arrival
from .arrivals import note_arrival
from .reads import MiddlewareReads

#: The request's attribute that holds its recording, or `False` once that was given up.
_RECORDING = "_herdgate_recording"
#: Whether a request for a view has reached `cache_page`, by the view's `id`. One that has yet to
#: answer with a 200 is absent.
_is_cached: dict[int, bool] = {}
#: The request's attributes that hold what was read before the view, and the stack that ends the watch.
_READS, _WATCH = "_herdgate_reads", "_herdgate_watch"
#: The request's attribute that holds its middleware's `process_template_response` methods.
_HOOKS = "_herdgate_hooks"
_METHODS = ("GET", "HEAD")
_MOST_PATHS = 10_000
#: Whether to note what is read before the view. It is true until the first request has imported the views.
_watches_middleware = True
#: Whether any page needs that, and whether each recent path does. Noting makes a request slower.
_is_needed = False
_is_needed_at: dict[str, bool] = {}


def watch_middleware(request: Any = None) -> None:
    """Note what is read before the view, from the next request on, and always at this one's path."""
    global _watches_middleware, _is_needed
    _watches_middleware = _is_needed = True
    if request is not None:
        _remember(request.path, True)


def install() -> None:
    """Wrap the handler's methods that begin a request, and the one that finds its view."""
    handler: Any = BaseHandler
    respond, arespond = handler.get_response, handler.get_response_async
    resolve = handler.resolve_request

    @wraps(respond)
    def get_response(self: Any, request: Any) -> Any:
        if request.method not in _METHODS:
            return respond(self, request)
        if Arrival.is_wanted:
            note_arrival(self, request, None)
        attributes = request.__dict__
        attributes[_HOOKS] = self._template_response_middleware
        if is_watched := _watches_middleware and _is_needed_at.get(request.path, True):
            _begin_watch(request)
        recording = attributes[_RECORDING] = Recording(recording_view())
        try:
            return _note_view(request, respond(self, request))
        finally:
            recording.end()
            if is_watched:
                _finish_watch(request)

    @wraps(arespond)
    async def get_response_async(self: Any, request: Any) -> Any:
        if request.method not in _METHODS:
            return await arespond(self, request)
        if Arrival.is_wanted:
            note_arrival(self, request, get_running_loop())
        attributes = request.__dict__
        attributes[_HOOKS] = self._template_response_middleware
        if is_watched := _watches_middleware and _is_needed_at.get(request.path, True):
            _begin_watch(request)
        recording = attributes[_RECORDING] = Recording(recording_view())
        try:
            return _note_view(request, await arespond(self, request))
        finally:
            recording.end()
            if is_watched:
                _finish_watch(request)

    @wraps(resolve)
    def resolve_request(self: object, request: Any) -> Any:
        match = resolve(self, request)
        if _is_cached.get(id(match.func)) is False and (recording := recording_of(request)):
            recording.end()
            end_watch(request)
            setattr(request, _RECORDING, False)
        return match

    handler.get_response, handler.get_response_async = get_response, get_response_async
    handler.resolve_request = resolve_request


def recording_of(request: Any) -> Recording | None:
    """Return the request's recording, if the handler began one."""
    return vars(request).get(_RECORDING) or None


def middleware_reads(request: Any) -> MiddlewareReads | None:
    """Return what was read of the request before the view, if that was watched."""
    reads: MiddlewareReads | None = vars(request).get(_READS)
    return reads


def template_hooks(request: Any) -> list[Any]:
    """Return the methods that Django would call before it renders the request's response."""
    return vars(request).get(_HOOKS) or []


def has_passed_middleware(request: Any) -> bool:
    """Return whether the request came through Django's handler, and not from a `RequestFactory`."""
    return _RECORDING in vars(request)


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


def end_watch(request: Any) -> None:
    """Stop noting what is read before the view."""
    if watch := request.__dict__.pop(_WATCH, None):
        watch.close()


def _begin_watch(request: Any) -> None:
    reads = vars(request)[_READS] = MiddlewareReads(request)
    reads.watch(vars(request).setdefault(_WATCH, ExitStack()))


def _finish_watch(request: Any) -> None:
    global _watches_middleware
    end_watch(request)
    if request.resolver_match:
        _watches_middleware = _is_needed
        if request.path not in _is_needed_at:
            _remember(request.path, False)


def _remember(path: str, is_needed: bool) -> None:
    if len(_is_needed_at) >= _MOST_PATHS:
        _is_needed_at.clear()
    _is_needed_at[path] = is_needed


def _note_view(request: Any, response: Any) -> Any:
    """Remember that a view has answered without `cache_page`, unless it is known to have one."""
    match = request.resolver_match
    if match and id(match.func) not in _is_cached and response.status_code == 200:
        _is_cached.setdefault(id(match.func), False)
    return response
