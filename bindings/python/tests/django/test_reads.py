"""A page is keyed by the headers, cookies and session data that went into it."""

from itertools import count

import pytest
from asgiref.sync import async_to_sync
from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.contrib.auth.models import User
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpResponse
from django.template import engines
from django.test import AsyncClient, Client, RequestFactory
from django.utils.functional import SimpleLazyObject
from rest_framework.decorators import api_view, permission_classes
from rest_framework.permissions import AllowAny
from rest_framework.response import Response
from site_support import route

from herdgate import InvalidOption
from herdgate.django import cache_page
from herdgate.django._pages.requests import middleware_reads, watch_middleware

pytestmark = pytest.mark.usefixtures("backend")

public = cache_page(60, public=True)
everybody = cache_page(60, user=lambda request: request.user.pk or "guest")


def showing(read):
    """Makes a view that answers with what it read, and with the number of its run."""
    runs = count(1)
    return lambda request: HttpResponse(f"{read(request) or ''}{next(runs)}")


def texts(url, senders):
    return [Client().get(url, headers=sent).text for sent in senders]


def in_template(source):
    return lambda request: engines["django"].from_string(source).render({"request": request})


def looks_early(get_response):
    def middleware(request):
        assert None not in (request.headers, request.COOKIES, request.accepts("text/html"))
        return get_response(request)

    return middleware


@pytest.fixture(params=["first in the view", "built before the view"])
def built(request, override):
    if request.param == "built before the view":
        override(MIDDLEWARE=[*settings.MIDDLEWARE, f"{__name__}.looks_early"])


@pytest.mark.parametrize(
    "read",
    [
        lambda request: request.headers.get("X-Name"),
        lambda request: "x_name" in request.headers and request.headers["x_name"],
        lambda request: request.META.get("HTTP_X_NAME"),
        lambda request: request.environ.get("HTTP_X_NAME"),
        in_template("{{ request.headers.x_name }}"),
        in_template("{{ request.META.HTTP_X_NAME }}"),
    ],
)
def test_a_header_that_is_read_keys_the_page_and_no_other_does(built, read):
    url, senders = route(public(showing(read))), [{}, {"X-Name": "ann"}, {"X-Name": "bob"}]
    others = [{**sent, "X-Other": "1"} for sent in senders]
    assert texts(url, senders + others) == ["1", "ann2", "bob3"] * 2
    assert "x-name" in Client().get(url)["Vary"]


@pytest.mark.parametrize(
    "read",
    [
        lambda request: dict(request.headers).get("X-Name"),
        lambda request: dict(request.META.items()).get("HTTP_X_NAME"),
    ],
)
def test_going_through_all_headers_keys_the_page_by_all_but_tracing(built, read):
    url, senders = route(public(showing(read))), [{}, {"X-Name": "ann"}, {"X-Name": "bob"}]
    traced = [{**sent, "Traceparent": "1"} for sent in senders]
    assert texts(url, senders + traced) == ["1", "ann2", "bob3"] * 2


def test_one_cookie_keys_the_page_and_so_do_all(built):
    one = route(public(showing(lambda request: request.COOKIES.get("name"))))
    every = route(public(showing(lambda request: "".join(request.COOKIES.values()))))
    senders = [{"Cookie": text} for text in ("", "name=ann", "name=bob", "name=ann; a=x", "a=x")]
    assert texts(one, senders) == ["1", "ann2", "bob3", "ann2", "1"]
    assert texts(every, senders) == ["1", "ann2", "bob3", "annx4", "x5"]


def test_a_helper_that_reads_a_header_counts(built):
    url = route(public(showing(lambda request: request.accepts("text/html") and "html")))
    senders = [{"Accept": "text/html"}, {"Accept": "text/csv"}]
    assert texts(url, senders * 2) == ["html1", "2"] * 2


def test_rest_frameworks_request_counts():
    url = route(api_view()(public(lambda request: Response(request.headers["X-Name"]))))
    assert texts(url, [{"X-Name": "ann"}, {"X-Name": "bob"}]) == ['"ann"', '"bob"']


@pytest.mark.parametrize(
    "read",
    [
        lambda request: request.headers["X-Name"],
        lambda request: dict(request.scope["headers"])[b"x-name"],
    ],
)
def test_an_async_view_under_asgi_counts(read):
    async def view(request):
        return HttpResponse(read(request))

    url, get = route(public(view)), async_to_sync(AsyncClient().get)
    responses = [get(url, headers={"X-Name": name}) for name in ("ann", "bob", "ann")]
    assert [response.text for response in responses] == ["ann", "bob", "ann"]
    assert "hit" in responses[2]["Cache-Status"]


def test_an_outer_page_is_keyed_by_what_an_inner_one_read():
    inner = public(showing(lambda request: request.headers.get("X-Name")))
    inner(RequestFactory().get(url := route(public(lambda it: HttpResponse(inner(it).content)))))
    assert texts(url, [{}, {"X-Name": "ann"}, {"X-Other": "1"}]) == ["1", "ann2", "1"]


def test_djangos_own_reads_do_not_count(override):
    override(USE_X_FORWARDED_HOST=True, SECURE_PROXY_SSL_HEADER=("HTTP_X_PROTO", "https"))
    view = public(showing(lambda it: it.build_absolute_uri() and it.headers is None))
    responses = [view(RequestFactory().get("/", headers={"X-Other": each})) for each in "ab"]
    assert [(each.text, each.get("Vary")) for each in responses] == [("1", None)] * 2


def test_the_request_is_left_as_it_was_with_the_views_changes():
    request = RequestFactory().get("/", gone=1)
    variables = request.META
    public(showing(lambda it: it.META.update(added=it.META.pop("gone"))))(request)
    assert request.META is request.environ is variables
    assert ("gone" in variables, variables["added"], type(request.COOKIES)) == (False, 1, dict)


def test_ignored_headers_do_not_count():
    view = showing(lambda it: it.headers["X-Log"] != it.headers["X-Request-Id"])
    url = route(cache_page(60, public=True, ignore_headers=["X-Log"])(view))
    assert texts(url, [{"X-Log": each, "X-Request-Id": each} for each in "ab"]) == ["1", "1"]
    for wrong in ["X-A, X-B"], [1], None:
        with pytest.raises(InvalidOption, match="ignore"):
            cache_page(60, public=True, ignore_headers=wrong)


@pytest.mark.parametrize("variables", [lambda it: it.META, lambda it: it.META.copy()])
def test_a_public_page_that_reads_its_clients_address_is_not_stored(variables):
    url = route(public(showing(lambda request: variables(request)["REMOTE_ADDR"])))
    assert [Client().get(url, REMOTE_ADDR=each).text for each in "ab"] == ["a1", "b2"]


def test_a_header_that_differs_from_the_keys_is_not_stored():
    view = public(showing(lambda request: request.headers.get("X-Name")))
    stripped = RequestFactory().get("/", headers={"X-Name": "eve"})
    assert stripped.headers["X-Name"] == stripped.META.pop("HTTP_X_NAME")
    assert [view(each).text for each in (stripped, RequestFactory().get("/"))] == ["eve1", "2"]


def reads_basket(get_response):
    def middleware(request):
        request.basket = request.session.get("basket")
        return get_response(request)

    return middleware


def copies_session(get_response):
    def middleware(request):
        request.basket = dict(request.session.items()).get("basket")
        return get_response(request)

    return middleware


def takes_basket(get_response):
    def middleware(request):
        request.basket = request.session.pop("basket", None)
        return get_response(request)

    return middleware


def visitor(**data):
    client = Client()
    client.get(route(lambda request: request.session.update(data) or HttpResponse()))
    return client


@pytest.mark.parametrize("engine", ["cache", "signed_cookies"])
@pytest.mark.parametrize("middleware", ["reads_basket", "copies_session", "takes_basket"])
@pytest.mark.parametrize("decorate", [public, everybody])
@pytest.mark.parametrize("order", [1, -1])
def test_what_middleware_found_in_a_session_stays_in_it(
    override, engine, middleware, decorate, order
):
    override(
        SESSION_ENGINE=f"django.contrib.sessions.backends.{engine}",
        MIDDLEWARE=[*settings.MIDDLEWARE, f"{__name__}.{middleware}"],
    )
    url = route(decorate(lambda request: HttpResponse(request.basket or "empty")))
    guests = {"empty": Client(), "lamp": visitor(basket="lamp"), "rug": visitor(basket="rug")}
    baskets = list(guests)[::order]
    assert [guests[basket].get(url).text for basket in baskets] == baskets


def test_such_a_page_is_cached_for_its_session(override):
    override(MIDDLEWARE=[*settings.MIDDLEWARE, f"{__name__}.reads_basket"])
    url = route(everybody(showing(lambda request: request.basket)))
    guests = [visitor(basket="lamp"), visitor(basket="lamp"), Client(), Client()]
    assert [guest.get(url).text for guest in guests * 2] == ["lamp1", "lamp2", "3", "3"] * 2


def test_the_login_and_what_user_reads_do_not_confine_a_page(db):
    members = cache_page(60, user=lambda request: request.session["team"])
    url = route(login_required(members(showing(lambda request: ""))))
    clients = [visitor(team="red", basket=name) for name in "ab"]
    for client, name in zip(clients, "ab", strict=True):
        client.force_login(User.objects.create(username=name))
    assert [client.get(url).text for client in clients] == ["1", "1"]


def test_a_session_from_a_header_is_not_shared():
    view = cache_page(60, user=lambda _: "guest")(showing(lambda it: it.session["basket"]))
    for run, basket in enumerate(["lamp", "rug"], 1):
        request = RequestFactory().get("/")
        request.session = visitor(basket=basket).session
        assert view(request).text == f"{basket}{run}"


class Opaque:
    def __init__(self, name):
        self.name = name

    def __str__(self):
        return self.name


FORMS = {
    "text": str,
    "object": Opaque,
    "lazy": lambda name: SimpleLazyObject(lambda: name),
    "model": lambda name: User(pk=1, username=name),
}


def finds_tenant(get_response):
    def middleware(request):
        if name := request.headers.get("X-Tenant"):
            request.tenant = FORMS[request.GET.get("form", "text")](name)
            request.META["TENANT"] = name
        return get_response(request)

    return middleware


@pytest.mark.parametrize("decorate", [public, everybody, cache_page(60, guests=True)])
@pytest.mark.parametrize("form", FORMS)
def test_an_attribute_that_middleware_set_keys_the_page(override, decorate, form):
    override(MIDDLEWARE=[*settings.MIDDLEWARE, f"{__name__}.finds_tenant"])
    url = route(decorate(showing(lambda it: str(getattr(it, "tenant", ""))))) + f"?form={form}"
    watch_middleware(RequestFactory().get(url))
    senders = [{}, {"X-Tenant": "a"}, {"X-Tenant": "b"}]
    others = [{**sent, "User-Agent": "other", "Cookie": "_ga=1"} for sent in senders]
    assert texts(url, senders + others) == ["1", "a2", "b3"] * 2
    assert "private" in Client().get(url, headers=senders[1])["Cache-Control"]


def test_middleware_is_watched_once_a_page_needs_that(override, monkeypatch):
    override(MIDDLEWARE=[*settings.MIDDLEWARE, f"{__name__}.finds_tenant"])
    Client().get(route(lambda request: HttpResponse()))
    monkeypatch.setattr("herdgate.django._pages.requests._watches_middleware", False)
    url = route(public(showing(lambda request: request.tenant.name))) + "?form=object"
    assert texts(url, [{"X-Tenant": name} for name in "abaab"]) == ["a1", "b2", "a3", "a3", "b2"]


@pytest.mark.parametrize(
    "view",
    [
        lambda: public(showing(lambda request: request.META["TENANT"])),
        lambda: around(public(showing(lambda request: request.tenant))),
        lambda: with_tenant(showing(lambda request: "")),
    ],
    ids=["variable", "inner view", "argument"],
)
def test_other_ways_to_hand_on_a_tenant_keep_tenants_apart(override, view):
    override(MIDDLEWARE=[*settings.MIDDLEWARE, f"{__name__}.finds_tenant"])
    senders = [{"X-Tenant": name} for name in "abab"]
    assert texts(route(view()), senders) == ["a1", "b2"] * 2


def around(inner):
    return public(lambda request: HttpResponse(inner(request).text))


def with_tenant(show):
    view = public(lambda request, name: HttpResponse(name + show(request).text))
    return lambda request: view(request, request.tenant)


def test_an_attribute_that_a_permission_set_keys_the_page():
    class FindsTenant(AllowAny):
        def has_permission(self, request, view):
            request.tenant = request.headers["X-Tenant"]
            return True

    view = api_view()(permission_classes([FindsTenant])(public(showing(lambda it: it.tenant))))
    assert texts(route(view), [{"X-Tenant": name} for name in "abab"]) == ["a1", "b2"] * 2


def test_a_page_is_keyed_by_an_attribute_as_the_view_found_it():
    def read(request):
        request.seen = getattr(request, "seen", "")
        request.steps.append("view")

    view = public(showing(read))
    for _ in range(2):
        request = RequestFactory().get("/")
        request.steps = []
        assert view(request).text == "1"
        assert type(request) is WSGIRequest


@pytest.mark.parametrize(("ignored", "expected"), [((), "12"), (["log"], "11")])
def test_an_attribute_that_nothing_explains_is_private_unless_ignored(ignored, expected):
    view = cache_page(60, public=True, ignore_attributes=ignored)(showing(lambda it: not it.log))
    for text in expected:
        request = RequestFactory().get("/")
        request.log = Opaque("log")
        assert view(request).text == text


@pytest.mark.parametrize("is_debug", [False, True])
@pytest.mark.parametrize("variables", [lambda it: it.META, lambda it: dict(it.META.items())])
def test_a_users_page_is_keyed_by_the_address_that_it_read(override, variables, is_debug):
    override(DEBUG=is_debug)
    url = route(everybody(showing(lambda request: variables(request)["REMOTE_ADDR"])))
    assert [Client().get(url, REMOTE_ADDR=each).text for each in "abab"] == ["a1", "b2"] * 2


def test_a_page_that_reads_the_session_is_not_keyed_by_other_cookies():
    url, client = route(everybody(showing(lambda it: it.session["basket"]))), visitor(basket="rug")
    for analytics in "ab":
        client.cookies["_ga"] = analytics
        assert client.get(url).text == "rug1"


def test_ignored_query_parameters_do_not_count():
    url = route(cache_page(60, public=True, ignore_query=["utm_*"])(showing(lambda _: "")))
    queries = ["?utm_source=a", "", "?page=2&utm_term=b", "?page=2"]
    assert [Client().get(url + query).text for query in queries] == ["1", "1", "2", "2"]


def test_middleware_is_watched_only_at_the_paths_whose_pages_need_that():
    def notes_watch(request):
        return HttpResponse(str(middleware_reads(request) is not None), status=201)

    guests, other = route(cache_page(60, guests=True)(notes_watch)), route(public(notes_watch))
    assert [Client().get(url).text for url in (guests, other) * 2] == ["True"] * 3 + ["False"]


def test_a_middleware_may_rewrite_headers_while_it_is_watched(override):
    override(MIDDLEWARE=[f"{__name__}.rewrites", *settings.MIDDLEWARE])
    view = showing(lambda it: it.COOKIES["name"] + it.headers["X-Name"])
    assert (
        texts(route(cache_page(60, guests=True)(view)), [{"Cookie": "name=eve"}] * 2)
        == ["annbob1"] * 2
    )


def rewrites(get_response):
    def middleware(request):
        request.META.update(HTTP_COOKIE="name=ann", HTTP_X_NAME="bob")
        return get_response(request)

    return middleware
