"""The shop as a Celery application, whose queue and results are files."""

import shop
from celery import Celery

QUEUE = shop.FOLDER / "queue"
QUEUE.mkdir(exist_ok=True)

app = Celery(broker="filesystem://", backend=QUEUE.as_uri())
app.conf.worker_prefetch_multiplier = 1
app.conf.broker_transport_options = {
    "data_folder_in": QUEUE,
    "data_folder_out": QUEUE,
    "control_folder": shop.FOLDER / "control",
    "polling_interval": 0.02,
}
visit = app.task(shop.visit)
