"""The wheel, the sdist and the git URL, each installed into an empty environment."""

import shutil
import sys
import textwrap
import venv
from email import message_from_bytes
from pathlib import Path
from zipfile import ZipFile

import pytest

from packages import (
    GIT_URL,
    JOBS,
    LICENCES,
    VERSION,
    check_suits_old_glibc,
    files_in,
    package,
    run,
    sources,
)

WHEEL = f"herdgate-{VERSION}-cp310-abi3-*.whl"
SDIST = f"herdgate-{VERSION}.tar.gz"
INFO = f"herdgate-{VERSION}.dist-info"
MODULES = {f"herdgate/{name}" for name in sources("bindings/python/herdgate")}
AS_ON_WINDOWS = (
    "import os, runpy, sys; del os.fork, os.register_at_fork; runpy.run_path(sys.argv[1])"
)


def install(folder, *wanted, **variables):
    """Returns the Python of a new environment."""
    venv.create(folder, symlinks=sys.platform != "win32")
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--python", folder]
    run(*pip, "install", "--no-cache-dir", *wanted, cwd=folder, **variables)
    return str(folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python"))


def command_beside(python):
    return shutil.which("herdgate", path=Path(python).parent)


@pytest.fixture(scope="module")
def python(tmp_path_factory, without_rust):
    folder = tmp_path_factory.mktemp("wheel")
    return install(folder, "--no-index", package(WHEEL), PATH=without_rust)


def test_the_wheel_needs_no_rust(python, without_rust, check_job):
    check_job(python, JOBS / "job.py", PATH=without_rust)
    assert run(python, "-c", "import herdgate; print(herdgate.__version__)") == f"{VERSION}\n"


def test_the_wheel_has_the_command(python, without_rust, check_command):
    check_command(command_beside(python), PATH=without_rust)


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork to take away")
def test_the_wheel_works_without_fork(python, check_job):
    check_job(python, "-c", AS_ON_WINDOWS, JOBS / "job.py")


def test_python_can_end_a_daemon_thread_that_is_inside_the_native_module(python):
    program = """
        import threading, time, herdgate

        class Slow:
            def __reduce__(self):
                return Slow, (), 1

            def __setstate__(self, state):
                inside.set()
                while True:
                    time.sleep(0.0001)

        class Lingering:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)

        inside, time.lingering = threading.Event(), Lingering()
        read = herdgate.Cache().get_or_fetch
        threading.Thread(target=read, args=("key", Slow), daemon=True).start()
        assert inside.wait(60)
    """
    run(python, "-c", textwrap.dedent(program))


def test_the_wheel_holds_the_package_and_its_licences():
    with ZipFile(package(WHEEL)) as wheel:
        names = set(wheel.namelist())
        metadata = message_from_bytes(wheel.read(f"{INFO}/METADATA"))
        notices = wheel.read(f"{INFO}/licenses/LICENSE-THIRD-PARTY").decode()
    code = {name for name in names if not name.startswith(INFO)}
    assert code ^ MODULES in ({"herdgate/_native.abi3.so"}, {"herdgate/_native.pyd"})
    assert {f"{INFO}/licenses/{name}" for name in LICENCES} <= names
    assert metadata["License-Expression"] == "MIT OR Apache-2.0"
    assert metadata.get_payload().startswith("# herdgate")
    assert "\npyo3 v" in notices and "\nring v" in notices and "\nnapi v" not in notices
    assert "\nclap v" in notices


def test_the_sdist_holds_only_what_its_build_needs():
    assert files_in(package(SDIST)) == {
        *("Cargo.lock", "Cargo.toml", "PKG-INFO", "README.md", "pyproject.toml", *LICENCES),
        *(f"core/{name}" for name in {*sources("core"), "rust.md"}),
        *(f"cli/{name}" for name in sources("cli")),
        *(f"bindings/python/src/{name}" for name in sources("bindings/python/src")),
        *(f"bindings/python/{name}" for name in {*MODULES, "Cargo.toml"}),
    }


@pytest.mark.release
def test_the_wheel_is_manylinux2014(tmp_path):
    assert "manylinux_2_17" in package(WHEEL).name
    with ZipFile(package(WHEEL)) as wheel:
        check_suits_old_glibc(wheel.extract("herdgate/_native.abi3.so", tmp_path))


@pytest.mark.release
def test_the_sdist_builds(tmp_path, target, check_job, check_command):
    python = install(tmp_path, package(SDIST), CARGO_TARGET_DIR=target)
    check_job(python, JOBS / "job.py")
    check_command(command_beside(python))


@pytest.mark.release
def test_the_git_url_builds_and_takes_an_extra(tmp_path, target, check_job):
    python = install(tmp_path, GIT_URL, "herdgate[django]", CARGO_TARGET_DIR=target)
    check_job(python, JOBS / "job.py")
    run(python, "-c", "import herdgate.django")
