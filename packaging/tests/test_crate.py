"""The crate, unpacked outside the workspace."""

import shutil

import pytest

from packages import JOBS, LICENCES, VERSION, files_in, package, run, sources, unpack

CRATE = f"herdgate-{VERSION}.crate"


def test_the_crate_holds_the_core_its_readme_and_its_licences():
    by_cargo = {".cargo_vcs_info.json", "Cargo.lock", "Cargo.toml.orig"}
    assert files_in(package(CRATE)) - by_cargo == {"rust.md", *LICENCES, *sources("core")}


@pytest.mark.release
def test_the_crate_builds_and_its_examples_run(tmp_path, target, check_job):
    crate = unpack(package(CRATE), tmp_path)
    (crate / "examples").mkdir()
    shutil.copy(JOBS / "job.rs", crate / "examples")
    with (crate / "Cargo.toml").open("a") as manifest:
        manifest.write('\n[[example]]\nname = "job"\npath = "examples/job.rs"\n')
    run("cargo", "build", "--locked", "--example", "job", cwd=crate, CARGO_TARGET_DIR=target)
    check_job(str(target / "debug/examples/job"))
    assert "Manual" in run("cargo", "test", "--locked", "--doc", cwd=crate, CARGO_TARGET_DIR=target)
