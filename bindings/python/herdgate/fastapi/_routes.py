"""Defines `@cached_route`, which answers from the cache, or runs the endpoint and stores that."""

from __future__ import annotations

import asyncio
import inspect
import os
import sys
import uuid
from collections.abc import Callable, Collection, Coroutine
from functools import partial, update_wrapper
from types import FrameType
from typing import TYPE_CHECKING, Any

import anyio
from fastapi import APIRouter, FastAPI, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from .._cache import Cache
from .._errors import InvalidOption
from .._native import Exchange
from .._web.route import Answer, Ignored, Miss, Route
from ._arguments import Arguments
from ._arrivals import ARRIVAL
from ._exceptions import UnknownException
from ._reads import RequestReads, look_up, session_part
from ._requests import MIDDLEWARE_SESSION, RECORDING, mark_cached
from ._responses import Outcome, ResponseBuilder, from_answer, render

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .._typing import Options

#: With a process id, this names one process in a fleet.
_START = uuid.uuid4().hex


def cached_route(
    cache: Cache,
    /,
    *,
    public: bool = False,
    user: Callable[..., object] | None = None,
    ignore: Collection[str] = (),
    ignore_query: Collection[str] = (),
    ignore_headers: Collection[str] = (),
    ignore_attributes: Collection[str] = (),
    **options: Unpack[Options],
) -> Callable[[Callable[..., Any]], Callable[..., Coroutine[Any, Any, Any]]]:
    """Cache an endpoint's response, `def` or `async def`. Put it below `@app.get(...)`.

    Say who may share a response: everybody (`public=True`), or the requests for which `user` gives
    the same key. Its parameters are any of the endpoint's, or `request`. Arguments that come from
    dependencies, headers and cookies are part of the key, unless `ignore` names them. So are the
    query, and the headers, cookies and attributes that it reads from the request, apart from those
    that the `ignore_` options name. `tags` are templates over the arguments, such as "product:{id}".
    """
    if not isinstance(cache, Cache):
        raise InvalidOption("pass the cache first, as in @cached_route(cache, public=True)")
    ignored = Ignored(ignore_headers, ignore_query, ignore_attributes)
    routes = Route(cache, public, user, ignored, options)

    def decorate(function: Callable[..., Any]) -> Callable[..., Coroutine[Any, Any, Any]]:
        _check_order(function, sys._getframe(1))
        run = _runner(function)
        arguments = Arguments(function, user, ignore, options.get("tags"))
        route = routes.for_handler(arguments.name)

        async def endpoint(*args: Any, **kwargs: Any) -> Any:
            request, dependencies = arguments.take_context(kwargs)
            if request is None or dependencies is None:
                # Other code is calling the function, and wants its value.
                return await run(*args, **kwargs)
            scope = request.scope
            recording = scope.get(RECORDING)
            # The session is read before `user` runs, since that covers its own reads. A public
            # response is for everybody whom the dependencies admit, so their reads do not count.
            session = (
                scope.get(MIDDLEWARE_SESSION, "") if public and recording else session_part(scope)
            )
            user_key: Any = user and arguments.user(request, kwargs)
            if arguments.awaits_user:
                user_key = await user_key
            if recording:
                recording.end()
            scheme, root = scope.get("scheme", "http"), scope.get("root_path", "")
            target = scope["method"], scheme, None, scope["path"], scope["query_string"]
            context: tuple[str, ...] = arguments.key(kwargs), root
            if session:
                context += (session,)
            page_tags = arguments.tags(*args, **kwargs) if options.get("tags") else None
            source = partial(look_up, request)
            while True:
                exchange = route.begin(
                    target, user_key, context, scope["headers"], source, function, kwargs
                )
                if dependencies.status_code or session is None:
                    exchange.bypass()
                try:
                    if answer := exchange.hit(page_tags):
                        return from_answer(answer, dependencies.raw_headers)
                    return await serve(exchange, request, dependencies, page_tags, args, kwargs)
                except UnknownException:
                    # Under a key of this process's own, one of its callers runs the endpoint.
                    context += (_START, str(os.getpid()))

        async def serve(
            exchange: Exchange,
            request: Request,
            dependencies: Response,
            tags: list[str] | None,
            args: Any,
            kwargs: Any,
        ) -> Response:
            reads = RequestReads(request, ignored.attributes)
            builder = ResponseBuilder(arguments.name, dependencies, reads, public)

            async def handler() -> Outcome:
                try:
                    with reads.watching():
                        result = await run(*args, **kwargs)
                except HTTPException as error:
                    return error
                if isinstance(result, Response):
                    return builder.keep(result)
                return builder.add_headers(await render(request, dependencies, result, awaited))

            recording, arrival = request.scope.get(RECORDING), request.scope.get(ARRIVAL)
            source = partial(look_up, request)
            miss = Miss(arguments.name, builder.capture, tags, reads, source, recording, arrival)
            result = await route.aserve(exchange, handler, miss)
            return builder.answer(result) if isinstance(result, Answer) else builder.own(result)

        awaited = run is function
        update_wrapper(endpoint, function)
        endpoint.__signature__ = arguments.signature  # type: ignore[attr-defined]
        mark_cached(endpoint)
        return endpoint

    return decorate


def _check_order(function: Callable[..., Any], caller: FrameType) -> None:
    """Refuse a function that is a route before its `def` has ended, as it is above `@app.get`."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or code not in caller.f_code.co_consts:
        return
    names = {**caller.f_globals, **caller.f_locals}
    if names.get(code.co_name) is function:
        return
    for value in names.values():
        routes = value.routes if issubclass(type(value), (FastAPI, APIRouter)) else ()
        if routes and getattr(routes[-1], "endpoint", None) is function:
            raise InvalidOption(
                "put @cached_route below @app.get(...); above it, nothing is cached"
            )


def _runner(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return an awaitable form of the endpoint. Like FastAPI, look through other decorators."""
    kinds = (function, inspect.unwrap(function))
    if any(inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in kinds):
        raise InvalidOption("a stream is never cached: remove @cached_route, or return a list")
    if any(map(inspect.iscoroutinefunction, kinds)):
        return function
    return partial(_run_in_thread, function)


async def _run_in_thread(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run a `def` endpoint, and outwait a cancellation, so that its dependencies stay open."""
    task = asyncio.create_task(run_in_threadpool(partial(function, *args, **kwargs)))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        with anyio.CancelScope(shield=True):
            await asyncio.gather(task, return_exceptions=True)
        raise
