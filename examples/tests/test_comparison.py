"""`make demo-service`: its arithmetic on a made-up run, and a short real run of each service."""

import asyncio
import os

import pytest
from service.cold_start import LIMIT
from service.demo import QUICK, SIDES, TITLES, run_side, start_cold
from service.figures import FIGURES, burst_queries, failures, refreshes, table
from service.load import NO_ANSWER, Answer
from service.plot import draw
from service.sampling import Sample
from service.scenario import Plan, Run, capacity

COMPARED = [name for name in os.environ["EXAMPLES"].split() if name in TITLES]


def made_up_run(*, queries, slow, burst):
    """Refreshes at 4 s and 8 s, each spread over two samples, which delay the next requests."""
    steady = [
        Answer(tick / 100, slow if tick >= 400 and tick % 400 < 10 else 0.002, 200)
        for tick in range(1000)
    ]
    counts = {0: 5, 4: 6, 4.1: 5 + queries, 8: 6 + queries, 8.1: 5 + 2 * queries}
    samples = [Sample(at, 1, count, 0) for at, count in counts.items()]
    # The burst fills the cold key, and lasts until it is refreshed.
    samples += [Sample(10, 1, counts[8.1], queries), Sample(13, 1, counts[8.1], queries + 1)]
    answers = [Answer(10, 0.1, status) for status in burst]
    return Run(Plan(ttl=4, burst_at=10, length=11), 100, steady, answers, samples)


def verdicts(run):
    lines = table({"side": run}, FIGURES).splitlines()
    return [line.rsplit(": ", 1)[1] for line in lines if "at most" in line]


def test_each_target_can_be_met():
    assert verdicts(made_up_run(queries=1, slow=0.0029, burst=[200])) == ["met"] * 4


def test_each_target_can_be_missed():
    run = made_up_run(queries=30, slow=0.0031, burst=[200, 503, NO_ANSWER])
    assert verdicts(run) == ["MISSED"] * 4
    assert [(refresh.at, refresh.queries) for refresh in refreshes(run)] == [(4, 30), (8, 30)]
    assert len(failures(run)) == 2


class MadeUpService:
    """Serves 1,000 requests a second in a closed loop, `most` in an open one, and none for `stall`."""

    def __init__(self, most, stall=0):
        self.most, self.stall = most, stall

    async def saturate(self, _callers, _seconds):
        return 1000

    async def at_rate(self, rate, _began, seconds):
        answers, free = [], 0
        for due in (index / rate for index in range(int(rate * seconds))):
            free = max(free, due, self.stall) + 1 / self.most
            answers.append(Answer(due, free - due, 200))
        return answers

    def close(self):
        pass


@pytest.mark.parametrize(
    ("service", "least", "most"),
    [(MadeUpService(600), 510, 612), (MadeUpService(2000, stall=0.3), 1000, 1000)],
)
def test_capacity_is_a_rate_that_the_service_keeps_up_with(service, least, most):
    assert least <= asyncio.run(capacity(service, 2, print)) <= most


@pytest.mark.parametrize("compared", COMPARED)
def test_both_sides_run_and_are_plotted(compared, tmp_path):
    runs = {side: run_side(compared, side, QUICK) for side in SIDES}
    for run in runs.values():
        assert (len(run.steady), len(run.burst)) == (QUICK.rate * QUICK.length, QUICK.burst)
        assert any(answer.is_good for answer in run.steady)
        assert any(answer.is_good for answer in run.burst)
        assert burst_queries(run) >= 1
    assert failures(runs["herdgate"]) == []
    draw({compared: runs}, tmp_path / "service.png")
    assert (tmp_path / "service.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("compared", COMPARED)
def test_a_cold_start_keeps_to_the_limit(compared):
    run = start_cold(compared, "herdgate", QUICK)
    assert 1 <= run.most_busy <= LIMIT
    # A loaded machine may shed some requests, but never with a query.
    assert run.queries == QUICK.cold_keys - run.failures
