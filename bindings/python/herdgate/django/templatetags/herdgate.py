"""`{% load herdgate %}` gives a `{% cache %}` tag that renders a missing fragment once for all."""

from __future__ import annotations

from functools import partial

from django.core.cache import DEFAULT_CACHE_ALIAS, caches
from django.core.cache.backends.base import BaseCache
from django.core.cache.utils import make_template_fragment_key
from django.template import Context, Library, Node, TemplateSyntaxError
from django.template.base import Parser, Token
from django.templatetags.cache import CacheNode, do_cache

register = Library()


@register.tag("cache")
def compile_fragment(parser: Parser, token: Token) -> Node:
    """Take the arguments of Django's own tag."""
    return FragmentNode(do_cache(parser, token))


class FragmentNode(Node):
    """A fragment under Django's own key, so that `make_template_fragment_key` finds it."""

    def __init__(self, parsed: CacheNode) -> None:
        self.nodelist = parsed.nodelist
        self._parsed = parsed

    def render(self, context: Context) -> str:
        timeout, backend = self._timeout(context), self._backend(context)
        varying = [expression.resolve(context) for expression in self._parsed.vary_on]
        key = make_template_fragment_key(self._parsed.fragment_name, varying)
        fragment = backend.get_or_set(key, partial(self.nodelist.render, context), timeout)
        return fragment  # type: ignore[return-value]

    def _timeout(self, context: Context) -> int | None:
        given = self._parsed.expire_time_var.resolve(context)
        try:
            return None if given is None else int(given)
        except (TypeError, ValueError):
            raise TemplateSyntaxError(
                f"the timeout of {{% cache %}} must be seconds or None, not {given!r}"
            ) from None

    def _backend(self, context: Context) -> BaseCache:
        if not self._parsed.cache_name:
            has_own = "template_fragments" in caches.settings
            return caches["template_fragments" if has_own else DEFAULT_CACHE_ALIAS]
        alias = self._parsed.cache_name.resolve(context)
        if alias not in caches.settings:
            raise TemplateSyntaxError(f"{{% cache %}} is using {alias!r}, which is not in CACHES")
        return caches[alias]
