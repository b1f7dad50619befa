"""A cached model instance is a miss in a release whose model has other columns."""

PROGRAM = """
    import sys, django
    from django.conf import settings

    cache = {"BACKEND": "herdgate.django.HerdgateCache", "LOCATION": REDIS["redis"]}
    cache |= {"KEY_PREFIX": REDIS["namespace"], "OPTIONS": {"redis_timeout": REDIS["redis_timeout"]}}
    settings.configure(
        SECRET_KEY="k", INSTALLED_APPS=["django.contrib.contenttypes"], CACHES={"default": cache}
    )
    django.setup()
    from django.core.cache import cache
    from django.db import models
    from herdgate.django import read_through

    class Product(models.Model):
        if sys.argv[1] == "with sku":
            sku = models.CharField(max_length=9)

        class Meta:
            app_label = "contenttypes"

    class Line(models.Model):
        product = models.ForeignKey(Product, models.CASCADE)

        class Meta:
            app_label = "contenttypes"

    def lines():
        print("fetched")
        return [Line(id=1, product=Product(id=1))]

    cache.get_or_set("backend", lines)
    read_through().get_or_fetch("read through", lines)
"""


def test_a_model_that_gains_a_column_is_fetched_again(script):
    releases = ["plain", "plain", "with sku", "with sku"]
    assert [script(PROGRAM, release).count("fetched") for release in releases] == [2, 0, 2, 0]
