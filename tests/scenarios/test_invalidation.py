"""Invalidation wins, within one process."""

import pytest

from harness import INVALIDATIONS, MISS, answering


def test_a_stored_value_is_gone_when_an_invalidation_returns(cache):
    for name, invalidate in INVALIDATIONS.items():
        cache.delete("k")
        assert [cache.fetch("k", "old", tags=["t"]) for _ in range(3)] == ["old"] * 3
        assert invalidate(cache, "k") is True
        assert cache.fetch("k", "new", tags=["t"]) == "new", name


def test_a_fetch_that_began_earlier_answers_its_callers_but_stores_nothing(cache):
    for name, invalidate in INVALIDATIONS.items():
        cache.delete("k")
        leader = cache.start_fetch("k", tags=["t"])
        fetcher = leader.fetcher()
        waiter = cache.start_waiting("k", tags=["t"], origin=answering("new"))
        invalidate(cache, "k")
        fetcher.finish("old")
        assert leader.value() == "old" and waiter.value() in ("old", "new")
        assert cache.fetch("k", "new", tags=["t"]) == "new", name


def test_a_caller_that_comes_after_an_invalidation_never_gets_the_earlier_fetch(cache):
    for name, invalidate in INVALIDATIONS.items():
        cache.delete("k")
        leader = cache.start_fetch("k")
        fetcher = leader.fetcher()
        invalidate(cache, "k")
        joined = cache.stats()["coalesced"]
        later = cache.start_fetch("k", origin=answering("new"))
        cache.wait_for_count("coalesced", joined + 1, unless=later.is_done)
        # The tag is known only now, so the later caller may have joined this flight.
        fetcher.finish("old", tags=["t"])
        assert (leader.value(), later.value(), cache.get("k")) == ("old", "new", "new"), name


def test_a_finishing_flight_leaves_its_successor_in_place(cache):
    a = cache.start_fetch("k")
    a.fetcher()
    cache.delete("k")
    b = cache.start_fetch("k")
    b.fetcher()
    a.fetcher().finish("a")
    assert a.value() == "a"
    c = cache.start_waiting("k")
    b.fetcher().finish("b")
    assert (b.value(), c.value(), cache.get("k")) == ("b", "b", "b")


def test_constant_deletes_run_at_most_two_fetches_at_once(cache, store):
    slow = [cache.start_fetch("k")]
    slow[0].fetcher()
    cache.delete("k")
    slow.append(cache.start_fetch("k"))
    slow[1].fetcher()
    later = []
    for _ in range(100 if store in ("memory", "standalone") else 10):
        cache.delete("k")
        later.append(cache.start_waiting("k", origin=answering("new")))
    assert len(cache.fetchers) == 2
    for call in slow:
        call.fetcher().finish("old")
    assert {call.value() for call in later} == {"new"}
    assert len(cache.fetchers) == 3


def test_a_tag_ends_only_the_entries_that_have_it(cache):
    cache.fetch("fetched", 1, tags=["a", "b"])
    cache.set("set", 1, tags=["b"])
    cache.fetch("other tag", 1, tags=["a", "b "])
    cache.fetch("no tag", 1)
    call = cache.start_fetch("tagged by its fetcher")
    call.fetcher().finish(1, tags=["b"])
    call.value()
    keys = ["fetched", "set", "other tag", "no tag", "tagged by its fetcher"]
    assert list(cache.get_many(keys)) == keys
    cache.invalidate_tags("b", "never used")
    assert list(cache.get_many(keys)) == ["other tag", "no tag"]


def test_a_tag_costs_no_second_fetch_on_first_use_or_after_invalidation(cache):
    for value in "first", "second":
        assert [cache.fetch("k", value, tags=["t\n{%}"]) for _ in range(3)] == [value] * 3
        cache.invalidate_tags("t\n{%}")
    assert len(cache.fetchers) == 2


@pytest.mark.parametrize("part_is", ["fetched", "a hit", "a plain read", "in a batch"])
def test_an_entry_inherits_the_tags_of_what_its_fetcher_read(cache, part_is):
    if part_is != "fetched":
        for _ in range(3):
            cache.fetch("part", "old", tags=["t"])
    page = cache.start_fetch("page")
    fetcher = page.fetcher()
    if part_is == "a plain read":
        assert cache.get("part", inside=fetcher) == "old"
    elif part_is == "in a batch":
        assert cache.fetch_many(["part"], {}, inside=fetcher) == {"part": "old"}
    else:
        assert cache.fetch("part", "old", tags=["t"], inside=fetcher) == "old"
    fetcher.finish("page")
    page.value()
    cache.invalidate_tags("unrelated")
    assert cache.get("page") == "page"
    cache.invalidate_tags("t")
    assert cache.get("page") is MISS


@pytest.mark.stores("memory", "standalone")
def test_past_the_tag_limit_any_tag_ends_an_entry(cache):
    page = cache.start_fetch("page")
    fetcher = page.fetcher()
    for part in "ab":
        cache.fetch(part, 1, tags=[f"{part}{n}" for n in range(600)], inside=fetcher)
    fetcher.finish("page")
    assert page.value() == cache.get("page") == "page"
    cache.invalidate_tags("b599")
    assert cache.get_many(["page", "a", "b"]) == {"a": 1}


def test_clear_ends_everything_and_leaves_the_cache_usable(cache):
    cache.fetch("fetched", 1)
    cache.set("set", 1)
    cache.add("added", 1)
    cache.incr("counter", 5)
    cache.clear()
    assert cache.get_many(["fetched", "set", "added", "counter"]) == {}
    assert (cache.touch("set"), cache.add("added", 2), cache.incr("counter")) == (False, True, 1)
    assert [cache.fetch("fetched", value) for value in (2, 3)] == [2, 2]
