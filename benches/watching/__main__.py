"""`make bench-watching` runs this. Each subject has a process, a database and a Redis of its own."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from harness import Postgres, Server

HERE = Path(__file__).parent
SUBJECTS = ["no cache", "django-cachalot", "django-cacheops", "herdgate"]
COSTS = {
    "Django": [sys.executable, "-m", "watching.cost", "django"],
    "SQLAlchemy": [sys.executable, "-m", "watching.cost", "sqlalchemy"],
    "TypeORM": ["node", HERE / "cost.mjs"],
}


def measure(*command):
    with Postgres() as postgres, Server() as redis:
        done = subprocess.run(
            [*command, postgres.url, redis.url], stdout=subprocess.PIPE, check=True
        )
    return json.loads(done.stdout)


def report_day():
    print(
        "| A shop's day | Queries | Kinds of write after which every read is fresh | Stale after |"
    )
    print("|---|---|---|---|")
    queries = {}
    for subject in SUBJECTS:
        day = measure(sys.executable, "-m", "watching.day", subject)
        queries[subject], stale = day["queries"], day["stale"]
        fresh = f"{day['kinds'] - len(stale)} of {day['kinds']}"
        print(f"| {subject} | {day['queries']:,} | {fresh} | {', '.join(stale)} |", flush=True)
    ratio = queries["herdgate"] / queries["django-cacheops"]
    print(f"\nherdgate makes {ratio:.2f}× the queries of django-cacheops. The target is 1.1×.\n")


def report_cost():
    print(
        "| A query by primary key | Unwatched | Watched | Unwatched, in a fetch | Watched, in a fetch |"
    )
    print("|---|---|---|---|---|")
    for orm, command in COSTS.items():
        cells = [
            f"{plain:.0f} µs | {watched:.0f} µs ({watched / plain - 1:+.1%})"
            for plain, watched in measure(*command)
        ]
        print(f"| {orm} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    reports = {"day": report_day, "cost": report_cost}
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", choices=reports)
    only = parser.parse_args().only
    for name in [only] if only else reports:
        reports[name]()
