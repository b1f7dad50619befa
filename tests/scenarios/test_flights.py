"""Concurrent callers share one fetch, stay independent, and never hang."""

import pytest

from harness import MISS, answering, eventually

heavy = pytest.mark.stores("memory", "standalone")
cancellable = pytest.mark.kinds("async")


def test_concurrent_callers_share_one_fetch(cache):
    callers = cache.start_fetch("k", callers=20)
    fetcher = callers.fetcher()
    latecomers = cache.start_waiting("k", callers=5)
    fetcher.finish({"n": 1})
    assert callers.values() + latecomers.values() == [{"n": 1}] * 25
    assert len(cache.fetchers) == 1


@heavy
def test_one_failure_keeps_its_type_and_size_for_all_waiters(cache):
    leader = cache.start_fetch("k")
    fetcher = leader.fetcher()
    waiters = cache.start_waiting("k", callers=2000 if cache.mode == "async" else 200)
    fetcher.fail("the origin is down")
    errors = leader.errors() + waiters.errors()
    assert {(error.kind, error.message) for error in errors} == {("Fetcher", "the origin is down")}
    if cache.language == "python":
        assert max(int(error.line["frames"]) for error in errors) < 30
    assert cache.fetch("k", "fine") == "fine"


@cancellable
def test_the_newest_waiter_takes_over_from_a_cancelled_leader(cache):
    leader = cache.start_fetch("k")
    abandoned = leader.fetcher()
    older = cache.start_waiting("k", callers=8)
    newest = cache.start_waiting("k")
    leader.cancel()
    assert leader.error().kind == "Cancelled"
    successor = newest.fetcher()
    assert abandoned.cancelled, "two fetches ran at once"
    successor.finish("value")
    assert older.values() + newest.values() == ["value"] * 9
    assert len(cache.fetchers) == 2
    eventually(lambda: cache.stats()["flights"] == 0)


@cancellable
def test_a_background_fetch_outlives_its_cancelled_leader(open_cache):
    cache = open_cache(background=True)
    leader = cache.start_fetch("k")
    fetcher = leader.fetcher()
    waiters = cache.start_waiting("k", callers=9)
    leader.cancel()
    assert leader.error().kind == "Cancelled"
    fetcher.finish("value")
    assert waiters.values() == ["value"] * 9
    assert cache.fetchers == [fetcher] and not fetcher.cancelled
    assert cache.get("k") == "value"
    eventually(lambda: cache.stats()["flights"] == 0)


@cancellable
def test_cancelled_waiters_disturb_nobody(cache):
    leader = cache.start_fetch("k")
    fetcher = leader.fetcher()
    staying = cache.start_waiting("k", callers=3)
    leaving = cache.start_waiting("k", callers=3)
    leaving.cancel()
    assert {error.kind for error in leaving.errors()} == {"Cancelled"}
    fetcher.finish("value")
    assert leader.values() + staying.values() == ["value"] * 4


@cancellable
def test_a_fetcher_never_starts_after_its_call_has_ended(cache):
    leader = cache.start_fetch("k")
    fetcher = leader.fetcher()
    staying = cache.start_waiting("k")
    gone = cache.start_waiting("k")
    gone.cancel()
    gone.error()
    leader.cancel()
    fetcher.wait_cancelled()
    staying.fetcher().finish("value")
    assert staying.value() == "value"
    assert gone.fetchers == []


def test_a_waiter_takes_over_from_a_hung_fetch_whose_late_result_is_discarded(cache):
    leader = cache.start_fetch("k", timeout="400ms", wait="20s")
    hung = leader.fetcher()
    assert cache.fetch("k", "new") == "new"
    hung.finish("late")
    if cache.mode == "blocking":
        assert leader.value() == "late"
    else:
        error = leader.error()
        assert error.kind == "FetchTimeout" and "timeout" in error.message
        hung.wait_cancelled()
    assert cache.fetch("k", "unused") == "new"


def test_a_waiter_gives_up_after_wait_and_the_fetch_goes_on(cache):
    leader = cache.start_fetch("k")
    fetcher = leader.fetcher()
    error = cache.start_fetch("k", wait="30ms").error()
    assert error.kind == "FetchTimeout" and "wait" in error.message
    fetcher.finish("value")
    assert leader.value() == "value"
    assert len(cache.fetchers) == 1


def test_with_background_wait_also_bounds_the_leader(cache):
    leader = cache.start_fetch("k", background=True, wait="200ms")
    fetcher = leader.fetcher()
    assert leader.error().kind == "FetchTimeout"
    fetcher.finish("value")
    assert cache.fetch("k", "unused") == "value"


def test_a_fetcher_that_asks_for_its_own_key_gets_an_error(cache):
    outer = cache.start_fetch("k")
    fetcher = outer.fetcher()
    assert cache.start_fetch("k", inside=fetcher).error().kind == "RecursiveFetch"
    middle = cache.start_fetch("part", inside=fetcher)
    assert cache.start_fetch("k", inside=middle.fetcher()).error().kind == "RecursiveFetch"
    middle.fetcher().finish("part")
    assert middle.value() == "part"
    fetcher.finish("value")
    assert outer.value() == "value"


@heavy
def test_two_fetchers_that_need_each_other_end_by_their_deadline(open_cache):
    cache = open_cache(timeout="1s")
    a, b = cache.start_fetch("a"), cache.start_fetch("b")
    fetchers = a.fetcher(), b.fetcher()
    for fetcher, other in zip(fetchers, "ba", strict=True):
        # Not awaited: a nested call may go unanswered if its fetcher is cancelled.
        cache.start_fetch(other, inside=fetcher, origin=answering(other))
        fetcher.finish(fetcher.key)
    for call, key in (a, "a"), (b, "b"):
        (reply,) = call.wait()
        assert reply.value() == key or reply["kind"] == "FetchTimeout"
    assert [cache.fetch(key, key, timeout="20s") for key in "ab"] == ["a", "b"]


@heavy
def test_flights_do_not_depend_on_room_in_memory(open_cache):
    cache = open_cache(max_memory="4KB")
    calls = [cache.start_fetch(f"k{n}", callers=10) for n in range(100)]
    cache.wait_for_count("coalesced", 900)
    for n, call in enumerate(calls):
        call.fetcher().finish([n, "x" * 1500])
    for n, call in enumerate(calls):
        assert call.values() == [[n, "x" * 1500]] * 10
    assert len(cache.fetchers) == 100


def test_a_private_result_is_not_shared_and_waiters_fetch_in_parallel(cache):
    leader = cache.start_fetch("k")
    fetcher = leader.fetcher()
    waiters = cache.start_waiting("k", callers=3)
    fetcher.finish("the leader's own", private=True)
    assert leader.value() == "the leader's own"
    waiters.fetcher(2)
    for n, own in enumerate(waiters.fetchers):
        own.finish(n, private=True)
    assert sorted(waiters.values()) == [0, 1, 2]
    assert cache.get("k") is MISS
