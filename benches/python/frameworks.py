"""Django's cache API, and whole requests to Django and FastAPI with no socket."""

import json
from functools import cache, wraps
from io import BytesIO

from subjects import TTL, Subject, subject

#: Django's URL configuration.
urlpatterns = []
#: Only a guest's page has middleware.
LOGIN_MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]


@subject("herdgate", call="backend")
def _backend(job, load):
    from django.core.cache import caches

    _configure(job, "herdgate.django.HerdgateCache")
    return Subject(
        "`HerdgateCache`, which signs its entries; `max_memory=0` for Redis cases",
        {"cache": caches["default"]},
        read="cache.get_or_set(key, lambda: load(key))",
        set="cache.set(key, value)",
    )


@subject("herdgate", call="cache_page")
def _cache_page(job, load):
    _configure(job, "herdgate.django.HerdgateCache")
    from herdgate.django import cache_page

    return _django("`public=True`", cache_page(TTL, public=True), _renderer(load))


@subject("django", call="cache_page")
def _djangos_cache_page(job, load):
    from django.views.decorators.cache import cache_page

    _configure(job, "django.core.cache.backends.locmem.LocMemCache")
    return _django("`cache_page` on `LocMemCache`", cache_page(TTL), _renderer(load))


@subject("herdgate", call="guest page")
def _guest_page(job, load):
    _configure(job, "herdgate.django.HerdgateCache", LOGIN_MIDDLEWARE)
    from herdgate.django import cache_page

    decorate = cache_page(TTL, guests=True)
    return _django("`guests=True`", lambda view: decorate(_reading_user(view)), _renderer(load))


@subject("django", call="guest page")
def _djangos_guest_page(job, load):
    from django.views.decorators.cache import cache_page
    from django.views.decorators.vary import vary_on_cookie

    _configure(job, "django.core.cache.backends.locmem.LocMemCache", LOGIN_MIDDLEWARE)
    return _django(
        "`cache_page` above `vary_on_cookie`, on `LocMemCache`",
        lambda view: cache_page(TTL)(vary_on_cookie(_reading_user(view))),
        _renderer(load),
    )


@subject("bare Django")
def _bare_django(job, load):
    _configure(job, "django.core.cache.backends.locmem.LocMemCache")
    return _django("a floor: a view whose body is ready", lambda view: view, cache(_renderer(load)))


@subject("herdgate", call="route")
def _cached_route(job, load):
    from herdgate import Cache
    from herdgate.fastapi import cached_route

    async def render(key):
        return json.dumps(await load(key)).encode()

    return _fastapi("`public=True`", cached_route(Cache(ttl=TTL), public=True), render)


@subject("cashews", call="route")
def _cashews_route(job, load):
    from cashews import Cache

    memory = Cache()
    memory.setup("mem://", size=job.capacity * 100)

    @memory(ttl=TTL, key="cashews:{key}")
    async def render(key):
        return json.dumps(await load(key)).encode()

    return _fastapi("the decorator around the body, on `mem://`", lambda route: route, render)


@subject("bare FastAPI")
def _bare_fastapi(_job, load):
    bodies = {}

    async def render(key):
        return bodies.get(key) or bodies.setdefault(key, json.dumps(await load(key)).encode())

    return _fastapi("a floor: a route whose body is ready", lambda route: route, render)


def _configure(job, backend, middleware=()):
    import django
    from django.conf import settings

    ours = backend.startswith("herdgate")
    default = {
        "BACKEND": backend,
        "TIMEOUT": TTL,
        "OPTIONS": {} if ours else {"MAX_ENTRIES": 2**30},
    }
    if job.store == "redis":
        default |= {"LOCATION": job.redis, "OPTIONS": {"max_memory": 0}}
    apps = ["shop", "django.contrib.auth", "django.contrib.contenttypes"]
    settings.configure(
        SECRET_KEY="a key that only this benchmark uses, long enough to sign with",
        ALLOWED_HOSTS=["shop"],
        ROOT_URLCONF=__name__,
        INSTALLED_APPS=[*apps, "herdgate.django"] if ours else apps,
        MIDDLEWARE=middleware,
        CACHES={"default": default},
    )
    django.setup()


def _renderer(load):
    return lambda key: json.dumps(load(key)).encode()


def _reading_user(view):
    @wraps(view)
    def for_guests(request, key):
        assert request.user.is_anonymous
        return view(request, key)

    return for_guests


def _django(settings, decorate, render):
    from django.core.handlers.wsgi import WSGIHandler
    from django.http import HttpResponse
    from django.urls import path

    def view(_request, key):
        return HttpResponse(render(key), content_type="application/json")

    urlpatterns.append(path("products/<int:key>", decorate(view)))
    application = WSGIHandler()
    common = {"REQUEST_METHOD": "GET", "HTTP_HOST": "shop", "wsgi.url_scheme": "http"}

    def get(key):
        environ = {**common, "PATH_INFO": f"/products/{key}", "wsgi.input": BytesIO()}
        response = application(environ, lambda _status, _headers: None)
        body = b"".join(response)
        response.close()
        return body

    return Subject(settings, {"get": get}, "get(key)", parse=json.loads)


def _fastapi(settings, decorate, render):
    from fastapi import FastAPI, Response

    application = FastAPI(openapi_url=None)
    common = {"type": "http", "method": "GET", "scheme": "http", "query_string": b""}

    @application.get("/products/{key}")
    @decorate
    async def product(key: int):
        return Response(await render(key), media_type="application/json")

    async def receive():
        return {"type": "http.request"}

    async def get(key):
        sent = []

        async def send(message):
            sent.append(message)

        scope = {**common, "path": f"/products/{key}", "headers": [(b"host", b"shop")]}
        await application(scope, receive, send)
        return sent[-1]["body"]

    return Subject(settings, {"get": get}, "await get(key)", parse=json.loads)
