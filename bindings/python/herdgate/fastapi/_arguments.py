"""Reads an endpoint's arguments for the key, and has FastAPI pass the request too."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from inspect import Parameter
from operator import itemgetter
from typing import Any

from fastapi import Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.dependencies.utils import get_dependant

from .._decorator.keys import FunctionKeys
from .._decorator.signatures import PREFIX
from .._errors import InvalidOption
from .._keys.identity import by_attributes
from .._native import Template

_ADVICE = (
    "If it does not change the response, or `user=` stands for it, name it in `ignore=`. "
    "Otherwise depend on a part of it that can be a key, such as its id"
)
_REQUEST = f"{PREFIX}request"
_RESPONSE = f"{PREFIX}response"


class Arguments:
    """Reads one endpoint's keyword arguments."""

    def __init__(
        self,
        function: Callable[..., Any],
        user: Callable[..., object] | None,
        ignore: Collection[str],
        tags: Collection[str] | None,
    ) -> None:
        ignore = [ignore] if isinstance(ignore, str) else ignore
        keys = FunctionKeys(function, "", ignore, tags)
        self.name = keys.name
        #: A function of the endpoint's arguments, which returns the tags.
        self.tags = keys.tags
        self.awaits_user = inspect.iscoroutinefunction(user)
        self._user = user
        self._user_needs = _needs(user, keys) if user else []

        # The URL is in the key already, and with it the path and query parameters.
        found = get_dependant(path="", call=function)
        fields = [*found.header_params, *found.cookie_params, *found.body_params]
        names = [field.name for field in fields] + [str(d.name) for d in found.dependencies]
        names = [name for name in names if name not in ignore]
        literals = [keys.name + "(", *[","] * len(names)]
        self._template = Template(literals, names, True, _ADVICE, keys.sentinels)
        self._keyed = itemgetter(*names) if names else lambda _: ()
        #: The dependencies that their attributes identify, each with what makes it and its parts.
        self._parameter_objects = {
            str(dependency.name): makers
            for dependency in found.dependencies
            if dependency.name in names and (makers := _made_from_parameters(dependency))
        }

        # FastAPI fills only one parameter of each of these types.
        self._request = found.request_param_name or _REQUEST
        self._response = found.response_param_name or _RESPONSE
        signature = inspect.signature(function)
        parameters = list(signature.parameters.values())
        for name, annotation in ((self._request, Request), (self._response, Response)):
            if name not in signature.parameters:
                parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation))
        #: The signature that FastAPI sees.
        self.signature = signature.replace(parameters=sorted(parameters, key=lambda p: p.kind))

    def take_context(self, kwargs: dict[str, Any]) -> tuple[Request | None, Response | None]:
        """Return the request and the dependencies' response, and leave the endpoint's arguments."""
        context = kwargs.get(self._request), kwargs.get(self._response)
        kwargs.pop(_REQUEST, None)
        kwargs.pop(_RESPONSE, None)
        return context

    def key(self, kwargs: dict[str, Any]) -> str:
        """Return the endpoint's name with its keyed arguments."""
        if self._parameter_objects:
            objects = self._parameter_objects.items()
            kwargs = kwargs | {name: by_attributes(kwargs[name], inner) for name, inner in objects}
        return self._template.render(self._keyed(kwargs))

    def user(self, request: Request, kwargs: dict[str, Any]) -> Any:
        """Return what the route's `user` function gives."""
        assert self._user is not None
        return self._user(**{name: kwargs.get(name, request) for name in self._user_needs})


def _made_from_parameters(dependency: Dependant) -> list[object]:
    """Return the dependency's class or function and those below it, if they take the request's parameters."""
    inner = [maker for part in dependency.dependencies for maker in _made_from_parameters(part)]
    in_url = dependency.query_params or dependency.path_params
    in_headers = dependency.header_params or dependency.cookie_params
    return [dependency.call, *inner] if in_url or in_headers or inner else []


def _needs(user: Callable[..., object], keys: FunctionKeys) -> list[str]:
    known = list(dict.fromkeys(["request", *keys.signature.parameters]))
    parameters = inspect.signature(user).parameters.values()
    for parameter in parameters:
        if parameter.name not in known and parameter.default is Parameter.empty:
            raise InvalidOption(
                f"`user` takes {parameter.name!r}, but on {keys.name} its parameters can be: "
                f"{', '.join(known)}"
            )
    return [parameter.name for parameter in parameters if parameter.name in known]
