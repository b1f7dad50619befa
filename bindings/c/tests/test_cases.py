"""Runs each CASE of the C and C++ test programs in a process of its own."""

import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import PATIENCE, Proxy, Server, eventually

PROGRAMS = {"fork.c": "fork_cases", "wrapper.cpp": "cpp_cases"}
CASES = {
    case: PROGRAMS.get(source.name, "c_cases")
    for source in sorted(Path(__file__).parent.glob("*.c*"))
    for case in re.findall(r"^CASE\((\w+)\)", source.read_text(), re.MULTILINE)
}


@pytest.fixture(scope="module")
def server():
    with Server() as server:
        yield server


@contextmanager
def running(case, url):
    """Run a case to its end. The function yielded holds it at a point where it calls `reach`."""
    process = subprocess.Popen(
        [Path(os.environ["C_STAGE"], CASES[case]), case],
        env=os.environ | {"REDIS_URL": url},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    @contextmanager
    def stopped_at(point):
        assert process.stdout.readline() == f"{point}\n"
        yield
        print(file=process.stdin, flush=True)

    with process:
        try:
            yield stopped_at
            output, _ = process.communicate(timeout=2 * PATIENCE)
        finally:
            process.kill()
    assert (process.returncode, output) == (0, ""), output


@pytest.mark.parametrize("case", [case for case in CASES if not case.startswith("driven_")])
def test_case(case, server):
    with running(case, server.url):
        pass


def test_a_cancelled_lease_request_leaves_no_lease():
    case = "driven_cancellation_with_the_lease_request_on_the_wire"
    with Server() as server, Proxy(server) as proxy, running(case, proxy.url) as stopped_at:
        with stopped_at("connected"):
            before = set(server.client.keys())
            proxy.hold("replies")
        with stopped_at("asked"):
            (leased,) = eventually(lambda: set(server.client.keys()) - before)
            # From here on, only a release can end the lease.
            server.client.persist(leased)
        with stopped_at("cancelled"):
            proxy.heal()
            eventually(lambda: not server.client.exists(leased))


@pytest.mark.parametrize("transport", ["tcp", "unix"])
def test_a_host_with_default_signals_survives_losing_redis(transport):
    with Server() as server:
        url = server.url if transport == "tcp" else f"unix://{server.socket_path}"
        with running("driven_loss_of_redis_in_mid_write", url) as stopped_at:
            with stopped_at("connected"):
                server.pause()
            with stopped_at("writing"):
                server.kill()
