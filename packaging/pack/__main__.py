"""Builds herdgate's packages, for `make dist` and for the release workflow."""

import argparse
import os
import sysconfig
from pathlib import Path

from build import Build
from c import pack_c
from crate import pack_crate
from node import pack_addon, pack_npm
from platforms import PLATFORMS
from project import ROOT, run
from python import pack_sdist, pack_wheel

PACKAGES = {
    "wheel": pack_wheel,
    "sdist": pack_sdist,
    "npm": pack_npm,
    "addon": pack_addon,
    "c": pack_c,
    "crate": pack_crate,
}


def main() -> None:
    platforms = {platform.rust_target: platform for platform in PLATFORMS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PACKAGES, default=list(PACKAGES))
    parser.add_argument("--target", choices=platforms, help="by default, this machine's")
    parser.add_argument("--profile", choices=["release", "debug"], default="release")
    parser.add_argument("--out", type=Path, default=ROOT / "dist")
    given = parser.parse_args()

    target = given.target or run("rustc", "--print", "host-tuple").strip()
    if target not in platforms:
        parser.error(f"{target} gets no binaries: add it to platforms.py, or install from git")
    # maturin and zig are in this Python's environment, which need not be activated.
    os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]

    build = Build(platforms[target], given.profile == "release", given.out.resolve())
    build.out.mkdir(parents=True, exist_ok=True)
    for name in given.only:
        print(f"Packing {name} into {build.out}", flush=True)
        PACKAGES[name](build)


main()
