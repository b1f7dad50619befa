"""OpenTelemetry's spans."""

import asyncio

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from support import Gate, in_thread, never, until, wait_for_waiters

from harness import PATIENCE, eventually
from herdgate import FetchTimeout, InvalidOption, Unconfirmed
from herdgate.opentelemetry import register_tracing
from herdgate.testing import advance_clock, settle


class Traces:
    def __init__(self):
        self._exporter, self._provider = InMemorySpanExporter(), TracerProvider()
        self._provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = self._provider.get_tracer("test").start_as_current_span

    def of(self, cache, **options):
        register_tracing(cache, tracer_provider=self._provider, **options)
        eventually(lambda: cache.health().ok)
        return cache

    def take(self):
        spans = sorted(self._exporter.get_finished_spans(), key=lambda span: span.start_time)
        self._exporter.clear()
        return spans

    def outcomes(self):
        return [
            (span.name.removeprefix("herdgate."), span.attributes["herdgate.outcome"])
            for span in self.take()
        ]


@pytest.fixture
def traces():
    return Traces()


@pytest.mark.parametrize("is_awaited", [False, True])
def test_a_miss_is_a_lookup_a_fetch_and_a_store_under_the_request(
    traces, connect, namespace, is_awaited
):
    cache = traces.of(connect())

    def query():
        with traces.span("query"):
            return 1

    async def aquery():
        await asyncio.sleep(0)
        return query()

    with traces.span("request"):
        if is_awaited:
            asyncio.run(cache.aget_or_fetch("k", aquery, name="rates"))
        else:
            cache.get_or_fetch("k", query, name="rates")
    request, lookup, fetch, inner, store = traces.take()
    assert inner.parent == fetch.context
    expected = [
        (lookup, "herdgate.lookup", "miss", SpanKind.CLIENT),
        (fetch, "herdgate.fetch", "ok", SpanKind.INTERNAL),
        (store, "herdgate.store", "ok", SpanKind.CLIENT),
    ]
    for span, name, outcome, kind in expected:
        assert (span.name, span.kind, span.parent) == (name, kind, request.context)
        assert dict(span.attributes) == {
            "herdgate.name": "rates",
            "herdgate.namespace": namespace,
            "herdgate.outcome": outcome,
            **({"db.system": "redis"} if kind == SpanKind.CLIENT else {}),
        }


def test_a_hit_has_a_span_only_if_redis_served_it(traces, connect):
    connect().get_or_fetch("k", int)
    cache = traces.of(connect(beta=0))
    for _ in range(3):
        cache.get_or_fetch("k", never)
        cache.get("k")
    assert traces.outcomes() == [("lookup", "hit")]


def test_a_waiter_has_a_wait(traces, cache):
    traces.of(cache)
    gate = Gate()
    calls = [in_thread(cache.get_or_fetch, "k", gate) for _ in range(2)]
    wait_for_waiters(cache, 1)
    gate.open()
    assert [call.result(PATIENCE) for call in calls] == ["value"] * 2
    assert sorted(traces.outcomes()) == [("fetch", "ok"), ("wait", "coalesced")]


def test_a_failure_is_named_without_its_message(traces, cache):
    with pytest.raises(KeyError):
        traces.of(cache).get_or_fetch("k", lambda: {}["hunter2"])
    [span] = traces.take()
    assert (span.status.status_code, span.attributes["error.type"]) == (
        StatusCode.ERROR,
        "KeyError",
    )
    assert span.attributes["herdgate.outcome"] == "error" and "hunter2" not in span.to_json()


def test_a_timeout_and_a_cancellation_are_told_apart(traces, cache):
    traces.of(cache)

    async def main():
        with pytest.raises(FetchTimeout):
            await cache.aget_or_fetch("slow", asyncio.Event().wait, timeout=0.01)
        assert traces.outcomes() == [("fetch", "timeout")]
        gate = Gate()
        leader, waiter = (asyncio.create_task(cache.aget_or_fetch("k", gate.awaited)) for _ in "ab")
        await until(lambda: cache.stats().coalesced)
        for task in waiter, leader:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
        assert traces.outcomes() == [("fetch", "cancelled"), ("wait", "cancelled")]

    asyncio.run(main())


def test_a_background_refresh_is_a_child_of_the_request_that_began_it(traces, cache):
    cache.configure(ttl=60, stale="1h", background=True)
    cache.get_or_fetch("k", lambda: "old")
    advance_clock(61, traces.of(cache))
    with traces.span("request"):
        assert cache.get_or_fetch("k", lambda: "new") == "old"
    settle(cache)
    request, fetch = traces.take()
    assert (fetch.name, fetch.parent) == ("herdgate.fetch", request.context)


def test_plain_operations_have_a_span_each(traces, connect):
    cache = traces.of(connect(direct=True))
    cache.get("k")
    cache.set("k", 1)
    asyncio.run(cache.aget("k"))
    cache.get_many(["k", "none"])
    cache.add("k", 2)
    cache.delete("k")
    cache.invalidate_tags("t")
    reads = [("get", "miss"), ("set", "ok"), ("get", "hit"), ("get_many", "miss")]
    assert traces.outcomes() == [*reads, ("add", "ok"), ("delete", "ok"), ("invalidate_tags", "ok")]


def test_a_write_that_redis_did_not_confirm_says_so(traces, cache, tmp_path):
    traces.of(cache).configure(redis=f"unix://{tmp_path}/none.sock", namespace="shop")
    assert cache.delete("k") is False
    [span] = traces.take()
    assert span.attributes["herdgate.outcome"] == "unconfirmed"
    assert span.status.status_code == StatusCode.ERROR
    with pytest.raises(Unconfirmed):
        cache.close()


def test_keys_are_shown_on_request_and_only_for_the_registered_cache(traces, cache, strict):
    traces.of(cache, keys=True)
    for each in cache, strict:
        each.get_or_fetch("user:7", int)
        each.get_or_fetch_many(["a", "b"], lambda ids: {})
        each.set("k", 1)
    assert [span.attributes.get("herdgate.key") for span in traces.take()] == ["user:7", None]


def test_wrong_arguments_are_refused(cache):
    for arguments in ["default"], [cache, "no"]:
        with pytest.raises(InvalidOption, match="takes a herdgate.Cache"):
            register_tracing(*arguments)
