"""Names, pauses and `manage.py herdgate`."""

import json
from itertools import count

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Group
from django.core.management import CommandError, call_command
from django.db import transaction
from django.http import HttpResponse
from django.template import Context, Template
from django.test import Client
from django.utils.decorators import method_decorator
from django.views import View
from site_support import route

from harness import Server
from herdgate.django import cache_page, read_through
from herdgate.testing import advance_clock

OPTIONS = {"beta": 0}
FRAGMENT = "{% load herdgate %}{% cache 60 menu TAGS %}{{ body }}{% endcache %}"


def figures():
    by_name = read_through().stats_by_name().items()
    return {name.rpartition(".")[2]: (it.misses, it.memory_hits) for name, it in by_name}


def test_each_view_of_a_decorator_has_its_own_name_and_pause(use):
    use("memory", OPTIONS)
    cached, runs = cache_page(60, public=True), count(1)

    @cached
    def home(request):
        return HttpResponse(next(runs))

    @method_decorator(cached, name="get")
    class About(View):
        def get(self, request):
            return HttpResponse("about")

    named = cache_page(60, public=True, name="given")(lambda request: HttpResponse())
    urls = route(home), route(About.as_view()), route(named)
    for url in urls * 3:
        Client().get(url)
    assert figures() == dict.fromkeys(["home", "About", "given"], (1, 2))

    read_through().pause(f"{__name__}.{home.__qualname__}")
    assert [Client().get(urls[0]).text for _ in "ab"] == ["2", "3"]
    assert Client().head(urls[0])["Cache-Status"] == "herdgate; fwd=bypass"
    assert "hit" in Client().get(urls[1])["Cache-Status"]


def test_a_signed_in_visitor_of_a_guests_page_counts_as_a_bypass(use):
    use("memory")
    url = route(cache_page(60, guests=True, name="home")(lambda request: HttpResponse()))
    Client().get(url)
    Client().get(url, headers={"Authorization": "Bearer ann"})
    assert read_through().stats_by_name()["home"].caller_bypasses == 1


def test_a_fallback_for_an_exception_says_so_and_shows_its_key(use):
    use("memory", {"show_key": True})
    pages = [HttpResponse("old")]
    url = route(cache_page(60, public=True, stale_if_error=600)(lambda request: pages.pop()))
    Client().get(url)
    advance_clock(61, read_through())
    status, _, key = Client().get(url)["Cache-Status"].partition("; key=")
    assert status.startswith("herdgate; fwd=stale; fwd-status=500; ttl=-")
    assert [entry.state for entry in read_through().inspect(key.strip('"'))] == ["stale"]


@pytest.mark.parametrize("tags", ["", 'tags="menus"'])
def test_a_fragment_is_counted_and_paused_by_its_name(use, tags):
    use("memory", OPTIONS)
    template = Template(FRAGMENT.replace("TAGS", tags))
    assert [template.render(Context({"body": body})) for body in "abc"] == ["a"] * 3
    assert list(figures()) == ["fragment:menu"]
    read_through().pause("fragment:menu")
    assert [template.render(Context({"body": body})) for body in "de"] == ["d", "e"]


@pytest.mark.parametrize("is_awaited", [False, True])
def test_a_paused_get_or_set_returns_what_it_fetched(backend, is_awaited):
    get_or_set = async_to_sync(backend.aget_or_set) if is_awaited else backend.get_or_set
    assert [get_or_set("k", lambda: "old", name="rates") for _ in "abc"] == ["old"] * 3
    read_through().pause("rates")
    assert get_or_set("k", lambda: "new", name="rates") == "new"
    assert backend.get("k") == get_or_set("k", lambda: "new") == "old"


def test_a_paused_get_or_set_reads_nothing_in_a_transaction(backend, db):
    backend.get_or_set("k", lambda: "old")
    read_through().pause()
    with transaction.atomic():
        Group.objects.create(name="staff")
        assert backend.get_or_set("k", lambda: "new") == "new"


def test_the_command_reaches_the_projects_namespace(backend, capfd):
    backend.get_or_set("k", int, name="rates")
    call_command("herdgate", "--json", "inspect", backend.make_key("k"))
    assert json.loads(capfd.readouterr().out)[0]["name"] == "rates"
    call_command("herdgate", "--cache=other", "pause", "rates", "--duration", "5m")
    assert "rates" in capfd.readouterr().out
    with pytest.raises(SystemExit, match="1"):
        call_command("herdgate", "inspect", "none")


@pytest.mark.parametrize("how", ["url", "file", "function", "password alone", "socket"])
def test_the_command_logs_in_as_the_project_does(how, entry, override, tmp_path, capfd):
    password = "s3cr/t@+"
    (path := tmp_path / "password").write_text(password)
    with Server() as server:
        server.add_user("app", password, ["~*", "&*", "+@all"])
        server.run("ACL", "SETUSER", "default", "-@scripting")
        as_app = server.url.replace("://", "://app@")
        url, options = {
            "url": (server.url.replace("://", "://app:s3cr%2Ft%40+@"), {}),
            "file": (as_app, {"password_file": path}),
            "function": (server.url, {"credentials": lambda: ("app", password)}),
            "password alone": (as_app, {"credentials": lambda: password}),
            "socket": (f"unix://{server.socket_path}", {"credentials": lambda: ("app", password)}),
        }[how]
        override(CACHES={"default": entry(options=options, LOCATION=url)})
        call_command("herdgate", "invalidate-tags", "products")
    printed = "".join(capfd.readouterr())
    assert "Invalidated" in printed and "s3cr" not in printed


@pytest.mark.parametrize(
    ("kind", "alias", "words"),
    [
        ("memory", "default", "own memory"),
        ("stock", "default", "--cache"),
        ("herdgate", "none", "--cache"),
    ],
)
def test_the_command_refuses_a_cache_that_it_cannot_reach(entry, override, kind, alias, words):
    override(CACHES={"default": entry(kind)})
    with pytest.raises(CommandError, match=words):
        call_command("herdgate", "--cache", alias, "resume")
