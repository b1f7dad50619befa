import json
import os
import shutil
from pathlib import Path

import pytest

from packages import VERSION, attempt, run


def pytest_addoption(parser):
    parser.addoption("--without-redis", action="store_true", help="run the job on memory alone")


@pytest.fixture
def check_job(request):
    """Runs a program of `jobs/`. It fetches once, and a second process finds that in Redis."""
    if request.config.getoption("--without-redis"):
        yield _check_first_run
        return

    # The harness needs Unix.
    from harness import Server

    def check(*command, **options):
        server.run("FLUSHALL")
        _check_first_run(*command, REDIS_URL=server.url, **options)
        assert run(*command, REDIS_URL=server.url, **options) == "served 8, fetched 0\n"

    with Server() as server:
        yield check


def _check_first_run(*command, **options):
    assert run(*command, **options) == "served 8, fetched 1\n"


@pytest.fixture
def check_command(request):
    """Runs a package's `herdgate` command, for its output and its exit codes."""

    def check(command, **options):
        assert run(command, "--version", **options) == f"herdgate {VERSION}\n"
        assert attempt(command, "no-such-command", **options).returncode == 2
        if request.config.getoption("--without-redis"):
            return

        from harness import Server

        with Server() as server:
            options |= {"HERDGATE_REDIS": server.url, "HERDGATE_NAMESPACE": "shop"}
            [pause] = json.loads(run(command, "pause", "café", "--json", **options))
            assert pause["name"] == "café"
            assert attempt(command, "inspect", "absent", **options).returncode == 1

    return check


@pytest.fixture(scope="session")
def without_rust(tmp_path_factory):
    """The PATH, less Rust. Programs that share a folder with it are reached through links."""
    folders = []
    for folder in os.get_exec_path():
        if shutil.which("cargo", path=folder) or shutil.which("rustc", path=folder):
            links = tmp_path_factory.mktemp("bin")
            for program in Path(folder).iterdir():
                if not program.name.startswith(("cargo", "rust")):
                    (links / program.name).symlink_to(program)
            folder = str(links)
        folders.append(folder)
    return os.pathsep.join(folders)


@pytest.fixture(scope="session")
def target(tmp_path_factory):
    """Cargo's folder for the builds from source, which share their dependencies through it."""
    folder = tmp_path_factory.mktemp("target")
    yield folder
    shutil.rmtree(folder)
