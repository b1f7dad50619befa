"""`make demo`: 2,000 requests arrive just as a key expires, with cache-aside and with herdgate."""

import asyncio
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from database import POOL_SIZE, Pool, PoolTimeout, Rows, create

from herdgate import Cache

REQUESTS = 2000
TTL = 0.5

Handler = Callable[[], Awaitable[Rows]]


def with_cache_aside(pool: Pool) -> Handler:
    cache: dict[str, tuple[Rows, float]] = {}

    async def handle() -> Rows:
        rows, expires = cache.get("best-sellers", ([], 0))
        if time.monotonic() >= expires:
            rows = await pool.best_sellers()
            cache["best-sellers"] = rows, time.monotonic() + TTL
        return rows

    return handle


def with_herdgate(pool: Pool) -> Handler:
    cache = Cache(ttl=TTL)

    async def handle() -> Rows:
        return await cache.aget_or_fetch("best-sellers", pool.best_sellers)

    return handle


async def stampede(
    strategy: Callable[[Pool], Handler], path: Path, answer: Rows
) -> dict[str, float]:
    pool = Pool(path)
    handle = strategy(pool)
    await handle()
    await asyncio.sleep(TTL)

    async def request() -> tuple[float, Rows | None]:
        try:
            rows = await handle()
        except PoolTimeout:
            rows = None
        return (time.monotonic() - began) * 1000, rows

    pool.queries, began = 0, time.monotonic()
    responses = await asyncio.gather(*(request() for _ in range(REQUESTS)))
    latencies = sorted(latency for latency, _ in responses)
    return {
        "queries run": pool.queries,
        "pool time-outs": sum(rows is None for _, rows in responses),
        "right answers": sum(rows == answer for _, rows in responses),
        "median latency, ms": latencies[REQUESTS // 2],
        "p99 latency, ms": latencies[REQUESTS * 99 // 100],
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "shop.db")
        answer, seconds = create(path)
        print(f"An SQLite query of {seconds * 1000:.0f} ms, behind a pool of {POOL_SIZE}.")
        print(f"Its cached result expires, and {REQUESTS:,} requests arrive.\n", flush=True)
        aside = asyncio.run(stampede(with_cache_aside, path, answer))
        gated = asyncio.run(stampede(with_herdgate, path, answer))

    print(f"{'':20}{'cache-aside':>12}{'herdgate':>12}")
    for name in aside:
        print(f"{name:20}{aside[name]:>12,.0f}{gated[name]:>12,.0f}")
    if aside["queries run"] < POOL_SIZE or not aside["pool time-outs"]:
        sys.exit("Cache-aside should have drained the pool.")
    if gated["queries run"] != 1 or gated["right answers"] != REQUESTS:
        sys.exit("herdgate should have answered every request with one query.")


if __name__ == "__main__":
    main()
