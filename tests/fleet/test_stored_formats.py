"""Entries that each stored format wrote must stay readable. Never change an entry in `stored/`.

To record a new format, or add new kinds of entry to a recording:
PYTHONPATH=tests python <this file> tests/fleet/stored/format-N.json
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from harness import MISS, PATIENCE, Fleet, Server

STORED = Path(__file__).parent / "stored"
LEDGER = "herdgate:stored"
FOREVER = {"namespace": "stored", "ttl": "infinity"}
# Each key's value, and the options that it is written and read with.
SHARED = {
    "plain": ({"name": "Lamp", "sizes": [1, 2.5]}, {}),
    "not found": (None, {"negative_ttl": "infinity"}),
    "counter": (41, {}),
    "compressed": ("lamp " * 4000, {}),
    "large": ("lamp " * 14_000, {}),
    "tagged": ("kept", {"tags": ["kept"]}),
    "versioned": ("second", {"version": "2"}),
    "{braces} 100%": ("escaped", {}),
}
HOST_PROGRAMS = {
    "python": [sys.executable, STORED / "python_entries.py"],
    "node": ["node", STORED / "node_entries.mjs"],
}


@pytest.fixture(params=sorted(STORED.glob("format-*.json")), ids=lambda path: path.stem)
def stored(request, own_server):
    restore(own_server, request.param)
    return own_server.url


def test_every_language_reads_the_shared_entries(stored, fleet, kind):
    cache = fleet.connect(kind, stored, **FOREVER)
    for key, (value, options) in SHARED.items():
        assert cache.get(key, **options) == value
    assert cache.get("invalidated") is MISS
    assert cache.get("direct", direct=True) == "changed in place"
    assert cache.get("stale") is MISS
    refresh = cache.start_fetch("stale", stale_if_error="infinity")
    refresh.fetcher().fail("down")
    assert refresh.value() == "expired"
    assert cache.incr("counter") == 42
    assert (cache.get("busy"), cache.incr("busy")) == (2, 3)
    cache.invalidate_tags("kept")
    assert cache.get("tagged") is MISS
    assert fleet.connect(kind, stored, secret="secret", **FOREVER).get("signed") == "sealed"


def test_the_copies_of_the_last_clear_let_a_direct_entry_outlive_the_ledger(
    stored, own_server, fleet, kinds
):
    own_server.client.delete(LEDGER)
    cache = fleet.connect(kinds[0], stored, **FOREVER)
    assert cache.get_many(["direct", "plain"], direct=True) == {"direct": "changed in place"}


@pytest.mark.kinds("rust", "c")
def test_rust_and_c_read_their_default_codec(stored, fleet, kind):
    assert fleet.connect(kind, stored, codec=None, **FOREVER).get("bytes") == "raw"


@pytest.mark.parametrize("host", HOST_PROGRAMS)
def test_python_and_node_read_their_default_codecs_and_pages(stored, host):
    run_host(host, "read", stored)


def run_host(host, action, url):
    subprocess.run([*HOST_PROGRAMS[host], action, url], check=True, timeout=5 * PATIENCE)


def restore(server, path):
    recording = json.loads(path.read_text())
    server.client.zadd(LEDGER, recording["ledger"])
    for name, fields in recording["hashes"].items():
        mapping = {field: bytes.fromhex(value) for field, value in fields.items()}
        server.client.hset(name, mapping=mapping)


def write_what_is_missing(server):
    with Fleet() as fleet:

        def connect(**options):
            return fleet.connect("rust-blocking", server.url, **FOREVER, **options)

        cache = connect()
        for key, (value, options) in SHARED.items():
            cache.fetch(key, value, **options)
        if not server.client.exists(f"{LEDGER}:invalidated"):
            cache.set("invalidated", "gone", tags=["gone"])
            cache.invalidate_tags("gone")
        if cache.add("direct", "changed in place", direct=True):
            cache.touch("direct", direct=True)
        if not server.client.exists(f"{LEDGER}:stale"):
            cache.set("stale", "expired", ttl="1ms", stale_if_error="infinity")
        if cache.add("busy", 1):
            cache.incr("busy")
        connect(secret="secret").add("signed", "sealed")
        connect(codec=None).add("bytes", "raw")
    for host in HOST_PROGRAMS:
        run_host(host, "write", server.url)


def record(path):
    with Server() as server:
        if path.exists():
            restore(server, path)
        write_what_is_missing(server)

        def fields(name):
            stored = sorted(server.client.hgetall(name).items())
            return {field.decode(): value.hex() for field, value in stored}

        scores = server.client.zrange(LEDGER, 0, -1, withscores=True)
        recording = {
            "ledger": {member.decode(): int(score) for member, score in scores},
            "hashes": {name.decode(): fields(name) for name in sorted(server.client.keys("*:*:*"))},
        }
    path.write_text(json.dumps(recording, indent=1) + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
