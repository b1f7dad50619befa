"""No value is served past its life.

Sleeps here only ever have to be long enough, so a slow machine cannot fail them. Exact boundaries
are checked on the memory tier, whose clock can be advanced.
"""

import time

import pytest

from harness import MISS

exact = pytest.mark.stores("memory")


def test_a_life_ends_whoever_set_it(open_cache):
    cache = open_cache(ttl="100ms")
    cache.fetch("by the cache", "old")
    cache.set("by set", "old")
    cache.add("by add", "old")
    cache.incr("by incr")
    cache.fetch("by the call", "old", ttl="90ms")
    cache.set("by touch", "old", ttl="1h")
    cache.touch("by touch", ttl="100ms")
    call = cache.start_fetch("by the fetcher", ttl="1h")
    call.fetcher().finish("old", ttl="100ms")
    call.value()
    cache.fetch("by negative_ttl", None, ttl="1h", negative_ttl="100ms")
    cache.fetch("kept", "old", ttl="1h")
    time.sleep(0.11)
    keys = [f.key for f in cache.fetchers] + ["by set", "by add", "by incr", "by touch"]
    assert cache.get_many(keys, ttl="1h") == {"kept": "old"}
    assert cache.fetch("by the cache", "new") == "new"


def test_a_per_call_ttl_bounds_the_age_accepted(cache):
    cache.fetch("k", "old", ttl="1h")
    cache.fetch("k", "unused", ttl="1h")
    time.sleep(0.06)
    assert cache.fetch("k", "new", ttl="50ms") == "new"


@exact
def test_the_default_lives_are_a_minute_and_half_of_it_for_not_found(open_cache):
    cache = open_cache(beta=0, jitter=0)
    cache.fetch("found", 1)
    cache.fetch("not found", None)
    cache.advance_clock(20)
    assert cache.get_many(["found", "not found"]) == {"found": 1, "not found": None}
    cache.advance_clock(10.1)
    assert cache.fetch("not found", "created") == "created"
    assert cache.fetch("found", 2) == 1
    cache.advance_clock(30)
    assert cache.fetch("found", 2) == 2


@exact
def test_jitter_spreads_lives_and_only_shortens_them(open_cache):
    cache = open_cache(ttl="1000s", jitter=0.2)
    keys = [f"k{n}" for n in range(200)]
    cache.fetch_many(keys, dict.fromkeys(keys, 1))
    alive = []
    for seconds in 750, 150, 100.1:
        cache.advance_clock(seconds)
        alive.append(len(cache.get_many(keys)))
    assert alive[0] == 200 and 20 < alive[1] < 180 and alive[2] == 0


def test_an_infinite_life_does_not_end(cache):
    cache.fetch("k", "old", ttl="infinity")
    cache.advance_clock(10 * 365 * 86400)
    assert cache.fetch("k", "new", ttl="infinity") == "old"


def test_memory_ttl_shortens_life_in_memory_only(open_cache, url):
    cache = open_cache(ttl="1h", memory_ttl="1m")
    cache.fetch("k", "old")
    cache.fetch("k", "unused")
    before = cache.stats()["memory_hits"]
    cache.advance_clock(61)
    assert cache.fetch("k", "new") == ("old" if url else "new")
    assert cache.stats()["memory_hits"] == before


@exact
def test_stale_windows_end(open_cache):
    cache = open_cache(ttl="100s", jitter=0, stale="100s", stale_if_error="300s")
    cache.fetch("k", "old")
    cache.advance_clock(201)
    leader = cache.start_fetch("k")
    fetcher = leader.fetcher()
    waiter = cache.start_waiting("k")
    fetcher.fail("down")
    assert (leader.value(), waiter.value()) == ("old", "old")
    cache.advance_clock(200)
    call = cache.start_fetch("k")
    call.fetcher().fail("down")
    assert call.error().kind == "Fetcher"
    assert cache.get("k") is MISS
