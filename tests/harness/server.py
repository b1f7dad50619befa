"""One real server process on a free loopback port. REDIS_SERVER picks the binary."""

import os
import signal
import subprocess
import tempfile
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from harness.ports import HOST, reserve_port
from harness.waiting import PATIENCE, eventually


class Server(AbstractContextManager):
    """A server that keeps nothing on disk. `config` holds extra lines of redis.conf.

    `client` is a redis-py client with all rights. With `tls`, a `Certificates`, the port speaks
    only TLS and asks for a client certificate.
    """

    def __init__(self, *config, tls=None, sentinel=False):
        self._resources = ExitStack()
        self._folder = Path(self._resources.enter_context(tempfile.TemporaryDirectory()))
        self._arguments = ["--sentinel"] if sentinel else []
        self._process = None
        self.port = reserve_port(self._resources)
        self.address = f"{HOST}:{self.port}"
        self.url = f"rediss://{self.address}?{tls.query()}" if tls else f"redis://{self.address}"
        self.socket_path = self._folder / "redis.sock"
        self.client = redis.Redis(
            unix_socket_path=str(self.socket_path),
            socket_timeout=PATIENCE,
            retry=Retry(NoBackoff(), 0),
            protocol=2,
        )
        lines = [
            f"bind {HOST}",
            f"unixsocket {self.socket_path}",
            *(_tls_config(tls, self.port) if tls else [f"port {self.port}"]),
            *([] if sentinel else ['save ""', "repl-diskless-sync-delay 0"]),
            *config,
        ]
        (self._folder / "redis.conf").write_text("\n".join(lines) + "\n")

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def start(self):
        """Start, or start again after `kill`: empty, and on the same port."""
        log = self._folder / "redis.log"
        with log.open("w") as output:
            self._process = subprocess.Popen(
                [os.environ.get("REDIS_SERVER", "redis-server"), "redis.conf", *self._arguments],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

        def answers():
            assert self._process.poll() is None, f"the server exited:\n{log.read_text()}"
            return self.client.ping()

        eventually(answers, ignoring=redis.ConnectionError)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()
        self.client.connection_pool.disconnect()

    def pause(self):
        """Stop the process, leaving its sockets open."""
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)

    def close(self):
        self.kill()
        self._resources.close()

    def run(self, *command):
        return self.client.execute_command(*command)

    def add_user(self, name, password, rules):
        self.run("ACL", "SETUSER", name, "on", f">{password}", *rules)

    def calls(self):
        """How often each command has run, those inside scripts included."""
        stats = self.client.info("commandstats")
        return {name.removeprefix("cmdstat_"): stat["calls"] for name, stat in stats.items()}

    def is_primary(self):
        return self.client.info("replication")["role"] == "master"

    def is_synced_replica(self):
        return self.client.info("replication").get("master_link_status") == "up"

    def wait_for_replica(self):
        """Return once a replica has everything that was written to this server."""
        written = self.client.info("replication")["master_repl_offset"]

        def caught_up():
            replica = self.client.info("replication").get("slave0", {})
            return replica.get("state") == "online" and replica["offset"] >= written

        eventually(caught_up)

    def primary_of(self, _key):
        """The server that holds a Redis key; groups of servers answer the same question."""
        return self


def _tls_config(tls, port):
    return [
        "port 0",
        f"tls-port {port}",
        f"tls-cert-file {tls.server}",
        f"tls-key-file {tls.server_key}",
        f"tls-ca-cert-file {tls.authority}",
        "tls-replication yes",
    ]
