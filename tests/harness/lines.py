"""The lines that agents read and write; see tests/agents/README.md."""

import json
from enum import Enum
from urllib.parse import unquote

_ESCAPES = str.maketrans({"%": "%25", "\t": "%09", "\n": "%0A", "\r": "%0D"})


class Special(Enum):
    """What JSON cannot say."""

    MISS = "no value at all"
    UNDEFINED = "undefined"


MISS, UNDEFINED = Special.MISS, Special.UNDEFINED


class Line:
    """A line from an agent. `line["name"]` is a field's text."""

    def __init__(self, text):
        self.verb, *fields = text.split("\t")
        self.fields = {}
        for field in fields:
            name, _, value = field.partition("=")
            self.fields.setdefault(name, []).append(unquote(value))

    def __getitem__(self, name):
        return self.fields[name][0]

    def __repr__(self):
        return f"{self.verb} {self.fields}"[:500]

    def all(self, name):
        return self.fields.get(name, [])

    def value(self, name="value"):
        return load(self[name]) if name in self.fields else MISS

    def pairs(self):
        return dict(zip(self.all("key"), map(load, self.all("value")), strict=True))


def write(verb, fields):
    """The bytes of a line. A list repeats its field."""
    parts = [verb]
    for name, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            text = json.dumps(value) if isinstance(value, bool) else str(value)
            parts.append(f"{name}={text.translate(_ESCAPES)}")
    return ("\t".join(parts) + "\n").encode()


def option_fields(options):
    """`origin_` is the option `origin`, whose own name the harness uses for the test's origin."""
    return {f"opt.{name.removesuffix('_')}": value for name, value in options.items()}


def pair_fields(mapping):
    return {"key": list(mapping), "value": [dump(value) for value in mapping.values()]}


def dump(value):
    return UNDEFINED.value if value is UNDEFINED else json.dumps(value, separators=(",", ":"))


def load(text):
    return UNDEFINED if text == UNDEFINED.value else json.loads(text)
