"""Waits under gevent. One descriptor wakes all the greenlets of a hub."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import gevent
import gevent.event
import gevent.monkey

from .._native import Wait, Wakeups
from .forks import register_at_fork

_READABLE = 1


def is_cooperative() -> bool:
    """Return whether other greenlets expect to run while this one waits."""
    return isinstance(gevent.getcurrent(), gevent.Greenlet) or bool(
        gevent.monkey.is_module_patched("socket")
    )


def spawn(job: Callable[[], None]) -> None:
    """Run a background fetcher."""
    gevent.spawn(job)


def wait_for(wait: Wait) -> Any:
    """Yield to the hub until `wait` ends, and return the next step."""
    hub = gevent.get_hub()
    watcher = _watchers.get(hub) or _watchers.setdefault(hub, _Watcher())
    return watcher.wait_for(hub, wait)


class _Watcher:
    """Watches the descriptor only while a greenlet waits, so that an idle cache never keeps the hub running."""

    def __init__(self) -> None:
        self._wakeups = Wakeups()
        self._ids = count()
        self._events: dict[int, Any] = {}
        self._reader: Any = None

    def wait_for(self, hub: Any, wait: Wait) -> Any:
        wait_id = next(self._ids)
        event = self._events[wait_id] = gevent.event.Event()
        if self._reader is None:
            self._reader = hub.loop.io(self._wakeups.fileno(), _READABLE)
            self._reader.start(self._wake)
        try:
            while (step := wait.poll(self._wakeups, wait_id)) is wait:
                event.wait()
                event.clear()
            return step
        finally:
            del self._events[wait_id]
            if not self._events:
                self.stop()

    def stop(self) -> None:
        if self._reader is not None:
            self._reader.stop()
            self._reader.close()
            self._reader = None

    def _wake(self) -> None:
        for wait_id in self._wakeups.drain():
            if event := self._events.get(wait_id):
                event.set()


_watchers: WeakKeyDictionary[Any, _Watcher] = WeakKeyDictionary()


def _after_fork() -> None:
    # A hub lives on in the child, but the sockets are its parent's.
    for watcher in list(_watchers.values()):
        watcher.stop()
    _watchers.clear()


register_at_fork(after_in_child=_after_fork)
