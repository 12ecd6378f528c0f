"""A summary of a value's top-level texts and numbers, by which SQL drops most rows that would fail a filter.

For each field it holds a NUL, the field's quoted name, a letter for its kind, and a rank: text without NULs
that sorts as the field's values do. Values may share a rank, so the filter decides on the rows that are left.
"""

from collections.abc import Iterator
from struct import Struct
from typing import Any

from wireloop.store.filters import NO_NUMBER_BEGINS, Filter, as_number, conditions
from wireloop.store.items import Value

_LONGEST_TEXT = 16
_NUMBERS = (int, float, bool)
_pack_float = Struct(">d").pack
_REVERSED_DIGITS = str.maketrans("0123456789abcdef", "fedcba9876543210")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def summarise(value: Value) -> bytes:
    """The summary of a value that is plain data. Numbers come first, since ranges cost more to look for."""
    numbers = texts = ""
    for name, field in value.items():
        if (kind := type(field)) is str:
            texts += _text_part(name, field)
            if field[:1] not in NO_NUMBER_BEGINS and (number := as_number(field)) is not None:
                numbers += _number_part(name, number)
        elif kind in _NUMBERS:
            numbers += _number_part(name, field)
    return encode(f"{numbers}{texts}\0")


def clues(filter: Filter) -> Iterator[tuple[bytes, ...]]:
    """What the summary of a passing value holds.

    That is either some bytes; or a marker, and bounds for the rest of the summary from there on.
    """
    for name, symbol, operand in conditions(filter):
        if type(name) is not str or symbol in (None, "$ne"):
            continue
        if type(operand) is str and (symbol == "$eq" or as_number(operand) is None):
            part = encode(_text_part(name, operand))
        elif type(operand) in _NUMBERS and abs(operand) < 2**64:
            part = encode(_number_part(name, operand))
        else:
            continue
        marker = part[: len(ascii(name)) + 2]
        if symbol == "$eq":
            yield (part + b"\0",)
        elif symbol in ("$gt", "$gte"):
            yield marker, part, marker + b"\xff"  # UTF-8 never has this byte.
        else:
            yield marker, marker, part + b"\1"


def _text_part(name: str, text: str) -> str:
    rank = text[:_LONGEST_TEXT].partition("\0")[0]
    return f"\0{name!a}t{rank}"


def _number_part(name: str, number: Any) -> str:
    if number < 0:
        return f"\0{name!a}n-{_pack_float(-number).hex().translate(_REVERSED_DIGITS)}"
    return f"\0{name!a}n{_pack_float(abs(number)).hex().rstrip('0')}0"  # `abs` turns -0.0 into 0.0.
