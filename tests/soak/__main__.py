"""Run the soak for some minutes, on a Redis of its own."""

import argparse
import asyncio
import sys
from contextlib import ExitStack
from itertools import count

from harness import Proxy, Server
from soak.promises import Broken
from soak.run import LASTING, MORTALS, Run


def main():
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("minutes", type=float)
    minutes = parser.parse_args().minutes
    if not minutes >= 1:
        parser.error("run for a minute at least, or there is nothing to measure")
    with ExitStack() as stack:
        server = stack.enter_context(Server())
        proxies = [stack.enter_context(Proxy(server)) for _ in range(len(LASTING) + MORTALS)]
        try:
            asyncio.run(soak(server, proxies, minutes))
        except Broken as broken:
            sys.exit(f"FAILED: {broken}")


async def soak(server, proxies, minutes):
    run = Run(server, proxies)
    progress = asyncio.create_task(show_progress(run, minutes))
    try:
        await run.run(minutes * 60)
    finally:
        progress.cancel()
        print(*(f"{number:9,} {name}" for name, number in run.counts().items()), sep="\n")
    print(f"Medians of each quarter of the run:\n{run.resources.table()}")
    run.resources.check()
    print("No broken promise, no crash, nothing on stderr, and level resources.")


async def show_progress(run, minutes):
    for halves in count(1):
        await asyncio.sleep(30)
        counts = run.counts()
        reads, fetched = counts["reads checked"], counts["keys fetched"]
        print(
            f"{halves / 2:4} of {minutes:g} min: {reads:,} reads, {fetched:,} fetched", flush=True
        )


main()
