"""Finds the column values that single out the rows of a simple UPDATE, DELETE or INSERT.

By these, two statements that each see to their own row of a log or a control table are known not to meet.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import sqlglot
from sqlglot import exp

from headrace.core.effects import SOME_ROWS, value_key

_LONGEST = 2000
_SIMPLE_START = re.compile(r"\s*(?:update|delete|insert\s+into)\b", re.IGNORECASE)


def row_keys(
    statement: str, parameters: Mapping[str, Any], dialect: str | None
) -> tuple[tuple[str, str], ...]:
    """For a statement on one table. Nothing if it may touch any row."""
    if len(statement) > _LONGEST or not _SIMPLE_START.match(statement):
        return ()
    if (tree := _parsed(statement, dialect)) is None:
        return ()
    found = {}
    for column, value in _equalities(tree):
        if isinstance(value, exp.Literal | exp.National):
            found[column.lower()] = value_key(value.name)
        elif isinstance(value, exp.Placeholder) and value.name in parameters:
            found[column.lower()] = value_key(parameters[value.name])
    where = tree.args.get("where") if isinstance(tree, exp.Delete) else None
    has_other_condition = where is not None and len(_conditions(where)) > len(found)
    return (*sorted(found.items()), *[SOME_ROWS] * has_other_condition)


@lru_cache(maxsize=64)
def _parsed(statement: str, dialect: str | None) -> exp.Expr | None:
    try:
        return sqlglot.parse_one(statement, read=dialect)
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None


def _conditions(where: exp.Expr) -> list[exp.Expr]:
    return list(where.this.flatten()) if isinstance(where.this, exp.And) else [where.this]


def _equalities(tree: exp.Expr) -> Iterator[tuple[str, exp.Expr]]:
    if isinstance(tree, exp.Insert):
        values = tree.expression
        is_one_row = isinstance(values, exp.Values) and len(values.expressions) == 1
        if is_one_row and isinstance(tree.this, exp.Schema) and not tree.args.get("conflict"):
            columns = (column.name for column in tree.this.expressions)
            yield from zip(columns, values.expressions[0].expressions, strict=False)
    elif where := tree.args.get("where"):
        # An update that changes a key column touches the rows of both the old and the new key.
        assigned = {column.name.lower() for each in tree.expressions for column in each.find_all(exp.Column)}
        for each in _conditions(where):
            if isinstance(each, exp.EQ):
                column, value = (
                    side.this.unnest() if isinstance(side, exp.Collate) else side
                    for side in (each.left, each.right)
                )
                if isinstance(column, exp.Column) and column.name.lower() not in assigned:
                    yield column.name, value
