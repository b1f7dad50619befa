"""The platforms that get binaries."""

from dataclasses import dataclass

# The oldest that Rust supports. It makes the wheel manylinux2014.
GLIBC = "2.17"


@dataclass(frozen=True)
class Platform:
    # Node's words, as napi-rs puts them together.
    name: str
    rust_target: str

    @property
    def os(self) -> str:
        return self.name.split("-")[0]

    @property
    def cpu(self) -> str:
        return self.name.split("-")[1]

    @property
    def libc(self) -> str | None:
        return {"gnu": "glibc", "musl": "musl"}.get(self.name.split("-")[-1])


PLATFORMS = [
    Platform("darwin-arm64", "aarch64-apple-darwin"),
    Platform("darwin-x64", "x86_64-apple-darwin"),
    Platform("linux-arm64-gnu", "aarch64-unknown-linux-gnu"),
    Platform("linux-arm64-musl", "aarch64-unknown-linux-musl"),
    Platform("linux-x64-gnu", "x86_64-unknown-linux-gnu"),
    Platform("linux-x64-musl", "x86_64-unknown-linux-musl"),
    Platform("win32-x64-msvc", "x86_64-pc-windows-msvc"),
]
