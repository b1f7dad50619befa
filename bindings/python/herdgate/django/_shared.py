"""Makes the cache for an entry of `CACHES`. All backends with one configuration share it."""

from __future__ import annotations

import math
import re
from collections import OrderedDict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from .._cache import Cache
from .._errors import InvalidOption
from .._native import View
from .._run.process import deliver_at_exit
from .._values.codecs import LENIENT_PICKLE
from ._errors import PlainErrors

# A comma separates URLs only before a scheme, since one URL can list several hosts.
_BETWEEN_URLS = re.compile(r"[;,]\s*(?=[\w+]+://)")

_IN_URL = "put it in the LOCATION URL"
_UNNEEDED = "remove it"
#: What to do about the OPTIONS of RedisCache, django-redis and LocMemCache, in lower case.
_FOREIGN = {
    **dict.fromkeys(["db", "password", "username", "sentinel_kwargs"], _IN_URL),
    **dict.fromkeys(
        ["ssl", "ssl_ca_certs", "ssl_cert_reqs", "ssl_certfile", "ssl_keyfile"], _IN_URL
    ),
    **dict.fromkeys(
        ["client_class", "close_connection", "compressor", "cull_frequency"], _UNNEEDED
    ),
    **dict.fromkeys(["connection_factory", "connection_pool_class", "pool_class"], _UNNEEDED),
    **dict.fromkeys(["max_connections", "parser_class", "pickle_version"], _UNNEEDED),
    **dict.fromkeys(["socket_connect_timeout", "socket_timeout"], 'use "redis_timeout"'),
    "connection_pool_kwargs": "remove it, and put its TLS settings in the LOCATION URL",
    "max_entries": 'use "max_memory", as in "256MB"',
    "redis": "give the URL as LOCATION",
    "sentinels": "use a redis+sentinel:// URL as LOCATION",
    "serializer": 'remove it, or use "codec": "json"',
}

_MOST_ADDED = 10_000

_by_options: dict[str, SharedCache] = {}


def shared_cache_for(
    location: object, prefix: str, ttl: float, given: Mapping[str, Any]
) -> SharedCache:
    """Return the cache for a backend's `LOCATION`, `KEY_PREFIX`, `TIMEOUT` and `OPTIONS`."""
    if changes := [
        f"{name}: {_FOREIGN[name.lower()]}" for name in given if name.lower() in _FOREIGN
    ]:
        raise ImproperlyConfigured(
            "HerdgateCache does not take these OPTIONS.\n  " + "\n  ".join(changes)
        )
    options = {"namespace": "django", "ttl": ttl, **given}
    if prefix and options["namespace"]:
        options["namespace"] = f"{options['namespace']}:{prefix}"
    if location != "":
        options["redis"] = _primary(location)
        if "secret" not in options:
            options["secret"] = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    # Django makes a backend for each thread, and under ASGI for each request.
    identity = repr(options)
    try:
        return _by_options.get(identity) or _by_options.setdefault(identity, SharedCache(options))
    except InvalidOption as error:
        cause = str(error).replace("`redis`", "LOCATION")
        raise ImproperlyConfigured(
            f"HerdgateCache cannot use its entry in CACHES: {cause}"
        ) from None


def refuse_empty_location(backend: type, params: Mapping[str, Any]) -> None:
    """Refuse a `LOCATION` that is set but empty. Django passes "" for an absent one too."""
    for alias, entry in settings.CACHES.items():
        is_empty = entry == {**params, "BACKEND": entry.get("BACKEND"), "LOCATION": ""}
        if is_empty and import_string(entry["BACKEND"]) is backend:
            raise ImproperlyConfigured(
                f"the LOCATION of CACHES[{alias!r}] is empty; is an environment variable missing? "
                "Set it, or leave LOCATION out for a cache in each process's own memory"
            )


class SharedCache:
    """A cache, and the views of it that Django's API needs."""

    def __init__(self, options: dict[str, Any]) -> None:
        direct = options.pop("direct", True)
        if type(direct) is not bool:
            raise InvalidOption("`direct` must be True or False")
        # django-redis spells it in upper case.
        ignore = options.pop("ignore_exceptions", options.pop("IGNORE_EXCEPTIONS", False))
        if type(ignore) is not bool:
            raise InvalidOption("`ignore_exceptions` must be True or False")
        self.errors = PlainErrors(ignore)
        self.watches = bool(options.pop("watch", None))
        if self.watches and "herdgate.django" not in _installed_apps():
            raise InvalidOption(
                '`watch` needs "herdgate.django" in INSTALLED_APPS, so that a process which only '
                "writes, such as a management command, invalidates too"
            )
        self._added: OrderedDict[str, None] = OrderedDict()
        self.cache = Cache(**options)
        self.engine = self.cache._engine
        codec = options.get("codec", "pickle")
        # Django's API keeps a value that comes back as another type, as a serializer's data does.
        codec = LENIENT_PICKLE if codec == "pickle" else codec
        self._plain = {"codec": codec, "direct": direct, "jitter": 0}
        self.reader = self.engine.view(self._plain)
        # A `ttl` here would be the greatest age accepted, and `get_or_set` accepts any.
        self.read_through_options = {"codec": codec, "ttl": math.inf, "background": False}
        self.read_through = self.engine.view(self.read_through_options)
        #: Returns `read_through` under a name.
        self.named = lru_cache(1024)(
            lambda name: self.engine.view({**self.read_through_options, "name": name})
        )
        self._writer = lru_cache(256)(lambda ttl: self.engine.view({**self._plain, "ttl": ttl}))

    def writer(self, ttl: float = math.inf) -> View:
        """Return the view for plain writes whose entries live for `ttl`."""
        deliver_at_exit()
        return self._writer(ttl)

    def note_added(self, key: str) -> None:
        """Remember a key that was given to `add`, and so may be a lock."""
        self._added[key] = None
        if len(self._added) > _MOST_ADDED:
            self._added.popitem(last=False)

    def may_be_lock(self, key: str) -> bool:
        return key in self._added


def _installed_apps() -> list[str]:
    return [app.partition(".apps.")[0] for app in settings.INSTALLED_APPS]


def _primary(location: object) -> object:
    """Return the first server. Replicas are not read, since they may lag behind an invalidation."""
    servers = _BETWEEN_URLS.split(location) if isinstance(location, str) else location
    return servers[0] if isinstance(servers, (list, tuple)) and servers else servers
