"""What every example service does, under its production server."""

import os
import signal
import subprocess
import sys
from itertools import count
from urllib.request import urlopen

import pytest
from service.running import EXAMPLES, running
from workers import SETTINGS, burst, from_every_worker, reached_every_worker

from harness import PATIENCE, eventually


@pytest.fixture(scope="module")
def service(name):
    with running(EXAMPLES / name / "serve", SETTINGS) as service:
        yield service


def test_a_burst_on_a_cold_url_causes_one_query(service):
    attempts = count()

    # The kernel picks who accepts a connection, so a burst may need repeating to reach everyone.
    def one_query_served_every_worker():
        before = service.database.calls("slow_products")
        responses = burst(service, f"/products?cold={next(attempts)}")
        assert service.database.calls("slow_products") == before + 1
        for response in responses:
            assert response.status == 200
            assert [product["id"] for product in response.json()] == list(range(1, 21))
        return reached_every_worker(responses)

    eventually(one_query_served_every_worker)


def test_a_product_is_queried_once_for_all_workers(service):
    before = service.database.calls("slow_product")
    for response in from_every_worker(service, "/products/1"):
        assert (response.status, response.json()) == (200, {"id": 1, "name": "Lamp", "price": 30})
    assert service.database.calls("slow_product") == before + 1


def test_a_missing_product_is_a_404_that_is_cached(service):
    before = service.database.calls("slow_product")
    for _ in range(2):
        assert {response.status for response in from_every_worker(service, "/products/99")} == {404}
    assert service.database.calls("slow_product") == before + 1


def test_an_update_is_visible_from_every_worker(service):
    def prices():
        alone = {each.json()["price"] for each in from_every_worker(service, "/products/2")}
        listed = {each.json()[1]["price"] for each in from_every_worker(service, "/products")}
        return alone | listed

    assert prices() == {40}
    assert service.request("PUT", "/products/2", {"price": 35}).status in (200, 204)
    assert service.database.run("SELECT price FROM products WHERE id = 2") == "35"
    # The other workers learn of it over the bus.
    eventually(lambda: prices() == {35})


def test_an_update_leaves_other_products_cached(service):
    def price(id):
        return {each.json()["price"] for each in from_every_worker(service, f"/products/{id}")}

    assert (price(4), price(5)) == ({60}, {70})
    service.request("PUT", "/products/4", {"price": 65})
    eventually(lambda: price(4) == {65})
    before = service.database.calls("slow_product")
    assert (price(5), service.database.calls("slow_product")) == ({70}, before)


@pytest.mark.parametrize("body", [{}, {"price": "dear"}])
def test_an_update_without_a_price_is_refused(service, body):
    assert service.request("PUT", "/products/3", body).status in (400, 422)
    assert service.request("GET", "/products/3").json()["price"] == 50


def test_sigterm_ends_every_process_cleanly(name, tmp_path):
    path = tmp_path / "log"
    with path.open("w") as log, running(EXAMPLES / name / "serve", SETTINGS, log=log) as service:
        workers = {response.worker for response in from_every_worker(service, "/products")}
        assert service.stop() == 0, path.read_text()
    for worker in workers:
        with pytest.raises(ProcessLookupError):
            os.kill(worker, 0)
    for sign in ("Traceback", "Error", "panicked"):
        assert sign not in path.read_text()


def test_make_example_prints_a_url_that_works_and_stops_on_ctrl_c():
    command = [sys.executable, "-m", "service.example", os.environ["EXAMPLES"].split()[-1]]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as example:
        try:
            url = next(line for line in example.stdout if "Read:" in line).split()[-1]
            with urlopen(url, timeout=PATIENCE) as response:
                assert b"Lamp" in response.read()
        finally:
            os.killpg(example.pid, signal.SIGINT)
        # The pipe closes only when the service has ended too.
        assert example.communicate(timeout=PATIENCE)[0].endswith("Stopped.\n")
    assert example.returncode == 0
