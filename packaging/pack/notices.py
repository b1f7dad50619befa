"""The licences of the crates that are linked into a binary."""

import json
import re
from collections import defaultdict
from pathlib import Path

from platforms import Platform
from project import run

NOTICES = "LICENSE-THIRD-PARTY"
LICENCE_FILE = re.compile(r"(licen[cs]e|copying|copyright|notice)(?!.*\.rs$)", re.IGNORECASE)


def write_notices(crates: list[str], platform: Platform, folder: Path) -> None:
    target = platform.rust_target
    packages = [f"--package={crate}" for crate in crates]
    tree = ["tree", "--locked", *packages, "--target", target, "--prefix", "none"]
    lines = run("cargo", *tree, "--edges", "normal,no-proc-macro").splitlines()
    linked = {" ".join(line.split()[:2]) for line in lines}
    metadata = ["metadata", "--locked", "--format-version", "1", "--filter-platform", target]

    listing = ["herdgate's binaries include Rust's standard library (MIT OR Apache-2.0) and:", ""]
    users_of_text = defaultdict(list)
    for package in json.loads(run("cargo", *metadata))["packages"]:
        name = f"{package['name']} v{package['version']}"
        if name not in linked or package["source"] is None:
            continue
        facts = [package["license"], *package["authors"], package["repository"]]
        listing.append(f"{name}: {', '.join(filter(None, facts))}")
        # Subfolders too, for the C code that a crate brings along.
        for path in sorted(Path(package["manifest_path"]).parent.rglob("*")):
            if LICENCE_FILE.match(path.name) and path.is_file():
                users_of_text[path.read_text("utf-8", "replace").strip()].append(name)

    texts = [f"==== {', '.join(users)}\n\n{text}" for text, users in users_of_text.items()]
    (folder / NOTICES).write_text("\n\n".join(["\n".join(listing), *texts]) + "\n", "utf-8")
