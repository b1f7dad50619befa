"""Senseless options and input past a limit are refused at once, and the cache stays usable."""

import pytest

from harness import MISS, AgentError, answering

pytestmark = pytest.mark.stores("memory", "standalone")

BAD_CALL_OPTIONS = [
    ("ttl", "-1s"),
    ("ttl", "60"),
    ("ttl", "soon"),
    ("tll", "60s"),
    ("jitter", "1.5"),
    ("beta", "-1"),
    ("beta", "nan"),
    ("timeout", "0s"),
    ("background", "perhaps"),
    ("namespace", "only for the cache"),
]
# Nothing listens on these sockets, and nothing should try them.
BAD_CACHE_OPTIONS = [
    ({"redis": "unix:///nonexistent/redis.sock"}, "namespace"),
    ({"redis": "", "namespace": "n"}, "redis"),
    ({"redis": "memcached:///nonexistent/redis.sock", "namespace": "n"}, "redis://"),
    ({"redis": "unix:///nonexistent/redis.sock?colour=red", "namespace": "n"}, "colour"),
    ({"secret": ""}, "secret"),
    ({"max_memory": "lots"}, "memory"),
    ({"max_fetches": "0"}, "fetches"),
]


def test_a_senseless_call_option_is_named(cache):
    for name, value in BAD_CALL_OPTIONS:
        error = cache.start_fetch("k", origin=answering(1), **{name: value}).error()
        assert error.kind == "InvalidOption" and name in error.message, (name, value, error)
    assert cache.fetch("k", 2) == 2


def test_a_senseless_cache_option_fails_in_the_constructor(fleet, kind):
    agent = fleet.spawn(kind)
    for options, named in BAD_CACHE_OPTIONS:
        with pytest.raises(AgentError, match=f"(?i)^InvalidOption.*{named}"):
            agent.open(**options)
    agent.open(redis="memory://", namespace="n")
    assert [agent.fetch("k", value) for value in (1, 2)] == [1, 1]


def test_keys_of_up_to_4_kib(cache):
    longest = "é" * 2048
    assert cache.fetch(longest, 1) == cache.get(longest) == 1
    for call in cache.fetch, cache.set, cache.add, cache.incr:
        with pytest.raises(AgentError, match=r"^(InvalidKey|LimitExceeded).*4"):
            call(longest + "x", 1)


def test_up_to_1024_tags(cache):
    tags = [f"t{n}" for n in range(1024)]
    assert cache.fetch("k", 1, tags=tags) == cache.get("k") == 1
    cache.invalidate_tags(tags[-1])
    assert cache.get("k") is MISS
    with pytest.raises(AgentError, match=r"^LimitExceeded.*tags"):
        cache.fetch("k", 1, tags=[*tags, "one more"])


@pytest.mark.stores("memory")
def test_a_batch_past_the_limit_is_refused(cache):
    error = cache.start_fetch_many([str(n) for n in range(100_001)]).error()
    assert error.kind == "LimitExceeded" and "100" in error.message
    assert cache.fetchers == []
