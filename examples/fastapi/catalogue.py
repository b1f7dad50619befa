"""A product catalogue on FastAPI, SQLAlchemy and PostgreSQL."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException
from pydantic import BaseModel
from sqlalchemy import Column, Integer, MetaData, Table, make_url, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from herdgate import Cache
from herdgate.fastapi import cached_route, handle_errors
from herdgate.sqlalchemy import watch

# However many workers there are, they send PostgreSQL at most 20 of the cached queries at once.
cache = Cache(fleet_max_fetches=20, queue_timeout="2s")
engine = create_async_engine(
    make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+psycopg"),
    pool_size=int(os.environ["POOL"]),
    max_overflow=0,
    pool_timeout=2,
)
# A write to this table ends whatever was read from its rows.
watch(engine, cache, Table("products", MetaData(), Column("id", Integer, primary_key=True)))

ALL = text("SELECT * FROM products WHERE (SELECT slowly('slow_products_calls')) ORDER BY id")
ONE = text("SELECT * FROM products WHERE id = :id AND (SELECT slowly('slow_product_calls'))")


@asynccontextmanager
async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
    cache.configure(redis=os.environ["REDIS_URL"], namespace="catalogue", ttl=os.environ["TTL"])
    yield
    await cache.aclose()
    await engine.dispose()


async def open_session() -> AsyncIterator[AsyncSession]:
    """A session takes a connection only when it is first used, so a hit takes none."""
    async with AsyncSession(engine) as session:
        yield session


Database = Annotated[AsyncSession, Depends(open_session)]
app = FastAPI(lifespan=lifespan)
handle_errors(app)


class Product(BaseModel):
    id: int
    name: str
    price: int


@cache.cached(key="product:{id}", name="product", ignore=["db"])
async def find_product(id: int, db: AsyncSession) -> Product | None:
    # The limit counts fetchers, so each gives its connection back before it returns.
    async with db.begin():
        row = (await db.execute(ONE, {"id": id})).first()
    return None if row is None else Product(**row._mapping)


# The request that finds the list due for a refresh gets the old one, so nobody waits.
@app.get("/products")
@cached_route(cache, public=True, ignore=["db"], stale="1m", background=True)
async def list_products(db: Database) -> list[Product]:
    async with db.begin():
        rows = await db.execute(ALL)
    return [Product(**row) for row in rows.mappings()]


@app.get("/products/{id}")
async def get_product(id: int, db: Database) -> Product:
    if product := await find_product(id, db):
        return product
    raise HTTPException(404, "No such product")


@app.put("/products/{id}", status_code=204)
async def set_price(id: int, price: Annotated[int, Body(embed=True)], db: Database) -> None:
    update = text("UPDATE products SET price = :price WHERE id = :id RETURNING id")
    if await db.scalar(update, {"id": id, "price": price}) is None:
        raise HTTPException(404, "No such product")
    await db.commit()


@app.get("/health")
async def health() -> str:
    return "ok"


def name_worker(inner: ASGIApp) -> ASGIApp:
    """Add `X-Worker` to every response, a 500 too."""

    async def outer(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_named(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-worker", b"%d" % os.getpid())]
            await send(message)

        await inner(scope, receive, send_named)

    return outer


service = name_worker(app)
