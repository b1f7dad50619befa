"""The shop as a Celery application, with its queue and results in the cache's Redis."""

import shop
from celery import Celery

app = Celery(broker=shop.SETTINGS["redis"], backend=shop.SETTINGS["redis"])
app.conf.task_default_queue = shop.SETTINGS["namespace"]
app.conf.worker_proc_alive_timeout = 100  # A loaded machine starts a child slowly.
visit = app.task(shop.visit)
