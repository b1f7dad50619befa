import uuid

import pytest

from harness import PATIENCE, Server


@pytest.fixture(scope="session")
def server():
    with Server() as server:
        yield server


@pytest.fixture
def settings(server):
    """A cache's options, for a namespace of the test's own."""
    return {"redis": server.url, "namespace": uuid.uuid4().hex, "redis_timeout": f"{PATIENCE}s"}
