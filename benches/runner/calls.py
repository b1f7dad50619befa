"""The cost of a call: which cases the page shows, and the few that have a target."""

from dataclasses import replace

from runner import timing
from runner.cases import LRU
from runner.results import Figure, amount, at_least, duration

NEAR_FLOOR = 1.2

#: The page's name for a case.
SHOWN = {
    ("python", "decorator, shared"): "hit, shared value",
    ("python", "decorator, shared, awaited"): "hit, shared value, awaited",
    ("python", "own copy"): "hit, own copy",
    ("python", "Django backend, memory"): "hit through Django's cache API",
    ("python", "Django cache_page"): "request to a cached Django page",
    ("python", "Django guest page"): "guest's request to a Django page that reads the user",
    ("python", "FastAPI route"): "request to a cached FastAPI route",
    ("python", "Redis, blocking"): "hit in Redis",
    ("python", "Redis, 64 tasks"): "hit in Redis, 64 tasks",
    ("python", "fill, memory"): "fill in memory",
    ("python", "fill, Redis"): "fill in Redis",
    ("python", "fill, Redis, under the fleet's limit"): "fill in Redis, with `fleet_max_fetches`",
    ("python", "rows, set, memory"): "`set` of 100 dataclasses",
    ("python", "100,000 keys in 8 MiB, uniform"): "read with constant evictions",
    ("node", "shared"): "hit, shared value",
    ("node", "own copy"): "hit, own copy",
    ("node", "Nest interceptor"): "request to a cached NestJS route",
    ("node", "Redis, 64 at once"): "hit in Redis, 64 at once",
    ("node", "loader, 64 at once"): "hit through the loader, 64 at once",
    ("node", "loader, Redis, 64 at once"): "hit in Redis through the loader, 64 at once",
    ("node", "fill, memory"): "fill in memory",
    ("node", "fill, Redis"): "fill in Redis",
    ("node", "set, Redis"): "`set` in Redis",
    ("node", "delete, Redis"): "`delete` in Redis",
    ("node", "coalesced wait, 100 callers"): "wait for another caller's fetch",
    ("rust", "1 thread"): "hit",
    ("c++", "1 thread"): "hit",
}
#: How many times as fast as a peer herdgate should be. Each of these cases is in `SHOWN`.
TARGETS = {
    ("python", "decorator, shared"): (4, "cachebox"),
    ("python", "decorator, shared, awaited"): (3, "cachebox"),
    ("python", "own copy"): (4, "django"),
    ("python", "Django backend, memory"): (4, "django"),
    ("python", "Redis, blocking"): (2, "django"),
    ("python", "Redis, 64 tasks"): (3, "redis.asyncio"),
    ("node", "shared"): (1, "lru-cache"),
    ("node", "own copy"): (5, "bentocache"),
    ("node", "Redis, 64 at once"): (2, "bentocache"),
}
#: One round trip is most of these calls, so a time near the floor's meets the target too.
OR_NEAR_THE_FLOOR = {("python", "Redis, blocking")}


def measure(case, quick):
    result = timing.measure(case, quick)
    subjects = result["subjects"]
    times = ", ".join(f"{name} {duration(own['ns'])}" for name, own in subjects.items())
    print(f"    {times}", flush=True)
    return result | {"figures": [_speed_up(case, result), *_hit_ratios(case, subjects)]}


def _speed_up(case, result):
    key, subjects = (case.language, case.name), result["subjects"]
    if key not in TARGETS:
        return Figure(f"Speed against {result['peer']}", result["ratio"], "×")
    (times, peer), ours = TARGETS[key], subjects["herdgate"]["ns"]
    figure = at_least(f"Speed against {peer}", subjects[peer]["ns"] / ours, times, "×")
    if key not in OR_NEAR_THE_FLOOR:
        return figure
    over_floor = ours / subjects[case.floor]["ns"]
    target = f"{figure.target}, or ≤ {NEAR_FLOOR}× the floor's time ({amount(over_floor, '×')})"
    return replace(figure, target=target, met=figure.met or over_floor <= NEAR_FLOOR)


def _hit_ratios(case, subjects):
    if case.work.operation == "traffic":
        for name, subject in ("herdgate", "herdgate"), ("an LRU", LRU[case.language]):
            yield Figure(f"Hit ratio of {name}", 100 * subjects[subject]["hit_ratio"], "%")
