"""The filters of `search`, compiled to tests of a value."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

Filter = Mapping[str, Any]
Test = Callable[[Any], Any]

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def compile_filter(fields: Filter) -> Test:
    """A test that a value has all of `fields`, each a plain value, a nested filter or a dict of operators."""
    tests = [(name, _compile_field(wanted)) for name, wanted in fields.items()]

    def has_fields(value: Any) -> bool:
        if not isinstance(value, dict):
            return False
        for name, test in tests:  # noqa: SIM110 (a generator for each item would triple the cost)
            if not test(value.get(name)):
                return False
        return True

    return has_fields


def _compile_field(wanted: Any) -> Test:
    if isinstance(wanted, Mapping):
        if not any(isinstance(name, str) and name.startswith("$") for name in wanted):
            return compile_filter(wanted)
        tests = [_compile_operator(name, operand) for name, operand in wanted.items()]
        return tests[0] if len(tests) == 1 else lambda found: all(test(found) for test in tests)
    if isinstance(wanted, list | tuple):
        tests = [_compile_field(item) for item in wanted]
        return lambda found: (
            isinstance(found, list | tuple)
            and len(found) == len(tests)
            and all(test(item) for test, item in zip(tests, found, strict=True))
        )
    return _compile_operator("$eq", wanted)


def _compile_operator(name: str, operand: Any) -> Test:
    if name == "$eq":
        return lambda found: found == operand
    if name == "$ne":
        return lambda found: found != operand
    if name not in _ORDERINGS:
        raise ValueError(f"Unsupported operator {name!r} in a filter; use $eq, $ne, $gt, $gte, $lt or $lte.")
    compare, bound = _ORDERINGS[name], as_number(operand)

    def is_in_order(found: Any) -> Any:
        try:
            number = None if bound is None else as_number(found)
            return compare(found, operand) if number is None else compare(number, bound)
        except TypeError:  # The field is missing, or holds something of another kind.
            return False

    return is_in_order


def as_number(value: Any) -> Any:
    """Numbers, and text that spells one, compare as numbers; other values compare as themselves."""
    if not isinstance(value, str):
        return value if isinstance(value, int | float) else None
    try:
        return float(value)
    except ValueError:
        return None
