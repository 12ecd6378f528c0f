"""The filters of `search`, compiled to tests of a value."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from string import ascii_letters
from typing import Any

from wireloop.store.items import VALUE, Entry

Filter = Mapping[str, Any]
Test = Callable[[Any], Any]

_COMPARISONS = {
    "$eq": operator.eq,
    "$ne": operator.ne,
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}
NO_NUMBER_BEGINS = frozenset(ascii_letters) - frozenset("inIN")
"""Spares most text the exception that `float` raises."""
_SCALARS = frozenset((str, int, float, bool, type(None)))


def conditions(fields: Filter) -> Iterator[tuple[Any, str | None, Any]]:
    """Each field's name, with an operator and its operand; or with None and a nested filter or a list."""
    for name, wanted in fields.items():
        if type(wanted) in _SCALARS or not isinstance(wanted, Mapping | list | tuple):
            yield name, "$eq", wanted
        elif isinstance(wanted, list | tuple) or not any(map(_is_operator, wanted)):
            yield name, None, wanted
        else:
            for symbol, operand in wanted.items():
                if symbol not in _COMPARISONS:
                    raise ValueError(
                        f"Unsupported operator {symbol!r} in a filter; use $eq, $ne, $gt, $gte, $lt or $lte."
                    )
                yield name, symbol, operand


def _is_operator(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("$")


def passing(entries: Iterable[Entry], fields: Filter) -> Iterable[Entry]:
    """Those of `entries` whose values have all of `fields`, found as they are asked for."""
    for condition in conditions(fields):
        entries = _meeting(entries, *condition)
    return entries


def _meeting(entries: Iterable[Entry], name: Any, symbol: str | None, operand: Any) -> Iterator[Entry]:
    # The commonest conditions are spelt out, since a call for each entry would double the cost.
    if symbol == "$eq":
        return (entry for entry in entries if entry[VALUE].get(name) == operand)
    test, kind = _compile(symbol, operand), type(operand)
    if symbol is None or kind not in (int, float):
        return (entry for entry in entries if test(entry[VALUE].get(name)))
    compare = _COMPARISONS[symbol]
    return (
        entry
        for entry in entries
        if (compare(found, operand) if type(found := entry[VALUE].get(name)) is kind else test(found))
    )


def compile_filter(fields: Filter) -> Test:
    """A test that a value has all of `fields`, each a plain value, a nested filter or a dict of operators."""
    tests = [(name, _compile(symbol, operand)) for name, symbol, operand in conditions(fields)]

    def has_fields(value: Any) -> bool:
        if not isinstance(value, dict):
            return False
        for name, test in tests:  # noqa: SIM110 (a generator for each item would triple the cost)
            if not test(value.get(name)):
                return False
        return True

    return has_fields


def _compile(symbol: str | None, operand: Any) -> Test:
    if symbol is None:
        if isinstance(operand, Mapping):
            return compile_filter(operand)
        has_items = compile_filter(dict(enumerate(operand)))  # type: ignore[arg-type]
        return lambda found: (
            isinstance(found, list | tuple)
            and len(found) == len(operand)
            and has_items(dict(enumerate(found)))
        )
    compare = _COMPARISONS[symbol]
    if symbol in ("$eq", "$ne"):
        return lambda found: compare(found, operand)
    bound = as_number(operand)

    def is_in_order(found: Any) -> Any:
        try:
            number = None if bound is None else as_number(found)
            return found is not None and (
                compare(found, operand) if number is None else compare(number, bound)
            )
        except TypeError:  # The field holds something of another kind.
            return False

    return is_in_order


def as_number(value: Any) -> Any:
    """Numbers, and text that spells one, compare as numbers; other values compare as themselves."""
    if not isinstance(value, str):
        return value if isinstance(value, (int, float)) else None
    if value[:1] in NO_NUMBER_BEGINS:
        return None
    try:
        return float(value)
    except ValueError:
        return None
