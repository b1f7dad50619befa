"""Times a query by primary key with and without watching, in alternate turns of one process."""

import json
import sys
from functools import partial
from statistics import median
from time import perf_counter

from herdgate import Cache

from watching.project import set_up

TURNS, QUERIES = 300, 20


def django_queries(database, redis):
    set_up("herdgate", database, redis)
    from django.db.backends.utils import CursorWrapper

    from watching.store.models import Brand

    key, watching = Brand.objects.create(name="brand").pk, CursorWrapper._execute

    def turn(execute):
        CursorWrapper._execute = execute
        return timed(lambda: Brand.objects.get(pk=key))

    return partial(turn, watching.__wrapped__), partial(turn, watching)


def sqlalchemy_queries(database, redis):
    import sqlalchemy as sa
    from herdgate.sqlalchemy import watch
    from sqlalchemy.orm import DeclarativeBase, Session

    class Base(DeclarativeBase):
        pass

    class Brand(Base):
        __tablename__ = "brand"
        id = sa.Column(sa.Integer, primary_key=True)
        name = sa.Column(sa.Text)

    # They share one pool, and so one server process.
    plain = sa.create_engine(database.replace(":", "+psycopg:", 1))
    watched = plain.execution_options()
    watch(watched, Cache(redis=redis, namespace="shop"), Base)
    Base.metadata.create_all(plain)
    with Session(plain) as session, session.begin():
        session.add(Brand(id=1, name="brand"))

    def turn(engine):
        with Session(engine) as session:
            return timed(lambda: session.get(Brand, 1))

    return partial(turn, plain), partial(turn, watched)


def timed(query):
    query()
    start = perf_counter()
    for _ in range(QUERIES):
        query()
    return (perf_counter() - start) / QUERIES * 1e6


def main(orm, database, redis):
    turns = {"django": django_queries, "sqlalchemy": sqlalchemy_queries}[orm](database, redis)
    cache = Cache(ttl=0)
    results = []
    for run in (lambda turn: turn()), (lambda turn: cache.get_or_fetch("key", turn)):
        times = [[run(turn) for turn in turns] for _ in range(TURNS)]
        results.append([median(each) for each in zip(*times, strict=True)])
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
