"""Takes a call's steps on the caller's own thread or greenlet."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from threading import get_ident, main_thread
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeVar

from .._errors import InvalidValue, Overloaded
from .._native import CURRENT_FETCH, Engine, Lead, Wait
from .fetch import current_fetch, in_background
from .logins import needs_listener, start_listener
from .logs import forward_logs
from .tracing import TracedCall

if TYPE_CHECKING:
    from .._native import Step

T = TypeVar("T")


def blocks_thread() -> bool:
    """Return whether a wait here stops the whole thread, as it does anywhere but under gevent."""
    if "gevent" not in sys.modules:
        return True
    from . import greenlets

    return not greenlets.is_cooperative()


def run(engine: Engine, first: Step[T], fetcher: Any = None) -> T:
    """Take a call's steps and return its result. A step is a `Wait`, a `Lead` or the result."""
    step: Any = first
    traced = None
    try:
        if needs_listener:
            start_listener()
        while (kind := type(step)) is Wait or kind is Lead:
            if step.trace and not traced:
                traced = TracedCall(engine, step.trace, fetcher)
                fetcher = traced.fetch
            if kind is Wait:
                step = _wait_for(step)
            elif step.background:
                _start_in_background(engine, step, fetcher)
                step = step.continue_call()
            else:
                step = _fetch(step, fetcher)
        return step  # type: ignore[no-any-return]
    except BaseException:
        # Leave the flight now, since the traceback keeps the step alive.
        if type(step) is Wait or (type(step) is Lead and not step.background):
            step.cancel()
        raise
    finally:
        if traced:
            traced.end()
        engine.drop_released()
        if engine.has_logs():
            forward_logs(engine)


def _fetch(lead: Lead, fetcher: Callable[..., object]) -> Any:
    """Run the fetcher here, and return the next step."""
    outer = CURRENT_FETCH.set(lead.fetch)
    try:
        result = fetcher(*lead.arguments)
        if type(result) is CoroutineType:
            result.close()
            raise InvalidValue(
                "the fetcher returned a coroutine, which a blocking call cannot await: "
                "use the a-prefixed method, or put @cached on an `async def`"
            )
    except Exception as error:
        return lead.fail(error)
    else:
        # Encoding counts as part of the fetch, since it runs the query of a lazy result.
        return lead.complete(result)
    finally:
        CURRENT_FETCH.reset(outer)


def _start_in_background(engine: Engine, lead: Lead, fetcher: Callable[..., object]) -> None:
    job = partial(copy_context().run, _fetch_in_background, engine, lead, fetcher)
    try:
        if blocks_thread():
            from . import threads

            lead.leave_thread()
            threads.submit(job, urgent=lead.is_awaited and current_fetch() is not None)
        else:
            from . import greenlets

            greenlets.spawn(job)
    except Overloaded as error:
        if lead.is_awaited:
            lead.fail(error)
        else:
            lead.skip_refresh()
    except BaseException:
        lead.cancel()
        raise


def _fetch_in_background(engine: Engine, lead: Lead, fetcher: Callable[..., object]) -> None:
    with in_background(engine, lead):
        if lead.fetch.remaining > 0:
            _fetch(lead, fetcher)
        else:
            lead.time_out()


def _wait_for(wait: Wait) -> Any:
    if blocks_thread():
        return wait.block(get_ident() == main_thread().ident)
    from . import greenlets

    return greenlets.wait_for(wait)
