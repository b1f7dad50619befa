"""Hooks for a forked child, on platforms that can fork."""

from __future__ import annotations

import os
from collections.abc import Callable


def register_at_fork(**hooks: Callable[[], object]) -> None:
    """Like `os.register_at_fork`, which Windows lacks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)
