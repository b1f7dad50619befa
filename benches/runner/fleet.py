"""`make bench-fleet`: a stampede of several processes on one Redis, beside herdgate's peers."""

import argparse
from functools import partial

from runner import scenarios
from runner.members import members
from runner.results import amount, at_least, at_most, save, verdict

STRATEGIES = {
    "herdgate": "defaults, with the JSON codec",
    "set-nx": "SET NX for 5 s, sleep 50 ms and read again; redis.asyncio with hiredis, and ioredis",
    "cashews": "`lock=True`, otherwise defaults; every process is Python's",
    "cache-aside": "GET, fetch and SET; the same clients as set-nx",
}
FIRST_FLEET = "fleet-4-0"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=4, choices=range(4, 65), metavar="4..64")
    parser.add_argument("--delay", type=float, default=0, help="milliseconds each way to Redis")
    parser.add_argument("--only", type=str.split, help=f"some of: {' '.join(STRATEGIES)}")
    parser.add_argument("--quick", action="store_true", help="tiny counts, to see that it works")
    options = parser.parse_args()
    if not set(options.only or ()) <= set(STRATEGIES):
        parser.error(f"the strategies are: {' '.join(STRATEGIES)}")
    scale = scenarios.QUICK if options.quick else scenarios.Scale()

    measured = {}
    for strategy in options.only or STRATEGIES:
        start = partial(members, strategy, options.processes, options.delay / 1000, scale.callers)
        measured[strategy] = _measure(strategy, start, scale)
    figures = list(_judge(measured, options, scale)) if "herdgate" in measured else []
    _show(measured, figures)
    name = f"fleet-{options.processes}-{options.delay:g}"
    # The page needs every peer for its first fleet, and only herdgate for the others.
    is_enough = set(measured) >= (set(STRATEGIES) if name == FIRST_FLEET else {"herdgate"})
    save(
        name if is_enough else f"partial-{name}",
        processes=options.processes,
        delay=options.delay,
        settings=STRATEGIES,
        measured=measured,
        figures=figures,
    )


def unit_of(name):
    return "s" if name.endswith("after") else "ms" if name.endswith(("lag", "trip")) else ""


def cells(measured, name):
    """One measurement of every strategy, as text."""
    return [amount(own[name], unit_of(name)) if name in own else "–" for own in measured.values()]


def _measure(strategy, start, scale):
    measured = {}

    def run(title, scenario, fleet, **options):
        print(f"{strategy}: {title}", flush=True)
        measured.update(scenario(fleet, scale, **options))

    with start() as fleet:
        measured["Redis round trip"] = fleet.round_trip() * 1000
        run("Cold", scenarios.cold, fleet)
        if strategy != "cache-aside":
            run("Lone waiter", scenarios.lone_waiter, fleet)
        run("Hot", scenarios.hot, fleet)
        if strategy == "herdgate":
            run("Hot, background", scenarios.hot, fleet, background=True)
        run("Deleted", scenarios.deleted, fleet)
        run("Killed", scenarios.killed, fleet)
    for title, mid_fetch in ("Stalled", False), ("Stalled in mid-fetch", True):
        with start() as fleet:
            run(title, scenarios.stalled, fleet, mid_fetch=mid_fetch)
    return measured


def _judge(measured, options, scale):
    ours = measured["herdgate"]
    peer_lags = [
        own["Cold: lag"]
        for own in measured.values()
        if own is not ours and own["Cold: fetches"] == 1
    ]
    # A delayed commit and the message that follows it take one round trip between them.
    delay = ours["Redis round trip"] if options.delay else 0
    limits = {
        "Cold: fetches": 1,
        "Cold: commands": 25 * options.processes,
        **({"Cold: lag": min(peer_lags)} if peer_lags else {}),
        "Lone waiter: lag": 2 + delay,
        "Hot: fetches": 8,
        "Hot: commands": 125 * options.processes,
        "Hot: waited": ours["Hot: fetches"],
        "Hot, background: fetches": 8,
        "Hot, background: commands": 125 * options.processes,
        "Hot, background: waited": 0,
        "Deleted: processes that serve it": 0,
        "Killed: all answered after": 1.5,
        "Stalled: all answered after": 1.1,
        "Stalled in mid-fetch: all answered after": 2,
    }
    for name, value in ours.items():
        if name in limits:
            yield at_most(name, value, limits[name], unit_of(name))
        elif name.endswith("answered"):
            yield at_least(name, value, scale.callers)


def _show(measured, figures):
    targets = {figure.name: f"{figure.target}: {verdict(figure.met)}" for figure in figures}
    rows = [["", *measured, "herdgate's target"]]
    for name in next(iter(measured.values())):
        rows.append([name, *cells(measured, name), targets.get(name, "")])
    print()
    for name, *values, target in rows:
        print(f"{name:<41}{''.join(f'{value:>12}' for value in values)}   {target}".rstrip())
    print(f"\n{sum(figure.met for figure in figures)} of {len(figures)} targets met.")


if __name__ == "__main__":
    main()
