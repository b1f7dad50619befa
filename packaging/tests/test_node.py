"""The npm tarballs and the git URL, each installed into an empty project."""

import json
import re
import shutil
import tarfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from packages import (
    GIT_URL,
    JOBS,
    LICENCES,
    VERSION,
    attempt,
    check_is_never_unloaded,
    check_suits_old_glibc,
    files_in,
    package,
    run,
    sources,
    unpack,
)
from platforms import PLATFORMS
from project import ROOT

MAIN = f"herdgate-{VERSION}.tgz"
ADDON = f"herdgate-*-{VERSION}.tgz"


def manifest_of(pattern):
    with tarfile.open(package(pattern)) as archive:
        return json.load(archive.extractfile("package/package.json"))


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """Stands in for the scope @herdgate, with this platform's package published."""
    folder = tmp_path_factory.mktemp("registry")
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        shutil.copy(package(ADDON), folder / "addon.tgz")
        release = manifest_of(ADDON) | {"dist": {"tarball": f"{url}/addon.tgz"}}
        listing = {"name": release["name"], "versions": {VERSION: release}}
        (folder / "@herdgate").mkdir()
        (folder / release["name"]).write_text(json.dumps(listing))
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield url
        server.shutdown()


def install(folder, *wanted, **variables):
    (folder / "package.json").write_text("{}")
    shutil.copy(JOBS / "job.mjs", folder)
    quietly = ["--no-audit", "--no-fund", "--no-update-notifier", "--prefer-offline"]
    run("npm", "install", *quietly, *wanted, cwd=folder, **variables)
    return folder


def command_in(project):
    return shutil.which("herdgate", path=project / "node_modules/.bin")


@pytest.fixture(scope="module")
def project(tmp_path_factory, registry, without_rust):
    """Only the main package is asked for. npm must pick the binary."""
    wanted = [package(MAIN), f"--@herdgate:registry={registry}"]
    return install(tmp_path_factory.mktemp("project"), *wanted, PATH=without_rust)


def test_the_tarballs_need_no_rust(project, without_rust, check_job):
    check_job("node", "job.mjs", cwd=project, PATH=without_rust)


def test_the_main_package_has_the_command(project, without_rust, check_command):
    check_command(command_in(project), PATH=without_rust)


def test_both_tarballs_install_before_anything_is_published(tmp_path, registry, check_job):
    install(tmp_path, package(MAIN), package(ADDON), f"--@herdgate:registry={registry}/empty")
    check_job("node", "job.mjs", cwd=tmp_path)


@pytest.mark.parametrize(
    "load", ["require('herdgate/typeorm')", "await import('herdgate/typeorm')"]
)
def test_the_typeorm_entry_point_loads_without_typeorm(project, load):
    script = f"(async () => console.log(typeof ({load}).invalidateOnCommit))()"
    assert attempt("node", "-e", script, cwd=project).stdout == "function\n"


def test_a_bundle_takes_the_binary_along(project, tmp_path, check_job):
    options = ["--bundle", "--minify", "--platform=node", "--loader:.node=copy"]
    esbuild = shutil.which("esbuild", path=ROOT / "node_modules/.bin")
    run(esbuild, "job.mjs", *options, f"--outfile={tmp_path / 'app.cjs'}", cwd=project)
    check_job("node", "app.cjs", cwd=tmp_path)


@pytest.mark.parametrize(
    ("system", "cpu", "advice"),
    [
        ("aix", "ppc64", "herdgate has no binary for aix-ppc64. Install it from its git URL"),
        ("darwin", "arm64", "@herdgate/darwin-arm64, is not installed. It is an optional"),
        ("win32", "x64", "@herdgate/win32-x64-msvc, is not installed. It is an optional"),
    ],
)
def test_a_missing_binary_is_explained(project, tmp_path, system, cpu, advice):
    without_addon = shutil.ignore_patterns("@herdgate")
    shutil.copytree(project, tmp_path, ignore=without_addon, dirs_exist_ok=True)
    pretence = {"platform": {"value": system}, "arch": {"value": cpu}}
    script = f"Object.defineProperties(process, {json.dumps(pretence)}); require('herdgate')"
    (tmp_path / "load.cjs").write_text(script)
    assert advice in attempt("node", "load.cjs", cwd=tmp_path).stderr


def test_the_main_package_holds_the_compiled_code_and_runs_no_script():
    compiled = set()
    for name in sources("bindings/node/lib"):
        stem, kind = re.fullmatch(r"(.*)\.(m?)ts", name).groups()
        compiled |= {f"bindings/node/dist/{stem}.{end}" for end in (f"{kind}js", f"d.{kind}ts")}
    files = files_in(package(MAIN))
    assert files == {"README.md", "package.json", *LICENCES, *compiled}

    manifest = manifest_of(MAIN)
    assert set(re.findall(r'"\./(bindings/[^"]*)"', json.dumps(manifest))) <= files
    assert not manifest.keys() & {"private", "scripts", "devDependencies"}
    assert manifest["optionalDependencies"] == {
        f"@herdgate/{platform.name}": VERSION for platform in PLATFORMS
    }


def test_the_platform_package_holds_the_binary_and_its_licences():
    expected = {"LICENSE-THIRD-PARTY", "README.md", "herdgate.node", "package.json", *LICENCES}
    assert files_in(package(ADDON)) == expected
    with tarfile.open(package(ADDON)) as archive:
        assert b"\nclap v" in archive.extractfile("package/LICENSE-THIRD-PARTY").read()


@pytest.mark.release
def test_the_addon_runs_on_old_glibc_and_stays_loaded(tmp_path):
    addon = unpack(package(ADDON), tmp_path) / "herdgate.node"
    check_suits_old_glibc(addon)
    check_is_never_unloaded(addon)


@pytest.mark.release
def test_the_git_url_builds(tmp_path, target, check_job, check_command):
    project = install(tmp_path, GIT_URL, CARGO_TARGET_DIR=target)
    check_job("node", "job.mjs", cwd=project)
    check_command(command_in(project))
