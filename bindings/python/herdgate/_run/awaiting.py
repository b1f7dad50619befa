"""Takes a call's steps in an asyncio task."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from .._native import Engine, Lead, Wait
from .logs import forward_logs

if TYPE_CHECKING:
    from .._native import Step
    from .loops import LoopCalls

T = TypeVar("T")


async def arun(engine: Engine, first: Step[T], fetcher: Any = None) -> T:
    """Follow the steps to the call's result."""
    step: Any = first
    current_loop_calls = _host_finder()
    try:
        while True:
            if type(step) is Wait:
                wait, number, calls = step, id(step), current_loop_calls()
                # In this coroutine, since another for each waiter makes a herd slower.
                while (step := wait.poll(calls.wakeups, number)) is wait:
                    try:
                        await calls.watch(wait, number)
                    finally:
                        calls.waits.pop(number, None)
            elif type(step) is not Lead:
                return step  # type: ignore[no-any-return]
            elif step.background:
                current_loop_calls().start_in_background(engine, step, fetcher)
                step = step.continue_call()
            else:
                step = await current_loop_calls().fetch(step, fetcher)
    except BaseException:
        # The traceback keeps the step alive, and with it a place in the flight.
        if type(step) is Wait or (type(step) is Lead and not step.background):
            step.cancel()
        raise
    finally:
        engine.drop_released()
        if engine.has_logs():
            forward_logs(engine)


@cache
def _host_finder() -> Callable[[], LoopCalls]:
    """Import asyncio on first use, since that takes longer than all of herdgate."""
    from .loops import current_loop_calls

    return current_loop_calls
