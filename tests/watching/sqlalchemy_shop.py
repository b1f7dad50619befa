"""The shop in SQLAlchemy, on a blocking or an async driver. Half of its reads use objects from before."""

import asyncio
import uuid

import sqlalchemy as sa
from shop import OPTIONS, SETTINGS, answer, commands, key_of, label_key
from sqlalchemy import ForeignKey, delete, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, joinedload, mapped_column, relationship

from herdgate import Cache
from herdgate.sqlalchemy import watch


class Base(DeclarativeBase):
    pass


sa.Table("maker", Base.metadata, sa.Column("id", sa.Integer, primary_key=True))
links = sa.Table(
    "product_label",
    Base.metadata,
    sa.Column("product_id", ForeignKey("product.id", ondelete="CASCADE")),
    sa.Column("label_id", ForeignKey("label.id", ondelete="cascade")),
)


class Brand(Base):
    __tablename__ = "brand"
    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    score: Mapped[int]
    maker_id: Mapped[int | None] = mapped_column(ForeignKey("maker.id", ondelete="CASCADE"))


class Label(Base):
    __tablename__ = "label"
    id: Mapped[uuid.UUID] = mapped_column(primary_key=True)
    weight: Mapped[int]


class Product(Base):
    __tablename__ = "product"
    id: Mapped[int] = mapped_column(primary_key=True)
    price: Mapped[int]
    brand_id: Mapped[int | None] = mapped_column(ForeignKey("brand.id", ondelete="SET NULL"))
    brand: Mapped[Brand | None] = relationship()
    labels: Mapped[list[Label]] = relationship(secondary=links, passive_deletes=True)


def shown(product):
    weights = product and sorted(label.weight for label in product.labels)
    return product and (product.price, product.brand and product.brand.score, weights)


def set_labels(session, a, b, _n):
    if product := session.get(Product, a):
        product.labels = list(session.scalars(select(Label).where(Label.id <= label_key(b))))


def undo_one_of_two(session, a, b, n):
    session.execute(update(Product).where(Product.id == a).values(price=n))
    with session.begin_nested() as savepoint:
        session.execute(update(Product).where(Product.id == b).values(price=n))
        savepoint.rollback()


def execute_many(session, a, b, n):
    table = Product.__table__
    statement = update(table).where(table.c.id == sa.bindparam("key")).values(price=n)
    session.connection().execute(statement, [{"key": a}, {"key": b}])


READS = {
    "row": lambda s, a: getattr(s.get(Product, a), "price", None),
    "label": lambda s, a: getattr(s.get(Label, label_key(a)), "weight", None),
    "related": lambda s, a: shown(s.get(Product, a)),
    "joined": lambda s, a: shown(
        s.scalar(select(Product).filter_by(id=a).options(joinedload(Product.brand)))
    ),
    "two rows": lambda s, a: s.execute(
        select(Product.id, Product.price).where(Product.id.in_([a, a + 1])).order_by(Product.id)
    ).all(),
    "counted": lambda s, a: s.scalar(
        select(func.count()).select_from(Product).join(Brand).where(Brand.id == a)
    ),
}
WRITES = {
    "merge": lambda s, a, b, n: s.merge(Product(id=a, price=n, brand=s.get(Brand, b))),
    "add": lambda s, a, b, n: s.add(Product(price=n)),
    "add two": lambda s, a, b, n: s.add_all([Product(price=n), Product(price=n)]),
    "bulk insert": lambda s, a, b, n: s.execute(
        insert(Brand), [{"id": a, "score": n}, {"id": b, "score": n}]
    ),
    "merge brand": lambda s, a, b, n: s.merge(Brand(id=a, score=n)),
    "update": lambda s, a, b, n: s.execute(
        update(Product).where(Product.brand_id == b).values(price=n)
    ),
    "delete": lambda s, a, b, n: (product := s.get(Product, a)) and s.delete(product),
    "merge label": lambda s, a, b, n: s.merge(Label(id=label_key(a), weight=n)),
    "delete label": lambda s, a, b, n: s.execute(delete(Label).where(Label.id == label_key(a))),
    "set labels": set_labels,
    "savepoint": undo_one_of_two,
    "execute many": execute_many,
}


def load(session, name, key):
    if name in READS:
        return repr(READS[name](session, key))
    return repr(session.execute(sa.text(name), {"a": key}).all())


def write(session, name, a, b, n):
    try:
        if name in WRITES:
            WRITES[name](session, a, b, n)
        else:
            session.execute(sa.text(name), {"a": a, "b": b, "n": n}).close()
        session.flush()
    except sa.exc.IntegrityError:
        session.rollback()
        return False
    return True


class Shop:
    def __init__(self):
        driver = SETTINGS["variant"].split("+")[1]
        url = SETTINGS["database"].replace(":", f"+{driver}:", 1)
        self.is_async = driver == "asyncpg"
        engine = create_async_engine(url) if self.is_async else sa.create_engine(url)
        if driver == "pysqlite":
            sa.event.listen(engine, "connect", lambda db, _: db.execute("PRAGMA foreign_keys = ON"))
        self.session = AsyncSession(engine) if self.is_async else Session(engine)
        self.cache = Cache(redis=SETTINGS["redis"], secret="for tests", **OPTIONS)
        self.is_in_transaction = False
        watch(engine, self.cache, [Brand, Label, Product])

    async def run(self, function, *arguments):
        if self.is_async:
            return await self.session.run_sync(function, *arguments)
        return function(self.session, *arguments)

    async def describe(self):
        return {"reads": [*READS], "writes": [*WRITES]}

    async def read(self, reads):
        results = [await self.read_one(*each) for each in reads]
        if not self.is_in_transaction:
            await self.run(Session.rollback)
        return results

    async def read_one(self, name, key):
        fetches, session = [], self.session
        held = await self.run(Session.get, Product, key) if key % 2 and name in READS else None
        await self.run(lambda _: shown(held))

        async def fetch():
            fetches.append(session)
            return await self.run(load, name, key)

        cached = await self.cache.aget_or_fetch(key_of(name, key), fetch)
        await self.run(Session.expunge_all)
        return cached, await self.run(load, name, key), bool(fetches)

    async def write(self, *arguments):
        has_succeeded = await self.run(write, *arguments)
        await self.run(Session.expunge_all if self.is_in_transaction else Session.commit)
        return has_succeeded

    async def begin(self):
        self.is_in_transaction = True

    async def commit(self):
        self.is_in_transaction = False
        await self.run(Session.commit)

    async def rollback(self):
        self.is_in_transaction = False
        await self.run(Session.rollback)

    async def signal(self):
        return await self.cache.ainvalidate_tags("signal")

    async def signalled(self, number):
        return self.cache.get_or_fetch(key_of(), lambda: number, tags=["signal"])


async def serve():
    shop = Shop()
    for name, *arguments in commands():
        answer(await getattr(shop, name)(*arguments))


asyncio.run(serve())
