"""The fleet's limit on fetches, and how an origin's failures and answers reach their callers."""

import asyncio
import queue
from types import MappingProxyType

import pytest
from support import Gate, in_thread, never

from harness import PATIENCE, eventually
from herdgate import Cache, FetchFailed, InvalidOption, Overloaded
from herdgate._run.fetch import final_when


class NotFound(LookupError):
    pass


def raising(error):
    def fetcher(*_ids):
        raise error

    return fetcher


@pytest.mark.parametrize(
    "limit",
    [1, "1", "default=1", {"default": 1}, {"default": "1"}, MappingProxyType({"default": 1})],
    ids=repr,
)
def test_the_limit_holds_across_caches(connect, limit):
    holder, other = (connect(fleet_max_fetches=limit, queue_timeout=0.05) for _ in range(2))
    gate = Gate()
    held = in_thread(holder.get_or_fetch, "a", gate)
    assert gate.entered.wait(PATIENCE)
    with pytest.raises(Overloaded):
        other.get_or_fetch("b", never)
    gate.open()
    assert held.result(PATIENCE) == "value"
    assert connect(fleet_max_fetches=limit).get_or_fetch("b", lambda: 2) == 2


def test_each_origin_has_its_own_limit(connect):
    holder, other = (
        connect(fleet_max_fetches={"default": 1, "pricing": 1}, queue_timeout=0.05)
        for _ in range(2)
    )
    gate = Gate()
    held = in_thread(holder.get_or_fetch, "a", gate, origin="pricing")
    assert gate.entered.wait(PATIENCE)
    with pytest.raises(Overloaded):
        other.cached(key="rate", origin="pricing")(lambda: never())()
    assert other.get_or_fetch("b", lambda: 2) == 2
    with pytest.raises(InvalidOption, match="pricng.*pricing"):
        other.get_or_fetch("c", never, origin="pricng")
    gate.open()
    assert held.result(PATIENCE) == "value"


@pytest.mark.parametrize(
    "options",
    [
        {"fleet_max_fetches": {1: 1}},
        {"fleet_max_fetches": {"default": [1]}},
        {"fleet_max_fetches": {"default": 0}},
        {"ttl": {"default": 1}},
        {"final_errors": "NotFound"},
        {"final_errors": [NotFound()]},
        {"final_errors": KeyboardInterrupt},
    ],
    ids=repr,
)
def test_a_wrong_option_is_refused_by_name(options):
    with pytest.raises(InvalidOption, match=next(iter(options))):
        Cache(redis="memory://", namespace="test", **options)


def test_a_waiter_gets_fetch_failed_after_three_slow_failures(connect, server, namespace):
    leaders, ends, calls = queue.SimpleQueue(), queue.SimpleQueue(), []

    def fail_slowly(cache):
        leaders.put(cache)
        ends.get(timeout=PATIENCE)
        cache._engine.advance_clock(0.3)
        raise ConnectionError("a password")

    def listed_waiters():
        return str(server.run("HGET", f"herdgate:{namespace}:k", "~")).count("W ")

    for cache in [connect() for _ in range(4)]:
        calls.append(in_thread(cache.get_or_fetch, "k", lambda cache=cache: fail_slowly(cache)))
        if len(calls) == 1:
            leaders.get(timeout=PATIENCE)
        else:
            eventually(lambda: listed_waiters() == len(calls) - 1)
    for _ in range(3):
        ends.put(None)
    errors = [call.exception(PATIENCE) for call in calls]
    assert list(map(type, errors)) == [ConnectionError] * 3 + [FetchFailed]
    assert "ConnectionError" in str(errors[3]) and "password" not in str(errors[3])


def expired(connect, **options):
    cache = connect(ttl=60, stale_if_error="1h", **options)
    cache.get_or_fetch("k", lambda: "old")
    return cache


CALLS = {
    "blocking": lambda cache, fetcher, **options: cache.get_or_fetch("k", fetcher, **options),
    "awaited": lambda cache, fetcher, **options: asyncio.run(
        cache.aget_or_fetch("k", fetcher, **options)
    ),
    "batch": lambda cache, fetcher, **options: cache.get_or_fetch_many(["k"], fetcher, **options)[
        "k"
    ],
    "decorated": lambda cache, fetcher, **options: cache.cached(key="k", **options)(fetcher)(),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("default", "given", "is_final"),
    [
        (None, None, False),
        ((LookupError,), None, True),
        (None, NotFound, True),
        (OSError, [ValueError, NotFound], True),
        (NotFound, (), False),
    ],
)
def test_no_stale_value_hides_a_final_error(connect, call, default, given, is_final):
    cache, error = expired(connect, final_errors=default), NotFound()
    fetcher = raising(error) if call == "batch" else lambda: raising(error)()
    # To a call with this `ttl`, the entry is already too old.
    options = {"ttl": 1e-6, "final_errors": given}
    if is_final:
        with pytest.raises(NotFound) as raised:
            CALLS[call](cache, fetcher, **options)
        assert raised.value is error
    else:
        assert CALLS[call](cache, fetcher, **options) == "old"


def test_a_frameworks_final_errors_count_beside_the_calls(connect, request):
    checks = [lambda error: error.missing, lambda error: error.args == (404,)]
    final_when.extend(checks)
    request.addfinalizer(lambda: list(map(final_when.remove, checks)))
    assert expired(connect).get_or_fetch("k", raising(OSError(500)), ttl=1e-6) == "old"
    with pytest.raises(OSError, match="404"):
        connect(stale_if_error="1h").get_or_fetch(
            "k", raising(OSError(404)), ttl=1e-6, final_errors=NotFound
        )
