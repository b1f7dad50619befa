"""Redis's time for a fill and for an invalidation, by `INFO commandstats`.

The last release runs beside the working tree, since a time means little on another machine. Both are
the tests' Rust agents; Redis does the same work whichever language or build calls it.
"""

from collections import Counter
from contextlib import ExitStack
from itertools import count

from harness import Agent, Server, answering
from runner import inputs, timing
from runner.results import Figure, at_most

AGENTS = {"this version": "rust-async", "the last release": "released-async"}
#: The share of the last release's time that an operation may take.
TARGET = 0.5
# As many calls are under way at once as in one process of the mixed load.
AT_ONCE, WAVES, QUICK_WAVES, ROUNDS = 32, 10, 1, 7
VALUE = inputs.text("1 KB")
OPERATIONS = ["A fill", "A tagged fill", "A key's invalidation", "A tag's invalidation"]


class Subject:
    """An agent on a Redis of its own."""

    def __init__(self, stack, kind, waves):
        self._server, self._waves, self._numbers = stack.enter_context(Server()), waves, count()
        self._agent = Agent(kind)
        stack.callback(self._agent.kill)
        self._agent.open(redis=self._server.url, namespace="bench", ttl="1h")
        self._agent.wait_until_connected()
        self._direct_shares = {name: self._find_direct_shares(name) for name in OPERATIONS}

    def microseconds(self, operation):
        """Redis's time for one operation. A script's time already has that of its commands."""
        run, shares = self._prepare(operation), self._direct_shares[operation]
        self._server.run("CONFIG", "RESETSTAT")
        run()
        stats = self._server.client.info("commandstats")
        total = sum(
            stat["usec"] * shares.get(name.removeprefix("cmdstat_"), 0)
            for name, stat in stats.items()
        )
        return total / (self._waves * AT_ONCE)

    def _find_direct_shares(self, operation):
        """For each command, the share of its calls that no script made."""
        self._prepare(operation)()  # This loads the scripts.
        run, direct, calls = self._prepare(operation), Counter(), Counter()
        with self._server.client.monitor() as monitor:
            run()
            self._server.run("ECHO", "end")
            while (line := monitor.next_command())["command"] != "ECHO end":
                name = line["command"].split(maxsplit=1)[0].lower()
                calls[name] += 1
                direct[name] += line["client_type"] != "lua"
        return {name: direct[name] / calls[name] for name in calls}

    def _prepare(self, operation):
        """Returns a function that makes the calls. What is invalidated is filled first."""
        waves = [
            [f"product:{next(self._numbers)}" for _ in range(AT_ONCE)] for _ in range(self._waves)
        ]
        is_tagged = "tag" in operation
        if operation.endswith("fill"):
            return lambda: self._fill(waves, is_tagged)
        self._fill(waves, is_tagged)
        return lambda: self._invalidate(waves, is_tagged)

    def _fill(self, waves, is_tagged):
        for keys in waves:
            calls = [
                self._agent.start_fetch(
                    key, origin=answering(VALUE), **({"tags": [key]} if is_tagged else {})
                )
                for key in keys
            ]
            assert all(call.value() == VALUE and call.fetchers for call in calls), "a wrong fill"

    def _invalidate(self, waves, is_tagged):
        verb, field = ("invalidate_tags", "tag") if is_tagged else ("delete", "key")
        for keys in waves:
            calls = [self._agent.start(verb, {field: key}) for key in keys]
            assert all(call.value() for call in calls), "Redis did not confirm"


def measure(quick):
    waves, rounds = (QUICK_WAVES, 1) if quick else (WAVES, ROUNDS)
    with ExitStack() as stack:
        subjects = {name: Subject(stack, kind, waves) for name, kind in AGENTS.items()}
        return {"figures": [one for name in OPERATIONS for one in _compare(subjects, name, rounds)]}


def _compare(subjects, operation, rounds):
    times = timing.take_turns(subjects, rounds, lambda name: subjects[name].microseconds(operation))
    for name, time in times.items():
        yield Figure(f"{operation}, {name}", time, "µs")
    ours, released = times.values()
    yield at_most(f"{operation}, as a share of the last release's", ours / released, TARGET, "×")
