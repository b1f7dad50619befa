"""Times one subject's calls, as runner/timing.py asks, and checks what they return."""

import asyncio
import inspect
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle, islice
from types import SimpleNamespace

import frameworks  # noqa: F401
import origin
from subjects import subject_for

_LOOP = """\
{kind} loop(keys):
    for key in keys:
        result = {statement}
    return result
"""


class Bench:
    """Each operation is a method that makes `calls` calls and returns their nanoseconds."""

    def __init__(self, job):
        self.job = job
        self.events = asyncio.new_event_loop()
        asyncio.set_event_loop(self.events)
        self.threads = ThreadPoolExecutor(job.callers)
        load = origin.serve(job)
        self.subject = subject_for(job, load)
        self.value = origin.value_of("written")
        self.names = {"load": load, "load_many": origin.load_many, "value": self.value}
        self.names |= self.subject.names
        self.read = self._compile(self.subject.read)
        self.keys = [self._key(number) for number in range(job.keys)]
        self.trace = cycle([self.keys[number] for number in job.trace])
        self.unused = map(self._key, count(job.keys))

    def prepare(self):
        """Fill the cache, and describe the subject."""
        about = {"settings": self.subject.settings, "copies": self._copies()}
        if self.job.operation == "traffic":
            half = len(self.job.trace) // 2
            self.traffic(half)
            before = origin.fetches
            self.traffic(half)
            about["hit_ratio"] = 1 - (origin.fetches - before) / half
            about["entries"] = eval(self.subject.entries, self.names)
        elif self.job.operation in ("hit", "batch"):
            self._time(self.read, self.keys)
            for key in self.keys[:: len(self.keys) // 100 + 1]:
                self._check(key, fetches=0)
        return about

    def hit(self, calls):
        return self._time_reads(list(islice(self.trace, calls)), fetches=0)

    def traffic(self, calls):
        return self._time_reads(list(islice(self.trace, calls)), fetches=None)

    def fill(self, calls):
        return self._time_reads(list(islice(self.unused, calls)), fetches=calls)

    def wait(self, calls):
        keys, before = list(islice(self.unused, calls // self.job.callers)), origin.fetches

        async def bursts():
            for key in keys:
                answers = await asyncio.gather(*(self.read([key]) for _ in range(self.job.callers)))
            return answers

        began = time.perf_counter_ns()
        answers = self.events.run_until_complete(bursts())
        took = time.perf_counter_ns() - began
        assert answers == [self._expected(keys[-1])] * self.job.callers, "a wrong value"
        assert origin.fetches - before == len(keys), "callers did not share a fetch"
        return took

    def batch(self, calls):
        size = self.job.batch
        batches = [self.keys[start : start + size] for start in range(0, len(self.keys), size)]
        batches, before = list(islice(cycle(batches), calls)), origin.fetches
        took, last = self._time(self._compile(self.subject.batch), batches)
        assert last == {key: self._expected(key) for key in batches[-1]}, "a wrong value"
        assert origin.fetches == before, "a batch of hits fetched"
        return took

    def set(self, calls):
        keys = list(islice(self.trace, calls))
        took, _ = self._time(self._compile(self.subject.set), keys)
        assert self._time(self.read, keys[-1:])[1] == self.value, "the value was not stored"
        return took

    def delete(self, calls):
        return self._time_removals(self.subject.delete, calls)

    def invalidate(self, calls):
        return self._time_removals(self.subject.invalidate, calls)

    def _time_removals(self, statement, calls):
        keys = list(islice(self.unused, calls))
        self._time(self.read, keys)
        took, _ = self._time(self._compile(statement), keys)
        self._check(keys[-1], fetches=1)
        return took

    def _time_reads(self, keys, fetches):
        before = origin.fetches
        took, last = self._time(self.read, keys)
        assert self.subject.parse(last) == self._expected(keys[-1]), "a wrong value"
        fetched = origin.fetches - before
        assert fetches in (None, fetched), f"{fetched} fetches instead of {fetches}"
        return took

    def _time(self, loop, keys):
        """Return the nanoseconds that `loop` takes over `keys`, and the last key's result."""
        is_awaited, callers = inspect.iscoroutinefunction(loop), min(self.job.callers, len(keys))
        if not is_awaited and callers == 1:
            began = time.perf_counter_ns()
            last = loop(keys)
            return time.perf_counter_ns() - began, last
        shares = [keys[first::callers] for first in range(callers)]
        began = time.perf_counter_ns()
        if is_awaited:
            lasts = self.events.run_until_complete(asyncio.gather(*map(loop, shares)))
        else:
            lasts = list(self.threads.map(loop, shares))
        # With threads, the time for a call is what each of them sees.
        took = (time.perf_counter_ns() - began) * (1 if is_awaited else callers)
        return took, lasts[(len(keys) - 1) % callers]

    def _check(self, key, fetches):
        self._time_reads([key], fetches)

    def _copies(self):
        """Whether two hits get values that are apart all the way down."""
        if self.job.value == "integer":
            return False
        key = next(self.unused)
        _, first, second = (self.subject.parse(self._time(self.read, [key])[1]) for _ in range(3))
        field = list(self.job.fields)[-1]
        return dict(first)[field][0] is not dict(second)[field][0]

    def _compile(self, statement):
        kind = "async def" if statement.startswith("await ") else "def"
        exec(_LOOP.format(kind=kind, statement=statement), self.names)
        return self.names["loop"]

    def _key(self, number):
        if self.job.call == "model":
            from models import Query

            return Query(id=number)
        return f"product:{number}" if self.job.call in ("method", "backend") else number

    def _expected(self, key):
        return origin.value_of(key.id if self.job.call == "model" else key)


def main():
    job = SimpleNamespace(**json.loads(input()))
    bench = Bench(job)
    print(json.dumps(bench.prepare()), flush=True)
    for line in sys.stdin:
        print(getattr(bench, job.operation)(int(line)), flush=True)


if __name__ == "__main__":
    main()
