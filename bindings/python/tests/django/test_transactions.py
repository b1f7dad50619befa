"""Uncommitted rows stay out of the cache, and invalidations outlast the commit."""

import asyncio
import threading
import unittest
from contextlib import suppress

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.contrib.auth.models import Group
from django.core.cache import caches
from django.db import connection, transaction
from django.http import Http404, HttpResponse
from django.test import Client, TestCase
from site_support import elsewhere, route
from support import Gate, in_thread, never, until

from harness import PATIENCE, eventually
from herdgate import Cache
from herdgate.django import cache_page, read_through

pytestmark = pytest.mark.usefixtures("db", "backend")


@pytest.fixture(params=["the backend's", "the project's own"])
def cache(request, connect):
    return read_through() if request.param == "the backend's" else connect()


@pytest.fixture
def names(cache):
    return cache.cached(key="names", tags=["groups"])(load)


def load():
    return sorted(Group.objects.values_list("name", flat=True))


def add(name="new"):
    Group.objects.create(name=name)


def test_a_transaction_that_has_written_sees_its_rows_and_shares_none(names):
    with transaction.atomic():
        add()
        assert names() == ["new"]
        assert elsewhere(names) == []
        assert names() == ["new"]
        transaction.set_rollback(True)
    assert names() == []


def test_it_joins_no_flight(cache):
    gate = Gate()
    leader = in_thread(cache.get_or_fetch, "key", gate)
    assert gate.entered.wait(PATIENCE)
    with transaction.atomic():
        add()
        assert cache.get_or_fetch("key", lambda: "own") == "own"
    gate.open()
    assert leader.result(PATIENCE) == "value"


@pytest.mark.parametrize(
    ("sql", "is_write"),
    [
        ("SELECT 1 AS updated_at", False),
        ("/* note */ (select 1) union (select 2)", False),
        ("WITH one AS (SELECT 1) SELECT * FROM one", False),
        ("SET LOCAL statement_timeout = 0", False),
        ("SELECT * FROM auth_group FOR UPDATE", True),
        ("WITH gone AS (DELETE FROM auth_group RETURNING id) SELECT * FROM gone", True),
        ("-- SELECT\nupdate auth_group SET name = name", True),
        ("/* a */ LOCK auth_group /* b */ -- SELECT", True),
        ("SET LOCAL statement_timeout = 0; TRUNCATE auth_group CASCADE", True),
        ("SELECT md5('a');", False),
        ("SELECT lo_create(0)", True),
        ('SELECT count(*) FROM pg_catalog."lo_create" (0)', True),
    ],
)
def test_only_writes_make_a_transaction_private(sql, is_write):
    cache = read_through()
    cache.set("key", "shared")
    with transaction.atomic(), transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(sql)
        assert cache.get_or_fetch("key", lambda: "own") == ("own" if is_write else "shared")


def test_a_transaction_does_not_inherit_the_last_ones_writes(cache):
    @transaction.atomic
    def request(writes):
        if writes:
            add()
            raise KeyError
        return cache.get_or_fetch("key", never)

    cache.set("key", 1)
    with suppress(KeyError):
        request(True)
    assert request(False) == 1


def test_a_refused_commit_does_not_end_the_transaction(names):
    with transaction.atomic():
        add()
        with pytest.raises(transaction.TransactionManagementError):
            transaction.commit()
        assert (names(), elsewhere(names)) == (["new"], [])


def test_a_fetcher_that_writes_is_stored_only_if_it_also_commits(cache):
    with transaction.atomic():
        cache.get_or_fetch("uncommitted", lambda: add("a") or 1)
    cache.get_or_fetch("committed", transaction.atomic(lambda: add("b") or 1))
    with transaction.atomic(), connection.cursor() as cursor:
        cache.get_or_fetch("hidden", lambda: cursor.execute("SELECT lo_create(0)") and 1)
    assert cache.get_many(["uncommitted", "committed", "hidden"]) == {"committed": 1}


def test_get_or_set_reads_but_stores_nothing_after_a_write(backend):
    backend.set("there", 1)
    with transaction.atomic():
        add()
        for get_or_set in (backend.get_or_set, async_to_sync(backend.aget_or_set)):
            assert (get_or_set("there", never), get_or_set("absent", lambda: 2)) == (1, 2)
    assert backend.get("absent") is None


@pytest.mark.parametrize(
    "invalidate",
    [
        lambda cache, names: names.invalidate(),
        lambda cache, names: cache.delete_many(iter(["names"])),
        lambda cache, names: cache.invalidate_tags("groups"),
        lambda cache, names: cache.clear(),
        lambda cache, names: async_to_sync(cache.adelete)("names"),
        lambda cache, names: async_to_sync(cache.ainvalidate_tags)("groups"),
    ],
)
def test_an_invalidation_is_repeated_before_any_commit_hook(cache, names, invalidate):
    seen = []
    with transaction.atomic():
        transaction.on_commit(lambda: seen.append(names()))
        invalidate(cache, names)
        add()
        assert elsewhere(names) == []
    assert seen == [["new"]]


def test_the_rules_hold_with_autocommit_off(names):
    transaction.set_autocommit(False)
    try:
        add()
        names.invalidate()
        assert (names(), elsewhere(names)) == (["new"], [])
        transaction.commit()
        assert elsewhere(names) == ["new"]
    finally:
        transaction.rollback()
        transaction.set_autocommit(True)


def test_async_code_inside_a_transaction_follows_it(cache):
    with transaction.atomic():
        add()
        assert async_to_sync(cache.aget_or_fetch)("key", sync_to_async(load)) == ["new"]
    assert cache.get("key") is None


def test_a_users_execute_wrapper_is_left_as_django_expects(names):
    def work():
        with connection.execute_wrapper(lambda execute, *statement: execute(*statement)):
            load()
        with transaction.atomic():
            add()
            return names(), elsewhere(names), len(connection.execute_wrappers)

    assert elsewhere(work) == (["new"], [], 1)


def test_a_transaction_that_predates_the_import_counts_as_written(script):
    source = """
        import django
        from django.conf import settings
        from django.core.cache import cache
        from django.db import transaction

        settings.configure(
            CACHES={"default": {"BACKEND": "herdgate.django.HerdgateCache"}},
            DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        )
        django.setup()
        for key in "ab":
            with transaction.atomic():
                cache.get_or_set(key, int)
        print(*cache.get_many("ab"))
    """
    assert script(source) == "b"


def test_a_closed_cache_does_not_fail_the_commit(caplog):
    with transaction.atomic(), Cache() as cache:
        add()
        cache.delete("key")
    assert (load(), "invalidation failed" in caplog.text) == (["new"], True)


def test_the_transactions_of_a_test_case_do_not_count(names):
    class Case(TestCase):
        def runTest(self):
            add("a")
            names()
            with self.assertNumQueries(0):
                assert names() == ["a"]
            for savepoint in (True, False):
                with (
                    self.captureOnCommitCallbacks() as hooks,
                    transaction.atomic(savepoint=savepoint),
                ):
                    names.invalidate()
                    before = names()
                    add(f"b{savepoint}")
                    assert names() == sorted([*before, f"b{savepoint}"])
                assert (len(names()), hooks) == (len(before) + 1, [])
                with self.assertNumQueries(0):
                    names()

    result = unittest.TestSuite([Case()]).run(unittest.TestResult())
    assert (result.testsRun, result.errors, result.failures) == (1, [], [])


def test_atomic_requests_cache_the_views_that_only_read(monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)

    @cache_page(60, public=True)
    def view(request):
        if "write" in request.GET:
            add()
            raise Http404
        return HttpResponse(len(load()))

    url = route(view)
    assert "hit" in [Client().get(url) for _ in range(2)][1]["Cache-Status"]
    assert (Client().get(url, {"write": ""}).status_code, load()) == (404, [])


def test_a_background_thread_closes_its_connection(cache):
    used = []

    def fetch():
        used.append(transaction.get_connection())
        return load()

    assert cache.get_or_fetch("key", fetch, background=True) == []
    assert used[0] is not transaction.get_connection()
    eventually(lambda: used[0].connection is None)


def test_a_background_task_has_its_own_thread_and_closes_its_connection(cache):
    used = []

    @sync_to_async
    def fetch():
        used.append((threading.current_thread(), transaction.get_connection()))
        return load()

    async def main():
        assert await cache.aget_or_fetch("key", fetch, background=True) == []
        await until(lambda: used[0][1].connection is None)
        return await sync_to_async(threading.current_thread)()

    for run in (async_to_sync(main), lambda: asyncio.run(main())):
        used.clear()
        cache.delete("key")
        assert run() is not used[0][0]


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("method", ["copy", "callproc"])
def test_a_write_that_passes_no_execute_wrapper_counts(cache, override, debug, method):
    override(DEBUG=debug)
    cache.set("key", "shared")
    with transaction.atomic(), connection.cursor() as cursor:
        assert not hasattr(cursor, "copy_from")
        assert cache.get_or_fetch("key", never) == "shared"
        if method == "copy":
            with cursor.copy("COPY auth_group (name) FROM STDIN") as rows:
                rows.write_row(["new"])
        else:
            cursor.callproc("lo_create", [0])
        assert cache.get_or_fetch("key", lambda: "own") == "own"


@pytest.mark.parametrize(
    "delete", [lambda it: it.delete("names"), lambda it: it.delete_many(["names"])]
)
def test_a_plain_delete_is_repeated_after_the_commit(backend, delete):
    with transaction.atomic():
        delete(backend)
        add()
        assert elsewhere(lambda: caches["other"].get_or_set("names", load)) == []
    assert backend.get_or_set("names", load) == ["new"]


def test_the_repeat_spares_a_later_value_and_another_holders_lock(backend):
    assert backend.add("lock", "mine")
    with transaction.atomic():
        add()
        backend.delete_many(["lock", "session"])
        backend.set("session", "new")
        assert elsewhere(lambda: caches["other"].add("lock", "theirs"))
    assert backend.get_many(["lock", "session"]) == {"lock": "theirs", "session": "new"}


@pytest.mark.parametrize("is_rolled_back", [False, True])
def test_a_rollback_ends_the_values_that_were_set_since_its_savepoint(backend, is_rolled_back):
    cache = read_through()
    with transaction.atomic():
        add()
        cache.set("outer", load())
        backend.set("throttle", 1)
        with transaction.atomic():
            cache.set_many({"inner": 1})
            transaction.set_rollback(True)
        assert cache.get_many(["inner", "outer"]) == {"outer": ["new"]}
        transaction.set_rollback(is_rolled_back)
    assert (cache.get("outer"), backend.get("throttle")) == (None if is_rolled_back else ["new"], 1)


def test_a_page_that_is_private_for_its_write_is_named(caplog):
    def counts_visits(request):
        add()
        return HttpResponse()

    Client().get(route(transaction.atomic(cache_page(60, guests=True)(counts_visits))))
    assert "counts_visits was not cached: it writes in a transaction" in caplog.text
