"""Redis is optional: in each failure, reads work, invalidations hold and recovery is unaided."""

from contextlib import ExitStack
from itertools import count

import pytest

from harness import Cluster, Load, Proxy, SentinelGroup, Server, answering, eventually

# A failure is a generator. It yields the URL of healthy servers; then breaks them, given the Redis
# name of a key that the test invalidates, and yields; then mends them, or waits until they have.


def killed_and_restarted_empty(stack):
    server = stack.enter_context(Server())
    yield server.url
    server.kill()
    yield
    server.start()


def paused(stack):
    server = stack.enter_context(Server())
    yield server.url
    server.pause()
    yield
    server.resume()


def black_holed(stack):
    proxy = stack.enter_context(Proxy(stack.enter_context(Server())))
    yield proxy.url
    proxy.black_hole()
    yield
    proxy.heal()


def full(stack):
    server = stack.enter_context(Server())
    yield server.url
    server.client.config_set("maxmemory", 1)
    yield
    server.client.config_set("maxmemory", 0)


def evicting(stack):
    server = stack.enter_context(Server("maxmemory-policy allkeys-random"))
    yield server.url
    server.client.config_set("maxmemory", server.client.info()["used_memory"] + 500_000)
    for n in range(300):
        server.client.set(f"ballast{n}", b"x" * 20_000)
    assert server.client.info()["evicted_keys"] > 0
    yield
    server.client.config_set("maxmemory", 0)


def read_only(stack):
    server, absent = stack.enter_context(Server()), stack.enter_context(Server())
    absent.kill()
    yield server.url
    server.run("REPLICAOF", *absent.address.split(":"))
    yield
    server.run("REPLICAOF", "NO", "ONE")


def sentinel_primary_killed(stack):
    group = stack.enter_context(SentinelGroup(down_after=1500))
    group.wait_for_quorum()
    yield group.url
    old = group.primary()
    old.wait_for_replica()
    old.kill()
    yield
    eventually(lambda: group.primary() is not old)


def sentinel_primary_demoted_with_its_sockets_open(stack):
    group = stack.enter_context(SentinelGroup())
    group.wait_for_quorum()
    yield group.url
    old, new = group.servers
    old.wait_for_replica()
    # By hand, because a sentinel would disconnect the old primary's clients.
    new.run("REPLICAOF", "NO", "ONE")
    old.run("REPLICAOF", *new.address.split(":"))
    yield
    group.announce(new)


def cluster_primary_killed(stack):
    cluster = stack.enter_context(Cluster(node_timeout=2000))
    old = cluster.primary_of((yield cluster.url))
    old.wait_for_replica()
    cluster.kill(old)
    yield
    cluster.wait_until_whole()


def cluster_primary_demoted_with_its_sockets_open(stack):
    cluster = stack.enter_context(Cluster())
    old = cluster.primary_of((yield cluster.url))
    cluster.replica_of(old).run("CLUSTER", "FAILOVER")
    yield
    eventually(old.is_synced_replica)


FAILURES = [
    cluster_primary_killed,
    cluster_primary_demoted_with_its_sockets_open,
    sentinel_primary_killed,
    sentinel_primary_demoted_with_its_sockets_open,
    killed_and_restarted_empty,
    paused,
    black_holed,
    full,
    evicting,
    read_only,
]


@pytest.mark.parametrize("failure", FAILURES)
def test_a_fleet_under_load_rides_out(fleet, kinds, failure):
    with ExitStack() as stack:
        stages = failure(stack)
        url = next(stages)
        agents = [fleet.connect(kind, url, redis_timeout=None, ttl="1h") for kind in kinds]
        own_keys = {a: [f"{how} {a.kind}" for how in ("deleted", "set", "tagged")] for a in agents}
        all_keys = [key for keys in own_keys.values() for key in keys]
        for agent in agents:
            for key in all_keys:
                agent.fetch(key, "old", tags=[key])

        with Load(agents) as load:
            stages.send(fleet.redis_key(all_keys[0]))
            load.wait_for_a_round()
            for agent, (deleted, replaced, tagged) in own_keys.items():
                agent.delete(deleted)
                agent.set(replaced, "new")
                agent.invalidate_tags(tagged)
                assert "old" not in agent.get_many(own_keys[agent]).values()
            assert_each_process_coalesces(agents)
            next(stages, None)

            for agent in agents:
                agent.wait_until_connected()
            for agent in [*agents, fleet.connect(kinds[0], url)]:
                eventually(lambda agent=agent: "old" not in agent.get_many(all_keys).values())
            wait_until_leases_work(fleet, agents)
            load.wait_for_a_round()


def test_redis_absent_at_the_start(fleet, kinds, own_server):
    own_server.kill()
    agents = [fleet.start(kind, own_server.url, redis_timeout=None) for kind in kinds]
    with Load(agents):
        assert_each_process_coalesces(agents)
        for agent in agents:
            health = agent.health()
            assert (health["ok"], health["redis"]) == (False, "down") and health["error"]
            assert [agent.fetch("k", value) for value in (1, 2)] == [1, 1]
        own_server.start()
        wait_until_leases_work(fleet, agents)


def test_redis_stalled_at_the_start(fleet, kinds, own_server):
    own_server.pause()
    agents = [fleet.start(kind, own_server.url, redis_timeout=None) for kind in kinds]
    assert_each_process_coalesces(agents)
    own_server.resume()
    wait_until_leases_work(fleet, agents)


def test_redis_stalling_in_mid_fetch_leaves_nobody_waiting(fleet, kinds, own_server):
    leader, *others = [fleet.connect(kind, own_server.url, redis_timeout=None) for kind in kinds]
    call = leader.start_fetch("k")
    call.fetcher()
    waiters = [agent.start_waiting("k", callers=5) for agent in others]
    own_server.pause()
    for waiter in [call, *waiters]:
        waiter.fetcher().finish("value")
        assert set(waiter.values()) == {"value"}
    assert len(fleet.fetchers("k")) == len(kinds)


def assert_each_process_coalesces(agents):
    """A fetch that loses its lease or its bus takes no more callers, so a burst that straddles
    the moment at which its process notices the failure may rightly fetch twice."""
    keys = (f"cold {n}" for n in count())

    def fetches_once(agent):
        goal = agent.stats()["coalesced"] + 9
        call = agent.start_fetch(next(keys), callers=10)
        call.fetcher()
        agent.wait_for_count("coalesced", goal, unless=lambda: len(call.fetchers) > 1)

        def is_answered():
            for fetcher in list(call.fetchers):
                if fetcher.is_running():
                    fetcher.finish("value")
            return call.is_done()

        eventually(is_answered)
        assert call.values() == ["value"] * 10
        return len(call.fetchers) == 1

    for agent in agents:
        assert any(fetches_once(agent) for _ in range(3)), f"{agent.kind} does not coalesce"


def wait_until_leases_work(fleet, agents):
    """Return once a burst on a cold key causes one fetch in the whole fleet."""
    keys = (f"burst {n}" for n in count())

    def fetches_once():
        key = next(keys)
        calls = [agent.start_fetch(key, origin=answering(agent.kind)) for agent in agents]
        return len({call.value() for call in calls}) == len(fleet.fetchers(key)) == 1

    eventually(fetches_once)
