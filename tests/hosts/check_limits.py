"""The size limits through real Redis, in processes whose memory and processor time are capped."""

import base64
import random
import resource
import struct

import pytest
from xxhash import xxh3_64_intdigest as xxh3

from harness import MISS, Agent, AgentError, answering

MIB = 1 << 20
VALUE_BYTES = 64 * MIB
BATCH_KEYS = 100_000
PROCESSOR_SECONDS = 30
# These take seconds in a debug build, so `make test` runs one language and `make test-hosts` the rest.
LARGE = pytest.mark.parametrize(
    "cache",
    [
        pytest.param("rust-blocking", marks=pytest.mark.slow),
        pytest.param("python-blocking", marks=pytest.mark.slow),
        pytest.param("node-async", marks=pytest.mark.slow),
        "c-blocking",
    ],
    indirect=True,
)


class CappedAgent(Agent):
    # The cap on processor time is the one that counts; a loaded machine stretches all other time.
    patience = 300

    def cap(self, mebibytes):
        resource.prlimit(self._child.pid, resource.RLIMIT_DATA, (mebibytes * MIB,) * 2)
        resource.prlimit(self._child.pid, resource.RLIMIT_CPU, (PROCESSOR_SECONDS,) * 2)


@pytest.fixture(params=["rust-blocking", "python-blocking", "node-async", "c-blocking"])
def cache(request, settings):
    """With no memory tier, so that every hit has been through Redis."""
    agent = CappedAgent(request.param)
    try:
        patient = {"redis_timeout": "5m", "timeout": "5m", "ttl": "1h"}
        agent.open(**settings | patient, codec="json", max_memory=0)
        agent.cap(1536)
        yield agent
        assert agent.fetch("still usable", 1) == 1
        agent.wait_until_connected()
        assert agent.stderr() == ""
    finally:
        agent.kill()


@LARGE
def test_a_value_of_64_mib_is_stored_and_one_more_byte_is_not(cache, server, settings):
    # LZ4 looks back 64 KiB at most, so this does not compress. Its JSON has two more bytes.
    largest = (base64.b64encode(random.Random(1).randbytes(3 << 16)).decode() * 256)[2:]
    assert cache.set("k", largest) is True
    assert server.client.memory_usage(redis_key(settings, "k"), samples=0) > VALUE_BYTES
    with pytest.raises(AgentError, match=r"^LimitExceeded.*64 MiB"):
        cache.set("k", largest + "x")
    assert is_same(cache.get("k"), largest)
    cache.delete("k")

    assert is_same(cache.fetch("k", largest + "x"), largest + "x")
    assert cache.get("k") is MISS
    assert any("64 MiB" in message for _, message in cache.logs())


def test_a_compressed_entry_may_grow_to_64_mib_and_no_further(cache, server, settings):
    def plant(size, claimed):
        cache.set("k", "x" * 10_000)
        stored = struct.pack("<I", claimed) + lz4_block(size)
        replace_value(server.client, redis_key(settings, "k"), stored)

    plant(VALUE_BYTES, VALUE_BYTES)
    assert is_same(cache.get("k"), "x" * (VALUE_BYTES - 2))

    too_large = [
        (VALUE_BYTES + 1, VALUE_BYTES + 1),
        (2048 * MIB, 2048 * MIB),
        (2048 * MIB, 10_000),
        (10_000, 4096 * MIB - 1),
    ]
    for sizes in too_large:
        plant(*sizes)
        assert [cache.fetch("k", value) for value in ("repaired", "again")] == ["repaired"] * 2
    assert cache.stats()["damaged_entries"] == len(too_large)


@LARGE
def test_a_batch_of_100_000_keys_and_no_more(cache):
    keys = [str(number) for number in range(BATCH_KEYS)]
    cache.set(keys[-1], 1)
    assert cache.get_many(keys) == {keys[-1]: 1}
    keys.append("one more")
    for call in cache.get_many, cache.delete_many, cache.set_many:
        with pytest.raises(AgentError, match=r"^LimitExceeded.*100000"):
            call(dict.fromkeys(keys, 2) if call == cache.set_many else keys)
    assert cache.get(keys[-2]) == 1


@pytest.mark.slow
def test_every_kind_of_batch_works_with_100_000_keys(cache):
    rows = {str(number): number for number in range(BATCH_KEYS)}
    keys = list(rows)
    assert cache.set_many(rows) is True
    assert is_same(cache.fetch_many(keys, {}), rows) and cache.fetchers == []
    assert cache.delete_many(keys) is True
    assert is_same(cache.fetch_many(keys, rows), rows)
    assert sum(len(fetcher.keys) for fetcher in cache.fetchers) == BATCH_KEYS
    assert cache.get_many(keys[::1000]) == {key: rows[key] for key in keys[::1000]}


def test_tags_of_up_to_4_kib_and_1024_in_one_invalidation(cache):
    longest, others = "é" * 2048, [str(number) for number in range(1023)]
    assert cache.fetch("k", 1, tags=[longest]) == cache.get("k") == 1
    for tags in [longest + "x"], [longest, *others, "one more"]:
        with pytest.raises(AgentError, match=r"^LimitExceeded.*tag"):
            cache.invalidate_tags(*tags)
        assert (
            cache.start_fetch("k", tags=tags, origin=answering(2)).error().kind == "LimitExceeded"
        )
    assert cache.get("k") == 1
    assert cache.invalidate_tags(longest, *others) is True
    assert cache.get("k") is MISS


@pytest.mark.parametrize("cache", ["python-blocking", "node-async"], indirect=True)
def test_json_nests_256_deep_and_no_deeper(cache):
    deepest = 0
    for _ in range(256):
        deepest = [deepest]
    assert cache.set("k", deepest) is True and cache.get("k") == deepest
    with pytest.raises(AgentError, match=r"^LimitExceeded.*256"):
        cache.set("k", [deepest])


def is_same(one, other):
    """Keeps pytest from describing the difference between huge values."""
    return one == other


def redis_key(settings, key):
    return f"herdgate:{settings['namespace']}:{key}"


def lz4_block(size):
    """A JSON string of `size` bytes: two literals, one long match, and five literals."""
    whole, rest = divmod(size - 2 - 19 - 5, 255)
    return b'\x2f"x\x01\x00' + b"\xff" * whole + bytes([rest]) + b'\x50xxxx"'


def replace_value(redis, name, stored):
    """Give an unsigned JSON entry another stored value and a good seal; see docs/stored-format.md."""
    (field,) = (field for field in redis.hkeys(name) if field.startswith(b"h"))
    header = redis.hget(name, field)[:-8]
    variant, seal = xxh3(struct.pack("<Q", xxh3(b"")), xxh3(b"json")), 0
    for part in name.encode(), struct.pack(">Q", variant), header, stored:
        seal = xxh3(part, seal)
    redis.hset(name, mapping={field: header + struct.pack(">Q", seal), b"v" + field[1:]: stored})
