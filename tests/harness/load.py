"""Steady read-through traffic, for tests that break something under it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

from harness.waiting import eventually

KEYS = 4
PAUSE = 0.05


class Load(AbstractContextManager):
    """Every agent keeps reading a few short-lived keys. Leaving the block raises any failure."""

    def __init__(self, agents):
        self._agents = agents
        self._rounds = 0
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(1)

    def __enter__(self):
        self._running = self._pool.submit(self._run)
        self.wait_for_a_round()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown()
        self._running.result()

    def wait_for_a_round(self):
        """Return once every agent has answered calls that began after this one."""
        goal = self._rounds + 2
        eventually(lambda: self._rounds >= goal or self._running.done())

    def _run(self):
        while not self._stop.wait(PAUSE):
            calls = [
                agent.start_fetch("load", calls=KEYS, numbered=True, ttl="200ms", origin=_echo)
                for agent in self._agents
            ]
            for call in calls:
                assert call.values() == [f"load{n}" for n in range(KEYS)]
            self._rounds += 1


def _echo(fetcher):
    fetcher.finish(fetcher.key)
