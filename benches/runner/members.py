"""A Redis, and Python and Node processes that read through it with one strategy."""

import queue
import statistics
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count

import redis

from harness import Proxy, Server
from runner.child import Child, receive, script

_ORDER = {
    "callers": 1,
    # Callers start evenly over `spread` seconds from `at`, and get `patience` more to be answered.
    "spread": 0,
    "patience": 30,
    "ttl": 60,
    "background": False,
    # The origin takes this many seconds, and gives this version.
    "origin": 0.25,
    "version": 1,
    # Whether to say "fetching" when the first fetch starts.
    "announce": False,
}


@dataclass
class Outcome:
    """The sum of some processes' reports. Times are on the monotonic clock that they share."""

    fetches: int
    fetch_ends: list[float]
    answered: int
    waited: int
    last: float
    #: For each process, the versions that its callers got.
    versions: list[list[int]]
    errors: set[str]


class Members:
    """Even processes are Python's and odd ones Node's, except that cashews has only Python."""

    def __init__(self, stack, strategy, size, delay):
        self.strategy = strategy
        self.server = stack.enter_context(Server())
        self.url = (stack.enter_context(Proxy(self.server, delay)) if delay else self.server).url
        self._inbox = queue.SimpleQueue()
        self._keys = count()
        self._asked, self._reports = 0, []
        languages = ["python", "python" if strategy == "cashews" else "node"]
        commands = [[*script(languages[n % 2], "member"), strategy, self.url] for n in range(size)]
        self.all = [stack.enter_context(Child(command, self._inbox)) for command in commands]
        for _ in self.all:
            self.expect("ready")

    def new_key(self):
        return f"key:{next(self._keys)}"

    def ask(self, member, key, **order):
        """Have one process ask now."""
        self._asked += 1
        member.send(_ORDER | {"key": key, "at": time.monotonic()} | order)

    def ask_all(self, key, callers, **order):
        """Share `callers` among all processes, and return the moment at which they will start."""
        size = len(self.all)
        at = time.monotonic() + 0.05 + 0.002 * size
        for n, member in enumerate(self.all):
            offset = order.get("spread", 0) * n / callers
            self.ask(member, key, callers=len(range(n, callers, size)), at=at + offset, **order)
        return at

    def kill(self, member):
        """Kill a process that has been asked, and has not answered."""
        member.kill()
        self.all.remove(member)
        self._asked -= 1

    def expect(self, word):
        while (message := receive(self._inbox)[1]) != word:
            self._keep(message)

    def outcome(self):
        """Wait for every process that has been asked."""
        while len(self._reports) < self._asked:
            self._keep(receive(self._inbox)[1])
        reports, self._reports, self._asked = self._reports, [], 0
        return Outcome(
            **{
                name: sum(one[name] for one in reports)
                for name in ("fetches", "answered", "waited")
            },
            fetch_ends=[end for one in reports for end in one["fetch_ends"]],
            last=max(one["last"] for one in reports),
            versions=[one["versions"] for one in reports],
            errors={error for one in reports for error in one["errors"]},
        )

    def commands(self):
        """Redis's own count, with the commands inside scripts and without our asking for it."""
        return sum(calls for name, calls in self.server.calls().items() if name != "info")

    def round_trip(self):
        """Seconds for a PING, on the way that the processes take."""
        times = []
        with redis.Redis.from_url(self.url) as client:
            for _ in range(21):
                began = time.perf_counter()
                client.ping()
                times.append(time.perf_counter() - began)
        return statistics.median(times)

    def _keep(self, message):
        if message != "fetching":
            self._reports.append(message)


@contextmanager
def members(strategy, size, delay, callers):
    """Start a fleet. A first burst of `callers` opens its connections and loads its scripts."""
    with ExitStack() as stack:
        fleet = Members(stack, strategy, size, delay)
        fleet.ask_all(fleet.new_key(), callers, origin=0.1)
        fleet.outcome()
        yield fleet
