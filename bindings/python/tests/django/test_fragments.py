"""The `{% cache %}` tag."""

from functools import partial

import pytest
from asgiref.sync import async_to_sync
from django.core.cache import caches
from django.core.cache.utils import make_template_fragment_key
from django.template import Context, Template, TemplateSyntaxError
from site_support import burst
from support import Gate, never

from herdgate.django import read_through


def render(arguments, library="herdgate", **values):
    source = f"{{% load {library} %}}{{% cache {arguments} %}}{{{{ body }}}}{{% endcache %}}"
    return Template(source).render(Context(values))


def test_a_missing_fragment_is_rendered_once(backend):
    gate = Gate("<b>")
    assert burst([partial(render, "60 menu", body=gate)] * 8, gate) == ["&lt;b&gt;"] * 8
    assert gate.runs == 1


@pytest.mark.parametrize("kind", ["herdgate", "stock"])
def test_keys_are_djangos_own(use, kind):
    cache = use(kind)
    assert render("life menu who", life="60", who="ann", body=1) == "1"
    assert render("None menu who", who="bob", body=2) == "2"
    assert render("60 menu who", "cache", who="ann", body=never) == "1"
    assert cache.delete(make_template_fragment_key("menu", ["ann"]))
    assert render("60 menu who", "cache", who="ann", body=3) == "3"
    assert render("60 menu who", who="ann", body=never) == "3"
    assert [render("0 uncached", body=body) for body in "ab"] == ["a", "b"]


def test_the_cache_is_chosen_as_django_does(entry, override):
    aliases = ["default", "template_fragments", "named"]
    override(CACHES={alias: entry("memory", {"namespace": alias}) for alias in aliases})
    render("60 menu", body="implied")
    render('60 menu using="named"', body="named")
    key = make_template_fragment_key("menu")
    assert [caches[alias].get(key) for alias in aliases] == [None, "implied", "named"]


@pytest.mark.parametrize("arguments", ["60", "unknown menu", '"soon" menu', '60 menu using="none"'])
def test_mistakes_are_syntax_errors(backend, arguments):
    with pytest.raises(TemplateSyntaxError):
        render(arguments)


def test_it_can_stand_in_for_djangos_library(backend, override):
    libraries = {"cache": "herdgate.django.templatetags.herdgate"}
    engine = "django.template.backends.django.DjangoTemplates"
    override(TEMPLATES=[{"BACKEND": engine, "OPTIONS": {"libraries": libraries}}])
    gate = Gate()
    assert burst([partial(render, "60 menu", "cache", body=gate)] * 3, gate) == ["value"] * 3
    assert gate.runs == 1


@pytest.mark.parametrize("tags", ['tags="product:{product.id}"', 'tags="other" tags=listed'])
def test_a_fragment_ends_with_its_tags(backend, tags):
    source = f'{{% load herdgate %}}{{% cache 60 card {tags} using="default" %}}{{{{ price }}}}'
    template = Template(source + "{% endcache %}")

    def render(price):
        return template.render(
            Context({"product": {"id": 7}, "listed": ["product:7"], "price": price})
        )

    assert [render(30), render(35)] == ["30", "30"]
    read_through().invalidate_tags("product:7")
    assert render(35) == "35"


@pytest.mark.parametrize("default", [lambda price: price, lambda price: lambda: price])
@pytest.mark.parametrize("is_awaited", [False, True])
def test_get_or_set_ends_with_its_tags(backend, default, is_awaited):
    get_or_set = async_to_sync(backend.aget_or_set) if is_awaited else backend.get_or_set
    assert [get_or_set("price", default(it), tags=["product:7"]) for it in (30, 35, 35)] == [30] * 3
    read_through().invalidate_tags("product:7")
    assert backend.get("price") is None
    assert get_or_set("price", default(35), tags="product:7") == 35
