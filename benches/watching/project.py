"""Sets Django up for a subject, with the settings that its own manual gives for caching a whole app."""

from urllib.parse import urlsplit

import django
from django.conf import settings
from django.core.management import call_command


def set_up(subject, database, redis):
    url = urlsplit(database)
    stock = {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": redis}
    watching = {"BACKEND": "herdgate.django.HerdgateCache", "OPTIONS": {"watch": ["store"]}}
    apps, own = {
        "no cache": ([], {}),
        "django-cachalot": (["cachalot"], {"CACHES": {"default": stock}}),
        "django-cacheops": (
            ["cacheops"],
            {"CACHEOPS_REDIS": redis, "CACHEOPS": {"store.*": {"ops": "all", "timeout": 3600}}},
        ),
        "herdgate": (["herdgate.django"], {"CACHES": {"default": {**stock, **watching}}}),
    }[subject]
    login = {"NAME": url.path[1:], "USER": url.username, "HOST": url.hostname, "PORT": url.port}
    settings.configure(
        SECRET_KEY="for benchmarks",
        DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **login}},
        DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
        INSTALLED_APPS=["watching.store", *apps],
        **own,
    )
    django.setup()
    call_command("migrate", run_syncdb=True, verbosity=0)
