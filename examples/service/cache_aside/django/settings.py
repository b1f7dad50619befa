"""The example's settings, with Django's own Redis backend."""

import os

from examples.django.settings import *  # noqa: F403

INSTALLED_APPS = []
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.redis.RedisCache",
        "LOCATION": os.environ["REDIS_URL"],
        "TIMEOUT": int(os.environ["TTL"].removesuffix("s")),
    }
}
