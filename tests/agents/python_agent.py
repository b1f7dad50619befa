"""The Python agent. See README.md for the protocol."""

import asyncio
import itertools
import json
import logging
import queue
import sys
import threading
import time
import traceback
from datetime import timedelta
from functools import partial
from urllib.parse import unquote

import herdgate

ESCAPES = str.maketrans({"%": "%25", "\t": "%09", "\n": "%0A", "\r": "%0D"})
READS = ("fetch", "fetch_many", "get", "get_many")
MISS = object()

output = threading.Lock()


class OriginError(Exception):
    pass


class FinalError(OriginError):
    pass


class Command:
    def __init__(self, line):
        self.verb, *fields = line.decode().rstrip("\n").split("\t")
        self.fields = {}
        for field in fields:
            name, _, value = field.partition("=")
            self.fields.setdefault(name, []).append(unquote(value))
        self.options = {
            name[4:]: values if name in ("opt.tags", "opt.secret") else values[0]
            for name, values in self.fields.items()
            if name.startswith("opt.")
        }

    def one(self, name, default=None):
        return self.fields.get(name, [default])[0]

    def all(self, name):
        return self.fields.get(name, [])

    def value(self):
        return json.loads(self.one("value"))

    def pairs(self):
        return dict(zip(self.all("key"), map(json.loads, self.all("value")), strict=True))

    def callers(self):
        """For each concurrent caller, the keys of its calls."""
        calls, key = int(self.one("calls", 1)), self.one("key")
        numbered = self.one("numbered") == "true"
        return [
            [f"{key}{caller * calls + call}" if numbered else key for call in range(calls)]
            for caller in range(int(self.one("callers", 1)))
        ]

    def done(self, fields=()):
        say("done", [("id", self.one("id")), *fields])

    def failed(self, error):
        kinds = {OriginError: "Fetcher", FinalError: "Fetcher", asyncio.CancelledError: "Cancelled"}
        fields = {
            "id": self.one("id"),
            "kind": kinds.get(type(error), type(error).__name__),
            "message": error,
            "frames": sum(1 for _ in traceback.walk_tb(error.__traceback__)),
        }
        say("error", fields.items())


def say(verb, fields):
    def text(value):
        return str(value).lower() if isinstance(value, bool) else str(value).translate(ESCAPES)

    line = "\t".join([verb, *(f"{name}={text(value)}" for name, value in fields)])
    with output:
        sys.stdout.buffer.write(f"{line}\n".encode())
        sys.stdout.buffer.flush()


def dump(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_value(value):
    return [] if value is MISS else [("value", dump(value))]


def as_pairs(values):
    return [field for key, value in values.items() for field in [("key", key), *as_value(value)]]


class Logs(logging.Handler):
    def __init__(self):
        super().__init__()
        self.lines = []

    def emit(self, record):
        level = {"WARNING": "warn"}.get(record.levelname, record.levelname.lower())
        self.lines += [("level", level), ("message", self.format(record))]


class Agent:
    """What both modes share. A mode supplies `start`, `fetcher` and `prefix`."""

    def __init__(self):
        self.cache = None
        self.inboxes = {}
        self.numbers = itertools.count(1)
        self.logs = Logs()
        logging.getLogger("herdgate").addHandler(self.logs)
        logging.getLogger("herdgate").setLevel(logging.DEBUG)

    def obey(self, command):
        if command.verb == "finish" or "inside" in command.fields:
            if inbox := self.inboxes.get(command.one("inside") or command.one("fetch")):
                inbox.put_nowait(command)
        elif handler := getattr(self, f"do_{command.verb}", None):
            try:
                command.done(handler(command) or ())
            except herdgate.HerdgateError as error:
                command.failed(error)
        else:
            for keys in command.callers():
                self.start(command, keys)

    def do_open(self, command):
        self.logs.lines.clear()
        self.cache = herdgate.Cache(final_errors=FinalError, **command.options)

    def do_stats(self, _):
        return self.cache.stats().items()

    def do_health(self, _):
        fields = self.cache.health()._asdict().items()
        return [(name, value) for name, value in fields if value is not None and name != "pauses"]

    def do_logs(self, _):
        # Any call collects the lines that the core has queued.
        self.cache.health()
        lines, self.logs.lines = self.logs.lines, []
        return lines

    def do_advance_clock(self, command):
        self.cache._engine.advance_clock(timedelta(milliseconds=float(command.one("ms"))))

    def do_wall_clock(self, _):
        return [("value", int(time.time()))]

    def call(self, command, key):
        """The cache's call for a command, and what turns its result into fields."""
        keys, name, reply = command.all("key"), command.verb, as_value
        match command.verb:
            case "fetch":
                name, arguments = "get_or_fetch", [key, partial(self.fetcher, command, [key])]
            case "refresh":
                arguments = [key, partial(self.fetcher, command, [key])]
            case "fetch_many":
                name, arguments = "get_or_fetch_many", [keys, partial(self.fetcher, command)]
                reply = lambda found: as_pairs(dict.fromkeys(keys) | found)  # noqa: E731
            case "get":
                arguments = [key, MISS]
            case "get_many":
                arguments, reply = [keys], as_pairs
            case "set" | "add":
                arguments = [key, command.value()]
            case "set_many":
                arguments = [command.pairs()]
            case "delete" | "expire" | "touch":
                arguments = [key]
            case "delete_many":
                arguments = [keys]
            case "incr":
                arguments = [key, int(command.one("delta"))]
            case "invalidate_tags" | "expire_tags":
                arguments = command.all("tag")
            case "clear":
                arguments = []
            case _:
                arguments, reply = [], lambda _: []
        method = getattr(self.cache, self.prefix + name)
        return partial(method, *arguments, **command.options), reply

    def announce(self, command, keys, inbox):
        number, fetch = str(next(self.numbers)), herdgate.current_fetch()
        self.inboxes[number] = inbox
        fields = [("fetch", number), ("call", command.one("id")), *(("key", key) for key in keys)]
        fields.append(("remaining", int(fetch.remaining * 1000)))
        if fetch.previous is not None:
            fields.append(("previous", dump(fetch.previous)))
        say("fetching", fields)
        return number

    def finish(self, command, order):
        # A blocking fetcher may outlive its deadline, and with it its context.
        if fetch := herdgate.current_fetch():
            fetch.set(**order.options)
            if order.one("private") == "true":
                fetch.make_private()
        if "fail" in order.fields:
            raise (FinalError if order.one("final") == "true" else OriginError)(order.one("fail"))
        return order.pairs() if command.verb == "fetch_many" else order.value()


class BlockingAgent(Agent):
    prefix = ""

    def run(self):
        for line in sys.stdin.buffer:
            self.obey(Command(line))

    def start(self, command, keys):
        threading.Thread(target=self.caller, args=(command, keys), daemon=True).start()

    def caller(self, command, keys):
        for key in keys:
            call, reply = self.call(command, key)
            try:
                command.done(reply(call()))
            except Exception as error:
                command.failed(error)

    def fetcher(self, command, keys):
        inbox = queue.SimpleQueue()
        number = self.announce(command, keys, inbox)
        try:
            while (order := inbox.get()).verb in READS:
                self.caller(order, [order.one("key")])
            return self.finish(command, order)
        finally:
            del self.inboxes[number]


class AsyncAgent(Agent):
    prefix = "a"

    def __init__(self):
        super().__init__()
        self.tasks = {}

    def run(self):
        asyncio.run(self.serve())

    async def serve(self):
        lines = asyncio.StreamReader(limit=1 << 30)
        protocol = asyncio.StreamReaderProtocol(lines)
        await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin.buffer)
        async for line in lines:
            command = Command(line)
            if command.verb == "cancel":
                for task in self.tasks.get(command.one("call"), ()):
                    # Once it has started, so that it answers.
                    asyncio.get_running_loop().call_soon(task.cancel)
            else:
                self.obey(command)

    def start(self, command, keys):
        task = asyncio.create_task(self.caller(command, keys))
        tasks = self.tasks.setdefault(command.one("id"), set())
        tasks.add(task)
        task.add_done_callback(tasks.discard)
        task.add_done_callback(lambda _: tasks or self.tasks.pop(command.one("id"), None))

    async def caller(self, command, keys):
        for key in keys:
            call, reply = self.call(command, key)
            try:
                command.done(reply(await call()))
            except asyncio.CancelledError as error:
                command.failed(error)
                raise
            except Exception as error:
                command.failed(error)

    async def fetcher(self, command, keys):
        inbox = asyncio.Queue()
        number = self.announce(command, keys, inbox)
        try:
            while (order := await inbox.get()).verb in READS:
                await self.caller(order, [order.one("key")])
            return self.finish(command, order)
        except asyncio.CancelledError:
            say("cancelled", [("fetch", number)])
            raise
        finally:
            del self.inboxes[number]


if __name__ == "__main__":
    {"blocking": BlockingAgent, "async": AsyncAgent}[sys.argv[1]]().run()
