"""An origin that costs next to nothing, and counts its fetches."""

import asyncio
import zlib
from functools import cache

from shop import product_model

fetches = 0
_job = None


def serve(job):
    """Answer with the kind of value that `job` names, and return the function that it calls for."""
    global _job
    _job = job
    if job.operation == "wait":
        return _load_later
    if job.awaited:
        return _load_awaited
    return {"several": _search, "keywords": _search, "model": _load_by_model}.get(job.call, load)


def value_of(key):
    if _job.value == "integer":
        return zlib.crc32(str(key).encode())
    if _job.value == "class":
        from models import Product

        return Product(id=key, **_job.fields)
    if _job.value == "rows":
        return {"id": key, "orders": _orders()}
    if _job.value == "Django model":
        return product_model().loaded(key, _job.fields)
    return {"id": key, **_job.fields}


def load(key):
    global fetches
    fetches += 1
    return value_of(key)


def load_many(keys):
    return {key: load(key) for key in keys}


@cache
def _orders():
    from models import Order

    return [Order.of(**row) for row in _job.fields["orders"]]


async def _load_awaited(key):
    return load(key)


async def _load_later(key):
    await asyncio.sleep(0)
    return load(key)


def _search(key, locale, limit):
    return load(key)


def _load_by_model(query):
    return load(query.id)
