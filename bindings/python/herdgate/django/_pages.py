"""`cache_page`: Django's requests and responses, on their way to and from the core's HTTP rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from datetime import timedelta
from functools import lru_cache, partial, wraps
from inspect import isawaitable
from typing import Any, TypeVar

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.conf import settings
from django.core.cache import DEFAULT_CACHE_ALIAS
from django.core.exceptions import (
    BadRequest,
    ImproperlyConfigured,
    PermissionDenied,
    SuspiciousOperation,
)
from django.core.handlers.exception import response_for_exception
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.utils.cache import get_max_age, patch_response_headers, patch_vary_headers
from django.utils.timezone import get_current_timezone_name
from django.utils.translation import get_language

from .._errors import InvalidOption
from .._fetch import current_fetch
from .._http import NOT_STORED, Answer, Captured, Route
from .._logs import logger
from .._native import seconds_in
from ._caches import read_through
from ._visitor import Visitor

ViewFunction = TypeVar("ViewFunction", bound=Callable[..., Any])

_LONGEST_MAX_AGE = 365 * 24 * 3600
_REFUSALS = (BadRequest, Http404, PermissionDenied, SuspiciousOperation)


def cache_page(
    timeout: float | timedelta | str | None,
    *,
    cache: str | None = None,
    key_prefix: str | None = None,
    public: bool = False,
    user: Callable[[Any], object] | None = None,
    tags: Collection[str] = (),
    **options: Any,
) -> Callable[[ViewFunction], ViewFunction]:
    """Cache a view's responses, and run it once for all the requests that want a missing one.

    The first three arguments are those of Django's decorator. Say who may share a response:
    `public=True`, or `user`, a function from the request to its user's or tenant's key. `tags` are
    templates of the view's keyword arguments. `options` are those of a read-through call.
    """
    if "ttl" in options:
        raise InvalidOption("the ttl of cache_page is its first argument")
    seconds = None if timeout is None else _seconds(timeout)
    options["ttl"] = math.inf if seconds is None else seconds
    route = Route(read_through(cache or DEFAULT_CACHE_ALIAS), public, user, options)
    return _Page(route, seconds, key_prefix or "", user, [tags] if isinstance(tags, str) else tags)


class _Page:
    """The decorator. `method_decorator` applies it anew for each request, so that is cheap."""

    def __init__(
        self,
        route: Route,
        seconds: float | None,
        prefix: str,
        user: Callable[[Any], object] | None,
        tags: Collection[str],
    ) -> None:
        self.route, self.seconds, self.prefix = route, seconds, prefix
        self.user, self.tags = user, tags

    def __call__(self, view: Any) -> Any:
        if hasattr(view, "cls") and hasattr(view, "initkwargs"):
            raise ImproperlyConfigured(
                "around a REST framework view, cache_page would skip its authentication: put it "
                "below @api_view, or on the class's `get` or `list` with @method_decorator"
            )
        route, user_of = self.route, self.user

        def cached(request: Any, *args: Any, **kwargs: Any) -> Any:
            visit = _Visit(self, view, request, args, kwargs)
            exchange = visit.begin(user_of and user_of(request))
            if exchange.key is None:
                return _respond(view(request, *args, **kwargs))
            return _respond(
                exchange.hit() or route.serve(exchange, visit.run, visit.capture, visit.tags())
            )

        async def acached(request: Any, *args: Any, **kwargs: Any) -> Any:
            visit = _Visit(self, view, request, args, kwargs)
            exchange = visit.begin(user_of and await _ask(user_of, request))
            if exchange.key is None:
                return _respond(await view(request, *args, **kwargs))
            return _respond(
                exchange.hit()
                or await route.aserve(exchange, visit.arun, visit.capture, visit.tags())
            )

        return wraps(view)(acached if iscoroutinefunction(view) else cached)


class _Visit:
    """One request to a cached view."""

    def __init__(self, page: _Page, view: Any, request: Any, args: Any, kwargs: Any) -> None:
        self._page, self._view, self._request = page, view, request
        self._args, self._kwargs = args, kwargs
        self._plain = getattr(request, "_request", request)
        if not isinstance(self._plain, HttpRequest):
            raise TypeError("cache_page was given no request: on a method, use @method_decorator")
        #: The instance of REST framework's view, which has authenticated the request by now.
        self._api = None if request is self._plain else request.parser_context["view"]

    def begin(self, user: object) -> Any:
        request, plain = self._request, self._plain
        if isawaitable(user):
            raise InvalidOption("`user` may be an `async def` only if the view is one too")
        query = plain.META.get("QUERY_STRING", "")
        target = plain.method, plain.scheme, plain.get_host(), plain.path, query
        context = [self._page.prefix, get_language() or "", get_current_timezone_name()]
        if self._api is not None:
            context += request.accepted_media_type, str(request.version)
        return self._page.route.begin(target, user, context, partial(_header, plain))

    def tags(self) -> list[str]:
        try:
            return [tag.format_map(self._kwargs) for tag in self._page.tags]
        except KeyError as missing:
            raise InvalidOption(
                f"`tags` names {missing}, which is not among the view's keyword arguments"
            ) from None

    def run(self) -> Any:
        with self._visitor():
            try:
                response = self._view(self._request, *self._args, **self._kwargs)
            except Exception as error:
                if not self._is_stored(error):
                    return _Refusal.of(error)
                response = self._response_for(error)
            return self._render(response)

    async def arun(self) -> Any:
        with self._visitor():
            try:
                response = await self._view(self._request, *self._args, **self._kwargs)
            except Exception as error:
                if not self._is_stored(error):
                    return _Refusal.of(error)
                response = await sync_to_async(self._response_for)(error)
            if self._api is None and not hasattr(response, "render"):
                return response
            return await sync_to_async(self._render)(response)

    def capture(self, response: Any) -> Captured:
        if not isinstance(response, HttpResponse):
            return None
        if response.status_code < 500 and (objection := self._seen.objection(response)):
            _warn_once(getattr(self._view, "__qualname__", type(self._view).__name__), objection)
            return None
        # A copy, since the core may yet find the response private.
        stored = HttpResponse(headers=response.headers)
        if "Content-Type" not in response:
            del stored["Content-Type"]
        if self._seen.used_session:
            patch_vary_headers(stored, ["Cookie"])
        if response.status_code == 200:
            patch_response_headers(stored, int(min(self._life(response), _LONGEST_MAX_AGE)))
        return response.status_code, list(stored.items()), response.content

    def _visitor(self) -> Visitor:
        self._seen = Visitor(self._request, self._plain, self._page.user is None)
        return self._seen

    def _is_stored(self, error: Exception) -> bool:
        """Whether to make the exception's response here, where it can be stored."""
        fetch = current_fetch()
        # After a write, only an exception rolls the request's transaction back.
        if fetch is None or fetch.private:
            return False
        is_gone = self._api is not None and getattr(error, "status_code", None) in (404, 410)
        return is_gone or isinstance(error, Http404)

    def _response_for(self, error: Exception) -> Any:
        if self._api is not None:
            return self._api.handle_exception(error)
        return response_for_exception(self._plain, error)

    def _render(self, response: Any) -> Any:
        """Do now what Django and REST framework would do once the view has returned."""
        if self._api is not None:
            response = self._api.finalize_response(
                self._request, response, *self._args, **self._kwargs
            )
        return response.render() if callable(getattr(response, "render", None)) else response

    def _life(self, response: HttpResponse) -> float:
        if self._page.seconds is not None:
            return self._page.seconds
        own = get_max_age(response)
        seconds: int = settings.CACHE_MIDDLEWARE_SECONDS if own is None else max(0, own)
        if fetch := current_fetch():
            fetch.set(ttl=seconds)
        return seconds


class _Refusal:
    """An exception that stands for a 4xx: a private outcome, which `stale_if_error` leaves alone."""

    def __init__(self, error: Exception) -> None:
        self.error = error

    @classmethod
    def of(cls, error: Exception) -> _Refusal:
        """Raise any other exception, as a failure of the origin."""
        if isinstance(error, _REFUSALS) or getattr(error, "status_code", None) in range(400, 500):
            return cls(error)
        raise error


def _seconds(timeout: object) -> float:
    if isinstance(timeout, timedelta):
        timeout = timeout.total_seconds()
    elif isinstance(timeout, str):
        timeout = seconds_in(timeout)
    if not isinstance(timeout, (int, float)) or math.isnan(timeout):
        raise InvalidOption(
            'cache_page first takes seconds, a timedelta or text such as "5m": '
            "@cache_page(60, public=True)"
        )
    return max(0, timeout)


async def _ask(user_of: Callable[[Any], Any], request: object) -> object:
    # `request.user` queries the database, which Django forbids on an event loop.
    return await (user_of if iscoroutinefunction(user_of) else sync_to_async(user_of))(request)


def _header(request: HttpRequest, name: str) -> str | None:
    # Not `request.headers`, which is built whole and may predate a middleware's changes.
    variable = name.upper().replace("-", "_")
    is_bare = variable in ("CONTENT_TYPE", "CONTENT_LENGTH")
    value: str | None = request.META.get(variable if is_bare else f"HTTP_{variable}")
    return value


def _respond(result: Any) -> Any:
    if type(result) is not Answer:
        if type(result) is _Refusal:
            raise result.error
        if isinstance(result, HttpResponseBase):
            result.setdefault("Cache-Status", NOT_STORED)
        return result
    headers: dict[str, str] = {}
    for raw_name, raw_value in result.headers:
        name, value = raw_name.decode().title(), raw_value.decode()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    # Django sets this once middleware has had its way with the body.
    length = headers.pop("Content-Length", None)
    response = HttpResponse(result.body, status=result.status, headers=headers)
    if "Content-Type" not in headers:
        del response["Content-Type"]
    if length and not result.body:
        response["Content-Length"] = length
    return response


@lru_cache(maxsize=1024)
def _warn_once(view: str, objection: str) -> None:
    logger().warning("a response of %s was not cached: %s", view, objection)
