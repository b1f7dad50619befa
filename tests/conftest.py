"""A test that uses `kind` runs in every agent, and one that uses `store` on every kind of server."""

from contextlib import ExitStack
from functools import cache as once

import pytest
from harness import KINDS, Cluster, Fleet, Proxy, SentinelGroup, Server

SERVERS = {"standalone": Server, "sentinel": SentinelGroup, "cluster": Cluster}


def pytest_addoption(parser):
    parser.addoption(
        "--languages",
        default="rust,python,node,c",
        help="the agents to use, for work on one binding",
    )


def pytest_generate_tests(metafunc):
    if "kind" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("kinds")
        kinds = _chosen_kinds(metafunc.config)
        metafunc.parametrize(
            "kind", [kind for kind in kinds if not only or set(kind.split("-")) & set(only.args)]
        )
    if "store" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("stores")
        metafunc.parametrize("store", only.args if only else ["memory", *SERVERS])


@pytest.fixture(scope="session")
def kinds(pytestconfig):
    return _chosen_kinds(pytestconfig)


@pytest.fixture(scope="session")
def shared_servers():
    """Servers by kind, started on first use. Tests keep apart by namespace, and break nothing."""
    with ExitStack() as stack:
        yield once(lambda store: stack.enter_context(SERVERS[store]()))


@pytest.fixture(scope="session")
def spare_agents():
    spares = []
    yield spares
    for agent in spares:
        agent.kill()


@pytest.fixture
def fleet(spare_agents):
    with Fleet(spare_agents) as fleet:
        yield fleet


@pytest.fixture
def servers(store, shared_servers):
    return None if store == "memory" else shared_servers(store)


@pytest.fixture
def url(servers):
    return servers and servers.url


@pytest.fixture
def open_cache(fleet, kind, url):
    return lambda **options: fleet.connect(kind, url, **options)


@pytest.fixture
def cache(open_cache):
    return open_cache()


@pytest.fixture
def peer_kind(kind, kinds):
    """A kind in another language."""
    return kinds[(kinds.index(kind) + 2) % len(kinds)]


@pytest.fixture
def peer(fleet, peer_kind, url):
    """Another process that shares `cache`'s namespace."""
    return fleet.connect(peer_kind, url)


@pytest.fixture
def everyone(fleet, kinds, url):
    """One process of each kind."""
    return [fleet.connect(kind, url) for kind in kinds]


@pytest.fixture
def own_server():
    """A server that the test may break."""
    with Server() as server:
        yield server


@pytest.fixture
def proxy(shared_servers):
    """A proxy to the shared standalone server."""
    with Proxy(shared_servers("standalone")) as proxy:
        yield proxy


def _chosen_kinds(config):
    languages = config.getoption("languages").split(",")
    return [kind for kind in KINDS if kind.split("-")[0] in languages]
