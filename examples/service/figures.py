"""A run's figures, and whether each meets its target."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

from service.cold_start import LIMIT, ColdStart
from service.load import Answer
from service.scenario import Run

Measured = TypeVar("Measured")


@dataclass
class Refresh:
    """The queries that belong to one expiry."""

    at: float
    queries: int


@dataclass(frozen=True)
class Figure(Generic[Measured]):
    name: str
    measure: Callable[[Measured], float]
    unit: str = ""
    at_most: float | None = None

    def show(self, value: float) -> str:
        if math.isnan(value):
            return "no data"
        return f"{round(value, 2 if value < 10 else None):,}{self.unit}"


def refreshes(run: Run, *, cold: bool = False) -> list[Refresh]:
    """A key's queries, grouped by the pauses between them.

    No refresh comes in the first half of a life. A pause of a third leaves room for jitter.
    """
    counts = [sample.cold_queries if cold else sample.hot_queries for sample in run.samples]
    found: list[Refresh] = []
    latest = -math.inf
    for sample, (before, after) in zip(run.samples[1:], pairwise(counts), strict=True):
        if after > before:
            if sample.at - latest > run.plan.ttl / 3:
                found.append(Refresh(sample.at, 0))
            found[-1].queries += after - before
            latest = sample.at
    return found


def burst_queries(run: Run) -> float:
    """Those that filled the cold key. A burst that lasts long enough also refreshes it later."""
    return next((refresh.queries for refresh in refreshes(run, cold=True)), math.nan)


def p99(answers: list[Answer]) -> float:
    """In milliseconds."""
    latencies = sorted(answer.latency for answer in answers)
    return 1000 * latencies[math.ceil(0.99 * len(latencies)) - 1] if latencies else math.nan


def table(runs: dict[str, Measured], figures: list[Figure[Measured]]) -> str:
    """A column a run. The targets are for the last."""
    lines = [f"{'':34}{''.join(f'{side:>14}' for side in runs)}   target"]
    for figure in figures:
        values = [figure.measure(run) for run in runs.values()]
        line = f"{figure.name:34}" + "".join(f"{figure.show(value):>14}" for value in values)
        if figure.at_most is not None:
            verdict = "met" if values[-1] <= figure.at_most else "MISSED"
            line += f"   at most {figure.show(figure.at_most)}: {verdict}"
        lines.append(line)
    return "\n".join(lines)


def failures(run: Run) -> list[Answer]:
    return [answer for answer in run.steady + run.burst if not answer.is_good]


def _most_queries(run: Run) -> float:
    every = refreshes(run) + refreshes(run, cold=True)[1:]
    return max((refresh.queries for refresh in every), default=math.nan)


def _steady_p99(run: Run, *, around_expiry: bool) -> float:
    """Before the burst. "Around" is the quarter of a life that is centred on a refresh."""
    moments = [refresh.at for refresh in refreshes(run)]
    return p99(
        [
            answer
            for answer in run.steady
            if answer.due + answer.latency < run.plan.burst_at
            and around_expiry == any(abs(answer.due - at) <= run.plan.ttl / 8 for at in moments)
        ]
    )


def _around(run: Run) -> float:
    return _steady_p99(run, around_expiry=True)


def _between(run: Run) -> float:
    return _steady_p99(run, around_expiry=False)


FIGURES: list[Figure[Run]] = [
    Figure("Steady load", lambda run: round(run.rate), "/s"),
    Figure("5xx, or no answer", lambda run: len(failures(run)), at_most=0),
    Figure("Queries per refresh, at worst", _most_queries, at_most=1),
    Figure("Queries for the burst", burst_queries, at_most=1),
    Figure("p99 of the burst", lambda run: p99(run.burst), " ms"),
    Figure("p99 between expiries", _between, " ms"),
    Figure("p99 around an expiry", _around, " ms"),
    Figure("Around against between", lambda run: _around(run) / _between(run), "x", at_most=1.5),
]
COLD_START_FIGURES: list[Figure[ColdStart]] = [
    Figure("Queries", lambda run: run.queries),
    Figure("Busy connections, at most", lambda run: run.most_busy, at_most=LIMIT),
    Figure("5xx, or no answer", lambda run: run.failures, at_most=0),
    Figure("p99", lambda run: p99(run.answers), " ms"),
    Figure("All answered after", lambda run: run.took, " s"),
]
