"""With `background`, a copy of the request refreshes a route, and nobody waits for it."""

import asyncio
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Annotated

import pytest
from asgi import Client
from fastapi import BackgroundTasks, Depends, FastAPI, Header, HTTPException, Request
from support import Gate, until

from herdgate.fastapi import cached_route

tenant = ContextVar("tenant", default=None)


@pytest.fixture(params=["def", "async def"])
def site(request, connect):
    """A site whose page needs its middleware's context, and a connection that is still open."""
    site = SimpleNamespace(cache=connect(), gate=Gate("old"), connections=[], tokens=None)
    site.gate.open()
    app = FastAPI()

    @app.middleware("http")
    async def choose_tenant(request, call_next):
        assert not hasattr(request.state, "seen")
        request.state.seen, token = True, tenant.set(request.url.hostname)
        try:
            return await call_next(request)
        finally:
            tenant.reset(token)

    async def connection():
        if site.tokens is not None and not (site.tokens and site.tokens.pop()):
            raise HTTPException(403)
        site.connections.append(opened := SimpleNamespace(is_open=True))
        try:
            yield opened
        finally:
            opened.is_open = False

    database = Annotated[object, Depends(connection, scope="function")]

    def blocking(db: database, request: Request):
        return [site.gate(), db.is_open, tenant.get(), request.headers.get("x-region")]

    async def awaited(db: database, request: Request):
        return [
            await site.gate.awaited(),
            db.is_open,
            tenant.get(),
            request.headers.get("x-region"),
        ]

    options = {"stale": "1h", "tags": ["page"], "ignore": ["db"], "background": True}
    cached = cached_route(site.cache, public=True, **options)
    app.get("/")(cached(blocking if request.param == "def" else awaited))

    async def get():
        return (await Client(app).request("/", {"x-region": "eu"})).json()

    site.get = get
    return site


def page(text):
    return [text, True, "shop", "eu"]


async def make_stale(site, outcome):
    assert await site.get() == page("old")
    site.cache.expire_tags("page")
    site.gate = Gate(outcome)


async def refreshed(site):
    await until(lambda: site.cache.stats().flights == 0)
    await until(lambda: not any(each.is_open for each in site.connections))


def test_the_chosen_request_gets_the_old_response_and_the_handler_its_dependencies(site):
    async def main():
        await make_stale(site, "new")
        assert await site.get() == page("old")
        await until(site.gate.entered.is_set)
        assert await site.get() == page("old")
        site.gate.open()
        await refreshed(site)
        assert (await site.get(), site.gate.runs) == (page("new"), 1)

    asyncio.run(main())


def test_a_failure_keeps_the_old_response(site, caplog):
    async def main():
        await make_stale(site, KeyError("down"))
        site.gate.open()
        assert await site.get() == page("old")
        await until(lambda: "KeyError" in caplog.text)
        await refreshed(site)
        assert await site.get() == page("old")

    asyncio.run(main())


def test_a_copy_that_is_refused_stores_nothing(site):
    async def main():
        await make_stale(site, "new")
        site.tokens = ["for one request"]
        assert await site.get() == page("old")
        await refreshed(site)
        assert (site.gate.runs, site.cache.stats().fetch_errors) == (0, 1)

    asyncio.run(main())


def test_each_users_page_is_stored_before_the_copys_background_tasks_end(cache):
    app, task, version = FastAPI(), Gate(), ["old"]

    @app.get("/")
    @cached_route(cache, user=lambda user: user, stale="1h", tags=["page"], background=True)
    async def account(user: Annotated[str, Header()], tasks: BackgroundTasks):
        if version == ["new"]:
            tasks.add_task(task.awaited)
        return f"{user}'s {version[0]}"

    async def get(user):
        return (await Client(app).request("/", {"user": user})).json()

    async def main():
        assert [await get("ann"), await get("bob")] == ["ann's old", "bob's old"]
        version[:] = ["new"]
        cache.expire_tags("page")
        assert [await get("ann"), await get("bob")] == ["ann's old", "bob's old"]
        await until(lambda: task.running == 2 and cache.stats().flights == 0)
        assert [await get("ann"), await get("bob")] == ["ann's new", "bob's new"]
        task.open()

    asyncio.run(main())
