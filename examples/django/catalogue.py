"""A product catalogue whose slow queries run once, however many requests want them."""

import json
import os

from django.conf import settings
from django.db import connection
from django.http import Http404, HttpResponse, HttpResponseBadRequest, JsonResponse
from django.urls import path
from django.views import View
from django.views.decorators.http import require_safe
from store import models

from herdgate.django import cache_page, read_through

cache = read_through()

ALL = "SELECT * FROM products WHERE (SELECT slowly('slow_products_calls')) ORDER BY id"
ONE = "SELECT * FROM products WHERE id = %s AND (SELECT slowly('slow_product_calls'))"


def query(sql, *parameters):
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return [{"id": id, "name": name, "price": price} for id, name, price in cursor]


@cache.cached(key="product:{id}", name="product", ttl=settings.TTL)
def find_product(id):
    return next(iter(query(ONE, id)), None)


# The request that finds the list due for a refresh gets the old one, so nobody waits.
@require_safe
@cache_page(settings.TTL, public=True, stale="1m", background=True)
def products(request):
    return JsonResponse(query(ALL), safe=False)


class Product(View):
    def get(self, request, id):
        product = find_product(id) if id < 2**31 else None
        if product is None:
            raise Http404
        return JsonResponse(product)

    def put(self, request, id):
        try:
            price = json.loads(request.body)["price"]
        except (ValueError, LookupError, TypeError):
            price = None
        if type(price) is not int or not 0 <= price < 2**31:
            return HttpResponseBadRequest('Send a whole price, such as {"price": 35}\n')
        if not models.Product.objects.filter(id=id).update(price=price):
            raise Http404
        return HttpResponse(status=204)


def name_the_worker(get_response):
    def middleware(request):
        response = get_response(request)
        response["X-Worker"] = os.getpid()
        return response

    return middleware


urlpatterns = [
    path("products", products),
    path("products/<int:id>", Product.as_view()),
    path("health", lambda request: HttpResponse()),
]
