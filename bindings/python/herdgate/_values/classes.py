"""Finds the classes that `types=` and return annotations reach, and fingerprints their fields."""

from __future__ import annotations

import sys
import typing
from collections.abc import Hashable, Iterator
from enum import Enum
from typing import Any

from .._errors import InvalidOption
from .copying import is_standard_class

if typing.TYPE_CHECKING:
    from inspect import Signature

#: Classes, each with the names of its fields.
Layouts = frozenset[tuple[type, tuple[str, ...]]]

_STANDARD_MODULES = {
    "builtins",
    "collections",
    "datetime",
    "pathlib",
    "types",
    "typing",
    "zoneinfo",
}


def name_of(named: Any) -> str:
    """Return a class's or function's full name, the same in a spawned child process."""
    module = getattr(named, "__module__", None) or type(named).__module__
    name = getattr(named, "__qualname__", None) or type(named).__qualname__
    if "[" in name:
        name = portable(name)
    return f"{'__main__' if module == '__mp_main__' else module}.{name}"


def portable(text: str) -> str:
    """Remove from a `repr` what differs between processes."""
    import re

    return re.sub(" at 0x[0-9a-fA-F]+", "", text).replace("__mp_main__.", "__main__.")


def listed(types: object) -> list[object]:
    """Return the `types` option as a list of annotations."""
    if types is None:
        return []
    items = list(types) if isinstance(types, (list, tuple, set, frozenset)) else [types]
    for item in items:
        if not (isinstance(item, type) or item is Any or arguments_of(item)):
            raise InvalidOption(
                "`types` takes classes, or annotations such as list[Product]; "
                f"got a value of type {type(item).__qualname__}"
            )
    return items


def reachable(annotations: list[object]) -> Layouts:
    """Return the user's classes in `annotations` and in their fields."""
    classes = set()
    pending = list(annotations)
    # Holding what was seen keeps ids unique, and annotations need not be hashable.
    seen: dict[int, object] = {}
    while pending:
        annotation = pending.pop()
        if id(annotation) in seen:
            continue
        seen[id(annotation)] = annotation
        pending += arguments_of(annotation)
        if _is_class(annotation) and not _is_standard(annotation):
            try:
                fields = _fields(annotation)
            except Exception:
                # The class only looks like a model, or is a library's abstract base.
                fields = {}
            pending += fields.values()
            classes.add((annotation, tuple(sorted(fields, key=str))))
    return frozenset(classes)


def fingerprint(classes: Layouts) -> str:
    """Return text that changes when a class is renamed, or gains or loses a field."""
    from hashlib import sha256

    layouts = sorted(f"{name_of(cls)}({','.join(map(str, fields))})" for cls, fields in classes)
    return sha256("\n".join(layouts).encode()).hexdigest()[:32]


def resolve(annotation: object, module: str, local: dict[str, object]) -> object:
    """Evaluate the names in an annotation. Those that only a type checker can see become `Any`."""
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    known = (vars(sys.modules[module]) if module in sys.modules else {}) | local
    while True:
        try:
            return typing.get_type_hints(holder, {}, known)["value"]
        except NameError as error:
            if not error.name or error.name in known:
                return Any
            known[error.name] = Any
        except Exception:
            return Any


def signature_of(function: Any) -> Signature:
    """Return a function's signature, even if its annotations name what does not exist yet."""
    from inspect import signature

    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return signature(function, annotation_format=Format.FORWARDREF)
    return signature(function)


def annotations_of(annotated: Any) -> dict[str, object]:
    """Return the annotations of a class itself or of a function, without evaluating them."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        return get_annotations(annotated, format=Format.FORWARDREF)
    from inspect import get_annotations

    return get_annotations(annotated)


def arguments_of(annotation: Any) -> list[object]:
    """Return the annotations that this one is made of."""
    origin = typing.get_origin(annotation)
    if origin is typing.Literal:
        return [type(value) for value in typing.get_args(annotation)]
    if origin is typing.Annotated:
        return [typing.get_args(annotation)[0]]
    if origin is not None:
        return [origin, *typing.get_args(annotation)]
    if isinstance(annotation, type):
        return []
    # A `NewType`, an alias or a bounded type variable.
    if type(annotation).__module__ not in ("typing", "typing_extensions"):
        return []
    try:
        inner = [getattr(annotation, n, None) for n in ("__supertype__", "__value__", "__bound__")]
    except Exception:
        # These are evaluated on first use, and may name what only a type checker can see.
        return []
    return [part for part in inner if part is not None]


def _is_class(annotation: object) -> typing.TypeGuard[type]:
    is_type = issubclass(type(annotation), type) and isinstance(annotation, Hashable)
    return is_type and typing.get_origin(annotation) is None


def _is_standard(cls: type) -> bool:
    """Return whether the class is always allowed, or is only a way to write an annotation."""
    return str(cls.__module__).partition(".")[0] in _STANDARD_MODULES or is_standard_class(cls)


def _fields(cls: Any) -> dict[str, object]:
    """Return a class's fields, each with its annotation."""
    if issubclass(cls, Enum):
        return {name: type(member.value) for name, member in cls.__members__.items()}
    if hasattr(cls, "__pydantic_fields_set__"):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    if hasattr(getattr(cls, "_meta", None), "concrete_fields"):
        return dict.fromkeys(field.attname for field in cls._meta.concrete_fields)
    fields: dict[str, object] = {}
    for base in reversed(cls.__mro__):
        fields |= {name: hint for name, hint in _declared(base) if hint or name not in fields}
    return fields


def _declared(cls: type) -> Iterator[tuple[str, object]]:
    own = vars(cls)
    slots = own.get("__slots__", ())
    for name in (*own.get("_fields", ()), *([slots] if isinstance(slots, str) else slots)):
        yield name, None
    constructor: Any = own.get("__init__")
    hints = annotations_of(cls)
    if not hints and hasattr(constructor, "__code__"):
        # A plain class says what it holds only in its constructor.
        hints = dict.fromkeys(assigned_in(constructor)) | annotations_of(constructor)
        hints.pop("return", None)
    for name, hint in hints.items():
        yield name, resolve(hint, cls.__module__, {**_inner_classes(cls), cls.__name__: cls})


def assigned_in(function: Any) -> list[str]:
    """Return the names of the attributes that a function sets."""
    from dis import get_instructions

    return [step.argval for step in get_instructions(function) if step.opname == "STORE_ATTR"]


def _inner_classes(cls: type) -> dict[str, object]:
    return {name: inner for name, inner in vars(cls).items() if isinstance(inner, type)}
