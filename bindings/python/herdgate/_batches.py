"""The keys and tags of a batch's ids."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import repeat
from typing import Any

from ._errors import InvalidKey, InvalidOption, InvalidValue


def distinct(items: Iterable[Any], what: str) -> list[Any]:
    """Return the ids or keys of a batch, each once."""
    if type(items) is not list:
        if isinstance(items, (str, bytes)) or not isinstance(items, Iterable):
            raise InvalidKey(f"`{what}` must be a collection, not one {type(items).__name__}")
        items = list(items)
    try:
        return list(dict.fromkeys(items))
    except TypeError as error:
        raise InvalidKey(f"`{what}` must be hashable, to be the keys of a dict ({error})") from None


def pairs(values: Mapping[str, object]) -> list[tuple[str, object]]:
    """Return the keys and values of `set_many`."""
    if not isinstance(values, Mapping):
        raise InvalidValue(f"`values` must be a dict of values by key, not {type(values).__name__}")
    return list(values.items())


def requests(ids: Iterable[Any], key: object, tags: Any) -> list[tuple[Any, str, object]]:
    """Return `(id, key, tags)` for each distinct id."""
    ids = distinct(ids, "ids")
    keys = _keys(ids, key)
    if tags is None:
        return list(zip(ids, keys, repeat(None)))
    taggers = [_renderer(tag, "tags") for tag in ([tags] if isinstance(tags, str) else tags or ())]
    tagged = zip(*(map(tagger, ids) for tagger in taggers), strict=True)
    return list(zip(ids, keys, tagged if taggers else repeat(None), strict=False))


def _keys(ids: list[Any], key: object) -> list[str]:
    if key is None:
        for id_ in ids:
            if not isinstance(id_, str):
                raise InvalidKey(
                    f"without `key=` the ids are the keys, so they must be str, not "
                    f'{type(id_).__name__}: pass a template such as key="product:{{id}}"'
                )
        return ids
    render = _renderer(key, "key") if isinstance(key, str) else key
    if not callable(render):
        raise InvalidOption('`key` must be a template such as "product:{id}", or a function')
    keys = list(map(render, ids))
    if len(distinct(keys, "key")) < len(ids):
        raise InvalidKey("two different ids have the same key: `key` must use the whole {id}")
    return keys


@lru_cache(maxsize=1024)
def _renderer(text: str, option: str) -> Callable[[Any], str]:
    from ._templates import parse

    pattern = parse(text, option, ["id"])
    if option == "key" and not pattern.names:
        raise InvalidOption('`key` must hold the id, as in "product:{id}"')
    render = pattern.template.render if option == "key" else pattern.template.render_tag
    if pattern.expressions == ["id"]:
        return render
    compiled: Callable[[Any], str] = eval(
        f"lambda id: render({pattern.source})", {"render": render}
    )
    return compiled
