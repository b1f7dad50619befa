"""`manage.py herdgate` runs the `herdgate` command on a cache of the project."""

from __future__ import annotations

import os
import re
import sys
from argparse import REMAINDER
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from django.core.cache import DEFAULT_CACHE_ALIAS, caches
from django.core.management.base import BaseCommand, CommandError, CommandParser

from ....__main__ import main
from ..._backend import HerdgateCache

_LOGIN = re.compile(r"://(?:([^:/?#]*)(?::[^/?#]*)?@)?")


class Command(BaseCommand):
    help = "Inspects and steers a cache in CACHES. `manage.py herdgate help` lists the commands."
    # A project that fails its checks may be the very reason for the call.
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--cache", default=DEFAULT_CACHE_ALIAS, help="An alias in CACHES.")
        parser.add_argument("--json", action="store_true", help="Print JSON, on one line.")
        parser.add_argument("args", nargs=REMAINDER, metavar="COMMAND")

    def handle(self, *arguments: str, **options: Any) -> None:
        # The command runs in this process, so no other can read the URL among its arguments.
        flags = _flags_for(options["cache"]) + (["--json"] if options["json"] else [])
        if code := main([*flags, *(arguments or ["help"])]):
            sys.exit(code)


def _flags_for(alias: str) -> list[str]:
    backend = caches[alias] if alias in caches.settings else None
    if not isinstance(backend, HerdgateCache):
        raise CommandError(
            f"CACHES has no HerdgateCache as {alias!r}: name one with --cache", returncode=2
        )
    options = backend._shared.cache._options
    url = options.get("redis")
    if not url or url.startswith("memory://"):
        raise CommandError(
            f"CACHES[{alias!r}] is in each process's own memory, which no command can reach: "
            "give it a Redis URL as LOCATION",
            returncode=2,
        )
    if options.get("credentials"):
        url = _with_login(url, options["credentials"])
    flags = [f"--redis={url}", f"--namespace={options['namespace']}"]
    if options.get("password_file"):
        flags.append(f"--password-file={os.fspath(options['password_file'])}")
    return flags


def _with_login(url: str, credentials: Callable[[], Any]) -> str:
    """Put the function's login in the URL. A password alone goes with the URL's own user."""
    login = credentials()
    user, password = (None, login) if isinstance(login, str) else login
    if "unix" in url.partition("://")[0]:
        query = f"password={quote(password, safe='')}"
        query += f"&username={quote(user, safe='')}" if user else ""
        return f"{url}{'&' if '?' in url else '?'}{query}"

    def replacement(old: re.Match[str]) -> str:
        return f"://{quote(user, safe='') if user else old[1] or ''}:{quote(password, safe='')}@"

    return _LOGIN.sub(replacement, url, count=1)
