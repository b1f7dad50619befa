"""A write counts although its process never used the cache. The reader is in another ORM."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
import sqlalchemy as sa

from harness import PATIENCE, eventually
from herdgate import Cache
from herdgate.sqlalchemy import watch

SITES = sa.Table(
    "django_site",
    sa.MetaData(),
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text),
)


@pytest.fixture
def environment(shared_servers, tmp_path):
    return {
        **os.environ,
        "PYTHONPATH": str(Path(__file__).parent),
        "DJANGO_SETTINGS_MODULE": "writer_site",
        "DATABASE": str(tmp_path / "site.db"),
        "REDIS_URL": shared_servers("standalone").url,
        "NAMESPACE": uuid.uuid4().hex,
    }


@pytest.fixture
def site_name(environment):
    """A cached read of the site's name, which is in memory when the test begins."""
    python(environment, "-m", "django", "migrate")
    engine = sa.create_engine(f"sqlite:///{environment['DATABASE']}")
    place = {"redis": environment["REDIS_URL"], "namespace": environment["NAMESPACE"]}
    with Cache(**place, redis_timeout=PATIENCE, ttl="1h") as cache:
        watch(engine, cache, SITES)

        @cache.cached(key="site-name")
        def site_name():
            with engine.connect() as connection:
                return connection.scalar(sa.select(SITES.c.name).where(SITES.c.id == 1))

        assert (site_name(), site_name(), cache.stats().fetches) == ("example.com",) * 2 + (1,)
        yield site_name
    engine.dispose()


def python(environment, *arguments):
    subprocess.run([sys.executable, *arguments], env=environment, check=True, timeout=3 * PATIENCE)


def test_a_management_command(environment, site_name, tmp_path):
    site = {"model": "sites.site", "pk": 1, "fields": {"domain": "shop.example", "name": "Shop"}}
    (tmp_path / "sites.json").write_text(json.dumps([site]))
    python(environment, "-m", "django", "loaddata", tmp_path / "sites.json")
    eventually(lambda: site_name() == "Shop")


def test_a_celery_workers_child(environment, site_name):
    python(environment, "-c", "from writer_site import rename; rename.delay('Shop')")
    arguments = """-m celery --app=writer_site worker --concurrency=1
        --without-mingle --without-gossip --without-heartbeat"""
    with subprocess.Popen([sys.executable, *arguments.split()], env=environment) as worker:
        try:
            eventually(lambda: site_name() == "Shop", within=3 * PATIENCE)
        finally:
            worker.terminate()
