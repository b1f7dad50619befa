"""One subject's day: how many of its reads reach the database, and which writes leave it stale."""

import json
import random
import sys

from django.db import connection

from watching.project import set_up

PRODUCTS, READS = 1000, 20_000
SAVED, ADDED = 0.02, 0.002


def count_queries(read):
    """Reads follow Zipf's law. Before some of them, a product that is chosen evenly is saved."""
    from watching.store.models import Brand, Product

    brands = Brand.objects.bulk_create([Brand(name=f"brand {number}") for number in range(20)])
    products = Product.objects.bulk_create(
        [Product(name="thing", price=0, brand=brands[number % 20]) for number in range(PRODUCTS)]
    )
    dice, queries = random.Random(1), []
    weights = [1 / rank for rank in range(1, PRODUCTS + 1)]

    def count(execute, *arguments):
        queries.append(arguments[0])
        return execute(*arguments)

    for product in dice.choices(products, weights, k=READS):
        if dice.random() < SAVED:
            changed = dice.choice(products)
            changed.price += 1
            changed.save()
        if dice.random() < ADDED:
            Product.objects.create(name="new", price=0, brand=brands[0])
        with connection.execute_wrapper(count):
            query = Product.objects.select_related("brand")
            found = read(f"product:{product.pk}", lambda: query.get(pk=product.pk))  # noqa: B023
        assert found.price == product.price
    return len(queries)


def main(subject, database, redis):
    set_up(subject, database, redis)
    from watching.writes import WRITES, is_fresh_after

    def read(_key, load):
        """The peers cache each query by themselves."""
        return load()

    if subject == "herdgate":
        from herdgate.django import read_through

        def read(key, load):
            return read_through().get_or_fetch(key, load, ttl="1h")

    queries = count_queries(read)
    stale = [name for name in WRITES if not is_fresh_after(name, read)]
    print(json.dumps({"queries": queries, "kinds": len(WRITES), "stale": stale}))


if __name__ == "__main__":
    main(*sys.argv[1:])
