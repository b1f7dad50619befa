"""Plain data is pickled and loaded natively, in the format that `pickle` itself reads."""

import pickle
import random

import pytest
from models import shape
from support import never

EDGES = [0, 255, 256, 65_535, 65_536, 2**31 - 1, 2**31, 2**63 - 1]
LEAVES = [*EDGES, *(-1 - edge for edge in EDGES), None, True, False, 0.0, -0.0, 1e300, (), "é😀"]
LEAVES += [unit * length for unit in ("x", b"x") for length in (0, 1, 39, 40, 255, 256)]


def plain_value(rng, depth):
    if depth == 0:
        return rng.choice(LEAVES)
    items = [plain_value(rng, rng.randrange(depth)) for _ in range(rng.randrange(5))]
    keys = rng.sample(LEAVES, len(items))
    return rng.choice([items, tuple(items), dict(zip(keys, items, strict=True))])


@pytest.fixture
def stored(connect, server, namespace):
    """Gives the bytes that Redis has for a value, which another process must be able to read."""
    cache, peer = connect(), connect(max_memory=0)

    def store(value):
        cache.set("k", value)
        assert shape(peer.get_or_fetch("k", never)) == shape(value)
        fields = server.client.hgetall(f"herdgate:{namespace}:k")
        return next(payload for name, payload in fields.items() if name.startswith(b"v"))

    return store


def test_pickle_loads_what_is_written_natively(stored):
    rng = random.Random(6)
    for value in [LEAVES, *([plain_value(rng, 3)] for _ in range(100))]:
        payload = stored(value)
        assert payload[2:3] != pickle.FRAME
        assert shape(pickle.loads(payload)) == shape(value)


def test_a_text_that_comes_again_is_written_once(stored):
    texts = [f"{number:010}" for number in range(300)]
    payload = stored([texts[::-1], *texts])
    assert [payload.count(text.encode()) for text in texts] == [1] * 300
    assert pickle.loads(payload) == [texts[::-1], *texts]


@pytest.mark.parametrize("leaf", [2**63, "\ud800", {1}, bytearray(1)], ids=ascii)
def test_what_is_not_plain_is_left_to_pickle(stored, leaf):
    assert stored(["first", leaf]) == pickle.dumps(["first", leaf], 5)


def test_a_tuple_that_comes_again_is_not_written_out(cache):
    value = (1,)
    for _ in range(100):
        value = value, value
    cache.set("k", value)
    first, second = cache.get("k")
    assert first is second


def test_values_share_their_keys_and_never_confuse_them(connect):
    cache = connect(max_memory=0)
    many = {f"{number:0{number % 50}}é": number for number in range(5000)}
    cache.set_many({"many": many, "one": {"name": 1}, "other": {"name": 2}})
    assert cache.get("many") == cache.get("many") == many
    (one,), (other,) = cache.get("one"), cache.get("other")
    assert one is other
