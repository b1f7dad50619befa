"""The C archive: what `make install` installs, to be unpacked anywhere."""

import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from build import Build
from notices import write_notices
from project import run, version


def pack_c(build: Build) -> None:
    name = f"herdgate-c-{version()}-{build.platform.name}"
    build.command()
    built = build.library("herdgate-c")
    with TemporaryDirectory() as folder:
        prefix = Path(folder) / name
        run("sh", "bindings/c/packaging/install.sh", built.as_posix(), prefix.as_posix())
        write_notices(["herdgate-c", "herdgate-cli"], build.platform, prefix / "share/doc/herdgate")
        level = 9 if build.is_release else 0
        with tarfile.open(build.out / f"{name}.tar.gz", "w:gz", compresslevel=level) as archive:
            archive.add(prefix, name, filter=_without_owner)


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
