"""A route's name, its pause and its `Cache-Status`."""

import time
from itertools import count

import pytest
from asgi import Client, is_hit
from fastapi import FastAPI, Request
from support import Gate

from herdgate.fastapi import cached_route
from herdgate.testing import advance_clock


@pytest.fixture
def serve(cache):
    """Serves a cached route. By default it answers with the number of its run."""

    def serve(origin=None, **options):
        app, runs = FastAPI(), count(1)

        @app.api_route("/", methods=["GET", "HEAD"])
        @cached_route(cache, **{"public": "user" not in options, "beta": 0, **options})
        async def page():
            return await origin() if origin else next(runs)

        return Client(app)

    return serve


def status(response):
    return response.headers["cache-status"].removeprefix("herdgate; ")


@pytest.mark.parametrize("given", [None, "home"])
def test_a_route_is_counted_and_paused_by_its_name(serve, cache, given):
    client = serve(name=given)
    assert [client.get().text for _ in range(3)] == ["1"] * 3
    [(name, stats)] = cache.stats_by_name().items()
    assert name == (given or f"{__name__}.serve.<locals>.serve.<locals>.page")
    assert (stats.fetches, stats.memory_hits) == (1, 2)

    cache.pause(name)
    responses = [client.get(), client.get(method="HEAD"), client.get()]
    assert [response.text for response in responses] == ["2", "", "4"]
    assert set(map(status, responses)) == {"fwd=bypass"}
    cache.resume()
    assert client.get().text == "1"


def test_a_request_that_skips_the_cache_is_counted_once(serve, cache):
    def user(request: Request):
        return request.headers.get("user")

    client = serve(user=user, name="orders")
    assert status(client.get()) == "fwd=bypass"
    client.get(headers={"user": "ann"})
    assert cache.stats_by_name()["orders"].caller_bypasses == 1


def test_only_the_waiters_are_told_that_they_were_collapsed(serve, cache):
    gate = Gate()
    client = serve(gate.awaited)

    def is_gathered():
        if cache.stats().coalesced < 2:
            return False
        # Ages are rounded to milliseconds, so a shorter wait would count as a hit.
        time.sleep(0.005)
        return True

    statuses = sorted(map(status, client.burst(gate, is_gathered, [{}] * 3)))
    assert statuses == ["fwd=miss; collapsed"] * 2 + ["fwd=miss; stored"]
    assert is_hit(client.get())


def test_a_fallback_for_an_exception_says_so(serve, cache):
    gate = Gate("old")
    gate.open()
    client = serve(gate.awaited, ttl=60, stale_if_error=600)
    client.get()
    advance_clock(61, cache)
    gate.outcome = KeyError()
    response = client.get()
    assert response.json() == "old"
    assert status(response).startswith("fwd=stale; fwd-status=500; ttl=-")


def test_show_key_gives_the_key_for_inspect(serve, cache):
    cache.configure(show_key=True)
    key = status(serve(name="home").get()).partition("; key=")[2].strip('"')
    assert [entry.name for entry in cache.inspect(key)] == ["home"]
