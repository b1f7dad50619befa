"""Early refreshes, stale values and a failing origin."""

import time

import pytest

from harness import MISS, answering, eventually, failing

exact = pytest.mark.stores("memory")
# Makes XFetch fire as soon as it may.
EAGER = 1e6


def store_expired(cache, key="k"):
    cache.fetch(key, "old", ttl="20ms")
    time.sleep(0.03)


def test_readers_get_the_stale_value_while_one_caller_refreshes(open_cache, store):
    cache = open_cache(stale="1h")
    store_expired(cache)
    refresher = cache.start_fetch("k")
    fetcher = refresher.fetcher()
    assert fetcher.previous == "old"
    calls = 100 if store in ("memory", "standalone") else 2
    assert cache.start_fetch("k", callers=10, calls=calls).values() == ["old"] * 10 * calls
    assert len(cache.fetchers) == 2
    fetcher.finish("new")
    assert refresher.value() == "new"
    assert cache.fetch("k", "unused") == "new"


def test_with_background_nobody_waits_for_a_refresh(open_cache):
    cache = open_cache(stale="1h", background=True)
    store_expired(cache)
    readers = cache.start_fetch("k", callers=5)
    assert readers.values() == ["old"] * 5
    readers.fetcher().finish("new")
    eventually(lambda: cache.get("k") == "new")
    assert len(cache.fetchers) == 2


def test_a_stale_value_is_only_for_readers_that_allow_it(open_cache):
    cache = open_cache(stale="1h")
    store_expired(cache)
    assert cache.get("k") is MISS
    refresher = cache.start_fetch("k")
    fetcher = refresher.fetcher()
    strict = cache.start_waiting("k", stale="0s")
    fetcher.finish("new")
    assert (refresher.value(), strict.value()) == ("new", "new")


def test_a_failed_refresh_keeps_the_old_value(open_cache):
    cache = open_cache(stale="1h")
    store_expired(cache)
    assert cache.start_fetch("k", origin=failing("down")).value() == "old"
    eventually(lambda: cache.fetch("k", "new") == "new")


@pytest.mark.stores("memory", "standalone")
def test_a_failed_background_refresh_is_logged_once(open_cache):
    cache = open_cache(stale="1h", background=True)
    store_expired(cache)
    reader = cache.start_fetch("k", origin=failing("down"))
    assert reader.value() == "old"
    logs = eventually(cache.logs)
    eventually(lambda: cache.fetch("k", "new") == "new")
    assert [level in ("warn", "error") for level, _ in logs + cache.logs()] == [True]


@pytest.mark.stores("memory", "standalone")
def test_refreshes_back_off_while_the_origin_fails_and_resume_after(open_cache):
    cache = open_cache(stale="1h")
    store_expired(cache)
    began = time.monotonic()
    for _ in range(10):
        readers = cache.start_fetch("k", callers=4, calls=25, origin=failing("down"))
        assert readers.values() == ["old"] * 100
        time.sleep(0.1)
    attempts = len(cache.fetchers) - 1
    assert 1 <= attempts <= 5 + 2 * (time.monotonic() - began)
    eventually(lambda: cache.fetch("k", "new") == "new")


@pytest.mark.kinds("async")
def test_an_inline_refresh_is_cancelled_with_its_caller(open_cache):
    cache = open_cache(stale="1h")
    store_expired(cache)
    refresher = cache.start_fetch("k")
    fetcher = refresher.fetcher()
    refresher.cancel()
    assert refresher.error().kind == "Cancelled"
    fetcher.wait_cancelled()
    eventually(lambda: cache.fetch("k", "new") == "new")


def test_stale_if_error_serves_the_old_value_only_on_failure(open_cache):
    cache = open_cache(stale_if_error="1h")
    store_expired(cache, "works")
    store_expired(cache, "fails")
    assert cache.fetch("works", "new") == "new"
    leader = cache.start_fetch("fails")
    fetcher = leader.fetcher()
    lenient = cache.start_waiting("fails")
    strict = cache.start_waiting("fails", stale_if_error="0s")
    fetcher.fail("down")
    assert (leader.value(), lenient.value(), strict.error().kind) == ("old", "old", "Fetcher")


def test_stale_if_error_answers_a_waiter_that_gives_up(open_cache):
    cache = open_cache(stale_if_error="1h")
    store_expired(cache)
    leader = cache.start_fetch("k")
    fetcher = leader.fetcher()
    assert cache.start_fetch("k", wait="30ms").value() == "old"
    fetcher.finish("new")
    assert leader.value() == "new"


def test_an_invalidated_value_is_never_served_as_stale(open_cache):
    cache = open_cache(stale="1h", stale_if_error="1h", tags=["t"])
    for invalidate in lambda: cache.delete("k"), lambda: cache.invalidate_tags("t"), cache.clear:
        cache.fetch("k", "old")
        invalidate()
        call = cache.start_fetch("k", origin=failing("down"))
        assert call.error().kind == "Fetcher"
        assert call.fetcher().previous is MISS


def test_a_fetcher_sees_its_deadline_and_sets_stale_windows(cache):
    call = cache.start_fetch("k", timeout="10m")
    fetcher = call.fetcher()
    assert 570 < fetcher.remaining <= 600 and fetcher.previous is MISS
    fetcher.finish("old", ttl="20ms", stale_if_error="1h")
    call.value()
    time.sleep(0.03)
    retry = cache.start_fetch("k", stale_if_error="1h", origin=failing("down"))
    assert retry.value() == "old"
    assert retry.fetcher().previous == "old"


@exact
def test_a_busy_key_is_refreshed_early_by_one_caller(open_cache):
    cache = open_cache(ttl="1000s", jitter=0, beta=EAGER)
    cache.fetch("k", "old")
    cache.advance_clock(450)
    first_half = cache.start_fetch("k", calls=50, origin=answering("too early"))
    assert first_half.values() == ["old"] * 50
    cache.advance_clock(100)
    readers = cache.start_fetch("k", callers=20)
    fetcher = readers.fetcher()
    assert [reply.value() for reply in readers.wait(19)] == ["old"] * 19
    fetcher.finish("new")
    assert readers.values()[-1] == "new"
    assert cache.stats()["early_refreshes"] == 1


@exact
def test_beta_zero_turns_early_refreshes_off(open_cache):
    cache = open_cache(ttl="1000s", jitter=0, beta=0)
    cache.fetch("k", "old")
    cache.advance_clock(970)
    assert cache.start_fetch("k", calls=200, origin=answering("new")).values() == ["old"] * 200
