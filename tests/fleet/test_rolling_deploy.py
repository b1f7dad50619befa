"""The last release and the working tree share a namespace, with only the rights that the release needs."""

import random

import pytest

from harness import INVALIDATIONS, MISS, SOFT_INVALIDATIONS, answering, build, eventually, failing

RELEASED, CURRENT = "released-async", "rust-async"
RELEASED_RIGHTS = (
    "resetchannels ~herdgate:* &herdgate:* -@all +ping +select +eval +evalsha +subscribe +publish"
    " +time +del +hmget +hset +hdel +hincrby +pexpireat +persist +zadd +zrem +zcard +zmscore"
    " +zrange +zrangebyscore +zremrangebyrank +cluster|slots +asking"
)

pytestmark = pytest.mark.stores("standalone", "cluster")
both_ways = pytest.mark.parametrize(("one", "other"), [(RELEASED, CURRENT), (CURRENT, RELEASED)])


@pytest.fixture
def connect(fleet, servers):
    """Starts a process as a user with the released rights, none of whose commands may be refused."""
    for server in getattr(servers, "servers", [servers]):
        server.add_user(fleet.namespace, "password", RELEASED_RIGHTS.split())
    url = servers.url.replace("://", f"://{fleet.namespace}:password@")
    yield lambda kind, **options: fleet.connect(kind, url, **{"ttl": "1h"} | options)
    for agent in fleet.agents:
        assert [message for _, message in agent.logs() if "refused" in message] == []


@both_ways
def test_each_opens_the_others_entries(connect, one, other):
    values = {"plain": [1], "none": None, "large": random.randbytes(100_000).hex()}
    writer = connect(one)
    writer.fetch_many(list(values), values, tags=["t"])
    writer.set("session", "ann", direct=True)
    with build(writer, "page") as page:
        writer.get("plain", inside=page)
    reader = connect(other)
    assert reader.get_many([*values, "page"]) == values | {"page": "built"}
    assert connect(other).fetch("large", "unused") == values["large"]
    assert reader.get("session", direct=True) == "ann"
    for count, agent in enumerate([writer, writer, reader, reader] * 2, start=1):
        assert agent.incr("busy") == count
        for each in writer, reader:
            eventually(lambda each=each, count=count: each.get("busy") == count)


@both_ways
def test_invalidations_cross(connect, one, other):
    writer, reader = connect(one), connect(other)
    for how, invalidate in INVALIDATIONS.items():
        assert reader.fetch(how, "old", tags=["t"]) == "old"
        assert invalidate(writer, how) is True
        eventually(lambda how=how: reader.get(how) != "old")

        key = f"{how} in mid-fetch"
        call = reader.start_fetch(key, tags=["t"])
        fetcher = call.fetcher()
        assert invalidate(writer, key) is True
        fetcher.finish("old")
        assert call.value() == "old"
        assert writer.get(key) != "old"
        eventually(lambda key=key: reader.get(key) != "old")


@pytest.mark.parametrize("how", SOFT_INVALIDATIONS)
def test_the_release_reads_a_soft_invalidation_as_a_hard_one(connect, how):
    options = {"stale": "1h", "stale_if_error": "1h", "tags": ["t"]}
    writer, running = connect(CURRENT, **options), connect(RELEASED, **options)
    assert running.fetch("k", "old") == "old"
    assert SOFT_INVALIDATIONS[how](writer, "k") is True
    eventually(lambda: running.get("k") is MISS)
    assert writer.start_fetch("k", origin=failing("down")).value() == "old"
    for reader in running, connect(RELEASED, **options):
        assert reader.start_fetch("k", origin=failing("down")).error().kind == "Fetcher"


def test_a_refresh_reaches_the_releases_memory(connect):
    writer, reader = connect(CURRENT), connect(RELEASED)
    assert reader.fetch("k", "old") == "old"
    assert writer.refresh("k", "new") == "new"
    eventually(lambda: reader.fetch("k", "unused") == "new")


def test_the_releases_writes_end_entries_that_were_built_from_their_keys(connect):
    writer, reader = connect(RELEASED), connect(CURRENT)
    with build(reader, "page") as page:
        reader.fetch("part", "old", inside=page)
    assert connect(CURRENT).get("page") == "built"
    writer.delete("part")
    eventually(lambda: reader.get("page") is MISS)
    assert connect(CURRENT).get("page") is MISS


@pytest.mark.parametrize("holder", [RELEASED, CURRENT])
@pytest.mark.parametrize("end", ["a value", "a failure", "a delete", "a kill"])
def test_more_waiters_of_both_than_redis_lists_share_a_lease(fleet, connect, holder, end):
    leader = connect(holder)
    call = leader.start_fetch("k")
    fetcher = call.fetcher()
    agents = [connect(kind) for kind in [CURRENT, RELEASED] * 6]
    waiters = [agent.start_waiting("k", origin=answering("new")) for agent in agents]
    if end == "a kill":
        leader.kill()
        fleet.agents.remove(leader)
    elif end == "a failure":
        fetcher.fail("down")
    else:
        if end == "a delete":
            agents[1].delete("k")
        fetcher.finish("first")
    allowed = {"a value": {"first"}, "a delete": {"first", "new"}}.get(end, {"new"})
    assert {waiter.value() for waiter in waiters} <= allowed
    assert len([waiter for waiter in waiters if waiter.fetchers]) == (end != "a value")
    assert connect(RELEASED).get("k") == ("first" if end == "a value" else "new")


def test_the_release_waits_for_a_lease_that_is_queueing_for_a_slot(connect):
    limited = connect(CURRENT, fleet_max_fetches=1, queue_timeout="1m")
    slow = limited.start_fetch("slow")
    slow.fetcher()
    queued = limited.start_fetch("k", origin=answering("value"))
    limited.wait_for_count("flights", 2)
    limited.get("behind the request for the lease")
    waiter = connect(RELEASED).start_fetch("k", origin=answering("value"))
    slow.fetcher().finish(1)
    assert (slow.value(), queued.value(), waiter.value()) == (1, "value", "value")
    assert len(queued.fetchers + waiter.fetchers) == 1


@both_ways
@pytest.mark.stores("standalone")
def test_an_overflowing_ledger_forgets_no_invalidation(connect, one, other):
    first, second = connect(one), connect(other)
    agents, ended = [first, second], []

    def end_an_entry(writer):
        ended.append(key := f"k{len(ended)}")
        first.set(key, "old", tags=[key])
        assert second.get(key) == "old"
        assert writer.invalidate_tags(key)

    first.set("untagged", "kept")
    end_an_entry(first)
    end_an_entry(second)
    first.overflow_ledger()
    # Each now drops what the other left: records, or buckets and their marker.
    for turn, writer in enumerate([second, first, second]):
        end_an_entry(writer)
        for batch in range(2):
            assert writer.invalidate_tags(*(f"turn {turn}:{batch}:{n}" for n in range(1024)))
        agents.append(connect(CURRENT))
        assert agents[-1].get_many(ended) == {}
    for agent in [*agents, connect(RELEASED)]:
        eventually(lambda agent=agent: agent.get_many(ended) == {})
        assert agent.get("untagged") == "kept"
