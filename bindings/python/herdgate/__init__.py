"""A read-through cache that keeps a stampede off the database."""

from . import _imports
from ._cache import Cache
from ._errors import (
    Closed,
    FetchFailed,
    FetchTimeout,
    HerdgateError,
    InvalidKey,
    InvalidOption,
    InvalidValue,
    LimitExceeded,
    Overloaded,
    RecursiveFetch,
    Unconfirmed,
)
from ._native import VERSION, Fetch
from ._reports import Health, Inspection, Pause, Stats
from ._run import executors as _executors
from ._run.fetch import current_fetch
from ._typing import CachedFunction, CacheOptions, Options

__version__ = VERSION

__all__ = [
    "Cache",
    "CacheOptions",
    "CachedFunction",
    "Closed",
    "Fetch",
    "FetchFailed",
    "FetchTimeout",
    "Health",
    "HerdgateError",
    "Inspection",
    "InvalidKey",
    "InvalidOption",
    "InvalidValue",
    "LimitExceeded",
    "Options",
    "Overloaded",
    "Pause",
    "RecursiveFetch",
    "Stats",
    "Unconfirmed",
    "current_fetch",
]

_imports.when_imported("concurrent.futures.thread", _executors.follow_executors)
_imports.when_imported("multiprocessing.pool", _executors.follow_pools)
_imports.when_imported("sqlalchemy", _imports.follow_sqlalchemy)
