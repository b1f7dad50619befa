"""An agent whose lines become events on the driver's loop, and which keeps no ended call."""

import asyncio
from itertools import count
from time import monotonic

from harness import Proxy
from harness.lines import option_fields
from harness.process import Process
from soak.promises import Broken, ensure

# Twice the default `timeout`, and a Redis failure.
LONGEST_CALL = 60


class Killed(Exception):
    """The driver killed the process before it answered."""


class Member(Process):
    """It reaches Redis through its own proxy. `on_fetch(member, line)` plays the origin."""

    _numbers = count(1)

    def __init__(self, kind, proxy: Proxy, on_fetch):
        self.proxy = proxy
        self.is_killed = False
        self.unconfirmed = []
        self._name = f"{kind} {next(self._numbers)}"
        self._on_fetch = on_fetch
        self._loop = asyncio.get_running_loop()
        self._inboxes = {}
        super().__init__(kind)
        self.pid = self._child.pid

    def __repr__(self):
        return self._name

    async def ask(self, verb, fields=None, **options):
        """The one reply to a command that must succeed."""
        [(reply, _)] = await self.call(verb, fields or {}, options)
        ensure(reply.verb == "done", "Redis is optional", self, verb, reply)
        return reply

    async def call(self, verb, fields, options):
        """Each reply to a command, and when it came."""
        if self.is_killed:
            raise Killed
        number = str(next(self._ids))
        inbox = self._inboxes[number] = asyncio.Queue()
        self.tell(verb, {"id": number, **fields, **option_fields(options)})
        replies = []
        try:
            while len(replies) < fields.get("callers", 1) * fields.get("calls", 1):
                if not (reply := await asyncio.wait_for(inbox.get(), LONGEST_CALL)):
                    raise Killed
                replies.append(reply)
        except asyncio.TimeoutError:
            raise Broken(f"nothing hangs: {self} did not answer {verb} {fields}"[:500]) from None
        finally:
            del self._inboxes[number]
        return replies

    async def unused_heap(self):
        """Resident bytes that hold nothing. V8 adds to them for as long as it has not reached its cap."""
        return (await self.ask("collect")).value() if self.language == "node" else 0

    def check_process(self):
        ensure(not self.stderr(), "nothing on stderr", self, self.stderr())
        ensure(self._child.poll() is None, "no crash", self, f"status {self._child.returncode}")

    def kill(self):
        self.is_killed = True
        super().kill()
        for inbox in self._inboxes.values():
            inbox.put_nowait(None)

    def _receive(self, line):
        if not self.is_killed:
            self._loop.call_soon_threadsafe(self._dispatch, line, monotonic())

    def _dispatch(self, line, when):
        if line.verb == "fetching" and not self.is_killed:
            self._on_fetch(self, line)
        elif "id" in line.fields and (inbox := self._inboxes.get(line["id"])):
            inbox.put_nowait((line, when))
