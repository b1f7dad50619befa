"""The suites. Each is a dict of studies by title.

A study is called with `quick`. It returns a dict that has its `figures`, and whatever else the page
needs.
"""

from functools import partial

from harness import Server
from runner import calls, contention, fleet, footprint, mixed, redis_time, shop, tags
from runner.cases import SECTIONS
from runner.large_fleet import suite

STAMPEDE, SHOP, REDIS_TIME, THREADS = "Stampede", "A shop's day", "Redis's time", "Threads in C++"


def page():
    """What the page shows, and what has a target."""
    return {
        **mixed_loads(),
        **stampede(fleet.STRATEGIES, processes=4, delay=0),
        **large_fleet(suite.SCENARIOS),
        SHOP: shop.measure,
        **_calls(lambda case: (case.language, case.name) in calls.SHOWN),
        **_under_load(),
    }


def calls_and_memory():
    return {
        **_calls(lambda _case: True),
        **_under_load(),
        "Footprint: python": _on_a_server(partial(footprint.measure, "python")),
        "Footprint: node": _on_a_server(partial(footprint.measure, "node")),
        "One tag on many entries": _on_a_server(tags.many_entries),
        "Many invalidated tags": _on_a_server(tags.many_tags),
    }


def mixed_loads():
    return {
        mixed_title(language, shape): partial(mixed.measure, language, shape)
        for shape in mixed.SHAPES
        for language in mixed.PEERS
    }


def stampede(strategies, processes, delay):
    # Only the default's result may stand in for the page's.
    is_default = (strategies, processes, delay) == (fleet.STRATEGIES, 4, 0)
    variant = f": {', '.join(strategies)}, {processes} processes, {delay:g} ms each way"
    title = STAMPEDE if is_default else STAMPEDE + variant
    return {title: partial(fleet.measure, strategies, processes, delay)}


def large_fleet(scenarios=suite.SCENARIOS | suite.COSTS):
    return {
        large_fleet_title(name): partial(suite.measure, scenario)
        for name, scenario in scenarios.items()
    }


def mixed_title(language, shape):
    return f"Mixed load: {language}, {shape}"


def large_fleet_title(name):
    return f"Large fleet: {name}"


def unrelated_title(language):
    return f"Hits under unrelated invalidations: {language}"


def cases():
    """Every timed case, by title."""
    return {
        f"{section}: {case.language}, {case.name}": case
        for section, listed in SECTIONS.items()
        for case in listed()
    }


def _calls(is_wanted):
    wanted = {title: case for title, case in cases().items() if is_wanted(case)}
    return {title: partial(calls.measure, case) for title, case in wanted.items()}


def _under_load():
    return {
        **{
            unrelated_title(language): partial(contention.unrelated_invalidations, language)
            for language in contention.HITS
        },
        THREADS: contention.threads,
        REDIS_TIME: redis_time.measure,
    }


def _on_a_server(find_figures):
    def study(quick):
        with Server() as server:
            return {"figures": list(find_figures(server, quick))}

    return study
