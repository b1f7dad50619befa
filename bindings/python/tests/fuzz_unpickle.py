"""Fuzzes the loader of unsigned pickles by rearranging the opcodes of real ones.

Whatever the bytes, it must not crash, hang or fill the memory, build a class that is not listed,
change one that is, or give another value than pickle's own loader does.
"""

import argparse
import faulthandler
import gc
import io
import pickle
import pickletools
import random
import re
import resource
import signal
import time
from itertools import pairwise
from pathlib import Path
from types import FunctionType

from models import LEAVES, TYPES, Colour, random_value, shape

from herdgate._native import unpickle
from herdgate._values.classes import reachable
from herdgate._values.unsigned import Allowlist

# Of address space, of which a free-threaded Python reserves a gigabyte at its start.
MEMORY_BYTES = 2 << 30
HANG_SECONDS = 60
LISTED = [cls for cls, _ in reachable(TYPES)]
STANDARD_MODULES = {type(leaf).__module__ for leaf in LEAVES} - {"models"} | {
    "collections",
    "zoneinfo",
}
CONTAINERS = (list, tuple, dict, set, frozenset, bytearray)


class Unlisted:
    pass


class Reference(pickle.Unpickler):
    """Unsafe on its own, so it is given only what the native loader has accepted."""

    def find_class(self, module, name):
        return RULES.find(module, name)


def opcodes(payload):
    """The opcodes with their operands, less the protocol, the frames and the end."""
    steps = list(pickletools.genops(payload))
    spans = pairwise(steps)
    return [
        payload[start:end]
        for (opcode, _, start), (_, _, end) in spans
        if opcode.name not in ("PROTO", "FRAME")
    ]


def phrase(value):
    return b"".join(opcodes(pickle.dumps(value, 5)))


RULES = Allowlist(LISTED)
PHRASES = [
    *(opcode.code.encode("latin-1") for opcode in pickletools.opcodes),
    *(b"h%c" % index for index in range(8)),
    *(phrase(cls) + ending for cls in LISTED for ending in (b"", b")\x81", b")R")),
    *(phrase(cls) for cls in {*CONTAINERS, *(type(leaf) for leaf in LEAVES[1:])}),
    *map(phrase, [Unlisted, Unlisted(), eval, getattr, type, object, range(10**15), "1e999999999"]),
    *map(phrase, ["__class__", "__dict__", "__init__", "default_factory", (None, {"a": 1})]),
    b"}" + phrase("append") + phrase(list) + b"sb" + phrase(range(10**15)) + b"a",
    phrase(range(10**15)) + b"b",
    *(b"\x85R", b"\x86R", b"\x85\x81", b"}\x92", b"\x85b"),
]


def mutate(rng, steps, donor):
    at = rng.randrange(len(steps) + 1)
    end, choice = at + rng.randrange(4), rng.randrange(100)
    if choice < 15:
        del steps[at:end]
    elif choice < 50:
        steps[at : rng.choice([at, at + 1, end])] = rng.choices(PHRASES, k=rng.randint(1, 2))
    elif choice < 65:
        start = rng.randrange(len(donor))
        steps[at:end] = donor[start : start + rng.randrange(12)]
    elif choice < 80:
        # Another operand for the same opcode keeps the rest of the pickle in step.
        alike = [step for step in donor + steps if steps[at:] and step[0] == steps[at][0]]
        steps[at : at + 1] = rng.choices(alike, k=1) if alike else []
    elif choice < 92:
        damaged = bytearray(b"".join(steps[at : at + 1]) or b"N")
        damaged[rng.randrange(len(damaged))] = rng.choice([0, 0x7F, 0xFF, rng.randrange(256)])
        steps[at : at + 1] = [bytes(damaged)]
    else:
        # Repeating an opening and a closing as often nests whatever lies between them.
        times = rng.choice([2, 3, 300, 3000, 100_000 if choice == 99 else 5])
        close = rng.randint(at, len(steps))
        for start in close, at:
            repeated = b"".join(steps[start : start + rng.randint(1, 6)])
            if repeated and len(repeated) * times < 2_000_000:
                steps.insert(start, repeated * times)


def check_classes(value):
    parts, seen = [value], set()
    while parts:
        part = parts.pop()
        if id(part) in seen:
            continue
        seen.add(id(part))
        cls = part if isinstance(part, type) else type(part)
        if cls is FunctionType:
            assert part.__module__ == Allowlist.__module__, f"it found {part}"
            continue
        assert cls in LISTED or cls.__module__ in STANDARD_MODULES, f"it built a {cls}"
        assert part is not eval and cls not in (type, object), f"it found {part}"
        parts += parts_of(part)


def parts_of(value):
    cls = type(value)
    has_parts = cls in CONTAINERS or cls.__module__ in ("models", "collections")
    return gc.get_referents(value) if has_parts and cls is not Colour else []


def is_small(value):
    """Whether `describe` ends soon, as it does not on a cycle or on deeply nested sets."""
    level = [value]
    for _ in range(12):
        level = [part for parent in level for part in parts_of(parent)]
        if len(level) > 500:
            break
    return not level


def describe(value):
    return re.sub(" at 0x[0-9a-f]+", "", repr(shape(value)))


def check(payload):
    """Return whether the loader accepts the payload."""
    try:
        value = unpickle(RULES, payload)
    except MemoryError:
        raise
    except Exception:
        return False
    check_classes(value)
    if not is_small(value):
        return True
    try:
        expected = describe(Reference(io.BytesIO(payload)).load())
        found = describe(value)
    except Exception:
        # Half-made objects have no shape.
        return True
    assert found == expected, "pickle loads another value"
    return True


def fuzz(seed, rounds, note):
    """Return how many of the payloads were accepted. `note` is given each before it is loaded."""
    rng, accepted = random.Random(seed), 0
    samples = [opcodes(pickle.dumps(random_value(rng, rng.randint(1, 3)), 5)) for _ in range(50)]
    shared = [*LISTED, *Colour]
    before = [dict(vars(part)) for part in shared]
    for _ in range(rounds):
        steps = list(rng.choice(samples))
        for _ in range(rng.choice([1, 1, 2, 4])):
            mutate(rng, steps, rng.choice(samples))
        note(payload := b"".join([b"\x80\x05", *steps, b"."]))
        accepted += check(payload)
    assert [dict(vars(part)) for part in shared] == before, "a class or an enum's member changed"
    return accepted


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float)
    parser.add_argument("last", type=Path, help="a file for the payload that is being loaded")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    options = parser.parse_args()
    print(f"Fuzzing from --seed {options.seed}; a failure leaves its payload in {options.last}")
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    faulthandler.enable()
    # By processor time, so that a busy machine is no hang. The signal then ends the process.
    faulthandler.register(signal.SIGVTALRM, chain=True)
    end, seed, rounds, accepted = time.monotonic() + options.seconds, options.seed, 2000, 0
    with options.last.open("wb", buffering=0) as last:

        def note(payload):
            last.seek(0)
            last.truncate(last.write(payload))

        while seed == options.seed or time.monotonic() < end:
            signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
            accepted += fuzz(seed, rounds, note)
            seed += 1
    options.last.unlink()
    assert accepted, "no payload was accepted, so little was checked"
    print(f"{(seed - options.seed) * rounds:,} payloads, {accepted:,} accepted, no fault")


if __name__ == "__main__":
    main()
