"""Figures, their targets, and the files that keep each study's results."""

import json
import os
import platform
import re
import subprocess
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

from runner.child import BENCHES


@dataclass(frozen=True)
class Figure:
    """One measurement. `value` is None for "did not happen in time"; `met` is, without a target."""

    name: str
    value: float | None
    unit: str = ""
    target: str = ""
    met: bool | None = None

    def __str__(self):
        target = f"target {self.target}: {verdict(self.met)}" if self.target else ""
        return f"{self.name:<66}{amount(self.value, self.unit):>12}  {target}".rstrip()


def at_most(name, value, limit, unit=""):
    met = value is not None and value <= limit
    return Figure(name, value, unit, f"≤ {amount(limit, unit)}", met)


def at_least(name, value, limit, unit=""):
    return Figure(name, value, unit, f"≥ {amount(limit, unit)}", value >= limit)


def verdict(met):
    return "met" if met else "MISSED"


def amount(value, unit=""):
    if value is None:
        return "gave up"
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{number}{unit}" if unit in ("", "×", "%") else f"{number} {unit}"


def duration(nanoseconds):
    for unit, size in ("ms", 1e6), ("µs", 1e3):
        if nanoseconds >= size:
            return amount(nanoseconds / size, unit)
    return amount(nanoseconds, "ns")


def show_table(rows):
    rows = list(rows)
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        print(f"    {name:<{first}}", *map(str.rjust, cells, widths), sep="  ", flush=True)


def machine():
    """What results are measured on."""
    return {"hardware": _hardware(), "versions": _versions()}


def save(title, result):
    _path(title).parent.mkdir(parents=True, exist_ok=True)
    _path(title).write_text(json.dumps(result, default=asdict, indent=1, ensure_ascii=False))


def load(title):
    """A study's last result, or None."""
    if not _path(title).exists():
        return None
    result = json.loads(_path(title).read_text())
    return result | {"figures": [Figure(**fields) for fields in result["figures"]]}


def discard(title):
    _path(title).unlink(missing_ok=True)


def _path(title):
    name = re.sub(r"[^\w.+]+", "-", title.lower())
    return Path(os.environ["BENCH_RESULTS"]) / f"{name}.json"


def _hardware():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    processor = model[1] if model else platform.machine()
    return f"{processor}, {len(os.sched_getaffinity(0))} cores, {memory:.0f} GiB, Linux"


def _versions():
    python_peers = re.findall(r"(.+)==", (BENCHES / "requirements.txt").read_text())
    python_peers += re.findall(r"(.+)==", (BENCHES / "watching" / "requirements.txt").read_text())
    python_peers.remove("matplotlib")
    node_peers = json.loads((BENCHES / "node" / "package.json").read_text())["dependencies"]
    moka = re.search(r'"moka"\nversion = "(.*)"', (BENCHES.parent / "Cargo.lock").read_text())
    return {
        "herdgate": version("herdgate"),
        "Python": platform.python_version(),
        "Node": _version_of("node"),
        "Rust": _version_of("rustc"),
        "Redis": _version_of(os.environ.get("REDIS_SERVER", "redis-server")),
        **{"redis-py" if name == "redis" else name: version(name) for name in python_peers},
        **node_peers,
        "moka": moka[1],
    }


def _version_of(program):
    return re.search(r"\d+\.\d+\.\d+", subprocess.check_output([program, "--version"], text=True))[
        0
    ]
