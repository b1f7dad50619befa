"""A decorated function's `refresh` and `invalidate_all`. The cache's own calls are in the shared scenarios."""

import asyncio
from collections import Counter

import pytest
from support import Gate, in_thread, never

from harness import PATIENCE, eventually
from herdgate import Cache, InvalidKey, InvalidOption, current_fetch

runs = Counter()


def count(id, unit="each"):
    runs[id] += 1
    return runs[id]


async def acount(id, unit="each"):
    return count(id)


@pytest.fixture(autouse=True)
def _no_runs():
    runs.clear()


def settled(result):
    return asyncio.run(result) if asyncio.iscoroutine(result) else result


each_function = pytest.mark.parametrize("function", [count, acount])
each_key = pytest.mark.parametrize("key", [None, "n:{id}", lambda id, unit="each": f"n:{id}"])


@each_function
@each_key
def test_a_refresh_replaces_one_calls_entry(cache, function, key):
    cached = cache.cached(key=key, tags=["id:{id}"])(function)
    assert settled(cached.refresh(id=1)) == 1
    assert [settled(cached(id)) for id in (1, 1, 1, 2)] == [1, 1, 1, 1]
    assert settled(cached.refresh(1)) == 2
    assert [settled(cached(id)) for id in (1, 2)] == [2, 1]
    cache.invalidate_tags("id:1")
    assert settled(cached(1)) == 3


def test_callers_keep_the_old_value_during_a_refresh_and_after_its_failure(cache):
    gate = Gate(KeyError("down"))
    cached = cache.cached(key="k", ignore=["fetcher"])(lambda fetcher: fetcher())
    assert cached(lambda: "old") == "old"
    refresh = in_thread(cached.refresh, gate)
    assert gate.entered.wait(PATIENCE) and cached(never) == "old"
    gate.open()
    assert isinstance(refresh.exception(PATIENCE), KeyError) and cached(never) == "old"


def test_a_private_refresh_leaves_no_fresh_old_value(cache):
    def private(id):
        current_fetch().make_private()
        return "own"

    cache.set("n:1", "old")
    assert cache.cached(key="n:{id}")(private).refresh(1) == "own"
    assert cache.get("n:1") is None


@each_function
@each_key
def test_invalidate_all_ends_every_call_in_every_process_and_nothing_else(connect, function, key):
    cache, peer = connect(), connect()
    here, there = (each.cached(key=key)(function) for each in (cache, peer))
    other = cache.cached(key="other:{id}")(function)
    cache.set("plain", "kept")
    # The third round is served by tickets and shortcuts.
    for _ in range(3):
        assert [settled(each(id)) for each in (here, there) for id in (1, 2)] == [1] * 4
        assert settled(other(3)) == 1
    assert settled(here.invalidate_all()) is True
    assert [settled(here(1)), settled(here(2)), settled(other(3))] == [2, 2, 1]
    eventually(lambda: [settled(there(1)), settled(there(2))] == [2, 2])
    assert cache.get("plain") == "kept"


def test_an_entry_that_was_stored_without_the_functions_tag_is_a_hit_until_invalidate_all(connect):
    cached = connect().cached(count)
    connect().get_or_fetch(cached.key(1), lambda: "old")
    assert [cached(1) for _ in range(4)] == ["old"] * 4
    cached.invalidate_all()
    assert cached(1) == 1


def test_invalidate_all_ends_what_was_built_from_a_call(cache):
    cached = cache.cached(count)
    cache.get_or_fetch("page", lambda: cached(1))
    cached.invalidate_all()
    assert cache.get_or_fetch("page", lambda: cached(1)) == 2


def test_a_methods_refresh_takes_the_instance_first(cache):
    class Shop:
        @cache.cached(key="stock:{id}")
        def stock(self, id):
            return count(id)

    shop = Shop()
    assert (shop.stock(1), shop.stock.refresh(shop, 1), shop.stock(1)) == (1, 2, 2)
    with pytest.raises(TypeError, match="pass `self` first"):
        shop.stock.refresh(1)
    shop.stock.invalidate_all()
    assert shop.stock(1) == 3


def test_a_refresh_follows_configure():
    with Cache() as cache:
        cached = cache.cached(count)
        cached.refresh(1)
        cache.configure(replica_lag="1s")
        assert (cached.refresh(1), cached(1)) == (2, 2)


def test_wrong_arguments_are_named(cache):
    with pytest.raises(InvalidOption, match="must be a function"):
        cache.refresh("k", 1)
    with pytest.raises(InvalidOption, match="not None"):
        cache.expire_tags(None)
    with pytest.raises(InvalidKey):
        cache.expire(1)
