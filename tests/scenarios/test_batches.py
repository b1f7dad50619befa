"""`get_or_fetch_many`."""

import time

import pytest

from harness import MISS, failing


def test_a_batch_fetches_only_what_is_missing(cache):
    cache.fetch("b", "cached")
    assert cache.fetch_many(list("abca"), {"a": 1, "c": 3}) == {"a": 1, "b": "cached", "c": 3}
    assert [sorted(fetcher.keys) for fetcher in cache.fetchers] == [["b"], ["a", "c"]]
    assert cache.fetch_many(list("cba"), {}) == {"a": 1, "b": "cached", "c": 3}
    assert cache.fetch("a", "unused") == 1
    assert len(cache.fetchers) == 2


def test_omitted_ids_are_stored_as_not_found(cache):
    for rows in {"a": 1}, {"a": 2, "b": 2}:
        assert cache.fetch_many(["a", "b"], rows) == {"a": 1, "b": None}


def test_an_id_that_was_not_asked_for_is_an_error_that_stores_nothing(cache):
    call = cache.start_fetch_many(["a"])
    call.fetcher().finish_many({"a": 1, "stranger": 2})
    error = call.error()
    assert error.kind == "InvalidValue" and "stranger" in error.message
    assert cache.get_many(["a", "stranger"]) == {}
    assert cache.fetch_many(["a"], {"a": 3}) == {"a": 3}


def test_a_failed_batch_frees_all_its_keys(cache):
    call = cache.start_fetch_many(["a", "b"])
    fetcher = call.fetcher()
    waiter = cache.start_waiting("b")
    fetcher.fail("down")
    assert call.error().message == waiter.error().message == "down"
    assert cache.fetch_many(["a", "b"], {"a": 1, "b": 2}) == {"a": 1, "b": 2}


def test_a_batch_commits_its_own_keys_before_it_waits_for_others(cache):
    first = cache.start_fetch_many(["a", "b"])
    first.fetcher()
    second = cache.start_fetch_many(["c", "b"])
    assert second.fetcher().keys == ["c"]
    second.fetcher().finish_many({"c": 3})
    assert cache.fetch("c", "unused") == 3
    first.fetcher().finish_many({"a": 1, "b": 2})
    assert first.reply().pairs() == {"a": 1, "b": 2}
    assert second.reply().pairs() == {"b": 2, "c": 3}
    assert len(cache.fetchers) == 2


@pytest.mark.kinds("async")
def test_a_batch_fetches_again_for_a_key_whose_leader_left(cache):
    leader = cache.start_fetch("a")
    leader.fetcher()
    batch = cache.start_fetch_many(["a", "b"])
    batch.fetcher().finish_many({"b": 2})
    leader.cancel()
    assert batch.fetcher(1).keys == ["a"]
    batch.fetcher(1).finish_many({"a": 1})
    assert batch.reply().pairs() == {"a": 1, "b": 2}


@pytest.mark.kinds("async")
def test_a_cancelled_batch_hands_its_keys_over(cache):
    batch = cache.start_fetch_many(["a", "b"])
    fetcher = batch.fetcher()
    waiter = cache.start_waiting("b")
    batch.cancel()
    fetcher.wait_cancelled()
    waiter.fetcher().finish(2)
    assert (batch.error().kind, waiter.value(), cache.fetch("a", 1)) == ("Cancelled", 2, 1)


def test_a_delete_during_a_batch_voids_only_its_key(cache):
    call = cache.start_fetch_many(["a", "b"], tags=["t"])
    fetcher = call.fetcher()
    cache.delete("a")
    fetcher.finish_many({"a": "old", "b": "old"})
    assert call.reply().pairs() == {"a": "old", "b": "old"}
    assert cache.get_many(["a", "b"]) == {"b": "old"}
    cache.invalidate_tags("t")
    assert cache.get("b") is MISS


def test_a_failed_batch_falls_back_only_if_every_key_has_an_old_value(open_cache):
    cache = open_cache(stale_if_error="1h")
    cache.fetch_many(["a", "b"], {"a": 1, "b": 2}, ttl="20ms")
    time.sleep(0.03)
    covered = cache.start_fetch_many(["a", "b"], origin=failing("down"))
    assert covered.reply().pairs() == {"a": 1, "b": 2}
    assert cache.start_fetch_many(["a", "c"], origin=failing("down")).error().kind == "Fetcher"


def test_a_batch_larger_than_one_script(cache):
    rows = {f"k{n}": n for n in range(1100)}
    assert cache.fetch_many(list(rows), rows) == rows
    assert cache.get_many(list(rows)) == rows
    assert sorted(key for fetcher in cache.fetchers for key in fetcher.keys) == sorted(rows)
