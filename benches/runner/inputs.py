"""The values and the orders of keys that every language is given."""

import json
import random
from itertools import accumulate
from string import ascii_lowercase

PRODUCT = {
    "name": "Brass reading lamp",
    "price": 129.5,
    "available": True,
    "description": "An adjustable arm, a weighted base and a linen shade, for a desk or a bed. "
    * 3,
    "labels": ["lighting", "brass", "study", "bedroom"],
    "maker": {"name": "Harbour Works", "country": "PT", "founded": 1962},
    "variants": [
        {
            "sku": f"LAMP-{number:04}",
            "colour": colour,
            "stock": 7 * number,
            "size": {"height": 40.5 + number, "width": 18 + number},
        }
        for number, colour in enumerate(["amber", "black", "cream", "green", "ivory", "slate"])
    ],
}
_PRODUCTS_IN = {"100 KB": 100, "5 MB": 5000}
_READS = 200_000


def fields(value):
    """A value's fields, to which each key adds its `id`. An integer has none."""
    if value == "integer":
        return {}
    if value == "rows":
        row = {"customer": "Harbour Works", "placed": "2026-03-01T09:30:00+00:00"}
        return {"orders": [row | {"number": n, "total": n * 1.25} for n in range(100)]}
    if value == "dictionary":
        return {"texts": {f"page.{n}.title": f"Title {n}" for n in range(400)}, "locales": [["en"]]}
    if value in _PRODUCTS_IN:
        draws = random.Random(1)
        words = [
            "".join(draws.choices(ascii_lowercase, k=draws.randint(2, 9))) for _ in range(2000)
        ]
        return {"products": [_varied(PRODUCT, draws, words) for _ in range(_PRODUCTS_IN[value])]}
    return PRODUCT


def text(value):
    """The value as bytes-only languages store it."""
    return json.dumps(fields(value))


def trace(traffic, keys):
    """The numbers of the keys to read, in order."""
    draws = random.Random(1)
    reads = max(keys, min(_READS, keys * 20))
    if traffic == "uniform":
        return draws.choices(range(keys), k=reads)
    weights = list(accumulate(1 / rank for rank in range(1, keys + 1)))
    zipf = draws.choices(draws.sample(range(keys), keys), cum_weights=weights, k=reads)
    if traffic == "Zipf":
        return zipf
    # A scan: every other read walks through all keys, as a crawler does among users.
    return [read // 2 % keys if read % 2 else key for read, key in enumerate(zipf)]


def _varied(value, draws, words):
    """The same shape with other text and numbers, since repeats would compress too well."""
    match value:
        case dict():
            return {name: _varied(field, draws, words) for name, field in value.items()}
        case list():
            return [_varied(item, draws, words) for item in value]
        case str():
            return " ".join(draws.choices(words, k=len(value) // 3 + 1))[: len(value)]
        case bool():
            return value
    return value + draws.randrange(50)
