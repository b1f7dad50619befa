"""A scenario's load, and what Redis, the origin and a bystander see of it."""

import asyncio
import math
import random
import threading
import time
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import NamedTuple

from herdgate import Unconfirmed

from runner.large_fleet.processes import connected_member


class Usage(NamedTuple):
    """Redis's own counters. Its `time` is on a processor, the kernel's share included."""

    at: float
    time: float
    traffic: int
    memory: int

    @classmethod
    def of(cls, server):
        info = server.client.info()
        return cls(
            time.monotonic(),
            info["used_cpu_user"] + info["used_cpu_sys"],
            info["total_net_input_bytes"] + info["total_net_output_bytes"],
            info["used_memory"],
        )

    @classmethod
    def since(cls, server, before):
        return cls(*(now - then for now, then in zip(cls.of(server), before, strict=True)))


class Origin:
    """Answers after `seconds`, and records when each fetch began and ended."""

    def __init__(self, seconds, value="value"):
        self.seconds, self.value, self.fetches = seconds, value, []

    async def fetch(self):
        span = [time.monotonic(), None]
        self.fetches.append(span)
        try:
            await asyncio.sleep(self.seconds)
            return self.value
        finally:
            span[1] = time.monotonic()

    async def read(self, cache, key, **options):
        """Read through a cache, and return how long that took."""
        began = time.monotonic()
        assert await cache.aget_or_fetch(key, self.fetch, **options) == self.value, "a wrong value"
        return time.monotonic() - began


async def open_load(rate, end, request):
    """Start `request()` at random moments until `end`, and return all the results."""
    tasks, due = [], time.monotonic()
    while (due := due + random.expovariate(rate)) < end:
        await asyncio.sleep(due - time.monotonic())
        tasks.append(asyncio.ensure_future(request()))
    return await asyncio.gather(*tasks)


def p99(waits):
    return sorted(waits)[math.ceil(0.99 * len(waits)) - 1]


def most_at_once(fetches):
    steps = [(began, 1) for began, _ in fetches] + [(end, -1) for _, end in fetches if end]
    return max(accumulate(step for _, step in sorted(steps)), default=0)


class Bystander(AbstractContextManager):
    """A running server that reads a session from Redis twenty times a second."""

    def __init__(self, server):
        self.failures = 0
        self._cache = connected_member(server, direct=True)
        assert self._cache.set("session", "user")
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._read)
        self._thread.start()

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        self._cache.close()

    def _read(self):
        while not self._stopping.wait(0.05):
            try:
                self.failures += self._cache.get("session") != "user"
            except Unconfirmed:
                self.failures += 1
