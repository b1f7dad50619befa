"""A process of the fleet, as runner/members.py drives it. Usage: member.py STRATEGY REDIS_URL"""

import asyncio
import json
import logging
import sys
import time
from functools import cache

LOCK_SECONDS, POLL_SECONDS = 5, 0.05
WAITED_SECONDS = 0.04


def with_herdgate(url):
    from herdgate import Cache

    shared = Cache(redis=url, namespace="fleet", codec="json")

    def read(key, fetch, order):
        return shared.aget_or_fetch(key, fetch, ttl=order["ttl"], background=order["background"])

    return read, shared.adelete


def with_cashews(url):
    from cashews import Cache

    # It logs a traceback for each command that a stalled Redis leaves unanswered.
    logging.disable()
    shared = Cache()
    shared.setup(url)

    @cache
    def decorated(ttl):
        @shared(ttl=ttl, key="{key}", lock=True)
        async def read(key, fetch):
            return await fetch()

        return read

    return lambda key, fetch, order: decorated(order["ttl"])(key, fetch), shared.delete


def with_redis(url, locking):
    from redis.asyncio import BlockingConnectionPool, Redis

    redis = Redis(connection_pool=BlockingConnectionPool.from_url(url))

    async def aside(key, fetch, order):
        if stored := await redis.get(key):
            return json.loads(stored)
        value = await fetch()
        await redis.set(key, json.dumps(value), ex=order["ttl"])
        return value

    async def locked(key, fetch, order):
        while not (stored := await redis.get(key)):
            if await redis.set(f"lock:{key}", 1, nx=True, ex=LOCK_SECONDS):
                try:
                    return await aside(key, fetch, order)
                finally:
                    await redis.delete(f"lock:{key}")
            await asyncio.sleep(POLL_SECONDS)
        return json.loads(stored)

    return locked if locking else aside, redis.delete


STRATEGIES = {
    "herdgate": with_herdgate,
    "cashews": with_cashews,
    "set-nx": lambda url: with_redis(url, locking=True),
    "cache-aside": lambda url: with_redis(url, locking=False),
}


async def ask(read, order):
    report = {"fetches": 0, "fetch_ends": [], "answered": 0, "waited": 0, "last": 0, "versions": []}

    async def fetch():
        report["fetches"] += 1
        if order["announce"] and report["fetches"] == 1:
            say("fetching")
        await asyncio.sleep(order["origin"])
        report["fetch_ends"].append(time.monotonic())
        return {"version": order["version"]}

    async def call():
        began = time.monotonic()
        version = (await read(order["key"], fetch, order))["version"]
        report["last"] = time.monotonic()
        report["answered"] += 1
        report["waited"] += report["last"] - began >= WAITED_SECONDS
        if version not in report["versions"]:
            report["versions"].append(version)

    calls = []
    for caller in range(order["callers"]):
        early = order["at"] + order["spread"] * caller / order["callers"] - time.monotonic()
        if early > 0:
            await asyncio.sleep(early)
        calls.append(asyncio.create_task(call()))
    left = order["at"] + order["spread"] + order["patience"] - time.monotonic()
    ended, late = await asyncio.wait(calls, timeout=left)
    for task in late:
        task.cancel()
    return report | {"errors": list({repr(task.exception()) for task in ended if task.exception()})}


def say(message):
    print(json.dumps(message), flush=True)


async def main(strategy, url):
    read, delete = STRATEGIES[strategy](url)
    orders = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(orders)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    say("ready")
    async for line in orders:
        order = json.loads(line)
        if "delete" in order:
            await delete(order["delete"])
            say("deleted")
        else:
            say(await ask(read, order))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
