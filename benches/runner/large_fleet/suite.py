"""The scenarios by name. Each is given a new Redis and a scale, and yields figures."""

import logging
import resource

from harness import Server
from runner.large_fleet import capacity, cliffs, crowds, queues
from runner.large_fleet.scale import QUICK, Scale

SCENARIOS = {
    "Waiters": crowds.waiters,
    "Deploy": crowds.deploy,
    "Large value": crowds.large_value,
    "Invalidated query": queues.invalidated_query,
    "Failing origin": queues.failing_origin,
    "Empty Redis": cliffs.empty_redis,
    "Small pool": queues.small_pool,
    "Unrelated tags": cliffs.unrelated_tags,
}
#: The figures of "Sizing" in docs/redis.md.
COSTS = {"Idle": capacity.idle_members, "Entries": capacity.entries, "Writes": capacity.writes}
DESCRIPTORS = 8192


def measure(scenario, quick):
    # A member has two connections. Redis inherits this limit too.
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, min(DESCRIPTORS, most)), most))
    # The outage would be logged by every process. Failures are counted instead.
    logging.getLogger("herdgate").setLevel(logging.CRITICAL)
    with Server() as server:
        return {"figures": list(scenario(server, QUICK if quick else Scale()))}
