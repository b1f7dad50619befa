"""The report's two plots."""

from matplotlib.figure import Figure

from runner.fleet import unit_of
from runner.results import amount, duration

OURS, THEIRS = "#1f6fb2", "#a9b0b8"
_FLEET_PANELS = {
    "Cold: fetches": "Fetches for a burst on a cold key",
    "Cold: commands": "Redis commands for that burst",
    "Cold: lag": "From the fetch's end to the last answer",
    "Hot: waited": "Reads of a hot key that waited",
}


def hits(cases, path):
    """Each hit's time, as a fraction of that of the peer that its target names."""
    figure = Figure(figsize=(9, 0.42 * len(cases) + 1.1), layout="constrained")
    axes = figure.subplots()
    for row, case in enumerate(cases):
        ours, theirs = (case["subjects"][name]["ns"] for name in ("herdgate", case["against"]))
        longest = max(ours, theirs)
        for offset, name, time, colour in (
            (-0.2, "herdgate", ours, OURS),
            (0.2, case["against"], theirs, THEIRS),
        ):
            bar = axes.barh(row + offset, time / longest, 0.38, color=colour)
            axes.bar_label(bar, [f"{name} {duration(time)}"], padding=3, fontsize=8)
    axes.set_yticks(
        range(len(cases)), [f"{case['language'].title()}: {case['name']}" for case in cases]
    )
    axes.set_ylim(len(cases) - 0.4, -0.6)
    _plain(axes, "Time for a hit on a 1 KB value (each pair on its own scale)", 1.3)
    figure.savefig(path, dpi=110)


def fleet(measured, path):
    figure = Figure(figsize=(9, 4), layout="constrained")
    colours = [OURS if strategy == "herdgate" else THEIRS for strategy in measured]
    for axes, (name, title) in zip(figure.subplots(2, 2).flat, _FLEET_PANELS.items(), strict=True):
        values = [own[name] for own in measured.values()]
        bars = axes.barh(list(measured), values, color=colours)
        axes.bar_label(bars, [amount(value, unit_of(name)) for value in values], padding=3)
        axes.invert_yaxis()
        _plain(axes, title, max(*values, 1) * 1.25)
    figure.savefig(path, dpi=110)


def _plain(axes, title, width):
    axes.set_title(title, loc="left", fontsize=11)
    axes.set(xlim=(0, width), xticks=[])
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.tick_params(length=0)
