"""Origins that a test controls, and ways to wait for a cache's state."""

import asyncio
import threading
from concurrent.futures import Future

from harness import PATIENCE, eventually


def never(*_ids):
    raise AssertionError("the origin was asked")


def in_thread(function, *args, **kwargs):
    future = Future()

    def work():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def wait_for_waiters(cache, count):
    eventually(lambda: cache.stats().coalesced >= count)


async def until(probe):
    async def poll():
        while not probe():
            await asyncio.sleep(0.001)

    await asyncio.wait_for(poll(), PATIENCE)


class Gate:
    """A fetcher, blocking or awaited, that ends once the test opens it."""

    def __init__(self, outcome="value"):
        self.outcome = outcome
        self.entered = threading.Event()
        self.opened = threading.Event()
        self.runs = self.running = self.most_running = self.cancelled = 0

    def __call__(self):
        self._enter()
        assert self.opened.wait(PATIENCE)
        return self._leave()

    async def awaited(self):
        self._enter()
        try:
            await until(self.opened.is_set)
        except asyncio.CancelledError:
            self.cancelled += 1
            self.running -= 1
            raise
        return self._leave()

    def open(self):
        self.opened.set()

    def _enter(self):
        self.runs += 1
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        self.entered.set()

    def _leave(self):
        self.running -= 1
        if isinstance(self.outcome, BaseException):
            raise self.outcome
        return self.outcome
