"""Bytes from Redis build only what the user listed, and a bad entry costs one fetch."""

import dataclasses
import pickle
import random
import sys

import pytest
from models import TYPES, Colour, Line, Order, Plain, random_value
from support import never

from herdgate import InvalidValue
from herdgate._blocking import run
from herdgate._classes import reachable
from herdgate._codecs import Codecs
from herdgate._native import Codec, Engine, unpickle
from herdgate._unsigned import Rules

ran = []


def record(note):
    ran.append(note)


class Runs:
    def __reduce__(self):
        return record, ("ran",)


def plant(cache, key, payload, **options):
    """Store raw bytes where a reader with these options will look."""
    name = Codecs({}).choose(options, True, False).name
    raw = Codec(name, lambda _: payload, bytes, lambda value, _: value)
    engine = Engine(cache._options, lambda *_: raw)
    assert run(engine, engine.view({}).set(key, 0, None))
    run(engine, engine.view({}).close())


def named(module, name):
    return b"".join(b"\x8c%c%s" % (len(text), text.encode()) for text in (module, name)) + b"\x93"


def crafted(body):
    return b"\x80\x05" + body + b"."


SET_VALUE = b"N}\x8c\x07_value_K\x09s\x86b"
BAD_PAYLOADS = {
    "an unlisted function": pickle.dumps(Runs(), 5),
    "an unlisted class": pickle.dumps(Plain(1), 5),
    "an old protocol": pickle.dumps(Runs(), 2),
    "truncated": pickle.dumps([1, "two"], 5)[:-3],
    "trailing bytes": pickle.dumps([1], 5) + b".",
    "empty": b"",
    "not a pickle": b"{}",
    "a change to a listed class": crafted(named("models", "Line") + SET_VALUE),
    "a change to an enum member": crafted(named("models", "Colour") + b"K\x01\x85R" + SET_VALUE),
    "an attribute of a listed class": crafted(
        named("builtins", "getattr") + named("models", "Line") + b"\x8c\x08__init__\x86R"
    ),
    "a vast memo": crafted(b"Nr\xff\xff\xff\x7f"),
    "a vast length": crafted(b"\x96" + b"\xff" * 8),
    "deep tuples": crafted(b"})" + b"\x85" * 200_000 + b"Ns"),
    "deep lists": crafted(b"]" * 50_000 + b"a" * 49_999),
}


@pytest.mark.parametrize("payload", BAD_PAYLOADS.values(), ids=BAD_PAYLOADS)
def test_a_bad_entry_is_a_miss_that_one_fetch_repairs(connect, payload):
    cache = connect(types=Order)
    plant(cache, "k", payload, types=Order)
    assert cache.get("k", "miss") == "miss"
    assert cache.get_or_fetch("k", lambda: "good") == "good"
    assert cache.stats().damaged_entries == 1
    assert connect(types=Order).get_or_fetch("k", never) == "good"
    assert (ran, Colour.RED.value, hasattr(Line, "_value_")) == ([], 1, False)


def test_a_batch_fetches_only_its_bad_entries(connect):
    cache = connect()
    cache.set("good", 1)
    plant(cache, "bad", b"?")
    values = cache.get_or_fetch_many(["good", "bad"], lambda keys: dict.fromkeys(keys, 2))
    assert values == {"good": 1, "bad": 2}


@pytest.mark.parametrize("forger", [{}, {"secret": "other"}])
def test_a_signed_cache_runs_nothing_that_it_did_not_sign(connect, forger):
    plant(connect(**forger), "k", pickle.dumps(Runs(), 5))
    assert connect(secret="own").get_or_fetch("k", lambda: "good") == "good"
    assert ran == []


def test_altered_pickles_load_or_fail_cleanly():
    rng, rules, failures = random.Random(3), Rules(cls for cls, _ in reachable(TYPES)), 0
    for _ in range(2000):
        payload = bytearray(pickle.dumps(random_value(rng), 5))
        payload[rng.randrange(len(payload))] = rng.choice(payload)
        try:
            unpickle(rules, bytes(payload))
        except Exception:
            failures += 1
    assert 200 < failures < 2000


@pytest.mark.parametrize("options", [{}, {"secret": "s"}])
def test_releases_with_different_fields_each_fetch_once(connect, monkeypatch, options):
    def release(*fields):
        item = dataclasses.make_dataclass("Item", fields)
        item.__module__ = __name__
        return item, connect(types=list[item], max_memory=0, **options), [item(*fields)]

    releases, fetched = [release("id"), release("id", "name")], []
    for item, cache, value in releases * 3:
        monkeypatch.setattr(sys.modules[__name__], "Item", item, raising=False)
        assert cache.get_or_fetch("k", lambda value=value: fetched.append(1) or value) == value
    assert len(fetched) == 2


def test_listing_a_class_for_one_call_does_not_allow_it_in_others(strict):
    strict.set("k", Plain(1), types=[Plain])
    assert strict.get("k") is None
    with pytest.raises(InvalidValue):
        strict.set("k", Plain(1))
