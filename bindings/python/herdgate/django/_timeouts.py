"""Reads Django's timeouts, which here may be any duration."""

from __future__ import annotations

import math
from datetime import timedelta

from .._native import seconds_in


def seconds_of(timeout: object) -> float | None:
    """Return the seconds in a number, a `timedelta` or text such as "5m", or else `None`."""
    if isinstance(timeout, timedelta):
        timeout = timeout.total_seconds()
    elif isinstance(timeout, str):
        timeout = seconds_in(timeout)
    if not isinstance(timeout, (int, float)) or math.isnan(timeout):
        return None
    return max(0, timeout)
