"""Tells Django's refusals from failures, and raises the errors that Django's cache API has."""

from __future__ import annotations

from pickle import PicklingError

from django.core.exceptions import (
    BadRequest,
    ObjectDoesNotExist,
    PermissionDenied,
    SuspiciousOperation,
)
from django.http import Http404

from .._errors import InvalidValue, Unconfirmed

_REFUSALS = (BadRequest, Http404, ObjectDoesNotExist, PermissionDenied, SuspiciousOperation)


def is_final(error: BaseException) -> bool:
    """Return whether the exception is an answer, such as "not found", which no stale value may hide."""
    # REST framework's exceptions have a status.
    return isinstance(error, _REFUSALS) or getattr(error, "status_code", None) in range(400, 500)


class UnpicklableValue(InvalidValue, PicklingError):
    """A value that Django's cache API cannot store. Django's own backends raise pickle's error."""


class PlainErrors:
    """Surrounds a plain operation. With `ignore_exceptions`, the block just ends if Redis fails."""

    def __init__(self, ignore_exceptions: bool) -> None:
        self.ignored = (Unconfirmed,) if ignore_exceptions else ()

    def __enter__(self) -> None:
        pass

    def __exit__(self, _class: object, error: BaseException | None, _traceback: object) -> bool:
        if type(error) is InvalidValue:
            raise UnpicklableValue(*error.args) from error.__cause__
        return isinstance(error, self.ignored)
