"""Checks of a set-up as a whole, for tests of connections."""

import re

import pytest

from harness.calls import AgentError
from harness.invalidations import INVALIDATIONS
from harness.lines import MISS
from harness.waiting import eventually


def assert_everything_works(fleet, kinds, url):
    """Use every script and the bus, in every kind of agent."""
    agents = [fleet.connect(kind, url) for kind in kinds]
    leader = agents[0].start_fetch("shared")
    leader.fetcher()
    waiters = [agent.start_waiting("shared") for agent in agents[1:]]
    leader.fetcher().fail("hands the lease over")
    waiters[0].fetcher().finish("value")
    assert leader.error() and {waiter.value() for waiter in waiters} == {"value"}
    for writer, reader in zip(agents, agents[1:] + agents[:1], strict=True):
        key = writer.kind
        assert writer.add(key, 1, ttl="infinity") and writer.incr(key) == 2 and writer.touch(key)
        assert reader.fetch_many([key, f"{key} too"], {}) == {key: 2, f"{key} too": None}
        for name, invalidate in INVALIDATIONS.items():
            assert reader.fetch(name + key, "old", tags=["t"]) == "old"
            assert invalidate(writer, name + key) is True
            eventually(lambda reader=reader, key=name + key: reader.get(key) in (MISS, "new"))
    assert [agent.stats()["redis_errors"] for agent in agents] == [0] * len(agents)


def assert_refused(fleet, kinds, url, cause):
    """Reads go on, and the cause is named without the password."""
    agents = [fleet.start(kind, url) for kind in kinds]
    for agent in agents:
        assert [agent.fetch("k", value) for value in (1, 2)] == [1, 1]
        eventually(lambda agent=agent: agent.health()["redis"] == "refused")
        health, logs = agent.health(), eventually(agent.logs)
        assert not health["ok"] and re.search(cause, health["error"], re.IGNORECASE), health
        assert "error" in dict(logs), logs
        with pytest.raises(AgentError, match=r"^Unconfirmed") as raised:
            agent.incr("count")
        assert "hunter2" not in f"{health} {logs} {raised.value}"
    return agents
