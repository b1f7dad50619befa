"""Bytes from Redis build only what the user listed, and a bad entry costs one fetch."""

import dataclasses
import enum
import pickle
import subprocess
import sys
import tracemalloc
from collections import Counter, OrderedDict, deque
from collections.abc import Collection
from functools import reduce
from uuid import UUID, SafeUUID

import fuzz_unpickle
import pydantic
import pytest
from models import Colour, Crate, Line, Order, Plain, Row, shape
from support import never

from herdgate import InvalidValue
from herdgate._native import Codec, Engine, unpickle
from herdgate._run.blocking import run
from herdgate._values.codecs import Codecs
from herdgate._values.unsigned import Allowlist, NotListed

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
    assert run(engine, engine.view({}).set(key, "unused", None))
    run(engine, engine.view({}).close())


def named(module, name):
    return b"".join(b"\x8c%c%s" % (len(text), text.encode()) for text in (module, name)) + b"\x93"


def crafted(body):
    return b"\x80\x05" + body + b"."


def recalled(index):
    return b"j" + index.to_bytes(4, "little")


def deques_linked_from_the_top(count):
    """Each is still empty when it goes into the one before."""
    made = named("collections", "deque") + b"\x940" + b"h\x00)R\x940" * count
    return (
        made + b"".join(recalled(n) + recalled(n + 1) + b"a0" for n in range(1, count)) + b"h\x01"
    )


def tuples_made_from_lists(count):
    """The memo knows each list only as it was while empty."""
    made = named("models", "Row") + b"\x940)\x940"
    for last in range(1, 2 * count, 2):
        made += b"]\x94" + recalled(last) + b"a0h\x00" + recalled(last + 1) + b"\x85\x81\x940"
    return made + b"}" + recalled(2 * count + 1) + b"Ns"


def called(module, name, argument):
    return crafted(named(module, name) + fuzz_unpickle.phrase(argument) + b"\x85R")


def with_own_hook(module, name, hook, opcode):
    """An instance whose attribute, if it were taken for a method, would be called unguarded."""
    attribute = b"}" + fuzz_unpickle.phrase(hook) + named("builtins", "list") + b"sb"
    instance = named(module, name) + b")\x81" + attribute
    return crafted(instance + fuzz_unpickle.phrase("text") + opcode)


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
    "deep deques": crafted(deques_linked_from_the_top(5000)),
    "deep tuples of a listed class": crafted(tuples_made_from_lists(5000)),
    # With larger numbers, each of these would fill the memory.
    "a list from a range": called("builtins", "list", range(10**5)),
    "a listed tuple from a range": called("models", "Row", range(10**5)),
    "a deque from a range": called("collections", "deque", range(10**5)),
    "an own append": with_own_hook("collections", "OrderedDict", "append", b"a"),
    "an own __setstate__": with_own_hook("collections", "OrderedDict", "__setstate__", b"b"),
    "a listed class's own __setstate__": with_own_hook("models", "Line", "__setstate__", b"b"),
    "a range as a state": crafted(
        named("models", "Crate") + b")\x81" + fuzz_unpickle.phrase(range(10**5)) + b"b"
    ),
    "a fraction from an exponent": called("fractions", "Fraction", "1e9999"),
}


@pytest.mark.parametrize("max_memory", [0, "1MB"])
@pytest.mark.parametrize("payload", BAD_PAYLOADS.values(), ids=BAD_PAYLOADS)
def test_a_bad_entry_is_a_miss_that_one_fetch_repairs(connect, payload, max_memory):
    types = [Crate, Order, Row]
    cache = connect(types=types, max_memory=max_memory)
    plant(cache, "k", payload, types=types)
    assert cache.get("k", "miss") == "miss"
    assert cache.get_or_fetch("k", lambda: "good") == "good"
    assert cache.stats().damaged_entries == 1
    assert connect(types=types).get_or_fetch("k", never) == "good"
    assert (ran, Colour.RED.value, hasattr(Line, "_value_")) == ([], 1, False)


BASES = [tuple, list, dict, set, frozenset, str, bytes, bytearray, int, float, deque, Counter]
SUBCLASSES = [type(f"Sub_{base.__name__}", (base,), {}) for base in BASES]
globals().update((cls.__name__, cls) for cls in SUBCLASSES)


@pytest.mark.parametrize("cls", SUBCLASSES)
def test_a_listed_subclass_of_a_standard_class_loads(strict, cls):
    value = cls({1: 2} if issubclass(cls, Collection) else 1)
    strict.set("k", value, types=cls)
    assert shape(strict.get("k", types=cls)) == shape(value)


class Reduced:
    def __init__(self, *parts):
        self.parts = parts

    def __reduce__(self):
        return self.parts


class Numbers(pydantic.RootModel[list[int]]):
    pass


class Refusal(Exception):
    pass


LONG = range(10**6)
# Its `repr` doubles with each level.
DOUBLED = reduce(lambda inner, _: [inner, inner], range(20), [])
NAMED = Reduced(OrderedDict, (), {"__qualname__": DOUBLED})
SWELLING = {
    "an enum's complaint": Reduced(Colour, (DOUBLED,)),
    "the name of another's attribute": Reduced(getattr, (1, DOUBLED)),
    "an owner's name": Reduced(getattr, (NAMED, "x")),
    "a validating constructor": Reduced(Numbers, (LONG,)),
    "an exception's arguments": Reduced(Refusal, (), {"args": LONG}),
}
SWELLING = {name: pickle.dumps(value, 5) for name, value in SWELLING.items()}
SWELLING["a UUID's safety"] = crafted(
    named("uuid", "UUID") + b")\x81" + fuzz_unpickle.phrase({"is_safe": DOUBLED, "int": 1}) + b"b"
)


@pytest.mark.parametrize("payload", SWELLING.values(), ids=SWELLING)
def test_a_short_entry_is_refused_before_it_takes_much_memory(payload):
    rules = Allowlist([Colour, Numbers, Refusal])
    tracemalloc.start()
    try:
        with pytest.raises((NotListed, TypeError, ValueError)):
            unpickle(rules, payload)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


class Corner(enum.Enum):
    TOP = (0, 1)
    BOTTOM = [2]  # noqa: RUF012


class Access(enum.Flag):
    READ, WRITE = 1, 2


def test_the_guards_let_real_values_pass(connect):
    types = [Corner, Access, Numbers, Refusal]
    safe = UUID(int=1, is_safe=SafeUUID.safe)
    value = [*Corner, Access.READ | Access.WRITE, Numbers([1]), safe, Refusal(1, 2)]
    value[-1].code = 3
    connect(types=types).set("k", value)
    *read, refusal = connect(types=types).get("k")
    assert read == value[:-1] and read[-1].is_safe is SafeUUID.safe
    assert (refusal.args, refusal.code) == ((1, 2), 3)


@pytest.mark.parametrize("hook", ["__reduce_ex__", "__reduce__"])
def test_an_entry_cannot_make_callers_share_an_object(connect, hook):
    cache = connect()
    plant(cache, "k", pickle.dumps(Reduced(OrderedDict, (), {hook: str}), 5))
    for _ in range(4):
        cache.get("k")["mine"] = 1
    assert cache.get("k") == {}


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


def test_altered_pickles_load_or_fail_cleanly(tmp_path):
    command = [sys.executable, fuzz_unpickle.__file__, "0", tmp_path / "last", "--seed", "3"]
    assert "2,000 payloads" in subprocess.check_output(command, text=True)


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
