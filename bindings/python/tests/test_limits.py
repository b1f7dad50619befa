"""A limit stops the reading of an input, so that refusing one takes little time and memory."""

import pytest

from herdgate import LimitExceeded

PROGRAM = """
    import collections.abc, dataclasses, functools, itertools, resource, sys, herdgate

    class Vast(collections.abc.Mapping):
        __getitem__ = lambda self, key: 1
        __iter__ = lambda self: map(str, range(len(self)))
        __len__ = lambda self: 10**12

    class Endless(list):
        __reduce__ = lambda self: (list, (), None, (str(n) * 10**5 for n in itertools.count()))

    @dataclasses.dataclass
    class Pair:
        left: object
        right: object

    def doubled(double=lambda value: [value, value]):
        return functools.reduce(lambda value, _: double(value), range(60), 1)

    def take(value): ...

    cache, megabyte = herdgate.Cache(redis="memory://", namespace="n"), "x" * 2**20
    resource.setrlimit(resource.RLIMIT_DATA, (700 << 20, 700 << 20))
    try:
        eval(sys.argv[1])
    except herdgate.LimitExceeded:
        print("refused", cache.get_or_fetch("k", lambda: "and usable"))
"""
CALLS = [
    "cache.get_many(map(str, itertools.count()))",
    "cache.get_many(itertools.repeat('k'))",
    "cache.get_many(megabyte + str(n) for n in itertools.count())",
    "cache.delete_many(map(str, itertools.count()))",
    "cache.set_many(Vast())",
    "cache.get_or_fetch_many(range(10**12), dict, key='k{id}')",
    "cache.get_or_fetch_many(range(10**4), dict, key=lambda id: megabyte + str(id))",
    "cache.get_or_fetch_many(range(10**4), dict, key='k{id}', tags=[f'{n}{{id}}' for n in range(10**4)])",
    "cache.get_or_fetch_many([(n, megabyte) for n in range(10**4)], dict, key='{id[0]}', tags='{id[1]}')",
    "cache.get_or_fetch('k', int, tags=[megabyte] * 10**4)",
    "cache.invalidate_tags(*[[megabyte]] * 10**4)",
    "cache.invalidate_tags(*[list(map(str, range(10**4)))] * 10**4)",
    "cache.get_or_fetch('k', lambda: herdgate.current_fetch().set(tags=[megabyte] * 10**4))",
    "herdgate.Cache(tags=[megabyte] * 10**4)",
    "cache.set('k', [megabyte] * 10**4, codec='json')",
    "cache.set('k', [{megabyte: 1} for _ in range(10**4)], codec='json')",
    "cache.set('k', [10**4000] * 10**6, codec='json')",
    "cache.add('k', doubled(), codec='json')",
    "cache.set('k', doubled(lambda value: {'a': value, 'b': (value,)}), codec='json')",
    "cache.get_or_fetch('k', doubled, codec='json')",
    "cache.set('k', [1 << 2**23] * 10**4)",
    "cache.set('k', Endless())",
    "cache.set('k', bytes(400 << 20))",
    "cache.set('k', bytes(400 << 20), codec='bytes')",
    "cache.cached(take)(doubled())",
    "cache.cached(take)(doubled(lambda value: Pair(value, value)))",
    "cache.cached(take)([megabyte] * 10**4)",
    "cache.cached(key='k', ignore='value', tags='{value}')(take)(doubled())",
]


@pytest.mark.parametrize("call", CALLS)
def test_an_input_far_past_a_limit_is_refused_before_it_is_built(script, call):
    assert script(PROGRAM, call) == "refused and usable"


def test_repeated_keys_and_tags_do_not_count(cache):
    cache.set("k", 1, tags=["t", "u"] * 5000)
    assert cache.get_many("k" for _ in range(300_000)) == {"k": 1}
    cache.invalidate_tags(["t"] * 5000)
    assert cache.get("k") is None


@pytest.mark.parametrize("codec", ["pickle", "json"])
def test_a_fetched_value_past_the_limit_is_returned(cache, codec):
    value = [str(number % 10) * 2**20 for number in range(65)]
    assert cache.get_or_fetch("k", lambda: value, codec=codec) == value
    assert cache.get("k", codec=codec) is None
    with pytest.raises(LimitExceeded, match="64 MiB"):
        cache.set("k", value, codec=codec)
