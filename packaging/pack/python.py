"""The wheel and the sdist."""

from build import Build
from notices import NOTICES, write_notices
from project import ROOT, run


def pack_wheel(build: Build) -> None:
    # maturin takes licences only from beside pyproject.toml.
    write_notices(["herdgate-python"], build.platform, ROOT)
    try:
        run("maturin", "build", "--locked", "--out", build.out, *build.maturin_options())
    finally:
        (ROOT / NOTICES).unlink()


def pack_sdist(build: Build) -> None:
    run("maturin", "sdist", "--out", build.out)
