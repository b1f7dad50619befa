"""The checkout that is being packed."""

import shutil
import subprocess
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LICENCES = [ROOT / "LICENSE-APACHE", ROOT / "LICENSE-MIT"]


def run(program: str, *arguments: str | Path, environment: dict[str, str] | None = None) -> str:
    """Run a program in the checkout, and return what it printed."""
    # `which` also finds Windows' npm.cmd.
    found = shutil.which(program)
    if found is None:
        raise SystemExit(f"{program} is not on the PATH: see docs/packages.md for what is needed")
    done = subprocess.run(
        [found, *arguments], cwd=ROOT, env=environment, stdout=subprocess.PIPE, encoding="utf-8"
    )
    if done.returncode:
        raise SystemExit(f"{done.stdout}{program} failed with status {done.returncode}")
    return done.stdout


@cache
def version() -> str:
    return run("cargo", "pkgid", "--package", "herdgate").strip().rpartition("@")[2]
