"""Threads and tasks share flights, and no caller's fate reaches another."""

import asyncio
import contextvars
import gc
import logging
import threading
import traceback
from datetime import timedelta

import pytest
import uvloop
from support import Gate, in_thread, never, until, wait_for_waiters

from harness import PATIENCE, eventually
from herdgate import Cache, FetchTimeout, InvalidValue, Overloaded, RecursiveFetch, current_fetch
from herdgate._run.loops import LoopCalls

request = contextvars.ContextVar("request")


def start(cache, fetcher, count=1, **options):
    return [asyncio.create_task(cache.aget_or_fetch("k", fetcher, **options)) for _ in range(count)]


def make_stale(cache):
    cache.set("k", "old", ttl=10, stale=1000)
    cache._engine.advance_clock(timedelta(seconds=20))


def test_threads_and_loops_of_every_kind_share_one_fetch(connect):
    caches, gate = [connect(), connect()], Gate()
    calls = [in_thread(cache.get_or_fetch, "k", gate) for cache in caches]
    for run in asyncio.run, uvloop.run:
        calls += [in_thread(run, cache.aget_or_fetch("k", gate.awaited)) for cache in caches]
    eventually(lambda: sum(cache.stats().coalesced for cache in caches) == 5)
    gate.open()
    assert ([call.result(PATIENCE) for call in calls], gate.runs) == (["value"] * 6, 1)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_cache_outlives_many_loops_and_keeps_none(connect, run):
    cache = connect()
    for number in range(30):
        assert run(cache.aget_or_fetch(str(number), lambda number=number: number)) == number
    gc.collect()
    assert sum(type(thing) is LoopCalls for thing in gc.get_objects()) < 10


@pytest.mark.parametrize("background", [False, True])
def test_a_cancelled_leader_leaves_its_waiters_a_value(cache, background):
    gate = Gate()

    async def main():
        leader, *waiters = start(cache, gate.awaited, 10, background=background)
        await until(lambda: gate.runs and cache.stats().coalesced >= 9)
        leader.cancel()
        await asyncio.wait([leader])
        assert gate.cancelled == (0 if background else 1)
        gate.open()
        return await asyncio.gather(*waiters)

    assert asyncio.run(main()) == ["value"] * 9
    assert (gate.runs, gate.most_running) == (1 if background else 2, 1)
    eventually(lambda: cache.stats().flights == 0)


def test_a_cancelled_waiter_never_fetches(cache):
    gate = Gate()

    async def main():
        (leader,), (waiter,) = start(cache, gate.awaited), start(cache, never)
        await until(lambda: cache.stats().coalesced)
        leader.cancel(), waiter.cancel()
        await asyncio.wait([leader, waiter])
        assert leader.cancelled() and waiter.cancelled()
        return await cache.aget_or_fetch("k", lambda: "next")

    assert asyncio.run(main()) == "next"


def test_a_hung_task_is_cancelled_at_its_deadline_and_its_caller_goes_on(cache):
    gate = Gate()

    async def main():
        with pytest.raises(FetchTimeout, match="`timeout`"):
            await cache.aget_or_fetch("k", gate.awaited, timeout=0.05)
        return await asyncio.wait_for(cache.aget_or_fetch("k", lambda: "next"), PATIENCE)

    assert (asyncio.run(main()), gate.cancelled) == ("next", 1)


def test_a_hung_thread_frees_its_waiters_and_its_late_result_is_dropped(cache):
    gate = Gate("late")
    leader = in_thread(cache.get_or_fetch, "k", gate, timeout=0.1)
    assert gate.entered.wait(PATIENCE)
    assert cache.get_or_fetch("k", lambda: "next") == "next"
    gate.open()
    leader.exception(PATIENCE)
    assert cache.get("k") == "next"


@pytest.mark.parametrize("background", [False, True])
def test_a_fetcher_that_asks_for_its_own_key_fails_at_once(cache, background):
    async def again():
        return await asyncio.create_task(cache.aget_or_fetch("k", never))

    with pytest.raises(RecursiveFetch):
        cache.get_or_fetch("k", lambda: cache.get_or_fetch("k", never), background=background)
    with pytest.raises(RecursiveFetch):
        asyncio.run(cache.aget_or_fetch("k", again, background=background))


def test_a_blocking_call_on_the_leaders_loop_fetches_for_itself(cache):
    gate = Gate()

    async def main():
        (leader,) = start(cache, gate.awaited)
        await until(lambda: gate.runs)
        own = cache.get_or_fetch("k", lambda: "own")
        gate.open()
        return own, await leader

    assert asyncio.run(main()) == ("own", "value")


def test_an_exception_reaches_thousands_of_waiters_as_itself_and_does_not_grow(cache):
    gate = Gate(KeyError("gone"))

    async def call():
        with pytest.raises(KeyError) as caught:
            await cache.aget_or_fetch("k", gate.awaited)
        assert caught.value is gate.outcome
        return [frame.f_code.co_name for frame, _ in traceback.walk_tb(caught.tb)]

    async def main():
        calls = asyncio.gather(*(call() for _ in range(2000)))
        await until(lambda: cache.stats().coalesced == 1999)
        gate.open()
        return await calls

    assert all(len(names) < 12 and "awaited" in names for names in asyncio.run(main()))


def test_an_interrupt_in_a_fetcher_is_not_shared(cache):
    gate = Gate(KeyboardInterrupt())
    leader = in_thread(cache.get_or_fetch, "k", gate)
    assert gate.entered.wait(PATIENCE)
    waiter = in_thread(cache.get_or_fetch, "k", lambda: "next")
    wait_for_waiters(cache, 1)
    gate.open()
    assert (leader.exception(PATIENCE), waiter.result(PATIENCE)) == (gate.outcome, "next")


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
@pytest.mark.parametrize("background", [False, True])
def test_a_loop_closed_mid_fetch_hands_its_flight_on(new_loop, background):
    cache, loop, started = Cache(timeout=1000, background=background), new_loop(), []

    async def hang():
        started.append(True)
        await loop.create_future()

    task = loop.create_task(cache.aget_or_fetch("k", hang))
    task._log_destroy_pending = False
    loop.run_until_complete(until(lambda: started))
    waiter = in_thread(cache.get_or_fetch, "k", lambda: "next")
    wait_for_waiters(cache, 1)
    loop.close()
    assert waiter.result(PATIENCE) == "next"
    del task
    gc.collect()


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("refresh", [False, True])
@pytest.mark.parametrize("awaited", [False, True])
def test_a_fetcher_sees_its_callers_context(cache, background, refresh, awaited):
    seen = []

    def fetcher():
        seen.append((request.get(), current_fetch().previous))

    async def main():
        request.set("mine")
        options = {"background": background, "stale": 1000}
        if awaited:
            await cache.aget_or_fetch("k", fetcher, **options)
        else:
            cache.get_or_fetch("k", fetcher, **options)
        assert current_fetch() is None
        await until(lambda: seen)

    if refresh:
        make_stale(cache)
    asyncio.run(main())
    assert seen == [("mine", "old" if refresh else None)]


@pytest.mark.parametrize("awaited", [False, True])
def test_a_failed_background_refresh_is_logged_once_without_its_text(caplog, awaited):
    cache, gate = Cache(background=True, stale=1000), Gate(OSError("origin down"))

    async def main():
        if awaited:
            assert await cache.aget_or_fetch("k", gate.awaited) == "old"
        else:
            assert cache.get_or_fetch("k", gate) == "old"
        gate.open()
        await until(lambda: caplog.records)

    make_stale(cache)
    asyncio.run(main())
    gc.collect()
    cache.stats()
    assert [(r.name, r.levelno, r.error) for r in caplog.records] == [
        ("herdgate", logging.WARNING, gate.outcome)
    ]
    assert "the fetcher raised OSError" in caplog.text and "origin down" not in caplog.text


def test_background_threads_are_bounded_and_end():
    cache, gate = Cache(background=True, stale=1000, ttl=10), Gate()
    cache.set_many(dict.fromkeys(map(str, range(200)), "old"))
    cache._engine.advance_clock(timedelta(seconds=20))
    threads = lambda: sum(t.name == "herdgate-fetch" for t in threading.enumerate())  # noqa: E731
    eventually(lambda: threads() == 0)
    assert {cache.get_or_fetch(str(number), gate) for number in range(200)} == {"old"}
    assert threads() == 64
    gate.open()
    eventually(lambda: threads() == 0)
    assert {cache.get(str(number)) for number in range(200)} == {"value"}


@pytest.mark.parametrize("nested", [False, True])
def test_refreshes_past_the_queue_are_dropped_and_misses_are_refused(caplog, nested):
    cache, gate = Cache(background=True, stale=1000, ttl=10, timeout=1000), Gate()
    keys = list(map(str, range(64 + 4096 + 100)))
    cache.set_many(dict.fromkeys(keys, "old"))
    cache._engine.advance_clock(20)
    threads = lambda: sum(t.name == "herdgate-fetch" for t in threading.enumerate())  # noqa: E731
    eventually(lambda: threads() == 0)

    def read_all():
        return {cache.get_or_fetch(key, gate) for key in keys}

    try:
        found = cache.get_or_fetch("all", read_all, background=False) if nested else read_all()
        assert (found, threads()) == ({"old"}, 64)
        assert cache.stats().flights <= 64 + 4096
        with pytest.raises(Overloaded, match="4096 background fetches"):
            cache.get_or_fetch("missing", never)
    finally:
        gate.open()
    eventually(lambda: threads() == 0)
    assert cache.get_or_fetch("missing", list) == [] and not caplog.records


def test_a_blocking_call_refuses_an_async_fetcher(cache):
    with pytest.raises(InvalidValue, match="a-prefixed"):
        cache.get_or_fetch("k", Gate().awaited)


def test_finalisers_and_comparisons_may_use_the_cache(script):
    script("""
        import gc, herdgate

        cache = herdgate.Cache(max_memory="20KB", share=True)
        busy = []

        def meddle():
            if not busy:
                busy.append(True)
                gc.collect(0)
                cache.get_or_fetch("other", list, ttl=len(busy))
                cache.delete("other")
                cache.stats()
                busy.pop()

        class Meddler:
            def __del__(self, meddle=meddle):
                meddle()

            def __eq__(self, other):
                meddle()
                return True

        gc.set_threshold(5)
        for number in range(500):
            cache.get_or_fetch(str(number % 100), Meddler)
            cache.set(str(number % 7), Meddler())
        cache.clear()
        busy.append(True)
    """)
