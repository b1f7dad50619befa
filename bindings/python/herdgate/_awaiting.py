"""Takes a call's steps in an asyncio task."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from ._logs import forward_logs
from ._native import Engine, Lead, Wait

if TYPE_CHECKING:
    from ._loops import LoopHost
    from ._native import Step

T = TypeVar("T")


async def arun(engine: Engine, first: Step[T], fetcher: Any = None) -> T:
    """Follow the steps to the call's result."""
    step: Any = first
    current_host = _host_finder()
    try:
        while True:
            if type(step) is Wait:
                wait, number, host = step, id(step), current_host()
                # In this coroutine, since another for each waiter makes a herd slower.
                while (step := wait.poll(host.wakeups, number)) is wait:
                    try:
                        await host.watch(wait, number)
                    finally:
                        host.waits.pop(number, None)
            elif type(step) is not Lead:
                return step  # type: ignore[no-any-return]
            elif step.background:
                current_host().start_in_background(engine, step, fetcher)
                step = step.detach()
            else:
                step = await current_host().fetch(step, fetcher)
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
def _host_finder() -> Callable[[], LoopHost]:
    """Import asyncio on first use, since that takes longer than all of herdgate."""
    from ._loops import current_host

    return current_host
