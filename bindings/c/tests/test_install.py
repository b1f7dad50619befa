"""Installs the library, then builds and runs programs against it outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
VERSION = re.search(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[1]
SONAME = f"libherdgate.so.{VERSION.split('.')[0]}"


def run(*command, cwd=None, **environment):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed as a packager would: under DESTDIR, then moved to its prefix."""
    folder = tmp_path_factory.mktemp("install")
    prefix, stage = folder / "prefix", folder / "stage"
    profile = f"INSTALL_PROFILE={os.environ['PROFILE']}"
    run("make", "install", f"PREFIX={prefix}", f"DESTDIR={stage}", profile, cwd=ROOT)
    Path(f"{stage}{prefix}").rename(prefix)
    yield prefix
    shutil.rmtree(folder)


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(HERE / "consumer", tmp_path / "consumer")


def check(program, *, shared, **environment):
    assert run(program, **environment) == f"fetched {VERSION}\n"
    assert (f"[{SONAME}]" in run("readelf", "--dynamic", program)) == shared


@pytest.mark.parametrize("package", ["herdgate", "herdgate-static"])
def test_pkg_config(prefix, project, package):
    search = str(prefix / "lib/pkgconfig")
    flags = run("pkg-config", "--cflags", "--libs", package, PKG_CONFIG_PATH=search)
    run("cc", "main.c", *shlex.split(flags), "-o", "main", cwd=project)
    check(project / "main", shared=package == "herdgate", LD_LIBRARY_PATH=str(prefix / "lib"))


def test_find_package(prefix, project):
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DWANTED={VERSION}"]
    run("cmake", "-B", "out", *settings, cwd=project)
    run("cmake", "--build", "out", cwd=project)
    check(project / "out/shared", shared=True)
    check(project / "out/static", shared=False)


def test_the_shared_library_exports_exactly_what_the_header_declares(prefix):
    symbols = run("nm", "--dynamic", "--defined-only", prefix / "lib/libherdgate.so")
    header = (prefix / "include/herdgate.h").read_text()
    declared = re.findall(r"^\w[^(\n]*\b(herdgate_\w+)\(", header, re.MULTILINE)
    assert {line.split()[-1] for line in symbols.splitlines()} == set(declared)
