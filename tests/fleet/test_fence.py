"""Invalidation wins across processes."""

import time

import pytest

from harness import INVALIDATIONS, MISS, answering, eventually

pytestmark = pytest.mark.stores("standalone", "sentinel", "cluster")
standalone = pytest.mark.stores("standalone")
SILENT_BUS_LIMIT = 3


def test_other_processes_follow_an_invalidation(cache, peer):
    for name, invalidate in INVALIDATIONS.items():
        assert [cache.fetch(name, "old", tags=["t"]) for _ in range(3)] == ["old"] * 3
        invalidate(peer, name)
        eventually(lambda key=name: cache.fetch(key, "new", tags=["t"]) == "new")


def test_other_processes_follow_add_incr_and_touch(cache, peer):
    peer.set_many({"count": 1, "touched": 1})
    assert cache.get_many(["count", "touched", "added"]) == {"count": 1, "touched": 1}
    peer.incr("count")
    peer.add("added", 3)
    peer.touch("touched", ttl="1ms")
    eventually(lambda: cache.get_many(["count", "touched", "added"]) == {"count": 2, "added": 3})


def test_a_fetch_that_another_process_overtook_is_served_by_neither_tier(cache, peer):
    for name, invalidate in INVALIDATIONS.items():
        call = cache.start_fetch(name)
        fetcher = call.fetcher()
        invalidate(peer, name)
        fetcher.finish("old", tags=["t"])
        assert call.value() == "old"
        assert peer.fetch(name, "new") == "new", name
        eventually(lambda key=name: cache.fetch(key, "new") == "new")


@standalone
def test_a_redis_read_that_another_process_overtook_is_not_kept(fleet, kind, peer, proxy):
    cache = fleet.connect(kind, proxy.url)
    cache.fetch("loads the scripts", 1)
    for name, invalidate in INVALIDATIONS.items():
        assert peer.set(name, "old", tags=["t"]) is True
        cache.fetch("marker", 1)
        entries = cache.stats()["entries"]
        proxy.hold("replies", beginning_at='"old"')
        call = cache.start_fetch(name, origin=answering("new"))
        proxy.wait_until_holding('"old"')
        invalidate(peer, name)
        # The bus keeps order: once the marker has left memory, the invalidation has been heard.
        peer.delete("marker")
        eventually(lambda before=entries: cache.stats()["entries"] < before)
        proxy.heal()
        assert call.value() in ("old", "new")
        eventually(lambda key=name: cache.fetch(key, "new") == "new")


def test_constant_deletes_run_at_most_two_fetches_at_once_in_the_fleet(fleet, everyone):
    slow = []
    for agent in everyone[:2]:
        slow.append(agent.start_fetch("k"))
        slow[-1].fetcher()
        everyone[-1].delete("k")
    later = []
    for n in range(100):
        agent = everyone[n % len(everyone)]
        agent.delete("k")
        later.append(agent.start_waiting("k", origin=answering("new")))
    assert len(fleet.fetchers("k")) == 2
    for call in slow:
        call.fetcher().finish("old")
        assert call.value() == "old"
    assert {call.value() for call in later} == {"new"}


@standalone
def test_a_silently_cut_subscriber_stops_serving_old_values(fleet, kinds, url, proxy):
    writer = fleet.connect(kinds[0], url)
    readers = [fleet.connect(kind, proxy.url, redis_timeout="2s") for kind in kinds]
    names = [name for name in INVALIDATIONS if name != "clear"]
    for reader in readers * 2:
        assert reader.fetch("untouched", "old") == "old"
        for name in names:
            assert reader.fetch(name, "old", tags=["t"] if "tags" in name else []) == "old"
    proxy.cut_subscribers()
    for name in names:
        INVALIDATIONS[name](writer, name)
    time.sleep(SILENT_BUS_LIMIT)
    for reader in readers:
        assert [reader.fetch(name, "new") for name in names] == ["new"] * len(names)
        assert reader.fetch("untouched", "fetched needlessly") == "old"
        assert not reader.health()["bus_alive"]

    # With no bus to wake it, a waiter looks again when the lease would lapse.
    leader = writer.start_fetch("slow")
    leader.fetcher()
    waiters = [reader.start_waiting("slow") for reader in readers]
    leader.fetcher().finish("value")
    assert {call.value() for call in [leader, *waiters]} == {"value"}

    writer.clear()
    proxy.heal()
    for reader in readers:
        reader.wait_until_connected()
        assert reader.get("untouched") is MISS


@standalone
def test_what_a_short_gap_in_the_bus_hid_is_not_served_after_it(fleet, kinds, url, proxy):
    writer = fleet.connect(kinds[0], url)
    readers = [fleet.connect(kind, proxy.url, redis_timeout="2s") for kind in kinds]
    for reader in readers * 2:
        reader.fetch("deleted", "old")
        reader.fetch("tagged", "old", tags=["t"])
    proxy.cut_subscribers()
    writer.delete("deleted")
    writer.invalidate_tags("t")
    proxy.wait_until_subscribers_lose_bytes()
    proxy.heal()
    time.sleep(SILENT_BUS_LIMIT)
    assert [reader.get_many(["deleted", "tagged"]) for reader in readers] == [{}] * len(readers)


def test_a_process_that_starts_later_knows_earlier_invalidations(fleet, kind, url, peer):
    peer.set("cleared", "old")
    peer.clear()
    peer.set("tagged", "old", tags=["t"])
    peer.set("kept", "old", tags=["u"])
    peer.invalidate_tags("t")
    assert fleet.start(kind, url).get_many(["cleared", "tagged", "kept"]) == {"kept": "old"}


def test_a_lost_ledger_brings_no_invalidated_entry_back(fleet, kind, servers, peer):
    peer.set("k", "old", tags=["t"])
    peer.invalidate_tags("t")
    ledger = f"herdgate:{fleet.namespace}"
    assert servers.primary_of(ledger).client.delete(ledger) == 1
    assert fleet.start(kind, servers.url).fetch("k", "new", tags=["t"]) == "new"
    eventually(lambda: peer.get("k") == "new")


def test_tags_and_clear_never_walk_the_keys(fleet, kinds, own_server):
    cache = fleet.connect(kinds[0], own_server.url)
    cache.set_many({f"k{n}": n for n in range(2000)}, tags=["t"])
    own_server.run("CONFIG", "RESETSTAT")
    cache.invalidate_tags("t")
    cache.clear()
    calls = own_server.calls()
    assert sum(calls.values()) < 200 and not {"keys", "scan", "flushdb", "flushall"} & set(calls)


@standalone
def test_a_fetch_whose_beginning_a_failover_lost_is_not_stored(fleet, servers, cache, peer):
    call = cache.start_fetch("k")
    fetcher = call.fetcher()
    # A promoted replica may still have the lease as it was handed over, or as it queued for a slot.
    as_not_begun = """
        local text, count = redis.call('HGET', KEYS[1], '~'):gsub('^(L %d+ %d+ %d+) %d+', '%1 9000000000000000')
        redis.call('HSET', KEYS[1], '~', text)
        return count"""
    name = f"herdgate:{fleet.namespace}:k"
    assert servers.primary_of(name).client.eval(as_not_begun, 1, name) == 1
    peer.delete("k")
    waiter = peer.start_waiting("k", origin=answering("new"))
    fetcher.finish("old")
    assert (call.value(), waiter.value(), peer.get("k")) == ("old", "new", "new")
