import asyncio
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import pytest
from asgi import Client
from fastapi import Depends, FastAPI
from sqlalchemy import NullPool, create_engine, select, text, update
from sqlalchemy.exc import NoResultFound
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, scoped_session
from support import in_thread, never, until

from harness import Postgres
from herdgate import Cache, InvalidKey, InvalidOption
from herdgate.fastapi import cached_route
from herdgate.sqlalchemy import invalidate_on_commit
from herdgate.testing import advance_clock


class Base(DeclarativeBase):
    pass


class Product(Base):
    __tablename__ = "products"
    id: Mapped[int] = mapped_column(primary_key=True)
    price: Mapped[int]


PRICES = select(Product.price).order_by(Product.id)
RAISE = update(Product).values(price=99)
WRITES = {
    "added": lambda db: db.add(Product(price=99)),
    "changed": lambda db: setattr(db.get(Product, 1), "price", 99),
    "deleted": lambda db: db.delete(db.get(Product, 1)),
    "flushed": lambda db: (db.add(Product(price=99)), db.flush()),
    "statement": lambda db: db.execute(RAISE),
    "text": lambda db: db.execute(text("/* SELECT */ update products set price = 99")),
    "connection": lambda db: db.connection().execute(RAISE),
    "savepoint": lambda db: (db.execute(RAISE), db.begin_nested().commit()),
}


@pytest.fixture
def engine(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db")
    Base.metadata.create_all(engine)
    with Session(engine) as db, db.begin():
        db.add(Product(price=30))
    yield engine
    engine.dispose()


@pytest.fixture
def db(engine):
    with Session(engine) as db:
        yield db


@pytest.fixture
def cache(connect):
    return connect()


@pytest.fixture
def prices(cache):
    @cache.cached(key="prices", tags=["products"], ignore=["db"])
    def prices(db):
        return list(db.scalars(PRICES))

    return prices


@pytest.mark.parametrize("what", [{"tags": ["products"]}, {"keys": "prices"}])
def test_an_invalidation_waits_for_the_outermost_commit(db, cache, connect, prices, what):
    prices(db)
    with db.begin_nested():
        db.execute(RAISE)
        invalidate_on_commit(db, cache, **what)
    assert cache.get("prices") == [30]
    db.begin_nested()
    db.commit()
    assert connect().get("prices") is None
    assert prices(db) == [99]
    db.commit()
    assert cache.get("prices") == [99]


@pytest.mark.parametrize("end", [Session.rollback, Session.close])
def test_a_rollback_drops_invalidations(db, cache, prices, end):
    prices(db)
    db.execute(RAISE)
    invalidate_on_commit(db, cache, tags="products")
    end(db)
    db.commit()
    assert cache.get("prices") == [30]


@pytest.mark.parametrize("when", ["before the write", "after the commit"])
def test_an_invalidation_that_is_asked_for_early_or_late_is_not_lost(db, cache, prices, when):
    if when == "before the write":
        invalidate_on_commit(db, cache, tags="products")
    prices(db)
    db.execute(RAISE)
    db.commit()
    if when == "after the commit":
        invalidate_on_commit(db, cache, tags="products")
    assert prices(db) == [99]


def test_a_function_that_writes_with_its_callers_session_is_not_stored(engine, db, cache):
    @cache.cached(key="lent", ignore=["db"])
    def lent(db):
        return db.execute(RAISE).rowcount

    def own():
        with Session(engine) as db, db.begin():
            return db.execute(RAISE).rowcount

    assert cache.get_or_fetch("own", own) == lent(db) == 1
    assert cache.get_many(["own", "lent"]) == {"own": 1}


def test_postgresql_tells_whether_a_function_wrote(cache):
    cache.set("key", "shared")
    read = cache.cached(key="key", ignore=["db"])(lambda db: "own")

    async def main(url):
        engine = create_async_engine(url.replace("postgresql:", "postgresql+psycopg:"))
        async with AsyncSession(engine) as db:
            assert await db.scalar(text("SELECT repeat('a', 2)")) == "aa"
            assert read(db) == "shared"
            await db.execute(text("SELECT lo_create(0)"))
            assert read(db) == "own"
        await engine.dispose()

    with Postgres() as postgres:
        asyncio.run(main(postgres.url))


@pytest.mark.parametrize("write", WRITES)
def test_nobody_sees_a_row_that_is_rolled_back(db, cache, prices, write):
    WRITES[write](db)
    assert prices(db) != [30]
    assert cache.get("prices") is None
    db.rollback()
    assert prices(db=db) == cache.get("prices") == [30]
    WRITES[write](db)
    assert prices(db=db) != [30]


def test_a_change_to_an_object_of_an_earlier_transaction_counts(db, cache, prices):
    product = db.get(Product, 1)
    db.commit()
    product.price = 99
    assert (prices(db), cache.get("prices")) == ([99], None)


def test_a_write_behind_a_with_clause_counts(db, cache, prices):
    db.execute(text("WITH new AS (SELECT 99)\nUPDATE products SET price = (SELECT * FROM new)"))
    assert (prices(db), cache.get("prices")) == ([99], None)


def test_a_session_that_has_only_read_uses_the_cache(db, cache, prices):
    db.get(Product, 1)
    db.execute(text("-- update\n WITH cheap AS (SELECT 1) SELECT * FROM cheap"))
    assert prices(db) == cache.get("prices") == [30]


def test_connections_and_scoped_sessions_count(engine, db, cache, prices):
    with engine.connect() as connection:
        for writer in connection, scoped_session(lambda: db):
            writer.execute(RAISE)
            assert (prices(writer), cache.get("prices")) == ([99], None)
            writer.rollback()


def test_a_route_whose_dependency_has_written_is_not_stored(db, cache):
    app = FastAPI()

    @app.get("/")
    @cached_route(cache, public=True, ignore=["session"])
    def page(session: Annotated[Session, Depends(lambda: db)]):
        return list(session.scalars(PRICES))

    db.execute(RAISE)
    assert Client(app).get().json() == [99]
    db.rollback()
    assert Client(app).get().json() == [30]


def test_async_sessions(engine, cache, connect):
    @cache.cached(key="prices", tags=["products"], ignore=["db"])
    async def prices(db):
        return list(await db.scalars(PRICES))

    async def main():
        awaited = create_async_engine(engine.url.set(drivername="sqlite+aiosqlite"))
        async with AsyncSession(awaited) as db:
            await db.execute(RAISE)
            assert await prices(db) == [99]
            await db.rollback()
            assert await prices(db) == [30]
            await db.execute(RAISE)
            invalidate_on_commit(db, cache, tags=["products"])
            assert await cache.aget("prices") == [30]
            await db.commit()
            assert await connect().aget("prices") is None
            await prices(db)
            invalidate_on_commit(db, cache, tags=["products"])
            await until(lambda: cache.get("prices") is None)
        await awaited.dispose()

    asyncio.run(main())


def test_wrong_arguments_are_refused_before_the_commit(db, cache):
    with pytest.raises(InvalidKey, match="`tags` must be"):
        invalidate_on_commit(db, cache, tags=[42])
    with pytest.raises(InvalidOption, match="a session, and then a cache"):
        invalidate_on_commit(cache, db, tags="products")


def read_prices(db):
    return list(db.scalars(PRICES))


@dataclass(slots=True)
class Repository:
    db: Session

    def prices(self):
        return read_prices(self.db)


def on_self(cache, db):
    class Shop:
        def __init__(self):
            self.products = Repository(db)

        @cache.cached(key="prices")
        def prices(self):
            return self.products.prices()

    return Shop().prices()


def in_a_global(cache, db):
    return cache.get_or_fetch("prices", eval("lambda: read(db)", {"read": read_prices, "db": db}))


CAPTURES = {
    "closure": lambda cache, db: cache.get_or_fetch("prices", lambda: read_prices(db)),
    "default": lambda cache, db: cache.get_or_fetch("prices", lambda db=db: read_prices(db)),
    "partial": lambda cache, db: cache.get_or_fetch("prices", partial(read_prices, db)),
    "method": lambda cache, db: cache.get_or_fetch("prices", Repository(db).prices),
    "decorated": lambda cache, db: cache.cached(key="prices")(lambda: read_prices(db))(),
    "batch": lambda cache, db: cache.get_or_fetch_many(
        ["prices"], lambda _: {"prices": read_prices(db)}
    )["prices"],
    "self": on_self,
    "global": in_a_global,
}


@pytest.mark.parametrize("write", ["added", "statement"])
@pytest.mark.parametrize("capture", CAPTURES)
def test_a_captured_session_counts_like_an_argument(db, cache, capture, write):
    prices = partial(CAPTURES[capture], cache, db)
    WRITES[write](db)
    assert (99 in prices(), cache.get("prices")) == (True, None)
    db.rollback()
    assert prices() == prices() == cache.get("prices") == [30]
    WRITES[write](db)
    assert 99 in prices()
    assert cache.get_or_fetch("prices", never) == [30]


@pytest.mark.parametrize("write", ["changed", "statement"])
@pytest.mark.parametrize("read", [read_prices, lambda db: [db.get(Product, 1).price]])
def test_a_session_that_is_out_of_sight_fills_nothing(db, cache, write, read):
    hidden = {"db": db, "product": db.get(Product, 1)}
    WRITES[write](db)

    def outer():
        return cache.get_or_fetch("inner", lambda: read(hidden["db"]))

    assert cache.get_or_fetch("outer", outer) == [99]
    assert cache.get_many(["inner", "outer"]) == {}


def test_a_fetcher_that_leaves_writes_uncommitted_is_not_stored(db, cache):
    hidden = {"db": db}
    assert cache.get_or_fetch("count", lambda: hidden["db"].execute(RAISE).rowcount) == 1
    assert cache.get("count") is None


def test_a_mapped_object_stands_for_its_session(db, cache):
    product = db.get(Product, 1)
    product.price = 99
    assert (cache.get_or_fetch("price", lambda: product.price), cache.get("price")) == (99, None)


@pytest.mark.parametrize("mode", ["rollback_only", "create_savepoint"])
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(("end", "left"), [("commit", None), ("rollback", [30])])
def test_a_joined_session_invalidates_at_the_real_commit(
    engine, cache, prices, mode, when, end, left
):
    cache.set("prices", [30])
    with engine.connect() as connection:
        connection.begin()
        with Session(connection, join_transaction_mode=mode) as db:
            db.execute(RAISE)
            if when == "before":
                invalidate_on_commit(db, cache, keys="prices")
            db.commit()
            if when == "after":
                invalidate_on_commit(db, cache, keys="prices")
        with Session(connection) as later:
            assert (prices(later), cache.get("prices")) == ([99], [30])
        getattr(connection, end)()
        assert cache.get("prices") == left


def test_an_outer_commit_invalidates_for_a_session_that_only_flushed(engine, cache):
    cache.set("prices", [30])
    with Session() as db, engine.begin() as db.bind:
        db.execute(RAISE)
        invalidate_on_commit(db, cache, keys="prices")
    assert cache.get("prices") is None


def test_an_async_session_that_is_captured_and_joined(engine, cache, connect):
    async def main():
        awaited = create_async_engine(engine.url.set(drivername="sqlite+aiosqlite"))
        async with awaited.begin() as connection, AsyncSession(connection) as db:

            async def prices():
                return list(await db.scalars(PRICES))

            hidden = [prices]
            await cache.aset("prices", [30])
            await db.execute(RAISE)
            assert await cache.aget_or_fetch("prices", prices) == [99]
            assert await cache.aget_or_fetch("hidden", lambda: hidden[0]()) == [99]
            invalidate_on_commit(db, cache, keys="prices")
            await db.commit()
            assert await cache.aget_many(["prices", "hidden"]) == {"prices": [30]}
        assert await connect().aget("prices") is None
        await awaited.dispose()

    asyncio.run(main())


@pytest.mark.parametrize(
    "imports",
    [
        "import herdgate; assert 'sqlalchemy' not in sys.modules; import sqlalchemy.orm",
        "import sqlalchemy.orm, herdgate",
        "import herdgate.sqlalchemy, sqlalchemy.orm",
    ],
)
def test_the_rules_need_no_import_of_their_own(script, imports):
    program = f"""
        import sys
        {imports}
        cache = herdgate.Cache()
        with sqlalchemy.orm.Session(sqlalchemy.create_engine("sqlite://")) as db:
            db.execute(sqlalchemy.text("CREATE TABLE products AS SELECT 99"))
            cache.get_or_fetch("price", lambda: db.scalar(sqlalchemy.text("SELECT * FROM products")))
        print(cache.get("price"), type(sqlalchemy.__loader__).__name__)
    """
    assert script(program) == "None SourceFileLoader"


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as postgres:
        yield postgres


@pytest.fixture
def url(postgres):
    postgres.run("DROP TABLE IF EXISTS products; CREATE TABLE products AS SELECT 1 id, 30 price")
    return postgres.url.replace("postgresql:", "postgresql+psycopg:")


@pytest.fixture
def fleet(cache, connect):
    """This process's cache and another's, both connected."""
    caches = {"here": cache, "elsewhere": connect()}
    for name, each in caches.items():
        each.get_or_fetch(name, list)
    return caches


ISOLATIONS = {
    "engine": {"isolation_level": "REPEATABLE READ"},
    "server": {"connect_args": {"options": "-c default_transaction_isolation=serializable"}},
    "statement": {},
}


@pytest.mark.parametrize("set_by", ISOLATIONS)
@pytest.mark.parametrize("where", ["here", "elsewhere"])
@pytest.mark.parametrize("by", ["key", "tag"])
def test_an_older_snapshot_stores_no_old_rows(postgres, url, fleet, prices, set_by, where, by):
    with Session(create_engine(url, poolclass=NullPool, **ISOLATIONS[set_by])) as db:
        if set_by == "statement":
            db.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
        read_prices(db)
        postgres.run("UPDATE products SET price = 99")
        fleet[where].delete("prices") if by == "key" else fleet[where].invalidate_tags("products")
        assert prices(db) == [30]
        db.rollback()
        assert prices(db) == [99]


@pytest.mark.parametrize(
    ("level", "tag"), [("REPEATABLE READ", "users"), ("READ COMMITTED", "products")]
)
def test_a_transaction_that_reads_current_rows_is_cached(url, fleet, prices, level, tag):
    with create_engine(url, poolclass=NullPool, isolation_level=level).connect() as connection:
        read_prices(connection)
        fleet["here"].invalidate_tags(tag)
        assert prices(connection) == fleet["elsewhere"].get("prices") == [30]


def test_an_async_sessions_snapshot_counts(postgres, url, fleet):
    async def main(cache):
        engine = create_async_engine(url, poolclass=NullPool, isolation_level="REPEATABLE READ")
        async with AsyncSession(engine) as db:
            await db.scalar(PRICES)
            postgres.run("UPDATE products SET price = 99")
            await fleet["elsewhere"].adelete("price")
            assert await cache.aget_or_fetch("price", lambda: db.scalar(PRICES)) == 30
            await db.rollback()
            assert await cache.aget_or_fetch("price", lambda: db.scalar(PRICES)) == 99

    asyncio.run(main(fleet["here"]))


@pytest.mark.parametrize(("begins", "stored"), [(True, None), (False, [99])])
def test_sqlite_keeps_a_snapshot_once_it_has_begun(engine, fleet, prices, begins, stored):
    with engine.connect() as reader, engine.connect() as writer:
        reader.execute(text("PRAGMA journal_mode = WAL")).all()
        if begins:
            reader.execute(text("BEGIN"))
        read_prices(reader)
        writer.execute(RAISE)
        writer.commit()
        fleet["here"].delete("prices")
        assert (prices(reader), fleet["here"].get("prices")) == (stored or [30], stored)


@pytest.mark.parametrize("commits", [False, True])
@pytest.mark.parametrize(
    "read", [lambda db: db.get(Product, 1), lambda db: db.scalar(select(Product))]
)
def test_an_object_that_was_loaded_before_an_invalidation_is_not_stored(
    engine, fleet, read, commits
):
    with Session(engine, expire_on_commit=False) as db, engine.connect() as writer:
        held = read(db)
        if commits:
            db.commit()
        writer.execute(RAISE)
        writer.commit()
        fleet["here"].delete("price")
        assert fleet["here"].get_or_fetch("price", lambda: read(db).price) == held.price == 30
        assert fleet["here"].get("price") is None


def test_a_scoped_session_is_made_by_an_invalidation_but_not_by_a_lookup(engine, db, cache):
    scoped = scoped_session(lambda: Session(engine))
    db.begin()
    assert cache.get_or_fetch("made", lambda: scoped.registry.has()) is False
    invalidate_on_commit(scoped, cache, keys="made")
    cache.set("made", True)
    scoped.commit()
    assert cache.get("made") is None


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("how", ["delete", "invalidate_tags"])
def test_the_caches_own_invalidation_is_repeated_after_the_commit(
    engine, db, cache, prices, write, how
):
    WRITES[write](db)
    getattr(cache, how)("prices" if how == "delete" else "products")
    with Session(engine) as other:
        in_thread(prices, other).result()
    assert cache.get("prices") is not None
    db.commit()
    assert cache.get("prices") is None


def test_it_is_repeated_for_an_async_session_and_not_for_one_that_only_read(engine, cache):
    async def commit(statement):
        own = create_async_engine(engine.url.set(drivername="sqlite+aiosqlite"), poolclass=NullPool)
        async with AsyncSession(own) as db:
            await db.execute(statement)
            await cache.adelete("prices")
            await cache.aset("prices", "old")
            await db.commit()
        return await cache.aget("prices")

    assert [asyncio.run(commit(statement)) for statement in (PRICES, RAISE)] == ["old", None]


@pytest.mark.parametrize(("call", "is_write"), [("raise_prices()", True), ("hex(1)", False)])
def test_sqlite_tells_whether_a_function_has_written(db, cache, prices, call, is_write):
    driver = db.connection().connection.driver_connection
    write = "UPDATE products SET price = 99"
    driver.create_function("raise_prices", 0, lambda: driver.execute(write).rowcount)
    db.execute(text(f"SELECT {call}"))
    assert prices(db) == [99 if is_write else 30]
    db.rollback()
    assert cache.get("prices") == (None if is_write else [30])


def test_on_a_database_that_cannot_tell_an_uncommon_function_is_a_write(db, cache, prices):
    db.get_bind().dialect.name = "unknown"
    db.execute(text("SELECT hex(1)"))
    assert (prices(db), cache.get("prices")) == ([30], None)


def test_no_stale_value_hides_a_missing_row(db):
    cache = Cache(redis="memory://", namespace="missing-row", ttl=60, stale_if_error="1h")
    assert cache.get_or_fetch("price", lambda: db.scalars(PRICES).one()) == 30
    db.execute(text("DELETE FROM products"))
    db.commit()
    advance_clock(120, cache)
    with pytest.raises(NoResultFound):
        cache.get_or_fetch("price", lambda: db.scalars(PRICES).one())
