"""An agent's process, and the calls and fetchers that are running in it."""

import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from itertools import count
from pathlib import Path

from harness.lines import Line, dump, option_fields, pair_fields, write
from harness.waiting import PATIENCE

ROOT = Path(__file__).resolve().parents[2]
_BUILT = Path(os.environ.get("CARGO_OUT", ROOT / "target" / "debug"))
# A wait for many replies gets this many more seconds for each.
_PATIENCE_A_REPLY = 0.005
_COMMANDS = {
    "rust": [_BUILT / "rust_agent"],
    "python": [sys.executable, ROOT / "tests" / "agents" / "python_agent.py"],
    "node": ["node", ROOT / "tests" / "agents" / "node_agent.mjs"],
    "c": [_BUILT / "c_agent"],
}


class AgentError(Exception):
    """A call ended in an error. It reads `Kind: message`."""

    def __init__(self, line):
        self.kind, self.message, self.line = line["kind"], line["message"], line
        super().__init__(f"{self.kind}: {self.message}")


class Process:
    """`kind` is a language and a mode, such as "python-async"."""

    patience = PATIENCE

    def __init__(self, kind, environment=None, host_flags=()):
        self.kind = kind
        self.language, self.mode = kind.split("-")
        self.fetchers = []
        self._calls = {}
        self._ids = count(1)
        self._changed = threading.Condition()
        self._ended = False
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `kill`)
        program, *arguments = _COMMANDS[self.language]
        self._child = subprocess.Popen(
            [program, *host_flags, *arguments, self.mode],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            env=os.environ | (environment or {}),
        )
        # Written on a thread, so that answering a fetcher never stops the reading.
        self._outbox = queue.SimpleQueue()
        for loop in self._read_lines, self._write_lines:
            threading.Thread(target=loop, daemon=True).start()

    def tell(self, verb, fields):
        self._outbox.put(write(verb, fields))

    def start(self, verb, fields, *, replies=1, origin=None):
        """Send a command. `origin`, if given, is called with each of its fetchers."""
        call = Call(self, str(next(self._ids)), replies, origin)
        self._calls[call.id] = call
        self.tell(verb, {"id": call.id, **fields})
        return call

    def wait_until(self, predicate, describe, replies=1):
        """Wait for lines that make `predicate` true. Other lines do not put the deadline off."""
        within = self.patience + replies * _PATIENCE_A_REPLY
        with self._changed:
            self._changed.wait_for(lambda: predicate() or self._ended, within)
            ending = "ended" if self._ended else "hung"
            assert predicate(), f"{self.kind} {ending} before {describe()}\n{self.stderr()}"

    def is_idle(self):
        return (
            not self._ended
            and all(call.is_done() for call in self._calls.values())
            and not any(fetcher.is_running() for fetcher in self.fetchers)
        )

    def forget(self):
        """Forget the calls and fetchers so far, all of which have ended."""
        self._calls.clear()
        self.fetchers.clear()

    def stderr(self):
        return os.pread(self._stderr.fileno(), 1 << 16, 0).decode(errors="replace")

    def pause(self):
        self._child.send_signal(signal.SIGSTOP)
        os.waitpid(self._child.pid, os.WUNTRACED)

    def resume(self):
        self._child.send_signal(signal.SIGCONT)

    def exit(self):
        """End stdin, and return the exit status."""
        self._outbox.put(None)
        return self._child.wait(PATIENCE)

    def kill(self):
        self._child.kill()
        self._child.wait()
        self._outbox.put(None)

    def _write_lines(self):
        try:
            with self._child.stdin as stdin:
                for line in iter(self._outbox.get, None):
                    stdin.write(line)
                    stdin.flush()
        except BrokenPipeError:
            pass  # Whoever waits for an answer reports the end of the process.

    def _read_lines(self):
        with self._child.stdout as stdout:
            while data := stdout.read1(1 << 20):
                if not data.endswith(b"\n"):
                    data += stdout.readline()
                with self._changed:
                    for line in data.split(b"\n")[:-1]:
                        self._receive(Line(line.decode()))
                    self._changed.notify_all()
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _receive(self, line):
        if line.verb == "fetching":
            call = self._calls[line["call"]]
            fetcher = Fetcher(self, line)
            self.fetchers.append(fetcher)
            call.fetchers.append(fetcher)
            if call.origin:
                call.origin(fetcher)
        elif line.verb == "cancelled":
            for fetcher in self.fetchers:
                fetcher.cancelled |= fetcher.id == line["fetch"]
        else:
            self._calls[line["id"]].replies.append(line)


class Call:
    """A command, with the replies and the fetchers that it has had so far."""

    def __init__(self, process, call_id, expected, origin):
        self.id, self.origin = call_id, origin
        self.replies, self.fetchers = [], []
        self._process, self._expected = process, expected

    def is_done(self):
        return len(self.replies) == self._expected

    def wait(self, count=None):
        """Wait for `count` replies, or for all, and return those that have come."""
        count = count or self._expected
        self._process.wait_until(
            lambda: len(self.replies) >= count,
            lambda: f"reply {len(self.replies) + 1} of {count}; fetchers: {self.fetchers[:5]}",
            count,
        )
        return list(self.replies)

    def fetcher(self, index=0):
        """Wait for this command's fetcher to start."""
        self._process.wait_until(
            lambda: len(self.fetchers) > index,
            lambda: f"fetcher {index} started; replies: {self.replies[:5]}",
        )
        return self.fetchers[index]

    def reply(self):
        (reply,) = self.wait()
        return _checked(reply)

    def value(self):
        return self.reply().value()

    def values(self):
        return [_checked(reply).value() for reply in self.wait()]

    def errors(self):
        replies = self.wait()
        assert all(reply.verb == "error" for reply in replies), replies[:5]
        return [AgentError(reply) for reply in replies]

    def error(self):
        (error,) = self.errors()
        return error

    def cancel(self):
        self._process.tell("cancel", {"call": self.id})


class Fetcher:
    """A fetcher that has started, and waits for the test to play the origin."""

    def __init__(self, process, line):
        self.id, self.keys = line["fetch"], line.all("key")
        self.key = self.keys[0]
        self.remaining = int(line["remaining"]) / 1000
        self.previous = line.value("previous")
        self.cancelled = self._finished = False
        self._process = process

    def __repr__(self):
        return f"<fetcher of {self.keys[:5]} in {self._process.kind}>"

    def is_running(self):
        return not (self.cancelled or self._finished)

    def finish(self, value, *, private=False, **options):
        self._end({"value": dump(value), "private": private, **option_fields(options)})

    def finish_many(self, values, **options):
        self._end(pair_fields(values) | option_fields(options))

    def fail(self, message):
        self._end({"fail": message})

    def wait_cancelled(self):
        self._process.wait_until(lambda: self.cancelled, lambda: f"{self} was cancelled")

    def _end(self, fields):
        self._finished = True
        self._process.tell("finish", {"fetch": self.id, **fields})


def _checked(reply):
    if reply.verb == "error":
        raise AgentError(reply)
    return reply
