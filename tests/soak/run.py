"""The fleet, and the loops that load it, break it and watch it."""

import asyncio
import random
from collections import Counter
from contextlib import suppress
from math import inf as NEVER
from time import monotonic

from soak.history import TTL, Fault, History, Made, Trouble
from soak.member import Killed, Member
from soak.promises import DELAY, LONGEST_RECOVERY, Checker, ensure
from soak.resources import Resources
from soak.traffic import Traffic

LASTING = ["python-blocking", "python-async", "node-async", "c-blocking", "c-async"]
MORTALS = 2
CALLS_A_SECOND = 100
MOST_CALLS_AT_ONCE = 400
# Longer than the default, so that a loaded machine is not taken for a fault; shorter than a fault.
REDIS_TIMEOUT = "2s"


class Run:
    """`proxies` has one proxy to `server` for each process."""

    def __init__(self, server, proxies):
        self.resources = Resources()
        self._server, self._proxies = server, proxies
        self._history = History()
        self._checker = Checker(self._history)
        self._traffic = Traffic(self._history, self._checker)
        self._faults = Counter()
        self._members, self._started, self._tasks = [], [], set()
        self._failure = asyncio.get_running_loop().create_future()

    def counts(self):
        return self._checker.counts | self._traffic.counts | self._faults

    async def run(self, seconds):
        try:
            kinds = LASTING + random.sample(LASTING, MORTALS)
            self._members = await asyncio.gather(*map(self._start, kinds, self._proxies))
            for loop in self._load(), self._break_redis(), self._kill_members(), self._measure():
                self._spawn(loop)
            await asyncio.wait([self._failure], timeout=seconds)
            for member in self._members:
                member.check_process()
            if self._failure.done():
                self._failure.result()
        finally:
            for task in self._tasks:
                task.cancel()
            for member in self._started:
                member.kill()

    def _spawn(self, coroutine):
        def ended(task):
            self._tasks.remove(task)
            error = None if task.cancelled() else task.exception()
            if error and not isinstance(error, Killed) and not self._failure.done():
                self._failure.set_exception(error)

        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(ended)

    async def _start(self, kind, proxy):
        member = Member(
            kind, proxy, lambda *fetch: self._spawn(self._traffic.play_the_origin(*fetch))
        )
        self._started.append(member)
        # It may start in the middle of its proxy's fault.
        for trouble in self._history.troubles_during(monotonic(), NEVER):
            if trouble.member.proxy is proxy and trouble.mended == NEVER:
                self._history.troubles.append(Trouble(trouble.fault, member, trouble.began))
        await member.ask(
            "open",
            redis=proxy.url,
            namespace="soak",
            codec="json",
            ttl=f"{TTL}s",
            max_memory=256 << 10,
            redis_timeout=REDIS_TIMEOUT,
        )
        self._spawn(self._watch(member))
        return member

    async def _load(self):
        while True:
            await asyncio.sleep(5 / CALLS_A_SECOND)
            for member in random.choices(self._members, k=5):
                if len(self._tasks) < MOST_CALLS_AT_ONCE and not member.is_killed:
                    self._spawn(self._traffic.make_a_call(member))

    async def _break_redis(self):
        server = self._server
        while True:
            some = random.sample(self._proxies, random.randint(1, len(self._proxies)))
            heal = [proxy.heal for proxy in some]
            faults = [
                ("Redis kills", Fault.CUT_OFF, self._proxies, [server.kill], [server.start]),
                ("Redis pauses", Fault.CUT_OFF, self._proxies, [server.pause], [server.resume]),
                ("black holes", Fault.CUT_OFF, some, [proxy.black_hole for proxy in some], heal),
                ("cut buses", Fault.DEAF_BUS, some, [each.cut_subscribers for each in some], heal),
            ]
            for fault in random.sample(faults, len(faults)):
                await asyncio.sleep(random.uniform(15, 35))
                await self._inflict(*fault)

    async def _inflict(self, name, fault, proxies, breaks, mends):
        self._faults[name] += 1
        for member in self._started:
            if member.proxy in proxies:
                self._history.troubles.append(Trouble(fault, member, monotonic()))
        for step in breaks:
            await asyncio.to_thread(step)
        await asyncio.sleep(random.uniform(4, 9))
        for step in mends:
            await asyncio.to_thread(step)
        for trouble in self._history.troubles:
            trouble.mended = min(trouble.mended, monotonic())
            if trouble.member.is_killed:
                trouble.ended = min(trouble.ended, trouble.mended)

    async def _kill_members(self):
        while True:
            await asyncio.sleep(random.uniform(10, 30))
            place = len(LASTING) + random.randrange(MORTALS)
            victim = self._members[place]
            victim.check_process()
            victim.kill()
            self._started.remove(victim)
            self._faults["process kills"] += 1
            self._write_off(victim, monotonic())
            self._members[place] = await self._start(random.choice(LASTING), victim.proxy)

    def _write_off(self, victim, now):
        for invalidation in victim.unconfirmed:
            # What it had sent may yet arrive, after a fault.
            invalidation.settled = now + LONGEST_RECOVERY
        for trouble in self._history.troubles_during(now, NEVER, member=victim):
            trouble.ended = max(now, trouble.mended)
        for versions in self._history.versions.values():
            for version in versions.values():
                may_be_unstored = version.how in (Made.FETCHING, Made.FETCHED)
                if version.member is victim and may_be_unstored and version.ended > now - DELAY:
                    version.how = Made.FAILED

    async def _watch(self, member):
        """Note when it has recovered and delivered its invalidations, which must be soon."""
        last_well = monotonic()
        with suppress(Killed):
            while not member.is_killed:
                member.check_process()
                asked = monotonic()
                health = await member.ask("health")
                troubles = self._history.troubles_during(asked, NEVER, member=member)
                state = health["ok"], health["bus_alive"], health["queued_invalidations"]
                if state == ("true", "true", "0"):
                    last_well = self._note_stall(member, last_well)
                    self._note_recovery(member, troubles, asked, last_well)
                due = max([last_well, *(each.mended for each in troubles)]) + LONGEST_RECOVERY
                ensure(asked < due, "recovery needs no restart", member, health)
                await asyncio.sleep(0.25)
        self._note_stall(member, last_well)

    def _note_stall(self, member, last_well):
        now = monotonic()
        if now - last_well > DELAY:
            self._history.troubles.append(Trouble(Fault.STALLED, member, last_well, last_well, now))
        return now

    @staticmethod
    def _note_recovery(member, troubles, asked, now):
        for trouble in troubles:
            if trouble.mended < asked:
                trouble.ended = now
        for invalidation in [each for each in member.unconfirmed if each.returned < asked]:
            invalidation.confirmed = invalidation.settled = now
            member.unconfirmed.remove(invalidation)

    async def _measure(self):
        while True:
            self._history.forget_the_past(monotonic())
            for member in self._members[: len(LASTING)]:
                member.check_process()
                await self.resources.sample(member)
                self._spawn(member.ask("logs"))  # An agent keeps them until it is asked.
            await asyncio.sleep(2)
