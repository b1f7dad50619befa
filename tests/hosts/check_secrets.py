"""No password or secret shows in an error, a log, a description or `health()`, whatever the mistake."""

import logging
import subprocess
import traceback
from pathlib import Path

import pytest

from harness import KINDS, PATIENCE, AgentError, Fleet, Server, eventually
from herdgate import Cache, HerdgateError

SECRET = "hunter2-hunter2"
A_KIND_OF_EACH_LANGUAGE = list({kind.split("-")[0]: kind for kind in KINDS}.values())


@pytest.fixture
def locked():
    """A server that takes SECRET as its password, and a URL that has it."""
    with Server() as server:
        server.add_user("app", SECRET, ["allkeys", "allchannels", "+@all"])
        yield server, f"redis://app:{SECRET}@{server.address}"


@pytest.mark.parametrize("kind", A_KIND_OF_EACH_LANGUAGE)
def test_a_mistaken_option_is_refused_without_its_secret(locked, kind):
    server, url = locked
    mistakes = [
        {"url": url},
        {"password": SECRET},
        {"secrets": SECRET},
        {"secret": [SECRET, ""]},
        {"redis": url, "namespace": ""},
        {"redis": url.removeprefix("redis://")},
        {"redis": url.replace("://", ":/")},
        {"redis": url.replace("@", "/x@")},
        {"redis": f"redis://app:{SECRET}"},
        {"redis": f"{server.url}?pasword={SECRET}"},
        {"redis": f"{server.url}?password=a&{SECRET}"},
        {"redis": f"{server.url},password={SECRET}"},
        {"redis": f"unix://{server.socket_path}?password={SECRET}&db=first"},
    ]
    with Fleet() as fleet:
        agent, shown = fleet.spawn(kind), []
        for options in mistakes:
            with pytest.raises(AgentError, match=r"^InvalidOption") as raised:
                agent.open(**{"namespace": "n"} | options)
            shown.append(raised.value.message)
        agent.open()
        shown.append(agent.start_fetch("k", redis=url).error().message)
    assert [message for message in shown if "hunter2" in message] == []


def test_failures_of_redis_are_reported_without_secrets(locked):
    server, url = locked
    with Fleet() as fleet:
        agents = [fleet.connect(kind, url, secret=SECRET) for kind in A_KIND_OF_EACH_LANGUAGE]
        for fail in lambda: server.run("ACL", "SETUSER", "app", "-@all"), server.kill:
            fail()
            for agent in agents:
                with pytest.raises(AgentError, match=r"^Unconfirmed") as raised:
                    agent.incr("count")
                error = eventually(lambda agent=agent: agent.health()["error"])
                assert "hunter2" not in f"{raised.value} {error} {agent.logs()}"


def test_a_server_that_does_not_know_auth_cannot_echo_the_password():
    # Redis repeats the arguments of an unknown command.
    with Server('rename-command AUTH ""') as server, Fleet() as fleet:
        agent = fleet.start(KINDS[0], f"redis://:{SECRET}@{server.address}")
        assert agent.fetch("k", 1) == 1
        error = eventually(lambda: agent.health()["error"])
        assert "hunter2" not in f"{error} {agent.logs()}"


def test_python_describes_no_secret(locked, caplog):
    caplog.set_level(logging.DEBUG)
    _, url = locked
    with Cache(redis=url, namespace="n", secret=SECRET, redis_timeout=PATIENCE) as cache:
        decorated = cache.cached(key="k")(lambda: 1)
        assert decorated() == 1
        shown = [repr(each) for each in (cache, decorated, cache.health(), cache.stats())]
    for options in (
        {"redis": url.encode()},
        {"redis": [url]},
        {"redis": {"password": SECRET}},
        {"redis": url, "secret": {SECRET: 1}},
        {"redis": url, "secret": [SECRET, 2]},
        {"redis": url, "secret": f"{SECRET}\ud800"},
        {"redis": f"{url}\ud800"},
    ):
        with pytest.raises(HerdgateError) as raised:
            Cache(namespace="n", **options)
        shown += [repr(raised.value), *traceback.format_exception(raised.value)]
    assert [text for text in [*shown, caplog.text] if "hunter2" in text] == []


def test_node_describes_no_secret(locked):
    program = """
        const { inspect } = require('node:util')
        const { Cache } = require('herdgate')
        const [redis, secret] = process.argv.slice(1)
        const show = (value) => console.log(inspect(value, { depth: null, showHidden: true }))
        const mistakes = [{ redis: [redis] }, { redis: new Set([redis]) }, { redis: { password: secret } },
          { secret: { secret } }, { secret: [secret, 2] }, { redis: redis + '\\ud800' }]
        for (const options of mistakes) {
          require('node:assert').throws(() => new Cache({ namespace: 'n', ...options }), (error) => !show(error))
        }
        require('node:assert').throws(() => new Cache(redis), (error) => !show(error))
        const cache = new Cache({ redis, namespace: 'n', secret }).on('log', show)
        cache.getOrFetch('k', () => 1).then(() => show([cache, JSON.stringify(cache), cache.health()]))
    """
    ended = subprocess.run(
        ["node", "-e", program, locked[1], SECRET],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=5 * PATIENCE,
    )
    assert ended.returncode == 0, ended.stderr
    assert "InvalidOption" in ended.stdout and "hunter2" not in ended.stdout + ended.stderr
