"""Names, `inspect` and pauses."""

import asyncio
import gc
from datetime import timedelta
from itertools import count

import pytest
from support import Gate, in_thread, never

from harness import PATIENCE, eventually
from herdgate import InvalidOption, Unconfirmed
from herdgate.testing import advance_clock


def figures(cache):
    by_name = cache.stats_by_name().items()
    return {name.removeprefix(f"{__name__}."): (it.fetches, it.memory_hits) for name, it in by_name}


def price(id):
    return id


async def stock(id):
    return id


class Shop:
    def rate(self, id):
        return id


def test_hits_count_for_the_function_or_the_given_name(cache):
    cache.configure(ttl="1h", beta=0)
    by_default, awaited = cache.cached(price), cache.cached(stock)
    method = cache.cached(ignore=["self"])(Shop.rate)
    named = cache.cached(key="named:{id}", name="given")(price)
    for _ in range(4):
        by_default(1)
        # A list has no shortcut, and is found by its key.
        by_default([1])
        asyncio.run(awaited(1))
        method(Shop(), 1)
        named(1)
        cache.get_or_fetch("rates", int, name="rates")
        cache.get_or_fetch_many(["a", "b"], lambda ids: dict.fromkeys(ids, 1), name="batch")
        cache.get_or_fetch("plain", int)
    once = dict.fromkeys(["stock", "Shop.rate", "given", "rates", "other"], (1, 3))
    assert figures(cache) == {**once, "price": (2, 6), "batch": (1, 6)}
    assert cache.stats().memory_hits == 27


def test_the_hits_of_a_view_that_is_dropped_still_count(cache):
    for _ in range(3):
        cache.get_or_fetch("k", int, name="early", beta=0)
    for seconds in range(2000):
        cache.get("none", ttl=seconds + 1)
    gc.collect()
    assert figures(cache)["early"] == (1, 2)


def test_names_past_the_first_thousand_count_as_other(cache):
    for number in range(1010):
        for _ in range(2):
            cache.get_or_fetch(f"k{number}", int, name=f"n{number}", beta=0)
    counted = figures(cache)
    assert (len(counted), counted["n999"], counted["other"]) == (1001, (1, 1), (10, 10))


def test_inspect_describes_another_process_entry_and_changes_nothing(connect):
    writer, operator = connect(secret="only the writer's"), connect()
    writer.get_or_fetch("k", lambda: "value", name="rates", tags=["b", "a"], ttl="1h", jitter=0)
    [entry] = operator.inspect("k")
    assert (entry.name, entry.state, entry.reason, entry.tags) == (
        "rates",
        "fresh",
        None,
        ["a", "b"],
    )
    assert (entry.in_memory, entry.in_redis, entry.leased) == (False, True, False)
    assert entry.size > 5 and entry.age + entry.ttl == pytest.approx(3600, abs=1)
    assert writer.inspect("k")[0].in_memory
    assert operator.stats().entries == operator.stats().misses == 0

    operator.invalidate_tags("b")
    [entry] = asyncio.run(operator.ainspect("k"))
    assert (entry.state, entry.reason) == ("invalid", "the tag b was invalidated")
    assert operator.inspect("none") == []


def test_inspect_sees_a_fetch(cache):
    gate = Gate()
    call = in_thread(cache.get_or_fetch, "k", gate)
    assert gate.entered.wait(PATIENCE)
    assert [(entry.state, entry.leased) for entry in cache.inspect("k")] == [("fetching", True)]
    gate.open()
    call.result(PATIENCE)


def test_a_pause_stops_the_tickets_and_shortcuts_of_its_name_in_the_fleet(connect):
    worker, operator, runs = connect(ttl="1h", beta=0), connect(), count()
    paused = worker.cached(key="paused:{id}", name="paused")(lambda id: next(runs))
    eventually(lambda: worker.health().ok)
    assert [paused(1) for _ in range(3)] == [0, 0, 0]
    worker.get_or_fetch("k", lambda: "kept")

    operator.pause("paused", duration="10m")
    [pause] = eventually(lambda: worker.health().pauses)
    assert pause.name == "paused" and 500 < pause.remaining <= 600 and worker.health().ok
    assert [paused(1) for _ in range(2)] == [1, 2]
    assert worker.get_or_fetch("k", never) == "kept"
    assert worker.stats_by_name()["paused"].paused_bypasses == 2
    assert connect().get_or_fetch("k", lambda: "late", name="paused") == "late"

    operator.resume("paused")
    eventually(lambda: not worker.health().pauses)
    assert paused(1) == 0


def test_a_pause_of_all_calls_ends_by_itself_or_by_resume(cache):
    async def read(value):
        return await cache.aget_or_fetch("k", lambda: asyncio.sleep(0, value), ttl="1d", beta=0)

    async def main():
        assert [await read("old"), await read("unused")] == ["old", "old"]
        await cache.apause()
        assert [pause.name for pause in cache.health().pauses] == [None]
        assert (await read("new"), await cache.aget("k")) == ("new", "old")
        await cache.aresume()
        assert await read("new") == "old"
        await cache.apause(duration=timedelta(minutes=5))
        assert await read("new") == "new"
        advance_clock(301, cache)
        assert (await read("new"), cache.health().pauses) == ("old", [])

    asyncio.run(main())


@pytest.mark.parametrize(
    "arguments",
    [{"duration": it} for it in (0, -1, "8d", "soon", None, float("inf"))] + [{"name": price}],
)
def test_a_wrong_pause_is_refused(cache, arguments):
    with pytest.raises(InvalidOption, match=next(iter(arguments))):
        cache.pause(**arguments)
    assert cache.health().pauses == []


def test_without_redis_an_operator_is_told(cache, tmp_path):
    cache.configure(redis=f"unix://{tmp_path}/none.sock", namespace="shop")
    for call in cache.pause, cache.resume, lambda: cache.inspect("k"):
        with pytest.raises(Unconfirmed):
            call()
