"""A small application that uses its cache at import, before its server forks."""

import json
import os
import time
from pathlib import Path

import herdgate

FOLDER = Path(os.environ["SHOP_FOLDER"])
SETTINGS = json.loads(os.environ["SHOP_CACHE"])
cache = herdgate.Cache(**SETTINGS)
cache.get_or_fetch("used before any fork", list)


@cache.cached(key="price")
def price():
    with (FOLDER / "fetches").open("a") as fetches:
        fetches.write("x")
    return (FOLDER / "price").read_text()


def visit(meeting, workers):
    """Read the price once every worker is here, so that each takes part."""
    (FOLDER / f"{meeting}.{os.getpid()}").touch()
    deadline = time.monotonic() + 100
    while len(list(FOLDER.glob(f"{meeting}.*"))) < int(workers):
        assert time.monotonic() < deadline, "a worker never came"
        time.sleep(0.02)
    return price()


def wsgi(environ, start_response):
    start_response("200 OK", [])
    return [visit(*environ["PATH_INFO"].split("/")[1:]).encode()]
