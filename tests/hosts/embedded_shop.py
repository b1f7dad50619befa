"""An application for servers that embed Python. It uses its cache at import, before any fork."""

import json
import os
import time
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest, multiprocess

import herdgate
from herdgate import prometheus

cache = herdgate.Cache(**json.loads(Path(__file__).with_name("settings.json").read_text()))
prometheus.register_metrics(cache, name="shop")
for _ in range(3):
    cache.get_or_fetch("used before any fork", list, background=True)


def slowly(value):
    time.sleep(0.1)
    return value


def application(environ, start_response):
    start_response("200 OK", [])
    path = environ["PATH_INFO"]
    if path == "/metrics":
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)
        return [generate_latest(registry)]
    if path == "/refresh":
        cache.set("price", "old", ttl=0.001, stale=1000)
        time.sleep(0.01)
        options = {"ttl": 1000, "stale": 1000, "background": True}
        return [cache.get_or_fetch("price", lambda: slowly("new"), **options).encode()]
    return [cache.get_or_fetch(path, lambda: slowly(b"%d" % os.getpid()), ttl=1000, beta=0)]
