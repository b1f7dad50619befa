"""`cache_page`, for sync and async views."""

import asyncio
import pickle
from contextlib import nullcontext
from contextvars import Context
from datetime import timedelta
from functools import partial
from itertools import count

import pytest
from asgiref.sync import sync_to_async
from django.core.exceptions import DisallowedHost, PermissionDenied
from django.http import BadHeaderError, Http404, HttpResponse, StreamingHttpResponse
from django.template import engines
from django.template.response import TemplateResponse
from django.test import AsyncClient, Client, RequestFactory
from django.utils import timezone, translation
from django.utils.decorators import method_decorator
from django.views import View
from site_support import burst, route
from support import Gate, in_thread, until

from harness import PATIENCE
from herdgate import InvalidOption
from herdgate.django import cache_page, read_through
from herdgate.testing import advance_clock

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture(params=["sync", "async"])
def serve(request):
    """Routes a public, cached view. By default it answers with the number of its run."""

    def serve(view=None, timeout=60, pattern="", status=200, headers=None, **options):
        runs = count(1)
        view = view or (
            lambda _, **kwargs: HttpResponse(next(runs), status=status, headers=headers)
        )

        async def awaited(*args, **kwargs):
            return await sync_to_async(view)(*args, **kwargs)

        decorate = cache_page(timeout, public=True, **options)
        return route(decorate(view if request.param == "sync" else awaited), pattern)

    return serve


def get(url, **details):
    return Client(raise_request_exception=False).get(url, **details)


def age(seconds):
    advance_clock(seconds, read_through())


def test_a_burst_runs_the_view_and_its_template_once(serve):
    gate, template = Gate(), engines["django"].from_string("{{ slow }}")
    url = serve(lambda request: TemplateResponse(request, template, {"slow": gate}))
    responses = burst([partial(get, url)] * 8, gate)
    assert ({response.text for response in responses}, gate.runs) == ({"value"}, 1)
    assert sum("stored" in response["Cache-Status"] for response in responses) == 1


def test_a_burst_under_asgi_runs_an_async_method_once():
    gate = Gate()

    class Page(View):
        @method_decorator(cache_page(60, public=True))
        async def get(self, request):
            return HttpResponse(await gate.awaited())

    async def main(url):
        requests = asyncio.gather(*(AsyncClient().get(url) for _ in range(8)))
        await until(lambda: read_through().stats().coalesced >= 7)
        gate.open()
        return {response.text for response in await requests}

    assert (asyncio.run(main(route(Page.as_view()))), gate.runs) == ({"value"}, 1)


def test_a_hit_has_the_views_headers_and_the_caches(serve):
    url = serve(headers={"X-Name": "Zoë", "Content-Type": "text/plain; charset=latin-1"})
    first, hit = get(url), get(url)
    assert (hit.text, hit["X-Name"], hit.charset, hit["Content-Length"]) == (
        "1",
        "Zoë",
        "latin-1",
        "1",
    )
    assert (hit["Cache-Control"], hit["Expires"]) == ("max-age=60", first["Expires"])
    assert hit["Cache-Status"].startswith("herdgate; hit") and int(hit["Age"]) >= 0
    assert get(url, headers={"If-None-Match": hit["ETag"]}).status_code == 304
    assert get(url, headers={"If-None-Match": '"other"'}).text == "1"


def test_a_hit_is_like_any_response_and_shares_nothing_with_the_next():
    view = cache_page(60, user=lambda _: "ann")(lambda request: HttpResponse("page"))
    request = RequestFactory().get("/")
    first = view(request)
    first.set_cookie("id", "ann")
    first.write(" of ann")
    first["X-Name"] = "ann"
    second = view(request)
    assert (type(second), vars(second).keys()) == (
        HttpResponse,
        vars(HttpResponse(status=200)).keys(),
    )
    assert (second.text, second.cookies, "x-name" in second) == ("page", {}, False)
    assert ("Cache-Control", "max-age=60, private") in second.items()
    assert pickle.loads(pickle.dumps(second)).headers == second.headers
    with pytest.raises(BadHeaderError):
        second["X-Name"] = "a\nb"


def test_head_reads_but_never_fills_and_post_bypasses(serve):
    url = serve()
    Client().head(url)
    assert (get(url).text, Client().post(url).text) == ("2", "3")
    head = Client().head(url)
    assert ("hit" in head["Cache-Status"], head["Content-Length"]) == (True, "1")


def test_the_key_has_the_whole_url_the_language_and_the_time_zone(serve):
    url = serve()

    def texts():
        senders = [{}, {"secure": True}, {"HTTP_HOST": "other"}, {"data": {"page": 2}}]
        found = [get(url, **sent).text for sent in [*senders, {"HTTP_ACCEPT_LANGUAGE": "de"}]]
        with timezone.override("Asia/Tokyo"):
            return [*found, get(url).text]

    assert texts() == texts() == list("123456")


def test_a_language_and_a_time_zone_count_in_a_context_that_had_none():
    runs = count(1)
    view = cache_page(60, public=True)(lambda request: HttpResponse(next(runs)))

    def text(active):
        with active:
            return view(RequestFactory().get("/")).text

    def texts():
        actives = [nullcontext(), translation.override("de"), timezone.override("Asia/Tokyo")]
        return [Context().run(text, active) for active in actives]

    assert texts() == texts() == list("123")


def test_a_host_that_is_not_allowed_is_refused_and_a_middlewares_own_is_keyed(override):
    override(ALLOWED_HOSTS=["testserver"])
    view = cache_page(60, public=True)(lambda request: HttpResponse(request.META.get("shop")))
    with pytest.raises(DisallowedHost):
        view(RequestFactory().get("/", HTTP_HOST="other"))
    for shop in "ab":
        request = RequestFactory().get("/", shop=shop)
        request.get_host = shop.lower
        assert view(request).text == shop


def test_an_absent_header_differs_from_an_empty_one(serve):
    url, senders = serve(headers={"Vary": "X-Shop"}), [{}, {"X-Shop": ""}, {"X-Shop": "a"}]
    assert [get(url, headers=sent).text for sent in senders * 2] == list("123123")


@pytest.mark.parametrize(
    "outcome",
    [
        *({"headers": {"Cache-Control": word}} for word in ("private", "no-store", "no-cache")),
        {"headers": {"Vary": "*"}},
        {"headers": {"Set-Cookie": "a=1"}},
        {"status": 201},
        {"status": 403},
        {"status": 500},
        {"timeout": 0},
    ],
)
def test_other_outcomes_are_not_stored(serve, outcome):
    url = serve(**outcome)
    first, second = get(url), get(url)
    assert (first.text, second.text, "bypass" in second["Cache-Status"]) == ("1", "2", True)
    assert "Expires" not in second


def test_a_stream_is_not_stored(serve):
    runs = count(1)
    url = serve(lambda request: StreamingHttpResponse([next(runs)]))
    assert [get(url).getvalue() for _ in range(2)] == [b"1", b"2"]


def test_not_found_is_stored_for_the_negative_ttl(serve, use):
    use("memory")
    gate = Gate(Http404())
    gate.open()
    raising, gone = serve(lambda request: gate(), negative_ttl=20), serve(status=410)
    assert [get(url).status_code for url in (raising, gone) * 2] == [404, 410] * 2
    assert (gate.runs, get(gone).text) == (1, "1")
    age(21)
    assert (get(raising).status_code, gate.runs) == (404, 2)


def test_a_failure_is_not_shared_and_waiters_take_over_in_turn(serve):
    gate = Gate(KeyError())
    responses = burst([partial(get, serve(lambda request: gate()))] * 4, gate)
    assert {response.status_code for response in responses} == {500}
    assert (gate.runs, gate.most_running) == (4, 1)


def test_stale_if_error_stands_in_for_failures_but_not_for_refusals(serve, use):
    use("memory")
    gate = Gate(HttpResponse("old"))
    gate.open()
    url = serve(lambda request: gate(), stale_if_error=600)
    get(url)
    age(61)
    gate.outcome = PermissionDenied()
    assert get(url).status_code == 403
    for gate.outcome in (KeyError(), HttpResponse(status=502)):
        assert get(url).text == "old"


def test_overload_is_a_503_and_a_long_wait_a_504(serve, use):
    use("memory", {"max_fetches": 1, "queue_timeout": 0.01})
    gate = Gate()
    url = serve(lambda request: HttpResponse(gate()), wait=0.1)
    leader = in_thread(get, url)
    assert gate.entered.wait(PATIENCE)
    late, shed = get(url), get(serve())
    gate.open()
    assert (late.status_code, shed.status_code, leader.result(PATIENCE).text) == (504, 503, "value")
    assert (shed["Retry-After"], shed["Cache-Control"]) == ("1", "no-store")


def test_tags_come_from_the_url_and_from_what_the_view_reads(serve):
    url, cache, runs = serve(pattern="/<int:id>", tags=["product:{id}"]), read_through(), count()
    assert [get(f"{url}/{id}").text for id in (1, 2)] == ["1", "2"]
    cache.invalidate_tags("product:1")
    assert [get(f"{url}/{id}").text for id in (1, 2)] == ["3", "2"]
    url = serve(lambda _: HttpResponse(cache.get_or_fetch("part", runs.__next__, tags="part")))
    assert get(url).text == "0"
    cache.invalidate_tags("part")
    assert get(url).text == "1"


@pytest.mark.parametrize(
    ("timeout", "seconds"), [("5m", 300), (timedelta(hours=1), 3600), (float("inf"), 31536000)]
)
def test_a_timeout_is_any_duration(serve, timeout, seconds):
    assert get(serve(timeout=timeout))["Cache-Control"] == f"max-age={seconds}"


def test_djangos_own_arguments(serve, use):
    use("memory")
    by_header = serve(timeout=None, headers={"Cache-Control": "max-age=100"})
    urls = [by_header, serve(timeout=None), serve(cache="other", key_prefix="site")]
    assert [get(url).text for url in urls] == ["1", "1", "1"]
    age(101)
    assert [get(url).text for url in urls] == ["2", "1", "1"]
    assert read_through("other").stats().fetches == 1


@pytest.mark.parametrize(
    ("timeout", "options", "named"),
    [
        (60, {}, "who may share"),
        (60, {"public": True, "user": str}, "both"),
        (60, {"public": True, "background": "yes"}, "background"),
        (60, {"public": True, "stal": 1}, "stale"),
        (HttpResponse, {}, "seconds"),
        ("60", {"public": True}, "5m"),
        (60, {"public": True, "ttl": 5}, "first argument"),
        (60, {"public": True, "cache": read_through()}, "alias"),
    ],
)
def test_a_wrong_decorator_fails_at_start_up(timeout, options, named):
    with pytest.raises(InvalidOption, match=named):
        cache_page(timeout, **options)


@pytest.mark.parametrize(
    ("directives", "life"),
    [("max-age=10", 10), ("s-maxage=10", 10), ("max-age=5, s-maxage=20", 20), ("max-age=99", 60)],
)
def test_a_responses_own_shorter_age_bounds_its_life(serve, use, directives, life):
    use("memory", {"jitter": 0})
    url = serve(headers={"Cache-Control": directives})
    get(url)
    age(life / 2)
    assert get(url).text == "1"
    age(life / 2 + 1)
    assert get(url).text == "2"


def test_the_max_age_that_cache_page_adds_does_not_bound_its_life(serve, use):
    use("memory")
    url = serve(timeout=timedelta(days=1000))
    get(url)
    age(timedelta(days=400))
    assert get(url).text == "1"
