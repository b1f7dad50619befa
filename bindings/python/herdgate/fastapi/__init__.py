"""Cached routes for FastAPI, which look up after their dependencies have run."""

from .._run.fetch import final_when
from . import _requests
from ._exceptions import is_final
from ._responses import handle_errors
from ._routes import cached_route

__all__ = ["cached_route", "handle_errors"]

_requests.install()
final_when.append(is_final)
