"""The part that the Python shops share. A command is a JSON array on a line, and gets one line back.

| Command | Answer |
|---|---|
| `describe` | The names of the shop's `reads` and `writes`. Any other name is plain SQL. |
| `read`, pairs of a name and a key | For each: the cached result, the database's, and whether it fetched. |
| `write`, a name, two keys, a new number | False if a constraint refused it. |
| `begin`, `commit`, `rollback` | |
| `signal` | It invalidates a tag. |
| `signalled`, a number | That number, once this process has heard of the last signal. |
"""

import json
import sys
import uuid

SETTINGS = json.loads(sys.argv[1])
OPTIONS = {"namespace": SETTINGS["namespace"], "redis_timeout": SETTINGS["patience"], "ttl": "1h"}


def label_key(number):
    return uuid.UUID(int=0xABC0 + number)


def commands():
    for line in sys.stdin:
        yield json.loads(line)


def answer(value):
    print(json.dumps(value, default=str), flush=True)


def key_of(*parts):
    """Shops share their invalidations, but each has its own entries."""
    return json.dumps([SETTINGS["variant"], *parts])
