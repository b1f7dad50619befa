"""A value is fetched once, and comes back as it was."""

import pytest

from harness import MISS, UNDEFINED, AgentError, answering, failing

AWKWARD_KEYS = [
    *["a b", "a\nb", "a\tb", "a\r\nb", "a:b", "*", "~", "'\"\\", "ключ 🔑"],
    *["{", "}", "{}", "{a}", "}a{", "%7B", "%", "%25", "a", "A", "a "],
]


def test_a_miss_fetches_and_a_hit_does_not(cache):
    product = {"id": 1, "name": "Tea ☕", "prices": [1.5, 2], "sale": None}
    assert cache.fetch("product", product) == product
    assert [cache.fetch("product", "changed") for _ in range(3)] == [product] * 3
    assert cache.get("product") == product
    assert len(cache.fetchers) == 1


def test_stats_count_hits_misses_and_fetches(cache):
    before = cache.stats()
    for _ in range(5):
        cache.fetch("k", 1)
    cache.start_fetch("broken", origin=failing("down")).error()
    counted = {name: count - before[name] for name, count in cache.stats().items()}
    assert counted["memory_hits"] + counted["redis_hits"] == 4
    assert (counted["misses"], counted["fetches"], counted["fetch_errors"]) == (2, 2, 1)


def test_any_text_is_a_key_of_its_own(cache):
    assert [cache.fetch(key, key) for key in AWKWARD_KEYS] == AWKWARD_KEYS
    assert cache.get_many(AWKWARD_KEYS) == {key: key for key in AWKWARD_KEYS}
    cache.delete("*")
    assert len(cache.get_many(AWKWARD_KEYS)) == len(AWKWARD_KEYS) - 1


@pytest.mark.parametrize("codec", ["json", None], ids=["json", "default-codec"])
def test_empty_values_fetch_once_and_come_back_from_both_tiers(open_cache, url, codec):
    cache = open_cache(codec=codec)
    values = [None, 0, False, "", [], {}]
    if cache.language == "node" and not codec:
        values.append(UNDEFINED)
    for reader in [cache, cache, *([open_cache(codec=codec)] if url else [])]:
        read = [reader.fetch(f"k{n}", value) for n, value in enumerate(values)]
        assert repr(read) == repr(values)
        assert len(reader.fetchers) == (len(values) if reader is cache else 0)


def test_a_failure_reaches_its_caller_and_is_not_stored(cache):
    error = cache.start_fetch("k", origin=failing("no such table")).error()
    assert (error.kind, error.message) == ("Fetcher", "no such table")
    assert cache.get("k") is MISS
    assert cache.fetch("k", "fine") == "fine"


def test_versions_do_not_read_or_overwrite_each_other(cache):
    assert cache.fetch("k", "one", version="1") == "one"
    assert cache.fetch("k", "two", version="2") == "two"
    assert [cache.get("k", version=version) for version in "123"] == ["one", "two", MISS]


def test_delete_and_set_end_every_version(cache):
    for version in "12":
        cache.fetch("deleted", "old", version=version)
        cache.fetch("set", "old", version=version)
    cache.delete("deleted")
    cache.set("set", "new", version="1")
    assert [cache.fetch("deleted", "new", version=version) for version in "12"] == ["new", "new"]
    assert [cache.fetch("set", "other", version=version) for version in "12"] == ["new", "other"]


def test_a_zero_ttl_coalesces_and_stores_nothing(cache):
    leader = cache.start_fetch("k", ttl="0s")
    fetcher = leader.fetcher()
    waiters = cache.start_waiting("k", callers=3, ttl="0s")
    fetcher.finish("first")
    assert leader.values() + waiters.values() == ["first"] * 4
    assert cache.get("k") is MISS
    assert cache.fetch("k", "second", ttl="0s") == "second"


def test_without_a_memory_tier_only_redis_keeps_values(open_cache, url):
    cache = open_cache(max_memory=0)
    assert cache.fetch("k", "first") == "first"
    assert cache.fetch("k", "second") == ("first" if url else "second")
    assert cache.stats()["memory_hits"] == 0


def test_health_describes_a_working_cache(cache, url):
    health = cache.health()
    assert health["ok"] and not health["closed"] and not health["error"]
    assert health["redis"] == ("up" if url else "none")
    cache.fetch("k", 1)
    cache.delete("k")
    cache.flush()
    assert [log for log in cache.logs() if log[0] in ("warn", "error")] == []


def test_a_closed_cache_refuses_calls_even_for_what_it_held(cache):
    cache.fetch("k", 1)
    cache.fetch("k", 1)
    cache.close()
    cache.close()
    assert cache.start_fetch("k", origin=answering(2)).error().kind == "Closed"
    for call in lambda: cache.get("k"), lambda: cache.set("k", 2), cache.clear:
        with pytest.raises(AgentError, match=r"^Closed"):
            call()
    assert cache.health()["closed"]
