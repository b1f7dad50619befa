import subprocess
import sys
import textwrap
import uuid
from contextlib import ExitStack

import pytest

from harness import PATIENCE, Server
from herdgate import Cache


@pytest.fixture(scope="session")
def server():
    with Server() as server:
        yield server


@pytest.fixture
def namespace():
    return uuid.uuid4().hex


@pytest.fixture
def connect(server, namespace):
    """Makes caches that share one namespace, as the processes of a fleet do."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            Cache(redis=server.url, namespace=namespace, redis_timeout=PATIENCE, **options)
        )


@pytest.fixture
def cache():
    with Cache() as cache:
        yield cache


@pytest.fixture
def strict():
    """A cache in memory, under the codec rules of Redis."""
    with Cache(redis="memory://", namespace="test") as cache:
        yield cache


@pytest.fixture
def script(tmp_path, server, namespace):
    """Runs a program that must succeed in silence, and returns what it printed."""

    def run(source, *arguments):
        path = tmp_path / "program.py"
        settings = {"redis": server.url, "namespace": namespace, "redis_timeout": PATIENCE}
        path.write_text(f"REDIS = {settings!r}\n{textwrap.dedent(source)}")
        ended = subprocess.run(
            [sys.executable, path, *arguments], capture_output=True, text=True, timeout=5 * PATIENCE
        )
        assert (ended.returncode, ended.stderr) == (0, "")
        return ended.stdout.strip()

    return run
