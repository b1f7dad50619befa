"""Redis as providers hand it out, and servers that can never work."""

import subprocess
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

from harness import Certificates, Cluster, SentinelGroup, Server, ShardingProxy, eventually
from harness.checks import assert_everything_works, assert_refused

ROWS = {f"k{n}": n for n in range(50)}
EVERYTHING = ["allkeys", "allchannels", "+@all"]


def assert_batches_work(fleet, kinds, url):
    """Commands that queue up travel together, which is where a slot rule bites."""
    agents = [fleet.connect(kind, url) for kind in kinds]
    assert agents[0].fetch_many(list(ROWS), ROWS) == ROWS
    for agent in agents:
        assert agent.fetch_many(list(ROWS), {}) == ROWS
    assert agents[-1].delete_many(list(ROWS)) is True
    for agent in agents:
        eventually(lambda agent=agent: not agent.get_many(list(ROWS)))
        assert agent.stats()["redis_errors"] == 0
    return agents


def test_one_endpoint_that_enforces_slots_and_hides_its_cluster(fleet, kinds):
    """A cluster of one shard stands in for Azure's Enterprise policy and sharded Redis Cloud."""
    with Server("cluster-enabled yes") as server:
        server.run("CLUSTER", "ADDSLOTS", *range(16384))
        eventually(lambda: b"cluster_state:ok" in server.run("CLUSTER", "INFO"))
        server.run("ACL", "SETUSER", "default", "-cluster")
        assert_batches_work(fleet, kinds, server.url)
        assert_everything_works(fleet, kinds, server.url)


def test_a_plain_url_at_a_cluster_finds_its_primaries(fleet, kinds):
    with Cluster() as cluster:
        replica = cluster.servers[-1]
        agents = assert_batches_work(fleet, kinds, replica.url)

        def is_left():
            return not replica.client.client_list(_type="pubsub")

        eventually(is_left)
        cluster.kill(replica)
        for agent in agents:
            agent.wait_until_connected()
            assert agent.set_many(ROWS) is True


@pytest.mark.parametrize("closes_at", [(), ("EVAL",)])
def test_a_proxy_that_routes_by_first_key_confirms_nothing(fleet, kinds, closes_at):
    with Server() as one, Server() as other, ShardingProxy([one, other], closes_at) as proxy:
        for agent in assert_refused(fleet, kinds, proxy.url, "proxy"):
            assert agent.delete_many(list(ROWS)) is False
        assert one.client.keys() == other.client.keys() == []


@pytest.mark.parametrize("command", ["EVAL", "TIME", "SUBSCRIBE"])
def test_a_server_without_a_command_is_refused(fleet, kinds, command):
    with Server(f'rename-command {command} ""') as server:
        agent = fleet.start(kinds[0], server.url)
        assert agent.fetch("k", 1) == 1
        eventually(lambda: agent.health()["redis"] == "refused")
        assert "EVAL, SUBSCRIBE, and TIME" in agent.health()["error"]
        assert "error" in dict(eventually(agent.logs))


def test_a_missing_right_inside_a_script_is_refused(fleet, kinds, own_server):
    agent = fleet.connect(kinds[0], own_server.url)
    own_server.run("ACL", "SETUSER", "default", "-hset")
    assert agent.set("k", 1) is False
    health = agent.health()
    assert health["redis"] == "refused" and "ACL" in health["error"], health


def test_a_replicas_url_is_refused_until_it_is_promoted(fleet, kinds, own_server):
    with Server(f"replicaof {own_server.address.replace(':', ' ')}") as replica:
        eventually(replica.is_synced_replica)
        agents = assert_refused(fleet, kinds, replica.url, "replica.*primary's endpoint")
        replica.run("REPLICAOF", "NO", "ONE")
        for agent in agents:
            agent.wait_until_connected()


def test_a_url_that_is_wrong_about_tls_names_the_fix(fleet, kinds, own_server, tmp_path):
    with Server(tls=Certificates(tmp_path)) as secure:
        assert_refused(fleet, kinds[:1], f"redis://{secure.address}", "write rediss://")
    agent = fleet.start(
        kinds[0], f"rediss://{own_server.address}?ssl_cert_reqs=none", redis_timeout="200ms"
    )
    eventually(lambda: "write redis://" in agent.health()["error"])
    assert agent.health()["redis"] == "refused"


def test_a_sentinels_login_and_port_name_their_fixes(fleet, kinds):
    with Server(sentinel=True) as sentinel:
        assert_refused(fleet, kinds[:1], sentinel.url, r"redis\+sentinel://")
        sentinel.run("ACL", "SETUSER", "default", ">hunter2")
        url = f"redis+sentinel://{sentinel.address}/main"
        assert_refused(fleet, kinds[:1], url, "sentinel_password")


def test_a_sentinel_that_names_a_demoted_primary_is_left(fleet, kinds):
    with SentinelGroup() as group:
        old, new = group.servers
        # The sentinels must not undo the change.
        for sentinel in group.sentinels:
            sentinel.run("SENTINEL", "REMOVE", "main")
        new.run("REPLICAOF", "NO", "ONE")
        old.run("REPLICAOF", *new.address.split(":"))
        # It would take writes, so only its role gives it away.
        old.client.config_set("replica-read-only", "no")
        for sentinel, named in zip(group.sentinels, [new, old, old], strict=True):
            sentinel.run("SENTINEL", "MONITOR", "main", *named.address.split(":"), 3)
        assert fleet.connect(kinds[0], group.url).set("k", 1) is True
        assert new.client.exists(fleet.redis_key("k"))


@pytest.mark.parametrize("servers_class", [Cluster, SentinelGroup])
def test_announced_addresses_are_verified_under_the_urls_name(
    fleet, kinds, tmp_path, servers_class
):
    with servers_class(tls=Certificates(tmp_path, server_name="localhost")) as servers:
        assert_refused(fleet, kinds[:1], servers.url, "certificate")
        assert_batches_work(fleet, kinds[:1], servers.url.replace("127.0.0.1", "localhost"))


def self_signed(folder, name, version_1=False):
    """Make a certificate as `openssl` does by default: a CA's, with a common name and no other."""
    pem, key, request = (folder / f"{name}.{ending}" for ending in ("pem", "key", "csr"))
    new = "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=redis"
    steps = [f"{new} -keyout {key} -x509 -out {pem}"]
    if version_1:
        steps = [
            f"{new} -keyout {key} -out {request}",
            f"openssl x509 -req -in {request} -signkey {key} -out {pem}",
        ]
    for step in steps:
        subprocess.run(step.split(), check=True, capture_output=True)
    return SimpleNamespace(server=pem, server_key=key, authority=pem, query=str)


def test_a_self_signed_certificate_can_be_pinned(fleet, kinds, tmp_path):
    own, other = self_signed(tmp_path, "own"), self_signed(tmp_path, "other")
    with Server("tls-auth-clients no", tls=own) as server:
        pinned, foreign = (server.url + urlencode({"ssl_ca_certs": c.server}) for c in (own, other))
        assert fleet.connect(kinds[0], pinned).set("k", 1) is True
        assert_refused(fleet, kinds[:1], foreign, "certificate")


def test_with_checks_off_even_an_x509_version_1_certificate_passes(fleet, kinds, tmp_path):
    with Server("tls-auth-clients no", tls=self_signed(tmp_path, "old", version_1=True)) as server:
        for waiver in "ssl_cert_reqs=none", "skip_verify=true", "verifyPeer=NONE", "#insecure":
            assert fleet.connect(kinds[0], server.url + waiver).set("k", 1) is True


def test_a_user_name_with_no_password_logs_in_as_that_user(fleet, kinds, own_server):
    own_server.run("ACL", "SETUSER", "app", "on", "nopass", *EVERYTHING)
    fleet.connect(kinds[0], own_server.url.replace("://", "://app@"))
    assert [client["user"] for client in own_server.client.client_list()].count("app") == 2


@contextmanager
def rotating(tmp_path, *config):
    """Yield a server, the options of a cache with a `password_file`, and a function to rotate it."""
    path = tmp_path / "password"
    with Server(*config) as server:

        def rotate(password):
            server.run("ACL", "SETUSER", "app", "resetpass", "on", f">{password}", *EVERYTHING)
            (tmp_path / "next").write_text(f"{password}\n")
            (tmp_path / "next").replace(path)

        rotate("first")
        url = server.url.replace("://", "://app@")
        yield server, {"redis": url, "password_file": str(path)}, rotate


def logged_in_clients(server):
    return {client["id"] for client in server.client.client_list() if client["user"] == "app"}


def test_a_rotated_password_reaches_open_connections_with_no_gap_on_the_bus(fleet, kinds, tmp_path):
    with rotating(tmp_path) as (server, options, rotate):
        agents = [fleet.connect(kind, **options) for kind in kinds]
        for agent in agents:
            agent.fetch("k", "old")
        before, logins = logged_in_clients(server), server.calls()["auth"]
        rotate("second")
        eventually(lambda: server.calls()["auth"] == logins + 2 * len(agents))
        assert logged_in_clients(server) == before and server.run("ACL", "LOG") == []
        assert agents[0].set("k", "new") is True
        for agent in agents:
            eventually(lambda agent=agent: agent.get("k") == "new")
            assert agent.stats()["redis_errors"] == 0

        server.client.client_kill_filter(user="app")
        eventually(lambda: len(logged_in_clients(server) - before) == len(before))


def test_without_resp3_a_rotation_subscribes_again(fleet, kinds, tmp_path):
    with rotating(tmp_path, 'rename-command HELLO ""') as (server, options, rotate):
        agent = fleet.connect(kinds[0], **options)
        before = logged_in_clients(server)
        rotate("second")
        eventually(lambda: len(logged_in_clients(server) - before) == 1)
        agent.wait_until_connected()


def test_a_wrong_new_password_is_logged_and_the_connection_kept(fleet, kinds, tmp_path):
    with rotating(tmp_path) as (_, options, _):
        agent = fleet.connect(kinds[0], **options)
        (tmp_path / "next").write_text("hunter2")
        (tmp_path / "next").replace(options["password_file"])
        ((level, message),) = eventually(agent.logs)
        assert level == "error" and "password_file" in message and "hunter2" not in message
        assert agent.set("k", 1) is True


def test_a_missing_password_file_is_named_until_it_appears(fleet, kinds, tmp_path):
    with rotating(tmp_path) as (_, options, rotate):
        (tmp_path / "password").unlink()
        agent = fleet.start(kinds[0], **options)
        eventually(lambda: "cannot be read" in agent.health()["error"])
        rotate("second")
        agent.wait_until_connected()
