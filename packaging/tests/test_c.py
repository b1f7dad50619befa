"""The C archive, unpacked far from where it was made, with programs built against it."""

import os
import re
import shlex
import shutil
import sys

import pytest

from packages import (
    JOBS,
    LICENCES,
    VERSION,
    check_is_never_unloaded,
    check_needs_only_old_glibc,
    check_suits_old_glibc,
    files_in,
    package,
    run,
    sources,
    unpack,
)

ARCHIVE = f"herdgate-c-{VERSION}-*.tar.gz"
SONAME = f"libherdgate.so.{VERSION.split('.')[0]}"

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="about Linux's libraries")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    yield unpack(package(ARCHIVE), folder)
    shutil.rmtree(folder)


def check_link(program):
    """Whether a program needs the shared library is in its name."""
    if sys.platform == "linux":
        is_shared = f"[{SONAME}]" in run("readelf", "--dynamic", program)
        assert is_shared == (program.name == "shared")


def test_find_package(prefix, tmp_path, check_job):
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DWANTED={VERSION}", "-DCMAKE_BUILD_TYPE=None"]
    run("cmake", "-S", JOBS / "c", "-B", tmp_path, *settings)
    run("cmake", "--build", tmp_path, "--config", "Release")
    for program in (tmp_path / "shared", tmp_path / "static"):
        # Windows looks for a DLL on the PATH.
        check_job(str(program), PATH=f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}")
        check_link(program)


@pytest.mark.skipif(sys.platform == "win32", reason="Visual Studio does not use pkg-config")
@pytest.mark.parametrize(("name", "link"), [("herdgate", "shared"), ("herdgate-static", "static")])
def test_pkg_config(prefix, tmp_path, name, link):
    flags = run("pkg-config", "--cflags", "--libs", name, PKG_CONFIG_PATH=prefix / "lib/pkgconfig")
    program = tmp_path / link
    run("cc", JOBS / "c/version.c", *shlex.split(flags), f"-Wl,-rpath,{prefix}/lib", "-o", program)
    assert run(str(program)) == f"fetched {VERSION}\n"
    check_link(program)


def test_the_command_runs(prefix, check_command):
    check_command(shutil.which("herdgate", path=prefix / "bin"))
    assert "\nclap v" in (prefix / "share/doc/herdgate/LICENSE-THIRD-PARTY").read_text("utf-8")


@on_linux
def test_the_archive_holds_the_command_headers_libraries_and_licences():
    assert files_in(package(ARCHIVE)) == {
        "bin/herdgate",
        *(f"include/{name}" for name in sources("bindings/c/include")),
        *("lib/libherdgate.a", "lib/libherdgate.so"),
        *(f"lib/{SONAME}", f"lib/libherdgate.so.{VERSION}"),
        *("lib/pkgconfig/herdgate.pc", "lib/pkgconfig/herdgate-static.pc"),
        *(f"lib/cmake/herdgate/herdgateConfig{name}.cmake" for name in ("", "Version")),
        *(f"share/doc/herdgate/{name}" for name in {*LICENCES, "LICENSE-THIRD-PARTY"}),
    }


@on_linux
def test_the_shared_library_exports_exactly_what_the_header_declares(prefix):
    symbols = run("nm", "--dynamic", "--defined-only", prefix / "lib/libherdgate.so")
    header = (prefix / "include/herdgate.h").read_text()
    declared = re.findall(r"^\w[^(\n]*\b(herdgate_\w+)\(", header, re.MULTILINE)
    assert {line.split()[-1] for line in symbols.splitlines()} == set(declared)


@pytest.mark.release
def test_the_shared_library_runs_on_old_glibc_and_stays_loaded(prefix):
    check_suits_old_glibc(prefix / "lib/libherdgate.so")
    check_is_never_unloaded(prefix / "lib/libherdgate.so")


@pytest.mark.release
def test_the_command_runs_on_old_glibc(prefix):
    check_needs_only_old_glibc(prefix / "bin/herdgate")
