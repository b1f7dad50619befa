"""A test that uses `kind` runs in every agent, and one that uses `store` on every set-up."""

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
    def marked(name, default):
        mark = metafunc.definition.get_closest_marker(name)
        return mark.args if mark else default

    words = set(marked("kinds", ["blocking", "async"]))
    kinds = [kind for kind in _chosen_kinds(metafunc.config) if words & {kind, *kind.split("-")}]
    stores = marked("stores", ["memory", *SERVERS])
    if {"kind", "store"} <= set(metafunc.fixturenames):
        pairs = [(kind, store) for store in stores for kind in _kinds_on(store, kinds)]
        metafunc.parametrize(("kind", "store"), pairs)
    elif "kind" in metafunc.fixturenames:
        metafunc.parametrize("kind", kinds)
    elif "store" in metafunc.fixturenames:
        metafunc.parametrize("store", stores)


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


def _kinds_on(store, kinds):
    """Every language runs on every store; Sentinel and Cluster split its two modes between them."""
    if store not in ("sentinel", "cluster"):
        return kinds
    in_turn = kinds if store == "sentinel" else reversed(kinds)
    return {kind.split("-")[0]: kind for kind in in_turn}.values()
