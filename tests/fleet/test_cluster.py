"""What only a cluster can get wrong."""

import pytest

from harness import INVALIDATIONS, MISS, Cluster, Load, eventually


@pytest.mark.stores("cluster")
@pytest.mark.parametrize("namespace", ["{{{}}}", "{{}}{}", "}}{}{{"])
def test_braces_cause_no_slot_error_and_keys_still_spread(fleet, open_cache, servers, namespace):
    cache = open_cache(namespace=namespace.format(fleet.namespace), max_memory=0)
    rows = {f"{shape}{n}": n for shape in ("{same}", "{}", "}", "{") for n in range(20)}
    assert cache.fetch_many(list(rows), rows, tags=["t"]) == cache.get_many(list(rows)) == rows
    for primary in servers.primaries():
        assert primary.client.keys(f"*{fleet.namespace}*same*"), "a shard got no key"
    for key in "{same}", "{}", "}":
        assert cache.add(key, 1) and cache.incr(key) == 2 and cache.touch(key)
        for invalidate in INVALIDATIONS.values():
            cache.set(key, "old", tags=["t"])
            assert invalidate(cache, key) is True
            assert cache.fetch(key, "new") == "new"
    assert cache.stats()["redis_errors"] == 0


def test_slots_that_move_in_mid_fetch_keep_their_leases_and_tags(fleet, kinds):
    with Cluster() as cluster:
        agents = [fleet.connect(kind, cluster.url) for kind in kinds]
        with Load(agents):
            for agent, ends in zip(agents, ["during", "after"] * len(agents), strict=False):
                key = agent.kind
                leader = agent.start_fetch(key, tags=["t"])
                leader.fetcher()
                waiters = [other.start_waiting(key) for other in agents]
                finish_moving = cluster.start_moving(fleet.redis_key(key))
                if ends == "after":
                    finish_moving()
                leader.fetcher().finish("value")
                assert {call.value() for call in [leader, *waiters]} == {"value"}
                if ends == "during":
                    finish_moving()
                assert len(fleet.fetchers(key)) == 1

            finish_moving = cluster.start_moving(f"herdgate:{fleet.namespace}")
            assert fleet.start(kinds[0], cluster.url).get(kinds[0]) == "value"
            assert agents[0].invalidate_tags("t") is True
            finish_moving()
            for agent in agents:
                eventually(lambda agent=agent: agent.get(kinds[0]) is MISS)
