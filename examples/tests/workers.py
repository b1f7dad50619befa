"""Requests that reach every worker of a service."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from service.running import WORKERS

from harness import PATIENCE, eventually

BURST = 50
# Nothing expires, so only an invalidation can explain a new value or a second query.
SETTINGS = {"TTL": "1h", "WORKERS": str(WORKERS)}


def burst(service, path):
    start = Barrier(BURST)

    def ask(_):
        start.wait(PATIENCE)
        return service.request("GET", path)

    with ThreadPoolExecutor(BURST) as threads:
        return list(threads.map(ask, range(BURST)))


def reached_every_worker(responses):
    return len({response.worker for response in responses}) == WORKERS


def from_every_worker(service, path):
    responses = []

    def ask_more():
        responses.extend(burst(service, path))
        return reached_every_worker(responses)

    eventually(ask_more)
    return responses
