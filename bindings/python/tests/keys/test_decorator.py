"""`@cache.cached` keeps a function what it was."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import gc
import inspect
import logging
import pickle
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, TypedDict

import pytest
from models import Colour, Line, Order, Plain, Point

from herdgate import Cache, InvalidKey, InvalidOption
from herdgate._run.fetch import private_when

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


def with_session(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("session", *args, **kwargs)

    return wrapper


def with_session_if_missing(function):
    @functools.wraps(function)
    def wrapper(*args):
        if args[0] != "session":
            args = ("session", *args)
        return function(*args)

    return wrapper


def with_session_by_name(function):
    return functools.wraps(function)(lambda id=0: function("session", id))


def with_session_as_partial(function):
    return functools.update_wrapper(functools.partial(function, "session"), function)


def retry(function):
    def attempt(call, *args, **kwargs):
        return call(*args, **kwargs)

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        logging.getLogger(function.__module__).debug("first attempt")
        return attempt(function, *args, **kwargs)

    return wrapper


@contextlib.contextmanager
def atomic():
    yield


def scoped(tenant):
    return lambda function: functools.wraps(function)(lambda *args: (tenant, function(*args)))


def row(db, id=0):
    return id


@pytest.mark.parametrize(
    "options",
    [{"ignore": ["db"]}, {"key": "p:{id}"}, {"key": lambda db, id: f"p:{id}"}, {"tags": "p:{id}"}],
)
@pytest.mark.parametrize(
    "supply", [with_session, with_session_if_missing, with_session_by_name, with_session_as_partial]
)
def test_a_decorator_that_supplies_an_argument_must_go_above(cache, supply, options):
    with pytest.raises(InvalidKey, match="may not be `db`.*put @cached below it"):
        cache.cached(**options)(retry(supply(row)))(1)
    above = supply(Cache().cached(**options)(row))
    assert [above(1), above(2)] == [1, 2]


def test_arguments_that_a_decorator_moves_are_refused_whatever_the_key(cache):
    def rows(first, second=5, third=7): ...

    def for_tenant(function):
        return functools.wraps(function)(lambda tenant, *args: (tenant, function(*args)))

    for cached in cache.cached(with_session(rows)), cache.cached(key="{first}")(for_tenant(rows)):
        with pytest.raises(InvalidKey, match="may not be `first`"):
            cached(1, 5)


@pytest.mark.parametrize("options", [{"ignore": ["db"]}, {"key": "p:{id}"}])
@pytest.mark.parametrize("decorator", [retry, atomic()])
def test_a_decorator_that_passes_arguments_on_takes_every_spelling(cache, decorator, options):
    cached = cache.cached(**options)(decorator(row))
    assert [cached(object()), cached(object(), 0), cached(object(), 1)] == [0, 0, 1]
    assert cache.stats().fetches == 2


def test_a_decorator_that_cannot_be_read_takes_calls_with_one_meaning(cache):
    cached = cache.cached(ignore=["db"])(functools.lru_cache(row))
    assert [cached("db", 1), cached("db", id=2), cached(db="db")] == [1, 2, 0]
    assert Cache().cached(functools.lru_cache(row))("db") == 0


def test_one_function_under_different_decorators_needs_keys(cache):
    first = cache.cached(scoped("A")(row))
    for other in scoped("B")(row), retry(row), row:
        with pytest.raises(InvalidKey, match="row is already in this cache.*`key=`"):
            cache.cached(other)
    same = cache.cached(scoped("A")(row))
    keyed = cache.cached(key="B:{db}")(scoped("B")(row))
    assert [first(1), same(1), keyed(1)] == [("A", 0), ("A", 0), ("B", 0)]
    del first, same
    cache.cached(retry(row))


def test_a_factory_of_decorated_functions_needs_keys(cache):
    def loader(tenant):
        @cache.cached
        @scoped(tenant)
        def load(): ...

        return load

    with pytest.raises(InvalidKey, match="load is already in this cache"):
        loader("A"), loader("B")


def test_a_module_may_be_reloaded(script, tmp_path):
    (tmp_path / "base.py").write_text(
        "import herdgate\ncache = herdgate.Cache()\ndef one(): return 1"
    )
    (tmp_path / "shop.py").write_text(
        "from base import *\nimport functools\none = cache.cached(functools.cache(one))\nfirst = one"
    )
    program = f"""
        import importlib, sys
        sys.path.append({str(tmp_path)!r})
        import shop
        print(importlib.reload(shop).one())
    """
    assert script(program).strip() == "1"


def test_a_hook_is_shown_every_argument(cache, request):
    seen = []
    private_when.append(lambda _, *collected: seen.append(collected))
    request.addfinalizer(private_when.pop)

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


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_an_argument_that_keeps_the_exception_of_its_call_is_collected(cache, error):
    @cache.cached(key="k", ignore=["owner", "error"])
    def fail(owner, error):
        raise error

    owner = Plain(None)
    try:
        fail(owner, error)
    except error as caught:
        owner.contents = caught
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None
