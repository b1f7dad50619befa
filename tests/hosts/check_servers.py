"""Real servers and pools whose parent used the cache: one fetch, seen by all, and a clean exit."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest

from harness import PATIENCE, eventually
from harness.ports import HOST
from herdgate import Cache

WORKERS = 3
HERE = Path(__file__).parent


@pytest.fixture
def environment(tmp_path, settings):
    return os.environ | {
        "PYTHONPATH": str(HERE),
        "SHOP_FOLDER": str(tmp_path),
        "SHOP_CACHE": json.dumps(settings),
    }


@pytest.fixture
def check(tmp_path, settings):
    """Takes a function that has every worker read the price, and returns what they read."""

    def check(visit_all):
        (tmp_path / "price").write_text("old")
        assert visit_all("first") == ["old"] * WORKERS
        assert (tmp_path / "fetches").read_text() == "x"

        (tmp_path / "price").write_text("new")
        with Cache(**settings) as cache:
            assert cache.delete("price") is True
        meetings = (f"again{number}" for number in range(sys.maxsize))
        eventually(lambda: visit_all(next(meetings)) == ["new"] * WORKERS)
        assert (tmp_path / "fetches").read_text() == "xx"

    return check


@contextmanager
def running(arguments, environment, **options):
    """A Python program that must end on SIGTERM with status 0, and in silence."""
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, **options) as process:
        try:
            yield
        finally:
            process.terminate()
            _, noise = process.communicate(timeout=6 * PATIENCE)
            assert (process.returncode, noise.decode()) == (0, "")


@pytest.mark.parametrize("worker", ["sync", "gevent"])
def test_gunicorn_with_a_preloaded_application(check, environment, worker):
    def visit(meeting):
        with closing(HTTPConnection(*listener.getsockname(), timeout=5 * PATIENCE)) as connection:
            connection.request("GET", f"/{meeting}/{WORKERS}")
            return connection.getresponse().read().decode()

    with socket.create_server((HOST, 0)) as listener, ThreadPoolExecutor(WORKERS) as clients:
        arguments = f"""-m gunicorn shop:wsgi --preload --bind=fd://{listener.fileno()} --timeout=0
            --workers={WORKERS} --worker-class={worker} --worker-connections=1
            --no-control-socket --log-level=warning"""
        with running(arguments.split(), environment, pass_fds=[listener.fileno()]):
            check(lambda meeting: list(clients.map(visit, [meeting] * WORKERS)))


def test_a_celery_worker_that_replaces_its_children_after_each_task(check, environment):
    def visit_all(meeting):
        client = f"""if True:
            from shop_tasks import visit
            results = [visit.delay("{meeting}", {WORKERS}) for _ in range({WORKERS})]
            print(*(result.get(timeout={5 * PATIENCE}) for result in results))"""
        return printed(["-c", client], environment)

    # The warning is about running as root, as containers do.
    arguments = f"""-Wignore:::celery.platforms -m celery --app=shop_tasks --quiet worker
        --concurrency={WORKERS} --max-tasks-per-child=1 --loglevel=error
        --without-mingle --without-gossip --without-heartbeat"""
    with running(arguments.split(), environment):
        check(visit_all)


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_multiprocessing_pool(check, environment, method):
    def visit_all(meeting):
        program = f"""if True:
            import multiprocessing, shop
            pool = multiprocessing.get_context("{method}").Pool({WORKERS})
            print(*pool.starmap(shop.visit, [("{meeting}", {WORKERS})] * {WORKERS}, chunksize=1))
            pool.close(), pool.join()"""
        # From 3.12 on, Python warns of any fork in a process that has threads.
        return printed(["-Wignore::DeprecationWarning", "-c", program], environment)

    check(visit_all)


def test_node_worker_threads(check, environment):
    check(lambda _: printed([HERE / "shop.cjs", str(WORKERS)], environment, program="node"))


def printed(arguments, environment, program=sys.executable):
    """The words that a program prints. It must end with status 0, and write nothing to stderr."""
    ended = subprocess.run(
        [program, *arguments], env=environment, capture_output=True, text=True, timeout=6 * PATIENCE
    )
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout.split()
