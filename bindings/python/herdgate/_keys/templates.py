"""Parses the templates of keys and tags, such as "product:{id}" or "cart:{user.id}"."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from string import Formatter
from typing import NamedTuple

from .._errors import InvalidOption
from .._native import Template

_FIELD = re.compile(r"(?P<name>[^\W\d]\w*)(?P<path>(?:\.[^\W\d]\w*|\[[^\]\[]+\])*)")
_INDEX = re.compile(r"\[([^\]]+)\]")
_ADVICE = 'Name a part of it that has one, as in "{user.id}"'


class Pattern(NamedTuple):
    """A parsed template, with the expressions that read its fields from a call's arguments."""

    template: Template
    #: For each field, a Python expression over the arguments.
    expressions: list[str]
    #: The arguments that they read.
    names: frozenset[str]

    @property
    def source(self) -> str:
        """The expression for what the template's methods take: the only field, or else a tuple."""
        return f"({', '.join(self.expressions)})"


def parse(
    text: str,
    option: str,
    known: Collection[str],
    sentinels: Callable[[object], object] | None = None,
    declared: Mapping[str, tuple[bool, bool]] | None = None,
) -> Pattern:
    """Parse the template given for `option`, whose fields may be the `known` names.

    `declared` says of a name whether its annotation allows text, and whether it allows anything else.
    """
    literals, fields, expressions, names = [""], [], [], set()
    try:
        pieces = list(Formatter().parse(text))
    except ValueError as error:
        raise InvalidOption(
            f"`{option}` is not a valid template ({error}); write {{{{ or }}}} for a brace"
        ) from None
    for literal, field, spec, conversion in pieces:
        literals[-1] += literal
        if field is None:
            continue
        match = _FIELD.fullmatch(field)
        if not match or match["name"] not in known:
            choices = ", ".join(f"{{{name}}}" for name in known) or "none"
            raise InvalidOption(f"`{option}` names {{{field}}}; the fields here are: {choices}")
        if spec or conversion:
            raise InvalidOption(
                f"`{option}` takes plain fields such as {{{field}}}, with no `!` or `:` part, "
                "since those can give different values the same text"
            )
        expressions.append(match["name"] + _INDEX.sub(_subscript, match["path"]))
        literals.append("")
        fields.append(field)
        names.add(match["name"])
    allowed = [declared.get(field, (False, False)) for field in fields] if declared else []
    template = Template(literals, fields, False, _ADVICE, sentinels, allowed)
    return Pattern(template, expressions, frozenset(names))


def parse_tags(
    tags: object, known: Collection[str], sentinels: Callable[[object], object]
) -> list[Pattern]:
    """Parse the `tags` option, which a view has checked."""
    texts = [tags] if isinstance(tags, str) else tags or ()
    assert isinstance(texts, Collection)
    return [parse(text, "tags", known, sentinels) for text in texts]


def _subscript(match: re.Match[str]) -> str:
    index = match[1]
    return f"[{int(index)}]" if index.isdecimal() else f"[{index!r}]"
