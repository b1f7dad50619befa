"""SQLAlchemy's and SQLModel's entities and rows, as values and as arguments."""

import pytest
import sqlmodel
from sqlalchemy import JSON, ForeignKey, create_engine, select
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    MappedAsDataclass,
    Session,
    mapped_column,
    relationship,
    selectinload,
)

from herdgate import Cache, InvalidKey, InvalidValue


class Base(DeclarativeBase):
    pass


class Team(Base):
    __tablename__ = "team"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    settings: Mapped[dict | None] = mapped_column(JSON)
    players: Mapped[list["Player"]] = relationship(back_populates="team")


class Player(Base):
    __tablename__ = "player"
    id: Mapped[int] = mapped_column(primary_key=True)
    team_id: Mapped[int] = mapped_column(ForeignKey("team.id"))
    team: Mapped[Team] = relationship(back_populates="players")


class Coach(MappedAsDataclass, Base):
    __tablename__ = "coach"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]


class Fan(sqlmodel.SQLModel, table=True):
    id: int = sqlmodel.Field(primary_key=True)
    name: str


NAMED = pytest.mark.parametrize("cls", [Team, Coach, Fan])


def database(path):
    engine = create_engine(f"sqlite:///{path}")
    for metadata in Base.metadata, sqlmodel.SQLModel.metadata:
        metadata.create_all(engine)
    with Session(engine) as db:
        db.add_all(cls(id=id, name="a") for cls in (Team, Coach, Fan) for id in (1, 2))
        db.add(Player(id=5, team_id=1))
        db.commit()
    return engine


@pytest.fixture
def engine(tmp_path):
    engine = database(tmp_path / "db")
    yield engine
    engine.dispose()


@NAMED
@pytest.mark.parametrize("is_shared", [False, True])
def test_each_caller_gets_its_own_detached_entity(engine, connect, cls, is_shared):
    cache = connect(secret="s") if is_shared else Cache()
    query = select(cls).where(cls.id == 1)
    query = query.options(selectinload(Team.players)) if cls is Team else query
    for _ in range(3):
        with Session(engine) as db:
            found = cache.get_or_fetch("k", lambda: db.scalars(query).one())
            assert (found.name, found in db) == ("a", False)
            assert cls is not Team or found.players[0].team_id == 1
            assert db.merge(found, load=False).name == "a"
            found.name = "changed"
    assert cache.stats().fetches == 1


@NAMED
def test_an_unsigned_entity_is_refused_with_advice_that_works(engine, connect, cls):
    with Session(engine) as db:
        with pytest.raises(InvalidValue, match=f"{cls.__name__}.*cannot allow.*`secret=`"):
            connect(types=cls).set("k", db.get(cls, 1))
        with pytest.raises(InvalidValue, match=r"\.all\(\)"):
            connect(secret="s").set("k", db.scalars(select(cls)))


@pytest.mark.parametrize("options", [{}, {"secret": "s"}])
def test_rows_need_no_listing(engine, connect, options):
    query = select(Team.__table__).limit(1)
    with Session(engine) as db:
        row, mapping = db.execute(query).one(), db.execute(query).mappings().one()
    connect(**options).set("k", [row, mapping, row._asdict()])
    found = connect(**options).get("k")
    assert found == [row, mapping, row._asdict()]
    assert (found[0].name, found[1]["name"], type(found[1])) == ("a", "a", type(mapping))


@pytest.fixture
def name_of(cache):
    @cache.cached
    def name_of(entity):
        return entity.id, entity.name

    return name_of


@NAMED
def test_an_entitys_row_makes_the_key_and_its_fields_the_variant(engine, cache, name_of, cls):
    for _ in range(3):
        with Session(engine) as db:
            first, second = db.get(cls, 1), db.get(cls, 2)
            assert [name_of(first), name_of(second)] == [(1, "a"), (2, "a")]
    assert cache.stats().fetches == 2
    first.name = "b"
    assert name_of(first) == (1, "b")
    name_of.invalidate(first)
    with Session(engine) as db:
        name_of(db.get(cls, 1)), name_of(db.get(cls, 2))
    assert cache.stats().fetches == 4


def test_loading_a_relation_does_not_change_the_variant(engine, cache):
    @cache.cached
    def size(team):
        return len(team.players)

    with Session(engine) as db:
        team = db.get(Team, 1)
        assert (size(team), size(team), cache.stats().fetches) == (1, 1, 1)


def test_equal_rows_of_two_databases_share_no_value(engine, tmp_path, cache, name_of):
    other = database(tmp_path / "other")
    for bind in engine, other:
        with Session(bind) as db:
            name_of(db.get(Team, 1))
    other.dispose()
    assert cache.stats().fetches == 2


def test_an_unsaved_entity_is_a_key_only_if_it_is_a_value(name_of):
    for cls in Coach, Fan:
        assert [name_of(cls(id=1, name=name))[1] for name in "abab"] == list("abab")
    with pytest.raises(InvalidKey, match="Team is not saved"):
        name_of(Team(id=1, name="a"))
