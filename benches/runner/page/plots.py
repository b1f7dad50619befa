"""The page's plot."""

from matplotlib.figure import Figure

from runner.results import amount

OURS, THEIRS = "#1f6fb2", "#a9b0b8"


def mixed(loads, path):
    """A panel for each language. `loads` has its subjects by name."""
    figure = Figure(figsize=(10, 2.4), layout="constrained")
    panels = figure.subplots(1, len(loads), squeeze=False).flat
    for axes, (language, subjects) in zip(panels, loads.items(), strict=True):
        shown = {name: own for name, own in subjects.items() if "no Redis" not in name}
        reads = [own["reads_a_second"] for own in shown.values()]
        colours = [OURS if own["role"] == "ours" else THEIRS for own in shown.values()]
        bars = axes.barh(list(shown), reads, color=colours)
        axes.bar_label(bars, [amount(one) for one in reads], padding=3)
        axes.invert_yaxis()
        axes.set_title(f"{language.title()}: reads a second", loc="left", fontsize=11)
        axes.set(xlim=(0, max(reads) * 1.25), xticks=[])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.tick_params(length=0)
    figure.savefig(path, dpi=110)
