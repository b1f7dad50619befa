"""Closes the database connections of background fetchers, for which no request ever finishes."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager

from asgiref.sync import AsyncToSync, SyncToAsync, ThreadSensitiveContext
from django.conf import settings
from django.db import connections

from .._run.fetch import background_hooks


def install() -> None:
    """Surround the background fetchers of every cache."""
    background_hooks.append(own_connections)


def own_connections() -> AbstractContextManager[None]:
    """Give this thread or task connections of its own, and close them afterwards."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return _in_thread()
    return _in_task()


@contextmanager
def _in_thread() -> Iterator[None]:
    try:
        yield
    finally:
        _close_connections()


@contextmanager
def _in_task() -> Iterator[None]:
    """Give the task's queries their own thread, since the request's thread ends with it."""
    thread = ThreadPoolExecutor(1, "herdgate-fetch")
    context = ThreadSensitiveContext()
    AsyncToSync.executors.current = None
    SyncToAsync.thread_sensitive_context.set(context)
    SyncToAsync.context_to_thread_executor[context] = thread
    try:
        yield
    finally:
        del SyncToAsync.context_to_thread_executor[context]
        thread.submit(_close_connections)
        thread.shutdown(wait=False)


def _close_connections() -> None:
    if settings.configured:
        connections.close_all()
