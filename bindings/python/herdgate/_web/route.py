"""Caches HTTP responses for any framework. The core makes every decision about them.

A framework's decorator makes one `Route` at start-up, and for each request calls

    exchange = route.begin((method, scheme, host, path, query), user, context, headers, source, handler)
    result = exchange.hit(tags) or route.serve(exchange, handler, miss)  # or `await aserve`

`result` is an `Answer` to turn into a response (a hit, a 304, the leader's stored response, a
fallback, a 503 or a 504), or else what `handler()` returned, which goes to this caller alone and
should get `Cache-Status: NOT_STORED`. The handler runs at most once. Its exception is raised to its
own caller only, unless `stale_if_error` has a fallback; so a handler must catch the exceptions that
stand for a status under 500, such as "not found", and return something for `miss.capture` to describe.
With `background`, a refresh runs the handler of a copy of the request instead: see `replays.py`.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .._errors import FetchFailed, FetchTimeout, InvalidKey, InvalidOption, Overloaded
from .._native import (
    CURRENT_FETCH,
    NOT_STORED,
    PAGE_CODEC,
    Answer,
    Exchange,
    Recording,
    Template,
    VaryRules,
    View,
    answer_error,
    check_audience,
)
from .._run.awaiting import arun
from .._run.blocking import blocks_thread, run
from .._run.fetch import BACKGROUND_FETCH, current_fetch, private_when
from .._run.logs import logger
from .replays import REPLAY, Arrival, NotReached, Replay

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
    "warn_once",
]

R = TypeVar("R")
Text = str | bytes
#: A response's status, headers and body. `None` keeps it private, as a stream must be. A `str` is
#: taken as UTF-8.
Captured = tuple[int, Sequence[tuple[Text, Text]], bytes] | None
#: Describes the request's attribute of this name. Given `None`, it makes a CSRF token for the visitor.
Source = Callable[[str | None], str | None]

#: The `user` of a request that shares the guests' responses.
GUEST = object()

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
    source: Source
    #: The cached calls that came before the handler, from which its response inherits.
    recording: Recording | None
    #: The request as it arrived, if a copy of it can outlive it.
    arrival: Arrival | None


def apply_cache_control(cache_control: Sequence[Text]) -> bool:
    """Apply a response's own `max-age` or `s-maxage` to its fetch, and say whether it may be stored."""
    fetch = current_fetch()
    return fetch is not None and Exchange.apply_cache_control(fetch, cache_control)


@lru_cache(maxsize=1024)
def warn_once(handler: str, reason: str) -> None:
    """Log why a handler's response is private."""
    logger().warning("a response of %s was not cached: %s", handler, reason)


class Ignored:
    """The parts of a request that do not key a route's responses."""

    def __init__(self, headers: object, query: object, attributes: object) -> None:
        self.headers = _names(headers, "ignore_headers", "User-Agent")
        self.query = _names(query, "ignore_query", "utm_*")
        self.attributes = frozenset(_names(attributes, "ignore_attributes", "request_id"))


def _names(given: object, option: str, example: str) -> list[str]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, Collection) or not all(type(name) is str for name in names):
        raise InvalidOption(f'`{option}` must be a list of names, such as ["{example}"]')
    return [*names]


class Route:
    """Caches one handler's responses. It follows `Cache.configure`."""

    def __init__(
        self,
        cache: Cache,
        public: object,
        user: object,
        ignored: Ignored,
        options: Mapping[str, Any],
        guests: object = False,
    ) -> None:
        """`options` are those of a read-through call, and the rest are the decorator's own."""
        self._vary_rules = VaryRules(ignored.headers, ignored.query)
        self._ignored = ignored
        self._by_handler: dict[str, Route] = {}
        if type(public) is not bool or not (user is None or callable(user)):
            raise InvalidOption(
                "`public` must be True or False, and `user` a function that returns a user's id"
            )
        if type(guests) is not bool or (guests and public):
            raise InvalidOption(
                "`guests` must be True or False, and goes without `public`, which includes guests"
            )
        check_audience(public or (guests and user is None), user is not None)
        for name in ("codec", "share", "types"):
            if options.get(name):
                raise InvalidOption(
                    f"a cached route takes no `{name}`: its response is stored as bytes"
                )
        self._background = options.get("background") or False
        if type(self._background) is not bool:
            raise InvalidOption("a cached route's `background` must be True or False")
        Arrival.is_wanted |= self._background
        self._cache = cache
        self._public = public
        self._options = {**options, "background": False, "codec": PAGE_CODEC}
        self._bound = cache._engine, cache._engine.view(self._options)

    def for_handler(self, name: str) -> Route:
        """Return a copy with one handler's name and `Vary` rules, as a decorator may have several."""
        if name not in self._by_handler:
            route = copy(self)
            route._vary_rules = VaryRules(self._ignored.headers, self._ignored.query)
            route._options = {**self._options, "name": self._options.get("name") or name}
            route._bound = self._cache._engine, self._cache._engine.view(route._options)
            self._by_handler.setdefault(name, route)
        return self._by_handler[name]

    def begin(
        self,
        target: tuple[str, Text, Text | None, Text, Text],
        user: object,
        context: tuple[Text, ...],
        headers: dict[str, Any] | Sequence[tuple[bytes, bytes]],
        source: Source,
        handler: object,
        arguments: dict[str, object] | None = None,
    ) -> Exchange:
        """Start a request whose `target` is its method, scheme, host, path and query.

        `user` is what the decorator's function gave; anything false bypasses the cache, unless the
        route is public. It may be `GUEST`. `context` is whatever else the response depends on. `headers` are WSGI's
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
        audience: tuple[bool, str | None]
        if user is GUEST:
            audience, context = (True, None), (*context, "guests")
        else:
            audience = self._public, _USER.render(user) if user else None
        if self._background and REPLAY.get():
            # This view has no tickets, which would answer the copy before its handler ran.
            view = view.refreshing()
        exchange = Exchange(view, self._vary_rules, target, audience, context, headers, source)
        for is_private in private_when:
            if is_private(handler, (), arguments or {}):
                exchange.bypass()
        return exchange

    def serve(self, exchange: Exchange, handler: Callable[[], R], miss: Miss[R]) -> Answer | R:
        """Finish a request for which `exchange.hit` has found nothing."""
        call, view = _Call(exchange, miss), self._view_for(miss)

        def fetcher(key: str) -> object:
            if replay := call.new_replay(key):
                with call.explaining():
                    return replay.run()
            with call:
                return call.offer(handler())

        try:
            while key := call.next_key():
                if replay := _take_replay(key):
                    with _fetching_for(replay):
                        replay.complete(fetcher(key))
                    break
                page = run(
                    self._bound[0], call.look_up(view, key, blocks_thread()), partial(fetcher, key)
                )
                if answer := call.answer(page):
                    return answer
            return call.own_outcome() if call.has_handled else handler()
        except (_Failed, FetchFailed, FetchTimeout, Overloaded) as error:
            return answer_error(error) or call.own_outcome()

    async def aserve(
        self, exchange: Exchange, handler: Callable[[], Awaitable[R]], miss: Miss[R]
    ) -> Answer | R:
        """Like `serve`."""
        call, view = _Call(exchange, miss), self._view_for(miss)

        async def fetcher(key: str) -> object:
            if replay := call.new_replay(key):
                with call.explaining():
                    return await replay.arun()
            with call:
                return call.offer(await handler())

        try:
            while key := call.next_key():
                if replay := _take_replay(key):
                    with _fetching_for(replay):
                        replay.complete(await fetcher(key))
                    break
                page = await arun(
                    self._bound[0], call.look_up(view, key, False), partial(fetcher, key)
                )
                if answer := call.answer(page):
                    return answer
            return call.own_outcome() if call.has_handled else await handler()
        except (_Failed, FetchFailed, FetchTimeout, Overloaded) as error:
            return answer_error(error) or call.own_outcome()

    def _view_for(self, miss: Miss[R]) -> View:
        """Return the view that refreshes in the background, if this request can do that."""
        engine, view = self._bound
        if self._background and miss.arrival and not REPLAY.get() and miss.arrival.can_be_copied():
            return engine.view({**self._options, "background": True})
        return view


def _take_replay(key: str) -> Replay | None:
    """Return the refresh that this request is a copy for, once the request has come to its key."""
    replay = REPLAY.get()
    if replay is None or replay.key != key:
        return None
    replay.key = None
    return replay


@contextmanager
def _fetching_for(replay: Replay) -> Iterator[None]:
    """Run a copy's handler as the background fetch, which gets any exception."""
    outer = CURRENT_FETCH.set(replay.fetch)
    try:
        yield
    except Exception as error:
        replay.fail(error)
    finally:
        CURRENT_FETCH.reset(outer)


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

    def next_key(self) -> str | None:
        return None if self.has_handled else self._exchange.key

    def new_replay(self, key: str) -> Replay | None:
        """Return the copy of the request to send, if its fetcher is running in the background."""
        fetch, arrival = CURRENT_FETCH.get(), self._miss.arrival
        if fetch is None or arrival is None or fetch is not BACKGROUND_FETCH.get():
            return None
        fetch.fail_alone()
        return Replay(arrival, key, fetch)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except NotReached:
            warn_once(
                self._miss.name,
                "the copy of a request that was to refresh it was refused, or had another key",
            )
            raise

    def look_up(self, view: View, key: str, blocking: bool) -> Step[Any]:
        how = self._exchange.lookup()
        if how == "get":
            return view.tagged(self._miss.tags).get(key, None)
        return view.lookup(key, self._miss.tags, blocking, how == "fetch privately")

    def answer(self, page: object) -> Answer | None:
        """Return this caller's response, or else move on to the next key."""
        exchange = self._exchange
        if page is None and exchange.lookup() == "get":
            exchange.miss()
        elif answer := exchange.answer(page):
            return answer
        return exchange.hit(self._miss.tags)

    def offer(self, response: R) -> object:
        """Offer the handler's response to the core, and return the fetcher's result."""
        self._responses.append(response)
        captured, reads = self._miss.capture(response), self._miss.reads
        self._exchange.note_reads(self._miss.name, reads)
        outcome = "private" if captured is None else self._exchange.offer(*captured)
        if outcome == "failed":
            raise _Failed
        if outcome == "private" or self._fetch.private:
            self._fetch.make_private()
            outcome = None
        self._exchange.note_outcome(self._fetch)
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
        # The handler may change the request, and its response is keyed by what it found there.
        reads, live = self._miss.reads, self._miss.source
        self._exchange.source = lambda name: live(None) if name is None else reads.attribute(name)
        if self._miss.recording:
            self._miss.recording.add_to(fetch)

    def __exit__(self, _class: object, error: BaseException | None, _traceback: object) -> None:
        if error is not None and not isinstance(error, _Failed):
            self._exchange.note_exception()
        if isinstance(error, Exception) and not isinstance(error, _Failed):
            self._responses.clear()
            self._errors.append(error)
