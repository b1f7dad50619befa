"""`max_fetches` keeps the origin's pool from draining."""

import time

from harness import failing


def test_a_caller_without_a_slot_is_refused_or_served_stale(open_cache):
    cache = open_cache(max_fetches=1, queue_timeout="30ms")
    cache.fetch("fresh", "old")
    cache.fetch("expired", "old", ttl="10ms", stale_if_error="1h")
    time.sleep(0.02)
    holder = cache.start_fetch("slow")
    fetcher = holder.fetcher()
    error = cache.start_fetch("cold").error()
    assert error.kind == "Overloaded" and "fetches" in error.message.lower()
    assert cache.start_fetch_many(["a", "b"]).error().kind == "Overloaded"
    assert cache.start_fetch("expired", stale_if_error="1h").value() == "old"
    assert cache.start_fetch("fresh").value() == "old"
    waiter = cache.start_waiting("slow")
    fetcher.finish("value")
    assert holder.value() == waiter.value() == cache.fetch("cold", "value")


def test_queued_callers_get_the_slots_that_come_free(open_cache):
    cache = open_cache(max_fetches=2, queue_timeout="20s")
    calls = cache.start_fetch("k", callers=8, numbered=True)
    for n in range(8):
        calls.fetcher(min(n + 1, 7))
        assert len(calls.fetchers) == min(n + 2, 8)
        calls.fetchers[n].finish(n)
    assert sorted(calls.values()) == list(range(8))


def test_a_nested_fetch_uses_its_parents_slot(open_cache):
    cache = open_cache(max_fetches=1)
    page = cache.start_fetch("page")
    assert cache.fetch("part", 1, inside=page.fetcher()) == 1
    page.fetcher().finish(2)
    assert page.value() == 2


def test_a_slot_comes_free_however_its_fetch_ends(open_cache):
    cache = open_cache(max_fetches=1, queue_timeout="20s")
    cache.start_fetch("failed", origin=failing("down")).error()
    cache.start_fetch("private", origin=lambda f: f.finish(1, private=True)).value()
    if cache.mode == "async":
        cancelled = cache.start_fetch("cancelled")
        cancelled.fetcher()
        cancelled.cancel()
        assert cache.start_fetch("timed out", timeout="50ms").error().kind == "FetchTimeout"
    assert cache.fetch("k", 1) == 1
