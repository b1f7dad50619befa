"""A Django app, for its model."""

from functools import cache


@cache
def product_model():
    """Return the model, after setting Django up if the subject has not."""
    import django
    from django.conf import settings

    if not settings.configured:
        settings.configure(INSTALLED_APPS=[__name__])
        django.setup()
    from shop.models import Product

    return Product
