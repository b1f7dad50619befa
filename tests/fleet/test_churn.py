"""Random reads, cancellations and invalidations in a mixed fleet, with every answer checked."""

import random
from collections import Counter, deque

import pytest

from harness import eventually

pytestmark = pytest.mark.stores("standalone", "sentinel", "cluster")
KEYS = ["a", "b", "c"]
STEPS = 500


class Origin:
    """Each key's value is its number of updates. A fetcher reads when it starts, and ends later."""

    def __init__(self):
        self.rows = dict.fromkeys(KEYS, 0)
        self._slow = deque()

    def single(self, fetcher):
        value = self.rows[fetcher.key]
        self._slow.append(lambda: fetcher.finish(value, tags=[fetcher.key]))

    def batch(self, fetcher):
        rows = {key: self.rows[key] for key in fetcher.keys}
        self._slow.append(lambda: fetcher.finish_many(rows, tags=fetcher.keys))

    def finish(self, at_most):
        for _ in range(min(at_most, len(self._slow))):
            self._slow.popleft()()


@pytest.mark.parametrize("seed", [1, 2])
def test_no_process_reads_behind_its_own_invalidations(everyone, seed):
    draw, origin, reads = random.Random(seed), Origin(), []
    # By agent and key: the update that the agent's last invalidation followed.
    known = {agent: Counter() for agent in everyone}
    for _ in range(STEPS):
        agent, key = draw.choice(everyone), draw.choice(KEYS)
        action = draw.choice(["read"] * 4 + ["batch", "cancel", "update", "finish", "finish"])
        options = {"background": draw.random() < 0.3, "stale": draw.choice(["0s", "1h"])}
        if action == "update":
            origin.rows[key] += 1
            assert draw.choice([agent.delete, agent.invalidate_tags])(key)
            known[agent][key] = origin.rows[key]
        elif action == "finish":
            origin.finish(at_most=2)
        elif action == "batch":
            call = agent.start_fetch_many(draw.sample(KEYS, 2), origin=origin.batch, **options)
            reads.append((call, None, known[agent].copy()))
        else:
            call = agent.start_fetch(key, origin=origin.single, **options)
            if action == "cancel" and agent.mode == "async":
                call.cancel()
            reads.append((call, key, known[agent].copy()))

    def is_quiet():
        origin.finish(at_most=STEPS)
        return all(call.is_done() for call, *_ in reads) and not any(
            agent.stats()["flights"] for agent in everyone
        )

    eventually(is_quiet)
    for call, key, floors in reads:
        (reply,) = call.replies
        if reply.verb == "error":
            assert reply["kind"] == "Cancelled", reply
        else:
            answers = {key: reply.value()} if key else reply.pairs()
            assert all(value >= floors[each] for each, value in answers.items()), (reply, floors)
    for agent in everyone:
        eventually(lambda agent=agent: agent.fetch_many(KEYS, origin.rows) == origin.rows)
