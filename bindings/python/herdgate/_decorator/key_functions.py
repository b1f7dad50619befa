"""Finds what a `key` function reads of a call's arguments, so that separators in those can be noticed."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterator
from dis import get_instructions
from inspect import Parameter, Signature
from types import CodeType
from typing import Any

#: With one of these, an attribute may exist only on the calls that reach it.
_BRANCHES = "JUMP", "FOR_ITER", "PUSH_EXC_INFO", "SETUP_", "STORE_FAST", "STORE_DEREF"


def inputs_of(key: Any, signature: Signature, ignore: Collection[str]) -> list[str]:
    """Return expressions over the function's parameters, such as `org` or `doc.name`."""
    names = _parameter_names(key, signature)
    if names is None:
        return [name for name in signature.parameters if name not in ignore]
    code: CodeType = key.__code__
    is_straight = not any(word in s.opname for s in get_instructions(code) for word in _BRANCHES)
    paths = [*_paths(code), *([name] for name in code.co_cellvars)]
    return list(
        dict.fromkeys(
            ".".join([names[first], *(attributes if is_straight else ())])
            for first, *attributes in paths
            if first in names
        )
    )


def _parameter_names(key: Any, signature: Signature) -> dict[str, str] | None:
    """Map the key function's parameters to those that fill them, unless either takes `*` or `**`."""
    if not inspect.isfunction(key) or hasattr(key, "__wrapped__"):
        return None
    own, given = inspect.signature(key), signature.parameters.values()
    variadic = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
    if any(parameter.kind in variadic for parameter in [*given, *own.parameters.values()]):
        return None
    keywords = {p.name: p.name for p in given if p.kind is p.KEYWORD_ONLY}
    try:
        return own.bind(*(p.name for p in given if p.name not in keywords), **keywords).arguments
    except TypeError:
        return None


def _paths(code: CodeType) -> Iterator[list[str]]:
    """Yield each variable that the code reads, followed by the attributes that it takes of that."""
    path: list[str] = []
    for step in get_instructions(code):
        # From Python 3.12 on, this instruction also loads methods, and then says so.
        if step.opname == "LOAD_ATTR" and step.argrepr == step.argval:
            path = path and [*path, step.argval]
        elif step.opname != "EXTENDED_ARG":
            if path:
                yield path
            path = []
            if "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF":
                names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
                yield from ([name] for name in names[:-1])
                path = [names[-1]]
