"""Real servers, a loopback proxy and agent processes, for tests, demos and benchmarks.

Put `tests` on PYTHONPATH and install `tests/requirements.txt`. Whatever starts a process or a
thread is a context manager, and ends it on exit.
"""

from harness.agent import KINDS, Agent, answering, build, failing
from harness.calls import AgentError
from harness.certificates import Certificates
from harness.cluster import Cluster
from harness.fleet import Fleet
from harness.invalidations import INVALIDATIONS, KEY_INVALIDATIONS, SOFT_INVALIDATIONS
from harness.lines import MISS, UNDEFINED
from harness.load import Load
from harness.postgres import Postgres
from harness.process import ROOT
from harness.proxy import Proxy
from harness.sentinel import SentinelGroup
from harness.server import Server
from harness.stand_ins import ShardingProxy
from harness.waiting import PATIENCE, eventually

__all__ = [
    "INVALIDATIONS",
    "KEY_INVALIDATIONS",
    "KINDS",
    "MISS",
    "PATIENCE",
    "ROOT",
    "SOFT_INVALIDATIONS",
    "UNDEFINED",
    "Agent",
    "AgentError",
    "Certificates",
    "Cluster",
    "Fleet",
    "Load",
    "Postgres",
    "Proxy",
    "SentinelGroup",
    "Server",
    "ShardingProxy",
    "answering",
    "build",
    "eventually",
    "failing",
]
