"""Redis is optional: in each failure, reads work, invalidations hold and recovery is unaided."""

from contextlib import ExitStack
from itertools import count

import pytest

from harness import Cluster, Load, Proxy, SentinelGroup, Server, answering, eventually

# A failure is a generator. It yields the URL of healthy servers. Then it breaks them, given the Redis
# name of a key that every process has read, and yields a test of whether a process has noticed, by
# its health. Then it mends them. Nothing changes between these stages.


def is_cut_off(health):
    return health["redis"] == "down"


def is_in_touch(health):
    return health["redis"] == "up" and health["bus_alive"]


def has_queued_its_writes(health):
    return health["queued_invalidations"] > 0


def killed_and_restarted_empty(stack):
    server = stack.enter_context(Server())
    yield server.url
    server.kill()
    yield is_cut_off
    server.start()


def paused(stack):
    server = stack.enter_context(Server())
    yield server.url
    server.pause()
    yield is_cut_off
    server.resume()


def black_holed(stack):
    proxy = stack.enter_context(Proxy(stack.enter_context(Server())))
    yield proxy.url
    proxy.black_hole()
    yield is_cut_off
    proxy.heal()


def full(stack):
    server = stack.enter_context(Server())
    yield server.url
    server.client.config_set("maxmemory", 1)
    yield is_in_touch
    server.client.config_set("maxmemory", 0)


def evicted(stack):
    server = stack.enter_context(Server("maxmemory-policy allkeys-random"))
    yield server.url
    server.client.config_set("maxmemory", server.client.info()["used_memory"] + 500_000)
    for n in range(300):
        server.client.set(f"ballast{n}", b"x" * 20_000)
    assert server.client.info()["evicted_keys"] > 0
    server.client.config_set("maxmemory", 0)
    yield is_in_touch


def read_only(stack):
    server, absent = stack.enter_context(Server()), stack.enter_context(Server())
    absent.kill()
    yield server.url
    server.run("REPLICAOF", *absent.address.split(":"))
    yield has_queued_its_writes
    server.run("REPLICAOF", "NO", "ONE")


def sentinel_primary_killed(stack):
    group = stack.enter_context(SentinelGroup())
    group.wait_for_quorum()
    yield group.url
    old = group.primary()
    old.wait_for_replica()
    old.kill()
    yield is_cut_off
    group.fail_over()


def sentinel_primary_demoted_with_its_sockets_open(stack):
    group = stack.enter_context(SentinelGroup())
    group.wait_for_quorum()
    yield group.url
    old, new = group.servers
    old.wait_for_replica()
    # By hand, because a sentinel would disconnect the old primary's clients.
    new.run("REPLICAOF", "NO", "ONE")
    old.run("REPLICAOF", *new.address.split(":"))
    yield has_queued_its_writes
    group.announce(new)


def cluster_primary_killed(stack):
    cluster = stack.enter_context(Cluster())
    name = yield cluster.url
    old, ledger = cluster.primary_of(name), cluster.primary_of(name.rpartition(":")[0])
    old.wait_for_replica()
    cluster.kill(old)
    yield lambda health: is_cut_off(health) and health["bus_alive"] == (ledger is not old)
    cluster.fail_over()


def cluster_primary_demoted_with_its_sockets_open(stack):
    cluster = stack.enter_context(Cluster())
    old = cluster.primary_of((yield cluster.url))
    cluster.replica_of(old).run("CLUSTER", "FAILOVER")

    def is_deserted():
        last_commands = {client["cmd"] for client in old.client.client_list(_type="normal")}
        return not last_commands & {"eval", "evalsha", "hmget", "time"}

    eventually(lambda: not old.is_primary() and is_deserted())
    yield is_in_touch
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
    evicted,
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
            has_noticed = stages.send(fleet.redis_key(all_keys[0]))
            load.wait_for_a_round()
            for agent, (deleted, replaced, tagged) in own_keys.items():
                agent.delete(deleted)
                agent.set(replaced, "new")
                agent.invalidate_tags(tagged)
                assert "old" not in agent.get_many(own_keys[agent]).values()
                eventually(lambda agent=agent: has_noticed(agent.health()))
        assert_each_process_coalesces(agents)

        with Load(agents) as load:
            next(stages, None)
            for agent in agents:
                agent.wait_until_connected()
            for agent in [*agents, fleet.connect(kinds[0], url)]:
                eventually(lambda agent=agent: "old" not in agent.get_many(all_keys).values())
            load.wait_for_a_round()
        wait_until_leases_work(agents)


def test_redis_absent_at_the_start(fleet, kinds, own_server):
    own_server.kill()
    agents = [fleet.start(kind, own_server.url, redis_timeout=None) for kind in kinds]
    assert_each_process_coalesces(agents)
    with Load(agents):
        for agent in agents:
            health = agent.health()
            assert (health["ok"], health["redis"]) == (False, "down") and health["error"]
            assert [agent.fetch("k", value) for value in (1, 2)] == [1, 1]
        own_server.start()
        for agent in agents:
            agent.wait_until_connected()
    wait_until_leases_work(agents)


def test_redis_stalled_at_the_start(fleet, kinds, own_server):
    own_server.pause()
    agents = [fleet.start(kind, own_server.url, redis_timeout=None) for kind in kinds]
    assert_each_process_coalesces(agents)
    own_server.resume()
    wait_until_leases_work(agents)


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
    """Other traffic must have ended, since it would be counted among the waiters."""
    for agent in agents:
        goal = agent.stats()["coalesced"] + 9
        call = agent.start_fetch(f"cold {agent.kind}", callers=10)
        fetcher = call.fetcher()
        agent.wait_for_count("coalesced", goal, unless=lambda call=call: call.fetchers[1:])
        assert call.fetchers == [fetcher]
        fetcher.finish("value")
        assert call.values() == ["value"] * 10


def wait_until_leases_work(agents):
    """Return once all other processes wait for a fetch that one has begun."""
    keys = (f"shared {n}" for n in count())

    def is_shared():
        key = next(keys)
        leader = agents[0].start_fetch(key)
        fetcher = leader.fetcher()
        try:
            waiters = [agent.start_waiting(key, origin=answering("own")) for agent in agents[1:]]
        finally:
            fetcher.finish("shared")
        return {call.value() for call in [leader, *waiters]} == {"shared"}

    eventually(is_shared, ignoring=AssertionError)
