"""The FastAPI catalogue's reads with plain cache-aside, on the example's own pool and server."""

import json
import os

from examples.fastapi.catalogue import Database, health, name_worker
from fastapi import FastAPI, Response
from redis.asyncio import BlockingConnectionPool, Redis
from sqlalchemy import text

TTL = int(os.environ["TTL"].removesuffix("s"))

redis = Redis.from_pool(BlockingConnectionPool.from_url(os.environ["REDIS_URL"]))
app = FastAPI()
app.get("/health")(health)


@app.get("/products")
async def list_products(db: Database) -> Response:
    if (body := await redis.get("products")) is None:
        rows = await db.execute(text("SELECT * FROM slow_products()"))
        body = json.dumps([dict(row) for row in rows.mappings()])
        await redis.set("products", body, ex=TTL)
    return Response(body, media_type="application/json")


@app.get("/products/{id}")
async def get_product(id: int, db: Database) -> Response:
    if (body := await redis.get(f"product:{id}")) is None:
        rows = await db.execute(text("SELECT * FROM slow_product(:id)"), {"id": id})
        body = json.dumps(dict(rows.mappings().one()))
        await redis.set(f"product:{id}", body, ex=TTL)
    return Response(body, media_type="application/json")


service = name_worker(app)
