"""Classes of the kinds that applications cache, and seeded random values made of them."""

from __future__ import annotations

import enum
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import pydantic


class Colour(enum.Enum):
    RED = 1
    GREEN = "green"


class Point(NamedTuple):
    x: object
    y: object


@dataclass
class Line:
    colour: Colour
    notes: list = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Order:
    lines: list[Line]
    at: Point | None = None


class Price(pydantic.BaseModel):
    amount: Decimal


class Product(pydantic.BaseModel):
    id: int
    prices: list[Price] = []
    seen: datetime | None = None


@attrs.define
class Crate:
    contents: object


class Plain:
    """Has neither annotations nor `==`."""

    def __init__(self, contents):
        self.contents = contents


class Markup(str):
    pass


class Row(tuple):
    pass


TYPES = [Order, Product, Crate, Plain, Markup, Row]

LEAVES = [
    *(None, True, False, 0, 1, -1, 255, 65_536, -(2**31), 2**63, -(2**63), 2**70, -(2**2100)),
    *(0.0, -0.0, 1.0, 1e300, float("inf"), 2j),
    *("", "1", "None", 'a",b', "a\\", "\n\0", "é😀", "x" * 300, b"", b"1", b"\xff" * 300),
    date(2024, 2, 29),
    time(1, 2, 3),
    datetime(2024, 2, 29, 1, 2, 3, 4),
    datetime(2024, 2, 29, tzinfo=timezone.utc),
    datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    timedelta(days=-1, microseconds=5),
    Decimal("1.10"),
    Fraction(1, 3),
    UUID(int=7),
    Path("a/b"),
    ip_address("192.0.2.1"),
    ip_network("2001:db8::/32"),
    range(3),
    Colour.RED,
    Colour.GREEN,
    Markup("<b>"),
]


def random_value(rng, depth=3):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(LEAVES)
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    keys = rng.sample(LEAVES, len(items))
    pairs = list(zip(keys, items, strict=True))
    return rng.choice(
        [
            lambda: items,
            lambda: tuple(items),
            lambda: dict(pairs),
            lambda: set(keys),
            lambda: frozenset(keys),
            lambda: bytearray(len(items)),
            lambda: OrderedDict(pairs),
            lambda: defaultdict(list, pairs),
            lambda: Counter(keys),
            lambda: deque(items, 5),
            lambda: Row(items),
            lambda: Point(items, len(items)),
            lambda: Order([Line(Colour.RED, items)]),
            lambda: Crate(items),
            lambda: Product(id=len(items), prices=[Price(amount=Decimal(n)) for n in range(2)]),
        ]
    )()


def children(value):
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, (list, tuple, deque)):
        return list(value)
    if isinstance(value, (Order, Crate)):
        return [getattr(value, name) for name in value.__match_args__]
    if isinstance(value, (Line, Plain, pydantic.BaseModel)):
        return list(vars(value).values())
    return []


def shape(value):
    """Equal for values that are equal and of the same types throughout."""
    if isinstance(value, (set, frozenset)):
        return type(value), sorted(repr(shape(member)) for member in value)
    parts = children(value)
    return type(value), [shape(part) for part in parts] if parts else repr(value)


def mutable_parts(value):
    mutable = (list, dict, set, bytearray, deque, Line, Crate, Plain, pydantic.BaseModel)
    own = {id(value)} if isinstance(value, mutable) else set()
    return own.union(*map(mutable_parts, children(value)))
