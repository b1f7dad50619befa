"""`make bench`: herdgate beside its peers, under the mixed load and call by call."""

import argparse
import sys

from harness import Server
from runner import footprint, mixed, tags, timing
from runner.cases import LRU, SECTIONS
from runner.results import Figure, amount, at_least, duration, save, verdict

#: What is not a race against a peer. Each yields figures.
STUDIES = {
    "Footprint, python": lambda server, quick: footprint.measure("python", server, quick),
    "Footprint, node": lambda server, quick: footprint.measure("node", server, quick),
    "One tag on many entries": tags.many_entries,
    "Many invalidated tags": tags.many_tags,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="words that must all be in a case's title")
    parser.add_argument("--quick", action="store_true", help="tiny counts, to see that it works")
    options = parser.parse_args()

    def wanted(title):
        return all(word in title.lower() for word in options.only.lower().split())

    loads = {
        f"{mixed.TITLE}: {language}, {name}": (language, name)
        for name in mixed.SHAPES
        for language in mixed.PEERS
    }
    cases = {
        f"{section}: {case.language}, {case.name}": (section, case)
        for section, cases in SECTIONS.items()
        for case in cases()
    }
    known = [*loads, *cases, *STUDIES]
    titles = list(filter(wanted, known))
    if not titles:
        sys.exit("\n".join([f"No title has all of {options.only!r}. They are:", *known]))

    loaded, timed, figures = [], [], {}
    with Server() as server:
        for number, title in enumerate(titles, 1):
            print(f"[{number}/{len(titles)}] {title}", flush=True)
            if title in loads:
                loaded.append(mixed.measure(*loads[title], options.quick))
                mixed.show(loaded[-1])
                group, found = title, mixed.judge(loaded[-1])
            elif title in cases:
                section, case = cases[title]
                names = {
                    "title": title,
                    "section": section,
                    "language": case.language,
                    "name": case.name,
                }
                timed.append(names | timing.measure(case, server, options.quick))
                _show(timed[-1])
                group, found = "Hit ratios", _hit_ratios(case, timed[-1]["subjects"])
            else:
                server.run("FLUSHALL")
                group, found = title, STUDIES[title](server, options.quick)
            for figure in found:
                figures.setdefault(group, []).append(figure)
                print(f"    {figure}", flush=True)
    _summarise(timed, figures)
    save("calls-partial" if options.only else "calls", mixed=loaded, cases=timed, figures=figures)


def _hit_ratios(case, subjects):
    if case.work.operation != "traffic":
        return []
    name = f"{case.language}, {case.work.traffic}"
    ours, lru = (
        100 * subjects[subject]["hit_ratio"] for subject in ("herdgate", LRU[case.language])
    )
    if case.work.traffic == "uniform":
        # No policy can do better than another here.
        return [Figure(f"{name} (an LRU: {amount(lru, '%')})", ours, "%")]
    return [at_least(f"{name}, against an LRU of as many entries", ours, lru, "%")]


def _show(result):
    times = (f"{name} {duration(subject['ns'])}" for name, subject in result["subjects"].items())
    print(f"    {', '.join(times)}\n    {_outcome(result)}", flush=True)


def _outcome(result):
    text = f"{amount(result['ratio'], '×')} {result['against']}, target {result['times']}×"
    if result["floor"]:
        over_floor = amount(result["over_floor"], "×")
        text += f"; or {over_floor} the floor's time, target {timing.NEAR_FLOOR}×"
    return f"{text}: {verdict(result['met'])} (allows {duration(result['allowed_ns'])})"


def _summarise(timed, figures):
    judged = [(group, one) for group, found in figures.items() for one in found if one.target]
    met = sum(result["met"] for result in timed) + sum(figure.met for _, figure in judged)
    print(f"\n{met} of {len(timed) + len(judged)} targets met.")
    for result in sorted(timed, key=lambda result: -result["gap"]):
        if not result["met"]:
            print(f"  {result['title']}: {_outcome(result)}")
    for group, figure in judged:
        if not figure.met:
            print(f"  {group}: {' '.join(str(figure).split())}")


if __name__ == "__main__":
    main()
