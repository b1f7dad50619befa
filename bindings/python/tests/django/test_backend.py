"""What the backend does beyond Django's contract."""

import asyncio
import pickle
import subprocess
import sys
from datetime import timedelta
from functools import partial
from itertools import count
from unittest.mock import Mock

import pytest
from asgiref.sync import SyncToAsync
from django.contrib.auth.models import Group
from django.core.cache import cache as default
from django.core.cache import caches
from django.core.exceptions import ImproperlyConfigured
from site_support import burst, elsewhere
from support import Gate, in_thread, never

from harness import PATIENCE, Server, eventually
from herdgate import InvalidOption, InvalidValue, LimitExceeded, Unconfirmed
from herdgate.django import HerdgateCache, read_through
from herdgate.testing import advance_clock

runs = []


@read_through().cached(tags=["product:{id}"])
def product(id):
    runs.append(id)
    return len(runs)


def test_get_or_set_runs_one_callable_for_all_threads(backend):
    gate = Gate()
    assert burst([partial(default.get_or_set, "key", gate)] * 10, gate) == ["value"] * 10
    assert (gate.runs, caches["other"].get_or_set("key", never)) == (1, "value")


@pytest.mark.parametrize("method", ["get_many", "delete_many"])
def test_a_batch_past_the_limit_is_not_read_to_its_end(backend, method):
    keys = iter(range(300_000))
    with pytest.raises(LimitExceeded):
        getattr(backend, method)(keys)
    assert next(keys, None)


def test_the_async_methods_use_no_thread(backend, monkeypatch):
    monkeypatch.delattr(SyncToAsync, "__call__")
    gate = Gate()
    gate.open()

    async def main():
        calls = [backend.aget_or_set("key", gate.awaited) for _ in range(10)]
        assert await asyncio.gather(*calls) == ["value"] * 10
        await backend.aset_many({"a": await backend.aget_or_set("b", 1)})
        assert (await backend.adecr("a"), await backend.aincr_version("a")) == (0, 2)
        assert await backend.ahas_key("b") and await backend.atouch("b")
        await backend.adelete_many(await backend.aget_many("ab"))
        await backend.aclear()
        await backend.aclose()

    asyncio.run(main())
    assert gate.runs == 1


def test_plain_operations_see_another_process_at_once_and_publish_nothing(backend, server):
    other = caches["other"]
    for cache in (backend, other):
        cache.get("warm")
    eventually(lambda: read_through().health().ok and read_through("other").health().ok)
    before = server.calls().get("publish", 0)
    for number in range(100):
        other.set("session", number)
        assert backend.get("session") == number
    other.delete("session")
    assert backend.get("session") is None
    assert read_through().stats().memory_hits == 0
    # What remains is heartbeats.
    assert server.calls().get("publish", 0) - before < 100


def test_a_plain_write_fences_another_process_and_reaches_its_memory(backend):
    other, gate = caches["other"], Gate("old")
    filling = in_thread(other.get_or_set, "key", gate)
    assert gate.entered.wait(PATIENCE)
    backend.delete("key")
    gate.open()
    filling.result(PATIENCE)
    assert backend.get("key") is None
    assert other.get_or_set("key", lambda: "filled") == "filled"
    backend.set("key", "set")
    eventually(lambda: other.get_or_set("key", never) == "set")


def test_none_has_the_whole_timeout_and_old_entries_are_accepted(use):
    cache = use("memory")
    cache.get_or_set("none", lambda: None, 3600)
    cache.set("old", 1, None)
    cache.set("counter", 1, 3100)
    cache.incr("counter")
    advance_clock(3000, read_through())
    assert (cache.get_or_set("none", never), cache.get_or_set("old", never, 5)) == (None, 1)
    assert cache.get("counter") == 2
    advance_clock(101, read_through())
    assert cache.get("counter") is None


def test_a_changed_entry_is_never_refreshed_early(use):
    cache = use("memory", {"beta": 1e9, "jitter": 0})
    for key in ("untouched", "set", "incr", "touch"):
        cache.get_or_set(key, lambda: 1, 100)
    cache.set("set", 1, 100)
    cache.incr("incr", 0)
    cache.touch("touch", 100)
    advance_clock(60, read_through())
    assert [cache.get_or_set(key, never) for key in ("set", "incr", "touch")] == [1, 1, 1]
    assert cache.get_or_set("untouched", lambda: 2) == 2


def test_without_redis_plain_operations_raise_and_are_not_replayed(use):
    with Server() as server:
        cache = use(LOCATION=server.url, options={"redis_timeout": 1})
        server.kill()
        for name, *arguments in [
            ("get",),
            ("set", 1),
            ("add", 1),
            ("incr",),
            ("touch",),
            ("delete",),
        ]:
            with pytest.raises(Unconfirmed):
                getattr(cache, name)("key", *arguments)
        assert (cache.get_or_set("key", lambda: 1), cache.get_or_set("key", never)) == (1, 1)
        with pytest.raises(Unconfirmed):
            cache.clear()
        assert read_through().health().queued_invalidations == 0
        server.start()
        eventually(lambda: read_through().health().ok)


def test_memory_reads_are_an_option(use):
    cache = use(options={"direct": False})
    cache.set("key", 1)
    eventually(lambda: cache.get("key") == 1 and read_through().stats().memory_hits)
    caches["other"].set("key", 2)
    eventually(lambda: cache.get("key") == 2)


def test_clear_spares_other_prefixes_and_programs(entry, override, server):
    override(CACHES={"default": entry(), "other": entry(KEY_PREFIX="spared")})
    server.run("SET", "foreign", "1")
    for alias in caches:
        caches[alias].set("key", 1)
    default.clear()
    assert (default.get("key"), caches["other"].get("key")) == (None, 1)
    assert server.run("EXISTS", "foreign") == 1


def test_clear_reaches_another_process(backend):
    backend.set("key", 1, None)
    assert caches["other"].get("key") == 1
    backend.clear()
    eventually(lambda: caches["other"].get("key") is None)


def test_entries_are_signed_with_the_secret_key_and_its_fallbacks(use, override):
    use().set("key", {"user": 1})
    override(SECRET_KEY="new", SECRET_KEY_FALLBACKS=["for tests"])
    assert use().get("key") == {"user": 1}
    override(SECRET_KEY_FALLBACKS=[])
    assert use().get("key") is None


def test_every_thread_has_the_same_core(use):
    cache = use("memory")
    cache.set("key", 1)
    assert elsewhere(lambda: (caches["default"] is cache, default.get("key"))) == (False, 1)


def test_the_primary_is_taken_from_a_list_of_servers(use, server):
    use().set("key", 1)
    replica = f"{server.url}?db=9"
    for location in ([server.url, replica], f"{server.url},{replica}", f"{server.url};{replica}"):
        assert use(LOCATION=location).get("key") == 1


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"LOCATION": None}, "LOCATION.*environment variable"),
        ({"LOCATION": ""}, "LOCATION.*environment variable"),
        ({"LOCATION": "http://:hunter2@127.0.0.1"}, "LOCATION URL"),
        ({"OPTIONS": {"SERIALIZER": "", "MAX_ENTRIES": 1}}, "(?s)codec.*max_memory"),
        ({"OPTIONS": {"CLIENT_CLASS": "django_redis.client.DefaultClient"}}, "CLIENT_CLASS"),
        ({"OPTIONS": {"password": "hunter2"}}, "LOCATION URL"),
        ({"OPTIONS": {"redis": "memory://"}}, "LOCATION"),
        ({"OPTIONS": {"secret": None}}, "secret"),
        ({"OPTIONS": {"direct": "no"}}, "direct"),
    ],
)
def test_settings_that_cannot_work_are_named(use, settings, named):
    with pytest.raises(ImproperlyConfigured, match=named) as refusal:
        use(**settings)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("hour", [3600, "3600", "1h", timedelta(hours=1)])
def test_a_timeout_is_any_duration(use, hour):
    cache = use("memory", TIMEOUT=hour)
    cache.set("default", 1)
    cache.set("given", 1, hour)
    advance_clock(3500, read_through())
    assert len(cache.get_many(["default", "given"])) == 2
    advance_clock(101, read_through())
    assert cache.get_many(["default", "given"]) == {}
    with pytest.raises(InvalidOption, match='"5m"'):
        use("memory", TIMEOUT="soon")


@pytest.mark.parametrize(
    ("name", "advice"),
    [("delete_pattern", "invalidate_tags"), ("lock", "alias"), ("stats", "read_through")],
)
def test_a_method_of_another_api_says_where_to_turn(backend, name, advice):
    assert not hasattr(default, name)
    with pytest.raises(AttributeError, match=advice):
        getattr(default, name)


def test_a_hit_follows_the_backends_prefix_version_and_key_function(use):
    cache, numbers = use("memory"), count()

    def read():
        return [cache.get_or_set("key", numbers.__next__) for _ in range(2)]

    seen = [read()]
    for name, value in {"key_prefix": "b", "version": 2, "key_func": lambda *_: "own"}.items():
        setattr(cache, name, value)
        seen.append(read())
    assert seen == [[0, 0], [1, 1], [2, 2], [3, 3]]


def test_a_bad_value_is_refused_and_the_key_stays_usable(backend):
    backend.set("key", "text")
    for mistake in (partial(backend.set, "key", lambda: 1), partial(backend.incr, "key")):
        with pytest.raises(InvalidValue):
            mistake()
    assert backend.get("key") == "text"


def test_the_read_through_api_is_on_the_backends_core(use):
    use()
    first = product(1)
    assert product(1) == first
    read_through().invalidate_tags("product:1")
    assert product(1) == first + 1
    default.clear()
    assert product(1) == first + 2
    read_through().close()
    assert product(1) == first + 2
    with pytest.raises(InvalidOption, match="CACHES"):
        read_through().configure(ttl=1)


def test_the_read_through_api_follows_the_settings(override):
    override(CACHES={"default": {"BACKEND": "django.core.cache.backends.dummy.DummyCache"}})
    assert product(1) != product(1)
    override(CACHES={"default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}})
    with pytest.raises(ImproperlyConfigured, match="LocMemCache"):
        product(1)


def test_a_cached_function_returns_models_and_querysets(backend, db):
    group = Group.objects.create(name="staff")
    load = Mock(return_value=(group, Group.objects.all()))
    for _ in range(2):
        model, rows = read_through().get_or_fetch("groups", load)
        assert (model.name, [row.name for row in rows]) == ("staff", ["staff"])
        model.name = rows[0].name = "changed"
    assert read_through("other").get_or_fetch("groups", never)[0] == group
    assert load.call_count == 1


def test_only_the_integration_imports_django_and_it_needs_no_settings():
    program = (
        "import sys, herdgate; assert 'django' not in sys.modules; import herdgate.django\n"
        "cache = herdgate.Cache(); assert cache.get_or_fetch('key', int) == 0; cache.delete('key')"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=5 * PATIENCE)


def test_a_model_is_copied_as_unpickling_would_make_it(backend):
    group = Group.from_db("default", ["id", "name"], [1, "staff"])
    group._state.fields_cache["parent"], group.notes = Group(id=2), [1]
    for _ in range(4):
        copy = backend.get_or_set("group", lambda: group)
        assert type(copy) is Group and copy is not group
        assert vars(copy) | {"_state": 0} == vars(pickle.loads(pickle.dumps(group))) | {"_state": 0}
        assert vars(copy._state) == vars(group._state)
        assert copy._state.fields_cache["parent"].name == ""
        copy.notes.append(2)
        copy._state.db, copy._state.fields_cache["parent"].name = "other", "changed"


def test_a_model_keeps_its_memory_views(backend):
    group = Group(id=1)
    group.picture = memoryview(b"bytes")
    copies = [backend.get_or_set("group", lambda: group) for _ in range(4)]
    assert [bytes(copy.picture) for copy in copies] == [b"bytes"] * 4


def test_a_model_that_restores_itself_does_so_for_each_copy(backend, monkeypatch):
    def restore(group, state):
        vars(group).update(state, lock=object())

    monkeypatch.setattr(Group, "__setstate__", restore)
    monkeypatch.setattr(Group, "__getstate__", lambda group: {"id": group.id})
    copies = [backend.get_or_set("group", lambda: Group(id=1)) for _ in range(4)]
    assert len({id(copy.lock) for copy in copies}) == 4


def test_options_take_a_verbatim_namespace():
    with pytest.raises(ImproperlyConfigured, match="verbatim_namespace"):
        HerdgateCache("memory://", {"OPTIONS": {"namespace": "shop "}})
    options = {"namespace": "shop ", "verbatim_namespace": True}
    assert HerdgateCache("memory://", {"OPTIONS": options})._engine.namespace == "shop "
