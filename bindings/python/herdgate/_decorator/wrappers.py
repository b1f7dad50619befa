"""Finds out what other decorators, between `@cached` and the `def`, may do to a call."""

from __future__ import annotations

import inspect
from contextlib import suppress
from dis import get_instructions
from enum import IntEnum
from itertools import pairwise
from typing import Any

#: Instructions that can stand between a function and its arguments without adding one.
_NEUTRAL = {"PUSH_NULL", "BUILD_LIST", "EXTENDED_ARG", "NOP"}
_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD"}
_INDEX = {"LOAD_CONST", "LOAD_SMALL_INT"}


class Positions(IntEnum):
    """Whether a call's positional arguments fill the parameters that the signature shows."""

    #: As in `f(*args)` or `run(f, *args)`.
    KEPT = 0
    UNKNOWN = 1
    #: As in `f(db, *args)`, or `f(*args)` in a wrapper that takes `tenant, *args`.
    MOVED = 2


def positions_under(function: Any) -> Positions:
    """Return what the function's wrappers do to a caller's positional arguments."""
    worst = Positions.KEPT
    for wrapper in _layers(function)[:-1]:
        # `wraps` copies a signature outwards, so only one that differs was set by the wrapper itself.
        declared = getattr(wrapper, "__signature__", None)
        if declared is not getattr(wrapper.__wrapped__, "__signature__", None):
            break
        worst = max(
            worst, _positions_in(wrapper) if inspect.isfunction(wrapper) else Positions.UNKNOWN
        )
    return worst


def wrapped_alike(first: Any, second: Any) -> bool:
    """Return whether two functions have the same wrappers, holding equal settings."""
    try:
        return _settings(first) == _settings(second)
    except Exception:
        # A setting's `==` may raise, as an array's does.
        return False


def _layers(function: Any) -> list[Any]:
    """Return the wrappers from the outside in, and last the function that they wrap."""
    found: list[Any] = []
    innermost = inspect.unwrap(function, stop=found.append)
    return [*found, innermost]


def _settings(function: Any) -> list[object]:
    chain = _layers(function)
    own = set(map(id, chain))
    settings: list[object] = []
    for wrapper in chain[:-1]:
        if inspect.isfunction(wrapper):
            held = [(type(v), v) for v in _captured(wrapper).values() if id(v) not in own]
            settings.append((wrapper.__code__, wrapper.__defaults__, wrapper.__kwdefaults__, held))
        else:
            settings.append(wrapper)
    return settings


def _captured(function: Any) -> dict[str, object]:
    captured = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            captured[name] = cell.cell_contents
    return captured


def _positions_in(wrapper: Any) -> Positions:
    """Compare the wrapper's own parameters with what follows each mention of what it wraps."""
    code = wrapper.__code__
    own = list(code.co_varnames[: code.co_argcount])
    if code.co_flags & inspect.CO_VARARGS:
        own.append(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
    wrapped = {name for name, value in _captured(wrapper).items() if value is wrapper.__wrapped__}

    # The name of each variable that is read, and of each other instruction.
    words: list[str] = []
    for step in get_instructions(code):
        if "FAST" in step.opname or "DEREF" in step.opname:
            names = list(step.argval) if isinstance(step.argval, tuple) else [step.argval]
            if "STORE" in step.opname and names[0] in own:
                return Positions.UNKNOWN
            words += names
        elif step.opname not in _NEUTRAL:
            words.append(step.opname)
    uses = [words[at + 1 :] for at, word in enumerate(words) if word in wrapped]
    calls = [after for after in uses if after[0] not in _ATTRIBUTE]
    if calls and all(after[: len(own)] == own and after[len(own)] not in _INDEX for after in calls):
        return Positions.KEPT
    if calls and code.co_flags & inspect.CO_VARARGS:
        adds = (own[-1], "LIST_EXTEND") in pairwise(words)
        drops = len(own) > 1 and any(after[0] == own[-1] for after in calls)
        if adds or drops:
            return Positions.MOVED
    return Positions.UNKNOWN
