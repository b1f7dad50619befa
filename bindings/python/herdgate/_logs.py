"""The core's log lines, which wait in a queue because its threads never enter Python."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._errors import HerdgateError
from ._native import Engine

if TYPE_CHECKING:
    import logging

_LEVELS = {"ERROR": 40, "WARN": 30, "INFO": 20, "DEBUG": 10, "TRACE": 10}


def logger() -> logging.Logger:
    """Return the `herdgate` logger."""
    import logging

    return logging.getLogger("herdgate")


def log_background_failure(error: Exception) -> None:
    """A fetcher's own message may hold a secret, so only the record's `error` attribute has it."""
    is_ours = isinstance(error, HerdgateError)
    cause = str(error) if is_ours else f"its fetcher raised {type(error).__qualname__}"
    logger().warning("a background fetch failed: %s", cause, extra={"error": error})


def forward_logs(engine: Engine) -> None:
    """Hand a cache's queued lines to `logging`."""
    for level, message in engine.take_logs():
        logger().log(_LEVELS[level], "%s", message)
