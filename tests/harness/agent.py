"""The cache in an agent, as methods."""

import json
from contextlib import contextmanager

from harness.lines import dump, option_fields, pair_fields
from harness.process import Process
from harness.waiting import eventually

KINDS = [
    "rust-blocking",
    "rust-async",
    "python-blocking",
    "python-async",
    "node-async",
    "c-blocking",
    "c-async",
]


class Agent(Process):
    """Keyword arguments are the cache's options. `inside` is the fetcher that makes the call."""

    is_open = False

    def open(self, **options):
        self._ask("open", {}, options)
        self.is_open = True

    def start_fetch(
        self, key, *, callers=1, calls=1, numbered=False, origin=None, inside=None, **options
    ):
        """Start read-through calls, whose fetchers wait for the test or go to `origin`."""
        fields = {"key": key, "callers": callers, "calls": calls, "numbered": numbered}
        fields |= _place(inside) | option_fields(options)
        return self.start("fetch", fields, replies=callers * calls, origin=origin)

    def start_waiting(self, key, *, callers=1, **options):
        """As `start_fetch`, and return once the callers wait for a fetch that is under way."""
        goal = self.stats()["coalesced"] + callers
        call = self.start_fetch(key, callers=callers, **options)
        self.wait_for_count("coalesced", goal, unless=lambda: call.replies or call.fetchers)
        assert not (call.replies or call.fetchers), "the callers did not wait"
        return call

    def fetch(self, key, current, **options):
        """Read through to an origin that has `current`."""
        return self.start_fetch(key, origin=answering(current), **options).value()

    def start_refresh(self, key, *, origin=None, **options):
        return self.start("refresh", {"key": key} | option_fields(options), origin=origin)

    def refresh(self, key, current, **options):
        """Refresh from an origin that has `current`."""
        return self.start_refresh(key, origin=answering(current), **options).value()

    def start_fetch_many(self, keys, *, origin=None, inside=None, **options):
        fields = {"key": keys} | _place(inside) | option_fields(options)
        return self.start("fetch_many", fields, origin=origin)

    def fetch_many(self, keys, rows, **options):
        """Read through to an origin that has `rows`."""

        def origin(fetcher):
            fetcher.finish_many({key: rows[key] for key in fetcher.keys if key in rows})

        return self.start_fetch_many(keys, origin=origin, **options).reply().pairs()

    def get(self, key, *, inside=None, **options):
        return self._ask("get", {"key": key} | _place(inside), options).value()

    def get_many(self, keys, *, inside=None, **options):
        return self._ask("get_many", {"key": keys} | _place(inside), options).pairs()

    def set(self, key, value, **options):
        return self._ask("set", {"key": key, "value": dump(value)}, options).value()

    def set_many(self, values, **options):
        return self._ask("set_many", pair_fields(values), options).value()

    def add(self, key, value, **options):
        return self._ask("add", {"key": key, "value": dump(value)}, options).value()

    def incr(self, key, delta=1, **options):
        return self._ask("incr", {"key": key, "delta": delta}, options).value()

    def touch(self, key, **options):
        return self._ask("touch", {"key": key}, options).value()

    def delete(self, key):
        return self._ask("delete", {"key": key}).value()

    def delete_many(self, keys):
        return self._ask("delete_many", {"key": keys}).value()

    def invalidate_tags(self, *tags):
        return self._ask("invalidate_tags", {"tag": list(tags)}).value()

    def expire(self, key):
        return self._ask("expire", {"key": key}).value()

    def expire_tags(self, *tags):
        return self._ask("expire_tags", {"tag": list(tags)}).value()

    def overflow_ledger(self):
        """Invalidate more tags than the ledger keeps."""
        for batch in range(130):
            assert self.invalidate_tags(*(f"{batch}:{tag}" for tag in range(1024)))

    def clear(self):
        return self._ask("clear").value()

    def flush(self):
        self._ask("flush")

    def close(self):
        self.is_open = False
        self._ask("close")

    def stats(self):
        reply = self._ask("stats")
        return {name: int(reply[name]) for name in reply.fields if name != "id"}

    def wait_for_count(self, counter, goal, unless=lambda: False):
        eventually(lambda: self.stats()[counter] >= goal or unless())

    def health(self):
        reply = self._ask("health")
        parsed = ("ok", "bus_alive", "queued_invalidations", "closed")
        health = {name: json.loads(reply[name]) for name in parsed}
        return health | {"redis": reply["redis"], "error": "".join(reply.all("error"))}

    def wait_until_connected(self):
        """Return once Redis answers, the bus is alive and no invalidation is queued."""

        def is_connected():
            self.get("a first call, which connects")
            health = self.health()
            assert health["ok"] and health["bus_alive"], health
            return health["queued_invalidations"] == 0

        eventually(is_connected, ignoring=AssertionError)

    def logs(self):
        reply = self._ask("logs")
        return list(zip(reply.all("level"), reply.all("message"), strict=True))

    def advance_clock(self, seconds):
        self._ask("advance_clock", {"ms": round(seconds * 1000)})

    def wall_clock(self):
        return self._ask("wall_clock").value()

    def _ask(self, verb, fields=None, options=None):
        return self.start(verb, (fields or {}) | option_fields(options or {})).reply()


def answering(value):
    """An origin that answers at once."""
    return lambda fetcher: fetcher.finish(value)


def failing(message, *, final=False):
    """An origin that fails at once."""
    return lambda fetcher: fetcher.fail(message, final=final)


@contextmanager
def build(agent, key, **options):
    """Yield the key's fetcher, for calls to be made inside it. It then returns "built"."""
    call = agent.start_fetch(key, **options)
    yield call.fetcher()
    call.fetcher().finish("built")
    assert call.value() == "built"


def _place(fetcher):
    return {"inside": fetcher.id} if fetcher else {}
