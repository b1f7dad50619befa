"""`@cache.cached`: a compiled wrapper whose hit is one native call."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial, update_wrapper
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any

from ._awaiting import arun
from ._blocking import blocks_thread, run
from ._classes import listed, reachable, resolve
from ._errors import InvalidOption
from ._fetch import is_private, private_when
from ._keys import FunctionKeys
from ._native import Engine, Site, View
from ._signatures import PREFIX, compile_function, forwarding

if TYPE_CHECKING:
    from ._cache import Cache
    from ._native import Step

_BODY = """\
if not ({prefix}private_when and {prefix}is_private({arguments})):
    {prefix}value = {prefix}hit({fields})
    if {prefix}value is not ...:
        return {prefix}value
return {wait}{prefix}load({arguments})
"""
_ANY_ARGUMENTS = Signature(
    [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)]
)


class Decorated:
    """One function's place in a cache."""

    def __init__(
        self, cache: Cache, function: Any, key: Any, ignore: Any, options: dict[str, Any]
    ) -> None:
        _check_kind(function)
        cache._engine.view(options)
        self._cache = cache
        self._function = function
        self._options = options
        self._keys = FunctionKeys(function, key, ignore, options.get("tags"))
        self._scope = self._keys.scope | {
            f"{PREFIX}fields": self._keys.fields,
            f"{PREFIX}private_when": private_when,
            f"{PREFIX}is_private": is_private,
        }
        self._bound: tuple[Engine, View] | None = None
        self.unbind()

    def wrapper(self) -> Callable[..., Any]:
        """Return the function that callers get."""
        awaited = inspect.iscoroutinefunction(self._function)
        signature, fields = self._keys.signature, self._keys.pattern.source
        if not inspect.isfunction(self._function) or hasattr(self._function, "__wrapped__"):
            # Another decorator may care how the arguments are spelled.
            signature, fields = _ANY_ARGUMENTS, f"{PREFIX}fields(*args, **kwargs)"
        body = _BODY.format(
            prefix=PREFIX,
            fields=fields,
            wait="await " if awaited else "",
            arguments=forwarding(signature),
        )
        self._scope[f"{PREFIX}load"] = self._aload if awaited else self._load
        wrapper: Any = compile_function(
            self._keys.name, signature, body, self._scope, awaited=awaited
        )
        update_wrapper(wrapper, self._function)
        wrapper.key = self._keys.key_from_parts
        wrapper.invalidate = self._ainvalidate if awaited else self._invalidate
        return wrapper  # type: ignore[no-any-return]

    def unbind(self) -> None:
        """Find the cache's engine anew on the next call."""
        self._bound = None
        self._scope[f"{PREFIX}hit"] = _miss

    def _load(self, /, *args: object, **kwargs: object) -> object:
        engine, step = self._lookup(args, kwargs, blocks_thread())
        return run(engine, step, partial(self._function, *args, **kwargs))

    def _aload(self, /, *args: object, **kwargs: object) -> object:
        engine, step = self._lookup(args, kwargs, False)
        return arun(engine, step, partial(self._function, *args, **kwargs))

    def _lookup(self, args: Any, kwargs: Any, blocking: bool) -> tuple[Engine, Step[object]]:
        engine, view = self._bound or self._bind()
        keys = self._keys
        key = keys.pattern.template.render(keys.fields(*args, **kwargs))
        private = bool(private_when) and is_private(*args, **kwargs)
        return engine, view.lookup(key, keys.tags(*args, **kwargs), blocking, private)

    def _invalidate(self, /, *args: object, **kwargs: object) -> bool:
        """Delete the entry for the arguments that are part of the key. See `Cache.delete`."""
        return self._cache.delete(self._keys.key_from_parts(*args, **kwargs))

    async def _ainvalidate(self, /, *args: object, **kwargs: object) -> bool:
        """Delete the entry for the arguments that are part of the key. See `Cache.delete`."""
        return await self._cache.adelete(self._keys.key_from_parts(*args, **kwargs))

    def _bind(self) -> tuple[Engine, View]:
        """Wait for the first call, when the classes that the annotation names all exist."""
        annotation = self._keys.signature.return_annotation
        annotation = None if annotation is Signature.empty else annotation
        returned = reachable([resolve(annotation, self._function.__module__, {})])
        types = listed(self._options.get("types")) + [cls for cls, _ in returned]
        engine = self._cache._engine
        view = engine.view(self._options | {"types": types})
        self._bound = engine, view
        self._scope[f"{PREFIX}hit"] = Site(view, self._keys.pattern.template).hit
        return engine, view


def _miss(_fields: object) -> object:
    return ...


def _check_kind(function: object) -> None:
    if isinstance(function, (staticmethod, classmethod, property)):
        raise InvalidOption(f"put @cached below @{type(function).__name__}, next to the `def`")
    if not callable(function):
        raise InvalidOption("`cached` takes its options by name, as in @cache.cached(ttl=60)")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidOption("a generator can be read only once, so return a list to cache it")
