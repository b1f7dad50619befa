"""What PostgreSQL sees while a scenario runs."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from harness import Postgres


class Sample(NamedTuple):
    at: float
    busy_connections: int
    hot_queries: int
    cold_queries: int


@asynccontextmanager
async def sampling(database: Postgres) -> AsyncIterator[tuple[float, list[Sample]]]:
    """Gives the time at which to start the load, and a list that is filled when the block ends.

    The samples' times are in seconds since that start.
    """
    database.run(Path(__file__).with_suffix(".sql").read_text())
    loop = asyncio.get_running_loop()
    output = loop.run_in_executor(None, database.run, "SELECT * FROM samples()")
    began = time.time() + 0.2
    samples: list[Sample] = []
    try:
        yield began, samples
    finally:
        database.run("SELECT nextval('stop_sampling')")
    rows = (row.split("|") for row in (await output).splitlines())
    samples.extend(Sample(float(at) - began, *map(int, counts)) for at, *counts in rows)
