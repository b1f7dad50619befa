"""`fleet_max_fetches` bounds what a whole fleet asks of an origin."""

import time

import pytest

from harness import answering, eventually

pytestmark = pytest.mark.stores("standalone", "cluster")


@pytest.fixture
def limited(fleet, kinds, url):
    """Starts one process of each kind."""

    def start(limit, redis=url, **options):
        options = {"fleet_max_fetches": limit, "queue_timeout": "1m"} | options
        return [fleet.connect(kind, redis, **options) for kind in kinds]

    return start


@pytest.fixture
def queued(fleet, servers):
    """Returns the members of the queue for a slot."""

    def members(origin="default", servers=servers):
        name = fleet.redis_key(f"%origin:{origin}")
        return servers.primary_of(name).client.zrangebyscore(name, 0, "+inf")

    return members


def enqueue(queued, agent, key, **options):
    """Start a call, and return it once it has its place in the queue."""
    before = set(queued())
    call = agent.start_fetch(key, **options)
    eventually(lambda: set(queued()) - before)
    return call


def drain(fleet, limit, total):
    """End `total` fetchers one by one, and check that `limit` of them run all along."""
    for left in range(total, 0, -1):
        eventually(lambda left=left: len(fleet.running()) >= min(limit, left))
        running = fleet.running()
        assert len(running) == min(limit, left)
        running[left % len(running)].finish(1)


def test_a_cold_start_uses_every_slot_and_no_more(fleet, limited):
    agents = limited(3)
    calls = [agent.start_fetch(agent.kind, callers=5, numbered=True) for agent in agents]
    calls += [agent.start_fetch("shared", callers=3) for agent in agents]
    drain(fleet, 3, 5 * len(agents) + 1)
    assert {value for call in calls for value in call.values()} == {1}


def test_each_origin_has_its_own_slots(fleet, limited, queued):
    agents = limited("default=2,pricing=1")
    calls = [a.start_fetch(f"price {a.kind}", origin_="pricing") for a in agents]
    eventually(lambda: len(queued("pricing")) == len(agents) - 1 and fleet.running())
    rows = [agent.start_fetch(f"row {n}") for n, agent in enumerate(agents[:2])]
    for row in [row for row in rows if row.fetcher()]:
        row.fetcher().finish(1)
    drain(fleet, 1, len(agents))
    assert {call.value() for call in calls + rows} == {1}
    for agent in agents:
        error = agent.start_fetch("k", origin_="pricnig").error()
        assert error.kind == "InvalidOption" and "pricing" in error.message


def test_slots_go_in_order_of_arrival(fleet, limited, queued):
    agents = limited(1)
    calls = [agents[0].start_fetch("first")]
    calls[0].fetcher()
    calls += [enqueue(queued, agent, f"k{n}") for n, agent in enumerate(agents + agents[::-1])]
    for call in calls:
        fetcher = call.fetcher()
        assert fleet.running() == [fetcher]
        fetcher.finish(1)
        assert call.value() == 1


@pytest.mark.stores("standalone")
def test_a_process_asks_once_for_all_its_queued_calls(fleet, limited, queued, own_server):
    holder, *others = limited(1, own_server.url)
    calls = [holder.start_fetch("first")]
    calls[0].fetcher()
    calls += [agent.start_fetch(agent.kind, callers=10, numbered=True) for agent in others]
    eventually(lambda: len(queued(servers=own_server)) == 10 * len(others))
    # A holder's renewals measure the time: three a second. Only a waiter adds a positive score.
    with own_server.client.monitor() as monitor:
        renewals = asks = 0
        while renewals < 7:
            command, name, *rest = [*monitor.next_command()["command"].split(), ""]
            if command == "ZADD" and name.endswith("%origin:default"):
                renewals += rest[0].startswith("-")
                asks += not rest[0].startswith("-")
    assert asks <= 5 * len(others)
    drain(fleet, 1, 1 + 10 * len(others))
    assert {value for call in calls for value in call.values()} == {1}


def test_a_call_that_gets_no_slot_is_refused_or_served_stale(fleet, limited):
    agents = limited(1, queue_timeout="50ms", stale_if_error="1h")
    agents[0].fetch("expired", "old", ttl="10ms")
    holder = agents[0].start_fetch("slow")
    holder.fetcher()
    time.sleep(0.02)
    for agent in agents:
        error = agent.start_fetch("cold").error()
        assert error.kind == "Overloaded" and "default" in error.message
        assert agent.start_fetch_many(["a", "b"]).error().kind == "Overloaded"
        assert agent.start_fetch("expired").value() == "old"
    assert fleet.running() == [holder.fetcher()]
    holder.fetcher().finish(1)
    assert holder.value() == 1


def test_waiters_in_other_processes_share_the_end_of_the_queue(fleet, kinds, url, limited, queued):
    agents = limited(1)
    first = fleet.connect(kinds[0], url, fleet_max_fetches=1, queue_timeout="2s")
    agents[0].fetch("expired", "old", ttl="10ms", stale_if_error="1h")
    holder = agents[0].start_fetch("slow")
    holder.fetcher()
    time.sleep(0.02)
    cold = [enqueue(queued, first, "cold")]
    expired = [enqueue(queued, first, "expired", stale_if_error="1h")]
    cold += [agent.start_fetch("cold") for agent in agents]
    expired += [agent.start_fetch("expired", stale_if_error="1h") for agent in agents]
    # These would queue for a minute by themselves.
    assert {call.error().kind for call in cold} == {"Overloaded"}
    assert {call.value() for call in expired} == {"old"}
    holder.fetcher().finish(1)
    assert holder.value() == 1


def test_a_killed_holders_slots_come_back(fleet, kinds, url, limited, queued):
    agents = limited(2)

    def seconds_until_back(prefix):
        victim = fleet.connect(kinds[-1], url, fleet_max_fetches=2, queue_timeout="1m")
        victim.start_fetch(f"{prefix} lost", callers=12, numbered=True).fetcher(1)
        eventually(lambda: len(queued()) == 10)
        calls = [enqueue(queued, agent, f"{prefix} {agent.kind}") for agent in agents[:2]]
        victim.kill()
        killed = time.monotonic()
        fetchers = [call.fetcher() for call in calls]
        seconds = time.monotonic() - killed
        for call, fetcher in zip(calls, fetchers, strict=True):
            fetcher.finish(1)
            assert call.value() == 1
        return seconds

    # A loaded machine can only make a round slower.
    assert any(seconds_until_back(prefix) < 1.5 for prefix in "abc")


def test_a_cancelled_call_leaves_the_queue(fleet, limited, queued):
    agents = limited(1)
    holder = agents[0].start_fetch("slow")
    holder.fetcher()
    for agent in [agent for agent in agents if agent.mode == "async"]:
        call = enqueue(queued, agent, agent.kind)
        call.cancel()
        assert call.error().kind == "Cancelled"
        eventually(lambda: not queued())
    holder.fetcher().finish(1)
    assert [holder.value()] + [a.fetch(a.kind, 1) for a in agents] == [1] * (len(agents) + 1)


def test_a_nested_call_takes_over_a_key_whose_lease_is_queueing(fleet, limited, queued):
    agents = limited(1)
    for outer, other in zip(agents, agents[1:] + agents[:1], strict=True):
        page, part = outer.start_fetch(f"page {outer.kind}"), f"part {outer.kind}"
        page.fetcher()
        waiting = enqueue(queued, other, part)
        assert outer.fetch(part, "nested", inside=page.fetcher()) == "nested"
        # The page still has the only slot.
        assert waiting.value() == "nested"
        page.fetcher().finish(1)
        assert page.value() == 1


@pytest.mark.stores("standalone")
def test_a_hit_asks_for_no_slot(fleet, limited, own_server):
    agents = limited(1, own_server.url)
    agents[0].fetch("k", "value")
    with own_server.client.monitor() as monitor:
        eventually(lambda: not own_server.client.exists(fleet.redis_key("%origin:default")))
        own_server.client.echo("begin")
        assert {agent.fetch("k", "unused") for agent in agents + agents} == {"value"}
        own_server.client.echo("end")
        commands = iter(lambda: monitor.next_command()["command"], "ECHO end")
        assert "%origin" not in "".join(commands).partition("ECHO begin")[2]


def test_a_refresh_yields_to_a_miss(fleet, limited, queued):
    agents = limited(1, stale="1h")
    agents[0].fetch("stale", "old", ttl="10ms")
    holder = agents[0].start_fetch("slow")
    holder.fetcher()
    miss = enqueue(queued, agents[-1], "cold")
    time.sleep(0.02)
    for agent in agents:
        for background in False, True:
            assert agent.start_fetch("stale", background=background).value() == "old"
    for call in holder, miss:
        call.fetcher().finish(1)
        assert call.value() == 1
    assert len(fleet.fetchers("stale")) == 1
    eventually(lambda: agents[0].fetch("stale", "new") == "new")


@pytest.mark.stores("standalone")
def test_without_redis_each_process_keeps_to_its_share(fleet, kinds, limited, own_server):
    agents = limited(2 * len(kinds), own_server.url, redis_timeout=None)
    members = fleet.redis_key("%members:")
    eventually(lambda: own_server.client.zcard(members) == len(agents))
    # Each process learns the fleet's size when it next reports.
    latest = own_server.client.zrange(members, -1, -1, withscores=True)[0][1]
    eventually(lambda: own_server.client.zcount(members, 0, latest - 1) == 0)
    own_server.kill()
    calls = [agent.start_fetch(agent.kind, callers=5, numbered=True) for agent in agents]
    for call in calls:
        for done in range(5):
            call.fetcher(min(done + 1, 4))
            assert len(call.fetchers) == min(done + 2, 5)
            call.fetchers[done].finish(1)
        assert call.values() == [1] * 5


@pytest.mark.stores("standalone")
@pytest.mark.parametrize("mishap", ["a flush", "a restart", "another type under the slots' name"])
def test_the_queue_goes_on_after(fleet, limited, queued, own_server, mishap):
    holder, *others = limited(1, own_server.url)
    first = holder.start_fetch("first")
    first.fetcher()
    calls = [a.start_fetch(a.kind, callers=5, numbered=True, origin=answering(1)) for a in others]
    eventually(lambda: len(queued(servers=own_server)) == 5 * len(others))
    name = fleet.redis_key("%origin:default")
    if mishap == "a restart":
        own_server.kill()
        own_server.start()
    else:
        own_server.run(*(["FLUSHALL"] if mishap == "a flush" else ["SET", name, "damage"]))
    eventually(lambda: own_server.client.type(name) == b"zset")
    first.fetcher().finish(1)
    assert {value for call in [first, *calls] for value in call.values()} == {1}
