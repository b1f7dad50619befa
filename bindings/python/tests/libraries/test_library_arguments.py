"""The values of numeric libraries, drivers and pydantic, and sentinels, can be arguments."""

import dataclasses
from array import array
from zoneinfo import ZoneInfo

import bson
import numpy as np
import pandas as pd
import pydantic
import pydantic_core
import pytest
import strawberry
from fastapi import Depends, FastAPI, Header
from fastapi.testclient import TestClient
from psycopg.types.range import Range
from typing_extensions import Sentinel

from herdgate import InvalidKey
from herdgate.fastapi import cached_route

MISSING, OTHER, NAMED = object(), object(), Sentinel("NAMED")


class Current:
    @property
    def tenant(self): ...


CURRENT = Current()


@strawberry.input
class Filter:
    name: strawberry.Maybe[str] = None
    limit: int | None = strawberry.UNSET


def arguments():
    """Returns new objects, of which no two may share a value."""
    zeros = np.zeros(5000)
    return [
        *(kind(1) for kind in (int, float, bool, np.int64, np.int8, np.float32, np.float64)),
        *(kind(1) for kind in (np.bool_, np.longdouble, np.complex64)),
        np.datetime64("2024-01-01"),
        np.datetime64("2024-01-01", "s"),
        np.dtype("i4"),
        zeros,
        zeros.astype("i8"),
        zeros.reshape(50, 100),
        np.where(np.arange(5000) == 2500, 1.0, 0.0),
        np.array([[1, 2], [3, 4]]),
        np.array([[1, 2], [3, 4]]).T,
        np.array([["a"], None], dtype=object),
        np.array([["b"], None], dtype=object),
        np.array(["a" * 50], dtype="T"),
        np.array(["b" * 50], dtype="T"),
        np.ma.array([1, 2], mask=[0, 1]),
        np.ma.array([1, 2], mask=[1, 0]),
        array("i", [1]),
        array("I", [1]),
        slice(1, 2),
        pd.Timestamp("2024-01-01"),
        pd.Timestamp("2024-01-01") + pd.Timedelta(1, "ns"),
        pd.Timedelta(1, "ns"),
        pd.Timedelta(2, "ns"),
        pd.Period("2024-01", "M"),
        pd.NaT,
        pd.NA,
        pd.Series([1, 2]),
        pd.Series([1, 2], index=[1, 0]),
        pd.Series([1, 2], name="a"),
        pd.Series([1, None], dtype="Int64"),
        pd.Series(pd.Categorical(["a"], ["a", "b"])),
        pd.Series(pd.Categorical(["a"], ["a", "c"])),
        pd.date_range("2024-01-01", periods=2, tz="UTC"),
        pd.DataFrame({"a": ["x", None]}),
        pd.DataFrame({"b": ["x", None]}),
        pd.DataFrame({"a": ["y", None]}).set_index(["a", [1, 2]]),
        bson.ObjectId("0" * 24),
        bson.ObjectId("1" * 24),
        Range(1, 2),
        Range(1, 2, "[]"),
        ZoneInfo("Europe/Berlin"),
        pydantic.HttpUrl("https://example.com/a"),
        pydantic.HttpUrl("https://example.com/b"),
        pydantic.SecretStr("hunter2"),
        pydantic.SecretStr("hunter3"),
        Filter(),
        Filter(limit=None),
        Filter(name=strawberry.Some("a")),
        Filter(name=strawberry.Some("b")),
        ...,
        NotImplemented,
        dataclasses.MISSING,
        pydantic_core.PydanticUndefined,
        MISSING,
        [OTHER],
        OTHER,
        NAMED,
    ]


def test_equal_arguments_share_a_value_and_no_others_do(cache):
    @cache.cached(ignore=["position"])
    def first_position(value, position):
        return position

    for position, value in enumerate(arguments()):
        assert first_position(value, position) == position, value
    for position, value in enumerate(arguments()):
        assert first_position(value, None) == position, value
        assert "hunter" not in first_position.key(value)


@pytest.mark.parametrize("key", [None, "k:{id}"])
def test_a_plain_number_invalidates_a_numpy_one(cache, key):
    @cache.cached(key=key)
    def kind(id):
        return type(id).__name__

    assert [kind(np.int64(7)), kind(7)] == ["int64", "int"]
    kind.invalidate(7)
    assert (kind(np.int64(7)), cache.stats().fetches) == ("int64", 3)


def test_a_sentinel_has_the_same_key_in_every_process(script):
    program = """
        from herdgate import Cache

        ALL = object()

        @Cache().cached
        def load(scope, since=object()): ...

        print(load.key(ALL))
    """
    assert script(program) == script(program)


def test_an_object_that_can_stand_for_something_else_is_no_sentinel(cache):
    @cache.cached
    def load(first, id, second): ...

    with pytest.raises(InvalidKey, match=r"`first` holds a .*Current.*`second` \(a object\)$"):
        load(CURRENT, 1, object())


class Paging:
    def __init__(self, skip: int = 0, x_limit: int = Header(2)):
        self.skip, self.limit = skip, x_limit


class Search:
    __slots__ = ("paging",)

    def __init__(self, paging: Paging = Depends()):  # noqa: B008
        self.paging = paging


def test_a_dependency_class_is_keyed_by_its_attributes(cache):
    app = FastAPI()

    @app.get("/")
    @cached_route(cache, public=True)
    def numbers(search: Search = Depends()):  # noqa: B008
        return list(range(9))[search.paging.skip :][: search.paging.limit]

    @app.get("/current")
    @cached_route(cache, public=True)
    def current(context: Current = Depends()): ...  # noqa: B008

    with TestClient(app) as client:
        for skip, limit in [(0, 2), (2, 2), (2, 1)] * 2:
            found = client.get(f"/?skip={skip}", headers={"x-limit": str(limit)}).json()
            assert found == list(range(skip, skip + limit))
        assert cache.stats().fetches == 3
        with pytest.raises(InvalidKey, match="`context` holds"):
            client.get("/current")
