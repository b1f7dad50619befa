"""Calls that have one key but different arguments: one invalidation ends them all, and they share no value."""

import enum
import itertools
import random
from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from pathlib import PurePosixPath
from typing import Annotated, NewType
from uuid import UUID

import pytest
from asyncpg.pgproto.pgproto import UUID as DriverUUID
from models import Crate, Markup, Point, Row, shape
from support import never

#: A fill, a hit by the key, and hits by the shortcut that it has left.
CALLS = 4
ID = UUID(int=7)


class Status(str, enum.Enum):
    OPEN = "open"


class Level(enum.IntEnum):
    LOW = 1


def subclass(base):
    return type(f"My{base.__name__}", (base,), {})


def describe(value):
    return repr(shape(value))


@pytest.fixture(params=["memory", "redis"])
def any_cache(request, cache, connect):
    return cache if request.param == "memory" else connect(max_memory=0)


def assert_one_key_and_own_values(cache, function, calls):
    assert len({function.key(*call) for call in calls}) == 1
    for number, ended_by in enumerate(calls, 1):
        for call in calls * CALLS:
            assert function(*call) == function.__wrapped__(*call)
        assert cache.stats().fetches == number * len(calls)
        function.invalidate(*ended_by)


@pytest.mark.parametrize(
    ("template", "calls"),
    [
        ("doc:{a}:{b}", [("x:y", "z"), ("x", "y:z")]),
        ("doc:{a}:{b}", [("1:2", "3:4"), (1, "2:3:4"), ("1:2:3", 4)]),
        ("doc:{a}:{b}", [(":", ""), ("", ":")]),
        ("doc:{a}::{b}", [("x:", "y"), ("x", ":y")]),
        ("doc:{a}{b}", [(1, 23), (12, 3), ("", 123), (123, "")]),
        ("doc:{a}-{b}", [("x-", 1), ("x", -1)]),
        ("doc:{a}.{b}", [(1.5, 2), (1, 5.2)]),
        ("doc:{a}é{b}", [("éé", "é"), ("é", "éé")]),
    ],
)
def test_text_in_a_field_stays_text(any_cache, template, calls):
    function = any_cache.cached(key=template)(lambda a, b: [a, b])
    assert_one_key_and_own_values(any_cache, function, calls)


@pytest.mark.parametrize("template", ["{a}:{b}:{c}", "{a}{b}:{c}", "x{a}:x{b}x:{c}:"])
def test_no_two_calls_of_a_template_share_a_value(cache, template):
    function = cache.cached(key=template)(lambda a, b, c: (a, b, c))
    texts = ["".join(text) for n in range(3) for text in itertools.product(":x", repeat=n)]
    for call in itertools.product(texts, repeat=3):
        assert function(*call) == call


def test_text_in_a_field_cannot_spell_another_templates_key(cache):
    calls = {"a:{x}": "b:c:d", "a:b:{x}": "c:d", "a:{x}:d": "b:c", "a:b:{x}:d": "c"}
    for template, text in calls.items():
        function = cache.cached(key=template)(lambda x: x)
        assert (function.key(text), function(text)) == ("a:b:c:d", text)
    assert cache.get("a:b:c:d") == "c"


@pytest.mark.parametrize(
    ("template", "call"),
    [
        ("doc:{a}:{b}", ("acme", "plan")),
        ("doc:{a}:{b}", (7, datetime(2024, 1, 1))),
        ("doc/{a}/{b}", ("acme:eu", "plan:1")),
        ("doc-{a}", (str(ID), None)),
        ("{a}", ("acme:eu", None)),
        ("doc:{a}:{b}", (ID, date(2024, 1, 1))),
    ],
)
def test_a_call_that_is_not_ambiguous_has_the_plain_entry(cache, template, call):
    function = cache.cached(key=template)(lambda a, b: "fetched")
    assert function(*call) == cache.get(function.key(*call)) == "fetched"
    cache.set(function.key(*call), "set")
    assert function(*call) == "set"


@pytest.mark.parametrize(
    "wrap", [lambda d: d, lambda d: [0, {"k": d}], Crate, lambda d: defaultdict(list, d)]
)
@pytest.mark.parametrize("key", [None, "k:{value}"])
def test_dicts_in_different_orders(any_cache, wrap, key):
    calls = [(wrap(dict.fromkeys(order)),) for order in itertools.permutations("abc")]
    assert_one_key_and_own_values(any_cache, any_cache.cached(key=key)(describe), calls)


def test_it_matters_which_dict_is_in_another_order(cache):
    orders = [{"a": 1, "b": 1}, {"b": 1, "a": 1}]
    calls = [([[a, b], {"k": c}],) for a, b, c in itertools.product(orders, repeat=3)]
    assert_one_key_and_own_values(cache, cache.cached(describe), calls)


def test_keyword_arguments_in_different_orders(cache):
    @cache.cached
    def order_by(**fields):
        return list(fields)

    for _ in range(CALLS):
        assert (order_by(b=1, a=1), order_by(a=1, b=1)) == (["b", "a"], ["a", "b"])
    assert cache.get(order_by.key(b=1, a=1)) == ["a", "b"]
    order_by.invalidate(a=1, b=1)
    assert (order_by(b=1, a=1), cache.stats().fetches) == (["b", "a"], 3)


def test_sets_in_different_orders_share_a_value(cache):
    function, members = cache.cached(describe), [Markup("a"), "b", *range(0, 800, 8)]
    for seed in range(5):
        function(set(random.Random(seed).sample(members, len(members))))
    assert cache.stats().fetches == 1


EQUALS = [
    [ID, DriverUUID(str(ID)), subclass(UUID)(int=7)],
    ["open", Markup("open"), Status.OPEN],
    [1, Level.LOW, subclass(int)(1)],
    [1.5, subclass(float)(1.5)],
    [b"a", subclass(bytes)(b"a")],
    [(1, 2), Point(1, 2), Row([1, 2])],
    [[1], subclass(list)([1])],
    [{"a": 1}, defaultdict(list, a=1)],
    [OrderedDict(a=1), subclass(OrderedDict)(a=1)],
    *(
        [base(*arguments), subclass(base)(*arguments)]
        for base, *arguments in [
            (date, 2024, 1, 1),
            (datetime, 2024, 1, 1, 12),
            (timedelta, 1),
            (Decimal, "1.10"),
            (PurePosixPath, "a/b"),
        ]
    ),
]


@pytest.mark.parametrize("values", EQUALS, ids=lambda values: type(values[0]).__name__)
@pytest.mark.parametrize("key", [None, "k:{value}"])
def test_a_standard_value_and_its_subclasses(cache, values, key):
    function = cache.cached(key=key)(describe)
    assert_one_key_and_own_values(cache, function, [(value,) for value in values])
    pairs = [([a, {"k": b}],) for a, b in itertools.product(values, repeat=2)]
    assert len({function.key(*pair) for pair in pairs}) == 1
    assert [function(*pair) for pair in pairs] == [describe(*pair) for pair in pairs]


def test_a_drivers_uuid_comes_back_from_redis_without_being_listed(connect):
    connect().set("k", [DriverUUID(str(ID))])
    assert shape(connect().get("k")) == shape([DriverUUID(str(ID))])


def test_each_id_of_a_batch_has_its_own_value(any_cache):
    ids = [("x:y", "z"), ("a", "b"), ("x", "y:z"), ("c", "d")]
    options = {"key": "doc:{id[0]}:{id[1]}"}

    def load(ids):
        return {id_: list(id_) for id_ in ids}

    assert any_cache.get_or_fetch_many(ids[:1], load, **options) == load(ids[:1])
    for fetcher in load, never, never:
        found = any_cache.get_or_fetch_many(ids, fetcher, **options)
        assert list(found.items()) == list(load(ids).items())
    assert any_cache.cached(key="doc:{a}:{b}")(lambda a, b: never())("x", "y:z") == ["x", "y:z"]
    assert any_cache.get("doc:a:b") == ["a", "b"]
    any_cache.delete("doc:x:y:z")
    assert list(any_cache.get_or_fetch_many(ids, lambda _: {}, **options)) == ids[1::2]


@pytest.mark.parametrize(
    "make", [lambda n: DriverUUID(f"{n:032}"), lambda n: Point(n, "a" * n)], ids=["uuid", "tuple"]
)
def test_a_batch_of_one_subclass_is_one_fetch(cache, make):
    ids = list(map(make, range(50)))
    assert cache.get_or_fetch_many(ids, dict.fromkeys, key="p:{id}") == dict.fromkeys(ids)
    assert cache.stats().fetches == 1


@dataclass
class Document:
    org: object
    name: object


KEY_FUNCTIONS = {
    "plain": (lambda a, b: f"doc:{a}:{b}", lambda a, b: (a, b)),
    "joined": (lambda *parts: ":".join(["doc", *parts]), lambda a, b: (a, b)),
    "lowered": (lambda a, b: f"doc:{a.lower()}:{b.lower()}", lambda a, b: (a.upper(), b.upper())),
    "partial": (partial(str.format, "doc:{}:{}"), lambda a, b: (a, b)),
    "attributes": (lambda a, b: f"doc:{a.org}:{a.name}", lambda a, b: (Document(a, b), None)),
    "items": (lambda a, b: f"doc:{a[0]}:{b['name']}", lambda a, b: ([a], {"name": b})),
    "branch": (lambda a, b: f"doc:{a}:{b}" if a else b.missing, lambda a, b: (a, b)),
}


@pytest.mark.parametrize(("key", "call"), KEY_FUNCTIONS.values(), ids=KEY_FUNCTIONS)
def test_text_in_a_key_functions_argument_stays_text(any_cache, key, call):
    function = any_cache.cached(key=key)(lambda a, b: repr((a, b)))
    assert_one_key_and_own_values(any_cache, function, [call("x:y", "z"), call("x", "y:z")])
    assert function(*call("x", "y")) == any_cache.get("doc:x:y")


@pytest.mark.parametrize("separator", [":", "-", "::", "/x/", " ", ""])
def test_no_two_calls_of_a_key_function_share_a_value(cache, separator):
    function = cache.cached(key=lambda a, b, c: separator.join(["k", a, b, c]))(
        lambda a, b, c: (a, b, c)
    )
    letters = "y" + (separator or "z")[0]
    texts = ["".join(text) for n in (1, 2, 3) for text in itertools.product(letters, repeat=n)]
    for call in itertools.product(texts, repeat=3):
        assert function(*call) == call


@pytest.mark.parametrize(
    ("key", "calls"),
    [
        (lambda a, b: f"user:{a.lower()}", [("Ann@x.org", 1), ("ann@X.org", "user:ann")]),
        (lambda a, b: f"v1:{a}:{b}", [(1, 1), ("1", "1")]),
        (lambda a, b: f"{a}:{b}", [("a-slug", "a.png")]),
        (lambda a, b: a, [("doc:1", "c:")]),
        (lambda a, b: f"user:{a.org if a else 0}", [(None, 1), (Document(0, 0), 2)]),
    ],
)
def test_a_key_function_still_decides_which_calls_are_the_same(cache, key, calls):
    function = cache.cached(key=key)(lambda a, b: never())
    cache.set(key(*calls[0]), "set")
    assert {function(*call) for call in calls * CALLS} == {"set"}


def test_a_batchs_key_function_keeps_its_ids_apart(any_cache):
    ids = [("x:y", "z"), ("x", "y:z"), ("a", "b")]
    for fetcher in lambda ids: {id_: id_ for id_ in ids}, never:
        found = any_cache.get_or_fetch_many(ids, fetcher, key=":".join)
        assert list(found.values()) == ids
    assert any_cache.cached(key=lambda a, b: f"{a}:{b}")(lambda a, b: never())(*ids[1]) == ids[1]


@pytest.mark.parametrize(
    ("annotation", "usual", "other"),
    [
        (int, 7, "7"),
        ("int | None", 7, "7"),
        (NewType("Id", int), 7, "7"),
        (int | str, 7, "7"),
        (str, "7", 7),
        (Annotated[str, "id"], "7", 7),
        (UUID, ID, str(ID)),
        (bool, True, "True"),
    ],
    ids=repr,
)
def test_an_annotation_tells_a_fields_text_from_its_other_values(
    any_cache, annotation, usual, other
):
    def load(id):
        return repr(id)

    load.__annotations__ = {"id": annotation}
    function = any_cache.cached(key="doc:{id}")(load)
    assert_one_key_and_own_values(any_cache, function, [(usual,), (other,)])
    assert function(usual) == any_cache.get(f"doc:{usual}")


def test_without_an_annotation_a_field_stands_for_its_text(cache):
    function = cache.cached(key="doc:{id}")(lambda id: never())
    cache.set("doc:7", "set")
    assert function(7) == function("7") == "set"
