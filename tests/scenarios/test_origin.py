"""`max_fetches` and `fleet_max_fetches` keep the origin's pool from draining."""

import time

import pytest

from harness import answering, eventually, failing

both_limits = pytest.mark.parametrize("limit", ["max_fetches", "fleet_max_fetches"])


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


@both_limits
def test_nested_fetches_use_their_parents_slot_at_any_depth(open_cache, limit):
    cache = open_cache(**{limit: 1})
    page = cache.start_fetch("page")
    section = cache.start_fetch("section", inside=page.fetcher())
    assert cache.fetch("part", 1, inside=section.fetcher()) == 1
    for call in section, page:
        call.fetcher().finish(2)
        assert call.value() == 2


@both_limits
@pytest.mark.kinds("node", "c-async")
@pytest.mark.stores("memory", "standalone", "cluster")
def test_children_that_start_at_once_take_turns_on_their_parents_slot(open_cache, limit):
    """The other agents' fetchers make one call at a time."""
    cache = open_cache(**{limit: 2})
    page = cache.start_fetch("page")
    children = [cache.start_fetch(f"part {n}", inside=page.fetcher()) for n in range(12)]
    for left in range(12, 0, -1):
        # One has the parent's slot, and one the free slot.
        eventually(lambda left=left: len(cache.fetchers) >= 1 + min(14 - left, 12))
        running = [fetcher for fetcher in cache.fetchers[1:] if fetcher.is_running()]
        assert len(running) == min(2, left)
        running[-1].finish(1)
    page.fetcher().finish(1)
    assert {call.value() for call in [page, *children]} == {1}


@both_limits
@pytest.mark.stores("memory", "standalone", "cluster")
def test_a_nested_call_lends_its_slot_to_a_key_that_is_queueing(open_cache, limit):
    cache = open_cache(**{limit: 1}, queue_timeout="1m")
    page = cache.start_fetch("page")
    page.fetcher()
    queued = cache.start_fetch("part")
    cache.wait_for_count("flights", 2)
    assert cache.fetch("part", 1, inside=page.fetcher()) == queued.value() == 1
    page.fetcher().finish(2)
    assert page.value() == 2


@both_limits
@pytest.mark.kinds("node", "c-async")
@pytest.mark.stores("memory", "standalone", "cluster")
def test_a_child_lends_its_slot_once_its_sibling_is_done_with_it(open_cache, limit):
    cache = open_cache(**{limit: 1}, queue_timeout="1m")
    page = cache.start_fetch("page")
    sibling = cache.start_fetch("sibling", inside=page.fetcher())
    sibling.fetcher()
    queued = cache.start_fetch("part")
    cache.wait_for_count("flights", 3)
    child = cache.start_fetch("part", inside=page.fetcher(), origin=answering(1))
    cache.wait_for_count("coalesced", 1)
    sibling.fetcher().finish(1)
    assert sibling.value() == child.value() == queued.value() == 1
    page.fetcher().finish(2)
    assert page.value() == 2


@pytest.mark.stores("memory", "standalone", "cluster")
def test_a_batch_and_a_background_fetch_each_hold_one_slot_of_both_limits(open_cache):
    cache = open_cache(max_fetches=2, fleet_max_fetches=2, queue_timeout="200ms")
    keys = [f"k{n}" for n in range(30)]
    batch = cache.start_fetch_many(keys)
    assert batch.fetcher().keys == keys
    detached = cache.start_fetch("detached", background=True, wait="10ms")
    assert detached.error().kind == "FetchTimeout"
    detached.fetcher()
    assert cache.start_fetch("cold").error().kind == "Overloaded"
    detached.fetcher().finish(1)
    batch.fetcher().finish_many(dict.fromkeys(keys, 1))
    assert cache.fetch("cold", 1) == 1 and len(batch.reply().pairs()) == 30


@both_limits
def test_a_slot_comes_free_however_its_fetch_ends(open_cache, limit):
    cache = open_cache(**{limit: 1}, queue_timeout="20s")
    cache.start_fetch("failed", origin=failing("down")).error()
    cache.start_fetch("private", origin=lambda f: f.finish(1, private=True)).value()
    if cache.mode == "async":
        cancelled = cache.start_fetch("cancelled")
        cancelled.fetcher()
        cancelled.cancel()
        assert cache.start_fetch("timed out", timeout="50ms").error().kind == "FetchTimeout"
    assert cache.fetch("k", 1) == 1
