"""Runs hooks in a forked child, even if the server forks without telling Python, as uWSGI does."""

from __future__ import annotations

import os
from collections.abc import Callable

_hooks: list[Callable[[], object]] = []
#: The process in which the hooks last ran. `setdefault` on it picks one of racing threads.
_noticed: dict[int, object] = {os.getpid(): None}


def register_at_fork(
    *, after_in_child: Callable[[], object], **in_parent: Callable[[], object]
) -> None:
    """Register hooks as `os.register_at_fork` does, which Windows lacks."""
    # The hook is for later forks only.
    notice_fork()
    _hooks.append(after_in_child)
    if in_parent and hasattr(os, "register_at_fork"):
        os.register_at_fork(**in_parent)


def notice_fork() -> None:
    """Run the hooks, once in each child. Native code calls this at a process's first call."""
    global _noticed
    pid, claim = os.getpid(), object()
    if _noticed.setdefault(pid, claim) is claim:
        _noticed = {pid: None}
        for hook in _hooks:
            hook()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=notice_fork)
