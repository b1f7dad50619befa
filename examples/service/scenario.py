"""Steady load on a key that keeps expiring, and then a burst on a cold key on top of it."""

import asyncio
import gc
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from statistics import median

from service.load import Answer, Client
from service.running import Service
from service.sampling import Sample, sampling

HOT, COLD = "/products", "/products/7"
WARM = [f"/products/{id}" for id in range(8, 21)]
SHARE_OF_CAPACITY = 0.7
# The median latency of a trial, in seconds. Over two seconds, a shortfall of 2% reaches it.
KEEPING_UP = 0.02
STEP_DOWN = 0.85
# Callers that keep every worker busy while the capacity is measured.
CALLERS = 32
# For the steady load. Requests past these wait their turn, with their clocks running.
CONNECTIONS = 500


@dataclass(frozen=True)
class Plan:
    """Times are in seconds. Without a `rate`, the load is a share of the measured capacity."""

    ttl: int = 4
    measuring: float = 2
    burst_at: float = 17
    length: float = 23
    burst: int = 2000
    rate: float | None = None
    cold_keys: int = 10_000


@dataclass(frozen=True)
class Run:
    """What happened, with times in seconds since the steady load began."""

    plan: Plan
    rate: float
    steady: list[Answer]
    burst: list[Answer]
    samples: list[Sample]


async def play(service: Service, plan: Plan, say: Callable[[str], None]) -> Run:
    with (
        closing(Client(service.port, HOT, CONNECTIONS)) as steady,
        closing(Client(service.port, COLD, plan.burst)) as burst,
    ):
        say("warming up")
        await _warm_up(service.port, steady, plan.measuring)
        with _without_collector():
            rate = plan.rate or SHARE_OF_CAPACITY * await capacity(steady, plan.measuring, say)

        async with sampling(service.database) as (began, samples):
            with _without_collector():
                hot, cold, _ = await asyncio.gather(
                    steady.at_rate(rate, began, plan.length),
                    burst.at_once(plan.burst, began + plan.burst_at),
                    _narrate(plan, rate, began, say),
                )

    def since_start(answers: list[Answer]) -> list[Answer]:
        return [answer._replace(due=answer.due - began) for answer in answers]

    return Run(plan, rate, since_start(hot), since_start(cold), samples)


async def capacity(client: Client, seconds: float, say: Callable[[str], None]) -> float:
    """The highest rate found at which the service keeps up with an open loop.

    A closed loop only gives the first guess: it is cheaper to generate, and slows with the service.
    The median ignores a stampede during a trial, which would otherwise lower cache-aside's load.
    """
    say("measuring what it can serve")
    rate = await client.saturate(CALLERS, seconds)
    while rate * seconds >= 1:
        say(f"trying {rate:,.0f} requests/s")
        answers = await client.at_rate(rate, time.time(), seconds)
        if median(each.latency if each.is_good else math.inf for each in answers) <= KEEPING_UP:
            return rate
        # The backlog has opened connections that the next trial would not need.
        client.close()
        rate *= STEP_DOWN
    raise RuntimeError(f"the service did not keep up with GET {HOT} at any rate; see its log")


async def _warm_up(port: int, steady: Client, seconds: float) -> None:
    """Also sends queries, so that no worker's first refresh has to load its driver and connect."""

    async def query(path: str, delay: float) -> None:
        with closing(Client(port, path, 1)) as client:
            await client.at_once(1, time.time() + delay)

    queries = (query(path, seconds * n / len(WARM) / 2) for n, path in enumerate(WARM))
    await asyncio.gather(steady.saturate(CALLERS, seconds), *queries)


@contextmanager
def _without_collector() -> Iterator[None]:
    """A pause of ours would count as the service's latency."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


async def _narrate(plan: Plan, rate: float, began: float, say: Callable[[str], None]) -> None:
    while (elapsed := time.time() - began) < plan.length:
        burst = f", and a burst of {plan.burst:,}" if elapsed >= plan.burst_at else ""
        say(f"{max(elapsed, 0):.0f} of {plan.length:.0f} s at {rate:,.0f} requests/s{burst}")
        await asyncio.sleep(min(1, plan.length - elapsed))
    say("waiting for the last answers")
