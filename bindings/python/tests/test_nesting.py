"""What a reader's tags and a fetcher's reads add to an entry, whichever way Python serves the call."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from itertools import count
from multiprocessing.pool import ThreadPool

import pytest
from support import in_thread, never

from harness import PATIENCE
from herdgate import current_fetch

#: A fill, a hit by the key, and hits by the shortcut that it has left.
CALLS = 4


def tagged_readers(cache):
    """Each reads the key "k:1" with a fetcher, under the tag "t:<group>"."""

    def wrapped(function):
        def passing(*args, **kwargs):
            return function(*args, **kwargs)

        passing.__wrapped__ = function
        return passing

    def load(id, group, fetcher):
        return fetcher()

    decorate = cache.cached(key="k:{id}", tags=["t:{group}"])
    plain, under_another = decorate(load), decorate(wrapped(load))
    return {
        "method": lambda group, fetcher: cache.get_or_fetch("k:1", fetcher, tags=[f"t:{group}"]),
        "batch": lambda group, fetcher: cache.get_or_fetch_many(
            [1], lambda _: {1: fetcher()}, key="k:{id}", tags=f"t:{group}"
        )[1],
        "decorator": lambda group, fetcher: plain(1, group, fetcher),
        "wrapped": lambda group, fetcher: under_another(1, group, fetcher),
    }


@pytest.mark.parametrize("reader", ["method", "batch", "decorator", "wrapped"])
@pytest.mark.parametrize("age", [0, 120], ids=["ticket", "renewal"])
def test_a_ticket_serves_no_call_with_other_tags(cache, reader, age):
    cache.configure(ttl="1h")
    read = tagged_readers(cache)[reader]
    read("a", lambda: "old")
    cache.invalidate_tags("t:b")
    assert {read("a", never) for _ in range(CALLS)} == {cache.get("k:1")} == {"old"}
    cache._engine.advance_clock(age)
    assert read("b", lambda: "new") == "new"


@pytest.mark.parametrize("reader", ["method", "batch", "decorator", "wrapped"])
def test_a_tag_that_the_entry_lacks_ends_it_for_a_reader_that_has_had_hits(cache, reader):
    read = tagged_readers(cache)[reader]
    read("a", lambda: "old")
    assert {read(group, never) for group in "ab" for _ in range(CALLS)} == {"old"}
    cache.invalidate_tags("t:b")
    assert read("b", lambda: "new") == "new"


def test_get_heeds_its_tags(cache):
    cache.set("k", "old")
    cache.invalidate_tags("t")
    assert {cache.get("k") for _ in range(CALLS)} == {"old"}
    assert (cache.get("k", tags="t"), cache.get_many(["k"], tags="t")) == (None, {})


def test_calls_with_tags_are_served_by_tickets(cache):
    for read in tagged_readers(cache).values():
        for _ in range(CALLS):
            read("a", list)
    assert cache._engine.hit("k:1", {"tags": ["t:a"]}, never) == []
    assert cache._engine.hit("k:1", {"tags": ["t:b"]}, never) is ...


READS = {
    "decorator": lambda cache, price: price(1),
    "get_or_fetch": lambda cache, price: cache.get_or_fetch("price:1", never),
    "background": lambda cache, price: cache.get_or_fetch("price:1", never, background=True),
    "get": lambda cache, price: cache.get("price:1"),
    "get_many": lambda cache, price: cache.get_many(["price:1"])["price:1"],
    "batch": lambda cache, price: cache.get_or_fetch_many([1], never, key="price:{id}")[1],
    "task": lambda cache, price: asyncio.run(cache.aget_or_fetch("price:1", never)),
    "aget": lambda cache, price: asyncio.run(cache.aget("price:1")),
    "thread": lambda cache, price: in_thread(copy_context().run, price, 1).result(PATIENCE),
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_invalidating_a_part_ends_what_was_built_from_it(cache, connect, read, background, shared):
    cache, prices = connect() if shared else cache, count()
    price = cache.cached(key="price:{id}")(lambda id: next(prices))
    line = cache.cached(key="line", background=background)(lambda: READS[read](cache, price))
    page = cache.cached(key="page")(lambda: line())
    for number in range(3):
        # The part has its tickets and its shortcut before the fetcher reads it.
        assert {price(1) for _ in range(CALLS)} == {number}
        assert {READS[read](cache, price) for _ in range(CALLS)} == {number}
        assert {page() for _ in range(CALLS)} == {number}
        price.invalidate(1)


def test_invalidating_a_key_ends_what_was_built_from_any_of_its_variants(cache):
    prices = count()
    price = cache.cached(key="price:{filters}")(lambda filters: next(prices))
    page = cache.cached(key="page")(lambda: price({"b": 1, "a": 1}))
    assert page() == 0
    price.invalidate({"a": 1, "b": 1})
    assert page() == 1


def test_inherit_false_frees_an_entry_from_its_parts(cache):
    prices = count()
    price = cache.cached(key="price:{id}")(lambda id: next(prices))
    page = cache.cached(key="page", inherit=False)(lambda: price(1))
    assert page() == cache.get_or_fetch("other", lambda: price(1), inherit=False) == 0
    price.invalidate(1)
    assert (price(1), page(), cache.get("other")) == (1, 0, 0)


def in_pool(make, run):
    def through(work):
        with make(1) as pool:
            return run(pool, work)

    return through


async def in_default_executor(work):
    return await asyncio.get_running_loop().run_in_executor(None, work, 1)


POOLS = {
    "submit": in_pool(ThreadPoolExecutor, lambda pool, work: pool.submit(work, fn=1).result()),
    "map": in_pool(ThreadPoolExecutor, lambda pool, work: next(pool.map(work, [1]))),
    "run_in_executor": lambda work: asyncio.run(in_default_executor(work)),
    "ThreadPool.apply": in_pool(ThreadPool, lambda pool, work: pool.apply(work, [1])),
    "ThreadPool.map": in_pool(ThreadPool, lambda pool, work: pool.map(func=work, iterable=[1])[0]),
    "ThreadPool.imap": in_pool(ThreadPool, lambda pool, work: next(pool.imap(work, [1]))),
}


@pytest.mark.parametrize("through", POOLS.values(), ids=POOLS)
def test_a_part_that_is_read_in_a_thread_pool_ends_the_entry(connect, through):
    cache, versions = connect(), count()

    def part(fn):
        return cache.get_or_fetch("part", lambda: next(versions), tags=["t"])

    def outer():
        return cache.get_or_fetch("outer", lambda: through(part))

    assert part(1) == outer() == outer() == 0
    cache.delete("part")
    assert outer() == 1
    cache.invalidate_tags("t")
    assert outer() == 2


def test_a_pool_gets_only_the_fetch_and_only_for_that_work(cache):
    tenant = ContextVar("tenant", default=None)

    def fetcher():
        tenant.set("acme")
        assert pool.submit(current_fetch).result() is current_fetch()
        # Another caller's work on the same thread, while this fetch still runs.
        assert in_thread(pool.submit, current_fetch).result(PATIENCE).result() is None
        return [pool.submit(tenant.get).result()]

    with ThreadPoolExecutor(1) as pool:
        assert cache.get_or_fetch("k", fetcher) == [None]


def test_thread_pools_are_followed_if_they_are_imported_later(script):
    printed = script("""
        from herdgate import Cache, current_fetch
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor() as pool:
            print(Cache().get_or_fetch("k", lambda: bool(pool.submit(current_fetch).result())))
    """)
    assert printed == "True"
