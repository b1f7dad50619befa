"""A product catalogue whose slow queries run once, however many requests want them."""

import json
import os

from django.conf import settings
from django.db import connection, transaction
from django.http import Http404, HttpResponse, HttpResponseBadRequest, JsonResponse
from django.urls import path
from django.views import View
from django.views.decorators.http import require_safe

from herdgate.django import cache_page, read_through

cache = read_through()


def query(sql, *parameters):
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return [{"id": id, "name": name, "price": price} for id, name, price in cursor]


@cache.cached(ttl=settings.TTL, tags=["product:{id}"])
def find_product(id):
    return next(iter(query("SELECT * FROM slow_product(%s::integer)", id)), None)


@require_safe
@cache_page(settings.TTL, public=True, tags=["products"])
def products(request):
    return JsonResponse(query("SELECT * FROM slow_products()"), safe=False)


class Product(View):
    def get(self, request, id):
        product = find_product(id) if id < 2**31 else None
        if product is None:
            raise Http404
        return JsonResponse(product)

    @transaction.atomic
    def put(self, request, id):
        try:
            price = json.loads(request.body)["price"]
        except (ValueError, LookupError, TypeError):
            price = None
        if type(price) is not int or not 0 <= price < 2**31:
            return HttpResponseBadRequest('Send a whole price, such as {"price": 35}\n')
        if not query("UPDATE products SET price = %s WHERE id = %s RETURNING *", price, id):
            raise Http404
        # Inside a transaction, this is repeated once that has committed.
        cache.invalidate_tags("products", f"product:{id}")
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
