"""Caching a route changes nothing else that FastAPI does for it."""

import asyncio
import threading
from contextlib import asynccontextmanager
from typing import Annotated

import pytest
from asgi import Client, is_hit
from fastapi import APIRouter, BackgroundTasks, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.security import APIKeyHeader
from pydantic import BaseModel, Field
from starlette.background import BackgroundTask
from support import Gate, until

from herdgate import Cache, FetchTimeout, InvalidKey, InvalidOption, Overloaded
from herdgate.fastapi import cached_route, handle_errors
from herdgate.testing import pass_through


class Account(BaseModel):
    name: str = Field(serialization_alias="fullName")
    note: str | None = None


@pytest.fixture
def app():
    return FastAPI()


@pytest.fixture
def client(app):
    return Client(app)


@pytest.fixture
def public(connect):
    return cached_route(connect(), public=True)


def test_dependencies_run_before_every_hit(app, client, public):
    def authenticate(key: Annotated[str, Depends(APIKeyHeader(name="x-key"))]):
        if key != "right":
            raise HTTPException(403)

    @app.get("/", dependencies=[Depends(authenticate)])
    @public
    async def page():
        return "members only"

    assert [is_hit(client.get("/", {"x-key": "right"})) for _ in range(2)] == [False, True]
    assert client.get("/", {"x-key": "wrong"}).status_code == 403
    assert client.get("/").status_code in (401, 403)


def test_a_dependency_that_cannot_be_a_key_is_refused_until_it_is_ignored(app, client, cache):
    def page(db: Annotated[object, Depends(lambda: threading.Lock())]):
        return "page"

    app.get("/keyed")(cached_route(cache, public=True)(page))
    app.get("/ignored")(cached_route(cache, public=True, ignore=["db"])(page))
    scope = {"type": "http", "method": "GET", "path": "/keyed", "headers": [], "query_string": b""}
    with pytest.raises(InvalidKey, match="`db`.*ignore="):
        asyncio.run(app(scope, None, lambda _message: asyncio.sleep(0)))
    assert [is_hit(client.get("/ignored")) for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    "settings",
    [
        {"response_model": Account},
        {"response_model": Account, "response_model_exclude_none": True},
        {"response_model": Account, "response_model_by_alias": False},
        {"response_model": Account, "response_model_include": {"note"}},
        {"response_model": Account, "response_class": JSONResponse},
        {"response_model": Account, "status_code": 201},
        {"status_code": 204},
    ],
)
def test_the_bytes_and_status_are_those_of_the_uncached_route(app, client, public, settings):
    def account():
        return {"name": "Zoë", "password": "hidden"}

    app.get("/plain", **settings)(account)
    app.get("/cached", **settings)(public(account))
    plain = client.get("/plain")
    for response in client.get("/cached"), client.get("/cached"):
        assert (response.status_code, response.content) == (plain.status_code, plain.content)
        assert set(plain.headers.items()) <= set(response.headers.items())
        assert b"hidden" not in response.content
    assert is_hit(response) == (plain.status_code == 200)


def test_an_included_router_keeps_its_default_response_class(app, client, public):
    router = APIRouter()
    router.get("/page")(public(lambda: "text"))
    app.include_router(router, prefix="/plain", default_response_class=PlainTextResponse)
    app.include_router(router, prefix="/json")
    for _ in range(2):
        assert (client.get("/plain/page").text, client.get("/json/page").text) == ("text", '"text"')


def test_the_openapi_schema_and_validation_are_unchanged(public):
    async def account(id: int, request: Request, verbose: "bool" = False) -> "Account":
        """Finds an account."""
        return Account(name=request.url.path)

    plain, cached = FastAPI(), FastAPI()
    plain.get("/{id}")(account)
    cached.get("/{id}")(public(account))
    assert cached.openapi() == plain.openapi()
    assert Client(cached).get("/1").json() == {"fullName": "/1", "note": None}
    assert Client(cached).get("/one").status_code == 422


def test_each_caller_keeps_its_own_dependency_headers(app, client, public):
    def stamp(request: Request, response: Response):
        response.headers["x-request"] = request.headers["x-request"]
        response.headers["x-kind"] = "default"
        response.set_cookie("seen", request.headers["x-request"])

    @app.get("/", dependencies=[Depends(stamp)])
    @public
    def page(response: Response):
        response.headers["x-kind"] = "page"

    for name in "first", "second":
        response = client.get("/", {"x-request": name})
        assert (response.headers["x-request"], response.cookies["seen"]) == (name, name)
        assert response.headers["x-kind"] == "page"
    assert is_hit(response)


def test_a_def_route_runs_in_the_threadpool(app, client, public):
    app.get("/")(public(lambda: threading.current_thread().name))
    assert client.get().json() == "AnyIO worker thread"


def test_background_tasks_are_never_replayed(app, client, public):
    ran = []

    def audit(tasks: BackgroundTasks):
        tasks.add_task(ran.append, "dependency")

    @app.get("/", dependencies=[Depends(audit)])
    @public
    async def page(tasks: BackgroundTasks):
        tasks.add_task(ran.append, "endpoint")

    @app.get("/own")
    @public
    async def own():
        return Response("body", background=BackgroundTask(ran.append, "response"))

    for path in "/", "/", "/own", "/own":
        client.get(path)
    assert ran == ["dependency", "endpoint", "dependency", "response"]


def test_a_stored_exception_reaches_each_callers_handler_and_dependencies(app, client, public):
    runs, rolled_back = [], []

    def transaction():
        try:
            yield
        except HTTPException as error:
            rolled_back.append(error.status_code)
            raise

    @app.exception_handler(HTTPException)
    def describe(request, error):
        return JSONResponse([request.headers["x-user"], error.detail], 404, error.headers)

    @app.get("/", dependencies=[Depends(transaction)])
    @public
    async def page():
        runs.append(1)
        raise HTTPException(404, {"missing": "é"}, {"x-reason": "gone"})

    for user in "ann", "bob":
        response = client.get("/", {"x-user": user})
        assert (response.status_code, response.json()) == (404, [user, {"missing": "é"}])
        assert response.headers["x-reason"] == "gone"
    assert (is_hit(response), runs, rolled_back) == (True, [1], [404, 404])


def test_a_cache_is_configured_in_each_lifespan(server, namespace, connect):
    cache = Cache()

    @asynccontextmanager
    async def lifespan(_app):
        cache.configure(redis=server.url, namespace=namespace, redis_timeout=20)
        yield
        await cache.aclose()

    app = FastAPI(lifespan=lifespan)

    @app.get("/{id}")
    @cached_route(cache, public=True, tags=["product:{id}"])
    async def product(id: int):
        return id

    async def live():
        async with app.router.lifespan_context(app):
            return is_hit(await Client(app).request("/7"))

    assert [asyncio.run(live()), asyncio.run(live())] == [False, True]
    connect().invalidate_tags("product:7")
    assert not asyncio.run(live())


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_response_follows_the_cached_functions_that_it_calls(app, client, cache, kind):
    prices = [30]
    price = cache.cached(key="price", tags=["products"])(lambda: prices[-1])

    async def awaited():
        return price()

    app.get("/")(cached_route(cache, public=True)((lambda: price()) if kind == "def" else awaited))
    client.get()
    prices.append(35)
    assert client.get().json() == 30
    with pass_through():
        assert client.get().json() == 35
    assert client.get().json() == 30
    cache.invalidate_tags("products")
    assert client.get().json() == 35


def test_other_code_can_call_the_endpoint(public):
    assert asyncio.run(public(lambda id: id + 1)(id=1)) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "who may share"),
        ({"public": True, "user": id}, "both"),
        ({"public": "no"}, "True or False"),
        ({"user": lambda account: account}, "'account'.*request, id"),
        ({"public": True, "background": "yes"}, "True or False"),
        ({"public": True, "expire": 60}, "unknown option"),
        ({"public": True, "ignore": ["db"]}, "'db'"),
        ({"public": True, "tags": ["{name}"]}, "{name}"),
    ],
)
def test_a_senseless_route_fails_at_start_up(cache, options, message):
    with pytest.raises(InvalidOption, match=message):
        cached_route(cache, **options)(lambda id: id)


@pytest.mark.parametrize("make", [FastAPI, APIRouter])
def test_above_the_route_it_is_refused(public, make):
    router = make()
    with pytest.raises(InvalidOption, match="below @app.get"):

        @public
        @router.get("/")
        def page():
            pass


def test_a_generator_is_refused(public):
    with pytest.raises(InvalidOption, match="stream"):
        public(lambda: (yield))


def test_an_overloaded_route_is_a_503(app, client, connect):
    gate = Gate()
    cache = connect(max_fetches=1, queue_timeout=0.01)
    app.get("/{id}")(cached_route(cache, public=True)(gate.awaited))

    async def ask():
        first = asyncio.create_task(client.request("/1"))
        await until(gate.entered.is_set)
        second = await client.request("/2")
        gate.open()
        return await first, second

    first, second = asyncio.run(ask())
    assert (first.status_code, second.status_code) == (200, 503)
    assert (second.headers["retry-after"], second.headers["cache-control"]) == ("1", "no-store")


def test_a_hung_route_is_a_504(app, client, cache):
    app.get("/")(cached_route(cache, public=True, timeout=0.2)(Gate().awaited))
    assert client.get().status_code == 504


def test_a_hung_thread_frees_its_key_and_keeps_its_dependencies(app, client, cache):
    gate, closed = Gate(), []

    async def session():
        yield
        closed.append(gate.running)

    @app.get("/", dependencies=[Depends(session)])
    @cached_route(cache, public=True, timeout=0.5)
    def page():
        return gate() if gate.runs == 0 else "quick"

    async def ask():
        hung = asyncio.create_task(client.request("/"))
        await until(gate.entered.is_set)
        while (await client.request("/")).status_code != 200:
            pass
        closed.clear()
        assert not hung.done()
        gate.open()
        return await hung

    assert asyncio.run(ask()).status_code == 504
    assert closed == [0]


@pytest.mark.parametrize(("error", "status"), [(Overloaded, 503), (FetchTimeout, 504)])
def test_a_nested_calls_failure_has_the_same_status(app, client, public, error, status):
    def page():
        raise error

    app.get("/cached")(public(page))
    assert client.get("/cached").status_code == status
    other = FastAPI()
    handle_errors(other)
    other.get("/plain")(page)
    assert Client(other).get("/plain").status_code == status
