"""Notes a request as it reaches the application, and sends a copy of it for a background refresh."""

from __future__ import annotations

import asyncio
from contextvars import copy_context

from starlette.types import ASGIApp, Message, Scope

from .._web.replays import Arrival

#: The key of a GET's `Arrival` in its scope.
ARRIVAL = "herdgate.arrival"


class ScopeArrival(Arrival):
    def __init__(self, app: ASGIApp, scope: Scope) -> None:
        super().__init__(copy_context(), asyncio.get_running_loop())
        self._app, self._scope = app, _copy(scope)

    def can_be_copied(self) -> bool:
        return not any(
            name == b"transfer-encoding" or (name == b"content-length" and value != b"0")
            for name, value in self._scope["headers"]
        )

    async def send_copy(self) -> None:
        messages: list[Message] = [{"type": "http.request", "body": b"", "more_body": False}]
        is_answered = asyncio.Event()

        async def receive() -> Message:
            if messages:
                return messages.pop()
            await is_answered.wait()
            return {"type": "http.disconnect"}

        async def send(_message: Message) -> None:
            # Nobody reads the response, so a stream must end as if its client had gone.
            is_answered.set()

        await self._app(_copy(self._scope), receive, send)


def _copy(scope: Scope) -> Scope:
    """Copy the parts that middleware changes in place."""
    copied = {**scope, "headers": list(scope["headers"])}
    if "state" in scope:
        copied["state"] = dict(scope["state"])
    return copied
