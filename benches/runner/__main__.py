"""Runs a suite of studies, saves each one's result as it ends, and says which targets are met."""

import argparse
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress

from runner import fleet, results, studies
from runner.results import amount

# No study takes half as long, so one that does has hung.
LONGEST_SECONDS = 360
CLEAN_UP_SECONDS = 5
# One subject's runs differ by less than this on a quiet machine.
REGRESSION = 0.8


def main():
    options = _options()
    # A study inherits this, and so cleans up when it is ended.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    suite = {
        "page": studies.page,
        "calls": studies.calls_and_memory,
        "mixed": studies.mixed_loads,
        "fleet": lambda: studies.stampede(options.strategies, options.processes, options.delay),
        "large-fleet": studies.large_fleet,
    }[options.suite]()
    titles = [title for title in suite if _matches(title, options.only)]
    if not titles:
        sys.exit("\n".join([f"No title matches {options.only!r}. They are:", *suite]))

    earlier = {title: results.load(title) for title in titles}
    for title in titles:
        results.discard(title)
    machine, began = results.machine(), time.monotonic()
    for number, title in enumerate(titles, 1):
        minutes, seconds = divmod(int(time.monotonic() - began), 60)
        print(f"[{number}/{len(titles)}, at {minutes}:{seconds:02}] {title}", flush=True)
        _run_apart(title, suite[title], options.quick, machine)

    latest = {title: results.load(title) for title in titles}
    _show_targets({title: result for title, result in latest.items() if result})
    if options.suite == "calls":
        _show_regressions(earlier, latest)
    if failed := [title for title, result in latest.items() if not result]:
        sys.exit("\n".join(["\nThese failed, and their errors are above:", *failed]))


def _options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["page", "calls", "mixed", "fleet", "large-fleet"])
    parser.add_argument(
        "--only", default="", help="words that must all be in a title; `;` separates alternatives"
    )
    parser.add_argument("--quick", action="store_true", help="tiny counts, to see that it works")
    stampede = parser.add_argument_group("the stampede of the suite `fleet`")
    stampede.add_argument("--processes", type=int, default=4, choices=range(4, 65), metavar="4..64")
    stampede.add_argument("--delay", type=float, default=0, help="milliseconds each way to Redis")
    stampede.add_argument(
        "--strategies", nargs="+", choices=fleet.STRATEGIES, default=fleet.STRATEGIES
    )
    return parser.parse_args()


def _matches(title, only):
    alternatives = only.lower().split(";")
    return any(all(word in title.lower() for word in words.split()) for words in alternatives)


def _run_apart(title, study, quick, machine):
    """Run a study in a process group of its own, so that its crash or hang ends no other."""

    def run():
        os.setpgid(0, 0)
        result = study(quick)
        for figure in result["figures"]:
            print(f"    {figure}", flush=True)
        results.save(title, result | machine)

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    try:
        process.join(LONGEST_SECONDS)
    finally:
        with suppress(ProcessLookupError):
            if process.is_alive():
                # It prints where it was, and ends its servers.
                process.terminate()
                process.join(CLEAN_UP_SECONDS)
            os.killpg(process.pid, signal.SIGKILL)


def _show_targets(latest):
    judged = {
        title: [figure for figure in result["figures"] if figure.target]
        for title, result in latest.items()
    }
    verdicts = [figure.met for figures in judged.values() for figure in figures]
    if verdicts:
        print("\nTargets")
        for title, figures in judged.items():
            if figures:
                print(title, *figures, sep="\n    ")
        print(f"\n{sum(verdicts)} of {len(verdicts)} targets met.", flush=True)


def _show_regressions(earlier, latest):
    """Compares speed-ups and not times, since those drift with the machine."""
    ratios = {
        title: (earlier[title]["ratio"], result["ratio"])
        for title, result in latest.items()
        if result and earlier[title] and "ratio" in result
    }
    fallen = {title: pair for title, pair in ratios.items() if pair[1] < pair[0] * REGRESSION}
    print(f"\nOf {len(ratios)} cases with an earlier run, {len(fallen)} lost a fifth or more.")
    for title, (before, now) in fallen.items():
        print(f"    {title}: {amount(now, '×')} the best peer's speed, from {amount(before, '×')}")


if __name__ == "__main__":
    main()
