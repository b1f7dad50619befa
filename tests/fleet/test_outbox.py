"""Writes that Redis has not confirmed hold locally, and are delivered later."""

import pytest

from harness import MISS, AgentError, SentinelGroup, eventually

pytestmark = pytest.mark.stores("standalone")
NAMES = ["deleted", "set", "tagged"]


def store_old_values(agent):
    for key in [*NAMES, "untouched"]:
        agent.fetch(key, "old", tags=[key])


def invalidate(agent):
    """Return whether each invalidation was confirmed."""
    return [agent.delete("deleted"), agent.set("set", "new"), agent.invalidate_tags("tagged")]


def test_unconfirmed_writes_are_reported_queued_and_delivered(fleet, kind, peer, proxy):
    cache = fleet.connect(kind, proxy.url, redis_timeout=None)
    store_old_values(cache)
    proxy.black_hole()
    assert invalidate(cache) == [False] * 3
    assert cache.get_many([*NAMES, "untouched"]) == {"set": "new", "untouched": "old"}
    health = cache.health()
    assert (health["ok"], health["redis"], health["queued_invalidations"]) == (False, "down", 3)
    for refused in lambda: cache.add("lock", 1), lambda: cache.incr("count"), cache.flush:
        with pytest.raises(AgentError, match=r"^Unconfirmed"):
            refused()
    assert peer.get_many(NAMES) == dict.fromkeys(NAMES, "old")

    proxy.heal()
    eventually(lambda: cache.flush() is None, ignoring=AgentError)
    assert cache.health()["queued_invalidations"] == 0
    eventually(lambda: "old" not in peer.get_many(NAMES).values())
    assert peer.get_many(["untouched", "lock", "count"]) == {"untouched": "old"}
    assert "old" not in cache.get_many(NAMES).values()


@pytest.mark.parametrize("ending", ["close", "exit"])
def test_the_queue_is_delivered_on_the_way_out(fleet, kind, own_server, ending):
    cache = fleet.connect(kind, own_server.url)
    store_old_values(cache)
    own_server.run("ACL", "SETUSER", "default", "-eval", "-evalsha")
    assert invalidate(cache) == [False] * 3
    own_server.run("ACL", "SETUSER", "default", "+eval", "+evalsha")
    if ending == "close":
        cache.close()
    else:
        assert cache.exit() == 0
    assert "old" not in fleet.start(kind, own_server.url).get_many(NAMES).values()


def test_close_says_when_it_could_not_deliver(fleet, kinds, own_server):
    agents = [fleet.connect(kind, own_server.url, redis_timeout=None) for kind in kinds]
    own_server.kill()
    assert {agent.clear() for agent in agents} == {False}
    calls = [agent.start("close", {}) for agent in agents]
    assert {call.error().kind for call in calls} == {"Unconfirmed"}


def test_an_overflowing_queue_becomes_one_clear(fleet, kinds, url, proxy):
    cache = fleet.connect(kinds[0], proxy.url, redis_timeout=None)
    store_old_values(cache)
    proxy.black_hole()
    cache.delete("opens the breaker")
    for half in "ab":
        assert cache.delete_many([f"{half}{n}" for n in range(50_001)]) is False
    assert cache.health()["queued_invalidations"] < 100_000
    assert any(level == "error" and "clear" in message for level, message in cache.logs())
    proxy.heal()
    cache.wait_until_connected()
    assert fleet.start(kinds[-1], url).get("untouched") is MISS


def test_a_lost_reply_neither_counts_twice_nor_undoes_a_later_write(fleet, kind, peer, proxy):
    cache = fleet.connect(kind, proxy.url)
    assert cache.set("k", "loads the script") and cache.incr("count") == 1
    proxy.hold("replies")
    calls = [
        cache.start("incr", {"key": "count", "delta": 1}),
        cache.start("set", {"key": "k", "value": '"old"'}),
    ]
    eventually(lambda: peer.get_many(["count", "k"]) == {"count": 2, "k": "old"})
    peer.delete("k")
    proxy.disconnect()
    proxy.heal()
    for call in calls:
        call.wait()
    cache.wait_until_connected()
    assert peer.incr("count") == 3
    assert peer.get("k") is cache.get("k") is MISS


def test_invalidations_that_a_promoted_replica_missed_are_replayed(fleet, kinds):
    with SentinelGroup() as group:
        old, new = group.servers
        agents = [fleet.connect(kind, group.url, redis_timeout=None) for kind in kinds[:2]]
        store_old_values(agents[0])
        old.wait_for_replica()
        new.run("REPLICAOF", "NO", "ONE")
        assert invalidate(agents[0]) == [True] * 3
        agents[0].delete("written later")
        direct = fleet.connect(kinds[-1], new.url, max_memory=0)
        assert direct.get_many(NAMES) == dict.fromkeys(NAMES, "old")
        direct.set("written later", "spared")

        old.kill()
        group.announce(new)
        for agent in [direct, *agents]:
            eventually(lambda agent=agent: "old" not in agent.get_many(NAMES).values())
        assert direct.get("written later") == "spared"
