"""A stampede of several processes on one Redis, beside herdgate's peers."""

from functools import partial

from runner import scenarios
from runner.members import members
from runner.results import amount, at_least, at_most, show_table

STRATEGIES = ["herdgate", "set-nx", "cashews", "cache-aside"]


def measure(strategies, processes, delay, quick):
    """`delay` is in milliseconds, each way to Redis."""
    scale = scenarios.QUICK if quick else scenarios.Scale()
    measured = {}
    for strategy in strategies:
        start = partial(members, strategy, processes, delay / 1000, scale.callers)
        measured[strategy] = _measure(strategy, start, scale)
    names = next(iter(measured.values()))
    show_table([["", *measured], *([name, *cells(measured, name)] for name in names)])
    figures = list(_judge(measured, processes, scale)) if "herdgate" in measured else []
    return {"measured": measured, "figures": figures}


def unit_of(name):
    return "s" if name.endswith("after") else "ms" if name.endswith(("lag", "trip")) else ""


def cells(measured, name):
    """One measurement of every strategy, as text."""
    return [amount(own[name], unit_of(name)) if name in own else "–" for own in measured.values()]


def _measure(strategy, start, scale):
    measured = {}

    def run(title, scenario, fleet, **options):
        print(f"    {strategy}: {title}", flush=True)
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


def _judge(measured, processes, scale):
    ours = measured["herdgate"]
    peer_lags = [
        own["Cold: lag"]
        for own in measured.values()
        if own is not ours and own["Cold: fetches"] == 1
    ]
    limits = {
        "Cold: fetches": 1,
        "Cold: commands": 25 * processes,
        **({"Cold: lag": min(peer_lags)} if peer_lags else {}),
        "Hot: fetches": 8,
        "Hot: commands": 125 * processes,
        "Hot: waited": ours["Hot: fetches"],
        "Hot, background: fetches": 8,
        "Hot, background: commands": 125 * processes,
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
