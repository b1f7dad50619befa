"""Two processes run generated reads, writes and transactions, and every cached read equals the database's.

Each process is a shop in one ORM, with no invalidation code. `shop.py` has their protocol.
`WATCHING_SEEDS=50` runs more seeds.
"""

import json
import os
import random
import sqlite3
import subprocess
import sys
import uuid
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from harness import PATIENCE, Postgres, eventually

HERE = Path(__file__).parent
SEEDS = range(int(os.environ.get("WATCHING_SEEDS", "1")))
STEPS = 100
KEYS = range(1, 5)
PROGRAMS = {
    "django": [sys.executable, HERE / "django_shop.py"],
    "sqlalchemy": [sys.executable, HERE / "sqlalchemy_shop.py"],
    "typeorm": ["node", HERE / "typeorm_shop.mjs"],
}

#: Plain SQL that every shop runs beside its ORM's own. `:a` and `:b` are keys, and `:n` is new each time.
READS = [
    "SELECT count(*) FROM product WHERE id = :a",
    "SELECT id, price FROM product WHERE id = :a OR brand_id = 1 ORDER BY id",
    "SELECT price FROM product WHERE id = :a AND price >= (SELECT max(price) FROM product)",
    "SELECT b.price FROM product a JOIN product b ON b.id <> a.id WHERE a.id = :a ORDER BY b.id",
    "WITH best AS (SELECT max(score) AS score FROM brand) SELECT price, score FROM product, best WHERE product.id = :a",
    "SELECT price FROM product LEFT JOIN brand ON brand.id = brand_id WHERE brand.id = :a ORDER BY product.id",
]
WRITES = [
    "UPDATE product SET price = :n WHERE id = :a",
    "UPDATE product SET price = :n WHERE id = :a OR id = :b",
    "UPDATE product SET price = :n WHERE id = :a OR price < 0 OR brand_id = :b",
    "UPDATE product SET price = :n WHERE id NOT IN (:a, :b)",
    "UPDATE product SET price = :n WHERE id IN (SELECT product_id FROM product_label)",
    "UPDATE product SET price = :n WHERE id = :a RETURNING id",
    "UPDATE product SET id = :b WHERE id = :a",
    "WITH chosen AS (SELECT max(id) AS id FROM brand) UPDATE brand SET score = :n WHERE id IN (SELECT id FROM chosen)",
    "INSERT INTO product (price, brand_id) VALUES (:n, NULL)",
    "INSERT INTO product (id, price) VALUES (:a, :n) ON CONFLICT DO NOTHING",
    "INSERT INTO product (id, price) VALUES (:a, :n) ON CONFLICT (id) DO UPDATE SET price = excluded.price",
    "INSERT INTO brand (id, score, maker_id) SELECT :a + 0, :n + 0, max(id) FROM maker",
    "INSERT INTO maker (id) VALUES (:a)",
    "DELETE FROM maker WHERE id = :a",
    "DELETE FROM brand WHERE id = :a",
    "DELETE FROM product WHERE id = :a",
    "DELETE FROM product WHERE id > 4",
]
ON_POSTGRESQL = [
    "WITH gone AS (DELETE FROM product WHERE id = :a RETURNING id) SELECT count(*) FROM gone",
    "UPDATE product SET price = score + :n FROM brand WHERE brand.id = :a",
]


class Shop:
    def __init__(self, stack, name, settings):
        self._process = stack.enter_context(
            subprocess.Popen(
                [*PROGRAMS[name.split("+")[0]], json.dumps({**settings, "variant": name})],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        stack.callback(self._process.kill)

    def __call__(self, *command):
        print(json.dumps(command), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


class Day:
    def __init__(self, shops, seed, writes):
        self.shops, self.dice, self.counts = shops, random.Random(seed), Counter()
        self.reads, self.writes = {}, {}
        for shop in shops:
            own = shop("describe")
            self.reads[shop] = [(read, key) for read in [*own["reads"], *READS] for key in KEYS]
            self.writes[shop] = [*own["writes"] * 2, *writes]
        self.history = []

    def step(self):
        writer, other = self.dice.sample(self.shops, 2)
        if self.dice.random() < 0.75:
            self.write(writer)
        else:
            writer("begin")
            self.history.append("begin")
            has_failed = not all(self.write(writer) for _ in range(self.dice.randint(1, 3)))
            if not has_failed:
                # One reads its own writes, and the other fills the cache with the rows from before.
                self.check(writer, share=0.2)
                self.check(other, share=0.2)
            end = "rollback" if has_failed or self.dice.random() < 0.3 else "commit"
            self.history.append(end)
            writer(end)
        self.check(writer, share=0.2)
        self.hear(writer, other)
        self.check(other, share=0.6)

    def write(self, shop):
        write = self.dice.choice(self.writes[shop])
        arguments = [*self.dice.sample(KEYS, 2), len(self.history)]
        self.history.append((write, *arguments))
        has_succeeded = shop("write", write, *arguments)
        self.counts["written"] += has_succeeded
        return has_succeeded

    def hear(self, writer, other):
        """Wait for the writer's invalidations to arrive, by one that follows them on the bus."""
        number = len(self.history)
        writer("signal")
        eventually(lambda: other("signalled", number) == number)

    def check(self, shop, share):
        reads = [read for read in self.reads[shop] if self.dice.random() < share]
        for read, (cached, actual, was_fetched) in zip(reads, shop("read", reads), strict=True):
            assert cached == actual, f"{read} after {self.history[-6:]}"
            self.counts["fetches" if was_fetched else "hits"] += 1


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as postgres:
        yield postgres


def create_database(request, database, folder):
    schema = (HERE / "schema.sql").read_text()
    if database == "sqlite":
        with closing(sqlite3.connect(folder / "shop.db")) as connection:
            types = {"serial": "integer", "link": "integer", "uuid": "char(32)"}
            connection.executescript(f"PRAGMA journal_mode = WAL; {schema.format(**types)}")
        return f"sqlite:///{folder}/shop.db"
    postgres, name = request.getfixturevalue("postgres"), f"shop_{uuid.uuid4().hex}"
    # New products get the keys that are being read, as they do on SQLite.
    serial = "integer GENERATED BY DEFAULT AS IDENTITY (MAXVALUE 4 CYCLE)"
    postgres.run(f"CREATE DATABASE {name}")
    url = f"{postgres.url.removesuffix('postgres')}{name}"
    script = schema.format(serial=serial, link="serial", uuid="uuid")
    subprocess.run(["psql", "--no-psqlrc", "--quiet", "--command", script, url], check=True)
    return url


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("database", "first", "second"),
    [
        ("postgresql", "django", "typeorm"),
        ("postgresql", "sqlalchemy+psycopg", "sqlalchemy+asyncpg"),
        ("sqlite", "django", "sqlalchemy+pysqlite"),
    ],
)
def test_no_cached_read_differs_from_the_database(
    request, shared_servers, tmp_path, database, first, second, seed
):
    needed = {"python", "node"} if second == "typeorm" else {"python"}
    if not needed <= set(request.config.getoption("languages").split(",")):
        pytest.skip("--languages leaves it out")
    settings = {
        "database": create_database(request, database, tmp_path),
        "redis": shared_servers("standalone").url,
        "namespace": uuid.uuid4().hex,
        "patience": PATIENCE,
    }
    with ExitStack() as stack:
        shops = [Shop(stack, name, settings) for name in (first, second)]
        day = Day(shops, seed, WRITES + (ON_POSTGRESQL if database == "postgresql" else []))
        for shop in shops:
            shop("signalled", -1)
        for _ in range(STEPS):
            day.step()
    # A cache that stored nothing would pass too, and so would writes that all failed.
    assert day.counts["hits"] > day.counts["fetches"] / 4
    assert day.counts["written"] > STEPS / 2
