"""Runs the background fetchers of blocking calls on threads.

They are daemons, so that a hung fetcher cannot hold up the exit, and end when there is no work.
"""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable

from .._errors import Overloaded
from .forks import register_at_fork

THREADS = 64
#: The most jobs that wait for a thread.
QUEUED = 4096

# Both are changed only by single operations, which are atomic. A lock could be re-entered by a
# finaliser that uses the cache.
_jobs: deque[Callable[[], None]] = deque()
_free_slots = deque([None] * THREADS)


def submit(job: Callable[[], None], *, urgent: bool) -> None:
    """Run `job` soon. An `urgent` one skips the queue, since a job that holds a thread awaits it."""
    if not getattr(sys.modules.get("uwsgi"), "has_threads", True):
        # Without `enable-threads`, uWSGI stops every Python thread between requests.
        _start(job).join()
        return
    if urgent:
        _start(job)
        return
    if len(_jobs) >= QUEUED:
        raise Overloaded(f"{QUEUED} background fetches are waiting for one of {THREADS} threads")
    _jobs.append(job)
    if _take_slot():
        try:
            _start(_work)
        except RuntimeError:
            _free_slots.append(None)
            _jobs.remove(job)
            raise


def _start(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name="herdgate-fetch", daemon=True)
    thread.start()
    return thread


def _take_slot() -> bool:
    try:
        _free_slots.pop()
    except IndexError:
        return False
    return True


def _work() -> None:
    # A job may arrive just before the slot is given back, and find none free.
    while True:
        try:
            while job := _next_job():
                job()
        finally:
            _free_slots.append(None)
        if not (_jobs and _take_slot()):
            return


def _next_job() -> Callable[[], None] | None:
    try:
        return _jobs.popleft()
    except IndexError:
        return None


def _after_fork() -> None:
    global _free_slots
    _jobs.clear()
    _free_slots = deque([None] * THREADS)


register_at_fork(after_in_child=_after_fork)
