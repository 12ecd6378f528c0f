"""A summary of a value's top-level texts and numbers, by which SQL drops most rows that would fail a filter.

It holds, for each field, a marker and then `WIDTH` bytes that sort as the field's values do. Different values
may share those bytes, so the filter itself still decides on the rows that are left.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import Any

from wireloop.store.filters import Filter, as_number
from wireloop.store.items import Value

WIDTH = 16
# UTF-8 never has these bytes, so no field's name or content can pass for a marker.
_START, _TEXT, _NUMBER = b"\xff", b"\xfe", b"\xfd"
_LOWEST, _HIGHEST = b"", b"\xff"


def encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def summarise(value: Value) -> bytes:
    """The summary of a value that is plain data."""
    parts: list[bytes] = []
    for name, field in value.items():
        if type(field) is str:
            parts += _START, encode(name), _TEXT, _text_rank(field)
        if (number := as_number(field)) is not None:
            parts += _START, encode(name), _NUMBER, _number_rank(number)
    return b"".join(parts)


def ranges(filter: Filter) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Markers that a passing value's summary has, each with the least and greatest bytes that may follow."""
    for name, wanted in filter.items():
        for operator, operand in wanted.items() if isinstance(wanted, Mapping) else [("$eq", wanted)]:
            if type(name) is not str or operator not in ("$eq", "$gt", "$gte", "$lt", "$lte"):
                continue
            if type(operand) is str and (operator == "$eq" or as_number(operand) is None):
                kind, rank = _TEXT, _text_rank(operand)
            elif type(operand) in (int, float, bool) and abs(operand) < 2**64:
                kind, rank = _NUMBER, _number_rank(operand)
            else:
                continue
            least = _LOWEST if operator in ("$lt", "$lte") else rank
            greatest = _HIGHEST if operator in ("$gt", "$gte") else rank
            yield _START + encode(name) + kind, least, greatest


def _text_rank(text: str) -> bytes:
    return encode(text[:WIDTH])[:WIDTH].ljust(WIDTH, b"\0")


def _number_rank(number: Any) -> bytes:
    bits = int.from_bytes(struct.pack(">d", number + 0.0))  # The sum turns -0.0 into 0.0.
    return b"%016x" % (bits ^ (2**64 - 1 if bits >> 63 else 2**63))
