"""Finds a small patch between two texts, or two runs of bytes."""

from __future__ import annotations

from math import isqrt
from typing import Any

from wireloop.checkpoint.changes import EXTEND, SET, SPLICE, UNCHANGED, Patch, keep

WORTH_A_PATCH = 48
"""In bytes. Anything smaller is stored whole."""
_WORTH_A_SPLICE = 1024
_REACH = 8
"""A block of text is looked for so many blocks to either side of where it was expected."""


def diff_texts(old: Any, new: Any) -> Patch:
    if len(old) >= WORTH_A_PATCH and new.startswith(old):
        return UNCHANGED if len(new) == len(old) else [EXTEND, new[len(old) :]]
    if _WORTH_A_SPLICE <= len(old) <= 2 * len(new):
        return _by_blocks(old, new)
    return UNCHANGED if old == new else [SET, new]


def _by_blocks(old: Any, new: Any) -> Patch:
    """Keep each block that is in its old place, or has moved about as far as the one before or the end."""
    size = max(64, isqrt(len(new)))
    shifts = [0] if len(old) == len(new) else [len(old) - len(new), 0]
    if type(new) is str:  # Such as a transcript whose beginning is cut off.
        shifts.append(old.find(new[:size]))
    starts = range(0, len(new), size)
    samples = starts[:: len(starts) // 8 or 1]
    misses_left = len(samples) // 2
    for start in samples:
        if _origin(old, new[start : start + size], start, shifts) is None:
            if not misses_left:
                return [SET, new]
            misses_left -= 1
    pieces: list[Patch] = []
    for start in starts:
        block = new[start : start + size]
        found = _origin(old, block, start, shifts)
        if found is None:
            pieces.append([EXTEND, block])
        else:
            keep(pieces, found, found + len(block))
    return [SPLICE, pieces]


def _origin(old: Any, block: Any, start: int, shifts: list[int]) -> int | None:
    for shift in shifts:
        if start + shift >= 0 and old.startswith(block, start + shift):
            shifts.sort(key=shift.__ne__)  # The next block most likely follows this one.
            return start + shift
    if type(old) is not str:  # An array's items stay in their places.
        return None
    expected, reach = start + shifts[0], _REACH * len(block)
    found = old.find(block, max(0, expected - reach), max(0, expected + reach))
    if found < 0:
        return None
    shifts[:] = found - start, *shifts[-3:]
    return found
