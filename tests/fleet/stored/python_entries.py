"""Writes or reads the entries that only Python makes. Usage: python_entries.py write|read REDIS_URL"""

import sys
from dataclasses import dataclass
from datetime import datetime, timezone
from decimal import Decimal
from uuid import UUID

from fastapi import FastAPI, Response
from fastapi.testclient import TestClient

from herdgate import Cache
from herdgate.fastapi import cached_route


@dataclass
class Product:
    name: str
    price: Decimal


STANDARD_TYPES = {
    "at": datetime(2027, 1, 2, tzinfo=timezone.utc),
    "price": Decimal("9.90"),
    "ids": {UUID(int=7)},
    "pair": (b"\0", 2**70),
}
ENTRIES = {
    "python": (STANDARD_TYPES, {}),
    "python class": ([Product("Lamp", Decimal("9.90"))], {"types": [Product]}),
}

action, redis = sys.argv[1:]
cache = Cache(redis=redis, namespace="stored", ttl="infinity", redis_timeout="15s")
app = FastAPI()


@app.get("/lamp")
@cached_route(cache, public=True)
async def lamp():
    return Response(action, media_type="text/plain", headers={"vary": "accept-language"})


for key, (value, options) in ENTRIES.items():
    if action == "write":
        cache.add(key, value, **options)
    assert cache.get(key, **options) == value, key

# The second page is under a key that holds its `Vary` value.
for language in "en", "fr":
    page = TestClient(app).get("/lamp", headers={"accept-language": language})
    assert (page.text, page.headers["content-type"]) == ("write", "text/plain; charset=utf-8")
