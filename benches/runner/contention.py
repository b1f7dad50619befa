"""A call's cost while something else goes on: other tags are invalidated, or other threads call."""

import asyncio
import threading
import time
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace

from herdgate import Cache

from harness import Server, eventually
from runner import timing
from runner.case import Work
from runner.results import Figure, at_least, at_most

ROUND_SECONDS, QUICK_SECONDS = 0.15, 0.02
# One task that waits for each reply would fall behind this rate on busy cores.
INVALIDATIONS_A_SECOND, INVALIDATING_TASKS = 2700, 8
#: A hit under unrelated invalidations may take this many times as long as a quiet one.
ALLOWED_SLOWDOWN = 1.2
FEW_THREADS, MANY_THREADS = 2, 16

_SHARED = Work(store="both", share=True)
#: Each language's fastest hit, on which any added work shows most.
HITS = {"python": replace(_SHARED, call="one")} | dict.fromkeys(
    ["node", "rust", "c", "c++"], _SHARED
)


class Invalidator(AbstractContextManager):
    """Invalidates new tags at a steady rate, in the subject's namespace or in another.

    The machine is as busy either way, so the two differ only in what the subject has to do.
    """

    def __init__(self, server):
        self.is_heard = False
        self._caches = {
            is_heard: Cache(redis=server.url, namespace=namespace)
            for is_heard, namespace in [(True, "bench"), (False, "elsewhere")]
        }
        self._confirmed, self._stopping = 0, False
        self._thread = threading.Thread(target=lambda: asyncio.run(self._invalidate()))

    def __enter__(self):
        for cache in self._caches.values():
            cache.get("a first call, which connects")
        eventually(lambda: all(cache.health().ok for cache in self._caches.values()))
        self._began = time.monotonic()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping = True
        self._thread.join()
        self.rate = self._confirmed / (time.monotonic() - self._began)
        for cache in self._caches.values():
            cache.close()

    async def _invalidate(self):
        await asyncio.gather(*map(self._invalidate_from, range(INVALIDATING_TASKS)))

    async def _invalidate_from(self, number):
        while not self._stopping:
            await asyncio.sleep(self._began + number / INVALIDATIONS_A_SECOND - time.monotonic())
            is_confirmed = await self._caches[self.is_heard].ainvalidate_tags(f"order:{number}")
            self._confirmed += is_confirmed
            number += INVALIDATING_TASKS


def unrelated_invalidations(language, quick):
    works = {
        "Untagged": HITS[language],
        "Tagged": replace(HITS[language], tagged=True, call="method"),
    }
    figures = []
    for kind, work in works.items():
        quiet, busy, rate = _time_hits(language, timing.shrunk(work) if quick else work, quick)
        figures += [
            Figure(f"{kind}: a quiet hit", quiet, "ns"),
            Figure(f"{kind}: invalidations a second", rate),
            at_most(f"{kind}: time against a quiet hit", busy / quiet, ALLOWED_SLOWDOWN, "×"),
        ]
    return {"figures": figures}


def threads(quick):
    figures = []
    for operation, name in ("hit", "Hits"), ("fill", "Fills"):
        rates = _calls_a_second(operation, quick)
        for count, rate in rates.items():
            figures.append(Figure(f"{name} a second on {count} threads", rate / 1e6, "million"))
        ratio = rates[MANY_THREADS] / rates[FEW_THREADS]
        figures.append(at_least(f"{name}, many threads against few", ratio, 1, "×"))
    return {"figures": figures}


def _time_hits(language, work, quick):
    """A hit's nanoseconds without and with invalidations, and the rate that those reached."""
    rounds, seconds = (1, QUICK_SECONDS) if quick else (timing.ROUNDS, ROUND_SECONDS)
    with Server() as server, ExitStack() as stack:
        child = timing.start(stack, language, "herdgate", work, server)
        child.receive()
        assert server.client.pubsub_channels("*bench*"), "the subject does not listen"
        calls = timing.calibrate(child, 1, seconds)

        def run(is_heard):
            invalidator.is_heard = is_heard
            return timing.time_calls(child, calls) / calls

        with Invalidator(server) as invalidator:
            run(is_heard=True)
            times = timing.take_turns([False, True], rounds, run)
    return times[False], times[True], invalidator.rate


def _calls_a_second(operation, quick):
    """The total for each number of threads."""
    rounds, seconds = (1, QUICK_SECONDS) if quick else (timing.ROUNDS, 2 * ROUND_SECONDS)
    with ExitStack() as stack:
        children, calls = {}, {}
        for count in FEW_THREADS, MANY_THREADS:
            work = Work(operation=operation, callers=count)
            children[count] = timing.start(stack, "c++", "herdgate", work)
            children[count].receive()
            calls[count] = timing.calibrate(children[count], 1, seconds)

        def run(count):
            return 1e9 * count * calls[count] / timing.time_calls(children[count], calls[count])

        return timing.take_turns(children, rounds, run)
