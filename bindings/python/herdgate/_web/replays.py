"""Refreshes a response in the background, by sending a copy of its request through the application.

A handler cannot just run after its own request, whose middleware, dependencies and transaction have
ended by then. The copy has its own, and its handler's response is the background fetch's result.
"""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import Context, ContextVar
from typing import Any

from .._native import CURRENT_FETCH, Fetch

#: The refresh that the current request is a copy for.
REPLAY: ContextVar[Replay | None] = ContextVar("herdgate.replay", default=None)

_tasks: set[asyncio.Task[None]] = set()


class Arrival(ABC):
    """A request as it reached the application, before any middleware changed it."""

    #: Requests are noted only once a route has `background`.
    is_wanted = False

    def __init__(self, context: Context, loop: asyncio.AbstractEventLoop | None) -> None:
        self.context = context
        #: The application's event loop, or `None` under WSGI.
        self.loop = loop

    @abstractmethod
    def can_be_copied(self) -> bool:
        """Return false if the request has a body, which can be read only once."""

    @abstractmethod
    def send_copy(self) -> Coroutine[Any, Any, None] | None:
        """Send a copy through the application, or with a loop return a coroutine that does."""


class NotReached(Exception):
    """The copy ended without running the handler for the same key."""


class Replay:
    """One copy of a request, which runs for the background fetch of `key`."""

    def __init__(self, arrival: Arrival, key: str, fetch: Fetch) -> None:
        #: This is `None` once the handler has begun.
        self.key: str | None = key
        self.fetch = fetch
        self._arrival = arrival
        self._result: Future[object] = Future()
        self._context = arrival.context.copy()
        self._context.run(REPLAY.set, self)
        self._context.run(CURRENT_FETCH.set, None)

    def run(self) -> object:
        """Return the fetcher's result, on a background thread."""
        if loop := self._arrival.loop:
            return asyncio.run_coroutine_threadsafe(self.arun(), loop).result(self.fetch.remaining)
        try:
            self._context.run(self._arrival.send_copy)
        except Exception as error:
            self.fail(error)
        self.fail(NotReached())
        return self._result.result()

    async def arun(self) -> object:
        """Return the result as soon as the handler has it. The rest of the copy goes on by itself."""
        task = self._context.run(asyncio.create_task, self._send(), name="herdgate-replay")
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._result), self.fetch.remaining)
        except (asyncio.CancelledError, asyncio.TimeoutError):
            task.cancel()
            raise

    def complete(self, result: object) -> None:
        self._settle(self._result.set_result, result)

    def fail(self, error: Exception) -> None:
        self._settle(self._result.set_exception, error)

    async def _send(self) -> None:
        try:
            sending = self._arrival.send_copy()
            assert sending is not None
            await sending
        except Exception as error:
            self.fail(error)
        finally:
            self.fail(NotReached())

    @staticmethod
    def _settle(setter: Callable[[Any], None], outcome: object) -> None:
        # The first outcome counts.
        with suppress(InvalidStateError):
            setter(outcome)
