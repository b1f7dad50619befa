"""The mixed load: hits, fills and invalidations at once, with each subject on a Redis of its own.

A subject's program fills its cache and describes itself. Then, for each number that it reads, it
runs the load for that many seconds and writes what each of its workers counted.
"""

import statistics
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace

from harness import Proxy, Server
from runner import inputs
from runner.child import Child, script
from runner.results import amount, at_least, at_most, show_table

ROUNDS, OTHER_SHAPES_ROUNDS, ROUND_SECONDS = 5, 3, 1
QUICK_KEYS, QUICK_SECONDS = 200, 0.2
#: How many times the best peer's reads herdgate should reach under the headline's shape.
TARGETS = {"python": 7, "node": 3}


@dataclass(frozen=True)
class Shape:
    """What every subject is asked to do. Times are in seconds."""

    workers: int = 2
    tasks: int = 32
    keys: int = 20_000
    value: str = "1 KB"
    origin: float = 0.002
    #: The share of operations that change the origin and invalidate. Each key of a batch is one.
    writes: float = 0.02
    #: Callers read an outer entry, whose fetcher reads the inner one that is invalidated.
    nested: bool = False
    batch: int = 1
    #: The time each way to Redis.
    delay: float = 0
    #: A read is stale if it misses an invalidation that returned this long before it began.
    grace: float = 0.1
    #: herdgate's memory tier, with room for every key as peers have.
    max_memory: str = "512MiB"


HEADLINE = "headline"
SHAPES = {
    HEADLINE: Shape(),
    "0.1% writes": Shape(writes=0.001),
    "20% writes": Shape(writes=0.2),
    "nested entries": Shape(nested=True),
    "batches of 10": Shape(batch=10),
    "100 KB values": Shape(value="100 KB", keys=1000, max_memory="1GiB"),
    "1 ms each way": Shape(delay=0.001),
    "herdgate alone short of memory": Shape(max_memory="64MiB"),
}


@dataclass(frozen=True)
class Subject:
    """A cache, by its name in the programs, and its way to invalidate."""

    cache: str
    by: str = "key"
    #: ours, peer, or beside for one that promises less and is only shown.
    role: str = "peer"

    def __str__(self):
        return f"{self.cache}, by {self.by}"


OURS = [Subject("herdgate", "key", "ours"), Subject("herdgate", "tag", "ours")]
PEERS = {"python": [Subject("cache-aside")], "node": [Subject("bentocache")]}
#: Further subjects, by language and shape. A peer's tags only add to its work. cashews locks in Redis
#: at every read, so it can be the best peer only where it skips that lock or saves a large copy.
EXTRAS = {
    ("python", HEADLINE): [
        Subject("cashews"),
        Subject("cashews", "tag"),
        Subject("cashews, no lock", role="beside"),
        Subject("herdgate, no Redis", role="beside"),
    ],
    ("python", "batches of 10"): [Subject("cashews")],
    ("python", "100 KB values"): [Subject("cashews")],
    ("node", HEADLINE): [
        Subject("bentocache", "tag"),
        Subject("herdgate, no Redis", role="beside"),
    ],
}
COLUMNS = {
    "reads_a_second": ("Reads a second", ""),
    "fetches": ("Fetches for 1,000 reads", ""),
    "stale": ("Stale reads", ""),
    "redis_ms": ("Redis's CPU for 1,000 reads", "ms"),
    "redis_busy": ("Redis busy", "%"),
}


class Contender:
    """A subject's program and its Redis, and the rounds that they have run."""

    def __init__(self, stack, command, subject, shape):
        self.rounds = []
        self._server = stack.enter_context(Server())
        way = stack.enter_context(Proxy(self._server, shape.delay)) if shape.delay else self._server
        self._child = stack.enter_context(Child(command))
        stack.callback(self._child.finish)
        job = asdict(shape) | asdict(subject) | {"redis": way.url}
        job |= {"fields": inputs.fields(shape.value), "trace": inputs.trace("Zipf", shape.keys)}
        self._child.send(job)

    def describe(self):
        """Wait until the cache is full, and return its settings and whether it copies values."""
        return self._child.receive()

    def run(self, seconds):
        """Run one round, and return its counts."""
        before = self._redis_seconds()
        self._child.send(seconds)
        workers = self._child.receive()
        counts = {name: sum(one[name] for one in workers) for name in ("reads", "fetches", "stale")}
        took = max(one["seconds"] for one in workers)
        return counts | {"seconds": took, "redis_seconds": self._redis_seconds() - before}

    def summary(self):
        """The median round's reads a second, and the other figures over all rounds."""
        total = {name: sum(one[name] for one in self.rounds) for name in self.rounds[0]}
        samples = [one["reads"] / one["seconds"] for one in self.rounds]
        return {
            "reads_a_second": statistics.median(samples),
            "samples": samples,
            "fetches": 1000 * total["fetches"] / total["reads"],
            "stale": total["stale"],
            "redis_ms": 1e6 * total["redis_seconds"] / total["reads"],
            "redis_busy": 100 * total["redis_seconds"] / total["seconds"],
        }

    def _redis_seconds(self):
        cpu = self._server.client.info("cpu")
        return cpu["used_cpu_sys"] + cpu["used_cpu_user"]


def take_turns(contenders, rounds, seconds):
    """Give each a round to warm up, then alternate, so that the machine's drift falls on all."""
    for contender in contenders:
        contender.run(seconds)
    for turn in range(rounds):
        for contender in reversed(contenders) if turn % 2 else contenders:
            contender.rounds.append(contender.run(seconds))


def measure(language, name, quick):
    """Return each subject's figures under one shape."""
    shape, seconds = SHAPES[name], ROUND_SECONDS
    rounds = ROUNDS if name == HEADLINE else OTHER_SHAPES_ROUNDS
    if quick:
        shape, rounds, seconds = replace(shape, keys=QUICK_KEYS), 1, QUICK_SECONDS
    subjects = [*OURS, *PEERS[language], *EXTRAS.get((language, name), [])]
    contenders, measured = [], {}
    with ExitStack() as stack:
        for subject in subjects:
            contenders.append(Contender(stack, script(language, "mixed"), subject, shape))
            measured[str(subject)] = asdict(subject) | contenders[-1].describe()
        if not all(measured[str(subject)]["copies"] for subject in OURS):
            raise RuntimeError("herdgate's callers did not get their own copies")
        take_turns(contenders, rounds, seconds)
    for own, contender in zip(measured.values(), contenders, strict=True):
        own |= contender.summary()
    for own in measured.values():
        own["ratio"] = own["reads_a_second"] / best_peer(measured)["reads_a_second"]
    show_table(rows(measured))
    return {"subjects": measured, "figures": list(_judge(language, name, measured))}


def best_peer(measured):
    peers = (own for own in measured.values() if own["role"] == "peer")
    return max(peers, key=lambda own: own["reads_a_second"])


def rows(measured):
    """A header, and a row of text for each subject."""
    yield ["", *(title for title, _ in COLUMNS.values()), "Against the best peer"]
    for name, own in measured.items():
        figures = (amount(own[column], unit) for column, (_, unit) in COLUMNS.items())
        yield [name, *figures, amount(own["ratio"], "×")]


def _judge(language, name, measured):
    for subject in OURS:
        own = measured[str(subject)]
        if name == HEADLINE:
            title = f"Reads by {subject.by}, against the best peer"
            yield at_least(title, own["ratio"], TARGETS[language], "×")
        yield at_most(f"Stale reads by {subject.by}", own["stale"], 0)
