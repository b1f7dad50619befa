"""The packages under test, which are in the folder that DIST names."""

import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from platforms import GLIBC
from project import ROOT

DIST = ROOT / os.environ.get("DIST", "dist")
JOBS = Path(__file__).parent / "jobs"
VERSION = re.search(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[1]
GIT_URL = f"git+{ROOT.as_uri()}"
LICENCES = {"LICENSE-APACHE", "LICENSE-MIT"}


def package(pattern):
    [path] = DIST.glob(pattern)
    return path


def files_in(archive):
    """The paths of an archive's files, below its one top folder."""
    with tarfile.open(archive) as opened:
        return {member.name.split("/", 1)[1] for member in opened if not member.isdir()}


def unpack(archive, folder):
    with tarfile.open(archive) as opened:
        opened.extraction_filter = getattr(tarfile, "data_filter", None)
        opened.extractall(folder)
        return folder / opened.getnames()[0].split("/")[0]


def sources(folder):
    """The paths of the files under a folder of the checkout, less those that git ignores."""
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT / folder)
    return {name for name in listed.splitlines() if (ROOT / folder / name).exists()}


def attempt(program, *arguments, cwd=None, **variables):
    # Nothing of the checkout's may leak in, and a user has no Redis unless the test gives one.
    hidden = {"CARGO_TARGET_DIR", "NODE_PATH", "PYTHONPATH", "REDIS_URL"}
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    environment |= {name: str(value) for name, value in variables.items()}
    command = [shutil.which(program, path=environment["PATH"]) or program, *arguments]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def run(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_suits_old_glibc(library):
    assert re.search(r" U _Unwind_GetIPInfo@GCC", run("nm", "--dynamic", library)), "own unwinder"
    check_needs_only_old_glibc(library)


def check_needs_only_old_glibc(binary):
    needed = re.findall(r"Name: GLIBC_([\d.]+)", run("readelf", "--version-info", binary))
    assert max(_numbers(version) for version in needed) <= _numbers(GLIBC)


def check_is_never_unloaded(library):
    assert "NODELETE" in run("readelf", "--dynamic", library)


def _numbers(version):
    return [int(number) for number in version.split(".")]
