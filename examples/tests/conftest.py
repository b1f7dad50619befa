"""A test that uses `name` runs for each example in EXAMPLES, all in one worker of pytest."""

import os

import pytest


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=pytest.mark.xdist_group(name))
        for name in os.environ["EXAMPLES"].split()
    ],
)
def name(request):
    return request.param
