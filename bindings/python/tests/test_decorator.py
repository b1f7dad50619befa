"""`@cache.cached` keeps a function what it was."""

from __future__ import annotations

import asyncio
import functools
import inspect
import pickle
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, TypedDict

import pytest
from models import Colour, Line, Order, Point

from herdgate import Cache, InvalidKey, InvalidOption
from herdgate._fetch import private_when

if TYPE_CHECKING:
    from sqlite3 import Connection

late = Cache(ttl=5)


@late.cached(ignore=["db"])
def page(number: int, db: Connection | None = None) -> Annotated[Page, "a note"] | None:
    """A page of orders."""
    return {"orders": [Order([Line(Colour.RED)], Point(number, 0))]}


class Page(TypedDict):
    orders: list[Order]
    source: Connection


def test_the_wrapper_looks_like_the_function():
    assert (page.__name__, page.__doc__) == ("page", "A page of orders.")
    assert list(inspect.signature(page).parameters) == ["number", "db"]
    assert pickle.loads(pickle.dumps(page)) is page
    with pytest.raises(TypeError, match=r"page\(\) missing 1 required positional.*'number'"):
        page()


def test_a_cache_configured_late_serves_functions_and_their_annotations(server, namespace):
    page(1)
    with late:
        late.configure(redis=server.url, namespace=namespace)
        assert page(1) == page(1) == page.__wrapped__(1)
        assert (late.stats().fetches, late.stats().memory_hits) == (1, 1)
        assert namespace in repr(late)


def test_an_async_function_stays_one_and_is_looked_up_when_awaited(cache):
    @cache.cached(tags=["product:{id}"])
    async def product(id):
        return [id]

    async def main():
        assert await asyncio.create_task(product(1)) == await product(id=1) == [1]
        call = product(1)
        assert await product.invalidate(1) is True
        await call
        await cache.ainvalidate_tags("product:1")
        await product(1)

    assert inspect.iscoroutinefunction(product)
    asyncio.run(main())
    assert cache.stats().fetches == 3


def test_invalidate_takes_the_arguments_of_the_key(cache):
    @cache.cached(ignore=["before", "after"])
    def load(before, id, after): ...

    key = load.key(1)
    assert {load.key(id=1), load.key(1, object()), load.key(1, before=0, after=0)} == {key}
    load(object(), 1, object())
    assert cache.get(key, "miss") is None
    load.invalidate(1)
    assert cache.get(key, "miss") == "miss"
    with pytest.raises(InvalidKey, match="part of the key: id"):
        load.invalidate()


def test_methods_are_invalidated_with_self_only_if_it_is_in_the_key(cache):
    @dataclass
    class Shop:
        tenant: str

        @cache.cached(key="stock:{id}")
        def stock(self, id): ...

        @cache.cached(key="{self.tenant}:page:{number}")
        def page(self, number=1): ...

        @classmethod
        @cache.cached
        def kinds(cls): ...

    shop = Shop("a")
    assert shop.stock.key(4) == Shop.stock.key(4) == "stock:4"
    assert shop.page.key(shop, 2) == "a:page:2"
    with pytest.raises(InvalidKey, match="`self` is part of the key"):
        shop.page.invalidate(2)
    Shop.kinds()
    assert cache.get(Shop.kinds.key(Shop), "miss") is None


def test_an_inner_decorator_gets_the_arguments_as_they_were_spelled(cache):
    def spy(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return args, kwargs

        return wrapper

    @cache.cached
    @spy
    def load(id, page=1): ...

    assert load(id=1) == load(1, 1) == ((), {"id": 1})


def test_a_hook_is_shown_every_argument(cache, request):
    seen = []
    private_when.append(lambda *collected: seen.append(collected))
    request.addfinalizer(private_when.clear)

    @cache.cached
    def load(a, /, b=2, *rest, c=4, **named): ...

    load(1), load(1, 2, 3, d=5)
    assert seen == [((1, 2), {"c": 4}), ((1, 2, 3), {"c": 4, "d": 5})]


def test_a_function_may_call_itself(cache):
    @cache.cached
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    assert (fibonacci(40), cache.stats().fetches) == (102_334_155, 41)


def test_a_page_follows_the_tags_of_a_part_that_was_already_cached(cache):
    @cache.cached(tags="product:{id}")
    def product(id): ...

    product(1), product(1)
    cache.get_or_fetch("page", lambda: [product(1)])
    cache.invalidate_tags("product:1")
    assert cache.get("page") is None


def test_what_cannot_be_cached_is_refused(cache):
    def rows():
        yield 1

    for function, message in [(rows, "generator"), (staticmethod(len), "below"), (60, "ttl=60")]:
        with pytest.raises(InvalidOption, match=message):
            cache.cached(function)
