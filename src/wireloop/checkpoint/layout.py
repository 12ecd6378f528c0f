"""The layout of a log's records, each a list that starts with its type. `docs/journal-format.md` has more.

A log holds one namespace of one thread. Its records are numbered from 1, and name each other by how far back
the other one is. A checkpoint is followed by the records of its open step.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from time import gmtime, strftime
from typing import Any

from wireloop.checkpoint.changes import EXTEND, MERGE, SET, Patch

Record = list[Any]

CHECKPOINT, RESULT, ERROR, INTERRUPTS, ANSWERS, STOP, AMENDMENT = range(7)

# The fields of a checkpoint. In any other record, BACK leads to the checkpoint whose step it belongs to.
TYPE, BACK, LINE, TIME, STEP, SOURCE, CHANGES, RESULTS = range(8)
NEXT, BARRIERS, FRONTIER, METADATA, SNAPSHOT, AGE, CALL, HOMES = range(8, 16)
# LINE is the number of the checkpoint since which the log has neither branched nor gone back in its steps.
# SNAPSHOT is the whole state, or else the number of the nearest ancestor that has it (0 if none does).
# AGE is the time since the parent. CALL is the number of the checkpoint whose metadata this one shares.
# HOMES is there only beside a snapshot that leaves out large values: how far back each of them is whole.

# The fields of a task's result, whether it is a record's third item or lies within a checkpoint.
TASK, NODE, WRITES, EXTRA, DURATION, ATTEMPTS = range(6)

# Besides a patch, a change may be a pointer to a value that is stored elsewhere.
TAKE = 7
"""`[TAKE, r, w]`: the patch of write `w` of the step's result `r`."""
GATHER = 8
"""`[GATHER]`: the value is extended by, or merged with, each of the step's writes to its key."""
INHERIT = 9
"""`[INHERIT, key, patch]`: what `patch` gives to `key` in the enclosing graph's state."""
STAGED = 10
"""`[STAGED, key]`: the value that the checkpoint which began this step gave to `key`."""

RECORD_COST = 200
"""What it costs to replay a record, beyond its size, counted in bytes."""


def checkpoint_id(time: int, number: int) -> str:
    """Shaped like a UUID. It sorts by time, and says where in its log the checkpoint is."""
    return f"{time.to_bytes(8).hex('-', 2).replace('-', '', 1)}-8000-{number.to_bytes(6).hex()}"


def parse_checkpoint_id(text: str) -> tuple[int, int]:
    """The time and the record number; zeros if `text` is no id of ours."""
    digits = str(text).replace("-", "")
    try:
        time, number = int(digits[:16], 16), int(digits[20:], 16)
        return (time, number) if checkpoint_id(time, number) == text else (0, 0)
    except (ValueError, OverflowError):
        return 0, 0


def iso_time(microseconds: int) -> str:
    return f"{_iso_second(microseconds // 1_000_000)}.{str(microseconds % 1_000_000).zfill(6)}+00:00"


@lru_cache(maxsize=8)
def _iso_second(second: int) -> str:
    return strftime("%Y-%m-%dT%H:%M:%S", gmtime(second))


def add_snapshot(record: Record, trees: dict[str, Any], metadata: Any, homes: dict[str, int]) -> None:
    """Put the whole state in a checkpoint, but for the values of `homes`, which lie that far back."""
    record[METADATA], record[SNAPSHOT] = metadata, trees
    if homes:
        record[SNAPSHOT] = trees | dict.fromkeys(homes)
        record.append(homes)


def outline(result: Record) -> Record:
    """A result without its values: what the trace and the timings need."""
    return [result[TASK], result[NODE], None, None, result[DURATION], result[ATTEMPTS]]


def gathered(old: Any, operands: Sequence[Any]) -> Patch:
    """The patch that adds each of `operands` to `old`."""
    if type(old) is dict:
        return [MERGE, {key: [SET, item] for operand in operands for key, item in operand.items()}, []]
    if type(old) is str:
        return [EXTEND, "".join(operands)]
    items = []
    for operand in operands:
        items += operand if type(operand) is list else [operand]
    return [EXTEND, items]
