"""A fetch inside an older snapshot stores nothing that an invalidation has since ended."""

from contextlib import contextmanager

import pytest
from django.contrib.auth.models import Group
from django.core.cache import caches
from django.db import connection, transaction
from django.db.backends.postgresql.psycopg_any import IsolationLevel
from django.http import HttpResponse
from django.test import RequestFactory
from site_support import elsewhere

from herdgate.django import cache_page, read_through

pytestmark = pytest.mark.usefixtures("db", "backend")

INVALIDATIONS = {
    "key": lambda cache: cache.delete("names"),
    "tag": lambda cache: cache.invalidate_tags("groups"),
}


def load():
    return [group.name for group in Group.objects.all()]


def names():
    return read_through().get_or_fetch("names", load, tags=["groups"])


@contextmanager
def snapshot(level="REPEATABLE READ"):
    """Opens a transaction that has read, once both processes' caches are connected."""
    for alias in "default", "other":
        read_through(alias).get_or_fetch(alias, list)
    with transaction.atomic():
        if level:
            connection.cursor().execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
        assert load() == []
        yield


def change(invalidate):
    elsewhere(lambda: (Group.objects.create(name="new"), invalidate()))


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
@pytest.mark.parametrize("alias", ["default", "other"])
@pytest.mark.parametrize("by", INVALIDATIONS)
def test_old_rows_are_not_stored(level, alias, by):
    with snapshot(level):
        change(lambda: INVALIDATIONS[by](read_through(alias)))
        assert names() == []
    assert names() == ["new"]


@pytest.mark.parametrize(
    "options",
    [
        {"isolation_level": IsolationLevel.REPEATABLE_READ},
        {"options": "-c default_transaction_isolation=serializable"},
    ],
)
def test_the_level_may_come_from_the_connection_or_the_server(options, monkeypatch):
    connection.close()
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", options)
    try:
        with snapshot(None):
            change(lambda: read_through().delete("names"))
            assert names() == []
        assert names() == ["new"]
    finally:
        connection.close()


def test_a_snapshot_that_nothing_has_outdated_is_cached():
    with snapshot():
        elsewhere(lambda: read_through("other").invalidate_tags("users"))
        assert names() == []
    assert read_through("other").get("names") == []


def test_read_committed_is_cached_after_an_invalidation():
    with snapshot("READ COMMITTED"):
        change(lambda: read_through().delete("names"))
        assert names() == ["new"]
    assert read_through("other").get("names") == ["new"]


def test_a_lazy_queryset_counts(backend):
    with snapshot():
        change(lambda: caches["default"].delete("groups"))
        assert list(backend.get_or_set("groups", Group.objects.all)) == []
    assert backend.get("groups") is None


def test_a_page_that_is_built_from_such_a_fetch_is_not_stored():
    view = cache_page(60, public=True)(lambda request: HttpResponse(names()))
    with snapshot():
        change(lambda: read_through().delete("names"))
        assert view(RequestFactory().get("/")).text == ""
    assert view(RequestFactory().get("/")).text == "new"
