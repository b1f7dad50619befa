"""Calls the caches' `credentials` functions when the core asks, on threads that no request waits for.

The threads are daemons that wait in Python, so neither they nor a hung function hold up the exit.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import Context
from itertools import count
from threading import Thread
from types import CoroutineType
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from .._errors import InvalidOption
from .._native import Engine
from .forks import register_at_fork

if TYPE_CHECKING:
    from .._native import LoginRequest

#: This has an item while the process needs a listener and has none. `pop` picks one of racing threads.
needs_listener: list[None] = []

_sources: WeakValueDictionary[int, LoginSource] = WeakValueDictionary()
_numbers = count()
_is_used = False


class LoginSource:
    """A `credentials` function, which the core asks for by its number. Its engine keeps it alive."""

    def __init__(self, function: Callable[[], object]) -> None:
        from inspect import iscoroutinefunction

        global _is_used
        if not callable(function) or iscoroutinefunction(function):
            raise InvalidOption(
                "`credentials` must be a plain `def` that returns (user, password). It runs on a "
                "thread of its own, so it may block"
            )
        self._function = function
        self.number = next(_numbers)
        _sources[self.number] = self
        if not _is_used:
            _is_used = True
            needs_listener.append(None)

    def answer(self, request: LoginRequest) -> None:
        """Call the function. The core logs a failure, so neither a message nor a value is quoted."""
        try:
            login: Any = self._function()
            is_pair = isinstance(login, (tuple, list)) and len(login) == 2
            user, password = login if is_pair else (None, login)
            if isinstance(user, str | None) and isinstance(password, str):
                request.answer(user or "", password)
                return
            if isinstance(login, CoroutineType):
                login.close()
            request.fail("it must return (user, password) or a password, as str")
        except Exception as error:
            request.fail(f"it raised {type(error).__qualname__}")


def start_listener() -> None:
    """Start the process's listener. This waits for a call, so that a server forks without threads."""
    try:
        needs_listener.pop()
    except IndexError:
        return
    try:
        _start(_listen, Engine.login_descriptor())
    except (OSError, RuntimeError):
        # The process is out of descriptors or threads, or is exiting. The next call tries again.
        needs_listener.append(None)


def _listen(descriptor: int) -> None:
    # Under gevent this is a greenlet, which must wait cooperatively, and which a fork copies.
    from selectors import EVENT_READ, DefaultSelector

    pid, selector = os.getpid(), DefaultSelector()
    selector.register(descriptor, EVENT_READ)
    while os.getpid() == pid:
        _dispatch()
        selector.select()


def _dispatch() -> None:
    for request in Engine.take_login_requests():
        if source := _sources.get(request.source):
            try:
                _start(source.answer, request)
            except RuntimeError:
                request.fail("no thread could start")


def _start(target: Callable[[Any], None], argument: object) -> None:
    # The context is empty, since a thread may inherit that of the call which happens to start it.
    thread = Thread(
        target=Context().run, args=(target, argument), name="herdgate-login", daemon=True
    )
    thread.start()


def _after_fork() -> None:
    needs_listener[:] = [None] if _is_used else []


register_at_fork(after_in_child=_after_fork)
