"""Runs the view for a request that missed the cache, and describes its response."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync, iscoroutinefunction, sync_to_async
from django.conf import settings
from django.core.handlers.exception import response_for_exception
from django.http import Http404, HttpResponse
from django.utils.cache import cc_delim_re, get_max_age, patch_response_headers

from ..._errors import InvalidOption
from ..._native import Exchange
from ..._run.fetch import current_fetch
from ..._web.route import Answer, Captured, Miss, Source, apply_cache_control, warn_once
from .._errors import is_final
from .._responses import from_answer, not_stored
from .arrivals import arrival_of
from .requests import recording_of, template_hooks
from .visitor import Sharing, Visitor

_LONGEST_MAX_AGE = 365 * 24 * 3600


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
        sharing: Sharing,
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
        self._visitor = Visitor(request, args, kwargs, sharing)

    def miss(self, name: str, tags: list[str] | None, source: Source) -> Miss[Any]:
        capture = partial(self._capture, name)
        recording, arrival = recording_of(self._plain), arrival_of(self._plain)
        if arrival and arrival.loop is None and iscoroutinefunction(self._view):
            # Under WSGI an async view's loop ends with it, and so would a background task.
            arrival = None
        return Miss(name, capture, tags, self._visitor.reads, source, recording, arrival)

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

    def _capture(self, name: str, response: Any) -> Captured:
        if not isinstance(response, HttpResponse):
            return None
        if response.status_code < 500 and (reason := self._visitor.reason_not_to_store(response)):
            warn_once(name, reason)
            return None
        if response.status_code < 500 and (fetch := current_fetch()) and fetch.private:
            warn_once(name, "it writes in a transaction that is still open, or has a private part")
            return None
        # This comes before `max-age` is added, which is for browsers and must not bound the life.
        if "Cache-Control" in response:
            apply_cache_control([response["Cache-Control"]])
        # The headers are copied, since the core may yet find the response private.
        stored = HttpResponse(headers=response.headers)
        if "Content-Type" not in response:
            del stored["Content-Type"]
        self._exchange.note_tokens(self._visitor.tokens)
        if response.cookies and "Vary" in stored:
            # `csrf_protect` has added this for its own cookie. The cookies that were read still count.
            names = cc_delim_re.split(stored["Vary"])
            stored["Vary"] = ", ".join(name for name in names if name.lower() != "cookie")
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
        if not callable(getattr(response, "render", None)):
            return response
        hooks = template_hooks(self._plain)
        for hook in hooks:
            call = async_to_sync(hook) if iscoroutinefunction(hook) else hook
            response = call(self._plain, response)
        response = response.render()
        if hooks:
            # Django would otherwise call them again, if the response turns out private.
            response.render = None
        return response

    def _life(self, response: HttpResponse) -> float:
        own = get_max_age(response)
        if self._seconds is not None:
            return self._seconds if own is None else min(self._seconds, own)
        seconds: int = settings.CACHE_MIDDLEWARE_SECONDS if own is None else max(0, own)
        if fetch := current_fetch():
            fetch.set(ttl=seconds)
        return seconds


class _Refusal:
    """An exception that is an answer, as a 4xx is: a private outcome, which `stale_if_error` leaves alone."""

    def __init__(self, error: Exception) -> None:
        self.error = error

    @classmethod
    def of(cls, error: Exception) -> _Refusal:
        """Raise any other exception, as a failure of the origin."""
        if is_final(error):
            return cls(error)
        raise error
