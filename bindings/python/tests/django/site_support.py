"""The tests' URLs, and ways to call them from many visitors at once."""

import uuid
from concurrent.futures import ThreadPoolExecutor

from django.db import connections
from django.urls import clear_url_caches, path

from harness import PATIENCE, eventually
from herdgate.django import read_through

urlpatterns = []


def route(view, pattern=""):
    """Gives the view a URL of its own, and returns the part before `pattern`."""
    name = uuid.uuid4().hex
    urlpatterns.append(path(name + pattern, view))
    clear_url_caches()
    return f"/{name}"


def elsewhere(function):
    """Calls the function on another thread, and so on another connection."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_and_disconnect, function).result(PATIENCE)


def burst(calls, gate):
    """Makes the calls at once, and opens the gate when all are at it or wait for one that is."""
    cache = read_through()
    before = cache.stats().coalesced
    with ThreadPoolExecutor(len(calls)) as threads:
        futures = [threads.submit(_and_disconnect, call) for call in calls]
        try:
            eventually(lambda: cache.stats().coalesced - before + gate.running >= len(calls))
        finally:
            gate.open()
        return [future.result(PATIENCE) for future in futures]


def _and_disconnect(function):
    try:
        return function()
    finally:
        connections.close_all()
