"""The README's headline figures."""

import re
import textwrap

from runner import calls, fleet, mixed, studies
from runner.page import tables
from runner.results import amount

BEGIN, END = "<!-- `make bench-report` writes from here -->", "<!-- to here -->"
CASES = [
    ("python", "decorator, shared"),
    ("python", "own copy"),
    ("node", "shared"),
    ("node", "own copy"),
]


def with_figures(text, saved, hardware):
    """The README's text with its figures replaced. A study that failed loses its rows."""
    rows = [*_mixed_load(saved), *_stampede(saved), *_shop(saved), *_calls(saved)]
    processor = ", ".join(hardware.split(", ")[:2])
    block = "\n\n".join(
        [BEGIN, tables.table([f"On {processor}", "herdgate", "Peer"], rows), _slower(saved), END]
    )
    pattern = f"{re.escape(BEGIN)}.*{re.escape(END)}"
    text, count = re.subn(pattern, lambda _: block, text, flags=re.DOTALL)
    if not count:
        raise ValueError(f"README.md needs the lines {BEGIN} and {END} around its figures")
    return text


def _mixed_load(saved):
    def reads(own):
        return f"{amount(own['reads_a_second'])} reads a second, {amount(own['stale'])} stale"

    for language, subjects in tables.mixed_loads(saved, mixed.HEADLINE).items():
        ours, peer = subjects[str(mixed.OURS[0])], mixed.best_peer(subjects)
        label = f"{language.title()}: hits, fills and 2% invalidations"
        yield [label, reads(ours), f"{peer['cache']}: {reads(peer)}"]


def _stampede(saved):
    if studies.STAMPEDE not in saved:
        return
    measured = {name: saved[studies.STAMPEDE]["measured"][name] for name in ("herdgate", "cashews")}
    ours, theirs = (
        f"{fetches} {'fetch' if fetches == '1' else 'fetches'}, {commands} Redis commands"
        for fetches, commands in zip(
            fleet.cells(measured, "Cold: fetches"),
            fleet.cells(measured, "Cold: commands"),
            strict=True,
        )
    )
    yield ["1,000 callers in 4 processes on a cold key", ours, f"cashews with a lock: {theirs}"]
    ours, theirs = fleet.cells(measured, "Stalled: all answered after")
    yield ["Redis stalls before that burst: all answered after", ours, f"cashews: {theirs}"]


def _shop(saved):
    def outcome(name):
        day = saved[studies.SHOP]["days"][name]
        stale = f"stale after {len(day['stale'])} of {day['kinds']} kinds of write"
        return f"{amount(day['queries'])} queries, {stale}"

    if studies.SHOP in saved:
        peer = "django-cacheops"
        yield ["Django: 20,000 reads among saves", outcome("herdgate"), f"{peer}: {outcome(peer)}"]


def _calls(saved):
    for key, result in tables.timed_cases(saved).items():
        if key in CASES:
            yield [tables.case_name(key), *tables.case_cells(result)]


def _slower(saved):
    def gap(key):
        language, times = key[0].title(), amount(1 / ratios[key], "×")
        return f"{language}'s {calls.SHOWN[key]} ({times} as long)"

    ratios = {key: result["ratio"] for key, result in tables.timed_cases(saved).items()}
    slower = sorted((key for key in ratios if ratios[key] < 1), key=ratios.get)
    text = f"herdgate is slower than the best peer at {len(slower)} of {len(ratios)} kinds of call."
    if slower:
        text += f" The widest gaps are at {'; '.join(map(gap, slower[:3]))}."
    return textwrap.fill(text, 120)
