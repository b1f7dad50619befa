"""Twenty kinds of write, each tried on cached details and lists."""

from itertools import count

from django.db import connection, transaction
from django.db.models import F, Subquery

from watching.store.models import Brand, Label, Product, Review

products = Product.objects
_shops = count()


class Shop:
    """A brand of its own with two products. The first has a label and a review."""

    def __init__(self):
        self.number = next(_shops)
        self.brand, self.other_brand = (Brand.objects.create(name="old") for _ in range(2))
        self.product, self.second = (self.new_product(saved=True) for _ in range(2))
        self.label, self.spare_label = (Label.objects.create(name="old") for _ in range(2))
        self.product.labels.add(self.label)
        self.review = Review.objects.create(stars=1, product=self.product)
        self.key = self.product.pk

    def new_product(self, saved=False, **fields):
        product = Product(**{"name": "old", "price": 1, "brand": self.brand, **fields})
        if saved:
            product.save()
        return product

    def queries(self):
        detail = products.filter(pk=self.key)
        listed = products.filter(brand=self.brand.pk).order_by("pk")
        return [
            detail.values_list("name", "price", "brand__name"),
            listed.values_list("pk", "price"),
            Label.objects.filter(product=self.key).order_by("pk").values_list("pk", "name"),
            Review.objects.filter(pk=self.review.pk).values_list("stars", "product"),
        ]


def is_fresh_after(name, read):
    shop = Shop()
    queries = shop.queries()

    def cached():
        return [
            read(f"{shop.number}:{index}", lambda query=query: list(query.all()))
            for index, query in enumerate(queries)
        ]

    before = cached()
    WRITES[name](shop)
    # The driver's own cursor passes every cache by.
    actual = [
        connection.connection.execute(*query.query.sql_with_params()).fetchall()
        for query in queries
    ]
    assert actual != before, f"{name} changed nothing"
    return cached() == actual


def changed(row, **fields):
    vars(row).update(fields)
    return row


def execute(sql, *runs):
    with connection.cursor() as cursor:
        cursor.executemany(sql, runs) if len(runs) > 1 else cursor.execute(sql, *runs)


def save_in_transaction(shop):
    with transaction.atomic():
        changed(shop.product, price=2).save()


SET_PRICE = "UPDATE store_product SET price = 2 WHERE id = %s"
WRITES = {
    "save": lambda shop: changed(shop.product, price=2).save(),
    "save in a transaction": save_in_transaction,
    "create": lambda shop: shop.new_product(saved=True),
    "delete": lambda shop: shop.second.delete(),
    "save of a joined row": lambda shop: changed(shop.brand, name="new").save(),
    "move to another parent": lambda shop: shop.other_brand.product_set.add(shop.product),
    "cascade": lambda shop: shop.brand.delete(),
    "SET_NULL": lambda shop: shop.product.delete(),
    "many-to-many add": lambda shop: shop.product.labels.add(shop.spare_label),
    "many-to-many clear": lambda shop: shop.product.labels.clear(),
    "update": lambda shop: products.filter(pk=shop.key).update(price=F("price") + 1),
    "update by a join": lambda shop: products.filter(labels=shop.label).update(price=2),
    "update from a subquery": lambda shop: Review.objects.filter(product=shop.key).update(
        stars=Subquery(products.filter(pk=shop.key).values("pk"))
    ),
    "bulk_create": lambda shop: products.bulk_create([shop.new_product()]),
    "bulk_update": lambda shop: products.bulk_update([changed(shop.product, price=2)], ["price"]),
    "upsert": lambda shop: products.bulk_create(
        [shop.new_product(pk=shop.key, price=2)],
        update_conflicts=True,
        update_fields=["price"],
        unique_fields=["id"],
    ),
    "raw update": lambda shop: execute(SET_PRICE, [shop.key]),
    "raw delete": lambda shop: execute("DELETE FROM store_product WHERE id = %s", [shop.second.pk]),
    "executemany": lambda shop: execute(SET_PRICE, [shop.key], [shop.second.pk]),
    "CTE": lambda shop: execute(f"WITH done AS ({SET_PRICE} RETURNING id) SELECT 1", [shop.key]),
}
