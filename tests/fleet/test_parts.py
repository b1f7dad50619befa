"""Entries that are built from other entries, across processes."""

import pytest

from harness import KEY_INVALIDATIONS, MISS, build, eventually

pytestmark = pytest.mark.stores("standalone", "sentinel", "cluster")
standalone = pytest.mark.stores("standalone")


@pytest.fixture
def newcomer(fleet, peer_kind, url):
    """A process that asks Redis every time."""
    return fleet.connect(peer_kind, url, max_memory=0)


@pytest.mark.parametrize("tier", ["memory", "Redis"])
def test_another_process_ends_an_entry_by_its_part(cache, peer, newcomer, tier):
    for name, invalidate in KEY_INVALIDATIONS.items():
        part, fragment, page = (f"{what} by {name}" for what in ("part", "fragment", "page"))
        (cache if tier == "memory" else peer).fetch(part, "old")
        with build(cache, fragment) as fetcher:
            cache.fetch(part, "unused", inside=fetcher)
        with build(peer, page) as fetcher:
            assert peer.fetch(fragment, "unused", inside=fetcher) == "built"
        assert [agent.fetch(page, "unused") for agent in (cache, peer, newcomer)] == ["built"] * 3
        invalidate(newcomer, part)
        assert newcomer.get_many([fragment, page]) == {}, name
        eventually(lambda key=page: cache.get(key) is peer.get(key) is MISS)


@standalone
@pytest.mark.parametrize("depth", [1, 2])
def test_a_part_that_the_bus_has_yet_to_evict_is_built_into_nothing(
    fleet, kind, newcomer, proxy, depth
):
    cache = fleet.connect(kind, proxy.url)
    with build(cache, "fragment") as fetcher:
        cache.fetch("part", "old", inside=fetcher)
    proxy.hold_bus()
    newcomer.delete_many(["part", "page"])
    with build(cache, "page") as fetcher:
        cache.fetch("part" if depth == 1 else "fragment", "new", inside=fetcher)
    assert newcomer.get("page") is MISS
    proxy.heal()
    eventually(lambda: cache.get("page") is MISS)


@pytest.mark.parametrize("then", ["nothing", "refilled"])
@pytest.mark.parametrize("part_was", ["expired", "evicted"])
def test_a_part_that_is_gone_still_ends_the_entry(fleet, servers, cache, newcomer, part_was, then):
    newcomer.set("part", "old", ttl="2s" if part_was == "expired" else "1h")
    with build(cache, "page") as fetcher:
        assert cache.get("part", inside=fetcher) == "old"
    if part_was == "expired":
        eventually(lambda: newcomer.get("part") is MISS)
        assert newcomer.get("page") == "built"
    else:
        name = fleet.redis_key("part")
        assert servers.primary_of(name).run("DEL", name) == 1
    if then == "refilled":
        assert newcomer.fetch("part", "old") == "old"
    newcomer.delete("part")
    assert newcomer.get("page") is MISS
    eventually(lambda: cache.get("page") is MISS)


def test_a_part_that_expires_or_is_refreshed_during_the_fetch_does_not_spoil_it(cache, newcomer):
    newcomer.set("expiring", 1, ttl="1s")
    with build(cache, "page") as fetcher:
        cache.get("expiring", inside=fetcher)
        cache.fetch("refreshed", 1, inside=fetcher)
        eventually(lambda: newcomer.get("expiring") is MISS)
        assert newcomer.fetch("refreshed", 2, ttl="1ms") == 2
    assert newcomer.get("page") == "built"


@pytest.mark.parametrize("redis_has", ["the part", "evicted it"])
def test_a_direct_write_ends_what_other_processes_built(fleet, servers, cache, newcomer, redis_has):
    with build(cache, "page") as fetcher:
        cache.fetch("part", "old", inside=fetcher)
    if redis_has == "evicted it":
        name = fleet.redis_key("part")
        servers.primary_of(name).run("DEL", name)
    newcomer.set("part", "new", direct=True)
    eventually(lambda: cache.get_many(["page", "part"]) == {"part": "new"})


@pytest.mark.stores("standalone", "cluster")
def test_an_entry_with_thousands_of_parts_is_ended_by_each_and_by_nothing_else(cache, newcomer):
    parts = [f"part {number}" for number in range(3000)]
    with build(cache, "page") as fetcher:
        cache.fetch_many(parts, dict.fromkeys(parts, 1), inside=fetcher)
    newcomer.invalidate_tags("unrelated")
    newcomer.delete("unrelated")
    assert newcomer.get("page") == "built"
    newcomer.delete(parts[-1])
    assert newcomer.get("page") is MISS


def test_a_batch_shares_its_parts(cache, newcomer):
    call = cache.start_fetch_many(["a", "b"])
    cache.fetch("rate", 1, inside=call.fetcher())
    call.fetcher().finish_many({"a": 1, "b": 2})
    call.wait()
    assert newcomer.get_many(["a", "b"]) == {"a": 1, "b": 2}
    newcomer.delete("rate")
    eventually(lambda: newcomer.get_many(["a", "b"]) == cache.get_many(["a", "b"]) == {})


def test_a_readers_tags_count_against_an_entry_in_redis(cache, newcomer):
    cache.fetch("k", "old")
    newcomer.invalidate_tags("t")
    assert newcomer.fetch("k", "new", tags=["t"]) == "new"
    eventually(lambda: cache.fetch("k", "unused", tags=["t"]) == "new")
