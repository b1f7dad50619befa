"""Compiles functions that take the same parameters as a user's.

CPython then binds positional, keyword and default spellings itself, at the cost of a plain call.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from typing import Any

#: The start of every name in compiled code that is not a parameter's.
PREFIX = "_herdgate_"

_POSITIONAL = {
    Parameter.POSITIONAL_ONLY: "{0}, ",
    Parameter.POSITIONAL_OR_KEYWORD: "{0}, ",
    Parameter.VAR_POSITIONAL: "*{0}, ",
}


def compile_function(
    name: str, signature: Signature, body: str, scope: dict[str, Any], *, awaited: bool = False
) -> Callable[..., Any]:
    """Return a function with `signature` and `body`, whose globals are `scope`."""
    parameters = []
    defaults = {}
    for parameter in signature.parameters.values():
        default: object = Parameter.empty
        if parameter.default is not Parameter.empty:
            default = _Source(f"{PREFIX}default_{parameter.name}")
            defaults[repr(default)] = parameter.default
        parameters.append(parameter.replace(annotation=Parameter.empty, default=default))
    header = f"{'async ' if awaited else ''}def {PREFIX}function{Signature(parameters)}:"
    source = "\n    ".join([header, *body.splitlines()])
    exec(compile(source, f"<herdgate: {name}>", "exec"), scope, defaults)
    function: Any = defaults[f"{PREFIX}function"]
    function.__code__ = function.__code__.replace(co_name=name.rpartition(".")[2])
    function.__qualname__ = name
    return function  # type: ignore[no-any-return]


def forwarding(signature: Signature) -> str:
    """Return the source of the arguments that pass a call on."""
    return by_position(signature) + by_keyword(signature)


def by_position(signature: Signature) -> str:
    """Return the source of the positional arguments that pass a call on."""
    return _spell(signature, _POSITIONAL)


def by_keyword(signature: Signature) -> str:
    """Return the source of the keyword arguments that pass a call on."""
    return _spell(
        signature, {Parameter.KEYWORD_ONLY: "{0}={0}, ", Parameter.VAR_KEYWORD: "**{0}, "}
    )


def collecting(signature: Signature) -> str:
    """Return the source of the tuple and the dict that `*args, **kwargs` would make of `forwarding`."""
    named = {Parameter.KEYWORD_ONLY: "'{0}': {0}, ", Parameter.VAR_KEYWORD: "**{0}, "}
    return f"({by_position(signature)}), {{{_spell(signature, named)}}}"


def _spell(signature: Signature, spellings: Mapping[Any, str]) -> str:
    return "".join(spellings.get(p.kind, "").format(p.name) for p in signature.parameters.values())


class _Source(str):
    """Text that a signature prints as it is."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str.__str__(self)
