"""Lives come from Redis's clock, and never from a client's wall clock."""

import subprocess
import time

import pytest

from harness import MISS, eventually

pytestmark = pytest.mark.stores("standalone")
SKEW = 900


class WallClock:
    """A wall clock for one agent, which libfaketime reads from a file on every use."""

    def __init__(self, path, offset):
        self._path = path
        self.set(offset)
        library = subprocess.check_output(["faketime", "-m", "now", "printenv", "LD_PRELOAD"])
        self.environment = {
            "LD_PRELOAD": library.decode().strip(),
            "FAKETIME_TIMESTAMP_FILE": str(path),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        }

    def set(self, offset):
        draft = self._path.with_suffix(".draft")
        draft.write_text(f"{offset:+}\n")
        draft.replace(self._path)


def offset_of(agent):
    """The agent's skew, to the nearest 100 seconds."""
    return round(agent.wall_clock() - time.time(), -2)


@pytest.mark.stores("standalone", "cluster")
def test_moving_between_tiers_adds_no_life(everyone):
    writer, *readers = everyone
    writer.fetch("k", "old", ttl="4s", jitter=0)
    written = time.monotonic()
    time.sleep(2)
    assert {reader.fetch("k", "new", beta=0) for reader in readers * 2} == {"old"}
    time.sleep(max(0, written + 4 - time.monotonic()))
    assert {reader.get("k") for reader in readers} == {MISS}


def test_skewed_and_stepping_wall_clocks_change_nothing(fleet, kind, url, peer, tmp_path):
    clock = WallClock(tmp_path / "clock", SKEW)
    cache = fleet.connect(kind, url, environment=clock.environment)
    for n, offset in enumerate([SKEW, -SKEW]):
        lasting, brief, leased = (f"{name} {n}" for name in ("lasting", "brief", "leased"))
        cache.fetch(lasting, "old", tags=["t"])
        cache.fetch(brief, "old", ttl="100ms")
        leader = cache.start_fetch(leased)
        fetcher = leader.fetcher()
        clock.set(offset)
        assert offset_of(cache) == offset

        waiter = peer.start_waiting(leased)
        time.sleep(0.11)
        assert (
            cache.get_many([lasting, brief]) == peer.get_many([lasting, brief]) == {lasting: "old"}
        )
        fetcher.finish("value")
        assert (leader.value(), waiter.value()) == ("value", "value")

        for writer, reader in (cache, peer), (peer, cache):
            writer.invalidate_tags("t")
            eventually(lambda reader=reader, key=lasting: reader.get(key) is MISS)
            assert reader.fetch(lasting, "new", tags=["t"]) == writer.get(lasting) == "new"
