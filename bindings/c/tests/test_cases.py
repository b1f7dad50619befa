"""Runs each CASE of the C and C++ test programs in a process of its own."""

import os
import re
import select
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
def running(case, url, logs=""):
    """Run a case to its end. The function yielded holds it at a point where it calls `reach`.

    `logs` is a pattern for all that it writes to stderr.
    """
    process = subprocess.Popen(
        [Path(os.environ["C_STAGE"], CASES[case]), case],
        env=os.environ | {"REDIS_URL": url},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )

    @contextmanager
    def stopped_at(point):
        assert select.select([process.stdout], [], [], 2 * PATIENCE)[0], f"it never reached {point}"
        assert process.stdout.readline() == f"{point}\n"
        yield
        print(file=process.stdin, flush=True)

    with process:
        try:
            yield stopped_at
            output, errors = process.communicate(timeout=2 * PATIENCE)
        finally:
            process.kill()
    assert (process.returncode, output) == (0, ""), errors
    assert re.fullmatch(logs, errors), errors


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
        # It has no logger.
        logs = r"(herdgate: .*\n)*herdgate: .* never reached Redis .*\n(herdgate: .*\n)*"
        with running("driven_loss_of_redis_in_mid_write", url, logs) as stopped_at:
            with stopped_at("connected"):
                server.pause()
            with stopped_at("writing"):
                server.kill()


@pytest.mark.parametrize(
    ("standard", "statement", "advice"),
    [
        (14, "", "needs C++17"),
        (17, 'cache.get_or_fetch("a", [] { return 42; });', "serialise the result"),
        (17, 'cache.get_or_fetch("a", [](int) { return ""; });', "capture the rest"),
        (17, 'cache.get("a").view();', "Keep the entry in a variable"),
    ],
)
def test_a_mistake_in_cpp_does_not_compile_and_names_its_fix(standard, statement, advice):
    compiler = [os.environ.get("CXX", "g++"), f"-std=c++{standard}", "-fsyntax-only", "-xc++", "-"]
    result = subprocess.run(
        [*compiler, "-I", Path(os.environ["C_STAGE"], "include")],
        input=f"#include <herdgate.hpp>\nvoid use(herdgate::Cache &cache) {{ {statement} }}",
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode != 0
    assert advice in result.stderr
