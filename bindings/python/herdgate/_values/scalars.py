"""Takes apart and rebuilds the values that database drivers, ORMs and NumPy put into rows.

Their own pickles call functions that an untrusted entry must not reach. An unsigned pickle instead
names the class with a few plain parts, whose types are checked before anything is built.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from importlib import import_module
from operator import attrgetter
from typing import Any, NamedTuple


class Scalar(NamedTuple):
    """How the instances of one class are stored."""

    #: The public module that has the class.
    module: str
    take_apart: Callable[[Any], tuple[object, ...]]
    #: The exact type of each part, or `object` for a part that is only held.
    kinds: tuple[type, ...]
    #: Takes the class and the parts. Without it, the class is called with the parts.
    make: Callable[..., object] | None = None

    def rebuild(self, cls: Any, *parts: object) -> object:
        """Return the instance, or raise if `take_apart` cannot have given such parts."""
        pairs = zip(self.kinds, parts, strict=True)
        if any(kind is not object and type(part) is not kind for kind, part in pairs):
            raise ValueError(f"a {cls.__name__} is not made from such parts")
        return self.make(cls, *parts) if self.make else cls(*parts)


def scalar_of(cls: Any) -> Scalar | None:
    """Return how instances of exactly this class are stored, if it is one of the known ones."""
    if not isinstance(cls, type):
        return None
    return _SCALARS.get((str(cls.__module__).partition(".")[0], cls.__qualname__))


def find_scalar(module: str, name: str) -> object:
    """Return the known class that a pickle names, or `None`. The pickle's module is never imported."""
    scalar = _SCALARS.get((module.partition(".")[0], name))
    return scalar and getattr(import_module(scalar.module), name)


def _item(value: Any) -> tuple[object]:
    return (value.item(),)


def _text(value: str) -> tuple[str]:
    return (str.__str__(value),)


def _numpy_time(value: Any) -> tuple[str, int]:
    return value.dtype.str.partition("[")[2].rstrip("]"), int(value.astype("int64"))


def _make_numpy_time(cls: Any, unit: str, count: int) -> object:
    # The least count stands for "not a time", which is the only `datetime64` that may have no unit.
    return cls("NaT" if count == -(2**63) else count, *filter(None, [unit]))


def _timestamp(value: Any) -> tuple[object, ...]:
    return value.to_pydatetime(warn=False), value.nanosecond, value.unit


def _make_timestamp(cls: Any, moment: datetime, nanoseconds: int, unit: str) -> object:
    stamp = cls(moment).as_unit(unit)
    return stamp + import_module("pandas").Timedelta(nanoseconds, "ns") if nanoseconds else stamp


def _make_row(_cls: type, fields: tuple[object, ...], values: tuple[object, ...]) -> Any:
    if len(fields) != len(values) or any(type(field) is not str for field in fields):
        raise ValueError("a row has one name for each value")
    return import_module("sqlalchemy.engine").result_tuple(fields)(values)


def _row(row: Any) -> tuple[object, ...]:
    return tuple(map(str.__str__, row._fields)), tuple(row)


def _row_mapping(mapping: Any) -> tuple[object, ...]:
    return tuple(map(str.__str__, mapping.keys())), tuple(mapping.values())


def _psycopg_range(value: Any) -> tuple[object, ...]:
    bounds = "(["[value.lower_inc] + ")]"[value.upper_inc]
    return value.lower, value.upper, bounds, value.isempty


def _make_asyncpg_range(cls: Any, lower: object, upper: object, bounds: str, empty: bool) -> object:
    return cls(lower, upper, lower_inc="[" in bounds, upper_inc="]" in bounds, empty=empty)


def _make_sqlalchemy_range(
    cls: Any, lower: object, upper: object, bounds: str, empty: bool
) -> object:
    return cls(lower, upper, bounds=bounds, empty=empty)


def _with_items(module: str) -> Scalar:
    return Scalar(module, lambda items: (list(items),), (list,))


_RANGE = object, object, str, bool
_INTEGERS = [f"int{bits}" for bits in (8, 16, 32, 64)] + ["longlong"]
_NUMPY_ITEMS = {
    **{sign + name: int for name in _INTEGERS for sign in ("", "u")},
    **dict.fromkeys(["float16", "float32", "float64"], float),
    **dict.fromkeys(["complex64", "complex128"], complex),
    **dict.fromkeys(["bool", "bool_"], bool),
    "str_": str,
    "bytes_": bytes,
}
_POSTGRESQL = "sqlalchemy.dialects.postgresql"

#: By top-level package and name, since libraries move their classes between private modules.
_SCALARS: dict[tuple[str, str], Scalar] = {
    **{("numpy", name): Scalar("numpy", _item, (kind,)) for name, kind in _NUMPY_ITEMS.items()},
    ("numpy", "datetime64"): Scalar("numpy", _numpy_time, (str, int), _make_numpy_time),
    ("numpy", "timedelta64"): Scalar("numpy", _numpy_time, (str, int), _make_numpy_time),
    ("pandas", "Timestamp"): Scalar("pandas", _timestamp, (datetime, int, str), _make_timestamp),
    ("pandas", "Timedelta"): Scalar(
        "pandas",
        lambda span: _numpy_time(span.to_timedelta64()),
        (str, int),
        lambda cls, unit, count: cls(import_module("numpy").timedelta64(count, unit)),
    ),
    ("pandas", "NaTType"): Scalar(
        "pandas.api.typing", lambda _: (), (), lambda _: import_module("pandas").NaT
    ),
    ("pandas", "NAType"): Scalar("pandas.api.typing", lambda _: (), ()),
    ("bson", "ObjectId"): Scalar("bson", lambda id_: (id_.binary,), (bytes,)),
    ("bson", "Int64"): Scalar("bson", lambda number: (int(number),), (int,)),
    ("bson", "Decimal128"): Scalar(
        "bson", lambda number: (number.bid,), (bytes,), lambda cls, bid: cls.from_bid(bid)
    ),
    ("bson", "Binary"): Scalar("bson", lambda data: (bytes(data), data.subtype), (bytes, int)),
    ("asyncpg", "Range"): Scalar("asyncpg", _psycopg_range, _RANGE, _make_asyncpg_range),
    ("asyncpg", "Point"): Scalar("asyncpg", tuple, (float, float)),
    ("asyncpg", "BitString"): Scalar("asyncpg", lambda bits: (bits.as_string(),), (str,)),
    ("psycopg", "Range"): Scalar("psycopg.types.range", _psycopg_range, _RANGE),
    ("psycopg", "Multirange"): _with_items("psycopg.types.multirange"),
    ("sqlalchemy", "Range"): Scalar(
        _POSTGRESQL,
        attrgetter("lower", "upper", "bounds", "empty"),
        _RANGE,
        _make_sqlalchemy_range,
    ),
    ("sqlalchemy", "MultiRange"): _with_items(_POSTGRESQL),
    ("sqlalchemy", "Row"): Scalar("sqlalchemy", _row, (tuple, tuple), _make_row),
    ("sqlalchemy", "RowMapping"): Scalar(
        "sqlalchemy", _row_mapping, (tuple, tuple), lambda *parts: _make_row(*parts)._mapping
    ),
    # The names of a row's columns.
    ("sqlalchemy", "quoted_name"): Scalar(
        "sqlalchemy", lambda name: (*_text(name), name.quote), (str, object)
    ),
    ("django", "SafeString"): Scalar("django.utils.safestring", _text, (str,)),
    ("markupsafe", "Markup"): Scalar("markupsafe", _text, (str,)),
}
