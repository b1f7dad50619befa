"""`max_fetches` under a flood of different keys."""

import math
from collections import Counter

import pytest

from harness import answering

KEYS = 100_000
POOL = 20
CALLERS = 100


@pytest.mark.stores("standalone")
def test_a_cold_start_on_many_keys_cannot_drain_a_pool(fleet, kinds, url):
    options = {"max_fetches": POOL, "queue_timeout": "1ms", "timeout": "10m"}
    calls = math.ceil(KEYS / len(kinds) / CALLERS)
    for kind in kinds:
        cache = fleet.connect(kind, url, **options)
        slow = cache.start_fetch(f"slow {kind}", callers=POOL, numbered=True)
        slow.fetcher(POOL - 1)
        flood = cache.start_fetch(
            kind, callers=CALLERS, calls=calls, numbered=True, origin=answering(1)
        )
        assert Counter(error.kind for error in flood.errors()) == {"Overloaded": CALLERS * calls}
        for fetcher in slow.fetchers:
            fetcher.finish(1)
        assert slow.values() == [1] * POOL
        assert cache.fetch(f"{kind}0", "recovered") == "recovered"
