"""When Redis loses data, the origin sees a slope, and no invalidated value comes back."""

from itertools import count

import pytest

from harness import MISS, Cluster, Proxy, Server, eventually

LONG = {"ttl": "1h", "beta": 0}
KEYS = [f"k{n}" for n in range(60)]


def fetched(agent, keys, **options):
    """Return those of the keys for which the agent does not serve "old"."""
    values = agent.fetch_many(keys, dict.fromkeys(keys, "new"), **options)
    return {key for key, value in values.items() if value != "old"}


def warm(agents, keys, **options):
    for agent in agents:
        agent.fetch_many(keys, dict.fromkeys(keys, "old"), **options)


def restart(server, agents, meanwhile=lambda: None):
    """Bring the server back empty, once the agents have missed it."""
    server.kill()
    for agent in agents:
        eventually(lambda agent=agent: not agent.health()["bus_alive"])
    meanwhile()
    server.start()
    for agent in agents:
        agent.wait_until_connected()


def keys_by_server(fleet, cluster):
    """Return the ledger's primary, and a supply of keys that it does not hold."""
    ledger = cluster.primary_of(f"herdgate:{fleet.namespace}")
    keys = (f"k{n}" for n in count())
    return ledger, (key for key in keys if cluster.primary_of(fleet.redis_key(key)) is not ledger)


def test_memory_is_refetched_over_thirty_seconds(fleet, kinds, own_server):
    agents = [fleet.connect(kind, own_server.url, **LONG) for kind in kinds]
    warm(agents, KEYS, tags=["t"])
    restart(own_server, agents)
    assert all(len(fetched(agent, KEYS, tags=["t"])) < len(KEYS) / 2 for agent in agents)
    for agent in agents:
        agent.advance_clock(30)
        agent.wait_until_connected()
        assert fetched(agent, KEYS, tags=["t"]) == set(KEYS)
    assert {len(fleet.fetchers(key)) for key in KEYS} == {2}


def test_a_process_that_reconnects_late_honours_what_it_missed(fleet, kinds, own_server):
    with Proxy(own_server) as proxy:
        writer = fleet.connect(kinds[0], own_server.url, **LONG)
        late = [fleet.connect(kind, proxy.url, redis_timeout=None, **LONG) for kind in kinds]
        warm(late, ["deleted", "queued", "set", "part", *KEYS])
        warm(late, ["tagged"], tags=["t"])
        for agent in late:
            page = agent.start_fetch(f"page {agent.kind}")
            agent.get("part", inside=page.fetcher())
            page.fetcher().finish("old")
            page.value()
        proxy.black_hole()
        restart(own_server, [writer], meanwhile=lambda: writer.delete("queued"))
        assert writer.delete_many(["deleted", "part"]) and writer.invalidate_tags("t")
        assert writer.set("set", "new")
        proxy.heal()
        for agent in late:
            agent.wait_until_connected()
            ended = ["deleted", "queued", "set", "tagged", f"page {agent.kind}"]
            assert "old" not in agent.get_many(ended).values()
            assert fetched(agent, ended) == set(ended)
            assert len(fetched(agent, KEYS)) < len(KEYS)


def test_an_entry_that_was_in_doubt_before_the_outage_is_not_served_after_it(
    fleet, kinds, own_server
):
    with Proxy(own_server) as proxy:
        readers = [fleet.connect(kind, proxy.url, **LONG) for kind in kinds]
        writer = fleet.connect(kinds[0], own_server.url)
        warm(readers, KEYS)
        proxy.hold_bus()
        writer.delete_many(KEYS)
        writer.close()
        own_server.client.client_kill_filter(_type="pubsub")
        eventually(lambda: not any(agent.health()["bus_alive"] for agent in readers))
        proxy.heal()
        for agent in readers:
            agent.wait_until_connected()
        restart(own_server, readers)
        assert [agent.get_many(KEYS) for agent in readers] == [{}] * len(readers)


@pytest.mark.parametrize("how", ["FLUSHALL", "clear"])
@pytest.mark.parametrize("when", ["on a quiet day", "during a recovery"])
def test_emptying_a_live_server_takes_effect_at_once(fleet, kinds, own_server, how, when):
    agents = [fleet.connect(kind, own_server.url, **LONG) for kind in kinds]
    warm(agents, KEYS)
    if when == "during a recovery":
        restart(own_server, agents)
        assert all(agent.get_many(KEYS) for agent in agents)
    agents[0].clear() if how == "clear" else own_server.run(how)
    # The slope would take 30 s.
    eventually(lambda: not any(agent.get_many(KEYS) for agent in agents), within=10)


def test_a_cluster_that_loses_the_ledgers_shard(fleet, kinds):
    """One test, since a cluster is slow to form."""
    with Cluster() as cluster:
        agents = [fleet.connect(kind, cluster.url, redis_timeout=None, **LONG) for kind in kinds]
        ledger, elsewhere = keys_by_server(fleet, cluster)
        session, cleared, tagged, deleted, *kept = (next(elsewhere) for _ in range(34))
        agents[0].set(cleared, "ann", direct=True)
        # A process that stayed would repeat its `clear` after the outage, since that is so recent.
        clearer = fleet.connect(kinds[0], cluster.url)
        clearer.clear()
        clearer.close()
        for agent in agents:
            eventually(lambda agent=agent: agent.get(cleared, direct=True) is MISS)
        agents[0].set(session, "bob", direct=True)
        agents[0].set(tagged, "cy", direct=True, tags=["t"])
        warm(agents, [deleted, *kept])
        shard = cluster.primary_of(fleet.redis_key(deleted))

        def delete():
            assert agents[0].delete(deleted)
            # However long the shard stays away, the others' copies must not outlive this record.
            assert shard.client.ttl(fleet.redis_key(deleted)) > 3000

        cluster.replica_of(ledger).kill()
        restart(ledger, agents, meanwhile=delete)
        for agent in [*agents, fleet.connect(kinds[0], cluster.url)]:
            assert agent.get_many([session, cleared, tagged], direct=True) == {session: "bob"}
            assert agent.get(deleted) is MISS
        assert all(agent.get_many(kept) for agent in agents)


@pytest.mark.parametrize("setup", [Server, Cluster])
def test_joining_on_a_full_ledger_loads_none_of_it(fleet, kinds, setup):
    with setup() as servers:
        writer = fleet.connect(kinds[0], servers.url, **LONG)
        for key in "ended early", "ended late", *KEYS:
            writer.set(key, "old", tags=[key])
        writer.invalidate_tags("ended early")
        writer.overflow_ledger()
        writer.invalidate_tags("ended late")
        ledger = servers.primary_of(f"herdgate:{fleet.namespace}").client
        sent = ledger.info()["total_net_output_bytes"]
        newcomers = [fleet.connect(kind, servers.url) for kind in kinds]
        assert ledger.info()["total_net_output_bytes"] - sent < 50_000 * len(kinds)
        for agent in [writer, *newcomers]:
            assert agent.get_many(["ended early", "ended late"]) == {}
            assert len(agent.get_many(KEYS)) > 0.8 * len(KEYS)
