"""`"watch"` ends entries with no invalidation code. tests/watching has the generated mixes of writes."""

import asyncio
import unittest

import pytest
from django.conf import settings
from django.contrib.auth.models import Group, User
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, transaction
from django.http import HttpResponse
from django.template import Context, Template
from django.test import AsyncClient, Client, TestCase, override_settings
from django.test.utils import CaptureQueriesContext
from django.urls import path
from psycopg import sql
from site_support import elsewhere

from harness import Proxy
from herdgate.django import cache_page, read_through

WATCH = {"watch": ["auth.Group"]}
FRAGMENT = Template(
    "{% load herdgate %}{% cache 600 name group.pk %}{{ group.name }}{% endcache %}"
)


@pytest.fixture(autouse=True)
def groups(db, use):
    use(options=WATCH)
    return Group.objects.bulk_create([Group(pk=-1, name="a"), Group(pk=-2, name="b")])


class Reader:
    """A cached query that counts its fetches."""

    def __init__(self, query=lambda: Group.objects.filter(pk=-1)):
        self.fetches, self._query = 0, query

    def __call__(self):
        return read_through().get_or_fetch(f"reader {id(self)}", self._load)

    def _load(self):
        self.fetches += 1
        return sorted(group.name for group in self._query())


def rename(key=-1, name="new"):
    Group.objects.filter(pk=key).update(name=name)


def execute(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)


def test_a_read_by_key_outlasts_writes_to_other_rows(groups):
    one, every = Reader(), Reader(Group.objects.all)
    assert (one(), every()) == (["a"], ["a", "b"])
    groups[1].name = "B"
    groups[1].save()
    Group.objects.create(name="c").delete()
    Group.objects.bulk_create([Group(name="d"), Group(name="e")])
    assert (one(), one.fetches, every()) == (["a"], 1, ["B", "a", "d", "e"])
    rename()
    assert one() == ["new"]


def test_a_read_that_lacked_a_row_ends_when_that_is_inserted():
    following = Group.objects.create(name="c").pk + 1
    absent = Reader(lambda: Group.objects.filter(pk=following))
    assert absent() == []
    Group.objects.create(name="d")
    assert absent() == ["d"]


def test_a_many_to_many_table_is_watched_with_its_model(groups):
    user = User.objects.create(username="ann")
    members = Reader(user.groups.all)
    assert members() == []
    user.groups.add(groups[0])
    assert members() == ["a"]
    user.delete()


def test_a_rollback_ends_nothing_and_a_transaction_reads_its_own_writes():
    one, fragment = Reader(), lambda: FRAGMENT.render(Context({"group": Group.objects.get(pk=-1)}))
    assert (one(), fragment()) == (["a"], "a")
    with transaction.atomic():
        rename()
        assert (one(), fragment(), elsewhere(one)) == (["new"], "new", ["a"])
        transaction.set_rollback(True)
    assert (one(), one.fetches) == (["a"], 2)


def test_a_fetch_that_a_write_overtook_stores_nothing():
    def load():
        name = Group.objects.get(pk=-1).name
        elsewhere(rename)
        return name

    assert read_through().get_or_fetch("name", load) == "a"
    assert read_through().get_or_fetch("name", lambda: Group.objects.get(pk=-1).name) == "new"


def test_a_commit_of_any_size_is_one_command(entry, override, server):
    override(CACHES={"default": entry(options=WATCH)})
    one = Reader()
    rename(name="first")
    assert one() == ["first"]
    with server.client.monitor() as monitor:
        with transaction.atomic():
            for number in range(1100):
                rename(-1 - number, f"n{number}")
        server.run("ECHO", "end")
        commands = list(iter(lambda: monitor.next_command()["command"], "ECHO end"))
    published = [command.split()[2] for command in commands if command.startswith("PUBLISH")]
    # The others are heartbeats.
    assert len([kind for kind in published if kind != "b"]) == 1
    assert one() == ["n0"]


def test_many_reads_by_key_do_not_make_an_entry_end_with_every_tag():
    many = Reader(lambda: [g for key in range(-1100, 0) for g in Group.objects.filter(pk=key)])
    assert many() == ["a", "b"]
    read_through().invalidate_tags("something else")
    assert (many(), many.fetches) == (["a", "b"], 1)
    rename()
    assert many() == ["b", "new"]


def copy_in():
    with connection.cursor() as cursor, cursor.copy("COPY auth_group (name) FROM STDIN") as copy:
        copy.write("new\n")


def copy_in_while_debugging():
    with CaptureQueriesContext(connection):
        copy_in()


def in_plain_transaction(reader):
    execute("BEGIN")
    rename()
    assert elsewhere(reader) == ["a", "b"]
    execute("COMMIT")


def after_a_reconnect():
    connection.close()
    rename()


@pytest.mark.parametrize(
    "write",
    [
        lambda _: copy_in(),
        lambda _: copy_in_while_debugging(),
        lambda _: execute(
            sql.SQL("UPDATE {} SET name = 'new' WHERE id = -1").format(sql.Identifier("auth_group"))
        ),
        lambda _: execute(b"UPDATE auth_group SET name = 'new' WHERE id = -1"),
        lambda _: after_a_reconnect(),
        in_plain_transaction,
    ],
)
def test_writes_that_pass_the_orm_by(write):
    every = Reader(Group.objects.all)
    assert every() == ["a", "b"]
    write(every)
    assert "new" in every()


def test_a_write_succeeds_without_redis(entry, override, server):
    with Proxy(server) as proxy:
        override(
            CACHES={"default": entry(options={**WATCH, "redis_timeout": 0.2}, LOCATION=proxy.url)}
        )
        one = Reader()
        assert one() == ["a"]
        proxy.black_hole()
        with transaction.atomic():
            rename()
        assert one() == ["new"]
        proxy.heal()
        read_through()._engine.view({}).close()
        rename(name="closed")


def test_a_test_case_leaves_no_entry_of_its_rows():
    one = Reader()

    class Case(TestCase):
        def runTest(self):
            rename()
            assert one() == ["new"]

    result = unittest.TestResult()
    unittest.TestSuite([Case()]).run(result)
    assert (result.errors, result.failures, one()) == ([], [], ["a"])


def show(_request, key):
    return HttpResponse(FRAGMENT.render(Context({"group": Group.objects.get(pk=-key)})))


def show_cached_row(_request, key):
    group = read_through().get_or_fetch(f"group {key}", lambda: Group.objects.get(pk=-key))
    return HttpResponse(FRAGMENT.render(Context({"group": group})))


def show_outdated(_request, key):
    group = Group.objects.get(pk=-key)
    elsewhere(rename)
    return HttpResponse(FRAGMENT.render(Context({"group": group})))


def load_group(get_response):
    def middleware(request):
        request.group = Group.objects.get(pk=-1)
        if "overtaken" in request.headers:
            elsewhere(rename)
        return get_response(request)

    return middleware


urlpatterns = [
    path("view/<int:key>", show),
    path("row/<int:key>", show_cached_row),
    path("page/<int:key>", cache_page(600, public=True)(show)),
    path("outdated/<int:key>", show_outdated),
    path(
        "middleware", cache_page(600, public=True)(lambda request: HttpResponse(request.group.name))
    ),
]


@pytest.fixture
def get(override):
    override(ROOT_URLCONF=__name__, MIDDLEWARE=[])
    return lambda url, **headers: Client().get(url, headers=headers).text


@pytest.mark.parametrize("url", ["/view/1", "/row/1", "/page/1"])
def test_a_fragment_ends_with_the_rows_that_its_view_loaded(get, url, db):
    assert [get(url), get(url)] == ["a", "a"]
    db.run("UPDATE auth_group SET name = 'unseen' WHERE id = -1")
    rename(-2, "other")
    assert get(url) == "a"
    rename()
    assert get(url) == "new"


def test_a_fragment_ends_under_asgi_too(get):
    assert asyncio.run(AsyncClient().get("/view/1")).text == "a"
    rename()
    assert get("/view/1") == "new"


def test_a_fragment_of_rows_that_have_since_changed_is_not_stored(get):
    assert [get("/outdated/1"), get("/view/1")] == ["a", "new"]


def test_a_page_ends_with_the_rows_that_its_middleware_loaded(get, override):
    override(MIDDLEWARE=[f"{__name__}.load_group"])
    assert [get("/middleware", overtaken="yes"), get("/middleware")] == ["a", "new"]
    rename(name="newer")
    assert get("/middleware") == "newer"


@pytest.mark.parametrize(
    ("watch", "message"),
    [(["shopp"], "'shopp', which is neither .* The apps are auth"), (True, "must be a list")],
)
def test_a_mistake_in_the_setting_is_named(entry, watch, message):
    with pytest.raises(ImproperlyConfigured, match=message):
        override_settings(CACHES={"default": entry(options={"watch": watch})}).enable()


def test_watching_needs_the_app(override, use):
    override(INSTALLED_APPS=[app for app in settings.INSTALLED_APPS if "herdgate" not in app])
    with pytest.raises(ImproperlyConfigured, match="INSTALLED_APPS"):
        use(options={"watch": ["auth"]})
