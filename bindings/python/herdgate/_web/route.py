"""Caches HTTP responses for any framework. The core makes every decision about them.

A framework's decorator makes one `Route` at start-up, and for each request calls

    exchange = route.begin((method, scheme, host, path, query), user, context, headers, handler)
    result = exchange.hit(tags) or route.serve(exchange, handler, miss)  # or `await aserve`

`result` is an `Answer` to turn into a response (a hit, a 304, the leader's stored response, a
fallback, a 503 or a 504), or else what `handler()` returned, which goes to this caller alone and
should get `Cache-Status: NOT_STORED`. The handler runs at most once. Its exception is raised to its
own caller only, unless `stale_if_error` has a fallback; so a handler must catch the exceptions that
stand for a status under 500, such as "not found", and return something for `miss.capture` to describe.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .._errors import FetchTimeout, InvalidKey, InvalidOption, Overloaded
from .._native import (
    CURRENT_FETCH,
    NOT_STORED,
    PAGE_CODEC,
    Answer,
    Exchange,
    Recording,
    Template,
    VaryRules,
    answer_error,
    check_audience,
)
from .._run.awaiting import arun
from .._run.blocking import blocks_thread, run
from .._run.fetch import current_fetch, is_private, private_when

if TYPE_CHECKING:
    from .._cache import Cache
    from .._native import Step
    from .reads import Reads

__all__ = [
    "NOT_STORED",
    "Answer",
    "Captured",
    "Miss",
    "Route",
    "answer_error",
    "apply_cache_control",
]

R = TypeVar("R")
Text = str | bytes
#: A response's status, headers and body. `None` keeps it private, as a stream must be. A `str` is
#: taken as UTF-8.
Captured = tuple[int, Sequence[tuple[Text, Text]], bytes] | None

_USER = Template(["", ""], ["user"], True, "Return an id from `user`, or None to bypass the cache")


@dataclass
class Miss(Generic[R]):
    """What a framework knows of a request that may have to run its handler."""

    #: The handler's name, for the log.
    name: str
    capture: Callable[[R], Captured]
    tags: Collection[str] | None
    #: The framework fills this while the handler runs.
    reads: Reads
    #: The cached calls that came before the handler, from which its response inherits.
    recording: Recording | None


def apply_cache_control(exchange: Exchange, cache_control: Sequence[Text]) -> bool:
    """Apply a response's own `max-age` or `s-maxage` to its fetch, and say whether it may be stored."""
    headers = [("cache-control", value) for value in cache_control]
    if exchange.offer(200, headers, b"") == "private":
        return False
    if fetch := current_fetch():
        exchange.limit_life(fetch)
    return True


class Route:
    """Caches one handler's responses. It follows `Cache.configure`."""

    def __init__(
        self,
        cache: Cache,
        public: object,
        user: object,
        ignore_headers: Collection[str],
        options: Mapping[str, Any],
    ) -> None:
        """`options` are those of a read-through call, and the rest are the decorator's own."""
        ignored = [ignore_headers] if isinstance(ignore_headers, str) else ignore_headers
        if not isinstance(ignored, Collection) or not all(type(name) is str for name in ignored):
            raise InvalidOption('`ignore_headers` must be a list of names, such as ["User-Agent"]')
        self._vary_rules = VaryRules([*ignored])
        if type(public) is not bool or not (user is None or callable(user)):
            raise InvalidOption(
                "`public` must be True or False, and `user` a function that returns a user's id"
            )
        check_audience(public, user is not None)
        for name in ("background", "codec", "share", "types"):
            if options.get(name):
                raise InvalidOption(
                    f"a cached route takes no `{name}`: "
                    "its handler runs within a request, and its response is stored as bytes"
                )
        self._cache = cache
        self._public = public
        self._options = {**options, "background": False, "codec": PAGE_CODEC}
        self._bound = cache._engine, cache._engine.view(self._options)

    def begin(
        self,
        target: tuple[str, Text, Text | None, Text, Text],
        user: object,
        context: tuple[Text, ...],
        headers: dict[str, Any] | Sequence[tuple[bytes, bytes]],
        handler: object,
        arguments: dict[str, object] | None = None,
    ) -> Exchange:
        """Start a request whose `target` is its method, scheme, host, path and query.

        `user` is what the decorator's function gave; anything false bypasses the cache, unless the
        route is public. `context` is whatever else the response depends on. `headers` are WSGI's
        variables or ASGI's pairs, and give the host if that is `None`. `arguments` are the
        handler's, among which may be a session that has written.
        """
        engine, view = self._bound
        if engine is not self._cache._engine:
            engine = self._cache._engine
            engine, view = self._bound = engine, engine.view(self._options)
        if user is True:
            raise InvalidKey(
                "`user` returned True, so all such requests would share one response: return the "
                'user\'s id, or a name such as "members" if that is meant'
            )
        key = _USER.render(user) if user else None
        exchange = Exchange(view, self._vary_rules, target, self._public, key, context, headers)
        if private_when and is_private(handler, **arguments or {}):
            exchange.bypass()
        return exchange

    def serve(self, exchange: Exchange, handler: Callable[[], R], miss: Miss[R]) -> Answer | R:
        """Finish a request for which `exchange.hit` has found nothing."""
        call = _Call(exchange, miss)

        def fetcher() -> object:
            with call:
                return call.offer(handler())

        try:
            while call.needs_lookup():
                page = run(self._bound[0], call.look_up(blocks_thread()), fetcher)
                if answer := exchange.answer(page) or exchange.hit(miss.tags):
                    return answer
            return call.own_outcome() if call.has_handled else handler()
        except (_Failed, Overloaded, FetchTimeout) as error:
            return answer_error(error) or call.own_outcome()

    async def aserve(
        self, exchange: Exchange, handler: Callable[[], Awaitable[R]], miss: Miss[R]
    ) -> Answer | R:
        """Like `serve`."""
        call = _Call(exchange, miss)

        async def fetcher() -> object:
            with call:
                return call.offer(await handler())

        try:
            while call.needs_lookup():
                page = await arun(self._bound[0], call.look_up(False), fetcher)
                if answer := exchange.answer(page) or exchange.hit(miss.tags):
                    return answer
            return call.own_outcome() if call.has_handled else await handler()
        except (_Failed, Overloaded, FetchTimeout) as error:
            return answer_error(error) or call.own_outcome()


class _Failed(Exception):
    """Ends a fetch that has no response to store. The handler's own outcome says why."""


class _Call(Generic[R]):
    """Holds a request's state for `serve` and `aserve`. It is entered around the handler."""

    def __init__(self, exchange: Exchange, miss: Miss[R]) -> None:
        self.has_handled = False
        self._exchange = exchange
        self._miss = miss
        self._responses: list[R] = []
        self._errors: list[Exception] = []

    def needs_lookup(self) -> bool:
        return self._exchange.key is not None and not self.has_handled

    def look_up(self, blocking: bool) -> Step[Any]:
        view, key = self._exchange.view, self._exchange.key
        assert key is not None
        if self._exchange.may_fetch:
            return view.lookup(key, self._miss.tags, blocking, False)
        return view.tagged(self._miss.tags).get(key, None)

    def offer(self, response: R) -> object:
        """Offer the handler's response to the core, and return the fetcher's result."""
        self._responses.append(response)
        captured, reads = self._miss.capture(response), self._miss.reads
        self._exchange.note_reads(self._miss.name, reads.headers, reads.cookies, reads.all_headers)
        outcome = "private" if captured is None else self._exchange.offer(*captured)
        if outcome == "failed":
            raise _Failed
        if outcome == "private" or self._fetch.private:
            self._fetch.make_private()
            return None
        return outcome

    def own_outcome(self) -> Answer | R:
        """Return or raise the handler's own outcome, when the cache has no response to give."""
        if self._responses:
            return self._responses[0]
        # With neither, the handler was cancelled at its deadline.
        error = self._errors.pop() if self._errors else FetchTimeout()
        if answer := answer_error(error):
            return answer
        raise error

    def __enter__(self) -> None:
        fetch = CURRENT_FETCH.get()
        assert fetch is not None
        self._fetch = fetch
        fetch.fail_alone()
        if self.has_handled:
            raise _Failed
        self.has_handled = True
        if self._miss.recording:
            self._miss.recording.add_to(fetch)

    def __exit__(self, _class: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, _Failed):
            self._responses.clear()
            self._errors.append(error)
