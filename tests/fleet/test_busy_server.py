"""The breaker tells a busy server from a dead one, and a fleet does not reconnect in step.

A paused server stands for one that is serving other clients: either way, its kernel takes the
requests and no reply comes.
"""

import time
from contextlib import contextmanager

from harness import Cluster, answering, eventually


def command_connections(server):
    own = server.client.client_id()
    return {client["id"] for client in server.client.client_list(_type="normal")} - {str(own)}


@contextmanager
def silent(server):
    server.pause()
    yield
    server.resume()


def teach_slowness(server, agents):
    """Keep the server silent until a second after every breaker has opened."""
    with silent(server):
        for agent in agents:
            assert agent.fetch(f"during the stall {agent.kind}", 1) == 1
            assert agent.health()["redis"] == "down"
        time.sleep(1)
    for agent in agents:
        agent.wait_until_connected()


def test_a_server_that_was_only_slow_is_not_dialled_again(fleet, kinds, own_server):
    agents = [fleet.connect(kind, own_server.url, redis_timeout="1s") for kind in kinds[:2]]
    before = command_connections(own_server)
    with silent(own_server):
        calls = [agent.start_fetch(agent.kind, origin=answering(1)) for agent in agents]
        assert [call.value() for call in calls] == [1] * len(agents)
    for agent in agents:
        agent.wait_until_connected()
    assert command_connections(own_server) == before


def test_a_server_that_has_been_slow_is_waited_for(fleet, kinds, own_server):
    agents = [fleet.connect(kind, own_server.url, redis_timeout=None) for kind in kinds]
    teach_slowness(own_server, agents)
    errors = [agent.stats()["redis_errors"] for agent in agents]
    with silent(own_server):
        calls = [agent.start_fetch("k", origin=answering("value")) for agent in agents]
        time.sleep(0.8)
        assert fleet.fetchers("k") == []
    assert {call.value() for call in calls} == {"value"}
    assert len(fleet.fetchers("k")) == 1
    assert [agent.stats()["redis_errors"] for agent in agents] == errors


def test_a_slow_server_is_not_waited_for_past_the_caches_wait(fleet, kinds, own_server):
    agent = fleet.connect(kinds[0], own_server.url, redis_timeout=None, wait="600ms")
    teach_slowness(own_server, [agent])
    with silent(own_server):
        call = agent.start_fetch("k", origin=answering("value"))
        # With the default `wait`, this server would be given over 3 s.
        eventually(lambda: call.replies, within=2)
        assert call.value() == "value"


def test_a_write_that_is_answered_late_happens_once(fleet, kinds, own_server):
    agent = fleet.connect(kinds[0], own_server.url, redis_timeout=None)
    assert agent.incr("count") == 1
    with silent(own_server):
        lost = agent.start("incr", {"key": "count", "delta": 1})
        assert "may or may not have happened" in str(lost.error())
    agent.wait_until_connected()
    assert agent.incr("count") == 3


def test_the_first_reconnects_are_spread_out(fleet, kinds, own_server):
    agents = [fleet.connect(kinds[0], own_server.url) for _ in range(12)]
    with own_server.client.monitor() as monitor:
        for number in command_connections(own_server) - {str(monitor_id(own_server))}:
            own_server.client.client_kill_filter(_id=number)
        pings = (seen["time"] for seen in monitor.listen() if seen["command"] == "PING")
        times = [next(pings) for _ in agents]
    assert max(times) - min(times) > 0.05


def monitor_id(server):
    return next(client["id"] for client in server.client.client_list() if "O" in client["flags"])


def test_a_servers_idle_timeout_closes_no_shards_connection(fleet, kinds):
    with Cluster() as cluster:
        fleet.connect(kinds[0], cluster.url)
        primaries = cluster.primaries()

        def connections():
            # The connection that asks for the slots may be closed, at no cost.
            kept = [c for server in primaries for c in server.client.client_list(_type="normal")]
            return {(c["laddr"], c["id"]) for c in kept if c["cmd"] in ("ping", "eval", "evalsha")}

        before = eventually(lambda: len(connections()) >= len(primaries) and connections())
        for server in primaries:
            server.client.config_set("timeout", 3)
        time.sleep(4.5)
        assert len(connections() & before) >= len(primaries)
