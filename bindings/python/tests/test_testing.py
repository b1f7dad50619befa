import asyncio
import threading
from datetime import timedelta
from itertools import count

import pytest
from support import Gate, never

from herdgate import Cache, HerdgateError, InvalidOption, InvalidValue, testing


@pytest.mark.parametrize("by", [60, 60.0, "1m", timedelta(minutes=1)])
def test_the_clock_advances_for_the_given_caches_or_all(cache, strict, by, monkeypatch):
    monkeypatch.setattr(testing, "engines", [cache._engine, strict._engine])
    for each in cache, strict:
        each.set("k", 1, ttl=90, jitter=0)
    testing.advance_clock(by, cache)
    testing.advance_clock(by)
    assert (cache.get("k"), strict.get("k")) == (None, 1)


@pytest.mark.parametrize("by", [-1, "60", None, float("inf"), timedelta(seconds=-1)])
def test_the_clock_refuses_what_is_no_duration(cache, by):
    with pytest.raises(InvalidOption, match="seconds, a timedelta"):
        testing.advance_clock(by, cache)


def test_the_clock_of_a_real_redis_is_refused(connect):
    with pytest.raises(InvalidOption, match="memory://"):
        testing.advance_clock(60, connect())


def test_reset_empties_every_open_cache(cache, connect):
    Cache().close()
    for each in cache, connect():
        each.set("k", 1)
    testing.reset()
    assert cache.get("k") is connect().get("k") is None


def test_settle_waits_for_a_background_refresh(cache):
    gate, options = Gate("new"), {"ttl": 10, "stale": 1000, "background": True}
    cache.set("k", "old", **options)
    testing.advance_clock(20, cache)
    assert cache.get_or_fetch("k", gate, **options) == "old"
    with pytest.raises(HerdgateError, match="still under way"):
        testing.settle(cache, timeout=0.01)
    gate.open()
    testing.settle(cache)
    assert cache.get_or_fetch("k", never, **options) == "new"


def test_asettle_lets_the_loops_refreshes_run(cache):
    gate, options = Gate("new"), {"ttl": 10, "stale": 1000, "background": True}
    gate.open()

    async def main():
        await cache.aset("k", "old", **options)
        testing.advance_clock(20, cache)
        assert await cache.aget_or_fetch("k", gate.awaited, **options) == "old"
        await testing.asettle(cache)
        assert await cache.aget("k") == "new"

    asyncio.run(main())


def test_pass_through_always_fetches_and_still_checks_values(strict):
    numbers = count()
    number = strict.cached(key="k")(lambda: next(numbers))
    assert number() == 0
    with testing.pass_through():
        assert [number(), strict.get_or_fetch("k", number.__wrapped__)] == [1, 2]
        assert strict.get_or_fetch_many(["k"], lambda _: {"k": "batch"}) == {"k": "batch"}
        with pytest.raises(InvalidValue):
            strict.get_or_fetch("lock", threading.Lock)
    assert number() == 0


def test_pytest_finds_the_fixtures(script):
    source = """
        import sys, pytest, herdgate
        cache = herdgate.Cache()
        cache.set("k", "left over")

        def test_starts_empty(herdgate_testing):
            assert cache.get_or_fetch("k", lambda: 1) == 1
            herdgate_testing.advance_clock("1h")
            assert cache.get_or_fetch("k", lambda: 2) == 2

        def test_passes_through(herdgate_pass_through):
            assert cache.get("k") is None
            assert [cache.get_or_fetch("k", lambda: n) for n in (1, 2)] == [1, 2]

        if __name__ == "__main__":
            sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider"]))
    """
    assert "2 passed" in script(source)
