"""An empty cache and requests for different keys, so that no two of them can share a query."""

import asyncio
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from service.load import Answer, Client
from service.running import Service
from service.sampling import sampling

#: The examples' `fleet_max_fetches`.
LIMIT = 20
#: The pools allow four times the limit, so they cannot be what keeps to it.
SETTINGS = {"WORKERS": "4", "POOL": str(LIMIT), "TTL": "3600s"}
CALLERS = 200
ADD_PRODUCTS = """
    INSERT INTO products SELECT id, 'Product ' || id, 1 FROM generate_series(1, {count}) AS id
    ON CONFLICT DO NOTHING
"""


@dataclass(frozen=True)
class ColdStart:
    answers: list[Answer]
    took: float
    #: These two are PostgreSQL's own counts.
    queries: int
    most_busy: int

    @property
    def failures(self) -> int:
        return sum(not answer.is_good for answer in self.answers)


async def play(service: Service, keys: int, say: Callable[[str], None]) -> ColdStart:
    service.database.run(ADD_PRODUCTS.format(count=keys))
    ids, answers = iter(range(1, keys + 1)), []

    async def caller() -> None:
        for id in ids:
            if id % 1000 == 0:
                say(f"a cold start, at {id:,} of {keys:,} keys")
            answers.append(await client.ask(time.time(), str(id)))

    with closing(Client(service.port, "/products/", CALLERS)) as client:
        async with sampling(service.database) as (began, samples):
            await asyncio.sleep(began - time.time())
            await asyncio.gather(*(caller() for _ in range(CALLERS)))
            took = time.time() - began
    most_busy = max(sample.busy_connections for sample in samples)
    return ColdStart(answers, took, service.database.calls("slow_product"), most_busy)
