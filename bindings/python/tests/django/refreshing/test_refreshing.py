"""Pages that refresh in the background, and refreshes and soft invalidations in a transaction."""

import asyncio
from types import SimpleNamespace

import httpx
import pytest
from asgiref.sync import sync_to_async
from django.conf import settings
from django.contrib.auth.models import Group
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.db import connection, transaction
from django.http import JsonResponse
from django.urls import get_script_prefix
from django.utils import timezone
from site_support import elsewhere, route
from support import Gate, never, until

from herdgate.django import cache_page, read_through

pytestmark = pytest.mark.usefixtures("db", "backend")


def in_tenants_zone(get_response):
    def middleware(request):
        # A request must come through as it arrived, without what an earlier pass has changed.
        with timezone.override(request.META.pop("HTTP_ZONE")):
            return get_response(request)

    return middleware


def make_site(override, server, kind, **options):
    override(MIDDLEWARE=[f"{__name__}.in_tenants_zone", *settings.MIDDLEWARE])
    site = SimpleNamespace(gate=Gate("old"), connections=[])
    site.gate.open()

    def view(request):
        text = site.gate()
        rows, zone = Group.objects.count(), timezone.get_current_timezone_name()
        site.connections.append(connection.connection)
        return JsonResponse([text, rows, zone, get_script_prefix()], safe=False)

    async def awaited(request):
        return await sync_to_async(view)(request)

    cached = cache_page(60, public=True, stale="1h", tags=["page"], background=True, **options)
    path = route(cached(view if kind == "def" else awaited))
    common = {"base_url": "http://shop", "headers": {"zone": "Asia/Tokyo"}}

    def get_from_wsgi(**more):
        transport = httpx.WSGITransport(WSGIHandler(), script_name="/shop")
        return httpx.Client(transport=transport, **common).request("GET", path, **more)

    async def get(**more):
        if server == "wsgi":
            return (await asyncio.to_thread(get_from_wsgi, **more)).json()
        transport = httpx.ASGITransport(ASGIHandler(), root_path="/shop")
        async with httpx.AsyncClient(transport=transport, **common) as client:
            return (await client.request("GET", f"/shop{path}", **more)).json()

    site.get = get
    return site


def page(text):
    return [text, 0, "Asia/Tokyo", "/shop/"]


async def make_stale(site, outcome):
    assert await site.get() == page("old")
    read_through().expire_tags("page")
    site.gate = Gate(outcome)


each_site = pytest.mark.parametrize(
    ("server_kind", "kind"), [("wsgi", "def"), ("asgi", "def"), ("asgi", "async def")]
)


@each_site
def test_the_chosen_request_gets_the_old_page_and_a_copy_runs_the_view(override, server_kind, kind):
    site = make_site(override, server_kind, kind)

    async def main():
        await make_stale(site, "new")
        assert await site.get() == page("old")
        await until(site.gate.entered.is_set)
        assert await site.get() == page("old")
        site.gate.open()
        await until(lambda: read_through().stats().flights == 0)
        assert (await site.get(), site.gate.runs) == (page("new"), 1)
        await until(lambda: all(each.closed for each in site.connections))

    asyncio.run(main())


@each_site
def test_a_failure_in_the_background_keeps_the_old_page(override, server_kind, kind):
    site = make_site(override, server_kind, kind)

    async def main():
        await make_stale(site, KeyError("down"))
        site.gate.open()
        assert await site.get() == page("old")
        await until(lambda: read_through().stats().fetch_errors == 1)
        assert await site.get() == page("old")

    asyncio.run(main())


@pytest.mark.parametrize(("kind", "more"), [("async def", {}), ("def", {"content": b"body"})])
def test_a_request_that_cannot_be_copied_refreshes_the_page_itself(override, kind, more):
    site = make_site(override, "wsgi", kind)

    async def main():
        await make_stale(site, "new")
        site.gate.open()
        assert await site.get(**more) == page("new")

    asyncio.run(main())


def count():
    return Group.objects.count()


@pytest.mark.parametrize(
    "end",
    [
        lambda cache, cached: cache.expire("count"),
        lambda cache, cached: cache.expire_tags("groups"),
        lambda cache, cached: cached.invalidate_all(),
        lambda cache, cached: cached.refresh(),
        lambda cache, cached: cache.refresh("count", count),
    ],
    ids=["expire", "expire_tags", "invalidate_all", "a function's refresh", "refresh"],
)
def test_a_value_fetched_before_the_commit_does_not_outlast_it(end):
    cache = read_through()
    cached = cache.cached(key="count", tags=["groups"], stale="1h")(count)
    assert cached() == 0
    with transaction.atomic():
        Group.objects.create(name="new")
        end(cache, cached)
        assert elsewhere(cached) == 0
    assert cached() == 1


def test_a_refresh_in_a_transaction_that_has_not_written_is_stored():
    with transaction.atomic():
        assert read_through().refresh("count", count) == 0
    assert read_through().get_or_fetch("count", never) == 0
