"""The shop in Django."""

import re
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.db import IntegrityError, connection, models, transaction
from django.db.models import Count, Exists, F, OuterRef
from shop import OPTIONS, SETTINGS, answer, commands, key_of, label_key

url = urlsplit(SETTINGS["database"])
database = {"NAME": url.path[1:], "USER": url.username, "HOST": url.hostname, "PORT": url.port}
ENGINE = "sqlite3" if url.scheme == "sqlite" else "postgresql"
CACHE = {"BACKEND": "herdgate.django.HerdgateCache", "LOCATION": SETTINGS["redis"]}
settings.configure(
    SECRET_KEY="for tests",
    DATABASES={"default": {"ENGINE": f"django.db.backends.{ENGINE}", **database}},
    INSTALLED_APPS=["herdgate.django"],
)
django.setup()


def table(name):
    # An installed app must own them, and a script cannot be one.
    return type("Meta", (), {"app_label": "herdgate", "db_table": name})


class Maker(models.Model):
    Meta = table("maker")


class Brand(models.Model):
    Meta = table("brand")
    id = models.IntegerField(primary_key=True)
    score = models.IntegerField()
    maker = models.ForeignKey(Maker, models.DO_NOTHING, null=True)


class Label(models.Model):
    Meta = table("label")
    id = models.UUIDField(primary_key=True)
    weight = models.IntegerField()


class Product(models.Model):
    Meta = table("product")
    price = models.IntegerField()
    brand = models.ForeignKey(Brand, models.DO_NOTHING, null=True)
    labels = models.ManyToManyField(Label, through="Link")


class Link(models.Model):
    Meta = table("product_label")
    product = models.ForeignKey(Product, models.DO_NOTHING)
    label = models.ForeignKey(Label, models.DO_NOTHING)


products, labels = Product.objects.order_by("pk"), Label.objects.order_by("pk")


def each(key):
    return products.filter(pk=key)


def save(a, b, n):
    Product(pk=a, price=n, brand=Brand.objects.filter(pk=b).first()).save()


def undo_one_of_two(a, b, n):
    with transaction.atomic():
        each(a).update(price=n)
        with transaction.atomic():
            each(b).update(price=n)
            transaction.set_rollback(True)


def execute_many(a, b, n):
    with connection.cursor() as cursor:
        cursor.executemany("UPDATE product SET price = %s WHERE id = %s", iter([(n, a), (n, b)]))


READS = {
    "row": lambda a: each(a).values_list(),
    "label": lambda a: labels.filter(pk=label_key(a)).values_list(),
    "joined": lambda a: [
        (p.price, p.brand and p.brand.score) for p in each(a).select_related("brand")
    ],
    "two rows": lambda a: products.filter(pk__in=[a, a + 1]).values_list(),
    "prefetched": lambda a: [
        sorted(label.weight for label in p.labels.all()) for p in each(a).prefetch_related("labels")
    ],
    "counted": lambda a: Brand.objects.filter(pk=a).annotate(n=Count("product")).values_list("n"),
    "exists": lambda a: (
        each(a).filter(Exists(Link.objects.filter(product=OuterRef("pk")))).values_list()
    ),
}
WRITES = {
    "save": save,
    "create": lambda a, b, n: Product.objects.create(price=n),
    "bulk create": lambda a, b, n: Product.objects.bulk_create(
        [Product(price=n), Product(price=n)]
    ),
    "upsert": lambda a, b, n: Brand.objects.bulk_create(
        [Brand(pk=a, score=n)], update_conflicts=True, update_fields=["score"], unique_fields=["id"]
    ),
    "bulk update": lambda a, b, n: Product.objects.bulk_update(
        [Product(pk=a, price=n), Product(pk=b, price=-n)], ["price"]
    ),
    "update by join": lambda a, b, n: products.filter(brand__score__gte=0).update(
        price=F("price") + 1
    ),
    "delete": lambda a, b, n: each(a).delete(),
    "save label": lambda a, b, n: Label(pk=label_key(a), weight=n).save(),
    "delete label": lambda a, b, n: Label(pk=label_key(a)).delete(),
    "set labels": lambda a, b, n: [
        p.labels.set(labels.filter(pk__lte=label_key(b))) for p in each(a)
    ],
    "savepoint": undo_one_of_two,
    "execute many": execute_many,
}


def run_sql(sql, a, b=None, n=None):
    with connection.cursor() as cursor:
        cursor.execute(re.sub(r":(\w)", r"%(\1)s", sql), {"a": a, "b": b, "n": n})
        return cursor.fetchall() if cursor.description else None


def read(cache, name, key):
    fetches = []

    def load():
        fetches.append(name)
        return repr(list(READS[name](key)) if name in READS else run_sql(name, key))

    cached = cache.get_or_fetch(key_of(name, key), load)
    return cached, load(), len(fetches) > 1


def write(name, *arguments):
    try:
        WRITES[name](*arguments) if name in WRITES else run_sql(name, *arguments)
    except IntegrityError:
        return False
    return True


def serve():
    from django.test import override_settings

    from herdgate.django import read_through

    watched = [f"herdgate.{name}" for name in ("Brand", "Label", "Product")]
    override_settings(
        CACHES={"default": {**CACHE, "OPTIONS": {**OPTIONS, "watch": watched}}}
    ).enable()
    cache, block = read_through(), transaction.atomic()
    actions = {
        "describe": lambda: {"reads": [*READS], "writes": [*WRITES]},
        "read": lambda reads: [read(cache, *each) for each in reads],
        "write": write,
        "begin": block.__enter__,
        "commit": lambda: block.__exit__(None, None, None),
        "rollback": lambda: block.__exit__(Exception, Exception(), None),
        "signal": lambda: cache.invalidate_tags("signal"),
        "signalled": lambda n: cache.get_or_fetch(key_of(), lambda: n, tags=["signal"]),
    }
    for name, *arguments in commands():
        answer(actions[name](*arguments))


serve()
