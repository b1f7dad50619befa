"""The page's tables, in Markdown. `saved` has results by title, and lacks the studies that failed."""

from runner import calls, contention, fleet, mixed, studies
from runner.results import amount, duration

ABSENT = "–"
STAMPEDE_ROWS = {
    "Cold: fetches": "1,000 callers ask for a missing key: fetches",
    "Cold: commands": "The same: Redis commands",
    "Cold: lag": "The same: from the first fetch's end to the last answer",
    "Hot: fetches": "25,000 reads in 10 s, of a key with a 2 s life and an 80 ms origin: fetches",
    "Hot: commands": "The same: Redis commands",
    "Hot: waited": "The same: reads that waited 40 ms or more",
    "Deleted: processes that serve it": "A delete lands during a fetch: processes that then serve the old value",
    "Killed: all answered after": "The fetching process is killed: all answered after (callers give up at 6 s)",
    "Stalled: all answered after": "Redis stalls before a burst: all answered after (callers give up at 5 s)",
}


class Amounts:
    """A study's figures as text. `[ending]` is the last whose name ends so, and so the largest run's."""

    def __init__(self, result):
        self._result = result

    def __getitem__(self, ending):
        if not self._result:
            return ABSENT
        *_, figure = (one for one in self._result["figures"] if one.name.endswith(ending))
        return amount(figure.value, figure.unit)


def table(header, rows):
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def mixed_loads(saved, shape):
    """Each language's subjects under one shape."""
    titles = {language: studies.mixed_title(language, shape) for language in mixed.PEERS}
    return {name: saved[title]["subjects"] for name, title in titles.items() if title in saved}


def timed_cases(saved):
    """The results of the cases that the page shows, by language and name."""
    found = {
        (case.language, case.name): saved.get(title) for title, case in studies.cases().items()
    }
    return {key: found[key] for key in calls.SHOWN if found[key]}


def case_name(key):
    return f"{key[0].title()}: {calls.SHOWN[key]}"


def case_cells(result):
    """herdgate's time, and the best peer's."""
    subjects, peer = result["subjects"], result["peer"]
    name = "Django" if peer == "django" else peer
    return [duration(subjects["herdgate"]["ns"]), f"{name}: {duration(subjects[peer]['ns'])}"]


def headline(saved):
    columns = ["reads_a_second", "fetches", "stale", "redis_ms"]

    def row(language, name, own):
        label = f"{language.title()}: {name}"
        figures = (amount(own[column], mixed.COLUMNS[column][1]) for column in columns)
        return [f"*{label}*" if own["role"] == "beside" else label, *figures]

    rows = [
        row(language, name, own)
        for language, subjects in mixed_loads(saved, mixed.HEADLINE).items()
        for name, own in subjects.items()
    ]
    return table(["", *(mixed.COLUMNS[column][0] for column in columns)], rows)


def shapes(saved):
    def cells(subjects):
        if not subjects:
            return [ABSENT] * 2
        peer = mixed.best_peer(subjects)
        ratios = (amount(subjects[str(one)]["ratio"], "×") for one in mixed.OURS)
        return [f"{peer['cache']}: {amount(peer['reads_a_second'])}", "; ".join(ratios)]

    loads = {shape: mixed_loads(saved, shape) for shape in mixed.SHAPES}
    names = {mixed.HEADLINE: "as above"}
    rows = [
        [names.get(shape, shape), *(cell for name in mixed.PEERS for cell in cells(own.get(name)))]
        for shape, own in loads.items()
    ]
    header = [text for name in mixed.PEERS for text in (f"{name.title()}'s peer", "By key; by tag")]
    runs = [subjects for own in loads.values() for subjects in own.values()]
    ours = sum(subjects[str(one)]["stale"] for subjects in runs for one in mixed.OURS)
    theirs = sum(mixed.best_peer(subjects)["stale"] for subjects in runs)
    stale = f"Stale reads over all rows: {ours:,} from herdgate, and {theirs:,} from these peers."
    return f"{table(['', *header], rows)}\n\n{stale}"


def stampede(saved):
    measured = saved[studies.STAMPEDE]["measured"] if studies.STAMPEDE in saved else {}
    rows = [[label, *fleet.cells(measured, name)] for name, label in STAMPEDE_ROWS.items()]
    return table(["", *measured], rows)


def shop(saved):
    days = saved[studies.SHOP]["days"] if studies.SHOP in saved else {}
    rows = [
        [name, amount(day["queries"]), f"{day['kinds'] - len(day['stale'])} of {day['kinds']}"]
        for name, day in days.items()
    ]
    return table(["", "Queries", "Kinds of write after which every read is fresh"], rows)


def costs(saved, *, slower):
    rows = [
        [case_name(key), *case_cells(result), amount(result["ratio"], "×")]
        for key, result in timed_cases(saved).items()
        if (result["ratio"] < 1) == slower
    ]
    return table(["", "herdgate", "Peer", "herdgate's speed"], rows)


def unrelated(saved):
    found = [Amounts(saved.get(studies.unrelated_title(name))) for name in contention.HITS]
    rows = [
        [label, *(own[f"{kind}: time against a quiet hit"] for own in found)]
        for kind, label in [("Untagged", "No tags"), ("Tagged", "A tag for each entry")]
    ]
    rows.append(["Invalidations a second", *(own["invalidations a second"] for own in found)])
    return table(["A hit's time against a quiet one", *map(str.title, contention.HITS)], rows)
