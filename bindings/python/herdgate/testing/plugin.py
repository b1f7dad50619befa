"""The fixtures that pytest finds once herdgate is installed. None is used unless asked for."""

from __future__ import annotations

from collections.abc import Iterator
from types import ModuleType

import pytest

from .. import testing


@pytest.fixture
def herdgate_testing() -> Iterator[ModuleType]:
    """Give `herdgate.testing`, and empty the process's caches before and after the test."""
    testing.reset()
    yield testing
    testing.reset()


@pytest.fixture
def herdgate_pass_through() -> Iterator[None]:
    """Make every read-through call run its fetcher, while still checking what it returns."""
    with testing.pass_through():
        yield
