"""Every caller gets an equal value of the same types, as its own copy."""

import asyncio
import gc
import json
import math
import random
import threading
import weakref
from collections import OrderedDict
from dataclasses import dataclass
from decimal import Decimal
from functools import partial, reduce

import numpy
import pydantic
import pytest
from models import TYPES, Line, Markup, Plain, Product, mutable_parts, random_value, shape
from support import Gate, in_thread, never, wait_for_waiters

from harness import PATIENCE
from herdgate import Cache, InvalidValue, LimitExceeded


@pytest.mark.parametrize("options", [{"types": TYPES}, {"secret": "s"}], ids=["listed", "signed"])
def test_random_values_come_back_the_same_from_every_tier(connect, options):
    rng, cache, peer = random.Random(1), connect(**options), connect(**options)
    for number in range(300):
        value, key = random_value(rng), str(number)
        results = [
            cache.get_or_fetch(key, lambda value=value: value),
            cache.get_or_fetch(key, never),
            cache.get(key),
            peer.get_or_fetch(key, never),
            peer.get_or_fetch(key, never),
        ]
        assert [shape(result) for result in results] == [shape(value)] * 5
        parts = [mutable_parts(owner) for owner in (value, *results)]
        assert len(set().union(*parts)) == sum(map(len, parts))


def test_random_values_under_json_come_back_the_same_or_are_refused(cache):
    rng, kept = random.Random(2), 0
    for number in range(500):
        value = random_value(rng, depth=rng.randrange(3))
        try:
            cache.set(str(number), value, codec="json")
        except InvalidValue:
            continue
        kept += 1
        assert shape(cache.get(str(number), codec="json")) == shape(value)
    assert 50 < kept < 450


@pytest.mark.parametrize("value", [None, 0, False, "", b"", [], {}, (), 0.0, ...], ids=repr)
def test_a_falsy_value_is_fetched_once(connect, value):
    cache, peer = connect(secret="s"), connect(secret="s")
    results = [cache.get_or_fetch("k", lambda: value)]
    results += [reader.get_or_fetch("k", never) for reader in (cache, peer, peer)]
    results.append(peer.get("k", "missing"))
    assert list(map(shape, results)) == [shape(value)] * 5


@pytest.mark.parametrize("share", [False, True])
def test_a_fetcher_that_keeps_its_result_cannot_change_the_entry(cache, share):
    def value():
        return {"list": [1], "dict": {1: 1}, "set": {1}, "bytes": bytearray(1)}

    kept = value()
    first = cache.get_or_fetch("k", lambda: kept, share=share)
    for owner in [kept] if share else [kept, first]:
        for part in *owner.values(), owner:
            part.clear()
    assert cache.get_or_fetch("k", never, share=share) == value()


class Counted(Plain):
    made = 0

    def __new__(cls, *_contents):
        cls.made += 1
        return super().__new__(cls)


def test_each_copy_is_made_by_its_class_own_new(cache):
    cache.get_or_fetch("k", lambda: Counted(1))
    before = Counted.made
    assert [cache.get("k").contents for _ in range(3)] == [1] * 3
    assert Counted.made == before + 3


@pytest.mark.parametrize("codec", ["pickle", "json"])
def test_callers_of_a_value_that_memory_does_not_hold_get_their_own_copies(connect, codec):
    cache = connect(max_memory=0, codec=codec)
    cache.set("k", [[1]])

    async def herd():
        return await asyncio.gather(*(cache.aget_or_fetch("k", never) for _ in range(20)))

    results = [cache.get("k"), cache.get_or_fetch("k", never), *asyncio.run(herd())]
    assert results == [[[1]]] * 22
    assert len({id(result[0]) for result in results}) == 22


@pytest.mark.parametrize("max_memory", [0, "1MB"])
def test_waiters_get_their_own_copies_from_one_decoding(max_memory):
    decoded = []
    codec = (json.dumps, lambda payload: decoded.append(payload) or json.loads(payload))
    cache, gate = Cache(codec=codec, max_memory=max_memory), Gate([[1]])

    async def herd():
        calls = [asyncio.create_task(cache.aget_or_fetch("k", gate.awaited)) for _ in range(20)]
        return await asyncio.gather(*calls)

    results = in_thread(asyncio.run, herd())
    wait_for_waiters(cache, 19)
    gate.open()
    assert len({id(result[0]) for result in results.result(PATIENCE)}) == 20
    assert len(decoded) == 1


def test_shared_callers_get_one_object_that_copies_are_not_made_from(cache):
    shared = cache.get_or_fetch("k", lambda: [[1]], share=True)
    assert cache.get_or_fetch("k", never, share=True) is shared
    shared[0].append(2)
    assert cache.get_or_fetch("k", never) == [[1]]
    assert cache.get("k", share=True) is shared


def test_an_object_held_twice_and_a_cycle_keep_their_form(strict):
    inner, cycle = [1], []
    cycle.append(cycle)
    first = strict.get_or_fetch("k", lambda: [inner, inner, cycle])
    second = strict.get("k")
    assert second[0] is second[1] is not first[0]
    assert second[2][0] is second[2] is not first[2]


def test_values_without_a_usable_equality_are_kept(cache):
    value = [Plain([1]), math.nan, Decimal("NaN"), Line(math.nan), "\ud800"]
    cache.set("k", value)
    assert shape(cache.get("k")) == shape(value)


def test_arrays_do_not_share_memory(cache):
    cache.get_or_fetch("k", lambda: {"a": numpy.zeros(5000)})["a"][0] = 1
    cache.get("k")["a"][1] = 1
    assert not cache.get("k")["a"].any()


def test_a_model_keeps_its_parsed_time_zone_and_its_set_fields(strict):
    product = Product.model_validate({"id": 1, "seen": "2024-01-01T00:00:00+02:00"})
    strict.get_or_fetch("k", lambda: product, types=Product).prices = []
    assert strict.get("k", types=Product).model_fields_set == {"id", "seen"}
    assert strict.get("k", types=Product) == product


class Shrinks(dict):
    def __reduce__(self):
        return dict, ()


@dataclass
class Forgets:
    kept: int
    lost: int = 0

    def __getstate__(self):
        return {"kept": self.kept}


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        ([Plain(1)], {}, "models.Plain.*`types=`.*`secret=`"),
        (Plain(Markup()), {"types": Plain}, "models.Markup"),
        ({"a": threading.Lock()}, {}, "lock.*plain data"),
        ((n for n in ()), {}, "generator"),
        ([Shrinks(a=1)], {}, "Shrinks.*as a builtins.dict"),
        ([object()], {}, "builtins.object"),
        (Forgets(1, 2), {"types": Forgets}, "Forgets.*changed"),
        ([(1,)], {"codec": "json"}, "tuple.*as a builtins.list.*default codec"),
        ({1: 2}, {"codec": "json"}, "int.*as a builtins.str"),
        (math.nan, {"codec": "json"}, "finite"),
        ("text", {"codec": "bytes"}, "str.*convert it to bytes"),
        (1, {"codec": (len, len)}, "int cannot be cached"),
        ("a", {"codec": (len, len)}, "must encode to bytes"),
        ("a", {"codec": (str, int)}, "must decode what it encodes"),
    ],
)
def test_a_value_that_cannot_be_kept_is_refused_with_the_fix(strict, value, options, message):
    with pytest.raises(InvalidValue, match=message):
        strict.get_or_fetch("k", lambda: value, **options)
    with pytest.raises(InvalidValue, match=message):
        strict.set("k", value, **options)
    assert strict.get_or_fetch("k", lambda: 1) == 1


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v,), lambda v: {"k": v}])
def test_nesting_is_limited(connect, wrap):
    cache, value = connect(), 0
    for _ in range(256):
        value = wrap(value)
    cache.set("k", value)
    assert connect().get("k") == value
    with pytest.raises(LimitExceeded, match="256"):
        cache.set("k", wrap(value))
    for _ in range(5000):
        value = wrap(value)
    with pytest.raises(LimitExceeded):
        cache.set("k", [Plain(1), value], types=Plain)


def test_codecs_pass_values_through_and_keep_apart(connect):
    cache, peer = connect(), connect()
    for codec, value in [("bytes", b"\0"), ("json", {"a": 1}), (json, [2]), ("pickle", (3,))]:
        assert cache.get_or_fetch("k", lambda value=value: value, codec=codec) == value
        assert peer.get("k", codec=codec) == value
    assert cache.get_or_fetch("none", lambda: None, codec="bytes") is None
    assert peer.get_or_fetch("none", never, codec="bytes") is None


def test_an_integer_can_be_counted_on(connect):
    cache = connect()
    cache.set("n", 41)
    assert cache.incr("n") == connect().get("n") == 42


def test_a_cycle_made_from_a_copy_is_collected(cache):
    cache.set("k", {"list": [1], "dict": {"a": 1}})
    copy = cache.get("k")
    for part in copy["list"], copy["dict"]:
        part[0] = Plain(part)
    alive = [weakref.ref(part[0]) for part in copy.values()]
    del copy, part
    gc.collect()
    assert [reference() for reference in alive] == [None, None]


@pytest.mark.parametrize("enabled", [False, True])
def test_the_collector_is_left_as_it_was(connect, enabled):
    connect().set("k", [[1], {"a": Decimal(1)}])
    cache, seen = connect(), []
    (gc.enable if enabled else gc.disable)()
    try:
        for _ in range(3):
            seen.append((cache.get_or_fetch("k", never)[0], gc.isenabled()))
    finally:
        gc.enable()
    assert seen == [([1], enabled)] * 3


def test_a_codec_that_keeps_what_it_decodes_cannot_change_the_entry():
    kept = [[1]]
    cache = Cache(codec=(lambda _value: b"kept", lambda _payload: kept))
    for _ in range(2):
        cache.get_or_fetch("k", lambda: [[1]])[0].append(2)
    assert kept == [[1]]
    kept[0].append(3)
    assert cache.get("k") == [[1]]


def test_a_lapsed_ticket_is_renewed_without_decoding_again():
    decoded = []
    cache = Cache(
        ttl="1h", codec=(json.dumps, lambda data: decoded.append(data) or json.loads(data))
    )
    cache.set("k", [1])
    for _ in range(3):
        assert cache.get_or_fetch("k", never) == [1]
        assert cache.get_or_fetch_many(["k"], never) == {"k": [1]}
        cache._engine.advance_clock("5m")
    assert (len(decoded), cache.stats().memory_hits) == (2, 6)
    cache._engine.advance_clock("1h")
    assert cache.get_or_fetch("k", lambda: [2]) == [2]


def test_hits_that_decode_anew_keep_nothing():
    def decode(_payload):
        made.append(weakref.ref(twice := Plain(1)))
        return [twice, twice]

    made, cache = [], Cache(codec=(lambda _value: b"twice", decode))
    for _ in range(10):
        cache.get_or_fetch("k", list)
    assert len(made) >= 10 and not any(reference() for reference in made)


def test_decoded_values_leave_with_their_entries():
    cache, held = Cache(max_memory="200KB", share=True), []
    for key in map(str, range(3000)):
        cache.get_or_fetch(key, lambda: Plain("x" * 1000))
        held.append(weakref.ref(cache.get_or_fetch(key, never)))
    assert 0 < sum(ref() is not None for ref in held) < 300


@pytest.mark.parametrize(
    "store",
    [
        # Twice, since keys that are read once do not push out the others.
        lambda cache, key: [cache.get_or_fetch(key, lambda: "x" * 1000) for _ in range(2)],
        lambda cache, key: cache.set(key, "x" * 1000),
        lambda cache, key: cache.set_many({key: "x" * 1000}),
        lambda cache, key: cache.add(key, "x" * 1000),
        lambda cache, key: cache.incr(key),
    ],
)
def test_decoded_values_leave_when_other_entries_evict_them(store):
    cache = Cache(max_memory="200KB", share=True)
    held = [weakref.ref(cache.get_or_fetch(f"held:{n}", lambda: Plain(1))) for n in range(50)]
    assert all(ref() for ref in held)
    for number in range(5000):
        store(cache, str(number))
    assert not any(ref() for ref in held)


def test_a_dropped_cache_frees_its_values():
    cache = Cache()
    value = cache.get_or_fetch("k", lambda: Plain(1), share=True)
    value.contents, dropped = cache, weakref.ref(value)
    del cache, value
    gc.collect()
    assert dropped() is None


def test_a_large_dict_comes_back_from_redis(connect):
    cache = connect(max_memory=0)
    many = {f"{number:0{number % 50}}é": number for number in range(5000)}
    cache.set("many", many)
    assert cache.get("many") == cache.get("many") == many


class Slotted:
    __slots__ = ("__hidden", "given", "unset")

    def __init__(self, given):
        self.given, self.__hidden = given, [given]

    def parts(self):
        return self.given, self.__hidden, hasattr(self, "unset")


class Mixed(Slotted):
    def __init__(self, given):
        super().__init__(given)
        self.more = [given]

    def parts(self):
        return *super().parts(), self.more


class Shadowed(Mixed):
    given = None


class Borrower(Plain):
    key = Slotted.given

    def __init__(self, given):
        super().__init__([given])

    def parts(self):
        return (self.contents,)


class Private(pydantic.BaseModel, extra="allow"):
    given: int
    _hidden: list = pydantic.PrivateAttr(default_factory=lambda: [1])

    def __init__(self, given):
        super().__init__(given=given, more=[given])

    def parts(self):
        return self.given, self._hidden, self.more, self.model_fields_set


@pytest.mark.parametrize("cls", [Slotted, Mixed, Shadowed, Borrower, Private])
def test_each_copy_has_its_own_slots_and_attributes(connect, cls):
    cache, peer = connect(types=cls), connect(types=cls)
    cache.get_or_fetch("k", lambda: cls(1))
    for reader in cache, cache, cache, peer, peer, peer:
        copy = reader.get_or_fetch("k", never)
        assert (type(copy), copy.parts()) == (cls, cls(1).parts())
        for part in copy.parts():
            if isinstance(part, (list, set)):
                part.clear()


class Link:
    __slots__ = ("inner",)


Link.alias = Link.inner


def test_a_slot_with_two_names_is_copied_once():
    cache, freed = Cache(), []
    outer, outer.inner, outer.inner.inner = Link(), Link(), Link()
    cache.get_or_fetch("k", lambda: outer)
    cache.get("k")
    Link.__del__ = lambda _: freed.append(1)
    try:
        kept = cache.get("k")
    finally:
        del Link.__del__
    assert type(kept.inner.inner) is Link and freed == []


class Stamped:
    """Equal whatever it holds, as Django's models with one key are."""

    __hash__ = None

    def __eq__(self, other):
        return True

    def __getstate__(self):
        return OrderedDict(stamps=vars(self).get("stamps", 0) + 1)


def test_a_state_is_taken_once(cache):
    values = [cache.get_or_fetch("k", Stamped) for _ in range(3)]
    assert [(type(vars(value)), value.stamps) for value in values] == [(dict, 1)] * 3


def test_instances_are_limited_in_nesting_and_keep_a_cycle():
    cache = Cache(codec=(lambda depth: str(depth), lambda depth: chain(int(depth))))

    def chain(depth):
        return reduce(lambda inner, _: Plain(inner), range(depth), None)

    cache.set("k", 256)
    with pytest.raises(LimitExceeded):
        cache.set("k", 257)
    ring = Plain(None)
    ring.contents = ring
    cache.set("k", ring, codec="pickle")
    one, other = cache.get("k", codec="pickle"), cache.get("k", codec="pickle")
    assert one.contents is one and other.contents is other is not one


class Cart:
    def __init__(self, *, items):
        self.items = items

    def __reduce__(self):
        return partial(Cart, items=self.items), ()


def test_copies_do_not_share_what_their_constructor_is_bound_to(cache):
    for _ in range(4):
        cart = cache.get_or_fetch("k", lambda: Cart(items=[1]))
        assert cart.items == [1]
        cart.items.append(2)
