"""Tag invalidation costs the same for any number of entries, and takes bounded room in Redis."""

import asyncio
import statistics
import time

from herdgate import Cache

from runner.results import Figure

CHUNK = 1000
REPEATS = 101


def many_entries(server, quick):
    sizes = (CHUNK, 2 * CHUNK if quick else 1_000_000)
    caches = [Cache(redis=server.url, namespace=f"of{size}", ttl="1h") for size in sizes]
    for cache, size in zip(caches, sizes, strict=True):
        for start in range(0, size, CHUNK):
            cache.set_many({str(key): key for key in range(start, start + CHUNK)}, tags=["all"])
    sample = {
        cache: [str(key) for key in range(0, size, size // 100)]
        for cache, size in zip(caches, sizes, strict=True)
    }

    _invalidate_in_turns(caches, "warm-up")
    assert all(len(cache.get_many(keys)) == len(keys) for cache, keys in sample.items())
    few, many = _invalidate_in_turns(caches, "all")
    assert not any(cache.get_many(keys) for cache, keys in sample.items()), "an entry survived"
    for cache in caches:
        cache.close()

    for size, times in zip(sizes, (few, many), strict=True):
        yield Figure(f"Invalidating a tag on {size:,} entries", times[0], "µs")
    yield Figure("The larger over the smaller", many[0] / few[0], "×")
    medians = statistics.median(many) / statistics.median(few)
    yield Figure(f"The same, for the median of {REPEATS} repeats", medians, "×")


def many_tags(server, quick):
    count = CHUNK if quick else 100_000
    options = {"redis": server.url, "namespace": "tags", "ttl": "1h"}
    unrelated = {kind: {f"{kind}:{n}": n for n in range(CHUNK)} for kind in ("untagged", "tagged")}
    writer = Cache(**options)
    writer.set_many(unrelated["untagged"])
    writer.set_many(unrelated["tagged"], tags=["unrelated"])

    async def invalidate(first):
        for number in range(first, count, 100):
            assert await writer.ainvalidate_tags(f"product:{number}"), "Redis did not confirm"

    async def invalidate_all():
        await asyncio.gather(*map(invalidate, range(100)))

    before = server.client.info("memory")["used_memory"]
    asyncio.run(invalidate_all())
    grown = server.client.info("memory")["used_memory"] - before
    yield Figure(f"Redis memory for {count:,} distinct tags", grown / 1e6, "MB")

    for name, cache in ("the same cache", writer), ("a new cache", Cache(**options)):
        for kind, entries in unrelated.items():
            readable = len(cache.get_many(list(entries)).items() & entries.items())
            yield Figure(f"Of {CHUNK:,} unrelated {kind} entries, {name} reads", readable)
        cache.close()


def _invalidate_in_turns(caches, tag):
    """Each cache's times, in microseconds."""
    times = [[] for _ in caches]
    for _ in range(REPEATS):
        for cache, own in zip(caches, times, strict=True):
            began = time.perf_counter()
            assert cache.invalidate_tags(tag), "Redis did not confirm"
            own.append((time.perf_counter() - began) * 1e6)
    return times
