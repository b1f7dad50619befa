"""Identifies the values of NumPy, pandas, pydantic, Django and database drivers, without importing any."""

from __future__ import annotations

import sys
from array import array
from operator import methodcaller
from typing import Any

from .._native import Identity
from .._values.classes import name_of
from .._values.scalars import scalar_of


def library_identity(cls: Any) -> Identity | None:
    """Return how instances of a library's class go into a key, if it is a known one."""
    if cls is array:
        return Identity("array", lambda items: (items.typecode, _digest(items.tobytes())))
    if cls is slice:
        return Identity("slice", ["start", "stop", "step"])
    if _is(cls, "zoneinfo", "ZoneInfo"):
        return Identity("ZoneInfo", repr, str)
    if found := _of_numpy(cls) or _of_pandas(cls) or _of_django(cls) or _of_pydantic(cls):
        return found
    if _is(cls, "strawberry", "Some"):
        return Identity("strawberry.Some", ["value"])
    scalar = scalar_of(cls)
    # A subclass of a built-in or standard type has the key of the equal value.
    if scalar and not any(base.__module__ in ("builtins", "datetime") for base in cls.__mro__[:-1]):
        text = str if cls.__name__ in ("ObjectId", "Decimal128") else None
        return Identity(_package_name(cls), scalar.take_apart, text)
    return None


def _of_numpy(cls: Any) -> Identity | None:
    if _is(cls, "numpy", "dtype"):
        return Identity("numpy.dtype", repr)
    if _is(cls, "numpy.ma", "MaskedArray"):
        return Identity(name_of(cls), lambda masked: (masked.data, masked.mask, masked.fill_value))
    # Another subclass of an array may hold more, such as a unit.
    is_array = cls.__module__ == "numpy" and _is(cls, "numpy", "ndarray")
    if is_array or _is(cls, "numpy", "void"):
        return Identity(name_of(cls), _array_parts)
    if not _is(cls, "numpy", "generic") or issubclass(cls, (float, str, bytes)):
        return None
    scalar = scalar_of(cls)
    if scalar is None or scalar.make:
        return Identity(name_of(cls), lambda value: (value.dtype.str, str(value)), str)
    item = methodcaller("item")
    return Identity(name_of(cls), item, item, subclass=name_of(cls), built_in=item)


def _array_parts(values: Any) -> object:
    # The bytes of an array of objects, or of variable-length strings, are only addresses.
    contents = values.tolist() if values.dtype.hasobject else _digest(values.tobytes())
    return repr(values.dtype), values.shape, contents


def _of_pandas(cls: Any) -> Identity | None:
    if not str(cls.__module__).startswith("pandas"):
        return None
    name = _package_name(cls)
    if _is(cls, "pandas", "DataFrame"):
        return Identity(name, _frame_parts)
    if _is(cls, "pandas", "Series"):
        return Identity(name, lambda series: (series.name, series.index, _column(series)))
    if _is(cls, "pandas", "Index"):
        return Identity(name, _index_parts)
    if cls.__name__ in ("Interval", "NaTType", "Period", "Timedelta"):
        return Identity(name, repr, str)
    return None


def _frame_parts(frame: Any) -> object:
    return frame.columns, frame.index, [_column(column) for _, column in frame.items()]


def _index_parts(index: Any) -> object:
    return list(index.names), getattr(index, "freqstr", None), _column(index)


def _column(values: Any) -> object:
    dtype = values.dtype
    if _is(type(dtype), "numpy", "dtype"):
        return values.to_numpy()
    categories = (dtype.categories, dtype.ordered) if dtype.name == "category" else None
    return str(dtype), categories, values.tolist()


def _of_django(cls: Any) -> Identity | None:
    if _is(cls, "django.utils.functional", "LazyObject"):
        return Identity(name_of(cls), _wrapped, built_in=_wrapped)
    if _is(cls, "django.utils.functional", "Promise"):
        cast = methodcaller("_proxy____cast")
        return Identity("lazy", cast, cast, built_in=cast)
    return None


def _wrapped(lazy: Any) -> object:
    """Return the object behind a proxy such as `request.user`."""
    if lazy._wrapped is sys.modules["django.utils.functional"].empty:
        lazy._setup()
    return lazy._wrapped


def _of_pydantic(cls: Any) -> Identity | None:
    if any(_is(cls, "pydantic.networks", name) for name in ("_BaseUrl", "_BaseMultiHostUrl")):
        # A URL may hold a password, and keys appear in Redis and in logs.
        return Identity(name_of(cls), lambda url: _digest(str(url).encode()))
    if any(_is(cls, "pydantic.types", name) for name in ("SecretStr", "SecretBytes")):
        return Identity(name_of(cls), lambda text: _digest(ascii(text.get_secret_value()).encode()))
    return None


def _is(cls: type, module: str, name: str) -> bool:
    """Return whether the class derives from a library's, which it cannot unless that is imported."""
    base = getattr(sys.modules.get(module), name, None)
    return isinstance(base, type) and issubclass(cls, base)


def _package_name(cls: type) -> str:
    """Return a name that stays when a library moves the class between its private modules."""
    return f"{cls.__module__.partition('.')[0]}.{cls.__name__}"


def _digest(data: bytes) -> str:
    from hashlib import sha256

    return sha256(data).hexdigest()
