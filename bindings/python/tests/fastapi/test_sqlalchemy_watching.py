"""`watch` ends entries with no invalidation code. tests/watching has the generated mixes of writes."""

import asyncio

import httpx
import pytest
import sqlalchemy as sa
from fastapi import Depends, FastAPI
from sqlalchemy.ext.asyncio import create_async_engine
from sqlmodel import Field, Relationship, Session, SQLModel, select
from sqlmodel.ext.asyncio.session import AsyncSession

from harness import Postgres, Proxy
from herdgate import Cache, InvalidOption
from herdgate.fastapi import cached_route
from herdgate.sqlalchemy import watch


class Team(SQLModel, table=True):
    id: int | None = Field(None, primary_key=True)
    name: str
    heroes: list["Hero"] = Relationship(back_populates="team")


class Hero(SQLModel, table=True):
    id: int | None = Field(None, primary_key=True)
    name: str
    team_id: int | None = Field(None, foreign_key="team.id")
    team: Team | None = Relationship(back_populates="heroes")


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as postgres:
        yield postgres


@pytest.fixture(params=["sqlite", "postgresql"])
def engine(request, tmp_path, cache):
    url = f"sqlite:///{tmp_path}/heroes.db"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").url.replace(":", "+psycopg:", 1)
    engine = sa.create_engine(url)
    watch(engine, cache, SQLModel.metadata)
    SQLModel.metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        session.add(Team(name="red", heroes=[Hero(name="a"), Hero(name="b")]))
    yield engine
    SQLModel.metadata.drop_all(engine)
    engine.dispose()


def rename(engine, model=Hero, key=1, name="new"):
    with engine.begin() as connection:
        connection.execute(sa.update(model).where(model.id == key).values(name=name))


def name_of(engine, key=1):
    with Session(engine) as session:
        return getattr(session.get(Hero, key), "name", None)


def kept(cache, key):
    return cache.get_or_fetch(key, lambda: "ended")


def test_a_read_by_key_outlasts_writes_to_other_rows(engine, cache):
    for key in 1, 3, 5:
        cache.get_or_fetch(f"hero {key}", lambda key=key: name_of(engine, key))
    rename(engine, key=2)
    with Session(engine) as session:
        session.add(Hero(name="c"))
        session.commit()
        assert [kept(cache, f"hero {key}") for key in (1, 3, 5)] == ["a", "ended", None]
        session.add_all([Hero(name="d"), Hero(name="e")])
        session.commit()
        session.get(Hero, 1).name = "undone"
        session.flush()
    assert [kept(cache, f"hero {key}") for key in (1, 5)] == ["a", "ended"]


@pytest.mark.parametrize(
    ("use", "write", "expected"),
    [
        (lambda hero: hero.name, {}, "ended"),
        (lambda hero: hero.team.name, {"model": Team}, "ended"),
        (lambda hero: hero.team.heroes[1].name, {"key": 2}, "ended"),
        (lambda hero: hero.name, {"key": 2}, "a"),
    ],
)
def test_objects_from_the_identity_map_count(engine, cache, use, write, expected):
    with Session(engine) as session:
        value = use(held := session.get(Hero, 1))
        assert cache.get_or_fetch("k", lambda: use(session.get(Hero, held.id))) == value
    assert kept(cache, "k") == value
    rename(engine, **write)
    assert kept(cache, "k") == expected


def test_a_query_can_return_an_object_with_relations_from_before(engine, cache):
    with Session(engine) as session:
        held = session.get(Hero, 1)
        query = select(Hero).where(Hero.name == "a")
        assert held.team.name == cache.get_or_fetch(
            "k", lambda: session.exec(query).one().team.name
        )
    rename(engine, Team)
    assert kept(cache, "k") == "ended"


def test_an_object_that_has_since_changed_is_not_stored(engine, cache):
    with Session(engine) as session:
        held = session.get(Hero, 1)
        rename(engine)
        assert cache.get_or_fetch("k", lambda: session.get(Hero, held.id).name) == "a"
    assert kept(cache, "k") == "ended"


def test_in_autocommit_mode_a_write_counts_at_once(engine, cache):
    cache.get_or_fetch("k", lambda: name_of(engine))
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        result = connection.execute(
            sa.text("UPDATE hero SET name = 'new' WHERE id = 1 RETURNING id")
        )
        assert cache.get_or_fetch("k", lambda: name_of(engine)) == "new"
        assert result.all() == [(1,)]


def test_a_route_ends_with_the_rows_that_its_dependencies_loaded(engine, cache):
    app, calls = FastAPI(), []

    async def load():
        app.state.name = name_of(engine)

    async def get():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return (await client.get("http://shop/")).json()

    @app.get("/", dependencies=[Depends(load)])
    @cached_route(cache, ttl=600, public=True)
    def page():
        calls.append(app.state.name)
        return app.state.name

    assert [asyncio.run(get()), asyncio.run(get()), calls] == ["a", "a", ["a"]]
    rename(engine)
    assert asyncio.run(get()) == "new"


def test_async_sessions(engine, cache):
    driver = "sqlite+aiosqlite" if engine.name == "sqlite" else "postgresql+psycopg"

    async def main():
        other = create_async_engine(engine.url.set(drivername=driver))
        watch(other, cache, [Hero])

        async def name(key):
            async with AsyncSession(other) as session:
                return getattr(await session.get(Hero, key), "name", None)

        for key in 1, 3:
            await cache.aget_or_fetch(f"hero {key}", lambda key=key: name(key))
        async with AsyncSession(other) as session:
            session.add_all([Hero(name="c"), Hero(name="d")])
            await session.commit()
        await other.dispose()

    asyncio.run(main())
    assert [kept(cache, "hero 1"), kept(cache, "hero 3")] == ["a", "ended"]


def test_a_commit_of_any_size_is_one_command(engine, connect, server):
    watch(engine, cache := connect(), SQLModel.metadata)
    cache.get_or_fetch("k", lambda: name_of(engine))
    with server.client.monitor() as monitor:
        with Session(engine) as session, session.begin():
            for key in range(1, 1100):
                session.exec(sa.update(Hero).where(Hero.id == key).values(name="new"))
            session.add(Team(name="blue"))
        server.run("ECHO", "end")
        commands = list(iter(lambda: monitor.next_command()["command"], "ECHO end"))
    published = [command.split()[2] for command in commands if command.startswith("PUBLISH")]
    # The others are heartbeats.
    assert len([kind for kind in published if kind != "b"]) == 1
    assert kept(cache, "k") == "ended"


def test_watching_survives_a_reconnect(engine, cache):
    engine.dispose()
    cache.get_or_fetch("k", lambda: name_of(engine))
    with engine.connect() as connection:
        connection.invalidate()
        connection.rollback()
        connection.execute(sa.update(Hero).where(Hero.id == 1).values(name="new"))
        connection.commit()
    assert kept(cache, "k") == "ended"


def test_a_write_succeeds_without_redis(engine, server, namespace):
    with (
        Proxy(server) as proxy,
        Cache(redis=proxy.url, namespace=namespace, redis_timeout=0.2) as far,
    ):
        watch(engine, far, Hero)
        assert far.get_or_fetch("k", lambda: name_of(engine)) == "a"
        proxy.black_hole()
        rename(engine)
        assert far.get_or_fetch("k", lambda: name_of(engine)) == "new"
        proxy.heal()
    rename(engine, name="closed")


@pytest.mark.parametrize(
    ("tables", "message"), [(sa.MetaData(), "no tables"), (["hero"], "not 'hero'")]
)
def test_a_mistake_is_named(cache, tables, message):
    with pytest.raises(InvalidOption, match=message):
        watch(sa.create_engine("sqlite://"), cache, tables)
