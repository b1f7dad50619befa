"""Guests share a page, and each gets their own CSRF token in it."""

import re
from functools import partial
from itertools import count

import pytest
from asgiref.sync import async_to_sync
from django.conf import settings
from django.contrib import messages
from django.contrib.auth.models import User
from django.http import HttpResponse
from django.middleware.csrf import get_token
from django.template import engines
from django.template.response import TemplateResponse
from django.test import AsyncClient, Client
from django.utils.deprecation import MiddlewareMixin
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_protect
from django.views.decorators.gzip import gzip_page
from site_support import burst, route
from support import Gate, in_thread

from herdgate import InvalidOption
from herdgate.django import cache_page

pytestmark = pytest.mark.usefixtures("backend")

guests = cache_page(60, guests=True)
FORM = (
    "{% csrf_token %}<a data-token='{{ csrf_token }}'>{% for it in messages %}{{ it }}{% endfor %}"
)


def page(source="{{ user.username }}", **context):
    """Makes a view that shows the template, and then the number of its run."""
    template, runs = engines["django"].from_string(source + "#{{ run }}"), count(1)

    def view(request):
        own = {"run": next(runs), "messages": messages.get_messages(request)}
        return TemplateResponse(request, template, {**own, **context})

    return view


def token_in(response):
    return re.search(r'value="(\w+)"', response.text)[1]


def member(name):
    client = Client()
    client.force_login(User.objects.create(username=name))
    return client


def test_guests_share_a_page_that_looks_at_the_user_and_others_bypass_it(db):
    url, ann = route(guests(page())), member("ann")
    visitors = [Client(), Client(headers={"Cookie": "_ga=1"}), ann, ann]
    visitors += [Client(headers={"Authorization": "Bearer x"}), Client()]
    assert [it.get(url).text for it in visitors] == ["#1", "#1", "ann#2", "ann#3", "#4", "#1"]
    assert {"cookie", "authorization"} <= set(Client().get(url)["Vary"].lower().split(", "))


def test_others_use_their_own_key_which_is_never_the_guests(db):
    url = route(cache_page(60, guests=True, user=lambda it: it.user.username)(page()))
    visitors = [Client(), member("guests"), member("ann")]
    assert [it.get(url).text for it in visitors * 2] == ["#1", "guests#2", "ann#3"] * 2


def signs_in_by_key(get_response):
    def middleware(request):
        if name := request.headers.get("X-Key"):
            request.user = User(username=name)
        return get_response(request)

    return middleware


def test_a_user_whom_a_middleware_found_is_no_guest(override):
    override(MIDDLEWARE=[*settings.MIDDLEWARE, f"{__name__}.signs_in_by_key"])
    url, senders = route(guests(page())), [{"X-Key": "ann"}, {}, {"X-Key": "bob"}, {}]
    assert [Client().get(url, headers=it).text for it in senders] == ["ann#1", "#2", "bob#3", "#2"]


@pytest.mark.parametrize("inner", [lambda view: view, csrf_protect])
def test_each_guest_can_submit_the_form_of_a_shared_page_but_not_with_anothers_token(inner):
    url, action = route(guests(inner(page(FORM)))), route(lambda request: HttpResponse())
    ann, bob = Client(enforce_csrf_checks=True), Client(enforce_csrf_checks=True)
    for client, other in (ann, bob), (bob, ann), (ann, bob):
        response = client.get(url, headers={"If-None-Match": "*"})
        form = {"csrfmiddlewaretoken": token_in(response)}
        assert (response.text[-2:], response.text.count(token_in(response))) == ("#1", 2)
        assert ("private" in response["Cache-Control"], response.get("ETag")) == (True, None)
        assert [it.post(action, form).status_code for it in (client, other)] == [200, 403]


def test_guests_who_wait_for_one_render_get_their_own_tokens():
    gate, clients = Gate(""), [Client(enforce_csrf_checks=True) for _ in range(4)]
    url, action = (
        route(guests(page(FORM + "{{ slow }}", slow=gate))),
        route(lambda _: HttpResponse()),
    )
    tokens = map(token_in, burst([partial(client.get, url) for client in clients], gate))
    for client, token in zip(clients, tokens, strict=True):
        assert client.post(action, {"csrfmiddlewaretoken": token}).status_code == 200
    assert gate.runs == 1


def test_an_async_view_shares_its_form():
    @guests
    async def view(request):
        return HttpResponse(f"{(await request.auser()).username}{get_token(request)}")

    url = route(view)
    first, second = [async_to_sync(AsyncClient().get)(url) for _ in range(2)]
    assert "hit" in second["Cache-Status"]
    assert first.text != second.text
    assert first.cookies["csrftoken"].value != second.cookies["csrftoken"].value


def test_a_token_in_a_users_content_is_left_alone():
    eve, comments = Client(), []
    comments.append(token_in(eve.get(route(page(FORM)))))
    url = route(guests(page(FORM + "<img src='//eve/{{ comments.0 }}'>", comments=comments)))
    eve.get(url)
    assert Client().get(url).text.endswith(f"//eve/{comments[0]}'>#1")


@pytest.mark.parametrize(
    "view",
    [
        lambda request: HttpResponse(in_thread(get_token, request).result()),
        gzip_page(lambda request: HttpResponse(get_token(request) * 10)),
        lambda request: HttpResponse(token := get_token(request), headers={"X-Token": token}),
        lambda request: HttpResponse(get_token(request) + request.META["CSRF_COOKIE"]),
    ],
)
def test_a_token_that_cannot_be_replaced_is_not_shared(view):
    url, client = route(guests(view)), Client(headers={"Accept-Encoding": "gzip"})
    assert ["bypass" in client.get(url)["Cache-Status"] for _ in range(2)] == [True, True]


def test_a_guests_message_is_shown_to_that_guest_once():
    url, ann = route(guests(page(FORM))), Client()
    assert ann.get(url).text.endswith(">#1")
    ann.get(route(lambda request: messages.info(request, "Saved") or HttpResponse()))
    assert [it.get(url).text.rpartition(">")[2] for it in (ann, Client())] == ["Saved#2", "#1"]


currency = []


def finds_currency(get_response):
    def middleware(request):
        currency[:] = [request.COOKIES.get("currency", "")]
        request.COOKIES.get(settings.CSRF_COOKIE_NAME)
        return get_response(request)

    return middleware


def test_a_cookie_that_middleware_read_keys_the_page_but_the_csrf_cookie_does_not(override):
    override(MIDDLEWARE=[*settings.MIDDLEWARE, f"{__name__}.finds_currency"])
    url = route(guests(page("{{ currency.0 }}", currency=currency)))
    cookies = ["", "currency=EUR", "currency=EUR; _ga=1; csrftoken=" + "a" * 32, "_ga=2"]
    texts = [Client().get(url, headers={"Cookie": it}).text for it in cookies]
    assert texts == ["#1", "EUR#2", "EUR#2", "#1"]


def test_guests_goes_without_public():
    with pytest.raises(InvalidOption, match="guests"):
        cache_page(60, guests=True, public=True)


class AddsContext(MiddlewareMixin):
    calls = 0

    def process_template_response(self, request, response):
        AddsContext.calls += 1
        response.context_data["basket"] = "empty"
        return response


@pytest.mark.parametrize(
    "get", [lambda url: Client().get(url), lambda url: async_to_sync(AsyncClient().get)(url)]
)
@pytest.mark.parametrize(("inner", "runs"), [(lambda view: view, 1), (never_cache, 2)])
def test_middleware_adds_to_a_templates_context_once_for_each_render(override, get, inner, runs):
    override(MIDDLEWARE=[*settings.MIDDLEWARE, f"{__name__}.AddsContext"])
    url, AddsContext.calls = route(guests(inner(page("{{ basket }}")))), 0
    assert ([get(url).text for _ in range(2)], AddsContext.calls) == (
        ["empty#1", f"empty#{runs}"],
        runs,
    )
