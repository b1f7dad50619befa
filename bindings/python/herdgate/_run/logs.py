"""Forwards the core's log lines, which it queues because its threads never enter Python."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._native import Engine

if TYPE_CHECKING:
    import logging

_LEVELS = {"ERROR": 40, "WARN": 30, "INFO": 20, "DEBUG": 10, "TRACE": 10}


def logger() -> logging.Logger:
    """Return the `herdgate` logger."""
    import logging

    return logging.getLogger("herdgate")


def forward_logs(engine: Engine) -> None:
    """Hand a cache's queued lines to `logging`. A background failure is the record's `error`."""
    for level, message, error in engine.take_logs():
        logger().log(
            _LEVELS[level], "%s", message, extra={"error": error} if error is not None else None
        )
