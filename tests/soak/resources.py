"""Memory, threads and descriptors of the processes that live throughout, from Linux's /proc."""

from collections import defaultdict
from pathlib import Path
from statistics import median_low

from soak.promises import ensure

# How far the last quarter of a run may lie above the second: a fraction, and an amount. The first
# quarter is the warm-up.
SLACK = {"KiB": (0.05, 2048), "threads": (0, 2), "descriptors": (0, 3)}


class Resources:
    def __init__(self):
        self._samples = defaultdict(lambda: defaultdict(list))

    async def sample(self, member):
        unused = await member.unused_heap()
        process = Path(f"/proc/{member.pid}")
        status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
        samples = self._samples[member]
        samples["KiB"].append(int(status["RssAnon"].split()[0]) - unused // 1024)
        samples["threads"].append(int(status["Threads"]))
        samples["descriptors"].append(len(list((process / "fd").iterdir())))

    def table(self):
        return "\n".join(
            f"{member!s:18}"
            + "".join(f"  {name} {_quarters(values)}" for name, values in samples.items())
            for member, samples in self._samples.items()
        )

    def check(self):
        for member, samples in self._samples.items():
            for name, (fraction, amount) in SLACK.items():
                _, second, _, last = quarters = _quarters(samples[name])
                is_level = last <= second * (1 + fraction) + amount
                ensure(is_level, "a good guest", f"{member} did not level off: {name} {quarters}")


def _quarters(values):
    size = len(values)
    return [median_low(values[n * size // 4 : (n + 1) * size // 4]) for n in range(4)]
