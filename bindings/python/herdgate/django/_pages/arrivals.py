"""Notes a request as it reaches Django's handler, and sends a copy of it for a background refresh."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from contextvars import copy_context
from io import BytesIO
from typing import Any

from asgiref.sync import sync_to_async
from django.core.signals import request_started
from django.urls import get_script_prefix, set_script_prefix

from ..._web.replays import Arrival
from .._background import own_connections

_ARRIVAL = "_herdgate_arrival"


def note_arrival(handler: object, request: Any, loop: asyncio.AbstractEventLoop | None) -> None:
    vars(request)[_ARRIVAL] = _Arrival(handler, request, loop)


def arrival_of(request: Any) -> Arrival | None:
    arrival: _Arrival | None = vars(request).get(_ARRIVAL)
    if arrival:
        # This is read only now, since it is slow and most requests are hits.
        arrival.script_prefix = get_script_prefix()
    return arrival


class _Arrival(Arrival):
    script_prefix = "/"

    def __init__(self, handler: Any, request: Any, loop: asyncio.AbstractEventLoop | None) -> None:
        super().__init__(copy_context(), loop)
        self._handler, self._class = handler, type(request)
        self._attributes, self._meta = vars(request).copy(), request.META.copy()

    def can_be_copied(self) -> bool:
        has_length = self._meta.get("CONTENT_LENGTH") not in (None, "", "0", 0)
        return not has_length and "HTTP_TRANSFER_ENCODING" not in self._meta

    def send_copy(self) -> Coroutine[Any, Any, None] | None:
        request, meta = object.__new__(self._class), self._meta.copy()
        attributes = vars(request)
        attributes.update(self._attributes, META=meta, _stream=BytesIO())
        for name in "COOKIES", "scope":
            if name in attributes:
                attributes[name] = dict(attributes[name])
        set_script_prefix(self.script_prefix)
        if self.loop:
            return self._send_on_loop(request)
        request.environ = meta
        request_started.send(sender=type(self._handler), environ=meta)
        self._handler.get_response(request).close()
        return None

    async def _send_on_loop(self, request: Any) -> None:
        with own_connections():
            await request_started.asend(sender=type(self._handler), scope=request.scope)
            response = await self._handler.get_response_async(request)
            await sync_to_async(response.close)()
