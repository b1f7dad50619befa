"""The main npm package, and the package that holds one platform's addon.

The root's package.json builds from source, for an install from git. The released one is derived
from it, so that the checkout never depends on packages that are yet to be published.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from build import Build
from notices import write_notices
from platforms import PLATFORMS, Platform
from project import LICENCES, ROOT, run, version

ADDON = "herdgate.node"
LIBRARY = {
    "darwin": "libherdgate_node.dylib",
    "linux": "libherdgate_node.so",
    "win32": "herdgate_node.dll",
}
ONLY_FOR_THE_CHECKOUT = {"private", "scripts", "devDependencies"}
SHARED_WITH_ADDONS = {"version", "license", "engines", "repository", "homepage"}


def pack_npm(build: Build) -> None:
    manifest = {key: value for key, value in _root().items() if key not in ONLY_FOR_THE_CHECKOUT}
    manifest["optionalDependencies"] = {_addon_name(platform): version() for platform in PLATFORMS}
    with _package(manifest, build) as folder:
        shutil.copy(ROOT / "README.md", folder)
        tsc = ROOT / "node_modules/typescript/bin/tsc"
        run("node", tsc, "--project", "bindings/node", "--outDir", folder / "bindings/node/dist")


def pack_addon(build: Build) -> None:
    platform = build.platform
    manifest = {
        "name": _addon_name(platform),
        "description": f"The {platform.name} binary of herdgate. Install herdgate itself.",
        **{key: value for key, value in _root().items() if key in SHARED_WITH_ADDONS},
        "main": ADDON,
        "os": [platform.os],
        "cpu": [platform.cpu],
        **({"libc": [platform.libc]} if platform.libc else {}),
        "publishConfig": {"access": "public"},
    }
    # Unlike Python, Node does not bring Microsoft's C runtime along.
    rustflags = "-C target-feature=+crt-static" if platform.os == "win32" else None
    with _package(manifest, build) as folder:
        shutil.copy(
            build.library("herdgate-node", rustflags) / LIBRARY[platform.os], folder / ADDON
        )
        write_notices(["herdgate-node"], platform, folder)
        (folder / "README.md").write_text(f"{manifest['description']}\n")


def _root() -> dict[str, Any]:
    return dict(json.loads((ROOT / "package.json").read_bytes()))


def _addon_name(platform: Platform) -> str:
    return f"@herdgate/{platform.name}"


@contextmanager
def _package(manifest: dict[str, Any], build: Build) -> Iterator[Path]:
    """A folder to fill, which is then packed."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "package.json").write_text(json.dumps(manifest, indent=2) + "\n")
        for licence in LICENCES:
            shutil.copy(licence, folder)
        yield folder
        run("npm", "pack", folder, "--pack-destination", build.out, "--loglevel", "error")
