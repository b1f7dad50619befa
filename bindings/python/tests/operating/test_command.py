"""The `herdgate` command that the wheel installs. Its behaviour is tested with its crate."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import PATIENCE, eventually

SCRIPT = Path(sys.executable).with_name("herdgate")


@pytest.fixture
def flags(server, namespace):
    return ["--redis", server.url, "--namespace", namespace, "--json"]


@pytest.mark.parametrize("program", [[SCRIPT], [sys.executable, "-m", "herdgate"]])
def test_it_sees_and_steers_a_cache(program, flags, connect):
    def herdgate(*arguments):
        command = [*program, *flags, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)

    cache = connect()
    cache.get_or_fetch("clé", lambda: "old", name="rates")
    found = herdgate("inspect", "clé")
    assert found.returncode == 0 and json.loads(found.stdout)[0]["name"] == "rates"
    assert herdgate("delete", "clé").returncode == 0
    eventually(lambda: cache.get("clé") is None)
    assert [herdgate("inspect", "none").returncode, herdgate("unknown").returncode] == [1, 2]


def test_ctrl_c_ends_top_without_a_traceback(flags):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([SCRIPT, *flags, "top"], **pipes) as top:
        try:
            assert "processes" in json.loads(top.stdout.readline())
            top.send_signal(signal.SIGINT)
            assert top.wait(PATIENCE) == -signal.SIGINT
            assert top.stderr.read() == b""
        finally:
            top.kill()
