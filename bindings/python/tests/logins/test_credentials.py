"""`credentials` and `password_file`, against a server whose default user is off."""

import gc
import threading
import weakref

import pytest

from harness import PATIENCE, Server, eventually
from herdgate import Cache, InvalidOption


@pytest.fixture
def server():
    with Server() as server:
        # The test's own connection stays logged in.
        server.run("ACL", "SETUSER", "default", "off")
        allow(server, "first")
        yield server


def allow(server, password):
    server.run("ACL", "SETUSER", "app", "resetpass", "on", f">{password}", "~*", "&*", "+@all")


def test_the_function_is_asked_again_after_a_rotation_and_never_by_a_caller(server, connect):
    passwords, threads = ["first"], []

    def credentials():
        threads.append(threading.current_thread())
        return "app", passwords[-1]

    cache = connect(credentials=credentials)
    assert threads == []
    assert cache.set("k", 1) is True
    passwords.append("second")
    allow(server, "second")
    server.client.client_kill_filter(user="app")
    eventually(lambda: cache.set("k", 2))
    assert len(threads) > 1 and threading.current_thread() not in threads


def test_a_password_alone_goes_with_the_urls_user(server, tmp_path):
    (path := tmp_path / "password").write_text("first\n")
    url = server.url.replace("://", "://app@")
    for source in {"credentials": lambda: "first"}, {"password_file": path}:
        with Cache(redis=url, namespace="shop", **source) as cache:
            eventually(lambda cache=cache: cache.health().ok)


def raising():
    raise KeyError("hunter2")


@pytest.mark.parametrize(
    ("credentials", "words"),
    [
        (raising, "it raised KeyError"),
        (lambda: ("app", b"hunter2"), "(user, password)"),
        (lambda: ("app", "hunter2", ""), "(user, password)"),
        (lambda: None, "(user, password)"),
    ],
)
def test_a_failure_is_named_without_its_secret(connect, caplog, credentials, words):
    cache = connect(credentials=credentials)
    assert cache.get_or_fetch("k", lambda: 1) == 1
    error = eventually(lambda: cache.health().error)
    assert words in error and "hunter2" not in error + caplog.text


def test_only_a_plain_function_is_taken():
    async def awaited():
        return "app", "hunter2"

    for given in awaited, ("app", "hunter2"):
        with pytest.raises(InvalidOption, match="`credentials` must be a plain `def`"):
            Cache(credentials=given)


def test_a_function_that_holds_its_cache_does_not_keep_it_alive(server):
    class Application:
        def __init__(self):
            self.cache = Cache(
                redis=server.url, namespace="shop", redis_timeout=PATIENCE, credentials=self.login
            )

        def login(self):
            return "app", "first"

    application = Application()
    assert application.cache.set("k", 1)
    alive = weakref.ref(application)
    del application
    eventually(lambda: gc.collect() >= 0 and alive() is None)


@pytest.mark.parametrize("host", ["threads", "gevent"])
def test_each_forked_child_asks_for_its_own_login(script, host):
    program = """
        import sys
        if sys.argv[1] == "gevent":
            import gevent.monkey
            gevent.monkey.patch_all()
        import asyncio, os, threading, warnings, herdgate

        warnings.simplefilter("ignore", DeprecationWarning)
        askers = []
        cache = herdgate.Cache(**REDIS, credentials=lambda: askers.append(os.getpid()) or ("app", "first"))
        assert threading.active_count() == 1
        for is_used in False, True:
            if not (pid := os.fork()):
                assert asyncio.run(cache.aset("k", is_used)) and os.getpid() in askers
                sys.exit()
            assert os.waitpid(pid, 0)[1] == 0
            assert cache.get("k", direct=True) is is_used
        assert set(askers) == {os.getpid()}
    """
    script(program, host)


@pytest.mark.parametrize("work", ["threading.Event().wait()", "while True: pass"])
def test_a_function_that_never_returns_holds_up_neither_calls_nor_the_exit(script, work):
    program = f"""
        import logging, threading, herdgate

        logging.disable()
        entered = threading.Event()

        def credentials():
            entered.set()
            {work}

        cache = herdgate.Cache(**REDIS | {{"redis_timeout": 0.05}}, credentials=credentials)
        assert cache.get_or_fetch("k", lambda: 1) == 1
        entered.wait()
    """
    script(program)
