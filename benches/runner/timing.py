"""Times one case: each subject in a process of its own, taking turns.

A subject's process checks its answers, describes itself, and then for each number that it reads
makes that many calls and writes the nanoseconds that they took.
"""

import os
import statistics
import time
from contextlib import ExitStack
from dataclasses import asdict, replace

from runner import inputs
from runner.child import Child, script

ROUNDS = 7
ROUND_SECONDS = 0.035
NEAR_FLOOR = 1.2
# Many keys get longer rounds, or the pauses between rounds would expire most tickets.
MANY_KEYS, LONG_ROUND_SECONDS = 100_000, 0.15
QUICK_KEYS = 200
# V8 optimises code only after thousands of calls, which is more than slow calls make in the rounds.
WARM_UP_CALLS, LONGEST_WARM_UP_SECONDS = 10_000, 2


def measure(case, server, quick):
    """Return each subject's description and median time for a call, and the verdict."""
    work = _shrunk(case.work) if quick else case.work
    rounds, seconds = ROUNDS, LONG_ROUND_SECONDS if work.keys >= MANY_KEYS else ROUND_SECONDS
    if quick:
        rounds, seconds = 1, 0.002
    server.run("FLUSHALL")
    with ExitStack() as stack:
        children, subjects = _start(stack, case, work, server)
        _check_alike(case, subjects)
        counts = {
            name: _calibrate(child, work.callers, seconds) for name, child in children.items()
        }
        for name in children if case.language == "node" and not quick else []:
            _warm_up(children[name], counts[name])
        samples = {name: [] for name in children}
        for turn in range(rounds):
            for name in reversed(children) if turn % 2 else children:
                samples[name].append(_run(children[name], counts[name]) / counts[name])
    for name, subject in subjects.items():
        subject |= {"ns": statistics.median(samples[name]), "samples": samples[name]}
    roles = {"peers": case.peers, "floor": case.floor, "bound": case.bound, "beside": case.beside}
    return {"subjects": subjects} | roles | _judge(case, subjects)


def _start(stack, case, work, server):
    job = asdict(work) | {
        "redis": server.url,
        "capacity": work.keys * 2,
        "fields": inputs.fields(work.value),
        "trace": inputs.trace(work.traffic, work.keys),
    }
    children, subjects = {}, {}
    # Under traffic, peers wait to learn how many entries herdgate holds.
    stages = (
        [["herdgate"], case.others] if work.operation == "traffic" else [["herdgate", *case.others]]
    )
    for names in stages:
        for name in names:
            children[name] = stack.enter_context(Child(_command(case.language, name, work)))
        for name in names if case.language in ("python", "node") else []:
            children[name].send(job | {"subject": name})
        subjects |= {name: children[name].receive() for name in names}
        job["capacity"] = subjects["herdgate"].get("entries")
    return children, subjects


def _command(language, subject, work):
    if language in ("python", "node"):
        return script(language, "calls")
    arguments = [str(work.callers), str(work.keys), inputs.text(work.value)]
    if language != "rust" and subject == "herdgate":
        return [os.environ["BENCH_C"] + language, *arguments]
    return [os.environ["BENCH_RUST"], subject, *arguments]


def _check_alike(case, subjects):
    for peer in case.peers:
        if subjects[peer]["copies"] != subjects["herdgate"]["copies"]:
            raise RuntimeError(
                f"only one of herdgate and {peer} copies its values: move it to `beside`"
            )


def _calibrate(child, callers, seconds):
    """The number of calls that fills a round twice running, the first time being a warm-up."""
    count, full_rounds = callers, 0
    while full_rounds < 2:
        began = time.perf_counter()
        _run(child, count)
        took = time.perf_counter() - began
        if took >= seconds * 0.7:
            full_rounds += 1
        else:
            count, full_rounds = callers * int(count / callers * min(8, seconds / took) + 1), 0
    return count


def _warm_up(child, count):
    deadline = time.perf_counter() + LONGEST_WARM_UP_SECONDS
    for _ in range(0, WARM_UP_CALLS, count):
        if time.perf_counter() < deadline:
            _run(child, count)


def _run(child, count):
    child.send(count)
    return child.receive()


def _judge(case, subjects):
    ours = subjects["herdgate"]["ns"]
    against = case.against or min(case.peers, key=lambda peer: subjects[peer]["ns"])
    ratio = subjects[against]["ns"] / ours
    # A peer that beats the floor shows that the real one is lower.
    floor = case.floor and min(subjects[name]["ns"] for name in [case.floor, *case.peers])
    over_floor = floor and ours / floor
    # How many times faster herdgate has to become; 1 or less is a target met.
    gap = min(case.times / ratio, over_floor / NEAR_FLOOR if case.floor else float("inf"))
    return {
        "against": against,
        "ratio": ratio,
        "times": case.times,
        "over_floor": over_floor,
        "gap": gap,
        "allowed_ns": ours / gap,
        "met": gap <= 1,
    }


def _shrunk(work):
    small = replace(work, keys=min(work.keys, QUICK_KEYS), batch=min(work.batch, QUICK_KEYS))
    small = replace(small, callers=min(work.callers, QUICK_KEYS))
    return replace(small, max_memory="32KiB") if work.operation == "traffic" else small
