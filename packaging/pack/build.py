"""How the Rust code is compiled for a package."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from platforms import GLIBC, Platform
from project import ROOT, run

TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")


@dataclass(frozen=True)
class Build:
    platform: Platform
    # A debug build is the one that the tests use, so it runs only on this machine.
    is_release: bool
    out: Path

    def library(self, crate: str, rustflags: str | None = None) -> Path:
        """Compile a crate, and return the folder that holds its libraries."""
        return self._compile(crate, ["--lib"], rustflags, self._link_options())

    def command(self) -> Path:
        """Compile the `herdgate` command, into the same folder as the libraries."""
        return self._compile("herdgate-cli", ["--bin", "herdgate"], None, [])

    def maturin_options(self) -> list[str]:
        if not self.is_release:
            quickly = ["--auditwheel", "skip", "--compression-method", "stored"]
            return ["--interpreter", sys.executable, *quickly]
        # Its own folder, since maturin's linker is not cargo-zigbuild's and each would rebuild all.
        folder = TARGET / "dist" / "wheel"
        options = ["--release", "--target", self.platform.rust_target, "--target-dir", str(folder)]
        if self.platform.libc:
            tag = {"glibc": f"manylinux_{GLIBC.replace('.', '_')}", "musl": "musllinux_1_2"}
            options += ["--zig", "--compatibility", tag[self.platform.libc]]
        return [*options, *self._link_options()]

    def _compile(
        self, crate: str, product: list[str], rustflags: str | None, link_options: list[str]
    ) -> Path:
        wanted = [*product, "--locked", "--package", crate]
        if not self.is_release:
            run("cargo", "build", *wanted)
            return TARGET / "debug"

        target, folder = self.platform.rust_target, TARGET / "dist" / "libraries"
        # zig links against an old glibc, or against musl, whatever this machine has.
        cargo = "cargo-zigbuild" if self.platform.libc else "cargo"
        oldest = f"{target}.{GLIBC}" if self.platform.libc == "glibc" else target
        options = ["--release", "--target", oldest, "--target-dir", str(folder)]
        environment = os.environ | {"RUSTFLAGS": rustflags} if rustflags else None
        run(cargo, "rustc", *wanted, *options, *link_options, environment=environment)
        return folder / target / "release"

    def _link_options(self) -> list[str]:
        """These are for libraries, which run on their host's threads."""
        if self.platform.libc != "glibc":
            return []
        # glibc ends a thread by unwinding it with libgcc, as Python does to daemon threads at exit.
        # Our frames would crash on that if they used the unwinder that zig links in its place.
        libgcc = run("cc", "-print-file-name=libgcc_s.so.1").strip()
        return ["--", "-C", f"link-arg={libgcc}"]
