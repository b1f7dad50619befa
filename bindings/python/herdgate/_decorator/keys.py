"""Derives the key and the tags of a call from a function's arguments."""

from __future__ import annotations

import inspect
from abc import ABCMeta
from collections.abc import Callable, Collection
from inspect import Parameter, Signature
from types import UnionType
from typing import Any, Union, get_args, get_origin

from .._errors import InvalidKey, InvalidOption
from .._keys.sentinels import Sentinels
from .._keys.templates import Pattern, parse, parse_tags
from .._native import Template
from .._values.classes import arguments_of, name_of, resolve, signature_of
from .key_functions import inputs_of
from .signatures import PREFIX, compile_function, forwarding
from .wrappers import Positions, positions_under

_ADVICE = (
    "Leave it out with `ignore=`, or spell the key with `key=`. "
    "Whatever changes the result, such as a tenant, belongs in the key"
)
#: An alias may refer to itself, so only this many parts of an annotation are read.
_MOST_MEMBERS = 256
_RECEIVERS = ("self", "cls")
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class FunctionKeys:
    """Derives keys and tags from one function's arguments. It needs no cache."""

    def __init__(
        self,
        function: Callable[..., object],
        key: str | Callable[..., str] | None = None,
        ignore: Collection[str] = (),
        tags: Collection[str] | None = None,
    ) -> None:
        self.name = name_of(function)
        self.signature = signature_of(function)
        #: The globals that `pattern.source` needs.
        self.scope: dict[str, Any] = {}
        #: Names the sentinels among the arguments.
        self.sentinels = Sentinels(function, self.signature)
        ignore = self._ignored(ignore)
        self.pattern = self._key_pattern(function, key, ignore)
        #: The source of what a `key` function reads.
        self.inputs = inputs_of(key, self.signature, ignore) if callable(key) else []
        tag_patterns = parse_tags(tags, self.signature.parameters, self.sentinels)
        keyed = self.pattern.expressions
        tagged = dict.fromkeys(field for tag in tag_patterns for field in tag.expressions)
        expressions = keyed + [field for field in tagged if field not in keyed]
        #: The source of a call's fields: those of its key, any others that its tags need, and the `inputs`.
        self.each_field = "".join(f"{expression}, " for expression in expressions + self.inputs)
        #: A function of the same arguments, which returns a tuple of the fields.
        self.fields = self._compile(self.signature, f"({self.each_field})")
        #: The tags' templates, each with the positions of its own fields in that tuple.
        self.tag_templates = [
            (tag.template, list(map(expressions.index, tag.expressions))) for tag in tag_patterns
        ]
        self._guard_fields(positions_under(function), callable(key), tag_patterns)
        #: A function of the same arguments, which returns the tags.
        self.tags = self._tagger(tag_patterns)
        self._keyed_fields = key if callable(key) else self._compile_keyed()

    def key_from_parts(self, /, *args: object, **kwargs: object) -> str:
        """Return the key, given only the arguments that are part of it."""
        self._check_receiver(args)
        try:
            fields = self._keyed_fields(*args, **kwargs)
        except TypeError as error:
            names = [name for name in self.signature.parameters if name in self.pattern.names]
            raise InvalidKey(
                f"{error}; pass the arguments that are part of the key: {', '.join(names)}"
            ) from None
        return self.pattern.template.key(fields)

    def fields_of_refresh(self, /, *args: object, **kwargs: object) -> tuple[object, ...]:
        """Return the fields for `refresh`, which is not bound to an instance as the call is."""
        try:
            self.signature.bind(*args, **kwargs)
        except TypeError as error:
            if (first := next(iter(self.signature.parameters), None)) in _RECEIVERS:
                raise TypeError(f"{error}; pass `{first}` first to {self.name}.refresh") from None
        fields: tuple[object, ...] = self.fields(*args, **kwargs)
        return fields

    def key_from_fields(self, fields: tuple[object, ...]) -> str:
        keyed = fields[: len(self.pattern.expressions)]
        return self.pattern.template.key(keyed[0] if len(keyed) == 1 else keyed)

    def _ignored(self, ignore: Collection[str]) -> Collection[str]:
        ignore = [ignore] if isinstance(ignore, str) else ignore
        if not isinstance(ignore, Collection):
            raise InvalidOption("`ignore` takes a list of parameter names")
        for name in ignore:
            if name not in self.signature.parameters:
                raise InvalidOption(
                    f"`ignore` names {name!r}, but the parameters of {self.name} are: "
                    f"{', '.join(self.signature.parameters) or 'none'}"
                )
        return ignore

    def _key_pattern(self, function: Any, key: object, ignore: Collection[str]) -> Pattern:
        names = [name for name in self.signature.parameters if name not in ignore]
        if isinstance(key, str):
            declared = {
                name: _declared(parameter.annotation, getattr(function, "__module__", ""))
                for name, parameter in self.signature.parameters.items()
                if f"{{{name}}}" in key and parameter.kind not in _VARIADIC
            }
            pattern = parse(key, "key", names, self.sentinels, declared)
            # An empty key is that of a caller who wants only the tags.
            if key and not pattern.names and (unused := [n for n in names if n not in _RECEIVERS]):
                raise InvalidOption(
                    f"`key` has no field, so every call of {self.name} would get the first one's "
                    f'result: add one, as in "{key}:{{{unused[0]}}}", or pass ignore={unused!r}'
                )
            return pattern
        if callable(key):
            self.scope[f"{PREFIX}key"] = key
            template = Template(["", ""], ["key(...)"], False, "Return a str from `key`")
            source = f"{PREFIX}key({forwarding(self.signature)})"
            return Pattern(template, [source], frozenset(self.signature.parameters))
        if key is not None:
            raise InvalidOption('`key` must be a template such as "product:{id}", or a function')
        _require_unique_name(function)
        literals = [f"{',' if position else ''}{name}=" for position, name in enumerate(names)]
        literals.append(")")
        literals[0] = f"{self.name}({literals[0]}"
        template = Template(literals, names, True, _ADVICE, self.sentinels)
        return Pattern(template, names, frozenset(names))

    def _guard_fields(self, positions: Positions, has_function: bool, tags: list[Pattern]) -> None:
        """Refuse positional arguments that another decorator may shift to other parameters."""
        if positions is Positions.KEPT:
            return
        parameters = self.signature.parameters
        names = [n for n, p in parameters.items() if p.kind in _POSITIONAL]
        rest = [n for n, p in parameters.items() if p.kind is p.VAR_POSITIONAL]
        optional = {n for n, p in parameters.items() if p.default is not p.empty}
        tagged = {name for tag in tags for name in tag.names} & optional
        moved, keyed, fields = positions is Positions.MOVED, self.pattern.names, self.fields

        # Find the first argument that the key or a tag would miss, if it were shifted to the right.
        for position, name in enumerate(names):
            later = {*names[position + 1 :], *rest}
            is_missed = later & tagged or (later & keyed and (has_function or name not in keyed))
            if name not in _RECEIVERS and (moved or is_missed):
                break
        else:
            return

        def guarded(*args: object, **kwargs: object) -> Any:
            count = len(args)
            has_room = names[count] not in kwargs if count < len(names) else bool(rest)
            if count > position and (moved or has_room):
                raise InvalidKey(
                    f"a decorator under @cached may add or remove an argument of {self.name}, so "
                    f"this call's may not be `{name}`. If it does, put @cached below it, next to "
                    f"the `def`; if not, pass `{name}` and what follows by keyword"
                )
            return fields(*args, **kwargs)

        self.fields = guarded

    def _tagger(self, patterns: list[Pattern]) -> Callable[..., Any]:
        calls = []
        for position, pattern in enumerate(patterns):
            self.scope[f"{PREFIX}tag_{position}"] = pattern.template.render_tag
            calls.append(f"{PREFIX}tag_{position}({pattern.source})")
        return self._compile(self.signature, f"[{', '.join(calls)}]")

    def _compile_keyed(self) -> Callable[..., Any]:
        """Compile a function from only the key's arguments to its fields. The others become optional."""
        parameters = list(self.signature.parameters.values())
        keyed = [p.name in self.pattern.names for p in parameters]
        by_position = [p.kind in _POSITIONAL or p.kind is p.VAR_POSITIONAL for p in parameters]
        for index, parameter in enumerate(parameters):
            if keyed[index] or parameter.kind in _VARIADIC:
                continue
            in_the_way = any(
                keyed[later] and by_position[later] for later in range(index, len(keyed))
            )
            kind = Parameter.KEYWORD_ONLY if in_the_way else parameter.kind
            parameters[index] = parameter.replace(kind=kind, default=None)
        parameters.sort(key=lambda parameter: parameter.kind)
        return self._compile(Signature(parameters), self.pattern.source)

    def _check_receiver(self, args: tuple[object, ...]) -> None:
        """Refuse a call that left out `self`, since `instance.method.invalidate` is not bound."""
        first = next(iter(self.signature.parameters), None)
        if first not in _RECEIVERS or first not in self.pattern.names or not args:
            return
        if type(args[0]).__module__ == "builtins" and not isinstance(args[0], type):
            raise InvalidKey(f"`{first}` is part of the key of {self.name}: pass it first")

    def _compile(self, signature: Signature, expression: str) -> Callable[..., Any]:
        return compile_function(self.name, signature, f"return {expression}", self.scope)


def _declared(annotation: object, module: str) -> tuple[bool, bool]:
    """Return whether an annotation allows text, and whether it allows anything else. Neither, if unknown."""
    pending, classes = [resolve(annotation, module, {})], []
    for part in pending:
        if part in (Any, object, Parameter.empty) or len(pending) > _MOST_MEMBERS:
            return False, False
        origin = get_origin(part)
        if isinstance(part, type) and origin is None:
            classes += [] if part is type(None) else [part]
        elif origin in (Union, UnionType):
            pending += get_args(part)
        else:
            # Of a container, only its own class counts.
            pending += [origin] if isinstance(origin, type) else arguments_of(part) or [Any]
    if any(isinstance(cls, ABCMeta) and not issubclass(cls, str) for cls in classes):
        # Text may be an instance of it, as it is of `Hashable`.
        return False, False
    texts = [issubclass(cls, str) for cls in classes]
    return any(texts), not all(texts)


def _require_unique_name(function: Any) -> None:
    """Refuse a function whose name and arguments do not determine its result."""
    inner = inspect.unwrap(function)
    if inspect.ismethod(function) or not inspect.isfunction(inner):
        problem = "is not a plain function"
    elif inner.__name__ == "<lambda>":
        problem = "has no name"
    elif captured := set(inner.__code__.co_freevars) - {"__class__", inner.__name__}:
        problem = f"captures {', '.join(sorted(captured))}"
    else:
        return
    raise InvalidKey(
        f"{name_of(function)} {problem}, so its name does not tell its results from another's: "
        "give it a `key=` that does"
    )
