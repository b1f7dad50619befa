"""herdgate and its peers under the mixed load, each on its best documented settings.

A key is a product's number. With nested entries callers read `page:N`, whose fetcher reads
`product:N`. Only herdgate knows that the page depends on the product, so peers invalidate both.
"""

import asyncio
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from subjects import CONNECTIONS, TTL


@dataclass
class Subject:
    settings: str
    read: Callable
    #: Gives a dict by key.
    read_many: Callable
    invalidate: Callable
    #: A quicker way than `read` to fill the cache before the load begins.
    warm: Callable | None = None


def _herdgate(job, origin, has_redis):
    from herdgate import Cache

    place = {"redis": job.redis, "namespace": "mixed"} if has_redis else {}
    cache = Cache(**place, ttl=TTL, max_memory=job.max_memory)
    by_tag = job.by == "tag"
    remove = cache.ainvalidate_tags if by_tag else cache.adelete
    templates = {"key": "product:{id}", "tags": ["product:{id}"] if by_tag else []}

    def product(key):
        name = f"product:{key}"
        if by_tag:
            return cache.aget_or_fetch(name, lambda: origin.load(key), tags=[name])
        return cache.aget_or_fetch(name, lambda: origin.load(key))

    def page(key):
        async def render():
            return await product(key)

        return cache.aget_or_fetch(f"page:{key}", render)

    async def invalidate(key):
        assert await remove(f"product:{key}"), "Redis did not confirm"

    return Subject(
        "defaults, but for `ttl` and the shape's `max_memory`",
        page if job.nested else product,
        lambda keys: cache.aget_or_fetch_many(keys, origin.load_many, **templates),
        invalidate,
    )


def _cache_aside(job, origin):
    from redis.asyncio import BlockingConnectionPool, Redis

    pool = BlockingConnectionPool.from_url(
        job.redis, max_connections=CONNECTIONS, socket_timeout=None
    )
    redis = Redis(connection_pool=pool)

    async def through(kind, load, key):
        if stored := await redis.get(f"{kind}:{key}"):
            return pickle.loads(stored)
        value = await load(key)
        await redis.set(f"{kind}:{key}", pickle.dumps(value), ex=TTL)
        return value

    async def read_many(keys):
        stored = await redis.mget([f"product:{key}" for key in keys])
        values = {key: pickle.loads(one) for key, one in zip(keys, stored, strict=True) if one}
        if missing := [key for key in keys if key not in values]:
            values |= await origin.load_many(missing)
            pipeline = redis.pipeline(transaction=False)
            for key in missing:
                pipeline.set(f"product:{key}", pickle.dumps(values[key]), ex=TTL)
            await pipeline.execute()
        return values

    product = partial(through, "product", origin.load)
    return Subject(
        "GET, fetch and SET on `redis.asyncio`, with hiredis, pickle and no time-out; MGET for a batch",
        partial(through, "page", product) if job.nested else product,
        read_many,
        lambda key: redis.delete(*_entries(job, key)),
    )


def _cashews(job, origin, lock):
    from cashews import Cache
    from cashews.backends.memory import Memory

    cache = Cache()
    memory = Memory(size=job.keys * 10, check_interval=TTL)
    # After its default of a second on busy cores, it would go on without its client-side cache.
    options = {"socket_timeout": 30, "max_connections": CONNECTIONS}
    cache.setup(job.redis, client_side=True, local_cache=memory, **options)
    by_tag = job.by == "tag"

    def reader(lock):
        cached = partial(cache, ttl=TTL, lock=lock, tags=["product:{key}"] if by_tag else ())

        @cached(key="product:{key}")
        async def product(key):
            return await origin.load(key)

        @cached(key="page:{key}")
        async def page(key):
            return await product(key)

        return page if job.nested else product

    read = reader(lock)

    async def read_many(keys):
        stored = await cache.get_many(*(f"product:{key}" for key in keys))
        values = {key: one for key, one in zip(keys, stored, strict=True) if one}
        missing = [key for key in keys if key not in values]
        return values | dict(zip(missing, await asyncio.gather(*map(read, missing)), strict=True))

    def invalidate(key):
        if by_tag:
            return cache.delete_tags(f"product:{key}")
        return cache.delete_many(*_entries(job, key))

    settings = f"the decorator with `lock={lock}`, on `client_side=True` with hiredis and room for every key; `get_many` first for a batch"
    return Subject(settings, read, read_many, invalidate, warm=reader(lock=False))


def _entries(job, key):
    return [f"product:{key}", f"page:{key}"] if job.nested else [f"product:{key}"]


SUBJECTS = {
    "herdgate": partial(_herdgate, has_redis=True),
    "herdgate, no Redis": partial(_herdgate, has_redis=False),
    "cache-aside": _cache_aside,
    "cashews": partial(_cashews, lock=True),
    "cashews, no lock": partial(_cashews, lock=False),
}
