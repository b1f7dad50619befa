"""A response is keyed by the headers, cookies and session data that went into it."""

from contextlib import asynccontextmanager
from itertools import count
from typing import Annotated
from uuid import uuid4

import pytest
from asgi import Client, is_hit
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.testclient import TestClient
from starlette.middleware.sessions import SessionMiddleware

from herdgate import Cache, FetchFailed
from herdgate.fastapi import cached_route, handle_errors
from herdgate.testing import advance_clock

SENDERS = [{}, {"x-name": "ann"}, {"x-name": "bob"}]


def hand_on(request: Request):
    return request


def showing(cache, read, dependencies=(), **options):
    """Makes a site that answers with what it read, and with the number of its run."""
    app, runs = FastAPI(), count(1)

    @app.get("/", dependencies=dependencies)
    @cached_route(cache, ignore=["request"], **{"public": "user" not in options, **options})
    def page(request: Annotated[Request, Depends(hand_on)]):
        return f"{read(request) or ''}{next(runs)}"

    return Client(app)


def texts(site, senders):
    return [site.get("/", sent).json() for sent in senders]


@pytest.mark.parametrize(
    "read",
    [
        lambda request: request.headers.get("X-Name"),
        lambda request: "x-name" in request.headers and request.headers["x-name"],
        lambda request: "".join(request.headers.getlist("x-name")),
    ],
)
def test_a_header_that_is_read_keys_the_response_and_no_other_does(cache, read):
    site, others = showing(cache, read), [{**sent, "x-other": "1"} for sent in SENDERS]
    assert texts(site, SENDERS + others) == ["1", "ann2", "bob3"] * 2
    assert site.get().headers["vary"] == "x-name"


@pytest.mark.parametrize(
    "read",
    [
        lambda request: dict(request.headers).get("x-name"),
        lambda request: request.headers.mutablecopy().get("x-name"),
        lambda request: dict(request.headers.raw).get(b"x-name", b"").decode(),
        lambda request: dict(request.scope["headers"]).get(b"x-name", b"").decode(),
        lambda request: Request(request.scope).headers.get("x-name"),
    ],
)
def test_going_through_all_headers_keys_the_response_by_all_but_tracing(cache, read):
    traced = [{**sent, "traceparent": "1"} for sent in SENDERS]
    assert texts(showing(cache, read), SENDERS + traced) == ["1", "ann2", "bob3"] * 2


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (lambda request: request.cookies.get("name"), ["1", "ann2", "bob3", "ann2"]),
        (lambda request: "".join(request.cookies.values()), ["1", "ann2", "bob3", "annx4"]),
    ],
)
def test_cookies_key_the_response(cache, read, expected):
    cookies = [{"cookie": text} for text in ("name=ann", "name=bob", "name=ann; a=x")]
    assert texts(showing(cache, read), [{}, *cookies]) == expected


def test_headers_that_a_dependency_hands_on_count(cache):
    app = FastAPI()

    def headers_of(request: Request):
        return request.headers

    @app.get("/")
    @cached_route(cache, public=True, ignore=["headers"])
    async def page(headers: Annotated[object, Depends(headers_of)]):
        return headers.get("x-name")

    assert texts(Client(app), SENDERS) == [None, "ann", "bob"]


def test_urls_ignored_headers_and_a_dependencys_own_reads_do_not_count(cache):
    def sign_in(request: Request):
        assert dict(request.headers)

    def read(request):
        assert request.url == request.url_for("page") != request.headers.get("x-name")

    site = showing(cache, read, [Depends(sign_in)], ignore_headers=["X-Name"])
    assert texts(site, SENDERS) == ["1"] * 3


@pytest.mark.parametrize("read", [lambda it: it.client.host, lambda it: it.scope.get("user")])
def test_a_public_response_that_reads_who_is_calling_is_not_stored(cache, read):
    site = showing(cache, read)
    assert [is_hit(site.get()) for _ in range(2)] == [False, False]


def with_sessions(site, before=None):
    """Returns the headers of a guest without a session, and of two with a basket each."""

    @site.app.get("/add")
    def add(request: Request, basket: str):
        request.session["basket"] = basket

    @site.app.middleware("http")
    async def prepare(request, call_next):
        request.state.basket = before and before(request)
        return await call_next(request)

    site.app.add_middleware(SessionMiddleware, secret_key="secret")
    cookies = [site.get(f"/add?basket={each}").headers["set-cookie"] for each in ("lamp", "rug")]
    return [{}, *({"cookie": cookie.partition(";")[0]} for cookie in cookies)]


BASKETS = [
    lambda request: request.session.get("basket"),
    lambda request: request.scope["session"].get("basket"),
    lambda request: dict(request.session).get("basket"),
]


@pytest.mark.parametrize("basket", BASKETS)
@pytest.mark.parametrize("reader", ["endpoint", "dependency", "middleware"])
def test_under_user_what_is_read_from_a_session_stays_in_it(cache, basket, reader):
    def prepare(request: Request):
        request.state.basket = basket(request)

    read = basket if reader == "endpoint" else lambda request: request.state.basket
    dependencies = [Depends(prepare)] if reader == "dependency" else []
    site = showing(cache, read, dependencies, user=lambda: "guest")
    guests = with_sessions(site, basket if reader == "middleware" else None)
    assert texts(site, guests * 2) == ["1", "lamp2", "rug3"] * 2


def test_what_middleware_took_out_of_a_session_is_not_stored(cache):
    site = showing(cache, lambda request: request.state.basket, user=lambda: "guest")
    guests = with_sessions(site, lambda request: request.session.pop("basket", None))
    assert texts(site, guests[::-1]) == ["rug1", "lamp2", "3"]


def test_a_session_that_nothing_but_user_reads_does_not_confine_a_response(cache):
    site = showing(cache, lambda _: "", user=lambda request: request.session.get("basket") and "a")
    assert texts(site, with_sessions(site)[1:]) == ["1", "1"]


@pytest.mark.parametrize("setter", ["endpoint", "dependency"])
@pytest.mark.parametrize(
    ("directives", "life"), [("max-age=10", 10), ("max-age=5, s-maxage=20", 20), ("max-age=99", 60)]
)
def test_a_responses_own_shorter_age_bounds_its_life(cache, setter, directives, life):
    def limit(response: Response):
        response.headers["cache-control"] = directives

    app = FastAPI()
    cached = cached_route(cache, public=True, ttl=60, jitter=0)
    if setter == "endpoint":
        app.get("/")(cached(limit))
    else:
        app.get("/", dependencies=[Depends(limit)])(cached(lambda: None))
    Client(app).get()
    advance_clock(life / 2, cache)
    assert is_hit(Client(app).get())
    advance_clock(life / 2 + 1, cache)
    assert not is_hit(Client(app).get())


def test_a_public_response_is_kept_apart_by_what_middleware_found_in_the_session(cache):
    site = showing(cache, lambda request: request.state.basket)
    assert texts(site, with_sessions(site, BASKETS[0]) * 2) == ["1", "lamp2", "rug3"] * 2


def test_a_dependency_may_sign_in_by_the_session_for_a_public_response(cache):
    def sign_in(request: Request):
        request.session.get("basket")

    site = showing(cache, lambda _: "", [Depends(sign_in)])
    assert texts(site, with_sessions(site)) == ["1"] * 3


class Tenant:
    def __init__(self, name):
        self.name = name


def finds_tenant(request: Request):
    if name := request.headers.get("x-name"):
        request.state.tenant = request.scope["tenant"] = request.tenant = name
        request.state.account = Tenant(name)


@pytest.mark.parametrize("options", [{}, {"user": lambda: "ann"}])
@pytest.mark.parametrize(
    "read",
    [
        lambda request: getattr(request.state, "tenant", None),
        lambda request: request.scope["state"].get("tenant"),
        lambda request: request.scope.get("tenant"),
        lambda request: getattr(request, "tenant", None),
    ],
)
def test_what_was_put_on_the_request_keys_the_response(cache, read, options):
    site = showing(cache, read, [Depends(finds_tenant)], **options)
    assert texts(site, SENDERS * 2) == ["1", "ann2", "bob3"] * 2
    assert site.get("/", SENDERS[1]).headers["cache-control"] == "private"


@pytest.mark.parametrize(
    ("ignored", "expected"),
    [((), ["ann1", "bob2", "ann3"]), (["state.account"], ["ann1", "bob2", "ann1"])],
)
def test_state_that_cannot_be_a_key_is_private_unless_ignored(cache, caplog, ignored, expected):
    options = {"user": lambda request: request.state.account.name, "ignore_attributes": ignored}
    site = showing(cache, lambda it: it.state.account.name, [Depends(finds_tenant)], **options)
    assert texts(site, [SENDERS[1], SENDERS[2], SENDERS[1]]) == expected
    assert ("ignore_attributes=['state.account']" in caplog.text) == (not ignored)


def test_a_middlewares_state_and_the_address_count_but_the_lifespans_state_does_not(cache):
    @asynccontextmanager
    async def lifespan(app):
        yield {"pool": Tenant("pool")}

    app, runs = FastAPI(lifespan=lifespan), count(1)

    @app.middleware("http")
    async def find_tenant(request, respond):
        request.state.tenant = request.headers["x-name"]
        return await respond(request)

    @app.get("/")
    @cached_route(cache, user=lambda: "ann")
    def page(request: Request):
        return (
            f"{request.state.pool.name} {request.state.tenant} {request.client.host} {next(runs)}"
        )

    for port in 1, 2:
        for run, (name, host) in enumerate([("a", "::1"), ("b", "::1"), ("a", "::2")], 1):
            with TestClient(app, client=(host, port)) as client:
                assert (
                    client.get("/", headers={"x-name": name}).json() == f"pool {name} {host} {run}"
                )


def test_ignored_query_parameters_do_not_count(cache):
    site = showing(cache, lambda request: "", ignore_query=["utm_*"])
    urls = ["/?utm_source=a", "/", "/?page=2&utm_term=b", "/?page=2"]
    assert [site.get(url).json() for url in urls] == ["1", "1", "2", "2"]


@pytest.mark.parametrize(("raised", "status"), [(403, 403), (404, 404), (502, 200)])
def test_no_stale_value_hides_a_dependencys_refusal(raised, status):
    cache, outcomes = Cache(redis="memory://", namespace=uuid4().hex), [HTTPException(raised), None]

    @cache.cached(key="check", ttl=60, stale_if_error="1h")
    def check():
        if error := outcomes.pop():
            raise error
        return True

    site = showing(cache, lambda request: "", [Depends(lambda: check() and None)])
    site.get()
    advance_clock(120, cache)
    assert site.get().status_code == status


def test_fetch_failed_is_a_503_in_an_endpoint_and_in_a_dependency(cache):
    def fail():
        raise FetchFailed("in another process")

    app = FastAPI()
    handle_errors(app)
    app.get("/endpoint")(cached_route(cache, public=True)(fail))
    app.get("/dependency", dependencies=[Depends(fail)])(lambda: None)
    assert [Client(app).get(url).status_code for url in ("/endpoint", "/dependency")] == [503] * 2
