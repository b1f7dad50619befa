"""A response ends with the cached values that its dependencies read."""

from itertools import product
from typing import Annotated

import pytest
from asgi import Client, is_hit
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request

from herdgate import current_fetch
from herdgate._native import CURRENT_FETCH
from herdgate.fastapi import cached_route
from herdgate.testing import advance_clock


class Site(Client):
    """Its one route shows a role that a dependency has read through the cache."""

    def __init__(self, cache, kind="async", place="parameter", **options):
        super().__init__(FastAPI())
        self.role = "admin"
        self.on_fetch = lambda: None

        def load():
            self.on_fetch()
            return self.role

        def blocking(request: Request):
            assert current_fetch() is None
            request.state.role = cache.get_or_fetch("role", load, tags=["user:1"], ttl=20)

        async def awaited(request: Request):
            request.state.role = await cache.aget_or_fetch("role", load, tags=["user:1"], ttl=20)

        def generator(request: Request):
            yield blocking(request)

        read = Depends({"sync": blocking, "async": awaited, "generator": generator}[kind])

        def nested(_: Annotated[None, read]): ...

        def at(name):
            return [read] if place == name else []

        own = {"parameter": read, "nested": Depends(nested)}.get(place, Depends(lambda: None))
        router = APIRouter(dependencies=at("router"))

        @router.get("/", dependencies=at("route"))
        @cached_route(cache, public=True, ttl=1000, **options)
        def page(request: Request, _: Annotated[None, own]):
            return request.state.role

        self.app.include_router(router, dependencies=at("include"))

        async def middleware(request, call_next):
            await awaited(request)
            return await call_next(request)

        if place == "outer middleware":
            inner, self.app = self.app, FastAPI()
            self.app.mount("/", inner)
        if place.endswith("middleware"):
            self.app.middleware("http")(middleware)


@pytest.mark.parametrize(
    ("kind", "place"),
    [
        *product(
            ["sync", "async", "generator"], ["parameter", "nested", "route", "router", "include"]
        ),
        *product(["async"], ["middleware", "outer middleware"]),
    ],
)
def test_invalidating_a_dependencys_value_ends_the_response(connect, kind, place):
    site = Site(cache := connect(), kind, place)
    assert site.get().json() == "admin"
    for site.role, invalidate in ("guest", cache.invalidate_tags), ("owner", cache.delete):
        assert is_hit(site.get())
        invalidate("user:1" if site.role == "guest" else "role")
        assert site.get().json() == site.role


def test_a_response_lives_no_longer_than_a_dependencys_value(cache):
    site = Site(cache)
    site.get()
    site.role = "guest"
    advance_clock(21, cache)
    assert site.get().json() == "guest"


def test_inherit_false_frees_it_from_that_life(cache):
    site = Site(cache, inherit=False)
    site.get()
    advance_clock(21, cache)
    assert is_hit(site.get())


def test_a_dependencys_private_value_keeps_the_response_private(cache):
    site = Site(cache)
    site.on_fetch = lambda: current_fetch().make_private()
    assert [is_hit(site.get()) for _ in range(2)] == [False, False]


@pytest.mark.parametrize("by", ["key", "tag"])
def test_an_invalidation_between_a_dependency_and_its_endpoint_counts(connect, by):
    app, cache, roles = FastAPI(), connect(), ["guest", "admin"]

    def role():
        found = cache.get_or_fetch("role", roles.pop, tags=["user:1"])
        if roles:
            cache.delete("role") if by == "key" else cache.invalidate_tags("user:1")
        return found

    @app.get("/")
    @cached_route(cache, public=True, ignore=["found"])
    def page(found: Annotated[str, Depends(role)]):
        return found

    assert [Client(app).get().json() for _ in range(2)] == ["admin", "guest"]


def test_a_dependency_that_raises_leaves_no_recording_behind(cache):
    app, seen = FastAPI(), []

    def refuse():
        raise HTTPException(401)

    app.get("/", dependencies=[Depends(refuse)])(cached_route(cache, public=True)(lambda: None))

    async def outer(scope, receive, send):
        await app(scope, receive, send)
        seen.append(CURRENT_FETCH.get())

    assert (Client(outer).get().status_code, seen) == (401, [None])
