"""The crate."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from build import Build
from project import run, version


def pack_crate(build: Build) -> None:
    # The tests compile it from the archive, so cargo need not.
    options = ["--locked", "--quiet", "--no-verify", "--allow-dirty"]
    with TemporaryDirectory() as folder:
        run("cargo", "package", "--package", "herdgate", *options, "--target-dir", folder)
        shutil.copy(Path(folder, "package", f"herdgate-{version()}.crate"), build.out)
