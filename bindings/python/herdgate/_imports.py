"""Runs code once the program has imported a library, without importing it for those who do not."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def when_imported(name: str, then: Callable[[ModuleType], object]) -> None:
    """Call `then` with the module: now if it is loaded, or else at the end of its import."""
    if module := sys.modules.get(name):
        then(module)
    else:
        sys.meta_path.insert(0, _Finder(name, then))


def follow_sqlalchemy(library: ModuleType) -> None:
    """Switch on the rules for SQLAlchemy's transactions, which need its version 2."""
    if not getattr(library, "__version__", "0.").startswith(("0.", "1.")):
        __import__(f"{__package__}.sqlalchemy")


class _Finder:
    """Leaves the search to the finders after it, and wraps the loader that they find."""

    def __init__(self, name: str, then: Callable[[ModuleType], object]) -> None:
        self._name = name
        self._then = then

    def find_spec(self, name: str, *where: Any) -> ModuleSpec | None:
        if name != self._name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := hasattr(finder, "find_spec") and finder.find_spec(name, *where):
                spec.loader = spec.loader and _Loader(spec.loader, self._then)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any, then: Callable[[ModuleType], object]) -> None:
        self._loader = loader
        self._then = then

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then(module)
