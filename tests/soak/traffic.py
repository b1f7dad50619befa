"""Reads, writes and invalidations, and the origin behind them."""

import asyncio
import random
from collections import Counter
from time import monotonic

from harness.lines import dump, option_fields, pair_fields
from soak.history import EVERYTHING, TAGS, Made, Read, tag_of
from soak.promises import LONGEST_RECOVERY, ensure

HOT_KEYS = 64
COLD_KEYS = 1_000_000
STALE = 3
READ_OPTIONS = [
    {},
    {},
    {"stale": f"{STALE}s"},
    {"stale": f"{STALE}s", "background": True},
    {"stale_if_error": f"{STALE}s"},
]
ORIGIN_FAILURE = "the origin failed"


class Traffic:
    def __init__(self, history, checker):
        self.counts = Counter()
        self._history, self._checker = history, checker
        self._mix = {
            self._fetch: 640,
            self._fetch_many: 120,
            self._get: 120,
            self._get_many: 60,
            self._set: 24,
            self._delete: 24,
            self._invalidate_tag: 6,
            self._clear: 0.3,
        }

    async def make_a_call(self, member):
        (call,) = random.choices(list(self._mix), list(self._mix.values()))
        await call(member)

    async def play_the_origin(self, member, line):
        now = monotonic()
        versions = [
            self._history.new_version(key, member, Made.FETCHING, now) for key in line.all("key")
        ]
        rivalries = [(each, rival) for each in versions for rival in self._checker.rivals_of(each)]
        # The longest outlasts a lease, which must be renewed.
        await asyncio.sleep(random.choices([0, 0.02, 0.2, 1.5], [40, 40, 17, 3])[0])

        fails = member.is_killed or random.random() < 0.02
        for version in versions:
            version.how, version.ended = Made.FAILED if fails else Made.FETCHED, monotonic()
        result = pair_fields({version.key: _value(version) for version in versions})
        result |= option_fields({"tags": tag_of(versions[0].key)})
        order = {"fail": ORIGIN_FAILURE} if fails else result
        member.tell("finish", {"fetch": line["fetch"], **order})

        if rivalries:
            await asyncio.sleep(LONGEST_RECOVERY)
        for rivalry in rivalries:
            self._checker.check_fetch(*rivalry)

    async def _fetch(self, member):
        key = _key()
        fields = {
            "key": key,
            "callers": random.choice([1, 1, 1, 4]),
            "calls": random.choice([1, 2]),
        }
        for read, reply in await self._read(member, "fetch", fields, _fetch_options(key)):
            self._checker.check_read(read, key, reply.value())

    async def _fetch_many(self, member):
        keys = _batch()
        options = _fetch_options(keys[0])
        for read, reply in await self._read(member, "fetch_many", {"key": keys}, options):
            values = reply.pairs()
            for key in keys:
                self._checker.check_read(read, key, values.get(key))

    async def _get(self, member):
        key = _key()
        for read, reply in await self._read(member, "get", {"key": key}, {}):
            if "value" in reply.fields:
                self._checker.check_read(read, key, reply.value())

    async def _get_many(self, member):
        for read, reply in await self._read(member, "get_many", {"key": _batch()}, {}):
            for key, value in reply.pairs().items():
                self._checker.check_read(read, key, value)

    async def _read(self, member, verb, fields, options):
        """The replies that are not the origin's own failure."""
        stale = STALE if options.keys() & {"stale", "stale_if_error"} else 0
        began, answered = monotonic(), []
        for reply, ended in await member.call(verb, fields, options):
            if reply.verb == "done":
                answered.append((Read(member, stale, began, ended), reply))
            else:
                ensure(reply["kind"] == "Fetcher", "Redis is optional", member, verb, reply)
                self.counts["origin failures passed on"] += 1
        return answered

    async def _set(self, member):
        key = _hot_key()
        version = self._history.new_version(key, member, Made.SET_UNCONFIRMED, monotonic())
        fields = {"key": key, "value": dump(_value(version))}
        is_confirmed = await self._invalidate(member, key, "set", fields, tags=tag_of(key))
        version.how, version.ended = Made.SET if is_confirmed else version.how, monotonic()

    async def _delete(self, member):
        key = _hot_key()
        await self._invalidate(member, key, "delete", {"key": key})

    async def _invalidate_tag(self, member):
        tag = tag_of(_hot_key())
        await self._invalidate(member, tag, "invalidate_tags", {"tag": tag})

    async def _clear(self, member):
        await self._invalidate(member, EVERYTHING, "clear", {})

    async def _invalidate(self, member, reach, verb, fields, **options):
        invalidation = self._history.new_invalidation(reach, member, monotonic())
        member.unconfirmed.append(invalidation)
        is_confirmed = (await member.ask(verb, fields, **options)).value()
        invalidation.returned = monotonic()
        if is_confirmed:
            invalidation.confirmed = invalidation.settled = invalidation.returned
            member.unconfirmed.remove(invalidation)
        self.counts["invalidations" if is_confirmed else "queued invalidations"] += 1
        return is_confirmed


def _hot_key():
    return f"k{int(HOT_KEYS * random.random() ** 2)}"


def _key():
    """Cold keys keep the memory tier full and evicting."""
    return f"k{random.randrange(COLD_KEYS)}" if random.random() < 0.1 else _hot_key()


def _batch():
    """Keys that share a tag, since a batch gives its tags to all of its entries."""
    first = int(_key()[1:]) // HOT_KEYS * HOT_KEYS + random.randrange(TAGS)
    return [f"k{number}" for number in random.sample(range(first, first + HOT_KEYS, TAGS), 3)]


def _fetch_options(key):
    """Half of the time, the tag is known only when the fetcher ends."""
    return random.choice(READ_OPTIONS) | random.choice([{}, {"tags": tag_of(key)}])


def _value(version):
    """The largest are compressed in Redis."""
    padding = "x" * random.choices([0, 2_000, 40_000], [60, 36, 4])[0]
    return {"key": version.key, "version": version.number, "padding": padding}
