"""Runs every Python, JavaScript, TypeScript, C and C++ example of the manual, as it stands."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from harness import ROOT, Server

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```(python|js|ts|c|cpp)\n(.*?)^```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)")
TYPESCRIPT = [
    *(ROOT / "node_modules/.bin/tsc", "--ignoreConfig", "--strict", "--skipLibCheck"),
    *("--target", "es2023", "--module", "nodenext", "--types", "node"),
    *("--experimentalDecorators", "--emitDecoratorMetadata"),
]


def examples():
    for page in PAGES:
        text = page.read_text()
        for found in EXAMPLE.finditer(text):
            line = text.count("\n", 0, found.start()) + 1
            yield pytest.param(*found.groups(), id=f"{page.relative_to(ROOT)}:{line}")


def steps(language, source):
    """The example's file name, and the commands that build and run it."""
    stage = os.environ["C_STAGE"]
    link = [
        f"-I{stage}/include",
        f"-L{stage}/lib",
        f"-Wl,-rpath,{stage}/lib",
        "-lherdgate",
        "-pthread",
    ]
    script = "example.cjs" if "require(" in source else "example.mjs"
    return {
        "python": ("example.py", [[sys.executable, "example.py"]]),
        "js": (script, [["node", script]]),
        "ts": (
            "example.mts",
            [[*TYPESCRIPT, "--rootDir", ".", "example.mts"], ["node", "example.mjs"]],
        ),
        "c": ("example.c", [["cc", "-Wall", "-Werror", "example.c", *link], ["./a.out"]]),
        "cpp": (
            "example.cpp",
            [["c++", "-std=c++17", "-Wall", "-Werror", "example.cpp", *link], ["./a.out"]],
        ),
    }[language]


@pytest.mark.parametrize(("language", "source"), list(examples()))
def test_example_runs(language, source):
    name, commands = steps(language, source)
    # Inside the checkout, where Node finds the package by its own name.
    with Server() as server, tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
        (Path(folder) / name).write_text(source)
        for command in commands:
            environment = {**os.environ, "REDIS_URL": server.url}
            subprocess.run(command, cwd=folder, env=environment, check=True, timeout=120)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in LINK.findall(re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
            ]
