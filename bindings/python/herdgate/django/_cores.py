"""From an entry of `CACHES` to its core, of which a process has one for each configuration."""

from __future__ import annotations

import math
import pickle
import re
from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from .._cache import Cache
from .._codecs import _dump_pickle
from .._errors import InvalidOption
from .._native import Codec, View
from .._process import guard_exit

# Not any comma: the hosts of a cluster or of its sentinels are listed within one URL.
_BETWEEN_URLS = re.compile(r"[;,]\s*(?=[\w+]+://)")

_cores: dict[str, Core] = {}


def core_for(location: object, prefix: str, ttl: float, given: Mapping[str, Any]) -> Core:
    """Return the core for a backend's `LOCATION`, `KEY_PREFIX`, `TIMEOUT` and `OPTIONS`."""
    if "redis" in given:
        raise ImproperlyConfigured("HerdgateCache takes its Redis URL in LOCATION, not in OPTIONS")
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
        return _cores.get(identity) or _cores.setdefault(identity, Core(options))
    except InvalidOption as error:
        raise ImproperlyConfigured(
            f"HerdgateCache cannot use its entry in CACHES: {error}. OPTIONS takes herdgate's "
            "options only; a database, a password and TLS settings belong in the LOCATION URL"
        ) from None


class Core:
    """A cache, and the views of it that Django's API needs."""

    def __init__(self, options: dict[str, Any]) -> None:
        direct = options.pop("direct", True)
        if type(direct) is not bool:
            raise InvalidOption("`direct` must be True or False")
        self.cache = Cache(**options)
        self.engine = self.cache._engine
        codec = options.get("codec", "pickle")
        codec = _ANY_PICKLE if codec == "pickle" else codec
        self._plain = {"codec": codec, "direct": direct, "jitter": 0}
        self.reader = self.engine.view(self._plain)
        # A `ttl` here would be the greatest age accepted, and `get_or_set` accepts any.
        self.filling = {"codec": codec, "ttl": math.inf, "background": False}
        self.filler = self.engine.view(self.filling)

    def writer(self, ttl: float = math.inf) -> View:
        """Return the view for plain writes whose entries live for `ttl`."""
        guard_exit()
        return self.engine.view({**self._plain, "ttl": ttl})


def _primary(location: object) -> object:
    """Replicas are not read, since they may lag behind an invalidation."""
    servers = _BETWEEN_URLS.split(location) if isinstance(location, str) else location
    return servers[0] if isinstance(servers, (list, tuple)) and servers else servers


def _load(payload: bytes) -> object:
    return pickle.loads(payload) if payload.startswith(pickle.PROTO) else int(payload)


# Django's API keeps whatever pickle does, even if it comes back as another type, as a serializer's
# data and a lazy user do. Loading is safe because a core with Redis always has a secret.
_ANY_PICKLE = Codec("pickle", _dump_pickle, _load, lambda _value, payload: _load(payload))
