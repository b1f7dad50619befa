"""The codecs, and the messages for values that they cannot keep."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from functools import lru_cache, partial
from types import ModuleType
from typing import Any

from ._classes import Layouts, fingerprint, listed, name_of, reachable
from ._equality import find_change
from ._errors import InvalidOption, InvalidValue, LimitExceeded
from ._native import Codec, unpickle
from ._unsigned import NotListed, Rules

Encode = Callable[[Any], bytes]
Decode = Callable[[bytes], Any]

_PLAIN_DATA = "Return plain data or a class that pickle keeps, or pass a `codec` that handles it"
_ORM_MODULES = ("sqlalchemy.", "django.db.")
_ORM_DATA = (
    "An ORM's objects are tied to its session: return a dict, a dataclass or a pydantic model made "
    "from them, and call .all() on a result"
)
_JSON_DATA = (
    "JSON keeps only dicts with str keys, lists, str, int, finite float, bool and None: "
    "convert the value, or use the default codec"
)


class Codecs:
    """Chooses the codec for a call, given the cache's own `codec` and `types`."""

    def __init__(self, defaults: dict[str, Any]) -> None:
        self._codec = defaults.get("codec")
        self._types = listed(defaults.get("types"))

    def choose(self, options: dict[str, Any], shared: bool, signed: bool) -> Codec:
        """Return the codec. Equal choices give the same object, which tickets are tied to."""
        codec = options.get("codec")
        codec = self._codec if codec is None else codec
        types = self._types + listed(options.get("types"))
        if codec is None or codec == "pickle":
            # Without Redis no other process or release reads an entry, so classes do not matter.
            classes = reachable(types) if shared else frozenset()
            return _pickle_codec(classes, trusted=signed or not shared)
        if isinstance(codec, Codec):
            return codec
        if codec == "json":
            return _json_codec()
        if codec == "bytes":
            return _BYTES
        return _custom_codec(*_custom_pair(codec))


@lru_cache(maxsize=1024)
def _pickle_codec(layouts: Layouts, *, trusted: bool) -> Codec:
    decode: Decode = (
        pickle.loads if trusted else partial(unpickle, Rules(cls for cls, _ in layouts))
    )
    name = f"pickle:{fingerprint(layouts)}" if layouts else "pickle"
    return Codec(name, _dump_pickle, decode, partial(_verify, decode, _PLAIN_DATA))


def _dump_pickle(value: object) -> bytes:
    """Native code has seen to counters, here and in decoding."""
    try:
        return pickle.dumps(value, 5)
    except Exception as error:
        raise _refusal(value, error, _PLAIN_DATA) from error


#: Keeps whatever pickle does, even if that comes back as another type. Only for a cache that has a
#: secret or no Redis.
LENIENT_PICKLE = Codec("pickle", _dump_pickle, pickle.loads, lambda _, data: pickle.loads(data))


@lru_cache(maxsize=1)
def _json_codec() -> Codec:
    import json

    dump = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
    load = json.JSONDecoder().decode

    def encode(value: object) -> bytes:
        try:
            return dump(value).encode()
        except Exception as error:
            raise _refusal(value, error, _JSON_DATA) from error

    def decode(payload: bytes) -> Any:
        return load(payload.decode())

    return Codec("json", encode, decode, partial(_verify, decode, _JSON_DATA))


def _dump_bytes(value: object) -> bytes:
    if type(value) is not bytes:
        raise InvalidValue(
            f'codec="bytes" cannot keep a {name_of(type(value))}: '
            "convert it to bytes, or use the default codec"
        )
    return value


_BYTES = Codec("bytes", _dump_bytes, bytes, lambda value, _payload: value)


def _custom_pair(codec: Any) -> tuple[Encode, Decode, str]:
    if isinstance(codec, (tuple, list)) and len(codec) == 2 and all(map(callable, codec)):
        return codec[0], codec[1], f"{_function_name(codec[0])},{_function_name(codec[1])}"
    if callable(getattr(codec, "dumps", None)) and callable(getattr(codec, "loads", None)):
        name = codec.__name__ if isinstance(codec, ModuleType) else name_of(codec)
        return codec.dumps, codec.loads, name
    given = repr(codec[:40]) if isinstance(codec, str) else f"a {name_of(type(codec))}"
    raise InvalidOption(
        '`codec` must be "pickle", "json", "bytes", a pair of functions (encode, decode), '
        f"or an object with dumps and loads; got {given}"
    )


def _function_name(function: object) -> str:
    return name_of(function.func if isinstance(function, partial) else function)


@lru_cache(maxsize=1024)
def _custom_codec(dump: Callable[[Any], object], decode: Decode, name: str) -> Codec:
    def encode(value: object) -> bytes:
        try:
            payload = dump(value)
        except Exception as error:
            raise _refusal(value, error, "Change the value or the `codec`") from error
        if isinstance(payload, (bytes, bytearray, memoryview)):
            return bytes(payload)
        if isinstance(payload, str):
            return payload.encode()
        raise InvalidValue(f"`codec` must encode to bytes or str, not {name_of(type(payload))}")

    def verify(value: object, payload: bytes) -> object:
        try:
            return decode(payload)
        except Exception as error:
            raise _refusal(value, error, "The `codec` must decode what it encodes") from error

    return Codec(f"custom:{name}", encode, decode, verify)


def _verify(decode: Decode, advice: str, value: object, payload: bytes) -> object:
    try:
        decoded = decode(payload)
        change = find_change(value, decoded)
    except NotListed as missing:
        fix = "List the class in `types=` or in the return annotation"
        raise InvalidValue(
            f"a value that holds {missing} cannot be read back from Redis, which is not trusted. "
            f"{_ORM_DATA if str(missing).startswith(_ORM_MODULES) else fix}; "
            "or give the cache a `secret=` to allow anything picklable"
        ) from None
    except Exception as error:
        raise _refusal(value, error, advice) from error
    if change is None:
        return decoded
    before, after = (name_of(type(part)) for part in change)
    became = "changed" if before == after else f"as a {after}"
    raise InvalidValue(f"a {before} in the value would come back {became}. {advice}")


def _refusal(value: object, error: Exception, advice: str) -> Exception:
    if isinstance(error, RecursionError):
        return LimitExceeded("the value is nested too deeply to encode: flatten it")
    name = name_of(type(value))
    advice = _ORM_DATA if name.startswith(_ORM_MODULES) else advice
    return InvalidValue(f"this {name} cannot be cached ({error}). {advice}")
