"""Makes Django's response from the cache's answer."""

from __future__ import annotations

from collections.abc import ItemsView
from functools import cache
from typing import Any

from django.http import HttpResponse, HttpResponseBase
from django.http.response import ResponseHeaders

from .._web.route import NOT_STORED, Answer


def from_answer(answer: Answer) -> HttpResponse:
    """Restore a response, as unpickling does for Django's own `cache_page`.

    The constructor would check each header again, which takes longer than all the rest of a hit.
    """
    fields, body = answer.header_dict(), answer.body
    if body:
        # Django sets this once middleware has had its way with the body.
        fields.pop("content-length", None)
    blank, containers = _blank_state()
    state = blank.copy()
    for name, container in containers:
        state[name] = container()
    state["headers"] = _CheckedHeaders(fields)
    state["status_code"] = answer.status
    state["_container"].append(body)
    response = object.__new__(HttpResponse)
    response.__dict__ = state
    return response


def not_stored(response: object) -> object:
    """Label a view's own response."""
    if isinstance(response, HttpResponseBase):
        response.setdefault("Cache-Status", NOT_STORED)
    return response


class _CheckedHeaders(ResponseHeaders):
    """Headers that Django checked before they were stored. Those added later are checked too.

    A response may be pickled into a cache, so this class must keep its module and its name.
    """

    def __init__(self, fields: dict[str, tuple[str, str]]) -> None:
        self._store = fields

    def items(self) -> ItemsView[str, str]:
        return dict(self._store.values()).items()


@cache
def _blank_state() -> tuple[dict[str, Any], list[tuple[str, type]]]:
    """Return a new response's attributes, and those of them that responses must not share."""
    state = vars(HttpResponse())
    kinds = (dict, list, set)
    return state, [(name, type(value)) for name, value in state.items() if isinstance(value, kinds)]
