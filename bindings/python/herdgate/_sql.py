"""Tells the SQL that changes or locks rows from the SQL that only reads them."""

from __future__ import annotations

import re

_LEAD_IN = r"(?:[\s(]|--[^\n]*\n|/\*.*?\*/)*"
_CONTROL = re.compile(r"(SAVEPOINT|RELEASE|ROLLBACK|BEGIN|SET|SHOW|PRAGMA)\b", re.I)
_QUERY = re.compile(rf"(?=({_LEAD_IN}))\1(SELECT|WITH|VALUES|TABLE|EXPLAIN)\b", re.I | re.S)
# `FOR UPDATE` counts too: a leader may be waiting for the rows that this transaction has locked.
_CHANGE = re.compile(r"\b(INSERT|UPDATE|DELETE|MERGE|INTO)\b", re.I)


def is_write(sql: object) -> bool:
    """Whatever is not clearly a read counts as a write."""
    if not isinstance(sql, str):
        return True
    if query := _QUERY.match(sql):
        return bool(_CHANGE.search(sql, query.end()))
    return not _CONTROL.match(sql)
