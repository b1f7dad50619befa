"""What NumPy, pandas, pydantic, Strawberry and database drivers return is kept, or refused with advice that works."""

import collections.abc
import pickle
import re
import sqlite3
import typing
from dataclasses import dataclass
from datetime import date
from importlib import import_module
from types import SimpleNamespace
from typing import Annotated, Any, Generic, Literal, TypeVar
from unittest import mock

import asyncpg
import bson
import numpy as np
import numpy.typing
import pandas as pd
import pydantic
import pytest
import strawberry
from psycopg.types.multirange import Multirange
from psycopg.types.range import Range
from sqlalchemy import quoted_name
from sqlalchemy.dialects import postgresql
from sqlalchemy.orm import DeclarativeBase, Mapped
from support import never

from herdgate import Cache, InvalidValue

T = TypeVar("T")


@pytest.fixture(params=["memory", "secret"])
def trusting(request, cache, connect):
    """A writer and a reader that keep whatever pickle does."""
    return (cache, cache) if request.param == "memory" else [connect(secret="s") for _ in "ab"]


def from_every_tier(writer, reader, value, **options):
    fetched = writer.get_or_fetch("k", lambda: value, **options)
    hits = [cache.get_or_fetch("k", never, **options) for cache in (writer, reader, reader)]
    return [fetched, *hits]


def frame():
    columns = {
        "day": pd.to_datetime(["2024-01-01", None], utc=True),
        "shop": pd.Categorical(["a", None]),
        "name": ["x", None],
        "count": pd.array([1, None], dtype="Int64"),
        "sum": [1.5, np.nan],
    }
    return pd.DataFrame(columns, index=pd.MultiIndex.from_tuples([(1, "a"), (2, "b")]))


@dataclass
class Report:
    table: object


@pytest.mark.parametrize(
    "make",
    [
        frame,
        lambda: frame()["sum"],
        lambda: frame().index,
        lambda: {"report": Report(frame())},
        lambda: np.array([[np.nan, 1]]).T,
        lambda: np.array([None, {"a": np.nan}]),
        lambda: np.ma.masked_invalid([1, np.nan]),
        lambda: np.zeros(2, dtype=[("a", "i4"), ("b", "M8[s]")]),
    ],
)
def test_frames_and_arrays_are_kept(trusting, make):
    assert set(map(repr, from_every_tier(*trusting, make()))) == {repr(make())}


def test_each_caller_may_change_its_own_frame(trusting):
    for table in from_every_tier(*trusting, frame()):
        pd.testing.assert_frame_equal(table, frame())
        table.iloc[0, 4] = 9


class Decays(dict):
    def __reduce__(self):
        return dict, (dict(self),)


@pytest.mark.parametrize("options", [{}, {"secret": "s"}])
def test_every_caller_gets_the_plainer_type_that_pickling_gives(connect, options):
    value = [Decays(a=float("nan")), memoryview(b"ab")]
    results = from_every_tier(connect(**options), connect(**options), value)
    assert set(map(repr, results)) == {"[{'a': nan}, b'ab']"}


SCALARS = [
    *(np.dtype(code).type(1) for code in "?bhilqBHILQefdFD"),
    np.float32("nan"),
    np.uint64(2**64 - 1),
    np.str_("é"),
    np.bytes_(b"a"),
    np.datetime64("2024-01-01"),
    np.datetime64("NaT", "s"),
    np.timedelta64(3, "15m"),
    pd.Timestamp("2024-01-01 00:00:00.000000001"),
    pd.Timestamp("2024-10-27 01:30", tz="UTC").tz_convert("Europe/Berlin"),
    pd.Timedelta(5, "ns"),
    pd.NaT,
    pd.NA,
    bson.ObjectId("0" * 23 + "1"),
    bson.Int64(5),
    bson.Decimal128("1.10"),
    bson.Binary(b"a", 5),
    asyncpg.Range(1, None, lower_inc=False),
    asyncpg.Range(empty=True),
    asyncpg.Point(1, 2),
    asyncpg.BitString("101010101"),
    Range(date(2024, 1, 1), date(2024, 2, 1), "(]"),
    Range(empty=True),
    Multirange([Range(1, 2)]),
    postgresql.Range(1, 5, bounds="[]"),
    postgresql.MultiRange([postgresql.Range(1, 2)]),
    quoted_name("id", None),
    SimpleNamespace(a=[1]),
]


@pytest.mark.parametrize("scalar", SCALARS, ids=repr)
def test_the_scalars_of_rows_need_no_listing(connect, scalar):
    for types in None, type(scalar):
        for row in from_every_tier(connect(), connect(), {"a": scalar}, types=types):
            assert (type(row["a"]), repr(row["a"])) == (type(scalar), repr(scalar))


def test_the_records_of_a_frame_need_no_listing(connect):
    records = [*frame().to_dict("records"), frame()["sum"].mean(), frame()["count"].sum()]
    assert set(map(repr, from_every_tier(connect(), connect(), records))) == {repr(records)}


@pytest.mark.parametrize(
    "call",
    [b"K\x09\x85R", b"K\x09\x85\x81", b")R"],
    ids=["called with a size", "allocated with a size", "called with nothing"],
)
def test_a_scalar_is_built_only_from_its_own_parts(connect, call):
    payload = b"\x80\x05\x8c\x05numpy\x8c\x06bytes_\x93" + call + b"."
    assert isinstance(pickle.loads(payload), np.bytes_)
    from herdgate._values.codecs import _unsigned

    with pytest.raises(Exception, match="parts|shorter|empty"):
        _unsigned(frozenset())[1](payload)


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Card(pydantic.BaseModel):
    kind: Literal["card"] = "card"


class Cash(pydantic.BaseModel):
    kind: Literal["cash"] = "cash"


Payment = Annotated[Card | Cash, pydantic.Field(discriminator="kind")]
PAGES = [
    lambda: Page(items=[Card()]),
    lambda: Page[Card](items=[Card()]),
    lambda: Page[Payment](items=[Card(), Cash()]),
    lambda: Page[dict[str, Card | None]](items=[{"a": None}]),
    lambda: Page[Page[Cash]](items=[{"items": [{}]}]),
    lambda: Page[Any](items=[1]),
]


@pytest.mark.parametrize("make", PAGES)
def test_a_generic_model_keeps_its_parameters(connect, trusting, make):
    page = make()
    listing = [connect(types=[Page, Card, Cash]) for _ in "ab"]
    for result in from_every_tier(*trusting, page) + from_every_tier(*listing, page):
        assert (type(result), result) == (type(page), page)


@pytest.mark.parametrize("options", ["secret='s'", ""])
def test_another_process_reads_a_generic_that_only_a_fetcher_makes(script, options):
    program = f"""
        import sys
        from typing import Annotated, Generic, TypeVar
        from pydantic import AfterValidator, BaseModel
        from herdgate import Cache

        T = TypeVar("T")
        cache = Cache(**REDIS, {options})

        class Page(BaseModel, Generic[T]):
            items: list[T]

        Checked = Annotated[str, AfterValidator(lambda text: text)]

        @cache.cached
        def pages() -> "tuple[Page, Page[Checked]]":
            return Page[list[str]](items=[sys.argv[1:]]), Page[Checked](items=[])

        print(repr(pages()[0]))
    """
    assert script(program, "a") == script(program, "b") == "Page[list[str]](items=[['a']])"


@strawberry.type
class Author:
    id: strawberry.ID
    books: list["Book"]
    secret: strawberry.Private[int] = 0

    @strawberry.field
    def initial(self) -> str:
        return self.id[0]


@strawberry.type
class Book:
    title: str


def test_a_strawberry_type_is_reached_through_the_annotation(connect):
    @connect(max_memory=0).cached
    def author() -> Author:
        return Author(id=strawberry.ID("ann"), books=[Book(title="a")])

    assert [(author().books, author().initial()) for _ in "ab"] == [([Book(title="a")], "a")] * 2


def test_one_refusal_names_every_missing_class_and_listing_them_works(strict):
    value = [Card(), {"a": Report(pydantic.HttpUrl("https://example.com"))}, Book(title="a")]
    with pytest.raises(InvalidValue, match="pydantic.HttpUrl") as refusal:
        strict.set("k", value)
    names = re.search(r"Add \[(.*)\] to", str(refusal.value))[1].split(", ")
    places = [name.rpartition(".") for name in names]
    types = [getattr(import_module(module), name) for module, _, name in places]
    strict.set("k", value, types=types)
    assert strict.get("k", types=types) == value


@pytest.mark.parametrize(
    ("value", "name"),
    [(frame(), "pandas.DataFrame"), ([np.zeros(1)], "numpy"), (ValueError(), "ValueError")],
    ids=["frame", "array", "exception"],
)
def test_listing_is_not_advised_where_only_a_secret_helps(connect, value, name):
    with pytest.raises(InvalidValue, match=f"{name}.*`types=` cannot allow.*`secret=`"):
        connect().set("k", value)
    assert connect(secret="s").set("k", value)


def test_what_no_pickle_keeps_is_refused_with_its_own_advice(cache):
    class Local: ...

    with sqlite3.connect(":memory:") as db:
        db.row_factory = sqlite3.Row
        rows = db.execute("SELECT 1 a").fetchall()
    db.close()
    for value, advice in (rows, r"dict\(row\)"), (Local(), "top level of a module"):
        with pytest.raises(InvalidValue, match=advice):
            cache.set("k", value)


class Odd:
    __slots__ = ()
    _fields = None


class Unhashable(type):
    __hash__ = None


@pytest.mark.parametrize(
    "annotation",
    [
        collections.abc.Callable[[int], Card],
        typing.Concatenate[int, typing.ParamSpec("P")],
        Literal[[1]],
        numpy.typing.NDArray[np.float64],
        numpy.typing.ArrayLike,
        pydantic.BaseModel,
        pydantic.RootModel[list[int]],
        pydantic.JsonValue,
        pd.DataFrame,
        DeclarativeBase,
        Mapped[int],
        strawberry.Info,
        strawberry.scalars.JSON,
        strawberry.relay.ListConnection[Book],
        Annotated["Missing", strawberry.lazy("nowhere")],  # noqa: F821
        mock.MagicMock(),
        Odd,
        Unhashable("Strange", (), {}),
        "list[Missing.Inner]",
        "not an annotation",
        [int],
        42,
    ],
    ids=lambda annotation: type(annotation).__name__,
)
def test_no_annotation_raises(annotation):
    def load(id):
        return id

    load.__annotations__ = {"id": annotation, "return": annotation}
    with Cache(redis="memory://", namespace="test") as cache:
        assert cache.cached(load)(1) == cache.cached(key="k:{id}")(load)(1) == 1
