"""Holds the hooks and the context of a fetcher, for blocking and awaited calls alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from .._native import CURRENT_FETCH, FINAL_WHEN, PRIVATE_WHEN, Engine, Fetch, Lead
from .logs import forward_logs, logger

#: Each hook returns a context manager to enter around every background fetcher, where that fetcher runs.
#: A framework closes its thread's database connections here.
background_hooks: list[Callable[[], AbstractContextManager[object]]] = []

#: Each check takes a call's fetcher and that function's positional and keyword arguments, and says
#: whether the call must neither read nor share, as inside a transaction that has written.
private_when = PRIVATE_WHEN

#: Each check takes a fetcher's exception, and says whether it is the origin's answer, as "not found"
#: is. A framework adds its own here, and they count beside every call's `final_errors`.
final_when = FINAL_WHEN

#: The fetch that the current thread or task was started for.
BACKGROUND_FETCH: ContextVar[Fetch | None] = ContextVar("herdgate.background", default=None)


def is_private(fetcher: object, /, **kwargs: object) -> bool:
    """Return whether a call with this fetcher and its arguments must fetch for itself alone."""
    # A plain loop, since this is on the path of every cached page.
    for check in private_when:  # noqa: SIM110
        if check(fetcher, (), kwargs):
            return True
    return False


def private_if(fetch: Fetch, has_written: Callable[[Any], bool], source: object) -> None:
    """Make the fetch private if `source` has uncommitted writes at its first use, or at the end.

    So a fetcher may write, and still share its result, if it also ends the transaction.
    """
    if source not in fetch._checks:
        fetch._checks[source] = has_written
        if has_written(source):
            fetch.make_private()


def current_fetch() -> Fetch | None:
    """Return the fetch that the calling code is running for, or `None` outside a fetcher."""
    fetch = CURRENT_FETCH.get()
    return fetch if fetch is not None and fetch.running and not fetch._is_recording else None


@contextmanager
def in_background(engine: Engine, lead: Lead) -> Iterator[None]:
    """Run the `background_hooks` around a background fetch, and forward what the core logs of it."""
    BACKGROUND_FETCH.set(lead.fetch)
    try:
        with ExitStack() as hooks:
            for hook in background_hooks:
                hooks.enter_context(hook())
            yield
    except Exception as error:
        # This is a hook's error, since a fetcher's has gone to the core.
        name = type(error).__qualname__
        logger().warning("%s was raised around a background fetch", name, extra={"error": error})
    finally:
        lead.cancel()
        engine.drop_released()
        forward_logs(engine)
