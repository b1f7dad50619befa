"""Takes a call's steps in an asyncio task."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from .._native import Engine, Lead, Wait
from .logins import needs_listener, start_listener
from .logs import forward_logs
from .tracing import TracedCall

if TYPE_CHECKING:
    from .._native import Step
    from .loops import LoopCalls

T = TypeVar("T")


async def arun(engine: Engine, first: Step[T], fetcher: Any = None) -> T:
    """Take a call's steps and return its result. A step is a `Wait`, a `Lead` or the result."""
    step: Any = first
    traced = None
    current_loop_calls = _import_current_loop_calls()
    try:
        if needs_listener:
            start_listener()
        while (kind := type(step)) is Wait or kind is Lead:
            if step.trace and not traced:
                traced = TracedCall(engine, step.trace, fetcher)
                fetcher = traced.afetch
            if kind is Wait:
                wait, wait_id, calls = step, id(step), current_loop_calls()
                # This loop is not a coroutine of its own, which would slow each waiter.
                while (step := wait.poll(calls.wakeups, wait_id)) is wait:
                    try:
                        await calls.watch(wait, wait_id)
                    finally:
                        calls.waits.pop(wait_id, None)
            elif step.background:
                current_loop_calls().start_in_background(engine, step, fetcher)
                step = step.continue_call()
            else:
                step = await current_loop_calls().fetch(step, fetcher)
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


@cache
def _import_current_loop_calls() -> Callable[[], LoopCalls]:
    """Import asyncio on first use, since that takes longer than all of herdgate."""
    from .loops import current_loop_calls

    return current_loop_calls
