"""Invalidates a connection's writes when they are committed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from ..._database.watch import IN_TRANSACTION, log_failure, start_invalidation
from ..._errors import HerdgateError
from ..._native import Changes
from ..._run.blocking import run
from .._transactions import _open_transactions, _watcher_of

if TYPE_CHECKING:
    from ..._cache import Cache

#: The connection's attribute for the changes in a transaction that Django does not know it has, or
#: that `TestCase` keeps open. They are invalidated at once, and again when they are settled.
UNSETTLED = "_herdgate_unsettled"

caches: list[Cache] = []
_pending: WeakKeyDictionary[object, Changes] = WeakKeyDictionary()


def note_write(connection: Any, add_to: Callable[[Changes], object]) -> None:
    """Invalidate a write that has just run, now or with the rest of its transaction."""
    if transaction := (watcher := _watcher_of(connection)) and watcher.current():
        if transaction not in _pending:
            _pending[transaction] = Changes()
            transaction.repeats.append(partial(_invalidate, _pending[transaction], caches[:]))
        add_to(_pending[transaction])
        return
    add_to(changes := Changes())
    _invalidate(changes, caches)
    if _is_in_transaction(connection):
        add_to(vars(connection).setdefault(UNSETTLED, Changes()))


def settle(connection: Any, sql: str = "") -> None:
    """Invalidate the unsettled changes, if what has just run has committed or undone any."""
    if (changes := vars(connection).get(UNSETTLED)) is None:
        return
    if not _is_in_transaction(connection):
        del vars(connection)[UNSETTLED]
    elif not sql.lstrip()[:8].upper().startswith(("ROLLBACK", "COMMIT")):
        return
    _invalidate(changes, caches)


def has_pending_changes() -> bool:
    """Return whether the calling code's transaction has written to a watched table."""
    return bool(_pending) and any(transaction in _pending for transaction in _open_transactions())


def _is_in_transaction(connection: Any) -> bool:
    """Ask the driver, which also knows of a `BEGIN` that was sent as plain SQL."""
    driver = connection.connection
    if driver is not None and connection.vendor == "postgresql":
        return driver.info.transaction_status in IN_TRANSACTION
    return connection.in_atomic_block or getattr(driver, "in_transaction", False) is True


def _invalidate(changes: Changes, targets: Sequence[Cache]) -> None:
    # All are started before any is waited for, so that they travel together.
    steps = [(cache, step) for cache in targets for step in start_invalidation(cache, changes)]
    for cache, step in steps:
        try:
            run(cache._engine, step)
        except HerdgateError:
            log_failure()
