"""The Django catalogue's reads with plain cache-aside: the stock `cache_page` and `get_or_set`."""

import os

from django.core.cache import cache
from django.db import connection
from django.http import HttpResponse, JsonResponse
from django.urls import path
from django.views.decorators.cache import cache_page


def products_from(function, *arguments):
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT to_json(product) FROM {function} AS product", arguments)
        return [product for (product,) in cursor]


@cache_page(cache.default_timeout)
def products(request):
    return JsonResponse(products_from("slow_products()"), safe=False)


def product(request, id):
    found = cache.get_or_set(f"product:{id}", lambda: products_from("slow_product(%s)", id))
    return JsonResponse(found[0])


def name_the_worker(get_response):
    def middleware(request):
        response = get_response(request)
        response["X-Worker"] = os.getpid()
        return response

    return middleware


urlpatterns = [
    path("products", products),
    path("products/<int:id>", product),
    path("health", lambda request: HttpResponse()),
]
