"""Times one case: each subject in a process of its own, taking turns.

A subject's process checks its answers, describes itself, and then for each number that it reads
makes that many calls and writes the nanoseconds that they took.
"""

import os
import statistics
import time
from contextlib import ExitStack
from dataclasses import asdict, replace

from harness import Server
from runner import inputs
from runner.child import Child, script

ROUNDS = 7
ROUND_SECONDS = 0.035
# Many keys get longer rounds, or the pauses between rounds would expire most tickets.
MANY_KEYS, LONG_ROUND_SECONDS = 100_000, 0.15
QUICK_KEYS = 200
# V8 optimises code only after thousands of calls, which is more than slow calls make in the rounds.
WARM_UP_CALLS, LONGEST_WARM_UP_SECONDS = 10_000, 2


def measure(case, quick):
    """Return each subject's description and median time for a call, and the fastest peer."""
    work = shrunk(case.work) if quick else case.work
    rounds, seconds = ROUNDS, LONG_ROUND_SECONDS if work.keys >= MANY_KEYS else ROUND_SECONDS
    if quick:
        rounds, seconds = 1, 0.002
    with Server() as server, ExitStack() as stack:
        children, subjects = _start_all(stack, case, work, server)
        _check_alike(case, subjects)
        counts = {name: calibrate(child, work.callers, seconds) for name, child in children.items()}
        for name in children if case.language == "node" and not quick else []:
            warm_up(children[name], counts[name])
        times = take_turns(
            children, rounds, lambda name: time_calls(children[name], counts[name]) / counts[name]
        )
    for name, subject in subjects.items():
        subject["ns"] = times[name]
    peer = min(case.peers, key=lambda name: subjects[name]["ns"])
    ratio = subjects[peer]["ns"] / subjects["herdgate"]["ns"]
    return {"subjects": subjects, "peer": peer, "ratio": ratio}


def take_turns(names, rounds, run):
    """Each name's median of `run(name)`. They alternate, so that the machine's drift falls on all."""
    samples = {name: [] for name in names}
    for turn in range(rounds):
        for name in reversed(samples) if turn % 2 else samples:
            samples[name].append(run(name))
    return {name: statistics.median(own) for name, own in samples.items()}


def start(stack, language, subject, work, server=None, capacity=None):
    """Start a subject's process. Its first message describes it, once its cache is full."""
    redis = server.url if work.store != "memory" else ""
    if language in ("python", "node"):
        child = stack.enter_context(Child(script(language, "calls")))
        job = asdict(work) | {"subject": subject, "redis": redis}
        job |= {"capacity": capacity or work.keys * 2, "fields": inputs.fields(work.value)}
        child.send(job | {"trace": inputs.trace(work.traffic, work.keys)})
        return child
    tags = "tagged" if work.tagged else "untagged"
    arguments = [str(work.callers), str(work.keys), inputs.text(work.value), tags, redis]
    if language != "rust" and subject == "herdgate":
        command = [os.environ["BENCH_C"] + language, work.operation, *arguments]
    else:
        command = [os.environ["BENCH_RUST"], subject, *arguments]
    return stack.enter_context(Child(command))


def _start_all(stack, case, work, server):
    children, subjects, capacity = {}, {}, None
    # Under traffic, peers wait to learn how many entries herdgate holds.
    stages = (
        [["herdgate"], case.others] if work.operation == "traffic" else [["herdgate", *case.others]]
    )
    for names in stages:
        for name in names:
            children[name] = start(stack, case.language, name, work, server, capacity)
        subjects |= {name: children[name].receive() for name in names}
        capacity = subjects["herdgate"].get("entries")
    return children, subjects


def _check_alike(case, subjects):
    for peer in case.peers:
        if subjects[peer]["copies"] != subjects["herdgate"]["copies"]:
            raise RuntimeError(
                f"only one of herdgate and {peer} copies its values: move it to `beside`"
            )


def calibrate(child, callers, seconds):
    """The number of calls that fills a round twice running, the first time being a warm-up."""
    count, full_rounds = callers, 0
    while full_rounds < 2:
        began = time.perf_counter()
        time_calls(child, count)
        took = time.perf_counter() - began
        if took >= seconds * 0.7:
            full_rounds += 1
        else:
            count, full_rounds = callers * int(count / callers * min(8, seconds / took) + 1), 0
    return count


def warm_up(child, count):
    deadline = time.perf_counter() + LONGEST_WARM_UP_SECONDS
    for _ in range(0, WARM_UP_CALLS, count):
        if time.perf_counter() < deadline:
            time_calls(child, count)


def time_calls(child, count):
    child.send(count)
    return child.receive()


def shrunk(work):
    small = replace(work, keys=min(work.keys, QUICK_KEYS), batch=min(work.batch, QUICK_KEYS))
    small = replace(small, callers=min(work.callers, QUICK_KEYS))
    return replace(small, max_memory="32KiB") if work.operation == "traffic" else small
