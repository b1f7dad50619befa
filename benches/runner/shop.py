"""A shop's day, as `benches/watching` runs it: queries that reach the database, and stale reads."""

import sys
from concurrent.futures import ThreadPoolExecutor

from runner.results import Figure, at_least, at_most
from watching.__main__ import SUBJECTS
from watching.__main__ import measure as run_on_new_servers


def _day(subject):
    return run_on_new_servers(sys.executable, "-m", "watching.day", subject)


def measure(_quick):
    """It counts and does not time, so subjects run side by side. A shorter day would say nothing."""
    with ThreadPoolExecutor(len(SUBJECTS)) as threads:
        days = dict(zip(SUBJECTS, threads.map(_day, SUBJECTS), strict=True))
    ours = days["herdgate"]
    ratio = ours["queries"] / days["django-cacheops"]["queries"]
    fresh = ours["kinds"] - len(ours["stale"])
    figures = [
        *(Figure(f"Queries, {subject}", day["queries"]) for subject, day in days.items()),
        at_most("Queries against django-cacheops", ratio, 1.1, "×"),
        at_least("Kinds of write after which every read is fresh", fresh, ours["kinds"]),
    ]
    return {"days": days, "figures": figures}
