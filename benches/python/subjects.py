"""herdgate, its peers and the floors, each on its best documented settings.

A subject's operations are source text, as for `timeit`: a function around a hit would cost as much
as the hit. They can use `key`, `value`, `load`, `load_many` and the subject's own names; in a
batch, `key` is a list. Each library is imported only by the process that times it.
"""

import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass

TTL = 3600
CONNECTIONS = 64
SUBJECTS = {}
_CALLS = {
    "several": "function(key, 'en', 20)",
    "keywords": "function(key, locale='en', limit=20)",
}


@dataclass
class Subject:
    settings: str
    names: dict
    read: str
    batch: str = ""
    set: str = ""
    delete: str = ""
    invalidate: str = ""
    #: How many entries it holds, which is the room that peers get under traffic.
    entries: str = "None"
    #: Makes a value of what `read` gives, outside the timing.
    parse: Callable = lambda value: value


def subject(name, call=None):
    """Register a subject, for one kind of call or for any other."""
    return lambda make: SUBJECTS.setdefault((name, call), make)


def subject_for(job, load):
    return (SUBJECTS.get((job.subject, job.call)) or SUBJECTS[job.subject, None])(job, load)


def _call(job):
    return ("await " if job.awaited else "") + _CALLS.get(job.call, "function(key)")


@subject("herdgate")
def _herdgate(job, load):
    from herdgate import Cache

    options = {"share": job.share, "max_memory": 0 if job.store == "redis" else job.max_memory}
    if job.store != "memory":
        options |= {"redis": job.redis, "namespace": "bench"}
    if job.fleet_max_fetches:
        options["fleet_max_fetches"] = job.fleet_max_fetches
    if job.value in ("class", "rows"):
        from models import Order, Product

        options["types"] = [Product if job.value == "class" else Order]
    cache = Cache(ttl=TTL, **options)
    cache.get("a first call, which connects")
    while not cache.health().ok:
        time.sleep(0.01)
    method = "await cache.a" if job.awaited else "cache."
    tags = ", tags=[key]" if job.tagged else ""
    read = f"{method}get_or_fetch(key, lambda: load(key){tags})"
    return Subject(
        "defaults, but for `ttl` and what the case names; `max_memory=0` for Redis cases",
        {"cache": cache, "function": cache.cached()(load)},
        read=read if job.call == "method" else _call(job),
        batch=f"{method}get_or_fetch_many(key, load_many)",
        set=f"{method}set(key, value)",
        delete=f"{method}delete(key)",
        invalidate=f"{method}invalidate_tags(key)",
        entries="cache.stats().entries",
    )


@subject("cachebox")
def _cachebox(job, load):
    import cachebox

    function = cachebox.cached(cachebox.TTLCache(job.capacity, TTL), postprocess=None)(load)
    settings = "`cached` on a `TTLCache`, with `postprocess=None`"
    return Subject(settings, {"function": function}, _call(job))


@subject("cachebox method")
def _cachebox_method(job, _load):
    from cachebox import TTLCache

    return Subject(
        "`TTLCache.setdefault_with`, whose callers do not share a fetch",
        {"cache": TTLCache(job.capacity, TTL)},
        read="cache.setdefault_with(key, lambda: load(key))",
    )


@subject("cachetools")
def _cachetools(job, load):
    import cachetools

    function = cachetools.cached(cachetools.TTLCache(job.capacity, TTL))(load)
    return Subject("`cached` on a `TTLCache`, with no lock", {"function": function}, _call(job))


@subject("functools")
def _functools(job, load):
    from functools import lru_cache

    function = lru_cache(job.capacity)(load)
    return Subject("`lru_cache`, which has no expiry", {"function": function}, _call(job))


@subject("cashews")
def _cashews(job, load):
    from cashews import Cache

    cache = Cache()
    if job.store == "redis":
        cache.setup(job.redis, max_connections=CONNECTIONS)
    else:
        cache.setup("mem://", size=job.capacity * 100)
    function = cache(ttl=TTL, key="cashews:{key}", tags=["{key}"] if job.tagged else ())(load)
    return Subject(
        "the decorator with a key template, on `mem://` or on Redis with hiredis",
        {"cache": cache, "function": function},
        read=_call(job),
        invalidate="await cache.delete_tags(key)",
    )


@subject("django")
def _django(job, _load):
    from django.core.cache.backends.locmem import LocMemCache
    from django.core.cache.backends.redis import RedisCache

    import origin

    if job.store == "redis":
        cache = RedisCache(job.redis, {"TIMEOUT": TTL})
    else:
        cache = LocMemCache("bench", {"TIMEOUT": TTL, "OPTIONS": {"MAX_ENTRIES": 2**30}})
    return Subject(
        "`LocMemCache`, or `RedisCache` with hiredis; always its blocking calls, which are faster",
        {"cache": cache, "load": origin.load},
        read="cache.get_or_set(key, lambda: load(key))",
        batch="cache.get_many(key)",
        set="cache.set(key, value)",
        delete="cache.delete(key)",
    )


@subject("dogpile")
def _dogpile(job, _load):
    from dogpile.cache import make_region

    arguments = {"url": job.redis, "distributed_lock": True, "thread_local_lock": False}
    region = make_region(key_mangler="dogpile:{}".format)
    region.configure("dogpile.cache.redis", expiration_time=TTL, arguments=arguments)
    read = "region.get_or_create(key, lambda: load(key))"
    return Subject("Redis with hiredis and `distributed_lock`", {"region": region}, read)


@subject("redis-py")
def _redis_py(job, load):
    from redis import Redis

    client = Redis.from_url(job.redis, single_connection_client=True)

    def function(key):
        if stored := client.get(f"redis-py:{key}"):
            return pickle.loads(stored)
        client.set(f"redis-py:{key}", pickle.dumps(value := load(key)), ex=TTL)
        return value

    return Subject("GET and `pickle.loads`, with hiredis", {"function": function}, _call(job))


@subject("redis.asyncio")
def _redis_asyncio(job, load):
    from redis.asyncio import BlockingConnectionPool, Redis

    pool = BlockingConnectionPool.from_url(
        job.redis, max_connections=CONNECTIONS, socket_timeout=None
    )
    client = Redis(connection_pool=pool, single_connection_client=job.callers == 1)

    async def function(key):
        if stored := await client.get(key):
            return pickle.loads(stored)
        await client.set(key, pickle.dumps(value := await load(key)), ex=TTL)
        return value

    settings = (
        f"GET and `pickle.loads`, with hiredis, no time-out and up to {CONNECTIONS} connections"
    )
    return Subject(settings, {"function": function}, _call(job))


@subject("socket")
def _socket(job, load):
    import socket
    from urllib.parse import urlsplit

    import hiredis

    address = urlsplit(job.redis)
    connection = socket.create_connection((address.hostname, address.port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    reader, buffer = hiredis.Reader(), bytearray(1 << 18)

    def ask(*command):
        connection.sendall(hiredis.pack_command(command))
        while (reply := reader.gets()) is False:
            reader.feed(buffer, 0, connection.recv_into(buffer))
        return reply

    def function(key):
        if stored := ask("GET", key):
            return pickle.loads(stored)
        ask("SET", key, pickle.dumps(value := load(key)), "EX", TTL)
        return value

    return Subject(
        "a floor: plain commands on a bare socket, hiredis's parser and pickle",
        {"function": function, "ask": ask, "pickle": pickle},
        read=_call(job),
        batch="dict(zip(key, map(pickle.loads, ask('MGET', *key))))",
        set=f"ask('SET', key, pickle.dumps(value), 'EX', {TTL})",
        delete="ask('DEL', key)",
    )


@subject("one future")
def _one_future(job, load):
    from asyncio import ensure_future
    from functools import cache

    function = cache(lambda key: ensure_future(load(key)))
    return Subject("a floor: every caller awaits the same task", {"function": function}, _call(job))
