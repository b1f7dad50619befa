"""`make demo-fleet`: Python, Node and C processes share one fetch, and outlive its process.

Each member reads lines of "KEY CALLERS QUERY_MS". It writes "asking" once its callers have started,
"fetching" if its fetcher runs, and "answer JSON" for each caller. Usage: fleet.py C_MEMBER
"""

import asyncio
import json
import sys
import time
from asyncio.subprocess import PIPE, Process
from pathlib import Path

from harness import PATIENCE, Server

CALLERS = 1000
QUERY_MS, ENDLESS_MS = 300, 20_000
HERE = Path(__file__).parent


class Member:
    def __init__(self, language: str, process: Process) -> None:
        assert process.stdin and process.stdout
        self.language, self.process = language, process
        self._input, self._output = process.stdin, process.stdout
        self.heard: list[str] = []

    async def ask(self, key: str, callers: int, query_ms: int) -> None:
        self.heard = []
        self._input.write(f"{key} {callers} {query_ms}\n".encode())
        await self.hear("asking")

    async def hear(self, word: str, times: int = 1) -> None:
        while sum(line.startswith(word) for line in self.heard) < times:
            line = await asyncio.wait_for(self._output.readline(), PATIENCE)
            if not line:
                sys.exit(f"The {self.language} process ended.")
            self.heard.append(line.decode().strip())


async def ask_all(members: list[Member], key: str) -> list[int]:
    shares = [len(range(n, CALLERS, len(members))) for n in range(len(members))]
    await asyncio.gather(*(m.ask(key, n, QUERY_MS) for m, n in zip(members, shares, strict=True)))
    return shares


async def one_fetch_answers_all(members: list[Member], shares: list[int]) -> Member:
    """Check that one member fetched and that every caller got its value, and return that member."""
    answers, fetchers = [], []
    for member, callers in zip(members, shares, strict=True):
        await member.hear("answer", callers)
        own = [line.removeprefix("answer ") for line in member.heard if line.startswith("answer")]
        fetches = member.heard.count("fetching")
        print(f"  {member.language:7} {callers} callers, fetches: {fetches}, value: {own[0]}")
        answers += map(json.loads, own)
        fetchers += [member] * fetches
    if len(fetchers) != 1 or answers != [{"fetched_by": fetchers[0].language}] * CALLERS:
        sys.exit("One fetch should have answered every caller.")
    return fetchers[0]


async def show(members: list[Member]) -> None:
    print(f"{CALLERS:,} callers in three processes ask for one missing key.")
    victim = await one_fetch_answers_all(members, await ask_all(members, "catalog"))

    print(f"\n{victim.language} starts to fetch another key, and {CALLERS:,} callers wait for it.")
    await victim.ask("prices", 1, ENDLESS_MS)
    await victim.hear("fetching")
    survivors = [member for member in members if member is not victim]
    shares = await ask_all(survivors, "prices")
    victim.process.kill()
    killed_at = time.monotonic()
    print(f"The {victim.language} process is killed.")
    successor = await one_fetch_answers_all(survivors, shares)
    seconds = time.monotonic() - killed_at
    print(f"{successor.language} took over, and all had the value {seconds:.1f} s after the kill.")


async def main(url: str, c_member: str) -> None:
    commands = {
        "Python": [sys.executable, str(HERE / "member.py")],
        "Node": ["node", str(HERE / "member.mjs")],
        "C": [c_member],
    }
    members = []
    try:
        for language, command in commands.items():
            process = await asyncio.create_subprocess_exec(*command, url, stdin=PIPE, stdout=PIPE)
            members.append(Member(language, process))
            await members[-1].hear("ready")
        await show(members)
    finally:
        for member in members:
            if member.process.returncode is None:
                member.process.kill()
            await member.process.communicate()


if __name__ == "__main__":
    with Server() as server:
        asyncio.run(main(server.url, sys.argv[1]))
