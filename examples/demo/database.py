"""An SQLite database with one slow query, behind a pool of connections."""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

POOL_SIZE = 20
POOL_TIMEOUT = 1.0
QUERY_SECONDS = 0.08

Rows = list[tuple[int, int]]

BEST_SELLERS = """
    SELECT product, SUM(quantity) AS sold FROM orders
    GROUP BY product ORDER BY sold DESC, product LIMIT 10
"""
_ADD_ORDERS = """
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
    INSERT INTO orders SELECT abs(random() % 5000), 1 + abs(random() % 5) FROM n
"""


def create(path: Path) -> tuple[Rows, float]:
    """Add orders until the query is slow enough. Return its answer and its seconds."""
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("CREATE TABLE orders (product INTEGER, quantity INTEGER)")
        orders, more = 0, 20_000
        while True:
            connection.execute(_ADD_ORDERS, [more])
            orders += more
            began = time.thread_time()
            answer = connection.execute(BEST_SELLERS).fetchall()
            seconds = time.thread_time() - began
            if seconds > QUERY_SECONDS * 0.9:
                return answer, seconds
            more = int(orders * min(QUERY_SECONDS / seconds - 1, 1))


class PoolTimeout(Exception):
    """No connection came free in time."""


class Pool:
    def __init__(self, path: Path) -> None:
        self.queries = 0
        self._path = path
        self._free = asyncio.Semaphore(POOL_SIZE)
        self._threads = ThreadPoolExecutor(POOL_SIZE)

    async def best_sellers(self) -> Rows:
        try:
            await asyncio.wait_for(self._free.acquire(), POOL_TIMEOUT)
        except asyncio.TimeoutError:
            raise PoolTimeout from None
        try:
            self.queries += 1
            return await asyncio.get_running_loop().run_in_executor(self._threads, self._query)
        finally:
            self._free.release()

    def _query(self) -> Rows:
        with closing(sqlite3.connect(self._path)) as connection:
            return connection.execute(BEST_SELLERS).fetchall()
