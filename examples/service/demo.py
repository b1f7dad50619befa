"""`make demo-service`: a service under load, with plain cache-aside and with herdgate."""

import argparse
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import uvloop

from harness import ROOT
from service import cold_start
from service.figures import COLD_START_FIGURES, FIGURES, table
from service.plot import draw
from service.running import EXAMPLES, Service, running
from service.scenario import Plan, Run, play

TITLES = {"django": "Django", "fastapi": "FastAPI", "nestjs": "NestJS"}
# Each `serve` under cache_aside is a link to the example's, so both sides run on the same server.
SIDES = {"cache-aside": EXAMPLES / "service" / "cache_aside", "herdgate": EXAMPLES}
QUICK = Plan(ttl=1, measuring=0.2, burst_at=2, length=2.4, burst=50, rate=50, cold_keys=200)
MOST_RATE = 50_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("services", nargs="+", choices=TITLES)
    parser.add_argument("--plot", type=Path, required=True, help="the PNG file to write")
    parser.add_argument("--rate", type=int, help="requests a second, in place of 70%% of capacity")
    parser.add_argument("--quick", action="store_true", help="only check that it works")
    arguments = parser.parse_args()
    plan = QUICK if arguments.quick else Plan()
    if arguments.rate is not None:
        if not 1 <= arguments.rate <= MOST_RATE:
            parser.error(f"the rate must be from 1 to {MOST_RATE:,}")
        plan = replace(plan, rate=arguments.rate)

    # The burst needs more descriptors than a shell usually allows. The services inherit these.
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, min(4 * plan.burst, most)), most))

    services = {}
    for name in arguments.services:
        runs = {side: run_side(name, side, plan) for side in SIDES}
        print(f"\n{TITLES[name]}\n{table(runs, FIGURES)}\n")
        starts = {side: start_cold(name, side, plan) for side in SIDES}
        title = f"{TITLES[name]}, a cold start on {plan.cold_keys:,} keys"
        print(f"\n{title}\n{table(starts, COLD_START_FIGURES)}\n")
        services[TITLES[name]] = runs
    draw(services, arguments.plot)
    print(f"The plot is in {arguments.plot}")


def run_side(name: str, side: str, plan: Plan) -> Run:
    with _serving(name, side, "steady", {"TTL": f"{plan.ttl}s"}) as (service, say):
        return uvloop.run(play(service, plan, say))


def start_cold(name: str, side: str, plan: Plan) -> cold_start.ColdStart:
    with _serving(name, side, "cold", cold_start.SETTINGS) as (service, say):
        return uvloop.run(cold_start.play(service, plan.cold_keys, say))


@contextmanager
def _serving(
    name: str, side: str, scenario: str, settings: dict[str, str]
) -> Iterator[tuple[Service, Callable[[str], None]]]:
    """Gives a running service, and a function that shows the scenario's progress."""

    def say(progress: str) -> None:
        line = f"{TITLES[name]} with {side}: {progress}"
        print(f"\r\033[K{line}" if sys.stdout.isatty() else f"{line}\n", end="", flush=True)

    # The cache-aside services import what they share with the examples.
    settings = {**settings, "PYTHONPATH": str(ROOT)}
    log = ROOT / "build" / f"service-{name}-{side}-{scenario}.log"
    say(f"starting, with its log in {log}")
    with (
        log.open("w") as output,
        running(SIDES[side] / name / "serve", settings, log=output) as service,
    ):
        yield service, say
    say("done\n" if sys.stdout.isatty() else "done")


if __name__ == "__main__":
    main()
