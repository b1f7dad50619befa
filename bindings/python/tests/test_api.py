"""Options, batches, reports and errors, and the seams that integrations use."""

import asyncio
import contextlib
import gc
import inspect
import math
import threading
from datetime import timedelta

import pytest
from support import Gate, in_thread, never, wait_for_waiters

import herdgate
from harness import PATIENCE, eventually
from herdgate import Cache, InvalidKey, InvalidOption, InvalidValue, LimitExceeded
from herdgate._run.blocking import run
from herdgate._run.fetch import background_hooks, private_when


def test_every_operation_has_a_documented_twin():
    names = {name for name in vars(Cache) if not name.startswith("_")}
    awaited = {name for name in names if inspect.iscoroutinefunction(getattr(Cache, name))}
    assert {name[1:] for name in awaited} == names - awaited - {
        *("cached", "configure", "health", "stats", "stats_by_name")
    }
    assert all(getattr(Cache, name).__doc__ for name in names)
    assert all(getattr(herdgate, name).__doc__ for name in herdgate.__all__)


@pytest.mark.parametrize("ttl", [90, 90.0, "90s", timedelta(seconds=90)])
def test_durations_take_every_form(cache, ttl):
    cache.set("k", 1, ttl=ttl, jitter=0)
    cache._engine.advance_clock(timedelta(seconds=60))
    assert cache.get("k") == 1
    cache._engine.advance_clock(timedelta(seconds=31))
    assert cache.get("k") is None


def test_a_ticket_serves_only_the_options_that_it_was_issued_for(cache):
    cache.get_or_fetch("k", lambda: "old", ttl=math.inf)
    cache._engine.advance_clock(timedelta(seconds=60))
    assert cache.get_or_fetch("k", never, ttl=math.inf) == "old"
    assert cache.get_or_fetch("k", lambda: "other", version=2) == "other"
    assert cache.get_or_fetch("k", lambda: "new", ttl=30) == "new"


def test_options_may_differ_for_every_call(cache):
    for number in range(3000):
        assert cache.get_or_fetch("k", lambda: 1, ttl=1000 + number, tags=[str(number)]) == 1
    assert (cache.stats().fetches, cache.stats()["memory_hits"]) == (1, 2999)


def test_hits_whose_options_always_differ_keep_few_views(cache):
    cache.get_or_fetch("k", list, ttl="1h")
    # A dropped view that is not freed at once stays until a call leaves the hit path.
    for number in range(5000):
        cache.get_or_fetch("k", never, ttl="1h", timeout=1 + number)
    assert sum(type(each).__name__ == "View" for each in gc.get_objects()) < 2500


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"timout": 1}, InvalidOption, "did you mean `timeout`"),
        ({"ttl": -1}, InvalidOption, "`ttl` must be a duration"),
        ({"ttl": timedelta(-1)}, InvalidOption, "`ttl` must be a duration"),
        ({"ttl": True}, InvalidOption, "`ttl`"),
        ({"ttl": "60"}, InvalidOption, "unit"),
        ({"ttl": math.nan}, InvalidOption, "`ttl`"),
        ({"ttl": 10**400}, InvalidOption, "`ttl`"),
        ({"share": "maybe"}, InvalidOption, "True or False"),
        ({"codec": "yaml"}, InvalidOption, "'yaml'"),
        ({"types": ["Product"]}, InvalidOption, "`types` takes classes"),
        ({"tags": [1]}, InvalidOption, "`tags`"),
        ({"tags": ["t" * 4097]}, LimitExceeded, "4096"),
        ({"tags": list(map(str, range(1025)))}, LimitExceeded, "1024"),
    ],
)
def test_a_senseless_option_fails_even_on_a_hit(cache, options, error, message):
    cache.get_or_fetch("k", list)
    with pytest.raises(error, match=message):
        cache.get_or_fetch("k", never, **options)
    with pytest.raises(error, match=message):
        cache.get_or_fetch_many(["k"], never, **options)
    with pytest.raises(error, match=message):
        Cache(**options)
    assert cache.get_or_fetch("k", never) == []


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda c: c.get(1), InvalidKey, "must be a str, not int"),
        (lambda c: c.delete(b"k"), InvalidKey, "not bytes"),
        (lambda c: c.set("\ud800", 1), InvalidKey, "surrogate"),
        (lambda c: c.get_or_fetch("k" * 4097, never), LimitExceeded, "4096"),
        (lambda c: c.get_or_fetch("k", [1]), InvalidOption, "must be a function"),
        (lambda c: c.get_many("abc"), InvalidKey, "collection"),
        (lambda c: c.get_many(map(str, range(100_001))), LimitExceeded, "100000"),
        (lambda c: c.set_many([("a", 1)]), InvalidValue, "dict"),
        (lambda c: c.incr("n", 1.5), InvalidValue, "`delta`"),
        (lambda c: c.invalidate_tags(None), InvalidOption, "`tags`"),
        (lambda c: c.set("k", bytes(64 << 20)), LimitExceeded, "64 MiB"),
        (lambda c: c.get_or_fetch_many([1], never), InvalidKey, "product:{id}"),
        (lambda c: c.get_or_fetch_many([1], never, key="p"), InvalidOption, "must hold the id"),
        (lambda c: c.get_or_fetch_many([1, "1"], never, key="{id}"), InvalidKey, "same key"),
        (lambda c: c.get_or_fetch_many([[1]], never, key="{id}"), InvalidKey, "hashable"),
        (lambda c: c.get_or_fetch_many(["a"], list), InvalidValue, "dict of values by id"),
        (lambda c: c.get_or_fetch_many(["a"], lambda _: {"b": 1}), InvalidValue, "'b'.*not asked"),
    ],
)
def test_a_wrong_argument_is_refused_with_its_cause(cache, call, error, message):
    with pytest.raises(error, match=message) as caught:
        call(cache)
    assert isinstance(caught.value, herdgate.HerdgateError)
    assert cache.stats().entries == 0


def test_a_batch_shares_entries_with_single_calls_and_mirrors_its_fetcher(connect):
    cache, asked = connect(), []

    def load(ids):
        asked.append(list(ids))
        ids.clear()
        return {2: [2], 3: None}

    cache.set("p:1", [1])
    for reader in cache, cache, connect():
        found = reader.get_or_fetch_many(iter([4, 3, 2, 1, 2]), load, key="p:{id}", tags="t:{id}")
        assert list(found.items()) == [(3, None), (2, [2]), (1, [1])]
    cache.invalidate_tags(["t:2"], "t:9")
    assert cache.get_many(["p:1", "p:2"]) == {"p:1": [1]}
    assert (asked, cache.get_or_fetch_many([], never)) == ([[4, 3, 2]], {})


def test_context_managers_close_the_cache():
    async def main():
        async with Cache() as cache:
            await cache.aget_or_fetch("k", list)
        return cache

    cache = asyncio.run(main())
    assert not cache.health() and cache.health().closed
    with pytest.raises(herdgate.Closed):
        cache.get_or_fetch("k", never)


def test_a_refused_login_is_logged_without_its_password(server, caplog):
    cache = Cache(redis=f"redis://nobody:hunter2@{server.address}", namespace="n", secret="hunter2")
    assert cache.get_or_fetch("k", list) == []
    eventually(lambda: cache.health().redis == "refused" and caplog.records)
    assert {(r.name, r.levelname) for r in caplog.records} >= {("herdgate", "ERROR")}
    assert "hunter2" not in f"{caplog.text}{cache!r}{cache.health()}"
    cache.close()


@pytest.mark.parametrize("interface", ["method", "awaited", "decorator", "get", "batch"])
def test_a_process_that_only_hits_forwards_logs_within_a_second(cache, caplog, interface):
    read = {
        "method": lambda: cache.get_or_fetch("k", never),
        "awaited": lambda: asyncio.run(cache.aget_or_fetch("k", never)),
        "decorator": cache.cached(key="k")(lambda: never()),
        "get": lambda: cache.get("k"),
        "batch": lambda: cache.get_or_fetch_many(["k"], never)["k"],
    }[interface]
    cache.set("k", "value")
    assert read() == "value"
    # Native steps forward nothing, so this line waits as one from the core's thread would.
    lead = cache._engine.view({"codec": "bytes"}).lookup("large", None, True, False)
    lead.complete(bytes((64 << 20) + 1))
    assert cache._engine.has_logs() and not caplog.records
    cache._engine.advance_clock(1)
    assert read() == "value"
    assert [record.name for record in caplog.records] == ["herdgate"]


def test_a_fetcher_sets_its_own_life_and_tags(cache):
    def fetcher():
        herdgate.current_fetch().set(ttl=timedelta(hours=1), tags=["token"])
        with pytest.raises(InvalidOption):
            herdgate.current_fetch().set(beta=2)
        return "token"

    cache.get_or_fetch("k", fetcher)
    cache._engine.advance_clock(timedelta(minutes=30))
    assert cache.get("k") == "token"
    cache.invalidate_tags("token")
    assert cache.get("k") is None


def test_a_failure_can_be_kept_from_waiters(cache):
    gate = Gate(OSError())
    leader = in_thread(
        cache.get_or_fetch, "k", lambda: herdgate.current_fetch().fail_alone() or gate()
    )
    assert gate.entered.wait(PATIENCE)
    waiter = in_thread(cache.get_or_fetch, "k", lambda: "next")
    wait_for_waiters(cache, 1)
    gate.open()
    assert (leader.exception(PATIENCE), waiter.result(PATIENCE)) == (gate.outcome, "next")


def test_a_hook_can_make_calls_private(cache, request):
    load = cache.cached(key="k", ignore="db")(lambda db: db)
    load("committed"), load("committed")
    private_when.append(lambda _, args, kwargs: args != ("clean",))
    request.addfinalizer(private_when.pop)
    assert load("dirty") == cache.get_or_fetch("k", lambda: "dirty") == "dirty"
    assert cache.get_or_fetch_many(["k"], lambda _: {"k": "dirty"}) == {"k": "dirty"}
    assert load("clean") == "committed"


def test_a_hook_surrounds_background_fetchers_on_their_thread(cache, request):
    threads = []

    @contextlib.contextmanager
    def hook():
        yield
        threads.append(threading.get_ident())

    background_hooks.append(hook)
    request.addfinalizer(background_hooks.clear)
    fetched_on = cache.get_or_fetch("k", threading.get_ident, background=True)
    assert eventually(lambda: threads) == [fetched_on]


def test_a_view_tells_what_existed(connect):
    engine = connect()._engine
    view, direct = engine.view({}), engine.view({"direct": True})
    assert run(engine, direct.incr_existing("n", 1)) is None
    run(engine, view.set("n", 1, None))
    assert run(engine, direct.incr_existing("n", 1)) == 2
    assert run(engine, direct.delete_many(["n", "absent"])) == (True, 1)
