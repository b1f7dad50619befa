"""`make bench-report`: the benchmarks page, its plot and the README's figures, from saved results."""

import argparse
import sys
import textwrap
from pathlib import Path

from runner import mixed, results, studies, timing
from runner.child import BENCHES
from runner.large_fleet.suite import SCENARIOS
from runner.page import plots, readme, tables
from runner.page.tables import Amounts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="where to write docs/ and README.md")
    root = parser.parse_args().root

    saved = {title: result for title in studies.page() if (result := results.load(title))}
    if not saved:
        sys.exit("There are no results. Run `make bench-all`.")
    machine, *others = ((one["hardware"], one["versions"]) for one in saved.values())
    if any(other != machine for other in others):
        sys.exit("The saved results differ in hardware or versions. Run `make bench-all`.")
    hardware, versions = machine

    page, plot = root / "docs/benchmarks.md", root / "docs/images/mixed.png"
    plot.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(_page(saved, hardware, versions))
    if loads := tables.mixed_loads(saved, mixed.HEADLINE):
        plots.mixed(loads, plot)
    text = (BENCHES.parent / "README.md").read_text()
    (root / "README.md").write_text(readme.with_figures(text, saved, hardware))
    print(f"Wrote {page}, {plot} and the figures in {root / 'README.md'}")


def _page(saved, hardware, versions):
    missing = "; ".join(title for title in studies.page() if title not in saved)
    template = Path(__file__).with_name("template.md.in").read_text()
    return template.format(
        hardware=hardware,
        missing=f"\n**Not measured in this run:** {missing}.\n" if missing else "",
        mixed_rounds=mixed.ROUNDS,
        shape_rounds=mixed.OTHER_SHAPES_ROUNDS,
        call_rounds=timing.ROUNDS,
        headline=tables.headline(saved),
        shapes=tables.shapes(saved),
        stampede=tables.stampede(saved),
        fleet={name: Amounts(saved.get(studies.large_fleet_title(name))) for name in SCENARIOS},
        redis=Amounts(saved.get(studies.REDIS_TIME)),
        shop=tables.shop(saved),
        faster=tables.costs(saved, slower=False),
        slower=tables.costs(saved, slower=True),
        unrelated=tables.unrelated(saved),
        threads=Amounts(saved.get(studies.THREADS)),
        versions=textwrap.fill(
            ", ".join(map(" ".join, versions.items())), 120, break_on_hyphens=False
        ),
    )


if __name__ == "__main__":
    main()
