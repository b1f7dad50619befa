"""`{% load herdgate %}` gives a `{% cache %}` tag that renders a missing fragment once for all."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import partial

from django.core.cache import DEFAULT_CACHE_ALIAS, caches
from django.core.cache.backends.base import BaseCache
from django.core.cache.backends.dummy import DummyCache
from django.core.cache.utils import make_template_fragment_key
from django.template import Context, Library, Node, TemplateSyntaxError, Variable
from django.template.base import FilterExpression, Parser, Token
from django.templatetags.cache import CacheNode, do_cache

from .._backend import HerdgateCache
from .._watch.requests import get_fragment

register = Library()
_FIELD = re.compile(r"\{([\w.]+)\}")


@register.tag("cache")
def compile_fragment(parser: Parser, token: Token) -> Node:
    """Take the arguments of Django's own tag, and any number of `tags=`."""
    words = token.split_contents()
    tags = [parser.compile_filter(word[5:]) for word in words if word.startswith("tags=")]
    if tags:
        token.contents = " ".join(word for word in words if not word.startswith("tags="))
    return FragmentNode(do_cache(parser, token), tags)


class FragmentNode(Node):
    """A fragment under Django's own key, so that `make_template_fragment_key` finds it."""

    def __init__(self, parsed: CacheNode, tags: list[FilterExpression]) -> None:
        self.nodelist = parsed.nodelist
        self._parsed = parsed
        self._tags = tags
        self._name = f"fragment:{parsed.fragment_name}"

    def render(self, context: Context) -> str:
        timeout, backend = self._timeout(context), self._backend(context)
        varying = [expression.resolve(context) for expression in self._parsed.vary_on]
        key = make_template_fragment_key(self._parsed.fragment_name, varying)
        render = partial(self.nodelist.render, context)
        if isinstance(backend, HerdgateCache):
            tags = self._resolve_tags(context) or None
            # This skips the debug toolbar's wrapper, which takes every `get_or_set` for a hit.
            get_or_set = type(backend).get_or_set
            get = partial(get_or_set, backend, key, timeout=timeout, tags=tags, name=self._name)
            return get_fragment(get, render) if backend._shared.watches else get(render)  # type: ignore[no-any-return]
        if self._tags and not isinstance(backend, DummyCache):
            raise TemplateSyntaxError("`tags` in {% cache %} needs a HerdgateCache")
        return backend.get_or_set(key, render, timeout)  # type: ignore[return-value]

    def _resolve_tags(self, context: Context) -> list[str]:
        """Fill each tag's fields, as in "product:{product.pk}", from the template's variables."""
        tags: list[str] = []
        for expression in self._tags:
            given = expression.resolve(context)
            if isinstance(expression.var, str) and not expression.filters:
                given = _FIELD.sub(lambda field: str(Variable(field[1]).resolve(context)), given)
            if not isinstance(given, Collection) or given == "":
                raise TemplateSyntaxError(
                    f"tags={expression.token} in {{% cache %}} must give a tag or a list of them"
                )
            tags += [given] if isinstance(given, str) else given
        return tags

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
