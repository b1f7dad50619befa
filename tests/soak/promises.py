"""The promises of docs/promises.md, checked as things happen. Each exemption is a limit stated there."""

from collections import Counter

from soak.history import JITTER, TTL, Fault, Made

# What a loaded machine may add to one message, or to one step of a process.
DELAY = 1
SILENT_BUS_BOUND = 3
LONGEST_RECOVERY = 20


class Broken(Exception):
    """The soak has failed."""


def ensure(holds, promise, *evidence):
    if not holds:
        raise Broken("\n  ".join([promise, *map(str, evidence)]))


class Checker:
    def __init__(self, history):
        self.counts = Counter()
        self._history = history

    def check_read(self, read, key, value):
        ensure(value and value["key"] == key, "the right value", read, key, value)
        version = self._history.versions[key].get(value["version"])
        ensure(version, "never too old", read, f"{key} had version {value['version']}, long gone")
        self._never_too_old(read, version)
        self._invalidation_wins(read, version)
        self.counts["reads checked"] += 1

    def rivals_of(self, fetch):
        """The running fetches and young entries that should have made a new fetch needless."""
        self.counts["keys fetched"] += 1
        young_since = fetch.began + DELAY - TTL * (1 - JITTER) / 2
        return [
            other
            for other in self._history.versions[fetch.key].values()
            if other.how in (Made.FETCHING, Made.FETCHED) and other.ended > young_since
            if other is not fetch and not self._excuses(fetch, other)
        ]

    def check_fetch(self, fetch, rival):
        """Call it late, since a stall is known only once it is over."""
        ensure(self._excuses(fetch, rival), "one fetch", fetch, rival)
        self.counts["second fetches after a stall"] += 1

    def _excuses(self, fetch, rival):
        since = rival.began - DELAY
        return any(
            trouble.fault is not Fault.STALLED or trouble.member in (fetch.member, rival.member)
            for trouble in self._history.troubles_during(since, fetch.began)
        ) or any(
            each.began <= fetch.began and each.settled >= since
            for each in self._history.invalidations_of(fetch.key)
        )

    def _never_too_old(self, read, version):
        # A life counts from when Redis stores the value, which a fault may have held up.
        held_up = self._history.troubles_during(
            version.began, version.ended + DELAY, Fault.CUT_OFF, version.member
        )
        stored = max([version.ended, *(trouble.ended for trouble in held_up)]) + DELAY
        ensure(read.began <= stored + TTL + read.stale, "never too old", read, version)

    def _invalidation_wins(self, read, version):
        for each in self._history.invalidations_of(version.key):
            if _ends(each, version) and each.returned < read.began:
                is_binding = each.member is read.member or self._has_reached(each, read)
                ensure(not is_binding, "invalidation wins", read, version, each)
                self.counts["old values within a stated limit"] += 1
                return

    def _has_reached(self, invalidation, read):
        """Whether another process's invalidation must hold for the read."""
        during = self._history.troubles_during
        if during(read.began, read.ended, Fault.CUT_OFF, read.member):
            return False
        bus_is_sound = not during(invalidation.began, read.ended, member=read.member)
        return read.began > invalidation.confirmed + (DELAY if bus_is_sound else SILENT_BUS_BOUND)


def _ends(invalidation, version):
    match version.how:
        case Made.SET:
            return version.ended < invalidation.began
        case Made.SET_UNCONFIRMED:
            # It may still be on its way to Redis, so only its own process can order the two.
            return version.ended < invalidation.began and version.member is invalidation.member
        case _:
            return version.began < invalidation.began
