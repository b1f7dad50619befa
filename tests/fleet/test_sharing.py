"""Processes in every language share one fetch, and each other's entries."""

import time

import pytest

from harness import MISS, answering, eventually, failing

pytestmark = pytest.mark.stores("standalone", "sentinel", "cluster")
standalone = pytest.mark.stores("standalone")


def test_a_mixed_fleet_fetches_once(fleet, everyone):
    calls = [agent.start_fetch("k", callers=50) for agent in everyone]
    fetcher = fleet.next_fetcher("k")
    eventually(lambda: sum(a.stats()["coalesced"] for a in everyone) == 50 * len(everyone) - 1)
    fetcher.finish({"from": ["one", "fetch"]})
    for call in calls:
        assert call.values() == [{"from": ["one", "fetch"]}] * 50
    assert fleet.fetchers("k") == [fetcher]


def test_every_language_reads_what_any_other_wrote(everyone):
    values = [None, 0, -7, 1.5, False, "", "7", "é\n🔑", [], {"a": [{"b": None}]}, "long " * 5000]
    rows = {f"{agent.kind} {n}": value for agent in everyone for n, value in enumerate(values)}
    for agent in everyone:
        agent.fetch_many([key for key in rows if key.startswith(agent.kind)], rows)
    for agent in everyone:
        assert repr(sorted(agent.fetch_many(list(rows), {}).items())) == repr(sorted(rows.items()))
        assert len(agent.fetchers) == 1


def test_overlapping_batches_fetch_each_key_once(fleet, everyone):
    keys = [f"k{n}" for n in range(20 * len(everyone) + 40)]

    def origin(fetcher):
        fetcher.finish_many({key: key for key in fetcher.keys})

    wanted = [keys[20 * n : 20 * n + 60][:: (-1) ** n] for n in range(len(everyone))]
    calls = [
        a.start_fetch_many(ids, origin=origin) for a, ids in zip(everyone, wanted, strict=True)
    ]
    for call, ids in zip(calls, wanted, strict=True):
        assert call.reply().pairs() == {key: key for key in ids}
    assert {len(fleet.fetchers(key)) for key in keys} == {1}


def test_add_and_incr_are_atomic_in_the_fleet(everyone):
    adds = [agent.start("add", {"key": "lock", "value": n}) for n, agent in enumerate(everyone)]
    counts = [agent.start("incr", {"key": "count", "delta": 1}) for agent in everyone * 10]
    (winner,) = [n for n, call in enumerate(adds) if call.value()]
    assert {agent.get("lock") for agent in everyone} == {winner}
    assert sorted(call.value() for call in counts) == list(range(1, len(counts) + 1))


def test_a_hot_key_is_refreshed_early_by_one_caller_in_the_fleet(fleet, kinds, url):
    agents = [fleet.connect(kind, url, ttl="8s", jitter=0, beta=1e6) for kind in kinds]
    assert {agent.fetch("k", "old") for agent in agents} == {"old"}
    time.sleep(4)
    calls = [agent.start_fetch("k", callers=5) for agent in agents]
    fetcher = fleet.next_fetcher("k")
    eventually(lambda: sum(len(call.replies) for call in calls) == 5 * len(agents) - 1)
    fetcher.finish("new")
    values = [value for call in calls for value in call.values()]
    assert (values.count("new"), values.count("old")) == (1, 5 * len(agents) - 1)
    for agent in agents:
        eventually(lambda agent=agent: agent.fetch("k", "a second refresh") == "new")
    assert len(fleet.fetchers("k")) == 2


def test_a_refresh_that_loses_the_lease_returns_the_old_value(cache, peer):
    cache.fetch("k", "old", ttl="20ms", stale="1h")
    time.sleep(0.03)
    refresher = cache.start_fetch("k", stale="1h")
    fetcher = refresher.fetcher()
    assert peer.start_fetch("k", callers=3, stale="1h").values() == ["old"] * 3
    fetcher.finish("new")
    assert refresher.value() == "new"
    eventually(lambda: peer.fetch("k", "a second refresh", stale="1h") == "new")


def test_a_failing_origin_sees_one_fetch_at_a_time_and_each_process_its_own_error(fleet, everyone):
    calls = [everyone[0].start_fetch("k")]
    calls[0].fetcher()
    calls += [agent.start_waiting("k", callers=2) for agent in everyone[1:]]
    for agent, call in zip(everyone, calls, strict=True):
        assert fleet.next_fetcher("k") is call.fetcher(), "not the one that has waited longest"
        call.fetcher().fail(agent.kind)
        assert {(error.kind, error.message) for error in call.errors()} == {("Fetcher", agent.kind)}


def test_a_waiter_elsewhere_returns_its_old_value_at_the_first_failure(cache, peer):
    cache.fetch("k", "old", ttl="20ms", stale_if_error="1h")
    time.sleep(0.03)
    leader = cache.start_fetch("k")
    fetcher = leader.fetcher()
    waiter = peer.start_waiting("k", stale_if_error="1h", origin=failing("a second attempt"))
    fetcher.fail("down")
    assert (leader.error().message, waiter.value()) == ("down", "old")


def test_a_private_result_releases_all_waiting_processes_at_once(everyone):
    leader = everyone[0].start_fetch("k")
    fetcher = leader.fetcher()
    waiters = [agent.start_waiting("k") for agent in everyone[1:]]
    fetcher.finish("secret", private=True)
    for n, own in enumerate([waiter.fetcher() for waiter in waiters]):
        own.finish(n, private=True)
    assert [call.value() for call in [leader, *waiters]] == ["secret", *range(len(waiters))]
    assert everyone[0].get("k") is MISS


def test_a_waiter_is_woken_by_a_message_and_does_not_poll(fleet, kind, peer_kind, own_server):
    leader, waiter = (fleet.connect(each, own_server.url) for each in (peer_kind, kind))
    call = leader.start_fetch("k")
    fetcher = call.fetcher()
    waiters = waiter.start_waiting("k", callers=20, origin=answering("a second fetch"))
    own_server.run("CONFIG", "RESETSTAT")
    began = time.monotonic()
    time.sleep(1)
    scripts = sum(n for name, n in own_server.calls().items() if name.startswith("eval"))
    # Renewals, heartbeats, and one look each time that the lease would lapse.
    assert scripts <= 12 * (time.monotonic() - began)
    fetcher.finish("value")
    assert call.values() + waiters.values() == ["value"] * 21


@standalone
def test_namespaces_and_databases_are_apart(fleet, kind, url):
    name = fleet.namespace
    one = fleet.connect(kind, url, namespace=name)
    nested = fleet.connect(kind, url, namespace=f"{name}:a")
    elsewhere = fleet.connect(kind, f"{url}/3", namespace=name)
    for agent, key in (one, "a:b"), (nested, "b"), (elsewhere, "a:b"):
        assert agent.fetch(key, id(agent), tags=["t"]) == id(agent)
    one.invalidate_tags("t")
    one.delete("a:b")
    one.clear()
    assert fleet.connect(kind, url, namespace=f"{name}:a").get("b") == nested.get("b") == id(nested)
    assert fleet.connect(kind, f"{url}/3").get("a:b") == elsewhere.get("a:b") == id(elsewhere)


@standalone
def test_large_values_are_compressed(fleet, cache, peer, servers):
    value = ["a row that repeats"] * 20_000
    assert cache.fetch("k", value) == peer.get("k") == value
    assert servers.run("MEMORY", "USAGE", fleet.redis_key("k"), "SAMPLES", 0) < 40_000


@standalone
def test_an_entry_that_a_tag_has_ended_is_not_read_from_redis_again(fleet, kinds, own_server):
    agents = [fleet.connect(kind, own_server.url) for kind in kinds]
    for agent in agents:
        key = f"key of {agent.kind}"
        agent.fetch(key, "old", tags=[key])
        agent.invalidate_tags(key)
        with own_server.client.monitor() as monitor:
            assert agent.fetch(key, "new", tags=[key]) == "new"
            own_server.run("ECHO", "end")
            reads = 0
            while (command := monitor.next_command()["command"]) != "ECHO end":
                reads += command.startswith("HMGET") and key in command
        # The lease and the commit each read the control field.
        assert reads == 2
