"""What herdgate costs a process: import time, idle threads, and memory under pressure."""

import statistics

from runner import inputs
from runner.child import Child, script
from runner.results import Figure

MIB = 2**20
MAX_MEMORY = 64 * MIB
IMPORTS = 5


def measure(language, server, quick):
    def probe(name, **job):
        with Child([*script(language, "footprint"), name]) as child:
            child.send(job)
            return child.receive()

    imports = [probe("import") for _ in range(IMPORTS)]
    yield Figure("Import", statistics.median(imports), "ms")
    yield Figure("Threads when idle, with Redis", probe("threads", redis=server.url))

    scale = 200 if quick else 1
    max_memory = MAX_MEMORY // scale
    loads = {
        "ten times max_memory": {"writes": 10 * max_memory // len(inputs.text("1 KB"))},
        "20,000 callers at once": {"writes": 100_000 // scale, "callers": 20_000 // scale},
        "500,000 tags": {"writes": 50_000 // scale, "tags": 10},
    }
    for name, load in loads.items():
        job = {"max_memory": max_memory, "fields": inputs.PRODUCT, "callers": 100 // min(scale, 10)}
        result = probe("pressure", **job | {"tags": 0} | load)
        yield Figure(f"Resident memory above idle, {name}", result["grown"] / MIB, "MiB")
        # The first fifth is left out: it fills the memory tier, and evicts little.
        waves = result["waves"]
        fifth = len(waves) // 5
        drift = statistics.mean(waves[-fifth:]) / statistics.mean(waves[fifth : 2 * fifth])
        yield Figure(f"Cost of a call, last fifth over second, {name}", drift, "×")
