"""Forked processes that go through one function in step."""

import asyncio
import multiprocessing
from contextlib import AbstractContextManager

from herdgate import Cache

from harness import eventually
from runner.child import PATIENCE

# Starting hundreds of interpreters would take longer than the scenarios.
_FORK = multiprocessing.get_context("fork")


class Processes(AbstractContextManager):
    """Runs `await work(number, report)` in each of `size` processes.

    `await report(value)` hands a value to `reports`, and returns the next argument of `resume`.
    What `work` returns is its last report.
    """

    def __init__(self, size, work):
        self._pipes, self._processes = [], []
        for number in range(size):
            ours, theirs = _FORK.Pipe()
            process = _FORK.Process(target=_run, args=(work, number, theirs), daemon=True)
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
        for process, pipe in zip(self._processes, self._pipes, strict=True):
            process.join()
            process.close()
            pipe.close()

    def reports(self):
        """Wait for every process's next report."""
        return [_receive(pipe) for pipe in self._pipes]

    def resume(self, value=None):
        for pipe in self._pipes:
            pipe.send(value)


def new_member(server, **options):
    """A cache that has yet to connect."""
    return Cache(redis=server.url, namespace="fleet", **{"ttl": "1h"} | options)


def connected_member(server, **options):
    cache = new_member(server, **options)
    cache.get("first use")
    eventually(lambda: cache.health().ok)
    return cache


def _run(work, number, pipe):
    async def report(value=None):
        sent = asyncio.Event()
        asyncio.get_running_loop().add_reader(pipe, sent.set)
        pipe.send(value)
        await sent.wait()
        asyncio.get_running_loop().remove_reader(pipe)
        return pipe.recv()

    async def main():
        await report(await work(number, report))

    asyncio.run(main())


def _receive(pipe):
    if not pipe.poll(PATIENCE):
        raise TimeoutError(f"a process made no report in {PATIENCE} s")
    try:
        return pipe.recv()
    except EOFError:
        raise RuntimeError("a process ended without a report; its error is above") from None
