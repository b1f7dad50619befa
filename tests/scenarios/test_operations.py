"""The plain operations, and how they meet read-through entries."""

import time

import pytest

from harness import MISS, AgentError


def test_set_get_and_delete(cache):
    assert cache.get("k") is MISS
    for value in {"a": [1]}, "replaced", None:
        assert cache.set("k", value) is True
        assert cache.get("k") == cache.fetch("k", "unused") == value
    assert cache.delete("k") is True
    assert cache.get("k") is MISS
    assert cache.delete("k") is True


def test_many_keys_at_once(cache):
    values = {f"k{n}": n for n in range(50)}
    assert cache.set_many(values) is True
    assert cache.get_many([*values, "absent"]) == values
    assert cache.delete_many([*list(values)[1:], "absent"]) is True
    assert cache.get_many(list(values)) == {"k0": 0}


def test_empty_lists_are_no_work(cache):
    assert cache.get_many([]) == cache.fetch_many([], {}) == {}
    assert cache.set_many({}) is cache.delete_many([]) is True
    assert cache.fetchers == []


def test_add_stores_only_where_nothing_is_live(cache):
    assert (cache.add("k", 1), cache.add("k", 2), cache.get("k")) == (True, False, 1)
    cache.fetch("fetched", 1, version="other")
    assert cache.add("fetched", 2) is False
    cache.set("tagged", 1, tags=["t"])
    cache.invalidate_tags("t")
    cache.fetch("expired", 1, ttl="10ms", stale="1h")
    time.sleep(0.02)
    assert cache.add("tagged", 2) is cache.add("expired", 2) is True
    assert cache.get_many(["tagged", "expired"]) == {"tagged": 2, "expired": 2}


@pytest.mark.parametrize("codec", ["json", None], ids=["json", "default-codec"])
def test_incr_counts_from_zero_or_from_a_stored_integer(open_cache, codec):
    cache = open_cache(codec=codec)
    assert [cache.incr("new", delta) for delta in (1, 10, -20, 0)] == [1, 11, -9, -9]
    assert cache.get("new") == -9
    assert [cache.fetch("fetched", 41) for _ in range(2)] == [41, 41]
    assert cache.incr("fetched") == cache.fetch("fetched", 0) == 42
    assert cache.incr("large", 2**53 - 2) + 1 == cache.incr("large") == 2**53 - 1


def test_incr_refuses_what_is_not_an_integer(cache):
    for value in "12", 1.5, [1]:
        cache.set("k", value)
        with pytest.raises(AgentError, match=r"^InvalidValue"):
            cache.incr("k")
        assert cache.get("k") == value


def test_concurrent_incr_loses_no_count(cache):
    calls = [cache.start("incr", {"key": "k", "delta": 1}) for _ in range(30)]
    assert sorted(call.value() for call in calls) == list(range(1, 31))


def test_add_and_incr_fence_a_fetch_that_began_earlier(cache):
    for key, write in ("added", cache.add), ("counted", cache.incr):
        call = cache.start_fetch(key)
        fetcher = call.fetcher()
        assert write(key, 7)
        fetcher.finish(0)
        call.value()
        assert cache.get(key) == 7


def test_touch_tells_whether_the_key_exists(cache):
    cache.set("k", 1)
    assert (cache.touch("k", ttl="1h"), cache.touch("absent", ttl="1h")) == (True, False)
    assert cache.get_many(["k", "absent"]) == {"k": 1}


@pytest.mark.stores("memory")
def test_touch_gives_a_new_life_and_incr_does_not(open_cache):
    cache = open_cache(ttl="100s", jitter=0)
    cache.set_many({"touched": 1, "counted": 1})
    cache.advance_clock(60)
    cache.touch("touched")
    cache.incr("counted")
    cache.advance_clock(60)
    assert cache.get_many(["touched", "counted"]) == {"touched": 1}
