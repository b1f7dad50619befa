"""`make bench-report`: the benchmarks page and its plots, from the results of the last runs."""

import argparse
import json
import sys
from itertools import groupby
from pathlib import Path
from string import Template

from runner import mixed, plots, timing
from runner.fleet import FIRST_FLEET, cells
from runner.large_fleet.capacity import write_table
from runner.results import amount, duration


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("docs", type=Path)
    options = parser.parse_args()
    for name in "calls", FIRST_FLEET, "large-fleet":
        if not (options.results / f"{name}.json").exists():
            sys.exit(f"There is no {options.results / name}.json. Run `make bench-all`.")

    calls = json.loads((options.results / "calls.json").read_text())
    fleets = [json.loads(path.read_text()) for path in options.results.glob("fleet-*.json")]
    large = json.loads((options.results / "large-fleet.json").read_text())
    fleets.sort(key=lambda fleet: (fleet["delay"], fleet["processes"]))
    if any(
        (one["hardware"], one["versions"]) != (calls["hardware"], calls["versions"])
        for one in [*fleets, large]
    ):
        sys.exit(
            f"The files in {options.results} differ in hardware or versions. Remove the old ones."
        )

    images = options.docs / "images"
    images.mkdir(parents=True, exist_ok=True)
    plots.hits([case for case in calls["cases"] if case["section"] == "Hits"], images / "hits.png")
    plots.fleet(fleets[0]["measured"], images / "fleet.png")
    page = options.docs / "benchmarks.md"
    page.write_text(_page(calls, fleets, large))
    print(f"Wrote {page}, and its plots in {images}")


def _page(calls, fleets, large):
    groups = [*calls["figures"].values(), *large["figures"].values()]
    figures = [figure for found in groups for figure in found if figure["target"]]
    judged = [
        *calls["cases"],
        *figures,
        *(figure for fleet in fleets for figure in fleet["figures"]),
    ]
    sections = groupby(calls["cases"], lambda case: case["section"])
    return Template(Path(__file__).with_name("page.md.in").read_text()).substitute(
        met=sum(one["met"] for one in judged),
        targets=len(judged),
        hardware=calls["hardware"],
        rounds=timing.ROUNDS,
        mixed_rounds=mixed.ROUNDS,
        headline=_headline(calls["mixed"]),
        shapes=_shapes(calls["mixed"]),
        misses=_misses(calls["cases"]),
        fleet=_fleet(fleets[0]),
        other_fleets=_other_fleets(fleets[1:]),
        **_large_fleet(large),
        sections="\n\n".join(_section(title, cases) for title, cases in sections),
        studies="\n\n".join(
            _study(title, found)
            for title, found in calls["figures"].items()
            if not title.startswith(mixed.TITLE)
        ),
        settings=_settings(calls["mixed"], calls["cases"], fleets[0]["settings"]),
        versions=", ".join(f"{name} {version}" for name, version in calls["versions"].items()),
    )


def _headline(loads):
    def table(load):
        (_, *header), *rows = mixed.rows(load)
        verdicts = (f"- {one.name}, {_target(one.target, one.met)}" for one in mixed.judge(load))
        return "\n".join([_table([load["language"].title(), *header], rows), "", *verdicts])

    return "\n\n".join(table(load) for load in loads if load["name"] == mixed.HEADLINE)


def _shapes(loads):
    """A row for each other shape, with herdgate both ways and the best peer."""

    def row(load):
        subjects = load["subjects"]
        ours = [subjects[str(subject)] for subject in mixed.OURS]
        peer = mixed.best_peer(subjects)
        return [
            _name(load),
            *(f"{amount(own['reads_a_second'])} ({amount(own['ratio'], '×')})" for own in ours),
            f"{peer['cache']} {amount(peer['reads_a_second'])}",
            "; ".join(amount(own["stale"]) for own in [*ours, peer]),
        ]

    others = [load for load in loads if load["name"] != mixed.HEADLINE]
    others.sort(key=lambda load: load["language"], reverse=True)
    header = ["Reads a second", *map(str, mixed.OURS), "The best peer", "Stale reads of each"]
    return _table(header, map(row, others))


def _misses(cases):
    def row(case):
        subjects, allowed, bound = case["subjects"], case["allowed_ns"], case["bound"]
        least = f"{bound} {duration(subjects[bound]['ns'])}" if bound else ""
        return [
            _name(case),
            duration(subjects["herdgate"]["ns"]),
            duration(allowed),
            f"**{least}**" if bound and subjects[bound]["ns"] > allowed else least,
        ]

    missed = sorted((case for case in cases if not case["met"]), key=lambda case: -case["gap"])
    return _table(["Case", "herdgate", "The target allows", "Bound"], map(row, missed))


def _name(case):
    return f"{case['language'].title()}: {case['name']}"


def _fleet(fleet):
    measured = fleet["measured"]
    targets = {
        figure["name"]: _target(figure["target"], figure["met"]) for figure in fleet["figures"]
    }
    rows = [[name, *cells(measured, name), targets.get(name, "")] for name in measured["herdgate"]]
    return _table(["4 processes", *measured, "Target"], rows)


def _other_fleets(fleets):
    """A column for each, with herdgate's figures and their targets."""
    if not fleets:
        return "None was measured."

    def title(fleet):
        delay = f", {fleet['delay']:g} ms each way" if fleet["delay"] else ""
        return f"{fleet['processes']} processes{delay}"

    def cell(fleet, name):
        (value,) = cells({"herdgate": fleet["measured"]["herdgate"]}, name)
        figure = next((one for one in fleet["figures"] if one["name"] == name), None)
        return f"{value} ({_target(figure['target'], figure['met'])})" if figure else value

    names = fleets[0]["measured"]["herdgate"]
    rows = [[name, *(cell(fleet, name) for fleet in fleets)] for name in names]
    return _table(["", *map(title, fleets)], rows)


def _large_fleet(large):
    def rows(*, judged):
        return [
            [
                f"{title}, {one['name']}" if judged else one["name"],
                amount(one["value"], one["unit"]),
            ]
            + ([_target(one["target"], one["met"])] if judged else [])
            for title, found in large["figures"].items()
            if judged == any(one["target"] for one in found)
            for one in found
        ]

    header, *writes = write_table(large["writes"])
    return {
        "large_fleet": _table(["", "herdgate", "Target"], rows(judged=True)),
        "costs": _table(["", "herdgate"], rows(judged=False)),
        "writes": _table(header, writes),
    }


def _section(title, cases):
    header = ["Case", "herdgate", "Peers", "Floor", "Promise less", "Speed-up", "Target"]
    return f"### {title}\n\n{_table(header, map(_case_row, cases))}"


def _case_row(case):
    subjects, floor = case["subjects"], [case["floor"]] if case["floor"] else []

    def times(names):
        return ", ".join(f"{name} {duration(subjects[name]['ns'])}" for name in names)

    target = f"{case['times']}× {case['against']}{', or near the floor' if floor else ''}"
    return [
        _name(case),
        duration(subjects["herdgate"]["ns"]),
        times(case["peers"]),
        times(floor),
        times(case["beside"]),
        amount(case["ratio"], "×"),
        _target(target, case["met"]),
    ]


def _study(title, figures):
    rows = [
        [one["name"], amount(one["value"], one["unit"]), _target(one["target"], one["met"])]
        for one in figures
    ]
    return f"### {title}\n\n{_table(['', 'herdgate', 'Target'], rows)}"


def _settings(loads, cases, strategies):
    settings = {
        ("Rust" if name == "moka" else case["language"].title(), name): subject["settings"]
        for case in cases
        for name, subject in case["subjects"].items()
    }
    settings |= {
        (f"{mixed.TITLE}, {load['language'].title()}", own["cache"]): own["settings"]
        for load in loads
        for own in load["subjects"].values()
    }
    settings |= {("Fleet", name): text for name, text in strategies.items()}
    return _table(
        ["", "Subject", "Settings"], [[*names, text] for names, text in sorted(settings.items())]
    )


def _target(text, met):
    return text and f"{text}: {'met' if met else '**missed**'}"


def _table(header, rows):
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


if __name__ == "__main__":
    main()
