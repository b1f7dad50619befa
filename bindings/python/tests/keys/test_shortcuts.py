"""A decorated function's later hits go by its arguments, and must find what its key would."""

import copy
import random
import sys
import weakref
from dataclasses import dataclass
from itertools import count

import pytest
from models import Colour, Crate, Line, Plain, Product, children, random_value

from herdgate import Cache

#: A fill, a hit by the key, and hits by the shortcut that it has left.
CALLS = 4


def numbered(cache, **options):
    """A function that gives the number of the fetch that answers it."""
    numbers = count()

    @cache.cached(**options)
    def function(first=None, second=None, numbers=numbers):
        return next(numbers)

    return function


def kinds(value):
    """What a key leaves out: the classes in a value, and the order of its dicts."""
    if isinstance(value, (set, frozenset)):
        return sorted(repr(kinds(member)) for member in value)
    order = list(map(repr, value)) if isinstance(value, dict) else None
    return type(value), order, list(map(kinds, children(value)))


@dataclass
class Box:
    contents: object


def test_calls_share_a_result_exactly_if_their_arguments_are_alike(cache):
    function, rng, results = numbered(cache, ignore="numbers"), random.Random(5), {}
    values = [0, 1, -1, 256, 2**55, -(2**55), 2**56, 2**63 - 1, -(2**63), 2**64, 0.0, -0.0, 1.0]
    values += [None, True, False, Colour.RED, Box(1), Crate(1), Box(Box(1)), Box([1]), Box((1,))]
    values += [[], (), {}, set(), [[]], [[], []], [[[]]], [1, [2]], [[1], 2], {1: 2}, {1, 2}]
    values += [Product(id=1), Product(id=1, seen=None), "é" * 4]
    values += [
        text for n in range(40) for text in ("a" * n, "\0" * n, "a" * n + "b", "b" + "a" * n)
    ]
    values += ["a" * n + "b" + "a" * (24 - n) for n in range(25)]
    values += [random_value(rng, depth=rng.randrange(3)) for _ in range(300)]
    calls = [(value,) for value in values] + [rng.sample(values, 2) for _ in range(1000)]
    for _ in range(CALLS):
        for arguments in copy.deepcopy(calls):
            result = function(*arguments)
            alike = (
                function.key(*arguments),
                repr(kinds(arguments[0])),
                repr(kinds([*arguments, None][1])),
            )
            assert results.setdefault(alike, result) == result
    assert len(set(results.values())) == len(results) > 1000


def test_functions_with_the_same_arguments_keep_apart(cache):
    first, second = (cache.cached(key=f"{n}:{{id}}")(lambda id, n=n: n) for n in "ab")
    assert [(first(1), second(1)) for _ in range(CALLS)] == [("a", "b")] * CALLS


def test_functions_without_arguments_keep_apart(cache):
    first, second = (cache.cached(key=n, ignore="n")(lambda n=n: n) for n in "ab")
    for _ in range(2):
        assert [(first(), second()) for _ in range(CALLS)] == [("a", "b")] * CALLS
        cache.clear()


def test_two_spellings_of_one_key_both_follow_it(cache):
    function = numbered(cache, key="k:{first}")
    for number in range(2):
        assert {function(spelling) for spelling in [1, 1, 1, "1", "1", "1"] * 2} == {number}
        function.invalidate(1)


def test_alternating_spellings_leave_no_references_behind(cache):
    function = cache.cached(key="k:{id}", share=True)(lambda id: Plain(id))
    value, counts = function(1), []
    for _ in range(2):
        assert all(function(spelling) is value for spelling in [1, "1"] * 50)
        counts.append(sys.getrefcount(value))
    assert counts[0] == counts[1]


def test_an_argument_that_has_changed_finds_its_new_entry(cache):
    function, line = numbered(cache, ignore="numbers"), Line(Colour.RED)
    for number in range(3):
        assert {function(line) for _ in range(CALLS)} == {number}
        line.notes.append(number)


def test_an_argument_that_changes_within_a_call_leaves_no_shortcut(cache):
    readings = []

    @dataclass
    class Fickle:
        contents: object

    function, fickle = numbered(cache, ignore="numbers"), Fickle(0)
    Fickle.contents = property(lambda _: readings.pop(0) if len(readings) > 1 else readings[0])
    readings[:] = ["later"]
    assert function(fickle) == 0
    readings[:] = ["earlier", "later"]
    assert function(fickle) == 0
    readings[:] = ["earlier"]
    assert function(fickle) == 1


@pytest.mark.parametrize(
    "end",
    [
        lambda cache: cache.delete("k:1"),
        lambda cache: cache.invalidate_tags("tag"),
        lambda cache: cache.clear(),
        lambda cache: cache._engine.advance_clock("2m"),
        lambda cache: cache.configure(),
    ],
)
def test_whatever_ends_an_entry_ends_its_shortcut(cache, end):
    function = numbered(cache, key="k:{first}", tags=["tag"])
    for number in range(3):
        assert {function(1) for _ in range(CALLS)} == {number}
        end(cache)


def test_each_hit_is_counted_and_gets_its_own_copy(cache):
    function = cache.cached(key="k:{id}")(lambda id: [[]])
    for _ in range(10):
        function(1)[0].append(1)
    assert (function(1), cache.stats().memory_hits) == ([[]], 10)


def test_hits_by_a_shortcut_take_part_in_the_early_refresh(cache):
    function = numbered(cache, key="k:{first}", ttl=1000, jitter=0)
    function(1)
    # One read in 400 fires here, and one in 150 after the next step.
    cache._engine.advance_clock(940)
    for _ in range(20_000):
        function(1)
    cache._engine.advance_clock(10)
    assert function(1) == 1


def test_values_leave_with_their_entries():
    cache = Cache(max_memory="200KB", share=True)
    function, held = cache.cached(key="{id}")(lambda id: Plain("x" * 1000)), []
    for number in range(3000):
        held.append([weakref.ref(function(number)) for _ in range(CALLS)][-1])
    assert 0 < sum(ref() is not None for ref in held) < 300
    cache.close()
    assert not any(ref() for ref in held)
