import inspect
import os
import signal
import socket
import subprocess
import sys
from urllib.request import urlopen

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from prometheus_client import CollectorRegistry, generate_latest, multiprocess
from prometheus_client.parser import text_string_to_metric_families

from harness import PATIENCE, eventually
from herdgate import Cache, InvalidOption, opentelemetry, prometheus
from herdgate.testing import advance_clock

PREFORKED = """
import os
from prometheus_client import CollectorRegistry, generate_latest, multiprocess
from herdgate import Cache, prometheus

cache = Cache(namespace="shop", ttl="1h", beta=0)
prometheus.register_metrics(cache)
for _ in range(3):
    cache.get_or_fetch("warmed in the master", int)

def app(environ, start_response):
    start_response("200 OK", [])
    if environ["PATH_INFO"] == "/metrics":
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)
        return [generate_latest(registry)]
    return [b"%d" % cache.get_or_fetch("pid", os.getpid)]
"""


def read_thrice(cache):
    for _ in range(3):
        cache.get_or_fetch("k", int, ttl="1h")


def samples(exposition):
    families = text_string_to_metric_families(exposition.decode())
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def test_the_multiprocess_folder_may_be_named_in_lower_case(script, tmp_path, monkeypatch):
    monkeypatch.setenv("prometheus_multiproc_dir", str(tmp_path))
    script("""
        import warnings
        warnings.simplefilter("ignore")
        from herdgate import Cache, prometheus

        cache = Cache(namespace="shop")
        prometheus.register_metrics(cache)
        cache.get_or_fetch("k", int)
    """)
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry, str(tmp_path))
    assert samples(generate_latest(registry))["herdgate_fetches_total", "shop"] == 1


def test_prometheus_reads_every_cache_when_scraped(cache, connect, namespace):
    registry, shared, late = CollectorRegistry(), connect(), Cache()
    prometheus.register_metrics(cache, name='a "name"', registry=registry)
    for each in shared, shared, late:
        prometheus.register_metrics(each, registry=registry)
    assert ("herdgate_fetches_total", "default") in samples(generate_latest(registry))
    late.configure(namespace="late")
    for each in cache, shared, late:
        read_thrice(each)
    scraped = samples(generate_latest(registry))
    for name in 'a "name"', namespace, "late":
        assert scraped["herdgate_fetches_total", name] == scraped["herdgate_entries", name] == 1
        assert sum(scraped["herdgate_hits_total", name, tier] for tier in ("memory", "redis")) == 2
    only = samples(generate_latest(registry.restricted_registry(["herdgate_entries"])))
    assert {name for name, _ in only} == {"herdgate_entries"}


def test_opentelemetry_reads_every_cache_when_it_collects(cache, strict):
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader])
    opentelemetry.register_metrics(cache, name="named", meter_provider=provider)
    opentelemetry.register_metrics(strict, meter_provider=provider)
    read_thrice(strict)
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    sums = {metric.name: metric.data for metric in scope.metrics}
    hits = {(*p.attributes.values(),): p.value for p in sums["herdgate_hits"].data_points}
    assert (hits["test", "memory"], hits["named", "memory"], len(hits)) == (2, 0, 4)
    assert sums["herdgate_hits"].is_monotonic
    assert not sums["herdgate_entries"].is_monotonic


def assert_series_by_name(scraped):
    """Checks the series of `read_slowly_thrice`, in a cache whose label is "shop"."""
    assert scraped["herdgate_call_hits_total", "shop", "rates", "memory"] == 2
    assert scraped["herdgate_call_misses_total", "shop", "rates"] == 1
    assert scraped["herdgate_call_bypasses_total", "shop", "rates", "paused"] == 0
    assert scraped["herdgate_call_fetch_seconds_count", "shop", "rates"] == 1
    assert 3 <= scraped["herdgate_call_fetch_seconds_sum", "shop", "rates"] < 10
    bucket = "herdgate_call_fetch_seconds_bucket", "shop"
    assert [scraped[(*bucket, le, "rates")] for le in ("2.5", "10.0", "30.0", "+Inf")] == [
        0,
        1,
        1,
        1,
    ]


def read_slowly_thrice(cache):
    for _ in range(3):
        cache.get_or_fetch(
            "k", lambda: advance_clock(3, cache), name="rates", negative_ttl="1h", beta=0
        )


def test_prometheus_has_each_name(cache):
    registry = CollectorRegistry()
    prometheus.register_metrics(cache, name="shop", registry=registry)
    read_slowly_thrice(cache)
    assert_series_by_name(samples(generate_latest(registry)))
    only = registry.restricted_registry(["herdgate_call_wait_seconds_count"])
    assert samples(generate_latest(only)) == {
        ("herdgate_call_wait_seconds_count", "shop", "rates"): 0
    }


def test_the_multiprocess_files_have_each_name(script, tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    script(
        "from herdgate import Cache, prometheus\n"
        "from herdgate.testing import advance_clock\n"
        f"{inspect.getsource(read_slowly_thrice)}\n"
        "prometheus.register_metrics(cache := Cache(), name='shop')\n"
        "read_slowly_thrice(cache)\n"
        # The exit writes again, and must add nothing.
        "prometheus._writer()._write(is_last=False)\n"
    )
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry, str(tmp_path))
    assert_series_by_name(samples(generate_latest(registry)))


def test_opentelemetry_has_each_name_that_is_first_called_after_registering(cache):
    reader = InMemoryMetricReader()
    opentelemetry.register_metrics(cache, name="shop", meter_provider=MeterProvider([reader]))
    read_slowly_thrice(cache)
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    as_in_prometheus = {
        (
            metric.name + ("_total" if metric.data.is_monotonic else ""),
            *(value for _, value in sorted(point.attributes.items())),
        ): point.value
        for metric in scope.metrics
        for point in metric.data.data_points
    }
    assert_series_by_name(as_in_prometheus)


@pytest.mark.parametrize("exporter", [prometheus, opentelemetry])
def test_only_a_cache_is_exported(exporter):
    with pytest.raises(InvalidOption, match="takes a herdgate.Cache"):
        exporter.register_metrics("default")


def test_the_base_package_imports_no_extra(script):
    extras = {"fastapi", "opentelemetry", "prometheus_client", "pytest", "sqlalchemy"}
    source = f"import sys, herdgate, herdgate.testing; print({extras} & set(sys.modules))"
    assert script(source) == "set()"


def test_any_preforked_worker_reports_them_all_and_outlives_their_counts(tmp_path):
    (tmp_path / "service.py").write_text(PREFORKED)
    (tmp_path / "gunicorn.conf.py").touch()
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    options = ["--preload", "--workers=2", "--max-requests=6", "--no-control-socket"]
    gunicorn = subprocess.Popen(
        [sys.executable, "-m", "gunicorn", *options, f"-bfd://{listener.fileno()}", "service:app"],
        cwd=tmp_path,
        env={**os.environ, "PROMETHEUS_MULTIPROC_DIR": str(tmp_path)},
        pass_fds=[listener.fileno()],
        start_new_session=True,
    )

    def get(path):
        with urlopen(url + path, timeout=PATIENCE) as response:
            return response.read()

    def adds_up():
        scraped = samples(get("/metrics"))
        return (
            scraped["herdgate_fetches_total", "shop"] == 1 + len(workers)
            and scraped["herdgate_hits_total", "shop", "memory"] == 2 + 20 - len(workers)
            # Scrapes retire the workers that had an entry, which leaves the master's.
            and scraped["herdgate_entries", "shop"] == 1
        )

    try:
        workers = {get("/") for _ in range(20)}
        assert len(workers) > 2
        eventually(adds_up, ignoring=KeyError)
    finally:
        # A worker that is being replaced just now would miss a SIGTERM.
        os.killpg(gunicorn.pid, signal.SIGKILL)
        gunicorn.wait(PATIENCE)
        listener.close()
