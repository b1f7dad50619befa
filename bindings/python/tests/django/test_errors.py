"""What the cache does when Redis or the origin fails, and when the origin refuses."""

import asyncio
import pickle

import pytest
from django.contrib.auth.models import User
from django.core.cache import caches
from django.core.exceptions import PermissionDenied
from django.http import Http404
from django.test import Client
from rest_framework.exceptions import NotAuthenticated
from site_support import route
from support import Gate, in_thread, never

from harness import PATIENCE, Server
from herdgate import FetchFailed, InvalidValue, Overloaded, Unconfirmed
from herdgate.django import cache_page, read_through
from herdgate.testing import advance_clock

WITHOUT_REDIS = [
    ("get", ("key", "default"), "default"),
    ("get_many", (["key"],), {}),
    ("get_or_set", ("key", 5), 5),
    ("has_key", ("key",), False),
    ("set", ("key", 1), None),
    ("set_many", ({"key": 1},), ["key"]),
    ("add", ("key", 1), False),
    ("incr", ("key",), None),
    ("touch", ("key",), False),
    ("delete", ("key",), False),
    ("delete_many", (["key"],), None),
    ("clear", (), False),
]


@pytest.mark.parametrize("option", ["ignore_exceptions", "IGNORE_EXCEPTIONS"])
def test_ignore_exceptions_is_exact_while_redis_answers_and_then_fails_open(use, option):
    with Server() as server:
        backend = use(options={option: True}, LOCATION=server.url)
        assert [backend.add("key", 1), backend.add("key", 1), backend.incr("key")] == [
            True,
            False,
            2,
        ]
        with pytest.raises(ValueError, match="not found"):
            backend.incr("absent")
    for name, arguments, result in WITHOUT_REDIS:
        assert getattr(backend, name)(*arguments) == result, name
        assert asyncio.run(getattr(backend, f"a{name}")(*arguments)) == result, name
    with pytest.raises(Unconfirmed):
        use(LOCATION=server.url).add("key", 1)


@pytest.mark.parametrize("kind", ["herdgate", "memory"])
def test_an_unpicklable_value_raises_pickles_error_too(use, kind):
    backend = use(kind, {"ignore_exceptions": True})
    for store in backend.set, backend.add, lambda key, value: backend.set_many({key: value}):
        with pytest.raises(pickle.PickleError) as raised:
            store("key", lambda: None)
        assert isinstance(raised.value, InvalidValue)


@pytest.mark.parametrize("error", [Http404, PermissionDenied, User.DoesNotExist, NotAuthenticated])
def test_no_stale_value_hides_a_refusal(use, error):
    backend = use("memory", {"stale_if_error": "1h"})

    def fail(error):
        raise error

    for key in "failed", "refused":
        backend.get_or_set(key, lambda: "old", 60)
    advance_clock(120, read_through())
    assert backend.get_or_set("failed", lambda: fail(OSError)) == "old"
    with pytest.raises(error):
        backend.get_or_set("refused", lambda: fail(error))


def test_a_view_answers_fetch_failed_with_a_503(backend):
    def view(request):
        raise FetchFailed("in another process")

    assert Client().get(route(cache_page(60, public=True)(view))).status_code == 503


def test_options_take_the_fleets_limit(use):
    backend = use(options={"fleet_max_fetches": "1", "queue_timeout": 0.05})
    gate = Gate()
    holder = in_thread(backend.get_or_set, "slow", gate)
    assert gate.entered.wait(PATIENCE)
    with pytest.raises(Overloaded):
        caches["other"].get_or_set("second", never)
    gate.open()
    assert holder.result(PATIENCE) == "value"
