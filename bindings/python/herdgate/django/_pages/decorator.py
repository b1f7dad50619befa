"""Defines `cache_page`, which answers from the cache, or runs the view and stores its response."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from datetime import timedelta
from functools import partial, wraps
from inspect import isawaitable
from typing import Any, TypeVar

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.core.cache import DEFAULT_CACHE_ALIAS
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest

from ..._errors import InvalidOption
from ..._native import Exchange
from ..._web.route import GUEST, Ignored, Route, Source
from .._caches import read_through
from .._instruments import is_instrumented, show_page
from .._responses import from_answer, not_stored
from .._timeouts import seconds_of
from .attributes import look_up
from .guests import is_guest
from .locale import active_locale
from .requests import end_recording, end_watch, watch_middleware
from .sessions import session_part
from .view_call import ViewCall, tags_of
from .visitor import Sharing

ViewFunction = TypeVar("ViewFunction", bound=Callable[..., Any])


def cache_page(
    timeout: float | timedelta | str | None,
    *,
    cache: str | None = None,
    key_prefix: str | None = None,
    public: bool = False,
    guests: bool = False,
    user: Callable[[Any], object] | None = None,
    tags: Collection[str] = (),
    ignore_query: Collection[str] = (),
    ignore_headers: Collection[str] = (),
    ignore_attributes: Collection[str] = (),
    **options: Any,
) -> Callable[[ViewFunction], ViewFunction]:
    """Cache a view's responses, and run it once for all the requests that want a missing one.

    The first three arguments are those of Django's decorator. Say who may share a response:
    everybody (`public=True`), visitors with no session and no credentials (`guests=True`), or the
    requests for which `user` gives the same user's or tenant's key. `tags` are templates of the
    view's keyword arguments. A response is keyed by its URL, and by the headers, cookies and
    attributes of the request that the view read, apart from those that the `ignore_` options name.
    `options` are those of a read-through call.
    """
    if "ttl" in options:
        raise InvalidOption("the ttl of cache_page is its first argument")
    seconds = seconds_of(timeout)
    if seconds is None and timeout is not None:
        raise InvalidOption(
            'cache_page first takes seconds, a timedelta or text such as "5m": '
            "@cache_page(60, public=True)"
        )
    if not isinstance(cache, str | None):
        raise InvalidOption('`cache` is an alias in CACHES, such as "default"')
    options["ttl"] = math.inf if seconds is None else seconds
    ignored = Ignored(ignore_headers, ignore_query, ignore_attributes)
    alias = cache or DEFAULT_CACHE_ALIAS
    routes = Route(read_through(alias), public, user, ignored, options, guests)
    sharing = Sharing(public, guests, ignored.attributes)
    if guests:
        watch_middleware()
    templates = [tags] if isinstance(tags, str) else tags

    # `method_decorator` calls this anew for each request, so it does little.
    def decorate(view: Any) -> Any:
        _check_view(view)
        names = key_prefix or "", _name_of(view)
        route = routes.for_handler(names[1])

        def cached(request: Any, *args: Any, **kwargs: Any) -> Any:
            session, source = _arrive(request, guests), partial(look_up, request, args, kwargs)
            who = GUEST if guests and is_guest(request) else user and user(request)
            exchange = _begin(route, names, request, session, who, source)
            page_tags = tags_of(templates, kwargs) if templates else None
            if answer := exchange.hit(page_tags):
                response = from_answer(answer)
            elif exchange.key is None:
                return not_stored(view(request, *args, **kwargs))
            else:
                call = ViewCall(exchange, view, seconds, sharing, request, args, kwargs)
                miss = call.miss(names[1], page_tags, source)
                response = call.respond(route.serve(exchange, call.run, miss))
            if is_instrumented():
                show_page(alias, names[1], response)
            return response

        async def acached(request: Any, *args: Any, **kwargs: Any) -> Any:
            session, source = _arrive(request, guests), partial(look_up, request, args, kwargs)
            who = GUEST if guests and is_guest(request) else user and await _user_key(user, request)
            exchange = _begin(route, names, request, session, who, source)
            page_tags = tags_of(templates, kwargs) if templates else None
            if answer := exchange.hit(page_tags):
                response = from_answer(answer)
            elif exchange.key is None:
                return not_stored(await view(request, *args, **kwargs))
            else:
                call = ViewCall(exchange, view, seconds, sharing, request, args, kwargs)
                miss = call.miss(names[1], page_tags, source)
                response = call.respond(await route.aserve(exchange, call.arun, miss))
            if is_instrumented():
                show_page(alias, names[1], response)
            return response

        return wraps(view)(acached if iscoroutinefunction(view) else cached)

    return decorate


def _check_view(view: object) -> None:
    if isinstance(view, type):
        raise ImproperlyConfigured(
            'on a class, write @method_decorator(cache_page(...), name="get"), or name="list"'
        )
    if hasattr(view, "cls") and hasattr(view, "initkwargs"):
        raise ImproperlyConfigured(
            "around a REST framework view, cache_page would skip its authentication: put it "
            "below @api_view, or on the class's `get` or `list` with @method_decorator"
        )


def _name_of(view: Any) -> str:
    """Return a view's name for the key, since one URL may lead to a different view for each role."""
    # `method_decorator` passes a partial of the bound method, whose name may be a base class's.
    instance = getattr(getattr(view, "func", view), "__self__", None)
    named = getattr(view, "view_class", view) if instance is None else type(instance)
    return f"{named.__module__}.{getattr(named, '__qualname__', type(named).__qualname__)}"


def _arrive(request: Any, guests: bool) -> str | None:
    """Return what the session adds to the key, or `None` to bypass the cache.

    This comes before `user` is called, since that covers its own reads.
    """
    plain = getattr(request, "_request", request)
    if not isinstance(plain, HttpRequest):
        raise TypeError("cache_page was given no request: on a method, use @method_decorator")
    if guests:
        watch_middleware(plain)
    end_watch(plain)
    return session_part(plain) if hasattr(plain, "session") else ""


def _begin(
    route: Route,
    names: tuple[str, ...],
    request: Any,
    session: str | None,
    user: object,
    source: Source,
) -> Exchange:
    """Begin the request's exchange."""
    plain = getattr(request, "_request", request)
    if user and isawaitable(user):
        raise InvalidOption("`user` may be an `async def` only if the view is one too")
    # This avoids `request.headers`, which is built whole and may predate a middleware's changes.
    variables = plain.META
    query = variables.get("QUERY_STRING", "")
    target = plain.method or "", plain.scheme or "", _host(plain), plain.path, query
    context = names + active_locale()
    if request is not plain:
        context += request.accepted_media_type, str(request.version)
    if session:
        context += (session,)
    exchange = route.begin(target, user, context, variables, source, None)
    if not end_recording(plain) or session is None:
        exchange.bypass()
    return exchange


def _host(request: Any) -> str:
    """Return the host unchecked. `ViewCall` checks ALLOWED_HOSTS before any page is stored."""
    is_djangos = getattr(request.get_host, "__func__", None) is HttpRequest.get_host
    host: str = request._get_raw_host() if is_djangos else request.get_host()
    return host


async def _user_key(user_of: Callable[[Any], Any], request: object) -> object:
    # `request.user` queries the database, which Django forbids on an event loop.
    return await (user_of if iscoroutinefunction(user_of) else sync_to_async(user_of))(request)
