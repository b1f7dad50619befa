"""A real primary and its replica, watched by three sentinels."""

from contextlib import AbstractContextManager, ExitStack

from harness.ports import HOST
from harness.server import Server
from harness.waiting import eventually

SERVICE = "main"


class SentinelGroup(AbstractContextManager):
    """The sentinels notice no failure until `fail_over`."""

    def __init__(self, *config, tls=None):
        self._config = config
        self._tls = tls

    def __enter__(self):
        with ExitStack() as stack:
            primary = stack.enter_context(Server(*self._config, tls=self._tls))
            follow = f"replicaof {HOST} {primary.port}"
            replica = stack.enter_context(Server(follow, *self._config, tls=self._tls))
            self.servers = [primary, replica]
            eventually(replica.is_synced_replica)
            self.sentinels = [stack.enter_context(self._sentinel()) for _ in range(3)]
            self._stack = stack.pop_all()
        path = ",".join(sentinel.address for sentinel in self.sentinels) + f"/{SERVICE}/0"
        self.url = (
            f"rediss+sentinel://{path}?{self._tls.query()}"
            if self._tls
            else f"redis+sentinel://{path}"
        )
        return self

    def __exit__(self, *_):
        self._stack.close()

    def primary(self):
        """The server that the last sentinel names as the primary."""
        port = self._describe(self.sentinels[-1])[b"port"]
        return next(server for server in self.servers if server.port == int(port))

    def primary_of(self, _key):
        return self.primary()

    def wait_for_quorum(self):
        """Return once the sentinels know each other and the replica, and so can fail over."""

        def is_ready(sentinel):
            known = self._describe(sentinel)
            return known[b"num-other-sentinels"] == b"2" and known[b"num-slaves"] == b"1"

        eventually(lambda: all(map(is_ready, self.sentinels)))

    def fail_over(self):
        """Have the sentinels notice that the primary is dead, and return once it is replaced."""
        dead = self.primary()
        for sentinel in self.sentinels:
            sentinel.run("SENTINEL", "SET", SERVICE, "down-after-milliseconds", 1500)
        eventually(lambda: self.primary() is not dead)

    def announce(self, primary):
        """Make the sentinels name a server that was promoted by hand."""
        for sentinel in self.sentinels:
            sentinel.run("SENTINEL", "REMOVE", SERVICE)
        for sentinel in self.sentinels:
            sentinel.run("SENTINEL", "MONITOR", SERVICE, HOST, primary.port, 2)

    def _sentinel(self):
        return Server(
            f"sentinel monitor {SERVICE} {HOST} {self.servers[0].port} 2",
            f"sentinel down-after-milliseconds {SERVICE} 3600000",
            # A split vote is tried again after twice this time.
            f"sentinel failover-timeout {SERVICE} 2000",
            tls=self._tls,
            sentinel=True,
        )

    @staticmethod
    def _describe(sentinel):
        fields = sentinel.run("SENTINEL", "MASTER", SERVICE)
        return dict(zip(fields[::2], fields[1::2], strict=True))
