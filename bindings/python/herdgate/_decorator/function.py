"""Wraps a function for `@cache.cached`, in compiled code whose hit is one native call."""

from __future__ import annotations

import gc
import inspect
import sys
from collections.abc import Callable
from functools import partial, update_wrapper
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakSet

from .._errors import InvalidKey, InvalidOption
from .._native import KEY_BYTES, CachedFunction, View
from .._run.awaiting import arun
from .._run.blocking import blocks_thread, run
from .._run.fetch import private_when
from .._run.refreshes import Expiring, Refresh
from .._values.classes import listed, reachable, resolve
from .keys import FunctionKeys
from .signatures import PREFIX, by_keyword, by_position, collecting, compile_function
from .wrappers import wrapped_alike

if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

    from .._native import Step

# The wrapper's body, in which `$` stands for `PREFIX`. `$hit` and `$lookup` are the methods of a native
# `CachedFunction`. The loop repeats `is_private`, because calling that would cost as much as a hit.
_BODY = """\
if $private_when:
    for $check in $private_when:
        if $check($fetcher, {collected}):
            $step = $lookup({fields}, {blocking}, True, ({positional}))
            return {run}($engine, $step, {fetcher})
$value = $hit({each_field})
if $value is not ...:
    return $value
$step = $lookup({fields}, {blocking}, False, ({positional}))
return {run}($engine, $step, {fetcher})
""".replace("$", PREFIX)
#: This many characters always fit in a tag.
_TAG_LENGTH = KEY_BYTES // 4
_ANY_ARGUMENTS = Signature(
    [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)]
)


class Owner(Expiring, Protocol):
    """The part of a `Cache` that its decorated functions use."""

    _decorated: WeakSet[Decorated]

    def delete(self, key: str) -> bool: ...

    async def adelete(self, key: str) -> bool: ...

    def invalidate_tags(self, *tags: str) -> bool: ...

    async def ainvalidate_tags(self, *tags: str) -> bool: ...


class Decorated:
    """One function under `@cached`. It compiles the wrapper, and binds that to the cache's engine."""

    def __init__(
        self, cache: Owner, function: Any, key: Any, ignore: Any, options: dict[str, Any]
    ) -> None:
        _check_kind(function)
        cache._engine.view(options)
        self._cache = cache
        self._function = function
        self._options = options
        self._keys = FunctionKeys(function, key, ignore, options.get("tags"))
        #: The tag of every call. Functions with one template share it, as they share their keys.
        self._tag = f"herdgate:function:{key if isinstance(key, str) else self._keys.name}"[
            :_TAG_LENGTH
        ]
        #: The code that a derived key names. A function that is defined again has other code.
        self._code = inspect.unwrap(function).__code__ if key is None else None
        self._module = _decorating_module()
        self._require_own_name()
        names = {
            "fetcher": function,
            "fields": self._keys.fields,
            "private_when": private_when,
            "blocks_thread": blocks_thread,
            "partial": partial,
            "run": run,
            "arun": arun,
        }
        self._scope = self._keys.scope | {PREFIX + name: value for name, value in names.items()}
        self.unbind()

    def wrapper(self) -> Callable[..., Any]:
        """Return the function that callers get."""
        awaited = inspect.iscoroutinefunction(self._function)
        signature, each_field = self._keys.signature, self._keys.each_field
        fields = f"({each_field})"
        if not inspect.isfunction(self._function) or hasattr(self._function, "__wrapped__"):
            # Another decorator may care how the arguments are spelled.
            signature, fields = _ANY_ARGUMENTS, f"{PREFIX}fields(*args, **kwargs)"
            each_field = f"*{fields}"
        fetcher, keywords = f"{PREFIX}fetcher", by_keyword(signature)
        body = _BODY.format(
            fetcher=f"{PREFIX}partial({fetcher}, {keywords})" if keywords else fetcher,
            positional=by_position(signature),
            collected=collecting(signature),
            fields=fields,
            each_field=each_field,
            blocking=False if awaited else f"{PREFIX}blocks_thread()",
            run=f"await {PREFIX}arun" if awaited else f"{PREFIX}run",
        )
        wrapper: Any = compile_function(
            self._keys.name, signature, body, self._scope, awaited=awaited
        )
        update_wrapper(wrapper, self._function)
        wrapper.key = self._keys.key_from_parts
        wrapper.invalidate = self._ainvalidate if awaited else self._invalidate
        wrapper.invalidate_all = self._ainvalidate_all if awaited else self._invalidate_all
        wrapper.refresh = self._arefresh if awaited else self._refresh
        return wrapper  # type: ignore[no-any-return]

    def unbind(self) -> None:
        """Make the next call bind the wrapper to the cache's current engine."""
        self._scope |= {f"{PREFIX}hit": _miss, f"{PREFIX}lookup": self._bind_and_look_up}
        self._refresher: CachedFunction | None = None

    def _require_own_name(self) -> None:
        """Refuse a second function with this name, as other decorators can make from one `def`."""
        if self._code is None or not any(map(self._clashes_with, list(self._cache._decorated))):
            return
        # A function that nobody holds any more lingers in a cycle.
        gc.collect()
        if any(map(self._clashes_with, list(self._cache._decorated))):
            raise InvalidKey(
                f"{self._keys.name} is already in this cache under other decorators, or other "
                "settings of them, and the two would share results: give each its own `key=`"
            )

    def _clashes_with(self, earlier: Decorated) -> bool:
        if earlier._code is not self._code or earlier._keys.name != self._keys.name:
            return False
        old, new = earlier._module, self._module
        is_reload = old and new and old is not new and old.name == new.name
        return (
            not is_reload
            and earlier._options.get("version") == self._options.get("version")
            and not wrapped_alike(earlier._function, self._function)
        )

    def _invalidate(self, /, *args: object, **kwargs: object) -> bool:
        """Delete the entry for the arguments that are part of the key. See `Cache.delete`."""
        return self._cache.delete(self._keys.key_from_parts(*args, **kwargs))

    async def _ainvalidate(self, /, *args: object, **kwargs: object) -> bool:
        """Delete the entry for the arguments that are part of the key. See `Cache.delete`."""
        return await self._cache.adelete(self._keys.key_from_parts(*args, **kwargs))

    def _invalidate_all(self) -> bool:
        """End the entries of all calls of the function. See `Cache.invalidate_tags`."""
        return self._cache.invalidate_tags(self._tag)

    async def _ainvalidate_all(self) -> bool:
        """End the entries of all calls of the function. See `Cache.invalidate_tags`."""
        return await self._cache.ainvalidate_tags(self._tag)

    def _refresh(self, /, *args: object, **kwargs: object) -> object:
        """Call the function now and store its result. See `Cache.refresh`."""
        refresh, step = self._begin_refresh(args, kwargs, blocks_thread())
        return refresh.run(step)

    async def _arefresh(self, /, *args: object, **kwargs: object) -> object:
        """Call the function now and store its result. See `Cache.refresh`."""
        refresh, step = self._begin_refresh(args, kwargs, blocking=False)
        return await refresh.arun(step)

    def _begin_refresh(
        self, args: tuple[object, ...], kwargs: dict[str, object], blocking: bool
    ) -> tuple[Refresh, Step[object]]:
        fields = self._keys.fields_of_refresh(*args, **kwargs)
        fetcher = partial(self._function, *args, **kwargs)
        is_private = any(check(self._function, args, kwargs) for check in private_when)
        refresh = Refresh(self._cache, self._keys.key_from_fields(fields), fetcher, is_private)
        self._refresher = self._refresher or self._native(self._view().refreshing())
        return refresh, self._refresher.lookup(fields, blocking, is_private, ())

    def _bind_and_look_up(self, *call: Any) -> Step[object]:
        """Bind the wrapper at its first call, by when the classes in its annotation all exist."""
        engine, native = self._cache._engine, self._native(self._view())
        self._scope |= {
            f"{PREFIX}engine": engine,
            f"{PREFIX}hit": native.hit,
            f"{PREFIX}lookup": native.lookup,
        }
        return native.lookup(*call)

    def _view(self) -> View:
        annotation = self._keys.signature.return_annotation
        annotation = None if annotation is Signature.empty else annotation
        returned = reachable([resolve(annotation, self._function.__module__, {})])
        types = listed(self._options.get("types")) + [cls for cls, _ in returned]
        own = {"types": types, "name": self._options.get("name") or self._keys.name}
        # The tag is the view's and not each call's, so that a hit does no work for it.
        return self._cache._engine.view(self._options | own).tagged(self._tag)

    def _native(self, view: View) -> CachedFunction:
        keys = self._keys
        return CachedFunction(view, keys.pattern.template, keys.tag_templates, len(keys.inputs))


def _decorating_module() -> ModuleSpec | None:
    """Return the spec of the module that applies `@cached`, which a reload replaces."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") in ("herdgate", __package__):
        frame = frame.f_back
    return frame.f_globals.get("__spec__")


def _miss(*_fields: object) -> object:
    """Stand in for `hit` until the function is bound to an engine."""
    return ...


def _check_kind(function: object) -> None:
    if isinstance(function, (staticmethod, classmethod, property)):
        raise InvalidOption(f"put @cached below @{type(function).__name__}, next to the `def`")
    if not callable(function):
        raise InvalidOption("`cached` takes its options by name, as in @cache.cached(ttl=60)")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidOption("a generator can be read only once, so return a list to cache it")
