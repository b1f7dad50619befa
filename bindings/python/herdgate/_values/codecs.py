"""Builds the codecs, and the messages for values that they cannot keep."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from functools import lru_cache, partial
from io import BytesIO
from types import ModuleType
from typing import Any

from .._errors import InvalidOption, InvalidValue, LimitExceeded
from .._native import VALUE_BYTES, Codec, json_size, unpickle
from .classes import Layouts, fingerprint, listed, name_of, reachable
from .equality import find_change
from .layouts import Find, RecordingPickler, checked_loads, find_anywhere, record
from .unsigned import Allowlist, NotListed

Decode = Callable[[bytes], Any]

#: The most that repeated objects may add to the JSON of a fetched value, which has no other limit.
_MOST_REPEATED = 4 * VALUE_BYTES
_TOO_LARGE = "the value is over the limit of 64 MiB encoded; cache it in parts"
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
            return _pickle_codec(reachable(types), signed=signed) if shared else _LOCAL_PICKLE
        if isinstance(codec, Codec):
            return codec
        if codec == "json":
            return _json_codec()
        if codec == "bytes":
            return _BYTES
        return _custom_codec(*_custom_pair(codec))


@lru_cache(maxsize=1024)
def _pickle_codec(layouts: Layouts, *, signed: bool) -> Codec:
    find: Find = find_anywhere
    decode = _load_trusted
    if not signed:
        allowlist = Allowlist(cls for cls, _ in layouts)
        find, decode = (
            allowlist.find,
            partial(checked_loads, partial(unpickle, allowlist), allowlist.find),
        )
    name = f"pickle:{fingerprint(layouts)}" if layouts else "pickle"
    return _pickling(name, find, decode, partial(_verify, decode, _PLAIN_DATA))


def _pickling(
    name: str, find: Find | None, decode: Decode, verify: Callable[[Any, bytes], object]
) -> Codec:
    encode, limited = (partial(_dump_pickle, find, file) for file in (BytesIO, _LimitedFile))
    return Codec(name, encode, decode, verify, limited)


class _LimitedFile(BytesIO):
    """Stops a pickler at the first piece that would pass the limit."""

    def write(self, piece: Any) -> int:
        if self.tell() + memoryview(piece).nbytes > VALUE_BYTES:
            raise LimitExceeded(_TOO_LARGE)
        return super().write(piece)


def _dump_pickle(find: Find | None, new_file: type[BytesIO], value: object) -> bytes:
    """Pickle a value, after the layouts of the classes that `find` finds, if it is given."""
    file = new_file()
    try:
        if find is None:
            pickle.dump(value, file, 5)
            return file.getvalue()
        pickler = RecordingPickler(file)
        pickler.dump(value)
        return record(pickler.classes, find) + file.getvalue()
    except Exception as error:
        raise _refusal(value, error, _PLAIN_DATA) from error


_load_trusted = partial(checked_loads, pickle.loads, find_anywhere)
_LOCAL_PICKLE = _pickling(
    "pickle",
    None,
    pickle.loads,
    lambda value, data: _verify(pickle.loads, _PLAIN_DATA, value, data),
)
#: This codec accepts a value that comes back as another type. It is only for a cache that has a
#: secret or no Redis.
LENIENT_PICKLE = _pickling(
    "pickle", find_anywhere, _load_trusted, lambda _, data: pickle.loads(data)
)


@lru_cache(maxsize=1)
def _json_codec() -> Codec:
    import json

    dump = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
    load = json.JSONDecoder().decode

    def encode(value: object, is_limited: bool = False) -> bytes:
        size, repeated = json_size(value)
        if (is_limited and size > VALUE_BYTES) or repeated > _MOST_REPEATED:
            raise LimitExceeded(_TOO_LARGE)
        try:
            return dump(value).encode()
        except Exception as error:
            raise _refusal(value, error, _JSON_DATA) from error

    def decode(payload: bytes) -> Any:
        return load(payload.decode())

    verify = partial(_verify, decode, _JSON_DATA)
    return Codec("json", encode, decode, verify, partial(encode, is_limited=True))


def _dump_bytes(value: object) -> bytes:
    if type(value) is not bytes:
        raise InvalidValue(
            f'codec="bytes" cannot keep a {name_of(type(value))}: '
            "convert it to bytes, or use the default codec"
        )
    return value


_BYTES = Codec("bytes", _dump_bytes, bytes, lambda value, _payload: value)


def _custom_pair(codec: Any) -> tuple[Callable[[Any], object], Decode, str]:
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
    if isinstance(error, LimitExceeded):
        return LimitExceeded(*error.args)
    if isinstance(error, RecursionError):
        return LimitExceeded("the value is nested too deeply to encode: flatten it")
    name = name_of(type(value))
    advice = _ORM_DATA if name.startswith(_ORM_MODULES) else advice
    return InvalidValue(f"this {name} cannot be cached ({error}). {advice}")
