"""Which callers share a response, on cold URLs and under concurrency."""

from http import HTTPStatus
from itertools import count
from typing import Annotated

import pytest
from asgi import Client, is_hit
from fastapi import Cookie, Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from starlette.middleware.sessions import SessionMiddleware
from support import Gate

from herdgate.fastapi import cached_route
from herdgate.testing import advance_clock

CREDENTIALS = [("cookie", "session={}"), ("authorization", "Bearer {}"), ("x-api-key", "{}")]


class Site(Client):
    """An application whose routes wait at a gate."""

    def __init__(self, cache):
        super().__init__(FastAPI())
        self.cache, self.gate = cache, Gate()

    def route(self, dependencies=(), **options):
        cached = cached_route(self.cache, **(options or {"public": True}))
        methods = ["GET", "HEAD", "POST"]
        add = self.app.api_route("/{rest:path}", methods=methods, dependencies=dependencies)
        return lambda function: add(cached(function))

    def crowd(self, headers):
        def is_gathered():
            return self.gate.runs + self.cache.stats().coalesced >= len(headers)

        return self.burst(self.gate, is_gathered, headers)


@pytest.fixture
def site(connect):
    return Site(connect())


def callers(name, pattern):
    return [{name: pattern.format(f"user{number % 4}")} for number in range(12)]


def assert_each_got_its_own(site, headers):
    for responses in site.crowd(headers), [site.get("/", each) for each in headers]:
        assert [[response.json()] for response in responses] == [[*h.values()] for h in headers]


def test_a_burst_runs_the_endpoint_once_and_another_process_hits(site, connect):
    other = Site(connect())
    for each in site, other:
        each.route()(site.gate.awaited)
    assert {response.json() for response in site.crowd([{}] * 20)} == {"value"}
    assert is_hit(other.get())
    assert site.gate.runs == 1


@pytest.mark.parametrize(("name", "pattern"), CREDENTIALS)
@pytest.mark.parametrize("way", ["user", "argument", "vary", "vary of a dependency"])
def test_users_share_with_themselves_only(site, name, pattern, way):
    def credential(request: Request, response: Response):
        if way == "vary of a dependency":
            response.headers["vary"] = name
        return request.headers[name]

    options = {
        "user": {"user": lambda who: who, "ignore": ["who"]},
        "argument": {"public": True},
    }.get(way, {"public": True, "ignore": ["who"]})

    @site.route(**options)
    async def page(who: Annotated[str, Depends(credential)], response: Response):
        await site.gate.awaited()
        if way == "vary":
            response.headers["vary"] = name
        return who

    assert_each_got_its_own(site, callers(name, pattern))
    assert site.gate.runs == 4


def test_header_and_cookie_parameters_are_keyed(site):
    @site.route()
    def page(x_key: Annotated[str | None, Header()] = None, id: Annotated[str, Cookie()] = ""):
        return [x_key, id]

    sent = [{}, {"x-key": ""}, {"x-key": "a"}, {"cookie": "id=a"}]
    expected = [[None, ""], ["", ""], ["a", ""], [None, "a"]]
    assert [site.get("/", headers).json() for headers in sent * 2] == expected * 2


def test_a_request_without_a_user_bypasses_and_a_users_page_is_private_to_proxies(site):
    async def user(request):
        return request.headers.get("x-user")

    numbers = count()
    site.route(user=user)(lambda: next(numbers))
    sent = [{}, {}, {"x-user": ""}, {"x-user": "ann"}, {"x-user": "ann"}]
    responses = [site.get("/", headers) for headers in sent]
    assert [response.json() for response in responses] == [0, 1, 2, 3, 3]
    assert responses[0].headers["cache-status"] == "herdgate; fwd=bypass"
    assert responses[-1].headers["cache-control"] == "private"


def raised(error):
    raise error


class Missing(HTTPException):
    def __init__(self, what, hint=None):
        super().__init__(404, f"no {what}")
        self.hint = hint


PRIVATE = {
    "cookie": lambda who, response: response.set_cookie("id", "1") or who,
    "private": lambda who, _: Response(who, headers={"cache-control": "private"}),
    "no-store": lambda who, _: Response(who, headers={"cache-control": "no-store"}),
    "no-cache": lambda who, _: Response(who, headers={"cache-control": "no-cache"}),
    "vary": lambda who, _: Response(who, headers={"vary": "*"}),
    "stream": lambda who, _: StreamingResponse(iter([who])),
    "redirect": lambda who, _: Response(who, 302),
    "forbidden": lambda who, _: raised(HTTPException(403, who)),
    "exception with an object": lambda who, _: raised(Missing(who, object())),
    "exception with an enum": lambda who, _: raised(Missing(who, HTTPStatus.GONE)),
}


@pytest.mark.parametrize("kind", PRIVATE)
def test_a_private_outcome_reaches_nobody_else(site, kind):
    @site.route()
    async def page(request: Request, response: Response):
        await site.gate.awaited()
        return PRIVATE[kind](request.headers["x-user"], response)

    names = [f"user{number}" for number in range(6)]
    responses = site.crowd([{"x-user": name} for name in names])
    assert all(name in response.text for name, response in zip(names, responses, strict=True))
    assert "later" in site.get("/", {"x-user": "later"}).text


@pytest.mark.parametrize(("directive", "is_stored"), [("no-store", False), ("max-age=5", True)])
def test_a_dependencys_cache_control_can_forbid_storing_and_stays_its_callers(
    site, directive, is_stored
):
    def limit(request: Request, response: Response):
        if "x-limit" in request.headers:
            response.headers["cache-control"] = directive

    site.route([Depends(limit)])(lambda: "page")
    assert site.get("/", {"x-limit": ""}).headers["cache-control"] == directive
    later = site.get()
    assert (is_hit(later), "cache-control" in later.headers) == (is_stored, False)


def test_a_public_route_that_uses_the_session_is_not_stored(site):
    site.app.add_middleware(SessionMiddleware, secret_key="secret")

    @site.route()
    async def page(request: Request):
        return request.session.setdefault("name", request.headers.get("x-user"))

    ann = site.get("/", {"x-user": "ann"}).headers["set-cookie"].partition(";")[0]
    assert site.get("/", {"cookie": ann}).json() == "ann"
    assert site.get("/", {"x-user": "bob"}).json() == "bob"


FAILURES = {
    "returned": lambda who: Response(who, 502),
    "raised": lambda who: raised(HTTPException(502, who)),
    "exception": lambda who: raised(LookupError(who)),
}


@pytest.mark.parametrize("kind", FAILURES)
def test_a_failure_is_never_shared_and_waiters_take_over_in_turn(site, kind):
    site.app.add_exception_handler(LookupError, lambda _, error: Response(str(error), 502))

    @site.route()
    async def page(request: Request):
        await site.gate.awaited()
        return FAILURES[kind](request.headers["x-user"])

    names = [f"user{number}" for number in range(5)]
    responses = site.crowd([{"x-user": name} for name in names])
    for name, response in zip(names, responses, strict=True):
        assert (response.status_code, name in response.text) == (502, True)
    assert (site.gate.runs, site.gate.most_running) == (5, 1)


@pytest.mark.parametrize("kind", FAILURES)
def test_stale_if_error_covers_a_failure_but_only_with_the_callers_own_page(cache, kind):
    site = Site(cache)

    @site.route(public=True, ttl=10, stale_if_error=100, ignore_headers=["x-fail"])
    async def page(request: Request):
        if "x-fail" in request.headers:
            return FAILURES[kind]("failed")
        return Response("ann's", headers={"vary": "x-user"})

    site.get("/", {"x-user": "ann"})
    advance_clock(20, cache)
    assert site.get("/", {"x-user": "bob", "x-fail": ""}).status_code >= 500
    assert site.get("/", {"x-user": "ann", "x-fail": ""}).text == "ann's"


@pytest.mark.parametrize("status", [404, 410])
@pytest.mark.parametrize("how", [lambda s: Response("", s), lambda s: raised(HTTPException(s))])
def test_not_found_is_stored_for_negative_ttl(cache, status, how):
    site = Site(cache)
    site.route(public=True, ttl=1000, negative_ttl=100)(lambda: how(status))
    responses = [site.get(), site.get(), site.get(method="HEAD")]
    advance_clock(101, cache)
    responses.append(site.get())
    assert {response.status_code for response in responses} == {status}
    assert [is_hit(response) for response in responses] == [False, True, True, False]


def test_a_subclass_of_http_exception_is_stored_and_built_only_where_it_was_raised(
    site, monkeypatch
):
    def describe(_request, error):
        return Response(repr((error.args, error.detail, error.hint)), error.status_code)

    site.app.add_exception_handler(Missing, describe)

    @site.route()
    async def page():
        raise Missing("lamp", [await site.gate.awaited()])

    expected = {(404, "(('lamp', ['value']), 'no lamp', ['value'])")}
    assert {(each.status_code, each.text) for each in site.crowd([{}] * 5)} == expected
    assert site.gate.runs == 1
    # As in another process, which finds the entry.
    monkeypatch.setattr("herdgate.fastapi._exceptions._classes", {})
    assert {(each.status_code, each.text) for each in [site.get(), site.get()]} == expected
    assert site.gate.runs == 2


def test_the_key_holds_scheme_host_path_query_and_vary_values(site):
    numbers = count()
    site.route()(lambda: Response(str(next(numbers)), headers={"vary": "x-a"}))
    urls = ["/", "https://shop/", "http://other/", "/a", "/?a", "/?a=1"]
    sent = [*((url, {}) for url in urls), ("/", {"x-a": ""}), ("/", {"x-a": "1"})]
    assert [site.get(*each).json() for each in sent * 2] == [*range(len(sent))] * 2


def test_if_none_match_is_answered_for_each_caller(site):
    site.gate.open()
    site.route()(site.gate.awaited)
    etag = site.get("/other").headers["etag"]
    site.gate.opened.clear()
    responses = site.crowd([{"if-none-match": etag}, {}, {"if-none-match": '"old"'}, {}])
    answers = [(response.status_code, response.text) for response in responses]
    assert answers == [(304, ""), *[(200, '"value"')] * 3]
    assert all(r.headers["etag"] == etag and "age" in r.headers for r in responses)


def test_head_never_fills_and_post_bypasses(site):
    numbers = count()
    site.route()(lambda: next(numbers))
    methods = ["HEAD", "GET", "HEAD", "POST", "GET"]
    responses = [site.get(method=method) for method in methods]
    assert [response.text for response in responses] == ["", "1", "", "2", "1"]
    assert [is_hit(response) for response in responses] == [False, False, True, False, True]
