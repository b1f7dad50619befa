"""The wheel and the sdist."""

import sys

from build import Build
from notices import NOTICES, write_notices
from project import ROOT, run


def pack_wheel(build: Build) -> None:
    # maturin takes licences only from beside pyproject.toml.
    write_notices("herdgate-python", build.platform, ROOT)
    try:
        options = ["--locked", "--interpreter", sys.executable, *build.maturin_options()]
        run("maturin", "build", *options, "--out", build.out)
    finally:
        (ROOT / NOTICES).unlink()


def pack_sdist(build: Build) -> None:
    run("maturin", "sdist", "--out", build.out)
