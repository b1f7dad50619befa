"""Servers that embed Python, as Debian ships them: Apache's mod_wsgi, and uWSGI."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import prometheus_client
import pytest
from prometheus_client.parser import text_string_to_metric_families

import herdgate
from harness import PATIENCE, eventually
from harness.ports import HOST, reserve_port

pytestmark = pytest.mark.skipif(not shutil.which("apt-get"), reason="needs Debian's packages")

APACHE = """
    ServerName localhost
    ServerRoot {site}
    DefaultRuntimeDir {site}
    PidFile apache.pid
    ErrorLog server.log
    Listen {host}:{port}
    User nobody
    Group nogroup
    LoadModule mpm_event_module /usr/lib/apache2/modules/mod_mpm_event.so
    LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
    LoadModule wsgi_module /usr/lib/apache2/modules/mod_wsgi.so
    WSGISocketPrefix {site}/wsgi
    WSGIPythonPath {site}
    WSGIScriptAlias / {site}/embedded_shop.py
"""
MODES = {
    "embedded": "",
    "daemon": "WSGIDaemonProcess shop processes=2 python-path={site}\nWSGIProcessGroup shop\n",
}


@pytest.fixture
def site(settings):
    """A folder with the application and its packages, which the system's Python can read as any user."""
    with tempfile.TemporaryDirectory() as name:
        site = Path(name)
        site.chmod(0o755)
        for package in herdgate, prometheus_client:
            shutil.copytree(Path(package.__file__).parent, site / package.__name__)
        shutil.copy(Path(__file__).with_name("embedded_shop.py"), site)
        (site / "settings.json").write_text(json.dumps(settings))
        yield site


@pytest.fixture
def port():
    with ExitStack() as resources:
        yield reserve_port(resources)


@contextmanager
def serving(command, site, port, **variables):
    """Gives a function from a path to its response's status and body."""

    def get(path):
        with closing(HTTPConnection(HOST, port, timeout=2 * PATIENCE)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    # Not the tests' own PATH, from which an embedded Python would take its library.
    environment = {"PATH": "/usr/sbin:/usr/bin:/bin", **variables}
    with subprocess.Popen(command, cwd=site, env=environment, start_new_session=True) as server:
        try:
            eventually(
                lambda: socket.create_connection((HOST, port)).close() or 1, ignoring=OSError
            )
            yield get
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def apache(site, port, directives):
    (site / "apache.conf").write_text((APACHE + directives).format(site=site, host=HOST, port=port))
    return serving(["apache2", "-DFOREGROUND", "-f", site / "apache.conf"], site, port)


def uwsgi(site, port, options, **variables):
    command = f"""uwsgi_python3 --http-socket={HOST}:{port} --wsgi-file=embedded_shop.py
        --logto=server.log {options}"""
    return serving(command.split(), site, port, **variables)


def herd(get):
    with ThreadPoolExecutor(16) as clients:
        return set(clients.map(get, ["/key"] * 16))


@pytest.mark.parametrize("mode", MODES)
def test_mod_wsgi_by_default_is_refused_with_the_setting(site, port, mode):
    with apache(site, port, MODES[mode]) as get:
        assert {status for status, _ in herd(get)} == {500}
    errors = [line for line in (site / "server.log").read_text().splitlines() if "Error:" in line]
    assert len(errors) == 16
    assert all(
        "ImportError" in line and "WSGIApplicationGroup %{GLOBAL}" in line for line in errors
    )


@pytest.mark.parametrize("mode", MODES)
def test_mod_wsgi_in_the_main_interpreter_shares_one_fetch(site, port, mode):
    with apache(site, port, MODES[mode] + "WSGIApplicationGroup %{{GLOBAL}}\n") as get:
        [(status, _pid)] = herd(get)
        assert (status, get("/refresh")) == (200, (200, "old"))


UWSGI = ["--processes=2", "--master --processes=2", "--master --processes=2 --enable-threads"]


@pytest.mark.parametrize("options", UWSGI)
def test_uwsgi_workers_report_their_own_counts(site, port, options):
    def adds_up():
        samples = {}
        # A worker without threads writes only while it has a request.
        with ThreadPoolExecutor(4) as clients:
            *_, (_, scraped) = clients.map(get, ["/metrics"] * 8)
        for family in text_string_to_metric_families(scraped):
            samples[family.name] = sum(sample.value for sample in family.samples)
        reads = samples["herdgate_hits"] + samples["herdgate_misses"]
        # The three reads before the fork count once, or never if the master runs no threads.
        return (samples["herdgate_fetches"], reads) in [(1, 16), (2, 19)]

    (site / "metrics").mkdir()
    with uwsgi(site, port, options, PROMETHEUS_MULTIPROC_DIR=str(site / "metrics")) as get:
        [(status, _pid)] = herd(get)
        assert status == 200
        eventually(adds_up, ignoring=KeyError)


@pytest.mark.parametrize("options", UWSGI)
def test_a_uwsgi_worker_ends_its_refresh_with_no_further_request(site, port, settings, options):
    with uwsgi(site, port, options) as get, herdgate.Cache(**settings) as cache:
        assert get("/refresh") == (200, "old")
        eventually(lambda: cache.get("price") == "new")
