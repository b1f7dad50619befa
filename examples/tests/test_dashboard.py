"""The Grafana dashboard and the metrics page, against what the exporters really give."""

import json
import re
import subprocess
import sys

import promql_parser
import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import PATIENCE, ROOT

DASHBOARD = json.loads((ROOT / "docs" / "grafana.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}
# Prometheus adds these to whatever it scrapes.
SCRAPE_LABELS = {"job", "instance"}

PYTHON = """
from prometheus_client import generate_latest
from herdgate import Cache
from herdgate.prometheus import register_metrics

cache = Cache()
register_metrics(cache)
cache.get_or_fetch("key", lambda: 1)
print(generate_latest().decode())
"""
NODE = """
const { Cache } = require('herdgate')
const cache = new Cache()
require('herdgate/prometheus').registerMetrics(cache)
cache.getOrFetch('key', () => 1).then(() => require('prom-client').register.metrics()).then(console.log)
"""
EXPORTERS = {"python": [sys.executable, "-c", PYTHON], "node": ["node", "-e", NODE]}

pytestmark = pytest.mark.xdist_group("dashboard")


@pytest.fixture(scope="module", params=EXPORTERS)
def exported(request):
    """Each series' name, with its type and its labels."""
    text = subprocess.check_output(EXPORTERS[request.param], cwd=ROOT, text=True, timeout=PATIENCE)
    return {
        sample.name: (family.type, set(sample.labels))
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name.startswith("herdgate_")
        # A histogram is known by its buckets.
        and (family.type != "histogram" or sample.name.endswith("_bucket"))
    }


def parse(query):
    query = query.replace("$__rate_interval", "1m")
    assert set(re.findall(r"\$(\w+)", query)) <= set(VARIABLES), query
    return promql_parser.parse(query)


def labels_of(node, exported, used):
    """The labels of an expression's result. Checks each series on the way, and adds it to `used`."""

    def series(selector, expected_type):
        kind, labels = exported[selector.name]
        assert kind == expected_type, f"{selector.name} is a {kind}"
        assert {matcher.name for matcher in selector.matchers.matchers} <= labels | SCRAPE_LABELS
        used.add(selector.name)
        return labels | SCRAPE_LABELS

    match node:
        case promql_parser.VectorSelector():
            return series(node, "gauge")
        case promql_parser.Call() if node.func.name == "rate":
            selector = node.args[0].vector_selector
            return series(selector, "histogram" if selector.name.endswith("_bucket") else "counter")
        case promql_parser.Call() if node.func.name == "histogram_quantile":
            labels = labels_of(node.args[1], exported, used)
            assert "le" in labels
            return labels - {"le"}
        case promql_parser.ParenExpr():
            return labels_of(node.expr, exported, used)
        case promql_parser.AggregateExpr():
            kept = set(node.modifier.labels if node.modifier else [])
            assert kept <= labels_of(node.expr, exported, used)
            return kept
        case promql_parser.BinaryExpr() if isinstance(node.rhs, promql_parser.NumberLiteral):
            return labels_of(node.lhs, exported, used)
        case promql_parser.BinaryExpr():
            left, right = (labels_of(side, exported, used) for side in (node.lhs, node.rhs))
            assert left == right, f"the sides of {node} never match"
            return left
    raise AssertionError(f"this test does not know how to check {node}")


def test_the_panels_show_every_series_and_ask_for_nothing_else(exported):
    used = set()
    for target in TARGETS:
        labels = labels_of(parse(target["expr"]), exported, used)
        assert set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) == labels, target
    assert used == set(exported)


@pytest.mark.parametrize("variable", [name for name in VARIABLES if name != "datasource"])
def test_a_variable_lists_a_label_that_exists(exported, variable):
    query, label = re.fullmatch(
        r"label_values\((.*), (\w+)\)", VARIABLES[variable]["query"]
    ).groups()
    assert label in labels_of(parse(f"rate({query}[1m])"), exported, set())


@pytest.mark.parametrize(
    "query",
    [
        "herdgate_no_such_series",
        "rate(herdgate_entries[1m])",
        'herdgate_entries{tier="memory"}',
        "sum by (key) (herdgate_entries)",
        "rate(herdgate_hits_total[1m]) / rate(herdgate_misses_total[1m])",
    ],
)
def test_a_wrong_query_would_be_caught(exported, query):
    with pytest.raises((AssertionError, KeyError)):
        labels_of(parse(query), exported, set())


def test_the_page_lists_every_series_with_its_type(exported):
    page = (ROOT / "docs" / "metrics.md").read_text()
    listed = dict(re.findall(r"^\| `(herdgate_\w+)` \| (\w+) \|", page, re.MULTILINE))
    assert listed == {name.removesuffix("_bucket"): kind for name, (kind, _) in exported.items()}
