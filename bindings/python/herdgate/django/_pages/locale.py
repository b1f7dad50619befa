"""Finds the active language and time zone, for a page's key.

Django is slow to find that none is active: asgiref raises an exception and formats its message.
So the context variables that activation sets are looked at first.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context, ContextVar
from functools import cache, partial

from django.conf import settings
from django.utils import timezone, translation


def active_locale() -> tuple[str, str]:
    """Return the names of the language and of the time zone."""
    language, zone = _variables()
    has_language = language is None or language.get(None) is not None
    has_zone = zone is None or zone.get(None) is not None
    return (
        (translation.get_language() or "") if has_language else settings.LANGUAGE_CODE,
        timezone.get_current_timezone_name() if has_zone else settings.TIME_ZONE or "",
    )


@cache
def _variables() -> tuple[ContextVar[object] | None, ContextVar[object] | None]:
    utc = timezone.get_fixed_timezone(0)
    return _set_by(translation.deactivate_all), _set_by(partial(timezone.activate, utc))


def _set_by(activate: Callable[[], object]) -> ContextVar[object] | None:
    context = Context()
    context.run(activate)
    return next(iter(context)) if len(context) == 1 else None
