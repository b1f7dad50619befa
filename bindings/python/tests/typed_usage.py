"""Checked by mypy, not run. An ignore that is no longer needed is an error."""

from datetime import timedelta

from typing_extensions import assert_type

from herdgate import Cache, current_fetch

cache = Cache(ttl="5m", max_memory="1MB")


@cache.cached(ttl=timedelta(1), tags=["product:{id}"])
def name(id: int) -> str:
    if fetch := current_fetch():
        fetch.set(ttl=fetch.remaining)
    return ""


@cache.cached
async def price(id: int) -> float:
    return 0


class Shop:
    @cache.cached(key="stock:{id}")
    def stock(self, id: int) -> int:
        return 0

    @classmethod
    @cache.cached
    def kinds(cls, limit: int) -> list[str]:
        return []

    @staticmethod
    @cache.cached
    def rate(code: str) -> float:
        return 0


def names(ids: list[int]) -> dict[int, str]:
    return {}


async def calls() -> None:
    assert_type(name(1), str)
    assert_type(name.invalidate(1), bool)
    assert_type(await price(1), float)
    assert_type(await price.invalidate(1), bool)
    assert_type(name.refresh(1), str)
    assert_type(name.invalidate_all(), bool)
    assert_type(await price.refresh(1), float)
    assert_type(await price.invalidate_all(), bool)
    assert_type(await cache.arefresh("k", lambda: price(1)), float)
    assert_type(Shop().stock(1), int)
    assert_type(Shop.kinds(1), list[str])
    assert_type(Shop.rate("a"), float)
    assert_type(cache.get_or_fetch("k", lambda: name(1), ttl=60), str)
    assert_type(await cache.aget_or_fetch("k", lambda: price(1)), float)
    assert_type(cache.get_or_fetch_many([1], names, key="p:{id}"), dict[int, str])
    assert_type(cache.stats().memory_hits, int)
    name("1")  # type: ignore[arg-type]
    Shop().stock("1")  # type: ignore[arg-type]
    cache.set("k", 1, tll=60)  # type: ignore[call-arg]
