"""What has happened lately, on the driver's clock.

A call begins before its command is sent and ends after its reply is read, and a fetch begins after
its report is read. So when one time here is before another, it was in the agents too.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum
from itertools import count
from math import inf as NEVER

TTL = 10
JITTER = 0.1
TAGS = 16
EVERYTHING = "*"
# Longer than any value can be served, or any call can take.
REMEMBERED = 120


class Made(Enum):
    FETCHING = "fetching"
    FETCHED = "fetched"
    FAILED = "failed"
    SET = "set"
    SET_UNCONFIRMED = "set, unconfirmed"


class Fault(Enum):
    CUT_OFF = "cut off from Redis"
    DEAF_BUS = "deaf to the bus"
    STALLED = "not known to be well for as long as a lease lasts"


@dataclass
class Version:
    """One value of the origin. Each fetch and each `set` has its own number."""

    number: int
    key: str
    member: object
    how: Made
    began: float
    ended: float = NEVER


@dataclass
class Invalidation:
    """`reach` is a key, a tag or EVERYTHING. `settled` is when it was confirmed or lost."""

    reach: str
    member: object
    began: float
    returned: float = NEVER
    confirmed: float = NEVER
    settled: float = NEVER


@dataclass
class Read:
    """`stale` is how many seconds past `ttl` the reader's options allow."""

    member: object
    stale: float
    began: float
    ended: float


@dataclass
class Trouble:
    """It lasts from the fault until, once that is `mended`, the member says that it is well."""

    fault: Fault
    member: object
    began: float
    mended: float = NEVER
    ended: float = NEVER


@dataclass
class History:
    versions: dict = field(default_factory=lambda: defaultdict(dict))
    invalidations: dict = field(default_factory=lambda: defaultdict(list))
    troubles: list = field(default_factory=list)
    _numbers: count = field(default_factory=count)

    def new_version(self, key, member, how, now):
        version = Version(next(self._numbers), key, member, how, now)
        self.versions[key][version.number] = version
        return version

    def new_invalidation(self, reach, member, now):
        invalidation = Invalidation(reach, member, now)
        self.invalidations[reach].append(invalidation)
        return invalidation

    def invalidations_of(self, key):
        for reach in key, tag_of(key), EVERYTHING:
            yield from self.invalidations.get(reach, ())

    def troubles_during(self, start, end, fault=None, member=None):
        return [
            trouble
            for trouble in self.troubles
            if trouble.began <= end and start <= trouble.ended
            if fault in (None, trouble.fault) and member in (None, trouble.member)
        ]

    def forget_the_past(self, now):
        horizon = now - REMEMBERED
        for key, versions in list(self.versions.items()):
            self.versions[key] = {n: v for n, v in versions.items() if v.began > horizon}
            if not self.versions[key]:
                del self.versions[key]
        for invalidations in self.invalidations.values():
            invalidations[:] = [each for each in invalidations if each.settled > horizon]
        self.troubles[:] = [trouble for trouble in self.troubles if trouble.ended > horizon]


def tag_of(key):
    """Keys are `k<number>`."""
    return f"t{int(key[1:]) % TAGS}"
