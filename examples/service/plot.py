"""Database connections and latency over time: a column a run, and two rows a service."""

from collections import defaultdict
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from service.figures import burst_queries, failures, p99, refreshes
from service.scenario import Run

POOL = 20
# Seconds of requests in one point of the latency line.
STEP = 0.25
COLOURS = ["#c8553d", "#1f6fb2"]
GREY = "#5f6770"


def draw(services: dict[str, dict[str, Run]], path: Path) -> None:
    figure = Figure(figsize=(10, 4.8 * len(services)), layout="constrained")
    parts = figure.subfigures(len(services), squeeze=False).flat
    for part, (title, runs) in zip(parts, services.items(), strict=True):
        _service(part, title, runs)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def _service(part: SubFigure, title: str, runs: dict[str, Run]) -> None:
    grid = part.subplots(2, len(runs), sharex=True, sharey="row")
    for (top, bottom), (side, run), colour in zip(grid.T, runs.items(), COLOURS, strict=True):
        failed = len(failures(run))
        heading = f"{side}: {run.rate:,.0f} requests/s, {failed:,} failed"
        top.set_title(heading, loc="left", fontsize=11, color=colour, weight="bold")
        _connections(top, run, colour)
        _latency(bottom, run, colour)
        for axes in top, bottom:
            axes.axvline(run.plan.burst_at, color=GREY, linewidth=0.8, linestyle=":")
            axes.spines[["top", "right"]].set_visible(False)
    grid[0, 0].set_ylabel("Busy database\nconnections")
    grid[1, 0].set_ylabel("p99 latency of\nthe hot key")
    part.suptitle(
        f"{title}: a hot key that lives {run.plan.ttl:g} s, "
        f"then {run.plan.burst:,} connections at once on a cold key"
    )


def _connections(axes: Axes, run: Run, colour: str) -> None:
    times = [sample.at for sample in run.samples]
    busy = [sample.busy_connections for sample in run.samples]
    axes.fill_between(times, busy, step="post", color=colour, linewidth=0.8)
    axes.axhline(POOL, color=GREY, linewidth=0.8, linestyle="--")
    axes.set(ylim=(0, POOL * 1.4), yticks=[0, POOL // 2, POOL])
    axes.set_yticklabels(["0", str(POOL // 2), f"pool, {POOL}"])

    def label(at: float, height: float, text: str, align: str) -> None:
        axes.text(at, height, text, ha=align, va="bottom", fontsize=9, color=GREY)

    for refresh in refreshes(run):
        if 0 <= refresh.at <= run.plan.length:
            label(refresh.at, POOL * 1.03, f"{refresh.queries:,}", "center")
    label(0, POOL * 1.22, " Queries at each refresh of the hot key:", "left")
    label(run.plan.burst_at, POOL * 1.22, f" For the burst: {burst_queries(run):,}", "left")


def _latency(axes: Axes, run: Run, colour: str) -> None:
    steps = defaultdict(list)
    for answer in sorted(run.steady):
        steps[int(answer.due / STEP)].append(answer)
    times = [(step + 0.5) * STEP for step in steps]
    axes.semilogy(times, [p99(answers) for answers in steps.values()], color=colour)
    axes.set(xlim=(0, run.plan.length), ylim=(0.5, 20_000), xlabel="Seconds")
    axes.set_yticks([1, 10, 100, 1000, 10_000], ["1 ms", "10 ms", "100 ms", "1 s", "10 s"])
    axes.minorticks_off()
    axes.grid(axis="y", color="#e3e6e9")
