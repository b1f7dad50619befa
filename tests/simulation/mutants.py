"""Shows that the simulation can fail: takes one safeguard at a time out of a copy of the core."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COPY = ROOT / "build" / "mutant"
HISTORIES = 3000
MOST_SECONDS = 900

# The safeguard, its file, its text, and what replaces that.
MUTANTS = [
    (
        "the fence",
        "fleet/scripts/leases/commit.lua",
        " or lease.valid == '0' or ",
        " or ",
    ),
    (
        "the heartbeat",
        "fleet/bus/health.rs",
        "Duration::from_millis(2500)",
        "Duration::from_secs(3600)",
    ),
    (
        "a ticket's revocation",
        "validity/revisions.rs",
        "self.revisions[0].fetch_add(1, SeqCst);",
        "",
    ),
    ("eviction on a bus message", "engine/bus.rs", "engine.invalidate(&key)", "drop(key)"),
    ("the replay after a failover", "fleet/state.rs", "outbox.replay_recent();", ""),
    (
        "the bound of two fetches",
        "fleet/scripts/leases/leases.lua",
        "running >= 2",
        "running >= 99",
    ),
    (
        "the check of a part at its outer entry's commit",
        "fleet/scripts/leases/mark.lua",
        "is_current and 1 or 0",
        "1",
    ),
    (
        "dropping a part's mark",
        "fleet/scripts/writes/invalidation.lua",
        "line.kind, known = false, true",
        "known = true",
    ),
    (
        "ending the tickets of a tag",
        "validity/ledger.rs",
        "self.revisions.revoke_tagged(tags);",
        "",
    ),
    ("the fleet's limit", "fleet/scripts/leases/slot.lua", "limit - 1, limit - 1", "limit, limit"),
    (
        "nested fetches' turns on a slot",
        "engine/flight/slots.rs",
        "Semaphore::new(1)",
        "Semaphore::new(9)",
    ),
    (
        "sharing an overtaken result",
        "fleet/overtaken.rs",
        "Release::Overtaken(result)",
        "Release::Abandoned",
    ),
    (
        "keeping an overtaken result from later calls",
        "engine/flight/remote.rs",
        "time.is_some_and(|time| time < result.until)",
        "time.is_some()",
    ),
    (
        "the bound of three slow failures",
        "engine/flight/state.rs",
        "MOST_SLOW_FAILURES: u32 = 3",
        "MOST_SLOW_FAILURES: u32 = 99",
    ),
    (
        "the tombstones after a restart",
        "engine/revalidation.rs",
        "!control.has_tombstone()",
        "control.has_tombstone() || true",
    ),
    ("ending a key's dependents in memory", "tiers.rs", "self.dependents.end(key);", ""),
]


def copy_workspace():
    shutil.rmtree(COPY, ignore_errors=True)
    for part in ("core", "tests/simulation"):
        shutil.copytree(ROOT / part, COPY / part, copy_function=shutil.copy)
    shutil.copy(ROOT / "Cargo.lock", COPY)
    manifest = (ROOT / "Cargo.toml").read_text()
    members = manifest[manifest.index("members = [") :].partition("]")[0]
    (COPY / "Cargo.toml").write_text(
        manifest.replace(members, 'members = ["core", "tests/simulation"')
    )


def is_caught(safeguard, file, text, replacement):
    path = COPY / "core" / "src" / file
    source = path.read_text()
    assert source.count(text) == 1, f"{file} no longer has {text!r}"
    path.write_text(source.replace(text, replacement))
    command = ["cargo", "run", "--quiet", "--package", "herdgate-simulation", "--", str(HISTORIES)]
    run = subprocess.run(
        command, cwd=COPY, capture_output=True, text=True, check=False, timeout=MOST_SECONDS
    )
    path.write_text(source)
    caught = run.stdout.startswith("broken promise")
    promise, seed = run.stdout.split(":")[1:2], run.stdout.rpartition("SEED=")[2].strip()
    print(
        f"without {safeguard}:{promise[0]} breaks at seed {seed}"
        if caught
        else run.stdout + run.stderr,
        flush=True,
    )
    return caught


if __name__ == "__main__":
    copy_workspace()
    missed = [mutant[0] for mutant in MUTANTS if not is_caught(*mutant)]
    sys.exit(f"not caught: {', '.join(missed)}" if missed else 0)
