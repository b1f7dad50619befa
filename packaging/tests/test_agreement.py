"""What has to be written in several files is the same in all of them."""

import json
import re

import pytest

from packages import VERSION
from platforms import PLATFORMS
from project import ROOT


def found(pattern, path):
    return re.findall(pattern, (ROOT / path).read_text("utf-8"), re.MULTILINE)


@pytest.mark.parametrize("path", ["package.json", "package-lock.json"])
def test_npm_has_cargos_version(path):
    assert json.loads((ROOT / path).read_bytes())["version"] == VERSION


def test_the_changelog_begins_with_this_version():
    assert found(r"^## (\S+)", "CHANGELOG.md")[0] == VERSION


def test_the_addon_is_looked_for_on_every_platform():
    cases = found(
        r"case '(.*)':\s+return require\('@herdgate/\1'\)", "bindings/node/lib/native/load.ts"
    )
    assert cases == [platform.name for platform in PLATFORMS]


def test_the_release_workflow_builds_every_platform():
    targets = found(r"\{ target: ([\w-]+),", ".github/workflows/release.yml")
    assert targets == [platform.rust_target for platform in PLATFORMS]


def test_the_checkout_depends_on_no_unpublished_package():
    assert not found("@herdgate/", "package.json") + found("@herdgate/", "package-lock.json")
