"""An entry ends with the keys that its fetcher read, and a reader's tags count."""

import pytest

from harness import KEY_INVALIDATIONS, MISS, answering, build, failing

local_clock = pytest.mark.stores("memory")


@pytest.mark.parametrize("part_is", ["fetched", "a hit", "a plain read", "in a batch"])
def test_an_entry_ends_with_a_key_that_it_was_built_from(cache, part_is):
    for name, invalidate in KEY_INVALIDATIONS.items():
        part, page = f"part by {name}", f"page by {name}"
        if part_is != "fetched":
            assert [cache.fetch(part, "old") for _ in range(3)] == ["old"] * 3
        with build(cache, page) as fetcher:
            if part_is == "a plain read":
                cache.get(part, inside=fetcher)
            elif part_is == "in a batch":
                cache.fetch_many([part], {}, inside=fetcher)
            else:
                cache.fetch(part, "old", inside=fetcher)
        cache.delete("unrelated")
        assert [cache.fetch(page, "new") for _ in range(3)] == ["built"] * 3
        invalidate(cache, part)
        assert cache.get(page) is MISS, name
        assert cache.fetch(page, "new") == "new", name


def test_a_key_ends_entries_at_any_depth_and_no_others(cache):
    with build(cache, "fragment") as fetcher:
        cache.fetch("price", 1, inside=fetcher)
    with build(cache, "page") as fetcher:
        cache.fetch("fragment", "unused", inside=fetcher)
        cache.fetch("menu", 1, inside=fetcher)
    cache.delete("price")
    assert cache.get_many(["page", "fragment", "menu"]) == {"menu": 1}
    assert cache.add("page", "free again") is True


def test_an_entry_that_missed_a_key_ends_when_that_is_set(cache):
    with build(cache, "page") as fetcher:
        assert cache.get("banner", inside=fetcher) is MISS
    assert cache.get("page") == "built"
    cache.set("banner", "sale")
    assert cache.get("page") is MISS


def test_a_fetch_whose_part_is_deleted_meanwhile_stores_nothing_and_answers_no_later_caller(cache):
    leader = cache.start_fetch("page")
    fetcher = leader.fetcher()
    cache.fetch("part", "old", inside=fetcher)
    cache.delete("part")
    later = cache.start_waiting("page", origin=answering("new"))
    fetcher.finish("old")
    assert (leader.value(), later.value(), cache.get("page")) == ("old", "new", "new")


@pytest.mark.parametrize("between", ["fails", "has a ttl of 0"])
def test_keys_pass_up_through_a_call_that_stores_nothing(cache, between):
    with build(cache, "page") as fetcher:
        options = {} if between == "fails" else {"ttl": "0s"}
        call = cache.start_fetch("between", inside=fetcher, **options)
        cache.fetch("role", "guest", inside=call.fetcher())
        (failing("forbidden") if between == "fails" else answering(1))(call.fetcher())
        call.wait()
    assert cache.get("page") == "built"
    cache.delete("role")
    assert cache.get("page") is MISS


def test_without_inherit_only_tags_pass_up(cache):
    with build(cache, "page", inherit=False) as fetcher:
        cache.fetch("part", 1, ttl="1ms", tags=["t"], inside=fetcher)
    cache.delete("part")
    assert cache.get("page") == "built"
    cache.invalidate_tags("t")
    assert cache.get("page") is MISS


@local_clock
def test_an_entry_lives_as_long_as_the_shortest_ttl_of_its_parts(open_cache):
    cache = open_cache(ttl="1h", jitter=0, beta=0)
    cache.fetch("short", 1, ttl="100s")
    cache.set("plain", 1, ttl="95s")
    cache.advance_clock(90)
    with build(cache, "page") as fetcher:
        cache.fetch("short", 1, inside=fetcher)
        cache.fetch("unstored", 1, ttl="0s", inside=fetcher)
        cache.get("plain", inside=fetcher)
    cache.advance_clock(97)
    assert cache.get_many(["page", "short"]) == {"page": "built"}
    cache.advance_clock(4)
    assert cache.get("page") is MISS


@local_clock
def test_an_entry_built_from_a_stale_part_lives_a_second(open_cache):
    cache = open_cache(ttl="1h", jitter=0, beta=0)
    cache.fetch("part", "old", ttl="1m", stale_if_error="1h")
    cache.advance_clock(61)
    with build(cache, "page") as fetcher:
        call = cache.start_fetch(
            "part", origin=failing("down"), stale_if_error="1h", inside=fetcher
        )
        assert call.value() == "old"
    cache.advance_clock(1)
    assert cache.get("page") is MISS


@pytest.mark.parametrize("read", ["fetch", "fetch_many", "get"])
def test_a_readers_tags_count_although_the_entry_lacks_them(cache, read):
    def read_with_tag():
        if read == "get":
            return cache.get("k", tags=["t"])
        if read == "fetch":
            return cache.fetch("k", "new", tags=["t"])
        return cache.fetch_many(["k"], {"k": "new"}, tags=["t"])["k"]

    cache.fetch("k", "old")
    assert [read_with_tag() for _ in range(3)] == ["old"] * 3
    cache.invalidate_tags("t")
    assert [cache.fetch("k", "unused") for _ in range(3)] == ["old"] * 3
    assert read_with_tag() == (MISS if read == "get" else "new")


def test_an_entry_inherits_the_tags_that_its_fetcher_read_with(cache):
    cache.fetch("part", 1)
    with build(cache, "page") as fetcher:
        cache.fetch("part", 1, tags=["t"], inside=fetcher)
    cache.invalidate_tags("t")
    assert cache.get("page") is MISS
