"""Runs the mixed load on one subject in several processes, as runner/mixed.py asks."""

import asyncio
import json
import mmap
import multiprocessing
import random
import sys
from itertools import cycle, islice
from time import monotonic
from types import SimpleNamespace

from mixed_subjects import SUBJECTS

MOST_VERSIONS = 1 << 23
# Comparing a whole value costs about as much as a hit, and would hide the subjects' differences.
WHOLE_CHECK_EVERY = 500
_forking = multiprocessing.get_context("fork")


class Origin:
    """Each key's current version, in memory that the workers share.

    Versions are numbered across all keys, and a key's first version is its own number.
    """

    def __init__(self, job):
        self.fields, self.seconds, self.fetches = job.fields, 0, 0
        self.current, self.last = _shared("q", job.keys), _shared("q", 1)
        self.key_of, self.previous = _shared("q", MOST_VERSIONS), _shared("q", MOST_VERSIONS)
        #: When the first invalidation after a version's end returned, or 0.
        self.invalidated = _shared("d", MOST_VERSIONS)
        self._lock = _forking.Lock()
        for key in range(job.keys):
            self.current[key] = self.key_of[key] = self.previous[key] = self.last[0] = key

    def value(self, key, version):
        return {"id": key, "version": version, **self.fields}

    async def load(self, key):
        return (await self.load_many([key]))[key]

    async def load_many(self, keys):
        """Reads first and waits afterwards, as a query sees the rows of its start."""
        self.fetches += len(keys)
        values = {key: self.value(key, self.current[key]) for key in keys}
        await asyncio.sleep(self.seconds)
        return values

    async def change(self, key, invalidate):
        with self._lock:
            old, new = self.current[key], self.last[0] + 1
            self.key_of[new], self.previous[new] = key, old
            self.current[key] = self.last[0] = new
        await invalidate(key)
        # This invalidation also ends older versions whose own has not returned yet.
        while not self.invalidated[old]:
            self.invalidated[old], old = monotonic(), self.previous[old]


class Worker:
    def __init__(self, job, origin, number):
        self.job, self.origin, self.number = job, origin, number
        self.subject = SUBJECTS[job.cache](job, origin)
        self.trace = cycle(_rotated(job.trace, number / job.workers))
        self.draw = random.Random(number).random
        self.reads = self.stale = 0

    async def prepare(self):
        """Read every key once, and describe the subject."""
        keys = iter(_rotated(list(range(self.job.keys)), self.number / self.job.workers))
        warm = self.subject.warm or self.subject.read

        async def fill():
            for key in keys:
                self._check(key, await warm(key), monotonic())

        await asyncio.gather(*(fill() for _ in range(self.job.tasks)))
        self.origin.seconds = self.job.origin
        field, fetches = list(self.job.fields)[-1], self.origin.fetches
        first, second = [(await self.subject.read(0))[field][0] for _ in range(2)]
        assert self.origin.fetches == fetches, "the cache was not filled"
        return {"settings": self.subject.settings, "copies": first is not second}

    async def run(self, seconds):
        self.reads = self.stale = self.origin.fetches = 0
        began = monotonic()
        await asyncio.gather(*(self._task(began + seconds) for _ in range(self.job.tasks)))
        counts = {"reads": self.reads, "stale": self.stale, "fetches": self.origin.fetches}
        return counts | {"seconds": monotonic() - began}

    async def _task(self, end):
        subject, trace, batch, writes = self.subject, self.trace, self.job.batch, self.job.writes
        # A batch is many reads, so more of the calls are writes.
        chance = writes / (writes + (1 - writes) / batch)
        while (began := monotonic()) < end:
            if self.draw() < chance:
                await self.origin.change(next(trace), subject.invalidate)
            elif batch == 1:
                key = next(trace)
                self._check(key, await subject.read(key), began)
            else:
                keys = list(dict.fromkeys(islice(trace, batch)))
                values = await subject.read_many(keys)
                for key in keys:
                    self._check(key, values[key], began)

    def _check(self, key, value, began):
        origin, version = self.origin, value["version"]
        assert value["id"] == origin.key_of[version] == key, "another key's value"
        if self.reads % WHOLE_CHECK_EVERY == 0:
            assert value == origin.value(key, version), "a wrong value"
        self.reads += 1
        if 0 < origin.invalidated[version] <= began - self.job.grace:
            self.stale += 1


def _shared(kind, length):
    return memoryview(mmap.mmap(-1, 8 * length)).cast(kind)


def _rotated(items, share):
    start = int(len(items) * share)
    return items[start:] + items[:start]


async def _serve(job, origin, number, pipe):
    worker = Worker(job, origin, number)
    pipe.send(await worker.prepare())
    while True:
        # The loop keeps running between rounds, since a peer hears of invalidations on it.
        try:
            seconds = await asyncio.to_thread(pipe.recv)
        except EOFError:
            return
        pipe.send(await worker.run(seconds))


def _start(job, origin, number):
    ours, theirs = _forking.Pipe()

    def work():
        # With this end closed, the worker sees the pipe end when its parent is killed.
        ours.close()
        asyncio.run(_serve(job, origin, number, theirs))

    _forking.Process(target=work, daemon=True).start()
    theirs.close()
    return ours


def main():
    job = SimpleNamespace(**json.loads(input()))
    origin = Origin(job)
    pipes = [_start(job, origin, number) for number in range(job.workers)]
    descriptions = [pipe.recv() for pipe in pipes]
    print(json.dumps(descriptions[0]), flush=True)
    for line in sys.stdin:
        for pipe in pipes:
            pipe.send(float(line))
        print(json.dumps([pipe.recv() for pipe in pipes]), flush=True)


if __name__ == "__main__":
    main()
