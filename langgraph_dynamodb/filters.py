"""The filter language, for the store's items and for the labels of threads.

A filter is checked whole before anything is read, and turned into a test of a value. Values are
compressed and may be encrypted, so DynamoDB cannot apply it for us.

A key with dots names a field inside an object, unless a field has that whole name.
Comparisons are stricter than `InMemoryStore`'s, which take `True` for 1 and `"10"` for over 9.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any

from .errors import InvalidInputError, brief

Test = Callable[[Any], bool]

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_ON_A_FIELD = ("$eq", "$ne", *_ORDERINGS, "$in", "$exists", "$contains")
_JOINS = {"$and": all, "$or": any}
_DEEPEST = 32
_ABSENT = object()  # stands for the value of a field that is not there


def compiled(conditions: object, option: str = "filter") -> Test | None:
    """None if there is no condition. Errors name `option` as the argument at fault."""
    if conditions is None:
        return None
    try:
        if not isinstance(conditions, Mapping):
            raise _FilterError(f"must be a dict, not {type(conditions).__name__}.")
        return _all_of(conditions, 1, is_field=False) if conditions else None
    except _FilterError as error:
        raise InvalidInputError(error.fault, option=option, remedy=error.remedy) from None


class _FilterError(Exception):
    def __init__(self, fault: str, remedy: str | None = None) -> None:
        self.fault, self.remedy = fault, remedy


def _all_of(conditions: Mapping[Any, Any], depth: int, *, is_field: bool) -> Test:
    """`is_field` is true if the conditions stand under a field's name, and so test its value."""
    _check_depth(depth)
    tests = []
    for name, wanted in conditions.items():
        if name in _JOINS:
            tests.append(_joined(name, wanted, depth, is_field=is_field))
        elif name in _ON_A_FIELD and is_field:
            tests.append(_operation(name, wanted, depth))
        else:
            _refuse_operator(name, "a field's name")
            tests.append(_field(name, wanted, depth))
    if not tests:
        return lambda value: isinstance(value, Mapping)
    return lambda value: all(test(value) for test in tests)


def _joined(name: str, members: Any, depth: int, *, is_field: bool) -> Test:
    if not (isinstance(members, list | tuple) and all(isinstance(m, Mapping) for m in members)):
        raise _FilterError(f"needs a list of dicts for {name}.")
    tests = [_all_of(member, depth + 1, is_field=is_field) for member in members]
    return lambda value: _JOINS[name](test(value) for test in tests)


def _field(name: Any, wanted: Any, depth: int) -> Test:
    if isinstance(wanted, Mapping):
        test = _all_of(wanted, depth + 1, is_field=True)
    else:
        test = _operation("$eq", wanted, depth)
    return lambda value: isinstance(value, Mapping) and test(_reached(value, name))


def _reached(value: Any, name: Any) -> Any:
    """A field that has the whole name comes before one that the name's dots lead to."""
    while isinstance(value, Mapping):
        if name in value:
            return value[name]
        if not (isinstance(name, str) and "." in name):
            break
        first, _, name = name.partition(".")
        value = value.get(first)
    return _ABSENT


def _operation(name: str, operand: Any, depth: int) -> Test:
    _check_plain(operand, depth)
    if name in ("$eq", "$ne"):
        return lambda value: _equal(value, operand) == (name == "$eq")
    if name == "$contains":
        return partial(_contains, operand)
    if name == "$in":
        _check_kind(name, operand, isinstance(operand, list | tuple | set | frozenset), "a list")
        return lambda value: any(_equal(value, member) for member in operand)
    if name == "$exists":
        _check_kind(name, operand, isinstance(operand, bool), "True or False")
        return lambda value: (value is not _ABSENT) == operand
    has_order = isinstance(operand, int | float | Decimal | str | date) and not isinstance(
        operand, bool
    )
    _check_kind(name, operand, has_order, "a number, a string or a date")
    return partial(_is_ordered, name, operand)


def _contains(wanted: Any, value: Any) -> bool:
    if isinstance(value, str):
        return isinstance(wanted, str) and wanted.casefold() in value.casefold()
    is_list = isinstance(value, list | tuple | set | frozenset)
    return is_list and any(_equal(member, wanted) for member in value)


def _is_ordered(name: str, operand: Any, value: Any) -> bool:
    try:
        return not isinstance(value, bool) and bool(_ORDERINGS[name](value, operand))
    except (TypeError, ArithmeticError):  # they are of different kinds, or the field is absent
        return False


def _equal(value: Any, wanted: Any) -> bool:
    """Equality as JSON has it: `True` is not 1, and a tuple is a list. An absent field is None."""
    if value is _ABSENT:
        return wanted is None
    if isinstance(value, Mapping) and isinstance(wanted, Mapping):
        return value.keys() == wanted.keys() and all(_equal(value[k], wanted[k]) for k in value)
    if isinstance(value, list | tuple) and isinstance(wanted, list | tuple):
        return len(value) == len(wanted) and all(map(_equal, value, wanted))
    return isinstance(value, bool) == isinstance(wanted, bool) and bool(value == wanted)


def _check_plain(operand: Any, depth: int) -> None:
    """An operator inside a value would be compared as data, and match nothing in silence."""
    _check_depth(depth)
    if isinstance(operand, Mapping):
        for name, member in operand.items():
            _refuse_operator(name, "a plain value")
            _check_plain(member, depth + 1)
    elif isinstance(operand, list | tuple):
        for member in operand:
            _check_plain(member, depth + 1)


def _refuse_operator(name: Any, expected: str) -> None:
    for part in str(name).split("."):
        if part in _ON_A_FIELD or part in _JOINS:
            raise _FilterError(
                f"has {brief(part)} where {expected} belongs.",
                "Operators go under a field, as in {'age': {'$gt': 30}}.",
            )
        if part.startswith("$"):
            raise _FilterError(
                f"has the unsupported operator {brief(part)}.",
                f"Use {', '.join(_ON_A_FIELD)}, $and or $or.",
            )


def _check_kind(name: str, operand: Any, is_right: bool, expected: str) -> None:
    if not is_right:
        raise _FilterError(f"needs {expected} for {name}, not {type(operand).__name__}.")


def _check_depth(depth: int) -> None:
    if depth > _DEEPEST:
        raise _FilterError(f"is nested more than {_DEEPEST} deep.")
