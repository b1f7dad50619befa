"""The `herdgate` command, which is written in Rust."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Sequence

from ._native import run_command


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with these arguments or else the process's, and return its exit code."""
    command = ["herdgate", *(sys.argv[1:] if arguments is None else arguments)]
    sys.stdout.flush()
    if threading.current_thread() is not threading.main_thread():
        return run_command(command)
    # Python's own handler would wait for the command to return, which `top` never does.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        return run_command(command)
    finally:
        signal.signal(signal.SIGINT, handler)


if __name__ == "__main__":
    sys.exit(main())
