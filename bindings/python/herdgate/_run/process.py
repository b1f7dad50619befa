"""Handles exit and fork for all the caches of a process."""

from __future__ import annotations

import atexit
import sys
from weakref import WeakSet

from .._native import Engine, before_exit
from .forks import register_at_fork
from .logs import forward_logs

engines: WeakSet[Engine] = WeakSet()
_is_registered = False


def deliver_at_exit() -> None:
    """Have unconfirmed invalidations delivered even if this process ends with `os._exit`.

    Workers of multiprocessing and Celery end so. They discard the exit handlers that they inherit,
    which is why this waits for a process's first write.
    """
    global _is_registered
    if _is_registered:
        return
    _is_registered = True
    for name in ("multiprocessing.util", "billiard.util"):
        if util := sys.modules.get(name):
            util.Finalize(None, _deliver, exitpriority=0)
    if signals := sys.modules.get("celery.signals"):
        signals.worker_process_shutdown.connect(_deliver)


def _deliver(**_signal: object) -> None:
    before_exit()
    for engine in list(engines):
        forward_logs(engine)


def _after_fork() -> None:
    global _is_registered
    _is_registered = False
    for engine in list(engines):
        engine.forget_hits()


atexit.register(_deliver)
register_at_fork(after_in_child=_after_fork)
