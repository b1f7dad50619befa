"""What callers get from an origin that fails, or whose answer is an error."""

import time

import pytest

from harness import MISS, failing

pytestmark = pytest.mark.stores("memory", "standalone", "cluster")


def expire(cache, key):
    """Store "old" for the key, and let its `ttl` pass."""
    cache.fetch(key, "old", ttl="10ms")
    time.sleep(0.02)


@pytest.mark.parametrize("window", ["stale", "stale_if_error"])
def test_no_stale_value_hides_a_final_error(open_cache, window):
    cache = open_cache(**{window: "1h"})
    expire(cache, "k")
    error = cache.start_fetch("k", origin=failing("forbidden", final=True)).error()
    assert (error.kind, error.message) == ("Fetcher", "forbidden")
    # The old value is gone, so it does not hide a later failure either.
    assert cache.start_fetch("k", origin=failing("down")).error().message == "down"
    assert cache.get("k") is MISS


def test_waiters_with_a_stale_value_get_the_final_error_too(open_cache):
    cache = open_cache(stale_if_error="1h")
    expire(cache, "k")
    leader = cache.start_fetch("k")
    fetcher = leader.fetcher()
    waiters = cache.start_waiting("k", callers=3, origin=failing("gone", final=True))
    fetcher.fail("gone", final=True)
    assert {error.message for error in leader.errors() + waiters.errors()} == {"gone"}


def test_while_a_key_fails_only_the_caller_that_tries_it_again_waits(open_cache):
    cache = open_cache(stale_if_error="1h")
    expire(cache, "k")
    assert cache.start_fetch("k", origin=failing("down")).value() == "old"
    cache.advance_clock(1)
    retry = cache.start_fetch("k")
    fetcher = retry.fetcher()
    assert cache.start_fetch("k", callers=3).values() == ["old"] * 3
    fetcher.finish("new")
    assert retry.value() == "new"


def test_a_backoff_spares_the_origin_until_an_invalidation(open_cache):
    cache = open_cache(stale_if_error="1h")
    expire(cache, "k")
    # Each failure doubles the pause, which is then five to ten seconds.
    for _ in range(8):
        cache.advance_clock(10)
        call = cache.start_fetch("k", origin=failing("down"))
        assert (call.value(), len(call.fetchers)) == ("old", 1)
    assert cache.fetch("k", "unused") == "old"
    cache.set("k", "replaced", ttl="10ms")
    time.sleep(0.02)
    assert cache.fetch("k", "new") == "new"
