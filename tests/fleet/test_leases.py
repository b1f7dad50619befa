"""A lease lasts as long as its fetch, and no longer."""

import time
from itertools import takewhile

import pytest

from harness import PATIENCE, answering, eventually

pytestmark = pytest.mark.stores("standalone")
LEASE = 1


def test_a_fetch_that_lasts_three_leases_is_the_only_one(fleet, everyone):
    leaders = [agent.start_fetch(agent.kind) for agent in everyone]
    fetchers = [leader.fetcher() for leader in leaders]
    waiters = {lead.kind: [a.start_waiting(lead.kind) for a in everyone] for lead in everyone}
    time.sleep(3 * LEASE)
    for leader, fetcher in zip(leaders, fetchers, strict=True):
        assert fleet.fetchers(fetcher.key) == [fetcher]
        fetcher.finish("value")
        assert {call.value() for call in [leader, *waiters[fetcher.key]]} == {"value"}


@pytest.mark.stores("standalone", "sentinel", "cluster")
def test_a_killed_holder_has_one_successor(fleet, kinds, url, everyone):
    holders = [fleet.connect(kind, url) for kind in kinds]
    waiters = {}
    for holder in holders:
        holder.start_fetch(holder.kind).fetcher()
        waiters[holder.kind] = [agent.start_waiting(holder.kind, callers=3) for agent in everyone]
    for holder in holders:
        holder.kill()
    for key, calls in waiters.items():
        (successor,) = eventually(lambda calls=calls: [f for c in calls for f in c.fetchers])
        successor.finish("value")
        assert {value for call in calls for value in call.values()} == {"value"}
        assert len(fleet.fetchers(key)) == 2


def test_a_paused_holder_can_neither_write_nor_unlock(cache, peer):
    late = {key: cache.start_fetch(key) for key in ("write", "overwrite", "unlock")}
    for call in late.values():
        call.fetcher()
    cache.pause()
    current = {key: peer.start_fetch(key) for key in late}
    for call in current.values():
        call.fetcher()
    current["overwrite"].fetcher().finish("new")
    current["overwrite"].value()
    cache.resume()
    late["write"].fetcher().finish("late")
    late["overwrite"].fetcher().finish("late")
    late["unlock"].fetcher().fail("late")
    for call in late.values():
        call.wait()
    for key in "write", "unlock":
        waiter = cache.start_waiting(key)
        current[key].fetcher().finish("new")
        assert (current[key].value(), waiter.value()) == ("new", "new")
    assert cache.get("overwrite") == peer.get("overwrite") == "new"


def test_a_timeout_frees_the_lease_of_a_hung_fetch(cache, peer):
    leader = cache.start_fetch("k", timeout="400ms", wait="20s")
    hung = leader.fetcher()
    assert peer.fetch("k", "new") == "new"
    hung.finish("late")
    leader.wait()
    assert cache.fetch("k", "unused") == "new"


@pytest.mark.kinds("async")
def test_a_cancelled_leader_hands_the_lease_to_another_process(cache, peer):
    leader = cache.start_fetch("k")
    leader.fetcher()
    waiter = peer.start_waiting("k", origin=answering("value"))
    leader.cancel()
    assert (leader.error().kind, waiter.value(), cache.get("k")) == ("Cancelled", "value", "value")


@pytest.mark.kinds("async")
@pytest.mark.parametrize("held", ["requests", "replies"])
def test_a_caller_cancelled_while_it_asks_for_the_lease_leaves_none(
    fleet, kind, servers, proxy, held
):
    cache = fleet.connect(kind, proxy.url)
    cache.fetch("loads the scripts", 1)
    name = fleet.redis_key("k")
    with servers.client.monitor() as monitor:
        proxy.hold(held)
        call = cache.start_fetch("k")
        if held == "requests":
            proxy.wait_until_holding(name)
        else:
            eventually(lambda: servers.client.exists(name))
        call.cancel()
        assert call.error().kind == "Cancelled"
        proxy.heal()
        deadline = time.monotonic() + PATIENCE
        events = takewhile(lambda _: time.monotonic() < deadline, monitor.listen())
        commands = (event["command"] for event in events)
        touching = (command.lower() for command in commands if name in command)
        assert any(command.startswith("hset") for command in touching), "no lease was granted"
        # An orphan would merely expire, so it is the release that must be seen.
        assert any(command.startswith(("del", "hdel")) for command in touching)
    assert call.fetchers == []
    assert cache.fetch("k", "value") == "value"


@pytest.mark.parametrize("mishap", ["scripts are flushed", "data is flushed", "a restart"])
def test_nobody_hangs_when_redis_forgets_between_lease_and_commit(fleet, kinds, own_server, mishap):
    agents = [fleet.connect(kind, own_server.url) for kind in kinds]
    leaders = [agent.start_fetch(agent.kind) for agent in agents]
    fetchers = [leader.fetcher() for leader in leaders]
    waiters = [
        agent.start_waiting(fetcher.key, origin=answering("value"))
        for agent, fetcher in zip(agents[1:] + agents[:1], fetchers, strict=True)
    ]
    if mishap == "a restart":
        own_server.kill()
        own_server.start()
    else:
        own_server.run(*(["SCRIPT", "FLUSH"] if mishap == "scripts are flushed" else ["FLUSHALL"]))
    for fetcher in fetchers:
        fetcher.finish("value")
    assert {call.value() for call in leaders + waiters} == {"value"}
    for agent in agents:
        assert len(fleet.fetchers(agent.kind)) <= (1 if mishap == "scripts are flushed" else 2)
        agent.wait_until_connected()
    assert {agent.fetch("afterwards", agent.kind) for agent in agents} == {kinds[0]}
