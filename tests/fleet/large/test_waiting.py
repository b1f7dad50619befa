"""Waiters in other processes: many of them, behind a large value, a write or a failing origin."""

import random
import time

import pytest

from harness import INVALIDATIONS, answering, eventually, failing

pytestmark = pytest.mark.stores("standalone", "cluster")


def test_redis_lists_few_of_many_waiters_and_all_get_the_one_fetch(fleet, url, servers, everyone):
    agents = everyone + [fleet.connect(everyone[0].kind, url) for _ in range(24)]
    name = fleet.redis_key("k")
    for outcome in "fails", "succeeds":
        leader = agents[0].start_fetch("k")
        fetcher = leader.fetcher()
        waiters = [agent.start_waiting("k", origin=answering(1)) for agent in agents[1:]]
        assert servers.primary_of(name).client.hget(name, "~").count(b"\n") <= 10
        fetcher.finish(1) if outcome == "succeeds" else fetcher.fail("down")
        assert {waiter.value() for waiter in waiters} == {1}
        assert len([w for w in waiters if w.fetchers]) == (outcome == "fails")
        leader.wait()
        agents[0].delete("k")
        for agent in agents:
            eventually(lambda agent=agent: not agent.get_many(["k"]))


def test_a_large_value_is_fetched_once_and_no_script_reads_it(fleet, servers, everyone):
    value, name = random.randbytes(500_000).hex(), fleet.redis_key("k")
    leader = everyone[0].start_fetch("k")
    fetcher = leader.fetcher()
    waiters = [agent.start_waiting("k") for agent in everyone[1:-1]]
    server = servers.primary_of(name)
    fetcher.finish(value)
    assert {call.value() == value for call in [leader, *waiters]} == {True}
    with server.client.monitor() as monitor:
        assert everyone[-1].fetch("k", "unused") == value
        server.client.echo(name)
        events = []
        while (event := monitor.next_command())["command"] != f"ECHO {name}":
            events.append(event)
    reads = [event for event in events if event["command"].startswith(f"HMGET {name} ")]
    assert {read["client_type"] for read in reads if " v" in read["command"]} == {"tcp"}
    assert fleet.fetchers("k") == [fetcher]


@pytest.mark.parametrize("how", ["delete", "invalidate_tags", "clear"])
def test_an_overtaken_result_answers_only_the_calls_from_before(fleet, everyone, how):
    holder, *others = everyone
    leader = holder.start_fetch("k")
    fetcher = leader.fetcher()
    early = [agent.start_waiting("k") for agent in others]
    late = []
    for agent in others:
        assert INVALIDATIONS[how](agent, "k") is True
        goal = agent.stats()["misses"] + 1
        late.append(agent.start_fetch("k", origin=answering("new")))
        agent.wait_for_count("misses", goal, unless=lambda: late[-1].replies)
    for call in early:
        call.origin = answering("new")
        for started in call.fetchers:
            started.finish("new")
    fetcher.finish("old", tags=["t"])
    assert leader.value() == "old"
    assert {call.value() for call in late} == {"new"}
    assert {call.value() for call in early} <= {"old", "new"}


@pytest.mark.parametrize("how", ["delete", "invalidate_tags"])
def test_a_write_during_a_fetch_does_not_make_its_waiters_fetch(fleet, everyone, how):
    holder, *others = everyone
    leader = holder.start_fetch("k")
    fetcher = leader.fetcher()
    waiters = [agent.start_waiting("k") for agent in others]
    INVALIDATIONS[how](holder, "k")
    fetcher.finish("old", tags=["t"])
    assert {call.value() for call in [leader, *waiters]} == {"old"}
    assert holder.fetch("k", "new") == "new"


def test_after_three_slow_failures_the_waiters_fail(fleet, kinds, url, everyone):
    failers = [fleet.connect(kind, url) for kind in (kinds * 3)[:3]]
    turns = [failers[0].start_fetch("k")]
    turns[0].fetcher()
    turns += [agent.start_waiting("k") for agent in failers[1:]]
    waiters = [agent.start_waiting("k") for agent in everyone]
    # Leases go in order of arrival.
    for agent, call in zip(failers, turns, strict=True):
        fetcher = call.fetcher()
        agent.advance_clock(0.3)
        fetcher.fail("a secret")
        assert call.error().kind == "Fetcher"
    for error in (waiter.error() for waiter in waiters):
        assert error.kind == "FetchFailed" and "secret" not in error.message
    assert everyone[0].fetch("k", "well") == "well"


@pytest.mark.parametrize("final", [False, True], ids=["quick", "final"])
def test_each_process_gets_such_a_failure_as_its_own(fleet, everyone, final):
    holder, *others = everyone
    options = {"stale_if_error": "1h"}
    if final:
        holder.fetch("k", "old", ttl="10ms", **options)
        time.sleep(0.02)
    leader = holder.start_fetch("k", **options)
    fetcher = leader.fetcher()
    waiters = [
        agent.start_waiting("k", origin=failing("no such row", final=final), **options)
        for agent in others
    ]
    fetcher.fail("no such row", final=final)
    errors = [call.error() for call in [leader, *waiters]]
    assert {(error.kind, error.message) for error in errors} == {("Fetcher", "no such row")}
