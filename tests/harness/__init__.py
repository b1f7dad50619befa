"""Real servers, a loopback proxy and agent processes, for tests, demos and benchmarks.

Put `tests` on PYTHONPATH and install `tests/requirements.txt`. Whatever starts a process or a
thread is a context manager, and ends it on exit.
"""

from harness.certificates import Certificates
from harness.cluster import Cluster
from harness.proxy import Proxy
from harness.sentinel import SentinelGroup
from harness.server import Server
from harness.waiting import PATIENCE, eventually

__all__ = [
    "PATIENCE",
    "Certificates",
    "Cluster",
    "Proxy",
    "SentinelGroup",
    "Server",
    "eventually",
]
