"""An example service under its production server."""

import http.client
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from harness import PATIENCE, ROOT, Postgres, Server, eventually
from harness.ports import HOST, reserve_port

EXAMPLES = ROOT / "examples"
WORKERS = 2
# Seconds. Importing a framework in every worker of a loaded machine is slow.
START_UP = 3 * PATIENCE


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes
    worker: int

    def json(self) -> Any:
        return json.loads(self.body)


@dataclass(frozen=True)
class Service:
    port: int
    process: subprocess.Popen[bytes]
    database: Postgres
    redis: Server

    def request(self, method: str, path: str, body: object = None) -> Response:
        """Ask on a new connection, which any worker may accept."""
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE)) as connection:
            if body is None:
                connection.request(method, path)
            else:
                headers = {"Content-Type": "application/json"}
                connection.request(method, path, json.dumps(body), headers)
            answer = connection.getresponse()
            return Response(answer.status, answer.read(), int(answer.headers["X-Worker"]))

    def stop(self) -> int:
        """Send SIGTERM, and return the exit status."""
        self.process.terminate()
        return self.process.wait(PATIENCE)


@contextmanager
def running(
    serve: Path,
    settings: dict[str, str],
    *,
    port: int | None = None,
    log: IO[str] | None = None,
) -> Iterator[Service]:
    """Start PostgreSQL, Redis and a `serve` script, and wait until all its workers answer."""
    with ExitStack() as stack:
        database = stack.enter_context(Postgres(EXAMPLES / "catalogue.sql"))
        redis = _start_redis(stack)
        port = port or reserve_port(stack)
        environment = {
            "WORKERS": str(WORKERS),
            **os.environ,
            "PYTHONPATH": "",
            **settings,
            "PORT": str(port),
            "DATABASE_URL": database.url,
            "REDIS_URL": redis.url,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        process = subprocess.Popen(
            serve, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        service = Service(port, process, database, redis)
        stack.callback(process.kill)
        stack.callback(service.stop)
        _wait_for_workers(service, int(environment["WORKERS"]))
        yield service


def _start_redis(stack: ExitStack) -> Server:
    """It inherits a mask that hides Ctrl-C from it, so that it outlasts the service."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        redis = Server()
        stack.enter_context(redis)
        return redis
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _wait_for_workers(service: Service, count: int) -> None:
    answered: set[int] = set()

    def all_have_answered() -> bool:
        assert service.process.poll() is None, "the service exited while starting"
        answered.update(service.request("GET", "/health").worker for _ in range(4 * count))
        return len(answered) >= count

    eventually(all_have_answered, within=START_UP, ignoring=OSError)
