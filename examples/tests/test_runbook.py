"""Each shell command of docs/operating.md, as it stands, against a running example service."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import pytest
from service.demo import TITLES
from service.running import EXAMPLES, WORKERS, running
from workers import SETTINGS, from_every_worker

from harness import PATIENCE, ROOT, eventually

RUNBOOK = (ROOT / "docs" / "operating.md").read_text()
BLOCKS = re.findall(r"^```sh\n(.*?)^```", RUNBOOK, re.MULTILINE | re.DOTALL)
EXPORT, *COMMANDS = "".join(BLOCKS).splitlines()
# The C++ example watches no table and caches no response, so its tags and keys differ.
NAMES = [name for name in os.environ["EXAMPLES"].split() if name in TITLES]
PRODUCT, LIST = "/products/1", "/products"
CHECKS = {}
new_prices = count(1000)


class OnCall:
    """An engineer with a shell, a browser and `psql`."""

    def __init__(self, service):
        self.service, self.database = service, service.database

    def run(self, command):
        """Run a command in a shell that has only the service's `REDIS_URL`, and return its output."""
        path = os.pathsep.join([os.environ["CARGO_OUT"], os.defpath])
        done = subprocess.run(
            ["sh", "-ec", f"{EXPORT}\n{command}"],
            env={"PATH": path, "REDIS_URL": self.service.redis.url},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def prices(self, path):
        """The first product's prices, as all the workers show them."""
        bodies = [response.json() for response in from_every_worker(self.service, path)]
        return {(body[0] if isinstance(body, list) else body)["price"] for body in bodies}

    def wait_for(self, price, *paths):
        eventually(lambda: all(self.prices(path) == {price} for path in paths))

    def outdate(self, *paths):
        """Cache a price, and change it where no service sees that. Returns the old and the new."""
        old = next(new_prices)
        self.service.request("PUT", PRODUCT, {"price": old})
        self.wait_for(old, *paths)
        return old, self.change_unseen()

    def change_unseen(self):
        price = next(new_prices)
        self.database.run(f"UPDATE products SET price = {price} WHERE id = 1")
        return price

    @contextmanager
    def table_locked(self):
        """No query of the products ends within this block."""
        psql = ["psql", "--no-psqlrc", "--quiet", "--no-align", "--tuples-only", self.database.url]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(psql, **pipes) as session:
            print("BEGIN; LOCK products; SELECT 'locked';", file=session.stdin, flush=True)
            assert session.stdout.readline() == "locked\n"
            yield


def checks(command):
    return lambda check: CHECKS.setdefault(command, check)


def rows_of(output):
    """Each line of the command's tables, as its cells."""
    return [re.split(r"  +", line.strip()) for line in output.splitlines()]


def assert_shown_in_runbook(head):
    assert head in rows_of(RUNBOOK)


@checks("herdgate inspect product:1")
def shows_the_entry(engineer, command):
    old, _ = engineer.outdate(PRODUCT)
    head, row = rows_of(engineer.run(command))
    assert_shown_in_runbook(head)
    entry = dict(zip(head, row, strict=True))
    assert (entry["NAME"], entry["STATE"], entry["FETCHING"]) == ("product", "fresh", "no")
    assert {"bulk:products", "row:products:1"} <= set(entry["TAGS"].split(", "))
    assert engineer.prices(PRODUCT) == {old}


@checks("herdgate delete product:1")
@checks("herdgate invalidate-tags row:products:1")
def ends_the_product_alone(engineer, command):
    old, new = engineer.outdate(PRODUCT, LIST)
    engineer.run(command)
    engineer.wait_for(new, PRODUCT)
    assert engineer.prices(LIST) == {old}


@checks("herdgate expire-tags table:products")
def has_the_list_refreshed_with_nobody_waiting(engineer, command):
    old, new = engineer.outdate(LIST)

    def is_refreshing():
        assert engineer.prices(LIST) == {old}
        return engineer.database.run("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1"

    with engineer.table_locked():
        engineer.run(command)
        eventually(is_refreshing)
    engineer.wait_for(new, LIST)


@checks("herdgate delete https://shop.example/products")
def ends_the_page_for_every_query(engineer, command):
    old, new = engineer.outdate(PRODUCT, LIST, f"{LIST}?page=2")
    engineer.run(command)
    engineer.wait_for(new, LIST, f"{LIST}?page=2")
    assert engineer.prices(PRODUCT) == {old}


@checks("herdgate top --once")
def shows_the_busy_name_and_key(engineer, command):
    with ThreadPoolExecutor(1) as terminal:

        def rows_under_load():
            output = terminal.submit(engineer.run, command)
            while not output.done():
                engineer.service.request("GET", PRODUCT)
            rows = rows_of(output.result())
            has_key = any(row[:2] == ["product:1", "product"] for row in rows)
            return has_key and [f"Processes: {WORKERS}"] in rows and rows

        rows = eventually(rows_under_load)
    assert any(row[0] == "product" and int(row[1]) > 0 for row in rows)
    for title in "NAME", "HOTTEST KEYS":
        assert_shown_in_runbook(next(row for row in rows if row[0] == title))


@checks("herdgate pause product --duration 15m")
def sends_one_name_to_the_database(engineer, command):
    old, new = engineer.outdate(PRODUCT, LIST)
    assert rows_of(engineer.run(command))[1][0] == "product"
    engineer.wait_for(new, PRODUCT)
    newer = engineer.change_unseen()
    assert (engineer.prices(PRODUCT), engineer.prices(LIST)) == ({newer}, {old})


@checks("herdgate pause")
def sends_every_call_to_the_database(engineer, command):
    _, new = engineer.outdate(PRODUCT, LIST)
    engineer.run(command)
    engineer.wait_for(new, PRODUCT, LIST)


@checks("herdgate resume")
def serves_the_older_entries_again(engineer, command):
    old, new = engineer.outdate(PRODUCT, LIST)
    engineer.run("herdgate pause product && herdgate pause")
    engineer.wait_for(new, PRODUCT, LIST)
    assert engineer.run(command) == "Nothing is paused.\n"
    engineer.wait_for(old, PRODUCT, LIST)


@checks("herdgate doctor")
def finds_redis_fit_but_without_a_limit(engineer, command):
    results = {check: result for check, result, _ in rows_of(engineer.run(command))}
    assert {results[check] for check in ("connection", "scripts", "pub/sub", "rights")} == {"ok"}
    assert results["eviction"] == "warning"


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in NAMES],
)
def engineer(request):
    with running(EXAMPLES / request.param / "serve", SETTINGS) as service:
        yield OnCall(service)


def test_every_command_has_a_check():
    assert sorted(COMMANDS) == sorted(CHECKS)


@pytest.mark.parametrize("command", CHECKS)
def test_a_command_does_what_the_runbook_says(engineer, command):
    engineer.run("herdgate resume")
    CHECKS[command](engineer, command)
