"""Every timed case, by section. `make bench` runs them all, as a check for regressions.

A case is one line here. A new library or interface is also a function in python/subjects.py or
node/subjects.mjs, under the name that the case gives.
"""

from functools import partial

from runner.case import Case

python = partial(Case, "python")
node = partial(Case, "node")
python_shared = partial(python, peers=["cachebox"], share=True, call="one")
node_shared = partial(node, peers=["lru-cache"], share=True)
node_copy = partial(node, peers=["bentocache", "cache-manager"])
python_redis = partial(python, peers=["django"], floor="socket", store="redis")
python_redis_awaited = partial(python, peers=["redis.asyncio"], store="redis", awaited=True)
node_redis = partial(node_copy, floor="ioredis", store="redis")
nest = partial(node, peers=["@nestjs/cache-manager"])


def hits():
    yield python_shared("decorator, shared", beside=["cachetools", "functools"])
    yield python_shared("decorator, shared, awaited", awaited=True, beside=["cashews"])
    yield python("own copy", ["django"], beside=["cachebox"])
    yield python_shared("decorator, shared, 2 threads", callers=2)
    yield python("own copy, 2 threads", ["django"], callers=2)
    yield node_shared("shared")
    yield node_copy("own copy", beside=["lru-cache"])
    for language in "rust", "c", "c++":
        yield Case(language, "1 thread", ["moka"])
        yield Case(language, "2 threads", ["moka"], callers=2)
    yield python_redis("Redis, blocking", beside=["redis-py"])
    yield python_redis_awaited("Redis, 64 tasks", callers=64)
    yield node_redis("Redis, 64 at once", callers=64)
    yield python_redis_awaited("Redis, awaited one at a time")
    yield node_redis("Redis, awaited one at a time")


def interfaces():
    yield python_shared("decorator, several arguments", call="several")
    yield python_shared("decorator, keywords", call="keywords")
    yield python_shared("decorator, a model as argument", call="model")
    yield python_shared("decorator, memory before Redis", store="both")
    yield python("decorator, own copy", ["django"], call="one")
    yield python_shared("method, shared", call="method", beside=["cachebox method"])
    yield python("method, own copy, awaited", ["django"], awaited=True)
    yield python("Django backend, memory", ["django"], call="backend")
    yield python_redis("Django backend, Redis", call="backend")
    yield python("Django cache_page", ["django"], floor="bare Django", call="cache_page")
    yield python("Django guest page", ["django"], call="guest page")
    yield python("FastAPI route", ["cashews"], floor="bare FastAPI", call="route", awaited=True)
    yield node_shared("memory before Redis", store="both")
    yield nest("Nest decorator", call="decorator")
    yield nest("Nest drop-in", call="drop-in")
    yield nest("Nest interceptor", floor="bare Nest", call="interceptor")
    yield node_copy("loader, 64 at once", call="loader", callers=64)
    yield node_redis("loader, Redis, 64 at once", call="loader", callers=64)
    yield python_redis_awaited("Redis, 2,000 tasks", callers=2000)
    yield node_redis("Redis, 2,000 at once", callers=2000)


def operations():
    yield python_shared("fill, memory", operation="fill")
    yield python("fill, memory, own copy", ["django"], operation="fill")
    yield node_shared("fill, memory", operation="fill")
    yield python_redis("fill, Redis", peers=["dogpile"], beside=["django"], operation="fill")
    limited = {"operation": "fill", "fleet_max_fetches": 20}
    yield python_redis("fill, Redis, under the fleet's limit", peers=["dogpile"], **limited)
    yield node_redis("fill, Redis", operation="fill")
    waiting = {"operation": "wait", "callers": 100, "awaited": True, "floor": "one future"}
    yield python_shared("coalesced wait, 100 callers", **waiting)
    yield node_shared("coalesced wait, 100 callers", **waiting)
    for operation in "set", "delete":
        yield python(f"{operation}, memory", ["django"], operation=operation)
        yield node_copy(f"{operation}, memory", operation=operation)
        yield python_redis(f"{operation}, Redis", operation=operation)
        yield node_redis(f"{operation}, Redis", operation=operation)


def tags():
    for name, operation in ("tagged hit", "hit"), ("tag invalidation", "invalidate"):
        tagged = {"operation": operation, "tagged": True}
        yield python(f"{name}, memory, awaited", ["cashews"], awaited=True, share=True, **tagged)
        yield node(f"{name}, memory", ["bentocache"], **tagged)
        yield python_redis_awaited(f"{name}, Redis, awaited", peers=["cashews"], **tagged)
        yield node_redis(f"{name}, Redis", peers=["bentocache"], **tagged)


def batches():
    for size in 10, 1000, 10_000:
        batch = {"operation": "batch", "batch": size, "keys": max(size, 1000), "max_memory": "1GiB"}
        yield python(f"{size:,} hits, memory", ["django"], **batch)
        yield node(f"{size:,} hits, memory", ["cache-manager"], **batch)
        yield python_redis(f"{size:,} hits, Redis", **batch)
        yield node_redis(f"{size:,} hits, Redis", peers=["cache-manager"], **batch)


def values():
    for value, keys in ("integer", 1000), ("class", 1000), ("100 KB", 20), ("5 MB", 2):
        sized = {"value": value, "keys": keys, "max_memory": "1GiB"}
        yield python(f"{value}, own copy", ["django"], **sized)
        yield node(f"{value}, own copy", ["bentocache"], **sized)
        yield python_redis(f"{value}, Redis", **sized)
        yield node_redis(f"{value}, Redis", peers=["bentocache"], **sized)
    for value in "rows", "dictionary":
        sized = {"value": value, "keys": 100}
        yield python(f"{value}, own copy", ["django"], **sized)
        yield node(f"{value}, own copy", ["bentocache"], **sized)
        yield python_redis(f"{value}, Redis", **sized)
        yield node_redis(f"{value}, Redis", peers=["bentocache"], **sized)
        sized["operation"] = "set"
        yield python(f"{value}, set, memory", ["django"], **sized)
        yield node(f"{value}, set, memory", ["bentocache"], **sized)
    model = {"value": "Django model", "call": "backend"}
    yield python("Django model, own copy", ["django"], **model)
    yield python_redis("Django model, Redis", **model)


def key_counts():
    for keys, traffic in (100, "uniform"), (100_000, "uniform"), (1_000_000, "Zipf"):
        held = {"keys": keys, "traffic": traffic, "value": "integer", "max_memory": "2GiB"}
        yield python_shared(f"{keys:,} keys, {traffic}", **held)
        yield node_shared(f"{keys:,} keys, {traffic}", **held)


def evictions():
    for traffic in "uniform", "Zipf", "scan":
        name = f"100,000 keys in 8 MiB, {traffic}"
        tight = {"keys": 100_000, "traffic": traffic, "value": "integer", "max_memory": "8MiB"}
        yield python_shared(name, operation="traffic", beside=["functools"], **tight)
        yield node_shared(name, operation="traffic", **tight)


SECTIONS = {
    "Hits": hits,
    "Interfaces": interfaces,
    "Operations": operations,
    "Tags": tags,
    "Batches": batches,
    "Values": values,
    "Key counts": key_counts,
    "Evictions": evictions,
}
#: The subject whose hit ratio is a plain LRU's.
LRU = {"python": "functools", "node": "lru-cache"}
