"""`refresh`, the soft invalidations and `replica_lag`."""

import pytest

from harness import INVALIDATIONS, MISS, SOFT_INVALIDATIONS, eventually, failing

each_soft = pytest.mark.parametrize("expire", SOFT_INVALIDATIONS.values(), ids=SOFT_INVALIDATIONS)
shared = pytest.mark.stores("standalone", "cluster")
PATIENT = {"ttl": "1h", "stale": "1h", "tags": ["t"]}


def test_others_keep_the_old_value_during_a_refresh(cache):
    cache.fetch("k", "old")
    refresh = cache.start_refresh("k")
    fetcher = refresh.fetcher()
    assert fetcher.previous == "old"
    assert cache.start_fetch("k", callers=3).values() == ["old"] * 3
    fetcher.finish("new")
    assert (refresh.value(), cache.fetch("k", "unused")) == ("new", "new")


def test_a_failed_refresh_raises_and_keeps_the_old_value(open_cache):
    cache = open_cache(stale_if_error="1h")
    cache.fetch("k", "old")
    assert cache.start_refresh("k", origin=failing("down")).error().kind == "Fetcher"
    assert cache.get("k") == "old"


def test_a_refresh_takes_no_result_of_an_earlier_fetch(cache):
    earlier = cache.start_fetch("k")
    fetcher = earlier.fetcher()
    assert cache.refresh("k", "later") == "later"
    fetcher.finish("earlier")
    assert (earlier.value(), cache.get("k")) == ("earlier", "later")


@shared
def test_a_refresh_holds_the_lease_and_reaches_other_processes(cache, peer):
    refresh = cache.start_refresh("k")
    fetcher = refresh.fetcher()
    waiter = peer.start_waiting("k")
    fetcher.finish("old")
    assert (refresh.value(), waiter.value()) == ("old", "old")
    assert cache.refresh("k", "new") == "new"
    eventually(lambda: peer.fetch("k", "unused") == "new")


@each_soft
def test_after_a_soft_invalidation_one_caller_refreshes(open_cache, expire):
    cache = open_cache(**PATIENT)
    cache.fetch("k", "old")
    assert expire(cache, "k") is True
    assert cache.get("k") is MISS
    refresher = cache.start_fetch("k")
    fetcher = refresher.fetcher()
    assert cache.start_fetch("k", callers=3).values() == ["old"] * 3
    strict = cache.start_waiting("k", stale="0s")
    fetcher.finish("new")
    assert (refresher.value(), strict.value()) == ("new", "new")


@shared
@each_soft
def test_a_soft_invalidation_leaves_other_processes_the_old_value(cache, peer, expire):
    peer.fetch("k", "old", **PATIENT)
    expire(cache, "k")
    eventually(lambda: peer.get("k") is MISS)
    refresher = cache.start_fetch("k", **PATIENT)
    fetcher = refresher.fetcher()
    assert peer.fetch("k", "unused", **PATIENT) == "old"
    fetcher.finish("new")
    eventually(lambda: peer.fetch("k", "unused", **PATIENT) == "new")


@pytest.mark.stores("memory", "standalone")
@each_soft
def test_a_soft_invalidation_fences_a_fetch_and_a_hard_one_wins(open_cache, expire):
    cache = open_cache(**PATIENT)
    call = cache.start_fetch("fenced")
    fetcher = call.fetcher()
    expire(cache, "fenced")
    fetcher.finish("old")
    assert (call.value(), cache.get("fenced")) == ("old", MISS)

    for how in "delete", "invalidate_tags":
        for order in [expire, INVALIDATIONS[how]], [INVALIDATIONS[how], expire]:
            cache.refresh("k", "old")
            for invalidate in order:
                invalidate(cache, "k")
            call = cache.start_fetch("k", origin=failing("down"))
            assert call.error().kind == "Fetcher"


@pytest.mark.stores("memory")
def test_an_entry_fetched_within_the_replica_lag_ends_with_it(open_cache):
    cache = open_cache(ttl="1h", replica_lag="1m")
    cache.advance_clock(61)
    cache.delete("written")
    cache.fetch_many(["written"], {"written": "lagging"})
    cache.fetch("other", "kept")
    cache.advance_clock(61)
    assert cache.get_many(["written", "other"]) == {"other": "kept"}
