"""Waiting for a state that nothing announces."""

import time

# Seconds after which a wait counts as a hang. Long, so that a loaded machine does not reach it.
PATIENCE = 20


def eventually(probe, *, within=PATIENCE, ignoring=()):
    """Return the first true result of `probe()`; exceptions in `ignoring` count as false."""
    deadline = time.monotonic() + within
    pause = 0.002
    while True:
        late = time.monotonic() > deadline
        try:
            if last := probe():
                return last
        except ignoring as error:
            last = error
        if late:
            raise AssertionError(f"not true within {within} s; the last result was {last!r}")
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
