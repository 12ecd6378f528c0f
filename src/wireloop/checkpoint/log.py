"""Reading one log: its branches and steps, and the state at any of its checkpoints."""

from __future__ import annotations

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import neg
from typing import Any

from wireloop.checkpoint.changes import BORROW, DELETE, EXTEND, KEEP, SET, Owned, Patch, apply, value_after
from wireloop.checkpoint.errors import UnknownCheckpointError
from wireloop.checkpoint.layout import (
    BACK,
    CALL,
    CHANGES,
    CHECKPOINT,
    GATHER,
    HOMES,
    INHERIT,
    LINE,
    METADATA,
    RECORD_COST,
    RESULTS,
    SNAPSHOT,
    STAGED,
    STEP,
    TAKE,
    TIME,
    TYPE,
    WRITES,
    Record,
    gathered,
)
from wireloop.checkpoint.packing import unpack
from wireloop.checkpoint.pages import Pages

Content = tuple[dict[str, Any], Any]
"""The trees of a state, and its metadata."""


class State:
    """The state at one checkpoint, as plain trees. Once a log has handed it out, it never changes."""

    __slots__ = ("base_size", "cost", "homes", "metadata", "number", "snapshot_due", "time", "trees")

    def __init__(self, number: int, time: int, trees: dict[str, Any], metadata: Any) -> None:
        self.number = number
        self.time = time
        self.trees = trees
        self.metadata = metadata
        self.homes: dict[str, int] = {}
        """For each key that one checkpoint holds whole, the number of that checkpoint."""
        self.cost = 0
        """Of the replay from the last snapshot to here."""
        self.snapshot_due = 0
        """The cost below which a writer has found a snapshot not worth its space."""
        self.base_size = 0
        """Roughly the bytes that the last snapshot holds or points at."""

    def size(self) -> int:
        """An upper estimate, in bytes."""
        return self.base_size + self.cost

    def copy(self) -> State:
        state = object.__new__(State)
        state.number, state.time, state.metadata = self.number, self.time, self.metadata
        state.cost, state.snapshot_due, state.base_size = self.cost, self.snapshot_due, self.base_size
        state.trees, state.homes = self.trees.copy(), self.homes.copy()
        return state


class Log(Pages):
    """A view of one log as it stood when `info` was read."""

    known: State | None = None
    """A state from which later ones can be replayed."""
    _enclosing: dict[str, Any] | None = None
    _walked: dict[int, Content] = {}
    """At the checkpoints just before the one that a walk through history has reached."""

    def has_checkpoint(self, time: int, number: int) -> bool:
        record = self.find(number)
        return record is not None and record[TYPE] == CHECKPOINT and record[TIME] == time

    def step_records(self, number: int, ending_at: int | None = None) -> list[tuple[int, Record]]:
        """The records of a step that began at a checkpoint: the first such step, or the one `ending_at`."""
        records = []
        at, direction = (ending_at, -1) if ending_at else (number + 1, 1)
        while record := self.find(at, forward=direction > 0):
            if record[TYPE] == CHECKPOINT or at - record[BACK] != number:
                break
            records.append((at, record))
            at += direction
        return records[::direction]

    def results(self, number: int) -> list[Record]:
        """The results that a checkpoint committed, in write order."""
        record = self.record(number)
        if record[BACK] == 1:  # None has a record of its own.
            return record[RESULTS]  # type: ignore[no-any-return]
        return [self._result(number, result) for result in record[RESULTS]]

    def _result(self, checkpoint: int, held: Any) -> Record:
        """A result, from what a checkpoint holds: either it or the distance to it."""
        result: Record = self.record(checkpoint - held)[2] if type(held) is int else held
        return result

    def metadata(self, number: int) -> Any:
        """A checkpoint's metadata. This replays no state, unless the log has been pruned."""
        record = self.record(number)
        if record[METADATA] is not None:
            return record[METADATA]
        holder = self.find(record[CALL])
        return self.state(number).metadata if holder is None else holder[METADATA]

    def find_step(self, step: int) -> int | None:
        """The newest checkpoint of `step` on the head's branch, found by halving each line of the branch."""
        end = self.head()
        while end:
            start, found = self._halve(end, step)
            if found >= start and self.record(found)[STEP] == step:
                return found
            first = self.find(start)
            end = start - first[BACK] if first and first[BACK] > 0 else 0
        return None

    def checkpoints_of(self, step: int) -> Iterator[int]:
        """Those of `step` on all branches, newest first, in a log that has not been pruned."""
        end = next(self.checkpoints(), 0)
        while end:
            start, found = self._halve(end, step)
            for number in self.checkpoints(found + 1) if found >= start else ():
                if number < start or self.record(number)[STEP] != step:
                    break
                yield number
            end = next(self.checkpoints(start), 0)

    def _halve(self, end: int, step: int) -> tuple[int, int]:
        """The start of the line that leads to `end`, and its last checkpoint up to `step`, if any."""
        record = self.record(end)
        start = record[LINE]
        if not 0 < start <= end:
            raise ValueError("a checkpoint's line starts after it")
        # Most steps take one record, and then the first look is the right one.
        guess = min(end, end - record[STEP] + step)
        if guess >= start:
            self._fetch_span(max(guess - 1, 1), guess + 1)
            if self._step_at(guess) == step and (guess == end or self._step_at(guess + 1) > step):
                return start, self._checkpoint_at(guess)
        line = range(start, end + 1)
        return start, self._checkpoint_at(start + bisect_right(line, step, key=self._step_at) - 1)

    def _checkpoint_at(self, number: int) -> int:
        """The checkpoint that a record is or belongs to; 0 if it has been pruned."""
        if number not in self._rows and number > 0:
            self._fetch(number, 1)
        record = self.find(number) if number in self._rows else None
        return 0 if record is None else number if record[TYPE] == CHECKPOINT else number - record[BACK]

    def _step_at(self, number: int) -> int:
        found = self._checkpoint_at(number)
        return self.record(found)[STEP] if found else -sys.maxsize

    def _enclosing_state(self) -> dict[str, Any]:
        """The state of the graph that called this one, at the time of the call."""
        if self._enclosing is None:
            ns, number = self.info.anchor or ("", 0)
            (info,) = self._storage.logs(self.thread, ns)
            self._enclosing = Log(self._storage, self.thread, info, {}).state(number).trees
        return self._enclosing

    def walk_to(self, number: int, window: int) -> Content:
        """The trees and the metadata at a checkpoint, for one who will ask for `window` from there back."""
        if number in self._walked:
            return self._walked[number]
        record = self.record(number)
        if type(record[SNAPSHOT]) is dict and len(record) == HOMES:
            return record[SNAPSHOT], record[METADATA]
        self._walked = {}
        state = self.state(number, window)
        return state.trees, state.metadata

    def state(self, number: int, window: int = 0) -> State:
        """The state at a checkpoint. The `window` before it that its replay passes are kept for `walk_to`."""
        known, rows, records = self.known, self._rows, self._records
        known_number = known.number if known and known.number <= number else 0
        path: list[int] = []
        record = self.record(number)
        while True:
            if number == known_number and known and known.time == record[TIME]:
                state = known.copy() if path else known
                break
            if type(record[SNAPSHOT]) is dict:
                state = self._restored(number, record, bool(path))
                break
            if not path:
                self._fetch_span(max(record[SNAPSHOT], record[LINE], known_number), number)
            path.append(number)
            if (back := record[BACK]) <= 0:
                if back:
                    raise ValueError("a checkpoint's parent comes after it")
                state = State(0, 0, {}, {})
                break
            number -= back
            if number in rows and number not in records:  # As `record` would, in a third less time.
                record = records[number] = unpack(rows[number])
            else:
                record = self.record(number)
        if path:
            self._replay(state, path, window)
        self.known = state
        return state

    def _restored(self, number: int, record: Record, is_to_change: bool) -> State:
        trees = record[SNAPSHOT].copy() if is_to_change or len(record) > HOMES else record[SNAPSHOT]
        state = State(number, record[TIME], trees, record[METADATA] or {})
        homes = state.homes = dict.fromkeys(trees, number)
        state.base_size = len(self._rows[number])
        if len(record) > HOMES:
            for key, back in record[HOMES].items():
                home = homes[key] = number - back
                trees[key] = self._whole(home, key)
            state.base_size = sum([len(self._rows[holder]) for holder in {number, *homes.values()}])
        return state

    def _replay(self, state: State, path: list[int], window: int) -> None:
        """Bring `state` through the checkpoints of `path`, which has the newest first."""
        rows, records, trees, homes = self._rows, self._records, state.trees, state.homes
        owned: Owned = {}
        walked, kept_from = self._walked, path[:window][-1] if window else sys.maxsize
        parent, metadata, size = state.number, state.metadata, 0
        for number in reversed(path):
            if number >= kept_from:
                walked[parent] = trees.copy(), metadata
                owned.clear()
            parent, record = number, records[number]
            size += len(rows[number])
            if record[METADATA] is not None:
                metadata = record[METADATA]
            if record[BACK] != 1:
                size += self._cost_of_results(number)
            for key, patch in record[CHANGES].items():
                if patch[0] >= TAKE:
                    patch = self._resolve(number, key, patch, trees.get(key))
                if (operation := patch[0]) == SET:
                    trees[key], homes[key] = patch[1], number
                    if key in owned:
                        del owned[key]
                elif operation == EXTEND and key in owned and type(patch[1]) is list:  # As in a chat.
                    trees[key] += patch[1]
                elif operation == BORROW and self._is_deleted_next(key, number, kept_from, path):
                    continue  # Such as input with the whole conversation, which would be copied at each turn.
                elif operation != KEEP:
                    apply(trees, key, patch, owned)
                    if key in homes:
                        del homes[key]
        state.number, state.time, state.metadata = number, record[TIME], metadata
        state.cost += size + RECORD_COST * len(path)

    def _is_deleted_next(self, key: str, number: int, kept_from: int, path: list[int]) -> bool:
        """Whether the next checkpoint of `path` deletes `key`, so that no state that is kept has it."""
        child = path[bisect_left(path, -number, key=neg) - 1]
        return number < child < kept_from and self._records[child][CHANGES].get(key) == [DELETE]

    def _cost_of_results(self, number: int) -> int:
        """Of those that have records of their own."""
        cost = 0
        for result in self._records[number][RESULTS]:
            if type(result) is int:
                self.record(number - result)
                cost += len(self._rows[number - result]) + RECORD_COST
        return cost

    def _resolve(self, number: int, key: str, change: Patch, old: Any) -> Patch:
        """The ordinary patch for one of a checkpoint's changes."""
        record = self._records[number]
        parent = number - record[BACK]
        if change[0] == GATHER:
            operands = []
            for result in record[RESULTS]:
                for name, patch in (self._result(number, result) if type(result) is int else result)[WRITES]:
                    if name == key:
                        operands.append((patch if patch[0] == SET else self.ordinary(patch, parent))[1])
            if len(operands) == 1 and type(old) is list and type(operands[0]) is list:
                return [EXTEND, operands[0]]
            return gathered(old, operands)
        if change[0] == TAKE:
            change = self._result(number, record[RESULTS][change[1]])[WRITES][change[2]][1]
        return self.ordinary(change, parent)

    def ordinary(self, stored: Patch, checkpoint: int) -> Patch:
        """`stored`, from the step that follows `checkpoint`, with any pointer in it followed."""
        if stored[0] == INHERIT:
            return [SET, value_after(self._enclosing_state(), stored[1], stored[2])]
        return [SET, self._whole(checkpoint, stored[1])] if stored[0] == STAGED else stored

    def _whole(self, number: int, key: str) -> Any:
        if number not in self._rows:
            self._fetch(number, 1)
        record = self.record(number)
        if type(record[SNAPSHOT]) is dict and not (len(record) > HOMES and key in record[HOMES]):
            return record[SNAPSHOT][key]
        change = record[CHANGES][key]
        operation, tree = change if change[0] == SET else self._resolve(number, key, change, None)
        if operation != SET:
            raise ValueError("a snapshot points at a value that is not whole")
        return tree


def unknown_checkpoint(thread: str, ns: str, checkpoint_id: str) -> UnknownCheckpointError:
    where = f"Thread {thread!r}" + (f", namespace {ns!r}," if ns else "")
    return UnknownCheckpointError(
        f"{where} has no checkpoint {checkpoint_id!r}. Take an id from its history, or leave checkpoint_id "
        "out for the latest."
    )
