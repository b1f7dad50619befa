"""An agent's process, and the lines to and from it."""

import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from itertools import count
from pathlib import Path

from harness.calls import Call, Fetcher
from harness.lines import Line, write
from harness.waiting import PATIENCE

ROOT = Path(__file__).resolve().parents[2]
_BUILT = Path(os.environ.get("CARGO_OUT", ROOT / "target" / "debug"))
_COMMANDS = {
    "rust": [_BUILT / "rust_agent"],
    "released": [_BUILT / "released_agent"],
    "python": [sys.executable, ROOT / "tests" / "agents" / "python_agent.py"],
    "node": ["node", ROOT / "tests" / "agents" / "node_agent.mjs"],
    "c": [_BUILT / "c_agent"],
}


class Process:
    """`kind` is a language and a mode, such as "python-async"."""

    patience = PATIENCE

    def __init__(self, kind, environment=None):
        self.kind = kind
        self.language, self.mode = kind.split("-")
        self.fetchers = []
        self._calls = {}
        self._ids = count(1)
        self._changed = threading.Condition()
        self._ended = False
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `kill`)
        self._child = subprocess.Popen(
            [*_COMMANDS[self.language], self.mode],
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

    def wait_until(self, predicate, describe):
        """Wait for lines that make `predicate` true. Other lines do not put the deadline off."""
        with self._changed:
            self._changed.wait_for(lambda: predicate() or self._ended, self.patience)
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
