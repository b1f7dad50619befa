"""Records what a request loads, since its fragments may show those rows without a query."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from django.core.handlers.base import BaseHandler

from ..._native import CURRENT_FETCH, Recording
from ..._web.recording import recording_view, unrecorded


@cache
def install() -> None:
    """Wrap the handler's methods that begin a request."""
    handler: Any = BaseHandler
    respond, arespond = handler.get_response, handler.get_response_async

    @wraps(respond)
    def get_response(self: object, request: object) -> Any:
        recording = Recording(recording_view())
        try:
            return respond(self, request)
        finally:
            recording.end()

    @wraps(arespond)
    async def get_response_async(self: object, request: object) -> Any:
        recording = Recording(recording_view())
        try:
            return await arespond(self, request)
        finally:
            recording.end()

    handler.get_response, handler.get_response_async = get_response, get_response_async


def get_fragment(get_or_set: Callable[[Callable[[], str]], Any], render: Callable[[], str]) -> Any:
    """Get a fragment that is ended by a write to any row that its view has loaded so far."""
    outer = CURRENT_FETCH.get()

    def render_with_rows() -> str:
        fetch = CURRENT_FETCH.get()
        if outer is not None and fetch is not None and fetch is not outer:
            fetch._use_rows_of(outer)
        return render()

    # If it were recorded, each fragment would take the tags of all those before it.
    return unrecorded(get_or_set, render_with_rows)
