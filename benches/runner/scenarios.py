"""The fleet's scenarios. Each returns its measurements by name; None is "not in time"."""

import random
import statistics
import time
from dataclasses import dataclass

KILLED_CALLERS = 100
HOT = {"ttl": 2, "origin": 0.08}


@dataclass(frozen=True)
class Scale:
    callers: int = 1000
    bursts: int = 5
    lone_waits: int = 20
    reads_a_second: int = 2500
    hot_seconds: int = 10
    #: How long callers get in Stalled, and a second more in Killed, which outlasts a 5 s lock.
    patience: int = 5


QUICK = Scale(callers=100, bursts=1, lone_waits=2, reads_a_second=100, hot_seconds=2, patience=2)


def cold(fleet, scale):
    """The most fetches and commands of any burst, and the median lag."""
    fetches, commands, lags = [], [], []
    for _ in range(scale.bursts):
        before = fleet.commands()
        fleet.ask_all(fleet.new_key(), scale.callers, origin=random.uniform(0.2, 0.3))
        outcome = _all_answered(fleet, scale.callers)
        fetches.append(outcome.fetches)
        commands.append(fleet.commands() - before)
        lags.append(outcome.last - min(outcome.fetch_ends))
    return {
        "Cold: fetches": max(fetches),
        "Cold: commands": max(commands),
        "Cold: lag": statistics.median(lags) * 1000,
    }


def lone_waiter(fleet, scale):
    lags = []
    for turn in range(scale.lone_waits):
        key = fleet.new_key()
        # Of varied length, so that a peer's polling does not fall in step with it.
        fleet.ask(fleet.all[turn % 2], key, origin=random.uniform(0.03, 0.08), announce=True)
        fleet.expect("fetching")
        fleet.ask(fleet.all[1 - turn % 2], key)
        outcome = _all_answered(fleet, 2)
        lags.append(outcome.last - min(outcome.fetch_ends))
    return {"Lone waiter: lag": statistics.median(lags) * 1000}


def hot(fleet, scale, background=False):
    key, reads = fleet.new_key(), scale.reads_a_second * scale.hot_seconds
    fleet.ask(fleet.all[0], key, **HOT)
    _all_answered(fleet, 1)
    before = fleet.commands()
    fleet.ask_all(key, reads, spread=scale.hot_seconds, background=background, **HOT)
    outcome = _all_answered(fleet, reads)
    name = "Hot, background" if background else "Hot"
    return {
        f"{name}: fetches": outcome.fetches,
        f"{name}: commands": fleet.commands() - before,
        f"{name}: waited": outcome.waited,
    }


def deleted(fleet, _scale):
    """The worse of a fetch in the first process deleted from the second, and the reverse."""
    counts = []
    for fetching, deleting in fleet.all[:2], fleet.all[1::-1]:
        key = fleet.new_key()
        fleet.ask(fetching, key, origin=0.3, announce=True)
        fleet.expect("fetching")
        deleting.send({"delete": key})
        fleet.expect("deleted")
        deleted_at = time.monotonic()
        assert deleted_at < min(_all_answered(fleet, 1).fetch_ends), "the delete came too late"
        fleet.ask_all(key, len(fleet.all), origin=0.01, version=2)
        counts.append(sum(1 in versions for versions in fleet.outcome().versions))
    return {"Deleted: processes that serve it": max(counts)}


def killed(fleet, scale):
    """From the kill to the last answer. For herdgate, the worse of a Python and a Node victim."""
    pairs = [(fleet.all[0], fleet.all[1]), (fleet.all[3], fleet.all[2])]
    times = []
    for victim, survivor in pairs if fleet.strategy == "herdgate" else pairs[:1]:
        key = fleet.new_key()
        fleet.ask(victim, key, origin=20, announce=True)
        fleet.expect("fetching")
        fleet.ask(survivor, key, callers=KILLED_CALLERS, version=2, patience=scale.patience + 1)
        time.sleep(0.05)
        killed_at = time.monotonic()
        fleet.kill(victim)
        outcome = fleet.outcome()
        answered = outcome.answered == KILLED_CALLERS and outcome.versions == [[2]]
        times.append(outcome.last - killed_at if answered else None)
    return {"Killed: all answered after": None if None in times else max(times)}


def stalled(fleet, scale, mid_fetch):
    """Redis stays paused, so this is the fleet's last scenario."""
    if not mid_fetch:
        fleet.server.pause()
    began = fleet.ask_all(fleet.new_key(), scale.callers, patience=scale.patience, announce=True)
    if mid_fetch:
        fleet.expect("fetching")
        time.sleep(0.1)
        fleet.server.pause()
    outcome = fleet.outcome()
    name = "Stalled in mid-fetch" if mid_fetch else "Stalled"
    took = outcome.last - began if outcome.answered == scale.callers else None
    return {f"{name}: answered": outcome.answered, f"{name}: all answered after": took}


def _all_answered(fleet, callers):
    outcome = fleet.outcome()
    assert outcome.answered == callers, (
        f"{outcome.answered} of {callers} answered: {outcome.errors}"
    )
    assert all(versions == [1] for versions in outcome.versions), "a wrong value"
    return outcome
