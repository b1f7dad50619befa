"""What Django documents for its caches. `RedisCache` takes the same tests."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Group
from django.core.cache import CacheKeyWarning
from django.http import HttpResponse
from django.test import Client
from django.utils.functional import SimpleLazyObject
from django.utils.safestring import SafeString, mark_safe
from django.utils.translation import gettext_lazy
from django.views.decorators.cache import cache_page
from rest_framework import serializers
from rest_framework.response import Response
from rest_framework.throttling import AnonRateThrottle
from rest_framework.views import APIView
from site_support import route

from harness import eventually


class Awaiting:
    """A backend's async methods, under the names of its blocking ones."""

    def __init__(self, backend):
        self.backend = backend

    def __getattr__(self, name):
        method = getattr(self.backend, f"a{name}")
        return lambda *args, **kwargs: asyncio.run(method(*args, **kwargs))


@pytest.fixture(params=["stock", "herdgate", "memory"])
def kind(request):
    return request.param


@pytest.fixture
def backend(use, kind):
    return use(kind)


@pytest.fixture(params=["blocking", "awaited"])
def cache(request, backend):
    return backend if request.param == "blocking" else Awaiting(backend)


def test_a_stored_none_differs_from_a_miss(cache, backend):
    assert (cache.get("key"), cache.get("key", 7), cache.has_key("key")) == (None, 7, False)
    assert cache.set("key", None) is None
    assert (cache.get("key", 7), cache.has_key("key"), "key" in backend) == (None, True, True)
    assert cache.get_many(["key", "absent"]) == {"key": None}
    assert not cache.add("key", 1)


def test_values_keep_their_types_and_are_copies(cache):
    for value in [0, -1, 2**70, True, 1.0, "1", "", b"", b"1", ..., (1,), date.max, {"ü": {1}}]:
        cache.set("key", value)
        assert (cache.get("key"), type(cache.get("key"))) == (value, type(value))
    cache.get("key")["ü"].add(2)
    assert cache.get("key") == {"ü": {1}}


def test_add_touch_and_delete_say_whether_the_key_was_there(cache):
    assert (cache.touch("key"), cache.delete("key")) == (False, False)
    assert (cache.add("key", 1), cache.add("key", 2), cache.get("key")) == (True, False, 1)
    assert (cache.touch("key"), cache.delete("key"), cache.delete("key")) == (True, True, False)


def test_counters_must_exist(cache):
    for change in (cache.incr, cache.decr):
        with pytest.raises(ValueError, match="not found"):
            change("key")
    assert cache.get_or_set("key", 0) == 0
    assert (cache.incr("key"), cache.incr("key", 10), cache.decr("key", 20)) == (1, 11, -9)
    assert (cache.get("key"), cache.get_or_set("key", 0)) == (-9, -9)


def test_add_and_incr_are_atomic(backend):
    def work(_):
        added = backend.add("key", 0)
        backend.incr("key")
        return added

    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(work, range(64))) == 1
    assert backend.get("key") == 64


def test_many_keys_at_once(cache):
    assert (cache.set_many({"a": 1, "b": [2], 3: "c"}), cache.set_many({})) == ([], [])
    assert cache.get_many(iter(["a", "b", "a", 3, "d"])) == {"a": 1, "b": [2], 3: "c"}
    assert (cache.delete_many(["a", "d"]), cache.delete_many([])) == (None, None)
    assert (cache.get_many(["a", "b"]), cache.get_many([])) == ({"b": [2]}, {})


def test_versions_are_separate_keys(cache):
    cache.set("key", "first")
    cache.set("key", "fifth", version=5)
    assert (cache.incr_version("key"), cache.decr_version("key", version=5)) == (2, 4)
    found = [cache.get("key", version=version) for version in range(1, 6)]
    assert found == [None, "first", None, "fifth", None]
    assert cache.delete("key", version=2)
    assert cache.get_many(["key"], version=4) == {"key": "fifth"}
    with pytest.raises(ValueError, match="not found"):
        cache.incr_version("key")


@pytest.mark.parametrize("timeout", [0, -1])
def test_a_timeout_of_zero_or_less_deletes(cache, timeout):
    cache.set_many(dict.fromkeys("abc", 1))
    cache.set("a", 2, timeout)
    cache.set_many({"b": 2}, timeout)
    assert not cache.add("c", 2, timeout)
    assert cache.get_or_set("c", lambda: 2, timeout) == 1
    assert cache.touch("c", timeout)
    assert cache.add("d", 2, timeout)
    assert (cache.get_or_set("e", 2, timeout), cache.get_or_set("f", lambda: 2, timeout)) == (2, 2)
    assert cache.get_many("abcdef") == {}


def test_each_call_gives_the_life_that_django_documents(use, kind):
    cache = use(kind, TIMEOUT=2)
    cache.set("forever", 1, None)
    cache.get_or_set("none", lambda: None, None)
    cache.set("touched", 1, 600)
    cache.touch("touched", None)
    cache.set("counted", 1, 600)
    cache.incr("counted")
    cache.set("shortened", 1, None)
    cache.touch("shortened")
    cache.set("default", 1)
    cache.add("added", 1)
    cache.get_or_set("filled", lambda: 1)
    eventually(lambda: not cache.get_many(["default", "added", "filled", "shortened"]))
    assert len(cache.get_many(["forever", "none", "touched", "counted"])) == 4


def test_a_default_timeout_of_zero_spares_calls_that_give_their_own(use, kind):
    cache = use(kind, TIMEOUT=0)
    cache.set("a", 1)
    cache.set("b", 1, 60)
    cache.get_or_set("c", lambda: 1, 60)
    assert cache.get_many("abc") == {"b": 1, "c": 1}


def test_get_or_set_takes_a_callable_or_a_value(cache):
    assert (cache.get_or_set("a", lambda: [1]), cache.get_or_set("a", lambda: [2])) == ([1], [1])
    assert (cache.get_or_set("b", None), cache.get_or_set("b", lambda: 2)) == (None, None)
    assert (cache.get_or_set("c", lambda: None), cache.get_or_set("c", 2)) == (None, None)
    assert cache.get_many("abc") == {"a": [1], "b": None, "c": None}
    assert (cache.get_or_set("d", lambda: 1), cache.incr("d"), cache.get_or_set("d", int)) == (
        1,
        2,
        2,
    )
    assert (cache.delete("a"), cache.get_or_set("a", lambda: [3])) == (True, [3])


def test_a_set_that_races_with_get_or_set_wins(cache, backend):
    def slow():
        backend.set("key", "set")
        return "computed"

    assert (cache.get_or_set("key", slow), cache.get("key")) == ("set", "set")


def test_version_and_key_function_come_from_the_settings(use, kind):
    cache = use(
        kind, VERSION=3, KEY_FUNCTION=lambda key, *rest: f"{rest}{key.lower()}".replace(" ", "")
    )
    cache.set("KEY", 1)
    assert (cache.get("key", version=3), cache.get("key", version=1)) == (1, None)


def test_keys_that_memcached_would_refuse_work_with_a_warning(backend):
    keys = ["a b\n{", "🐑" * 5000, "🐑" * 5001]
    with pytest.warns(CacheKeyWarning):
        backend.set_many({key: len(key) for key in keys})
        assert [backend.get(key) for key in keys] == [5, 5000, 5001]


def test_close_keeps_entries_and_clear_ends_them(cache):
    cache.set("a", 1, None)
    cache.get_or_set("b", lambda: 1)
    cache.close()
    assert len(cache.get_many("ab")) == 2
    cache.clear()
    assert (cache.get_many("ab"), cache.add("a", 2), cache.get_or_set("b", int)) == ({}, True, 0)


def test_djangos_own_objects_are_stored(backend, db):
    class Named(serializers.Serializer):
        name = serializers.CharField()

    group = Group.objects.create(name="staff")
    values = [group, Group.objects.all(), mark_safe("<b>"), gettext_lazy("Yes")]
    values += SimpleLazyObject(lambda: group), Named([group], many=True).data
    for store in (backend.set, lambda key, value: backend.get_or_set(key, lambda: value)):
        backend.delete_many(range(6))
        for key, value in enumerate(values):
            store(key, value)
        model, rows, safe, lazy, wrapped, data = map(backend.get, range(6))
        assert (model.name, list(rows), wrapped) == ("staff", [group], group)
        assert (type(safe), lazy, data) == (SafeString, "Yes", [{"name": "staff"}])


def test_async_methods_store_a_lazy_queryset(backend, db):
    group = Group.objects.create(name="staff")

    def lazy():
        return {"rows": Group.objects.all()}

    async def store():
        await backend.aset("set", lazy())
        await backend.aadd("add", lazy())
        await backend.aset_many({"many": lazy()})
        await backend.aget_or_set("filled", lazy)

    async_to_sync(store)()
    stored = backend.get_many(["set", "add", "many", "filled"]).values()
    assert [list(value["rows"]) for value in stored] == [[group]] * 4


def test_sessions(backend):
    def count(request):
        if "end" in request.GET:
            request.session.flush()
            return HttpResponse()
        request.session["count"] = request.session.get("count", 0) + 1
        return HttpResponse(request.session["count"])

    url, first, second, thief = route(count), Client(), Client(), Client()
    assert [client.get(url).text for client in (first, first, second, first)] == list("1213")
    thief.cookies["sessionid"] = first.cookies["sessionid"].value
    first.get(url, {"end": ""})
    assert thief.get(url).text == "1"


def test_rest_framework_throttles(backend):
    class Thrice(AnonRateThrottle):
        rate = "3/hour"

    class Limited(APIView):
        throttle_classes = (Thrice,)

        def get(self, request):
            return Response()

    url = route(Limited.as_view())
    assert [Client().get(url).status_code for _ in range(4)] == [200, 200, 200, 429]
    assert Client().get(url, REMOTE_ADDR="127.0.0.2").status_code == 200


def test_djangos_own_cache_page(backend):
    runs = iter("12")
    url = route(cache_page(60)(lambda request: HttpResponse(next(runs))))
    assert [Client().get(url).text for _ in range(2)] == ["1", "1"]
