"""Reads a batch's ids within the limits, and makes their keys and tags."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import islice, repeat
from typing import Any

from .._errors import InvalidKey, InvalidOption, InvalidValue, LimitExceeded
from .._native import BATCH_KEYS, KEY_BYTES, read_tags, split_variant

#: A key, and the variant of an id that may not share its value with other ids that have that key.
KeyAndVariant = tuple[str, bytes]

#: The most items that are read, repeats included, so that an endless iterator is refused too.
_MOST_READ = 20 * BATCH_KEYS


def distinct_keys(keys: Iterable[Any]) -> list[Any]:
    """Return the keys of a batch, each once."""
    return _distinct(keys, "keys", are_keys=True)


def distinct_ids(ids: Iterable[Any]) -> list[Any]:
    """Return what a batch's keys are made from, each once."""
    return _distinct(ids, "ids", are_keys=False)


def pairs(values: Mapping[str, object]) -> list[tuple[str, object]]:
    """Return the keys and values of `set_many`."""
    if not isinstance(values, Mapping):
        raise InvalidValue(f"`values` must be a dict of values by key, not {type(values).__name__}")
    if len(values) > BATCH_KEYS:
        raise _too_many()
    return list(values.items())


def requests(ids: Iterable[Any], key: object, tags: Any) -> list[tuple[Any, KeyAndVariant, object]]:
    """Return `(id, (key, variant), tags)` for each distinct id."""
    ids = _distinct(ids, "ids", are_keys=key is None)
    keys = _keys(ids, key)
    if tags is None:
        return list(zip(ids, keys, repeat(None)))
    taggers = [_renderer(tag, "tags") for tag in read_tags(tags)]
    tagged = zip(*(map(tagger, ids) for tagger in taggers), strict=True)
    return list(zip(ids, keys, tagged if taggers else repeat(None), strict=False))


def _distinct(items: Iterable[Any], what: str, *, are_keys: bool) -> list[Any]:
    """Return each item once. It stops reading soon after a limit is passed."""
    if type(items) is list and len(items) <= BATCH_KEYS:
        return list(_as_dict_keys(items, what))
    if isinstance(items, (str, bytes)) or not isinstance(items, Iterable):
        raise InvalidKey(f"`{what}` must be a collection, not one {type(items).__name__}")
    found: dict[Any, None] = {}
    unread, read = map(_check_length, items) if are_keys else iter(items), 0
    while chunk := list(islice(unread, BATCH_KEYS + 1)):
        found |= _as_dict_keys(chunk, what)
        read += len(chunk)
        if len(found) > BATCH_KEYS or read > _MOST_READ:
            raise _too_many()
    return list(found)


def _check_length(key: Any) -> Any:
    """Refuse a long key early. The core checks exact lengths, but only once it has all keys."""
    if isinstance(key, str) and len(key) > KEY_BYTES:
        raise LimitExceeded(f"a key is over the limit of {KEY_BYTES} bytes; hash its long part")
    return key


def _as_dict_keys(items: list[Any], what: str) -> dict[Any, None]:
    try:
        return dict.fromkeys(items)
    except TypeError as error:
        raise InvalidKey(f"`{what}` must be hashable, to be the keys of a dict ({error})") from None


def _too_many() -> LimitExceeded:
    return LimitExceeded(f"the batch has more keys than the limit of {BATCH_KEYS}; split it")


def _keys(ids: list[Any], key: object) -> list[KeyAndVariant]:
    if key is None:
        for id_ in ids:
            if not isinstance(id_, str):
                raise InvalidKey(
                    f"without `key=` the ids are the keys, so they must be str, not "
                    f'{type(id_).__name__}: pass a template such as key="product:{{id}}"'
                )
        return list(zip(ids, repeat(b"")))
    if isinstance(key, str):
        return list(map(_renderer(key, "key"), ids))
    if callable(key):
        keys = list(map(_check_length, map(key, ids)))
        return list(zip(keys, map(split_variant, keys, ids), strict=True))
    raise InvalidOption('`key` must be a template such as "product:{id}", or a function')


@lru_cache(maxsize=1024)
def _renderer(text: str, option: str) -> Callable[[Any], Any]:
    from .templates import parse

    pattern = parse(text, option, ["id"])
    if option == "key" and not pattern.names:
        raise InvalidOption('`key` must hold the id, as in "product:{id}"')
    template = pattern.template
    render = template.key_and_variant if option == "key" else template.render_tag
    if pattern.expressions == ["id"]:
        return render
    compiled: Callable[[Any], Any] = eval(
        f"lambda id: render({pattern.source})", {"render": render}
    )
    return compiled
