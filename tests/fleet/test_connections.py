"""TLS, logins, least rights and unix sockets."""

import re
from urllib.parse import quote, urlencode

import pytest

from harness import (
    ROOT,
    AgentError,
    Certificates,
    Cluster,
    SentinelGroup,
    Server,
    eventually,
)
from harness.checks import assert_everything_works, assert_refused

PASSWORD = "p@ss/w:rd#%hunter2"
MANUAL = (ROOT / "docs" / "redis.md").read_text()


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


def logged_in(url, user="", password=PASSWORD):
    return url.replace("://", f"://{user}:{quote(password, safe='')}@", 1)


def documented_rights(pattern):
    return re.search(pattern, MANUAL)[1].split()


@pytest.mark.parametrize("servers_class", [Cluster, SentinelGroup, Server])
def test_tls_with_a_private_authority_and_client_certificates(
    fleet, kinds, certificates, servers_class
):
    with servers_class(tls=certificates) as servers:
        assert_everything_works(fleet, kinds, servers.url)


@pytest.mark.parametrize("fault", ["authority", "client certificate", "no client certificate"])
def test_a_refused_certificate_is_named(fleet, kinds, certificates, tmp_path, fault):
    good, foreign = certificates.client_options(), Certificates(tmp_path).client_options()
    authority = {"ssl_ca_certs": good["ssl_ca_certs"]}
    options = {
        "authority": foreign | {name: good[name] for name in ("ssl_certfile", "ssl_keyfile")},
        "client certificate": foreign | authority,
        "no client certificate": authority,
    }[fault]
    with Server(tls=certificates) as server:
        url = logged_in(f"rediss://{server.address}?{urlencode(options)}")
        assert_refused(fleet, kinds, url, "certificate")


def test_a_certificate_for_another_name_is_refused_unless_checks_are_off(fleet, kinds, tmp_path):
    with Server(tls=Certificates(tmp_path, server_name="another.test")) as server:
        for waiver in "ssl_check_hostname=false", "ssl_cert_reqs=none":
            assert fleet.connect(kinds[0], f"{server.url}&{waiver}").set("k", 1) is True
        assert_refused(fleet, kinds, server.url, "certificate")


def test_a_wrong_password_is_named_and_mended_without_a_restart(fleet, kinds, own_server):
    own_server.add_user("app", "another password", ["allkeys", "allchannels", "+@all"])
    agents = assert_refused(fleet, kinds, logged_in(own_server.url, "app"), "password|login")
    own_server.add_user("app", PASSWORD, [])
    for agent in agents:
        agent.wait_until_connected()


def test_a_missing_password_is_named(fleet, kinds, own_server):
    own_server.client.config_set("requirepass", PASSWORD)
    assert_refused(fleet, kinds, own_server.url, "password|login|auth")
    assert fleet.connect(kinds[0], logged_in(own_server.url)).set("k", 1) is True


def test_missing_channel_rights_are_named(fleet, kinds, own_server):
    own_server.add_user("app", PASSWORD, ["allkeys", "resetchannels", "+@all"])
    for kind in kinds:
        agent = fleet.start(kind, logged_in(own_server.url, "app"))
        assert agent.fetch(kind, 1) == 1
        eventually(lambda agent=agent: re.search("NOPERM|channel", agent.health()["error"]))
        assert not agent.health()["ok"]


def test_a_bad_url_is_refused_without_its_password(fleet, kind, own_server):
    agent = fleet.spawn(kind)
    url = logged_in(own_server.url, password="hunter2")
    for bad in f"{url}?colour=red", f"{url}/first", f"{url}0000", url.replace("redis", "reddis"):
        with pytest.raises(AgentError, match=r"^InvalidOption") as raised:
            agent.open(redis=bad, namespace="n")
        assert "hunter2" not in raised.value.message


@pytest.mark.parametrize("servers_class", [Cluster, SentinelGroup, Server])
def test_the_documented_rights_are_enough(fleet, kinds, servers_class):
    rights = documented_rights(r"ACL SETUSER app on >password (.*)")
    rights = [right.replace("herdgate:*", f"herdgate:{fleet.namespace}*") for right in rights]
    with servers_class() as servers:
        url = logged_in(servers.url, "app")
        stores = [servers] if servers_class is Server else servers.servers
        sentinels = servers.sentinels if servers_class is SentinelGroup else []
        if servers_class is Cluster:
            rights += documented_rights(r"On a cluster, add `(.*?)`")
        elif sentinels:
            rights += documented_rights(r"Behind Sentinel, add `(.*?)`")
            url += "?" + urlencode({"sentinel_username": "asker", "sentinel_password": PASSWORD})
        else:
            url += "/2"
        for server in stores:
            server.add_user("app", PASSWORD, rights)
        for sentinel in sentinels:
            sentinel.add_user(
                "asker", PASSWORD, documented_rights(r"sentinel's user needs `(.*?)`")
            )
        assert_everything_works(fleet, kinds, url)
        assert [
            denied for server in stores + sentinels for denied in server.run("ACL", "LOG")
        ] == []


def test_a_unix_socket(fleet, kinds, own_server):
    assert_everything_works(fleet, kinds, f"unix://{own_server.socket_path}?db=2")
    assert set(own_server.client.info("keyspace")) == {"db2"}
