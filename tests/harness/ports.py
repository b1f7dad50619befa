"""Free loopback ports."""

import socket
from contextlib import ExitStack

HOST = "127.0.0.1"
# Redis 6.2 always puts the cluster bus this far above the client port.
CLUSTER_BUS_OFFSET = 10_000


def reserve_port(resources):
    """Hold a port, and its cluster bus port, for as long as `resources` is open.

    A bound socket that does not listen lets the server bind too, and keeps the kernel from giving
    the port to anyone else while the server is down.
    """
    while True:
        with ExitStack() as attempt:
            port = _bind(attempt, 0)
            try:
                _bind(attempt, port + CLUSTER_BUS_OFFSET)
            except (OSError, OverflowError):
                continue
            resources.push(attempt.pop_all())
            return port


def _bind(resources, port):
    holder = resources.enter_context(socket.socket())
    holder.bind((HOST, port))
    # Only after the bind, which must fail if someone else holds the port in the same way.
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return holder.getsockname()[1]
