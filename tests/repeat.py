"""Runs commands side by side, some times in a row, while other processes keep cores busy."""

import argparse
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repeats", type=int)
    parser.add_argument("busy_cores", type=int)
    parser.add_argument("commands", nargs="+")
    options = parser.parse_args()
    with ExitStack() as stack:
        for _ in range(options.busy_cores):
            stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
        pool = stack.enter_context(ThreadPoolExecutor(len(options.commands)))
        for turn in range(1, options.repeats + 1):
            began = time.monotonic()
            if failures := [ended for ended in pool.map(run, options.commands) if ended.returncode]:
                outputs = (f"{shlex.join(ended.args)}\n{ended.stdout}" for ended in failures)
                sys.exit("\n".join([*outputs, f"Run {turn} of {options.repeats} failed."]))
            took = time.monotonic() - began
            print(f"Run {turn} of {options.repeats} passed in {took:.0f} s.", flush=True)


def run(command):
    words = shlex.split(command)
    return subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


if __name__ == "__main__":
    main()
