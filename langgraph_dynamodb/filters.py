"""A search's `filter`, checked before anything is read and turned into a test of a value.

Values are compressed and may be encrypted, so DynamoDB cannot apply a filter for us.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any

from .errors import InvalidInputError, brief

Test = Callable[[Any], bool]

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_DEEPEST = 32


def compiled(conditions: object) -> Test | None:
    """None if every value would pass."""
    if conditions is not None and not isinstance(conditions, Mapping):
        raise InvalidInputError(
            f"must be a dict, not {type(conditions).__name__}.", option="filter"
        )
    if conditions and (misplaced := next(filter(_is_operator, conditions), None)):
        raise InvalidInputError(
            f"has {brief(misplaced)} where a field's name belongs.",
            option="filter",
            remedy="Operators go under a field, as in {'age': {'$gt': 30}}. All must hold.",
        )
    return _fields(conditions, 1) if conditions else None


def _is_operator(name: object) -> bool:
    return name in ("$eq", "$ne", "$and", "$or", "$not", *_ORDERINGS)


def _fields(conditions: Mapping[Any, Any], depth: int) -> Test:
    """As in SQL, a field that is absent passes no test, not even `$ne`."""
    if depth > _DEEPEST:
        raise InvalidInputError(f"is nested more than {_DEEPEST} deep.", option="filter")
    tests = [(name, _condition(wanted, depth)) for name, wanted in conditions.items()]
    return lambda value: (
        isinstance(value, Mapping) and all(n in value and test(value[n]) for n, test in tests)
    )


def _condition(wanted: Any, depth: int) -> Test:
    if not isinstance(wanted, Mapping):
        return _operation("$eq", wanted)
    if not any(str(name).startswith("$") for name in wanted):
        return _fields(wanted, depth + 1)
    tests = [_operation(name, operand) for name, operand in wanted.items()]
    return lambda value: all(test(value) for test in tests)


def _operation(name: Any, operand: Any) -> Test:
    if name in ("$eq", "$ne"):
        return lambda value: _equal(value, operand) == (name == "$eq")
    if name not in _ORDERINGS:
        raise InvalidInputError(
            f"has the unsupported operator {brief(str(name))}.",
            option="filter",
            remedy="Use $eq, $ne, $gt, $gte, $lt or $lte.",
        )
    if isinstance(operand, bool) or not isinstance(operand, int | float | Decimal | str | date):
        raise InvalidInputError(
            f"needs a number, a string or a date for {name}, not {type(operand).__name__}.",
            option="filter",
        )

    def is_ordered(value: Any) -> bool:
        try:
            return not isinstance(value, bool) and bool(_ORDERINGS[name](value, operand))
        except (TypeError, ArithmeticError):  # they are of different kinds
            return False

    return is_ordered


def _equal(value: Any, wanted: Any) -> bool:
    """Equality as JSON has it: `True` is not 1, and a tuple is a list."""
    if isinstance(value, Mapping) and isinstance(wanted, Mapping):
        return value.keys() == wanted.keys() and all(_equal(value[k], wanted[k]) for k in value)
    if isinstance(value, list | tuple) and isinstance(wanted, list | tuple):
        return len(value) == len(wanted) and all(map(_equal, value, wanted))
    return isinstance(value, bool) == isinstance(wanted, bool) and bool(value == wanted)
