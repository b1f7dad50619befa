"""A process that is measured. It reads and writes one JSON value a line."""

import json
import queue
import subprocess
import sys
import threading
from contextlib import AbstractContextManager, suppress
from pathlib import Path

BENCHES = Path(__file__).resolve().parents[1]
# Seconds of silence that count as a hang. Filling a million keys comes closest.
PATIENCE = 180
FINISH_SECONDS = 2


def script(language, name):
    """The command that runs one of the Python or Node programs."""
    if language == "python":
        return [sys.executable, BENCHES / "python" / f"{name}.py"]
    return ["node", "--expose-gc", BENCHES / "node" / f"{name}.mjs"]


class Child(AbstractContextManager):
    """Puts `(self, message)` in `inbox`, which children may share, then `(self, None)`."""

    def __init__(self, command, inbox=None):
        self.name = " ".join(Path(part).name for part in command)[:80]
        self._inbox = inbox or queue.SimpleQueue()
        self._killed = False
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        threading.Thread(target=self._read, daemon=True).start()

    def __exit__(self, *_):
        self.kill()

    def send(self, message):
        print(json.dumps(message), file=self._process.stdin, flush=True)

    def receive(self):
        return receive(self._inbox)[1]

    def finish(self):
        """End its input, and give it a moment to end the processes that it started."""
        with suppress(BrokenPipeError, subprocess.TimeoutExpired):
            self._process.stdin.close()
            self._process.wait(FINISH_SECONDS)

    def kill(self):
        self._killed = True
        self._process.kill()
        self._process.wait()

    def _read(self):
        try:
            for line in self._process.stdout:
                self._inbox.put((self, json.loads(line)))
        finally:
            if not self._killed:
                self._inbox.put((self, None))


def receive(inbox):
    """The next `(child, message)`."""
    child, message = inbox.get(timeout=PATIENCE)
    if message is None:
        raise RuntimeError(f"`{child.name}` ended without an answer; its error is above")
    return child, message
