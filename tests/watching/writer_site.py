"""The settings of a Django project that only writes, and its Celery application."""

import os

from celery import Celery

SECRET_KEY = "for tests"
INSTALLED_APPS = ["django.contrib.sites", "herdgate.django"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["DATABASE"]}}
CACHES = {
    "default": {
        "BACKEND": "herdgate.django.HerdgateCache",
        "LOCATION": os.environ["REDIS_URL"],
        "OPTIONS": {"namespace": os.environ["NAMESPACE"], "watch": ["sites"]},
    }
}

app = Celery(broker=os.environ["REDIS_URL"])
app.conf.task_default_queue = os.environ["NAMESPACE"]
app.conf.worker_proc_alive_timeout = 100  # A loaded machine starts a child slowly.


@app.task
def rename(name):
    from django.contrib.sites.models import Site

    Site.objects.filter(pk=1).update(name=name)
