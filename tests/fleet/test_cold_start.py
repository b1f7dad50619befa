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
    calls = math.ceil(KEYS / len(kinds) / CALLERS)
    caches = [fleet.connect(kind, url, max_fetches=POOL, queue_timeout="1ms") for kind in kinds]
    pools = [
        cache.start_fetch(f"slow {cache.kind}", callers=POOL, numbered=True) for cache in caches
    ]
    for pool in pools:
        pool.fetcher(POOL - 1)
    floods = [
        cache.start_fetch(
            cache.kind, callers=CALLERS, calls=calls, numbered=True, origin=answering(1)
        )
        for cache in caches
    ]
    for cache, pool, flood in zip(caches, pools, floods, strict=True):
        assert Counter(error.kind for error in flood.errors()) == {"Overloaded": CALLERS * calls}
        for fetcher in pool.fetchers:
            fetcher.finish(1)
        assert pool.values() == [1] * POOL
        assert cache.fetch(f"{cache.kind}0", "recovered") == "recovered"
