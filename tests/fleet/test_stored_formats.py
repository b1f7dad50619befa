"""Entries that each stored format wrote must stay readable. Never change a file in `stored/`.

For a new format: PYTHONPATH=tests CARGO_OUT=target/debug python <this file> > stored/format-N.json
"""

import json
import subprocess
from datetime import datetime, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest

import herdgate
from harness import MISS, ROOT, Fleet, Server

RECORDINGS = sorted((Path(__file__).parent / "stored").glob("format-*.json"))
FOREVER = {"namespace": "stored", "ttl": "infinity"}
# Each key's value, and the options that it is written and read with.
SHARED = {
    "plain": ({"name": "Lamp", "sizes": [1, 2.5]}, {}),
    "not found": (None, {"negative_ttl": "infinity"}),
    "counter": (41, {}),
    "compressed": ("lamp " * 4000, {}),
    "tagged": ("kept", {"tags": ["kept"]}),
    "versioned": ("second", {"version": "2"}),
    "{braces} 100%": ("escaped", {}),
}
PYTHON_VALUE = {
    "at": datetime(2027, 1, 2, tzinfo=timezone.utc),
    "price": Decimal("9.90"),
    "ids": {UUID(int=7)},
    "pair": (b"\0", 2**70),
}
NODE_PROGRAM = """
const [action, redis] = process.argv.slice(1)
const { Cache } = require('herdgate')
const cache = new Cache({ redis, namespace: 'stored', ttl: Infinity, redisTimeout: '15s' })
const value = [{ at: new Date(1e12) }, new Set([7n]), new Map([[1, undefined]]), Buffer.from('a')]
if (action === 'write') cache.set('node', value).then(require('assert'))
else cache.get('node').then((read) => require('assert').deepStrictEqual(read, value))
"""


@pytest.fixture(params=RECORDINGS, ids=lambda path: path.stem)
def stored(request, own_server):
    recording = json.loads(request.param.read_text())
    own_server.client.zadd("herdgate:stored", recording["ledger"])
    for name, fields in recording["hashes"].items():
        mapping = {field: bytes.fromhex(value) for field, value in fields.items()}
        own_server.client.hset(name, mapping=mapping)
    return own_server.url


def test_every_language_reads_the_shared_entries(stored, fleet, kind):
    cache = fleet.connect(kind, stored, **FOREVER)
    for key, (value, options) in SHARED.items():
        assert cache.get(key, **options) == value
    assert cache.get("invalidated") is MISS
    assert cache.incr("counter") == 42
    cache.invalidate_tags("kept")
    assert cache.get("tagged") is MISS
    assert fleet.connect(kind, stored, secret="secret", **FOREVER).get("signed") == "sealed"


def test_python_and_node_read_their_own_codecs(stored):
    with herdgate.Cache(redis=stored, redis_timeout="15s", **FOREVER) as cache:
        assert cache.get("python") == PYTHON_VALUE
    run_node("read", stored)


def run_node(action, url):
    subprocess.run(["node", "-e", NODE_PROGRAM, action, url], cwd=ROOT, check=True)


def record():
    with Server() as server, Fleet() as fleet:
        cache = fleet.connect("rust-blocking", server.url, **FOREVER)
        for key, (value, options) in SHARED.items():
            cache.fetch(key, value, **options)
        cache.set("invalidated", "gone", tags=["gone"])
        cache.invalidate_tags("gone")
        fleet.connect("rust-blocking", server.url, secret="secret", **FOREVER).set(
            "signed", "sealed"
        )
        with herdgate.Cache(redis=server.url, **FOREVER) as python:
            python.set("python", PYTHON_VALUE)
        run_node("write", server.url)

        def fields(name):
            return {key.decode(): value.hex() for key, value in server.client.hgetall(name).items()}

        scores = server.client.zrange("herdgate:stored", 0, -1, withscores=True)
        return {
            "ledger": {member.decode(): int(score) for member, score in scores},
            "hashes": {name.decode(): fields(name) for name in sorted(server.client.keys("*:*:*"))},
        }


if __name__ == "__main__":
    print(json.dumps(record(), indent=1))
