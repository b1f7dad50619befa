"""The Python process of fleet.py. Its callers are asyncio tasks."""

import asyncio
import json
import sys

from herdgate import Cache

cache = Cache(redis=sys.argv[1], namespace="demo", codec="json")


async def ask(key: str, callers: int, query_ms: int) -> None:
    async def query() -> dict[str, str]:
        print("fetching", flush=True)
        await asyncio.sleep(query_ms / 1000)
        return {"fetched_by": "Python"}

    answers = asyncio.gather(*(cache.aget_or_fetch(key, query) for _ in range(callers)))
    print("asking", flush=True)
    for answer in await answers:
        print("answer", json.dumps(answer, separators=(",", ":")), flush=True)


print("ready", flush=True)
for key, callers, query_ms in map(str.split, sys.stdin):
    asyncio.run(ask(key, int(callers), int(query_ms)))
