"""What Sentry and the debug toolbar see. Each patches Django for good, so each has its own process."""

import json

import pytest

SITE = """
import django
from django.conf import settings
from django.http import HttpResponse
from django.template import Context, Template
from django.urls import path

settings.configure(
    SECRET_KEY="for tests",
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    CACHES={"default": {"BACKEND": "herdgate.django.HerdgateCache", "LOCATION": REDIS["redis"],
        "KEY_PREFIX": REDIS["namespace"], "OPTIONS": {"beta": 0, "redis_timeout": REDIS["redis_timeout"]}}},
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}],
    **SETTINGS,
)
django.setup()

from django.core.cache import cache
from herdgate.django import cache_page, read_through

def value(request):
    return HttpResponse(cache.get_or_set("rate", lambda: "1.08"))

async def awaited_value(request):
    return HttpResponse(await cache.aget_or_set("awaited", lambda: "1.08"))

def fragment(request):
    source = "{% load herdgate %}{% cache 60 menu %}1.08{% endcache %}"
    return HttpResponse(Template(source).render(Context()))

@cache_page(60, public=True)
def page(request):
    return HttpResponse("1.08")

@cache_page(60, public=True)
async def awaited_page(request):
    return HttpResponse("1.08")

VIEWS = [value, awaited_value, fragment, page, awaited_page]
urlpatterns = [path(view.__name__, view) for view in VIEWS]

import json
from django.test import Client

def visit(view):
    assert Client().get(f"/{view.__name__}").text == "1.08"

print(json.dumps({view.__name__: [watch(lambda: visit(view)) for _ in "ab"] for view in VIEWS}))
assert cache.get("page:__main__.page") is None
assert read_through().stats().fetches == len(VIEWS)
"""

SENTRY = """
import sentry_sdk
from sentry_sdk.integrations.django import DjangoIntegration
from sentry_sdk.transport import Transport

SETTINGS = {"INSTALLED_APPS": ["herdgate.django"]}
spans = []

class Kept(Transport):
    def capture_envelope(self, envelope):
        for item in envelope.items:
            if item.type == "span":
                spans.extend(item.payload.json["items"])

sentry_sdk.init(
    transport=Kept(),
    traces_sample_rate=1,
    integrations=[DjangoIntegration(cache_spans=True)],
    auto_enabling_integrations=False,
)

def watch(visit):
    spans.clear()
    with sentry_sdk.start_span(name="request"):
        visit()
    sentry_sdk.flush()
    ordered = sorted(spans, key=lambda span: span["start_timestamp"])
    found = [{name: it["value"] for name, it in span["attributes"].items()} for span in ordered]
    return [
        [span["sentry.op"], span.get("cache.hit")]
        for span in found
        if span.get("sentry.op", "").startswith("cache.")
    ]
"""

TOOLBAR = """
SETTINGS = {
    "DEBUG": True,
    "STATIC_URL": "/static/",
    "INSTALLED_APPS": ["herdgate.django", "django.contrib.staticfiles", "debug_toolbar"],
    "MIDDLEWARE": ["debug_toolbar.middleware.DebugToolbarMiddleware"],
    "DEBUG_TOOLBAR_PANELS": ["debug_toolbar.panels.cache.CachePanel"],
    "DEBUG_TOOLBAR_CONFIG": {"SHOW_TOOLBAR_CALLBACK": lambda request: True},
}

def watch(visit):
    from debug_toolbar.store import get_store
    from debug_toolbar.toolbar import debug_toolbar_urls

    urlpatterns[len(VIEWS) :] = debug_toolbar_urls()
    visit()
    panel = get_store().panel(list(get_store().request_ids())[-1], "CachePanel")
    return [[call["name"] for call in panel["calls"]], panel["hits"], panel["misses"]]
"""

VIEWS = ["value", "awaited_value", "fragment", "page", "awaited_page"]


@pytest.fixture
def seen_by(script):
    return lambda tool: json.loads(script(tool + SITE))


def test_sentry_sees_a_miss_and_then_a_hit(seen_by):
    miss, hit = [["cache.get", False], ["cache.put", None]], [["cache.get", True]]
    assert seen_by(SENTRY) == {view: [miss, hit] for view in VIEWS}


def test_the_debug_toolbar_sees_a_miss_and_then_a_hit(seen_by):
    miss, hit = [["get", "set"], 0, 1], [["get"], 1, 0]
    # The toolbar wraps `get_or_set` itself, and takes any value for a hit.
    own = {"value": [[["get_or_set"], 1, 0]] * 2}
    assert seen_by(TOOLBAR) == {view: [miss, hit] for view in VIEWS} | own
