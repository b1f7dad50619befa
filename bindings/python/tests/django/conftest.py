"""A small Django project, on a Redis and a PostgreSQL of its own."""

import uuid
from urllib.parse import urlsplit

import django
import pytest
from django.conf import settings
from django.core.cache import caches
from django.core.management import call_command
from django.db import connection, connections
from django.test import override_settings
from django.test.utils import setup_test_environment

from harness import PATIENCE, Postgres
from herdgate.django._shared import _by_options

HERDGATE = "herdgate.django.HerdgateCache"
STOCK = "django.core.cache.backends.redis.RedisCache"
CSP = ["django.middleware.csp.ContentSecurityPolicyMiddleware"] if django.VERSION >= (6,) else []

settings.configure(
    SECRET_KEY="for tests",
    ALLOWED_HOSTS=["*"],
    CACHES={"default": {"BACKEND": HERDGATE}},
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres"}},
    INSTALLED_APPS=[
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "rest_framework",
        "herdgate.django",
    ],
    MIDDLEWARE=[
        *CSP,
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.locale.LocaleMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    ROOT_URLCONF="site_support",
    SESSION_ENGINE="django.contrib.sessions.backends.cache",
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {"context_processors": ["django.contrib.auth.context_processors.auth"]},
        }
    ],
)
django.setup()
setup_test_environment()


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as postgres:
        url = urlsplit(postgres.url)
        settings.DATABASES["default"].update(
            NAME=url.path[1:], USER=url.username, HOST=url.hostname, PORT=url.port
        )
        call_command("migrate", verbosity=0)
        yield postgres
        connections.close_all()


@pytest.fixture
def db(postgres):
    yield postgres
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM auth_user; DELETE FROM auth_group")


@pytest.fixture
def entry(server):
    """Makes an entry of CACHES, for a backend of one kind under this test's own prefix."""
    prefix = uuid.uuid4().hex

    def entry(kind="herdgate", options=None, **more):
        own = {"redis_timeout": PATIENCE, **(options or {})}
        kinds = {
            "herdgate": {"BACKEND": HERDGATE, "LOCATION": server.url, "OPTIONS": own},
            "memory": {"BACKEND": HERDGATE, "OPTIONS": own},
            "stock": {"BACKEND": STOCK, "LOCATION": server.url},
        }
        return {**kinds[kind], "KEY_PREFIX": prefix, **more}

    return entry


@pytest.fixture
def override():
    """Changes settings until the test ends."""
    changes = []

    def override(**values):
        changes.append(override_settings(**values))
        changes[-1].enable()

    yield override
    for change in reversed(changes):
        change.disable()
    # A core lasts as long as its process, and would outlive the test's Redis.
    while _by_options:
        _by_options.popitem()[1].cache.close()


@pytest.fixture
def use(entry, override):
    """Makes such a backend the default. `other` is the same cache as another process has it."""

    def use(kind="herdgate", options=None, **more):
        apart = {**(options or {}), "max_memory": "63MB"}
        override(
            CACHES={"default": entry(kind, options, **more), "other": entry(kind, apart, **more)}
        )
        return caches["default"]

    return use


@pytest.fixture
def backend(use):
    return use()
