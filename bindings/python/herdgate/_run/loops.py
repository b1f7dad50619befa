"""Waits and fetches on an asyncio loop. One descriptor wakes all of the loop's tasks."""

from __future__ import annotations

import asyncio
import socket
import sys
from collections.abc import Callable
from contextvars import Context
from inspect import isawaitable
from typing import Any
from weakref import WeakKeyDictionary, ref

from .._native import CURRENT_FETCH, Engine, Lead, Wait, Wakeups
from .fetch import in_background
from .forks import register_at_fork


def current_loop_calls() -> LoopCalls:
    """Return the `LoopCalls` of the running loop."""
    loop = asyncio.get_running_loop()
    calls = _by_loop.get(loop)
    if calls is None:
        calls = _by_loop[loop] = LoopCalls(loop)
        # The context is empty, or the loop would keep its first caller's variables for good.
        Context().run(_listen, loop, calls)
    return calls


class LoopCalls:
    """Tracks the waits and fetches that are under way on one loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.wakeups = Wakeups()
        #: The waits by their `id`, which is what `wakeups` reports.
        self.waits: dict[int, tuple[Wait, asyncio.Future[None]]] = {}
        self._loop = ref(loop)
        self._leads: set[Lead] = set()
        self._tasks: dict[asyncio.Task[None], Lead] = {}

    def watch(self, wait: Wait, wait_id: int) -> asyncio.Future[None]:
        """Return a future of the running loop that is done when `wait` may have ended."""
        future: asyncio.Future[None] = asyncio.Future(loop=self._loop())
        self.waits[wait_id] = wait, future
        return future

    async def fetch(self, lead: Lead, fetcher: Callable[..., object]) -> Any:
        """Run the fetcher in this task, and return the next step."""
        fetch = lead.fetch
        deadline = _Deadline(fetch.remaining)
        self._leads.add(lead)
        outer = CURRENT_FETCH.get()
        CURRENT_FETCH.set(fetch)
        try:
            result = fetcher(*lead.arguments)
            if isawaitable(result):
                result = await result
        except asyncio.CancelledError:
            if not deadline.disarm():
                raise
        except Exception as error:
            if not deadline.disarm():
                return lead.fail(error)
        else:
            if not deadline.disarm():
                return lead.complete(result)
        finally:
            deadline.disarm()
            self._leads.discard(lead)
            # The collector may close an abandoned coroutine in any other context.
            if CURRENT_FETCH.get() is fetch:
                CURRENT_FETCH.set(outer)
        return lead.time_out()

    def start_in_background(
        self, engine: Engine, lead: Lead, fetcher: Callable[..., object]
    ) -> None:
        """Run the fetcher in a task of its own, with a copy of the caller's context."""
        self._leads.add(lead)
        task = asyncio.create_task(
            self._fetch_in_background(engine, lead, fetcher), name="herdgate-fetch"
        )
        # A loop may end mid-refresh, and that is no fault of the user's.
        task._log_destroy_pending = False  # type: ignore[attr-defined]
        self._tasks[task] = lead
        task.add_done_callback(self._forget)

    def wake(self) -> None:
        """Resume the tasks whose waits may have ended."""
        for wait_id in self.wakeups.drain():
            if (watched := self.waits.get(wait_id)) and not watched[1].done():
                watched[1].set_result(None)

    def abandon(self) -> None:
        """Leave every flight, so that callers on other loops and threads take over."""
        while self.waits:
            self.waits.popitem()[1][0].cancel()
        while self._leads:
            self._leads.pop().cancel()
        self._tasks.clear()

    async def _fetch_in_background(
        self, engine: Engine, lead: Lead, fetcher: Callable[..., object]
    ) -> None:
        with in_background(engine, lead):
            await self.fetch(lead, fetcher)

    def _forget(self, task: asyncio.Task[None]) -> None:
        # A task that is cancelled before it starts runs none of its own clean-up.
        lead = self._tasks.pop(task)
        self._leads.discard(lead)
        lead.cancel()


def _listen(loop: asyncio.AbstractEventLoop, calls: LoopCalls) -> None:
    reader = _Reader(calls)
    try:
        loop.add_reader(calls.wakeups.fileno(), reader)
    except NotImplementedError:
        # Windows' default loop watches no descriptors. There ours is a socket, which it can read.
        task = loop.create_task(_receive(socket.dup(calls.wakeups.fileno()), reader))
        task.add_done_callback(lambda _: _by_loop.pop(loop, None))
        task._log_destroy_pending = False  # type: ignore[attr-defined]


async def _receive(descriptor: int, reader: _Reader) -> None:
    with socket.socket(fileno=descriptor) as wakeups:
        wakeups.setblocking(False)
        while await asyncio.get_running_loop().sock_recv(wakeups, 1):
            reader()


class _Reader:
    """The descriptor's callback. Only the loop holds it, so `__del__` runs when the loop closes."""

    def __init__(self, calls: LoopCalls) -> None:
        self._calls = calls

    def __call__(self) -> None:
        self._calls.wake()

    def __del__(self) -> None:
        self._calls.abandon()


class _Deadline:
    """Cancels the current task when time is up, as `asyncio.timeout` does from Python 3.11."""

    __slots__ = ("_cancels", "_passed", "_task", "_timer")

    def __init__(self, seconds: float) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task = task
        self._passed = False
        if sys.version_info >= (3, 11):
            self._cancels = task.cancelling()
        self._timer = task.get_loop().call_later(seconds, self._expire)

    def disarm(self) -> bool:
        """Return whether the deadline, and nothing else, has cancelled the task."""
        self._timer.cancel()
        passed, self._passed = self._passed, False
        if sys.version_info >= (3, 11):
            return passed and self._task.uncancel() <= self._cancels
        return passed

    def _expire(self) -> None:
        self._passed = True
        self._task.cancel()


_by_loop: WeakKeyDictionary[asyncio.AbstractEventLoop, LoopCalls] = WeakKeyDictionary()
register_at_fork(after_in_child=_by_loop.clear)
