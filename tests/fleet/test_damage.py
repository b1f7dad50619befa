"""Redis is not trusted: a damaged or forged entry is a miss, repaired by one fetch."""

import re

import pytest

from harness import MISS, eventually

pytestmark = pytest.mark.stores("standalone")
VALUE = {"role": "guest", "padding": "x" * 40}


def rewrite(prefix, change):
    """Damage that changes the fields whose names start with `prefix`."""

    def damage(redis, name):
        fields = {f: data for f, data in redis.hgetall(name).items() if f.startswith(prefix)}
        changed = {field: change(data) for field, data in fields.items()}
        assert changed != fields
        redis.hset(name, mapping=changed)

    return damage


def remove(prefix):
    return lambda redis, name: redis.hdel(
        name, *(field for field in redis.hkeys(name) if field.startswith(prefix))
    )


def swap(redis, name):
    assert redis.copy(name.rpartition(":")[0] + ":donor", name, replace=True)


DAMAGE = {
    "truncated value": rewrite(b"v", lambda data: data[:-3]),
    "empty value": rewrite(b"v", lambda _: b""),
    "altered value": rewrite(b"v", lambda data: data.replace(b"guest", b"admin")),
    "truncated header": rewrite(b"h", lambda data: data[:9]),
    "altered header": rewrite(b"h", lambda data: data[:12] + b"\x7f" + data[13:]),
    "unknown format": rewrite(b"h", lambda data: b"\xff" + data[1:]),
    "truncated lines": rewrite(b"~", lambda data: data[:20]),
    "garbled lines": rewrite(b"~", lambda _: b"E one\nL 1 2\n\xff\x00W\n"),
    "a vast id": rewrite(b"~", lambda data: re.sub(rb"^(E \d+) \d+", rb"\1 " + b"9" * 16, data)),
    "a vast time": rewrite(b"~", lambda data: data[:-1] + b"9" * 400 + b"\n"),
    "no value": remove(b"v"),
    "no header": remove(b"h"),
    "no lines": remove(b"~"),
    "another key's entry": swap,
    "a string": lambda redis, name: redis.set(name, "not a hash"),
    "a list": lambda redis, name: (redis.delete(name), redis.rpush(name, "not a hash")),
}


@pytest.mark.parametrize("secret", [None, "a secret of some length"], ids=["unsigned", "signed"])
@pytest.mark.parametrize("codec", ["json", None], ids=["json", "default-codec"])
def test_a_damaged_entry_costs_one_fetch(fleet, open_cache, servers, codec, secret):
    cache = open_cache(codec=codec, secret=secret, max_memory=0)
    cache.fetch("donor", "another key's value")
    for key, damage in DAMAGE.items():
        cache.fetch(key, VALUE)
        damage(servers.client, fleet.redis_key(key))
        assert cache.get(key) is MISS, key
        assert [cache.fetch(key, value) for value in ("repaired", "again")] == ["repaired"] * 2, key
    assert cache.health()["ok"] and cache.stats()["damaged_entries"] > 0


def test_plain_operations_replace_a_key_of_the_wrong_type(fleet, cache, servers):
    for key in "set", "add", "incr", "delete", "touch":
        servers.client.set(fleet.redis_key(key), "not a hash")
    assert cache.set("set", 1) and cache.add("add", 1) and cache.delete("delete")
    assert (cache.incr("incr"), cache.touch("touch")) == (1, False)
    assert cache.get_many(["set", "add", "incr", "delete"]) == {"set": 1, "add": 1, "incr": 1}


def test_a_ledger_of_the_wrong_type_is_replaced(fleet, kind, servers):
    servers.client.set(f"herdgate:{fleet.namespace}", "not a sorted set")
    cache = fleet.connect(kind, servers.url, max_memory=0)
    assert [cache.fetch("k", value, tags=["t"]) for value in (1, 2)] == [1, 1]
    assert cache.invalidate_tags("t") is True
    assert cache.get("k") is MISS


@pytest.mark.parametrize(
    "forger", [None, "another secret altogether"], ids=["unsigned", "missigned"]
)
def test_a_forged_entry_is_a_miss_for_a_cache_with_a_secret(fleet, open_cache, servers, forger):
    cache = open_cache(codec=None, secret="a secret of some length", max_memory=0)
    name = fleet.redis_key("k")
    open_cache(codec=None, secret=forger).set("k", "forged")
    assert cache.get("k") is MISS
    forged = {field[:1]: data for field, data in servers.client.hgetall(name).items()}
    cache.set("k", "genuine")
    for part in b"h", b"v":
        rewrite(part, lambda _, part=part: forged[part])(servers.client, name)
    assert [cache.fetch("k", value) for value in ("repaired", "again")] == ["repaired"] * 2


def test_old_and_new_code_do_not_take_turns_refetching(open_cache):
    deploys = [
        open_cache(max_memory=0, **options)
        for options in (
            {},
            {"version": "2"},
            {"codec": None},
            {"secret": "a secret of some length"},
        )
    ]
    for _ in range(3):
        assert [deploy.fetch("k", n) for n, deploy in enumerate(deploys)] == [0, 1, 2, 3]
    assert [len(deploy.fetchers) for deploy in deploys] == [1] * 4


def test_a_fallback_secret_reads_entries_from_before_a_rotation(open_cache):
    old, new = "the secret until today", "the secret from today"
    open_cache(secret=old).fetch("k", "value")
    assert open_cache(secret=[new, old]).get("k") == "value"
    assert open_cache(secret=new).get("k") is MISS


def test_nonsense_on_the_bus_harms_nobody(fleet, everyone, servers):
    for agent in everyone:
        agent.fetch("k", "old")
    for message in b"", b"x", b"\xff\xfe", b"t 1", b"b soon", b"h 1 2 -3 \xff", b"x " * 10_000:
        assert servers.client.publish(f"herdgate:{fleet.namespace}:0", message) == len(everyone)
    everyone[0].set("k", "new")
    for agent in everyone:
        eventually(lambda agent=agent: agent.get("k") == "new")
