"""A call's key is the same in every process and spelling, and differs for different arguments."""

import copy
import random
from collections import OrderedDict
from dataclasses import InitVar, dataclass
from datetime import datetime, timedelta, timezone
from functools import cached_property, partial
from uuid import UUID

import pytest
from models import Colour, Crate, Line, Order, Plain, Product, random_value

from herdgate import Cache, InvalidKey, InvalidOption, LimitExceeded


def identity(value):
    return value


def search(text, /, page=1, *words, exact=False, **filters):
    return [text, page, words, exact, filters]


key_of = Cache().cached(identity).key


def test_random_arguments_share_a_key_only_if_they_are_equal():
    rng, seen = random.Random(4), {}
    for _ in range(3000):
        value = random_value(rng, depth=rng.randrange(4))
        assert seen.setdefault(key_of(value), value) == value
        assert key_of(copy.deepcopy(value)) == key_of(value)
    assert len(seen) > 1000


def test_types_and_boundaries_are_part_of_the_key():
    values = [1, True, 1.0, "1", b"1", [1], (1,), {1}, {1: 1}, "[1]", None, "None", int, "int"]
    values += [["a", "b"], ['a","b'], ["a\\", "b"], [[], []], [[[]]], {}, set(), Colour.RED, "RED"]
    assert len(set(map(key_of, values))) == len(values)


def test_equal_containers_have_equal_keys():
    assert key_of({"a": 1, "b": {2, 10, 18}}) == key_of({"b": frozenset({18, 10, 2}), "a": 1})
    assert key_of(Product(id=1, prices=[])) == key_of(Product(prices=[], id=1))


class TenantLine(Line):
    def __init__(self, tenant):
        super().__init__(Colour.RED)
        self.tenant = tenant

    @cached_property
    def connection(self):
        return object()


class TenantCrate(Crate):
    __slots__ = ("tenant",)

    def __init__(self, tenant):
        super().__init__(None)
        self.tenant = tenant


class TenantList(list):
    __slots__ = ("tenant",)

    def __init__(self, tenant):
        self.tenant = tenant


@dataclass
class SetUpLater:
    name: InitVar[str]

    def __post_init__(self, name):
        self.tenant = name


@dataclass
class SetUpByHand:
    def __init__(self, tenant):
        self.tenant = tenant


@pytest.mark.parametrize("cls", [TenantLine, TenantCrate, TenantList, SetUpLater, SetUpByHand])
def test_attributes_that_are_not_fields_are_part_of_the_key(cls):
    assert key_of(cls("a")) == key_of(cls("a")) != key_of(cls("b"))
    with pytest.raises(InvalidKey, match="no stable identity"):
        key_of(cls(object()))


def test_a_cached_property_does_not_change_the_key():
    line = TenantLine("a")
    assert line.connection
    assert key_of(line) == key_of(TenantLine("a"))


def test_what_looks_alike_but_acts_differently_has_its_own_key(cache):
    china, chicago = (timezone(timedelta(hours=hours), "CST") for hours in (8, -6))
    perth = timezone(timedelta(hours=8), "AWST")
    values = [china, chicago, perth, *(datetime(2024, 1, 1, tzinfo=z) for z in (china, perth))]
    values += [
        Product(id=1),
        Product(id=1, seen=None),
        OrderedDict(a=1, b=1),
        OrderedDict(b=1, a=1),
    ]
    assert len(set(map(key_of, values))) == len(values)
    spelled = cache.cached(key="{value}")(identity).key
    assert [spelled(china), spelled(chicago)] == ["UTC+08:00", "UTC-06:00"]


def test_every_spelling_of_a_call_is_one_entry(cache):
    cached = cache.cached(search)
    results = [cached("a"), cached("a", 1), cached("a", page=1), cached("a", exact=False)]
    assert results == [search("a")] * 4
    assert cache.stats().fetches == 1
    assert cached.key("a", 2, "w", x=1, text=2) == cached.key("a", 2, "w", text=2, x=1)
    assert cached.key("a") == 'test_keys.search(text="a",page=1,words=(),exact=False,filters={})'


def test_processes_derive_the_same_key_without_the_session(script, monkeypatch):
    program = """
        import dataclasses, herdgate

        @dataclasses.dataclass
        class Filter:
            names: set

        @herdgate.Cache().cached(ignore=["db"])
        def load(db, query, kind): ...

        print(load.key(Filter({"a", "b", "c", "d"}), Filter, db=object()))
    """
    keys = set()
    for seed in "123":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        keys.add(script(program))
    assert len(keys) == 1


def test_long_keys_are_hashed_to_fit(cache):
    cached = cache.cached(identity)
    texts = ["é" * 5000 + ending for ending in "ab"]
    assert [cached(text) for text in texts * 2] == texts * 2
    assert cache.stats().fetches == 2
    assert len(cached.key(texts[0])) < 200


@dataclass(eq=False)
class Connection:
    host: str


@pytest.mark.parametrize(
    "argument", [Plain(1), [object()], Line(Plain(1)), Connection("a"), identity, iter([])]
)
def test_an_argument_with_no_stable_identity_is_refused_by_name(cache, argument):
    with pytest.raises(InvalidKey, match="`value` holds a .*`ignore=`.*`key=`.*tenant"):
        cache.cached(identity)(argument)


def test_an_argument_that_contains_itself_is_refused():
    cycle = []
    cycle.append(Order(cycle))
    with pytest.raises(LimitExceeded, match="`value` is nested"):
        key_of(cycle)


def test_methods_of_two_classes_instances_and_caches_never_share(cache):
    @dataclass(frozen=True)
    class Shop:
        name: str

        @cache.cached
        def title(self):
            return self.name

    class Left:
        @cache.cached(ignore=["self"])
        def title(self):
            return "left"

    class Right:
        @cache.cached(ignore="self")
        def title(self):
            return "right"

        @cache.cached
        def unkeyed(self): ...

    owners = [Shop("a"), Shop("b"), Left(), Right()]
    assert [owner.title() for owner in owners * 2] == ["a", "b", "left", "right"] * 2
    assert cache.stats().fetches == 4
    with pytest.raises(InvalidKey, match="`self` holds a .*Right.*`key=`"):
        Right().unkeyed()
    assert [Cache().get_or_fetch("k", lambda n=n: n) for n in (1, 2)] == [1, 2]


def test_a_function_that_its_name_does_not_identify_needs_a_key(cache):
    tenant = "a"

    def closure():
        return tenant

    for function in closure, lambda: 1, partial(identity, 1), Product(id=1).model_dump:
        with pytest.raises(InvalidKey, match="give it a `key=`"):
            cache.cached(function)
    assert cache.cached(key=f"title:{tenant}")(closure)() == "a"
    assert cache.cached(key="one")(partial(identity, 1))() == 1


@pytest.mark.parametrize(
    ("template", "value", "key"),
    [
        ("p:{value}", 42, "p:42"),
        ("p:{value}", "a b", "p:a b"),
        ("p:{value}", UUID(int=1), f"p:{UUID(int=1)}"),
        ("p:{value}", Colour.GREEN, "p:green"),
        ("p:{value}", ["a", 1], 'p:["a",1]'),
        ("{{p}}:{value}", 7, "{p}:7"),
        ("{value.contents[a][0]}:{value.contents[b]}", Plain({"a": [1], "b": True}), "1:True"),
        (lambda value: f"f:{value}", 1, "f:1"),
    ],
)
def test_a_template_gives_a_key_that_can_be_typed_out(cache, template, value, key):
    cached = cache.cached(key=template)(identity)
    cached(value)
    assert cached.key(value) == key
    assert cache.get(key, "miss") != "miss"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "p:{id}"}, "names {id}.*{value}"),
        ({"key": "p:{}"}, "names {}"),
        ({"key": "p:{value.x()}"}, "names"),
        ({"key": "p:{value"}, "not a valid template"),
        ({"key": "p:{value!r}"}, "plain fields"),
        ({"key": "p:{value:.1f}"}, "plain fields"),
        ({"key": 1}, "template"),
        ({"key": "p"}, r'no field.*"p:{value}".*ignore=\[.value.\]'),
        ({"tags": ["{other}"]}, "`tags` names {other}"),
        ({"tags": [1]}, "`tags` takes"),
        ({"ignore": ["db"]}, "`ignore` names 'db'.*value"),
        ({"timout": 1}, "did you mean `timeout`"),
    ],
)
def test_a_wrong_decorator_fails_where_it_is_written(cache, options, message):
    with pytest.raises(InvalidOption, match=message):
        cache.cached(**options)(identity)


@pytest.mark.parametrize("key", ["u:{value}", lambda value: value])
def test_none_is_refused_where_it_would_pass_for_text(cache, key):
    cached = cache.cached(key=key)(identity)
    assert cached("None") == cached("None") == "None"
    for call in cached, cached.key, cached.invalidate:
        with pytest.raises(InvalidKey, match="is None.*returns a str"):
            call(None)
    with pytest.raises(InvalidKey, match="None"):
        cache.get_or_fetch_many([None], dict.fromkeys, key=key if callable(key) else "u:{id}")


def test_none_may_be_part_of_a_tag(cache):
    cached = cache.cached(tags=["category:{value}"])(identity)
    assert [cached(None), cached("None")] == [None, "None"]
    cache.invalidate_tags("category:None")
    assert cache.get(cached.key(None), "miss") == "miss"


def test_an_id_that_a_batch_omitted_is_none_to_every_plain_read(cache):
    cache.get_or_fetch_many(["omitted", "none"], lambda ids: {"none": None})
    for _ in range(3):
        assert [cache.get("omitted", 5), cache.get("none", 5)] == [None, None]
        assert cache.get_many(["omitted", "none"]) == {"omitted": None, "none": None}
        assert cache.get_or_fetch("omitted", lambda: "fetched") is None


def test_a_template_refuses_an_object_that_has_only_a_description(cache):
    with pytest.raises(InvalidKey, match="Plain.*user.id"):
        cache.cached(key="p:{value}")(identity)(Plain(1))
