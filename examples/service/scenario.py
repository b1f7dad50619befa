"""Steady load on a key that keeps expiring, and then a burst on a cold key on top of it."""

import asyncio
import gc
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from service.load import Answer, Client
from service.running import Service

HOT, COLD = "/products", "/products/7"
SHARE_OF_CAPACITY = 0.7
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


class Sample(NamedTuple):
    at: float
    busy_connections: int
    hot_queries: int
    cold_queries: int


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
        await steady.saturate(CALLERS, plan.measuring)
        rate = plan.rate or SHARE_OF_CAPACITY * await _capacity(steady, plan, say)

        database = service.database
        database.run(Path(__file__).with_name("sampling.sql").read_text())
        loop = asyncio.get_running_loop()
        sampling = loop.run_in_executor(None, database.run, "SELECT * FROM samples()")
        began = time.time() + 0.2
        # A pause of ours would count as the service's latency.
        gc.disable()
        try:
            hot, cold, _ = await asyncio.gather(
                steady.at_rate(rate, began, plan.length),
                burst.at_once(plan.burst, began + plan.burst_at),
                _narrate(plan, rate, began, say),
            )
        finally:
            gc.enable()
            database.run("SELECT nextval('stop_sampling')")

    def since_start(answers: list[Answer]) -> list[Answer]:
        return [answer._replace(due=answer.due - began) for answer in answers]

    rows = (row.split("|") for row in (await sampling).splitlines())
    samples = [Sample(float(at) - began, *map(int, counts)) for at, *counts in rows]
    return Run(plan, rate, since_start(hot), since_start(cold), samples)


async def _capacity(client: Client, plan: Plan, say: Callable[[str], None]) -> float:
    say("measuring what it can serve")
    if capacity := await client.saturate(CALLERS, plan.measuring):
        return capacity
    raise RuntimeError(f"the service answered no GET {HOT} with 200")


async def _narrate(plan: Plan, rate: float, began: float, say: Callable[[str], None]) -> None:
    while (elapsed := time.time() - began) < plan.length:
        burst = f", and a burst of {plan.burst:,}" if elapsed >= plan.burst_at else ""
        say(f"{max(elapsed, 0):.0f} of {plan.length:.0f} s at {rate:,.0f} requests/s{burst}")
        await asyncio.sleep(min(1, plan.length - elapsed))
    say("waiting for the last answers")
