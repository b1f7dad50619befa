"""One visitor's response never reaches another."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from threading import Barrier

import django
import pytest
from asgiref.sync import sync_to_async
from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpResponse
from django.middleware.csrf import get_token
from django.template import engines
from django.template.response import TemplateResponse
from django.test import Client
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.clickjacking import xframe_options_exempt
from django.views.decorators.vary import vary_on_headers
from rest_framework.authentication import BaseAuthentication
from rest_framework.decorators import api_view
from rest_framework.exceptions import NotFound
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.throttling import UserRateThrottle
from rest_framework.views import APIView
from rest_framework.viewsets import GenericViewSet
from site_support import burst, route
from support import Gate, never

from harness import PATIENCE
from herdgate import InvalidKey
from herdgate.django import cache_page

pytestmark = pytest.mark.usefixtures("backend")

NAMES = ["ann", "bob", "cyd"]
public = cache_page(60, public=True)
per_user = cache_page(60, user=lambda request: request.user.pk)


@pytest.fixture
def members(db, backend):
    """Logged-in clients, in the order of NAMES."""
    clients = [Client() for _ in NAMES]
    for client, name in zip(clients, NAMES, strict=True):
        client.force_login(User.objects.create(username=name))
    return clients


@pytest.fixture
def gate():
    return Gate("")


def greeting(gate):
    template = engines["django"].from_string("{{ slow }}{{ user.username }}")
    return lambda request: TemplateResponse(request, template, {"slow": gate})


def as_async(view):
    async def awaited(request):
        return await sync_to_async(view)(request)

    return awaited


def assert_each_gets_their_own(url, clients, gate):
    """On a cold URL, and again once it is warm."""
    calls = [partial(client.get, url) for client in clients] * 2
    assert [response.text.strip('"') for response in burst(calls, gate)] == NAMES * 2
    assert [call().text.strip('"') for call in calls] == NAMES * 2


def name_from_session(get_response):
    def middleware(request):
        request.name = request.user.username
        return get_response(request)

    return middleware


@pytest.mark.parametrize("kind", [lambda view: view, as_async], ids=["sync", "async"])
@pytest.mark.parametrize("guard", [lambda view: view, login_required], ids=["open", "login"])
class TestLoggedIn:
    def test_a_public_page_that_names_its_user_is_not_stored(self, members, gate, kind, guard):
        assert_each_gets_their_own(route(guard(public(kind(greeting(gate))))), members, gate)
        assert gate.runs == 12

    def test_each_user_has_one_fetch(self, members, gate, kind, guard):
        url = route(guard(per_user(kind(greeting(gate)))))
        assert_each_gets_their_own(url, members, gate)
        assert (gate.runs, "private" in members[0].get(url)["Cache-Control"]) == (3, True)


def test_a_user_who_is_awaited_again_is_noticed(members, gate):
    async def view(request):
        return HttpResponse(await gate.awaited() + (await request.auser()).username)

    assert_each_gets_their_own(route(login_required(public(view))), members, gate)


def test_what_middleware_took_from_the_session_is_not_shared(members, gate, override, caplog):
    override(MIDDLEWARE=[*settings.MIDDLEWARE, f"{__name__}.name_from_session"])
    url = route(public(lambda request: HttpResponse(gate() + request.name)))
    assert_each_gets_their_own(url, members, gate)
    assert caplog.text.count("read before the view ran") == 1


def test_a_visitor_without_a_key_bypasses_the_cache(gate):
    gate.open()
    url = route(per_user(greeting(gate)))
    assert ([Client().get(url).text for _ in range(2)], gate.runs) == (["", ""], 2)


def test_a_shared_key_does_not_share_what_is_in_a_session(members, gate):
    def view(request):
        return HttpResponse(gate() + User.objects.get(pk=request.session["_auth_user_id"]).username)

    assert_each_gets_their_own(route(cache_page(60, user=lambda _: "tenant")(view)), members, gate)
    assert gate.runs == 3


@pytest.mark.parametrize("decorate", [public, cache_page(60, user=lambda _: "tenant")])
def test_reading_only_the_sessions_key_counts(members, gate, decorate):
    names = {each.session.session_key: name for each, name in zip(members, NAMES, strict=True)}
    url = route(decorate(lambda request: HttpResponse(gate() + names[request.session.session_key])))
    assert_each_gets_their_own(url, members, gate)


def test_a_cached_view_that_calls_another_is_stored():
    @public
    def inner(request):
        return HttpResponse("part")

    url = route(public(lambda request: HttpResponse(inner(request).content)))
    assert "hit" in [Client().get(url) for _ in range(2)][1]["Cache-Status"]


def test_being_signed_in_is_no_users_key(members):
    url = route(cache_page(60, user=lambda request: request.user.is_authenticated)(never))
    with pytest.raises(InvalidKey, match="user's id"):
        members[0].get(url)


@pytest.mark.parametrize("how", ["function", "as_view", "method"])
def test_two_views_behind_one_url_keep_their_own_pages(how):
    class Base(View):
        def get(self, request):
            return HttpResponse(type(self).__name__)

    def page(name):
        cls = type(name, (Base,), {})
        if how == "method":
            return method_decorator(public, name="get")(cls).as_view()
        if how == "as_view":
            return public(cls.as_view())

        def function(request):
            return HttpResponse(name)

        function.__qualname__ = name
        return public(function)

    pages = {name: page(name) for name in ("staff", "guest")}
    url = route(lambda request: pages[request.headers["Role"]](request))
    assert [Client().get(url, headers={"Role": role}).text for role in pages] == list(pages)


@pytest.mark.parametrize("header", ["Cookie", "Authorization", "X-API-Key"])
@pytest.mark.parametrize("by", ["user", "vary"])
def test_callers_are_told_apart_by_any_header(gate, header, by):
    def view(request):
        return HttpResponse(gate() + request.headers[header].partition("=")[2])

    keyed = cache_page(60, user=lambda request: request.headers[header])
    url = route(keyed(view) if by == "user" else public(vary_on_headers(header)(view)))
    calls = [partial(Client().get, url, headers={header: f"id={name}"}) for name in NAMES] * 2
    assert [response.text for response in burst(calls, gate)] == NAMES * 2
    assert ([call().text for call in calls], gate.runs) == (NAMES * 2, 3)


def set_cookie(request, response):
    response.add_post_render_callback(lambda rendered: rendered.set_cookie("seen", "1"))


PERSONAL = {
    "csrf": ("{% csrf_token %}", None),
    "cookie": ("", set_cookie),
    "session": ("", lambda request, _: request.session.update({"seen": 1})),
    "message": ("", lambda request, _: messages.info(request, "Saved")),
    "frame": ("", lambda request, response: xframe_options_exempt(lambda _: response)(request)),
}
if django.VERSION >= (6,):
    PERSONAL["nonce"] = ("{{ nonce }}", None)


@pytest.mark.parametrize("what", PERSONAL)
@pytest.mark.parametrize("decorate", [public, cache_page(60, user=lambda _: "tenant")])
def test_what_middleware_has_yet_to_act_on_keeps_a_page_private(what, decorate):
    (source, act), runs = PERSONAL[what], count(1)

    def view(request):
        template = engines["django"].from_string(f"{next(runs)} {source}")
        response = TemplateResponse(request, template, {"nonce": vars(request).get("_csp_nonce")})
        if act:
            act(request, response)
        return response

    url = route(decorate(view))
    first, second = Client().get(url), Client().get(url)
    assert (first.text[0], second.text[0]) == ("1", "2")
    assert bool(second.cookies) == (what not in ("frame", "nonce"))


class Bearer(BaseAuthentication):
    def authenticate(self, request):
        name = request.headers.get("Authorization", "").removeprefix("Bearer ")
        return (User(pk=NAMES.index(name) + 1, username=name), name) if name in NAMES else None


def api(decorate, respond, method="get"):
    @method_decorator(decorate, name=method)
    class Guarded(APIView):
        authentication_classes = (Bearer,)
        permission_classes = (IsAuthenticated,)

        def get(self, request):
            return Response(respond(request))

    return route(Guarded.as_view())


def bearers():
    return [Client(headers={"Authorization": f"Bearer {name}"}) for name in NAMES]


@pytest.mark.parametrize(("decorate", "runs"), [(per_user, 3), (public, 12)])
@pytest.mark.parametrize(
    "read", [lambda request: request.user.username, lambda request: str(request.auth)]
)
def test_rest_framework_gives_each_bearer_their_own(gate, decorate, runs, read):
    url = api(decorate, lambda request: gate() + read(request))
    assert_each_gets_their_own(url, bearers(), gate)
    assert gate.runs == runs


@pytest.mark.parametrize(("method", "texts"), [("get", "111"), ("dispatch", "123")])
def test_rest_framework_authenticates_every_request(method, texts):
    runs = count(1)
    url = api(public, lambda request: next(runs), method)
    assert [client.get(url).text for client in bearers()] == list(texts)
    assert Client().get(url).status_code == 403


def test_rest_framework_negotiates_and_stores_not_found(gate):
    gate.open()

    @api_view(["GET"])
    @public
    def view(request):
        if gate() or "missing" in request.GET:
            raise NotFound
        return Response({"id": 1})

    url = route(view)
    for _ in range(2):
        assert Client().get(url).text == '{"id":1}'
        assert Client().get(url, HTTP_ACCEPT="application/json; indent=1").text == '{\n "id": 1\n}'
        missing = Client().get(url, {"missing": ""})
        assert (missing.status_code, missing.json()) == (404, {"detail": "Not found."})
    assert gate.runs == 3


def test_a_view_set_keeps_its_throttle_and_its_object_permissions(db):
    class Thrice(UserRateThrottle):
        rate = "3/hour"

    class IsSelf(IsAuthenticated):
        def has_object_permission(self, request, view, user):
            return user.username == request.user.username

    @method_decorator(public, name="retrieve")
    class Users(GenericViewSet):
        authentication_classes = (Bearer,)
        permission_classes = (IsSelf,)
        throttle_classes = (Thrice,)
        queryset = User.objects.all()

        def retrieve(self, request, pk):
            return Response(self.get_object().username if pk else "everybody's")

    url, (ann, bob, cyd) = route(Users.as_view({"get": "retrieve"}), "/<int:pk>"), bearers()
    own = f"{url}/{User.objects.create(username='ann').pk}"
    assert (ann.get(own).json(), bob.get(own).status_code) == ("ann", 403)
    responses = [cyd.get(f"{url}/0") for _ in range(4)]
    assert "hit" in responses[2]["Cache-Status"]
    assert responses[3].status_code == 429


def test_around_a_rest_framework_view_it_is_refused():
    with pytest.raises(ImproperlyConfigured, match="authentication"):
        public(APIView.as_view())
    with pytest.raises(ImproperlyConfigured, match="method_decorator"):
        public(APIView)


def test_head_requests_share_one_run(gate):
    url = route(public(lambda request: HttpResponse(gate())))
    responses = burst([partial(Client().head, url)] * 4, gate)
    assert ([response.status_code for response in responses], gate.runs) == ([200] * 4, 1)


def test_visitors_stop_waiting_for_a_page_that_keeps_turning_out_private(caplog):
    together = []

    class Form(View):
        def get(self, request):
            for barrier in together:
                barrier.wait(PATIENCE)
            return HttpResponse(get_token(request))

    url = route(public(Form.as_view()))
    for _ in range(3):
        Client().get(url)
    together.append(Barrier(3))
    with ThreadPoolExecutor(3) as threads:
        assert len(set(threads.map(lambda _: Client().get(url).text, range(3)))) == 3
    assert caplog.text.count("Form was not cached") == 1


def test_one_views_private_pages_do_not_count_against_another_with_the_same_decorator():
    def form(request):
        return HttpResponse(get_token(request))

    decorate = cache_page(60, public=True)
    private, shared = route(decorate(form)), route(decorate(lambda request: HttpResponse()))
    for page in range(60):
        Client().get(private, {"page": page})
    assert "stored" in Client().get(shared)["Cache-Status"]
