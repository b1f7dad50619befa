"""herdgate for Django: a cache backend, `cache_page`, and the read-through API.

Importing this makes every `Cache` of the process follow Django's transactions.
"""

from .._run.fetch import final_when
from . import _background, _errors, _transactions
from ._backend import HerdgateCache
from ._caches import read_through
from ._pages import guests as _guests
from ._pages import requests as _requests
from ._pages import sessions as _sessions
from ._pages.decorator import cache_page

__all__ = ["HerdgateCache", "cache_page", "read_through"]

_background.install()
_guests.install()
_requests.install()
_sessions.install()
_transactions.install()
final_when.append(_errors.is_final)
