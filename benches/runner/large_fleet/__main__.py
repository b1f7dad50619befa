"""`make bench-large-fleet`: hundreds of members on one Redis, and what they cost it."""

import argparse
import logging
import resource

from harness import Server
from runner.large_fleet import capacity, cliffs, crowds, queues
from runner.large_fleet.scale import QUICK, Scale
from runner.results import save

#: Each yields figures.
SCENARIOS = {
    "Waiters": crowds.waiters,
    "Deploy": crowds.deploy,
    "Large value": crowds.large_value,
    "Invalidated query": queues.invalidated_query,
    "Failing origin": queues.failing_origin,
    "Empty Redis": cliffs.empty_redis,
    "Small pool": queues.small_pool,
    "Unrelated tags": cliffs.unrelated_tags,
    "Idle": capacity.idle_members,
    "Entries": capacity.entries,
}
WRITES = "Writes"
DESCRIPTORS = 8192


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", default="", help="words, of which a scenario's title must have one"
    )
    parser.add_argument("--quick", action="store_true", help="tiny counts, to see that it works")
    options = parser.parse_args()
    scale, words = QUICK if options.quick else Scale(), set(options.only.lower().split())
    known = [*SCENARIOS, WRITES]
    titles = [title for title in known if not words or words & set(title.lower().split())]
    if not titles:
        parser.error(f"the scenarios are: {', '.join(known)}")

    # A member has two connections. Redis inherits this limit too.
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, min(DESCRIPTORS, most)), most))
    # The outage would be logged by every process. Failures are counted instead.
    logging.getLogger("herdgate").setLevel(logging.CRITICAL)

    figures, writes = {}, []
    for title in titles:
        print(title, flush=True)
        with Server() as server:
            if title == WRITES:
                writes = capacity.writes(server, scale)
                for row in capacity.write_table(writes):
                    print("".join(f"{cell:>19}" for cell in row))
                continue
            for figure in SCENARIOS[title](server, scale):
                figures.setdefault(title, []).append(figure)
                print(f"    {figure}", flush=True)
    judged = [figure for found in figures.values() for figure in found if figure.target]
    print(f"\n{sum(figure.met for figure in judged)} of {len(judged)} targets met.")
    save("partial-large-fleet" if words else "large-fleet", figures=figures, writes=writes)


if __name__ == "__main__":
    main()
