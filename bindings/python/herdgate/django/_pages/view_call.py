"""Runs the view for a request that missed the cache, and describes its response."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.exceptions import BadRequest, PermissionDenied, SuspiciousOperation
from django.core.handlers.exception import response_for_exception
from django.http import Http404, HttpResponse
from django.utils.cache import get_max_age, patch_response_headers, patch_vary_headers

from ..._errors import InvalidOption
from ..._native import Exchange
from ..._run.fetch import current_fetch
from ..._run.logs import logger
from ..._web.route import Answer, Captured, Miss, apply_cache_control
from .._responses import from_answer, not_stored
from .requests import recording_of
from .visitor import Visitor

_LONGEST_MAX_AGE = 365 * 24 * 3600
_REFUSALS = (BadRequest, Http404, PermissionDenied, SuspiciousOperation)


def tags_of(templates: Collection[str], kwargs: dict[str, Any]) -> list[str]:
    """Return a page's tags, given its view's keyword arguments."""
    try:
        return [tag.format_map(kwargs) for tag in templates]
    except KeyError as missing:
        choices = ", ".join(f"{{{name}}}" for name in kwargs) or "none"
        raise InvalidOption(
            f"`tags` names {missing}, but the view's keyword arguments are: {choices}"
        ) from None


class ViewCall:
    """One call of a cached view. `seconds` is the page's life, or `None` for its own `max-age`."""

    def __init__(
        self,
        exchange: Exchange,
        view: Any,
        seconds: float | None,
        is_public: bool,
        request: Any,
        args: Any,
        kwargs: Any,
    ) -> None:
        self._exchange, self._view, self._seconds = exchange, view, seconds
        self._request, self._args, self._kwargs = request, args, kwargs
        self._plain = getattr(request, "_request", request)
        # This raises for a host that is not allowed.
        self._plain.get_host()
        #: The instance of REST framework's view, which has authenticated the request by now.
        self._api = None if request is self._plain else request.parser_context["view"]
        self._visitor = Visitor(request, self._plain, is_public)

    def miss(self, name: str, tags: list[str] | None) -> Miss[Any]:
        return Miss(name, self._capture, tags, self._visitor.reads, recording_of(self._plain))

    def run(self) -> Any:
        with self._visitor:
            try:
                response = self._view(self._request, *self._args, **self._kwargs)
            except Exception as error:
                if not self._is_stored(error):
                    return _Refusal.of(error)
                response = self._response_for(error)
            return self._render(response)

    async def arun(self) -> Any:
        with self._visitor:
            try:
                response = await self._view(self._request, *self._args, **self._kwargs)
            except Exception as error:
                if not self._is_stored(error):
                    return _Refusal.of(error)
                response = await sync_to_async(self._response_for)(error)
            if self._api is None and not hasattr(response, "render"):
                return response
            return await sync_to_async(self._render)(response)

    def _capture(self, response: Any) -> Captured:
        if not isinstance(response, HttpResponse):
            return None
        if response.status_code < 500 and (reason := self._visitor.reason_not_to_store(response)):
            _warn_once(getattr(self._view, "__qualname__", type(self._view).__name__), reason)
            return None
        # This comes before `max-age` is added, which is for browsers and must not bound the life.
        if "Cache-Control" in response:
            apply_cache_control(self._exchange, [response["Cache-Control"]])
        # The headers are copied, since the core may yet find the response private.
        stored = HttpResponse(headers=response.headers)
        if "Content-Type" not in response:
            del stored["Content-Type"]
        if self._visitor.used_session:
            patch_vary_headers(stored, ["Cookie"])
        if response.status_code == 200:
            patch_response_headers(stored, int(min(self._life(response), _LONGEST_MAX_AGE)))
        return response.status_code, list(stored.items()), response.content

    def respond(self, result: Any) -> Any:
        """Return or raise what serving the request has ended in."""
        if type(result) is _Refusal:
            raise result.error
        return from_answer(result) if type(result) is Answer else not_stored(result)

    def _is_stored(self, error: Exception) -> bool:
        """Return whether to make the exception's response here, where it can be stored."""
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
        own = get_max_age(response)
        if self._seconds is not None:
            return self._seconds if own is None else min(self._seconds, own)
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


@lru_cache(maxsize=1024)
def _warn_once(view: str, reason: str) -> None:
    logger().warning("a response of %s was not cached: %s", view, reason)
