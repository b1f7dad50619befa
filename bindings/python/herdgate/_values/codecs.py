"""Builds the codecs."""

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
from .layouts import Find, checked_loads, find_anywhere, record
from .pickling import Pickler
from .refusals import JSON_DATA, PLAIN_DATA, public_name, refusal, unlisted
from .unsigned import Allowlist, NotListed

Decode = Callable[[bytes], Any]
#: Takes the class of the file to write to, and the value.
Dump = Callable[[type[BytesIO], Any], bytes]

#: The most that repeated objects may add to the JSON of a fetched value, which has no other limit.
_MOST_REPEATED = 4 * VALUE_BYTES
_TOO_LARGE = "the value is over the limit of 64 MiB encoded; cache it in parts"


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
    name = f"pickle:{fingerprint(layouts)}" if layouts else "pickle"
    if signed:
        return _pickling(name, _dump_trusted, _load_trusted, partial(_verify, _load_trusted))
    dump, decode = _unsigned(layouts)

    def try_with(value: object, more: list[object]) -> None:
        dump, decode = _unsigned(layouts | reachable(more))
        _verify(decode, value, dump(BytesIO, value))

    def verify(value: object, payload: bytes) -> object:
        try:
            return _verify(decode, value, payload)
        except NotListed as error:
            raise unlisted(value, error, partial(try_with, value)) from None

    return _pickling(name, dump, decode, verify)


def _unsigned(layouts: Layouts) -> tuple[Dump, Decode]:
    allowlist = Allowlist(cls for cls, _ in layouts)
    decode = partial(checked_loads, partial(unpickle, allowlist), allowlist.find)
    return partial(_dump_recorded, allowlist.find, False), decode


def _pickling(
    name: str, dump: Dump, decode: Decode, verify: Callable[[Any, bytes], object]
) -> Codec:
    return Codec(name, partial(dump, BytesIO), decode, verify, partial(dump, _LimitedFile))


class _LimitedFile(BytesIO):
    """Stops a pickler at the first piece that would pass the limit."""

    def write(self, piece: Any) -> int:
        if self.tell() + memoryview(piece).nbytes > VALUE_BYTES:
            raise LimitExceeded(_TOO_LARGE)
        return super().write(piece)


def _dump_recorded(find: Find, is_trusted: bool, new_file: type[BytesIO], value: object) -> bytes:
    """Pickle a value, after the layouts of the classes that `find` finds."""
    file = new_file()
    try:
        pickler = Pickler(file, find, is_trusted)
        pickler.dump(value)
        return record(pickler.classes, find) + file.getvalue()
    except Exception as error:
        raise refusal(value, error, PLAIN_DATA) from error


def _dump_local(new_file: type[BytesIO], value: object) -> bytes:
    """Pickle a value for this process alone. Most need nothing of the slower `Pickler`."""
    file = new_file()
    try:
        pickle.dump(value, file, 5)
    except (pickle.PicklingError, AttributeError, TypeError):
        return _dump_trusted(new_file, value)
    except Exception as error:
        raise refusal(value, error, PLAIN_DATA) from error
    return file.getvalue()


def _verify(decode: Decode, value: object, payload: bytes, *, is_json: bool = False) -> object:
    """Return the decoded value, unless it differs from the original."""
    advice = JSON_DATA if is_json else PLAIN_DATA
    try:
        decoded = decode(payload)
        change = find_change(value, decoded, exact=is_json)
    except NotListed:
        raise
    except Exception as error:
        raise refusal(value, error, advice) from error
    if change is None:
        return decoded
    before, after = (public_name(type(part)) for part in change)
    became = "changed" if before == after else f"as a {after}"
    raise InvalidValue(f"a {before} in the value would come back {became}. {advice}")


_dump_trusted = partial(_dump_recorded, find_anywhere, True)
_load_trusted = partial(checked_loads, pickle.loads, find_anywhere)
_LOCAL_PICKLE = _pickling("pickle", _dump_local, pickle.loads, partial(_verify, pickle.loads))
#: This codec accepts a value that comes back changed, as Django's own backends do. It is only for a
#: cache that has a secret or no Redis.
LENIENT_PICKLE = _pickling(
    "pickle", _dump_trusted, _load_trusted, lambda _, data: pickle.loads(data)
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
            raise refusal(value, error, JSON_DATA) from error

    def decode(payload: bytes) -> Any:
        return load(payload.decode())

    verify = partial(_verify, decode, is_json=True)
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
            raise refusal(value, error, "Change the value or the `codec`") from error
        if isinstance(payload, (bytes, bytearray, memoryview)):
            return bytes(payload)
        if isinstance(payload, str):
            return payload.encode()
        raise InvalidValue(f"`codec` must encode to bytes or str, not {name_of(type(payload))}")

    def verify(value: object, payload: bytes) -> object:
        try:
            return decode(payload)
        except Exception as error:
            raise refusal(value, error, "The `codec` must decode what it encodes") from error

    return Codec(f"custom:{name}", encode, decode, verify)
