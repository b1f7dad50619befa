"""Pickles a pydantic generic such as `Page[Item]`, which often has no name that can be imported."""

from __future__ import annotations

import typing
from types import UnionType
from typing import Any

from .classes import portable

_UNION = "|"


def origin_of(cls: Any) -> Any:
    """Return `Page` for `Page[Item]`, and `None` for a class that is no parametrised model."""
    metadata = vars(cls).get("__pydantic_generic_metadata__")
    return metadata and metadata["origin"]


def reduce_generic(cls: type) -> tuple[object, ...]:
    """Return the call that finds the class again, as `__reduce__` would."""
    try:
        arguments = tuple(map(_describe, _arguments(cls)))
    except TypeError:
        arguments = None
    return parametrise, (origin_of(cls), portable(repr(_arguments(cls))), arguments)


def parametrise(origin: Any, spelling: str, arguments: tuple[object, ...] | None) -> object:
    """Return the class whose arguments have this spelling. Stored pickles name this function."""
    if not (isinstance(origin, type) and hasattr(origin, "__pydantic_generic_metadata__")):
        raise ValueError("only a pydantic model is parametrised")
    if type(arguments) is tuple:
        return origin[tuple(map(_build, arguments))]  # type: ignore[index]
    # An argument such as `Annotated[...]` holds arbitrary objects, so the program must have made the class.
    pending: list[type] = type.__subclasses__(origin)
    for cls in pending:
        if origin_of(cls) is origin:
            if portable(repr(_arguments(cls))) == spelling:
                return cls
            pending += type.__subclasses__(cls)
    raise ValueError(f"this process has not used {origin.__name__} with those arguments")


def _arguments(cls: Any) -> Any:
    return cls.__pydantic_generic_metadata__["args"]


def _describe(annotation: object) -> object:
    """Return a class, or a tuple of a container's class and its arguments. Raise for anything else."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, UnionType):
        return _UNION, *map(_describe, arguments)
    if origin in (list, dict, set, frozenset, tuple):
        return origin, *map(_describe, arguments)
    if annotation is type(None):
        return None
    if origin is None and isinstance(annotation, type) and annotation not in (Any, object):
        return annotation
    raise TypeError


def _build(described: Any) -> object:
    if described is None or isinstance(described, type):
        return described
    if type(described) is tuple:
        origin, arguments = described[0], tuple(map(_build, described[1:]))
        if origin in (list, dict, set, frozenset, tuple):
            return origin[arguments]
        if origin == _UNION:
            return typing.Union[arguments]  # noqa: UP007
    raise ValueError("a generic model is not made from such an argument")
