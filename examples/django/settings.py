import os

from psycopg.conninfo import conninfo_to_dict

# It signs the cache's entries, so every server of a real site needs the same, secret one.
SECRET_KEY = os.environ.get("SECRET_KEY", "only for this example")
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
INSTALLED_APPS = ["herdgate.django", "store"]
MIDDLEWARE = ["django.middleware.common.CommonMiddleware", "catalogue.name_the_worker"]
ROOT_URLCONF = "catalogue"

CACHES = {
    "default": {
        "BACKEND": "herdgate.django.HerdgateCache",
        "LOCATION": os.environ["REDIS_URL"],
        "OPTIONS": {
            "namespace": "catalogue",
            # A write to this app's tables ends whatever was read from its rows.
            "watch": ["store"],
            # However many workers there are, they send PostgreSQL at most 20 of the cached queries at once.
            "fleet_max_fetches": 20,
            "queue_timeout": "2s",
        },
    }
}
TTL = os.environ.get("TTL", "60s")

_database = conninfo_to_dict(os.environ["DATABASE_URL"])
_pool = {"min_size": 1, "max_size": int(os.environ["POOL"]), "timeout": 2}
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _database.pop("dbname"),
        "OPTIONS": {**_database, "pool": _pool},
    }
}
