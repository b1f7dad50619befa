"""A page ends with the cached values that it was built from, or that let its visitor in."""

from itertools import count

import pytest
from asgiref.sync import async_to_sync
from django.conf import settings
from django.core.cache import caches
from django.core.cache.utils import make_template_fragment_key
from django.http import HttpResponse
from django.template import Context, Template
from django.test import AsyncClient, Client
from rest_framework.decorators import api_view, permission_classes
from rest_framework.permissions import BasePermission
from rest_framework.response import Response
from site_support import route

from herdgate import current_fetch
from herdgate.django import cache_page, read_through

public = cache_page(60, public=True)
roles = {}


@pytest.fixture(autouse=True)
def aliases(entry, override):
    roles["ann"] = "admin"
    override(CACHES={"default": entry(), "parts": entry(options={"namespace": "parts"})})


def fragment(alias):
    source = (
        f'{{% load herdgate %}}{{% cache 60 role using="{alias}" %}}{{{{ ann }}}}{{% endcache %}}'
    )
    return Template(source).render(Context(roles))


PARTS = {
    "fragment": (fragment, make_template_fragment_key("role")),
    "get_or_set": (lambda alias: caches[alias].get_or_set("role", lambda: roles["ann"]), "role"),
    "get": (lambda alias: caches[alias].get("role") or roles["ann"], "role"),
    "get_many": (lambda alias: caches[alias].get_many(["role"]).get("role", roles["ann"]), "role"),
}


@pytest.mark.parametrize("alias", ["default", "parts"])
@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("whole", ["page", "fragment"])
def test_deleting_a_part_ends_the_whole(alias, part, whole):
    (read, key), runs = PARTS[part], count(1)
    caches[alias].set(key, "admin") if part in ("get", "get_many") else read(alias)

    def build():
        return f"{read(alias)} {next(runs)}"

    url = route(public(lambda request: HttpResponse(build())))
    outer = Template("{% load herdgate %}{% cache 60 outer %}{{ build }}{% endcache %}")

    def text():
        return (
            Client().get(url).text if whole == "page" else outer.render(Context({"build": build}))
        )

    assert text() == "admin 1"
    assert text() == "admin 1"
    roles["ann"] = "guest"
    caches[alias].delete(key)
    assert text().startswith("guest")


def note_role(request):
    assert current_fetch() is None
    request.role = read_through().get_or_fetch("role", lambda: roles["ann"], tags=["user:ann"])
    return True


def role_middleware(get_response):
    return lambda request: note_role(request) and get_response(request)


class HasRole(BasePermission):
    def has_permission(self, request, view):
        return note_role(request)


def show_role(request):
    return HttpResponse(request.role)


@pytest.mark.parametrize("protocol", ["wsgi", "asgi"])
@pytest.mark.parametrize("where", ["middleware", "decorator", "permission", "user"])
@pytest.mark.parametrize("by", ["key", "tag"])
def test_a_page_inherits_from_the_calls_before_it(override, protocol, where, by):
    if where == "middleware":
        override(MIDDLEWARE=[*settings.MIDDLEWARE, f"{__name__}.role_middleware"])
    views = {
        "middleware": public(show_role),
        "decorator": role_middleware(public(show_role)),
        "permission": api_view()(
            permission_classes([HasRole])(public(lambda it: Response(it.role)))
        ),
        "user": cache_page(60, user=lambda request: note_role(request) and "ann")(show_role),
    }
    url, get = (
        route(views[where]),
        Client().get if protocol == "wsgi" else async_to_sync(AsyncClient().get),
    )
    assert "admin" in get(url).text
    assert "hit" in get(url)["Cache-Status"]
    roles["ann"] = "guest"
    read_through().delete("role") if by == "key" else read_through().invalidate_tags("user:ann")
    assert "guest" in get(url).text


def test_a_view_that_is_cached_only_at_times_inherits_too():
    page = role_middleware(public(show_role))
    url = route(lambda request: page(request) if request.GET else HttpResponse())
    Client().get(url)
    for role in "admin", "guest":
        roles["ann"] = role
        read_through().delete("role")
        responses = [Client().get(url, {"page": 1}) for _ in range(3)]
        assert [response.text for response in responses] == [role] * 3
        assert "hit" in responses[2]["Cache-Status"]


def test_a_page_does_not_end_with_a_counter_that_was_read_before_it():
    def throttled(request):
        caches["default"].set("visits", caches["default"].get("visits", 0) + 1)
        return page(request)

    page, url = public(lambda request: HttpResponse()), route(throttled)
    assert "hit" in [Client().get(url) for _ in range(3)][2]["Cache-Status"]
