"""Finding the checkpoints whose metadata matches a filter, without reading the others."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

from wireloop.checkpoint.codec import thaw, to_json
from wireloop.checkpoint.layout import CALL, CHECKPOINT, SOURCE, STEP, TYPE
from wireloop.checkpoint.log import Log
from wireloop.checkpoint.packing import pack

Filter = Mapping[str, Any]

_OWN_FIELDS = {"source": SOURCE, "step": STEP}
_LONG_CALL = 64
"""To skip a call of this many records is quicker than to have storage search them."""


def selected(log: Log, below: int, filter: Filter, plain: bool) -> Iterator[int]:
    """The checkpoints under `below` that have all of `filter`, newest first."""
    own = [(field, filter[key]) for key, field in _OWN_FIELDS.items() if key in filter]
    callers = {key: wanted for key, wanted in filter.items() if key not in _OWN_FIELDS}
    if type(filter.get("step")) is int and not log.info.prunings:
        numbers = log.checkpoints_of(filter["step"])
    elif callers:
        numbers, callers = _of_matching_calls(log, below, callers, plain), {}
    elif type(filter.get("source")) is str:
        numbers = log.containing([pack(filter["source"])], below)
    else:
        numbers = log.checkpoints(below)
    for number in numbers:
        record = log.record(number)
        if number < below and record[TYPE] == CHECKPOINT:
            for field, wanted in own:
                if record[field] != wanted:
                    break
            else:
                if not callers or _has(log.metadata(number), callers, plain):
                    yield number


def _of_matching_calls(log: Log, below: int, filter: Filter, plain: bool) -> Iterator[int]:
    """The caller's metadata belongs to a call, whose checkpoints lie together, so each is judged once."""
    needles, hits, hit = _needles(filter), None, below
    while last := next(log.checkpoints(below), 0):
        below = min(log.record(last)[CALL], last)
        if needles and last - below < _LONG_CALL:
            hits = hits or log.containing(needles, last + 1)
            while hit > last:
                hit = next(hits, 0)
            if hit < below:
                below = hit and _end_of_call(log, hit, below)
                continue
        if _has(log.metadata(last), filter, plain):
            yield from takewhile(below.__le__, log.checkpoints(last + 1))


def _end_of_call(log: Log, number: int, below: int) -> int:
    """The number just past the call that a record belongs to."""
    for later in range(number + 1, below):
        record = log.find(later, forward=True)
        if record is None or (record[TYPE] == CHECKPOINT and record[CALL] > number):
            return later
    return below


def _needles(filter: Filter) -> list[bytes]:
    """Bytes of which metadata that matches must have one, since a call keeps only its plain scalars."""
    for key, wanted in filter.items():
        if type(key) is str and type(wanted) is str:
            return [pack(key) + pack(wanted)]
        if type(key) is str and type(wanted) is int and 1 < wanted < 2**53:  # 0 and 1 also equal booleans.
            return [pack(key) + pack(number) for number in (wanted, float(wanted))]
    return []


def _has(tree: Any, filter: Filter, plain: bool) -> bool:
    metadata = to_json(tree) if plain else thaw(tree, "metadata")
    return all(metadata.get(key) == wanted for key, wanted in filter.items())
