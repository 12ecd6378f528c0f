"""Reading one log: its records, and the state at any of its checkpoints."""

from __future__ import annotations

import sys
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

from wireloop.checkpoint.changes import KEEP, SET, Owned, Patch, apply, patched
from wireloop.checkpoint.errors import DamagedJournalError, UnknownCheckpointError
from wireloop.checkpoint.layout import (
    BACK,
    CHANGES,
    CHECKPOINT,
    GATHER,
    HOME,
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
    parse_checkpoint_id,
)
from wireloop.checkpoint.packing import unpack
from wireloop.checkpoint.storage import LogInfo, Storage
from wireloop.errors import JournalError

NONSENSE = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
_LARGEST_PAGE = 2048
_PAGE_BYTES = 2 << 20
_SHORT_TAIL = 8
_STATES_KEPT = 128
"""How many states a walk through history gets from one replay."""


class State:
    """The state at one checkpoint, as plain trees. Once a log has handed it out, it never changes."""

    __slots__ = ("base_size", "cost", "homes", "metadata", "number", "snapshot_due", "time", "trees")

    def __init__(self) -> None:
        self.number = 0
        self.time = 0
        self.trees: dict[str, Any] = {}
        self.metadata: Any = {}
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


class _Checked:
    """A context in which a record that is sound as bytes, but makes no sense, is reported as damage."""

    def __init__(self, thread: str) -> None:
        self._thread = thread

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, NONSENSE) and not isinstance(error, JournalError):
            raise self.damaged(f"a record is malformed ({error!r})") from error

    def damaged(self, reason: str) -> DamagedJournalError:
        return DamagedJournalError(
            f"The journal of thread {self._thread!r} is damaged: {reason}. Restore a backup, or delete the "
            "thread."
        )


class Log:
    """A view of one log as it stood when `info` was read. It fetches records in pages that grow."""

    def __init__(self, storage: Storage, thread: str, info: LogInfo, known: State | None = None) -> None:
        self.thread = thread
        self.info = info
        self.checked = _Checked(thread)
        self._storage = storage
        self._rows: dict[int, bytes] = {}
        self._records: dict[int, Record] = {}
        self._states = {known.number: known} if known else {}
        self._metadata: dict[int, Any] = {}
        self._head = 0
        self._page = 4
        self._enclosing: dict[str, Any] | None = None

    @classmethod
    def standing_at(cls, storage: Storage, thread: str, version: tuple[int, int], known: State) -> Log | None:
        """A thread's root log, opened by one read, if its head is still the checkpoint of `known`."""
        id, prunings = version
        log = cls(storage, thread, LogInfo(id, "", 0, prunings, None), known)
        rows = log._fetch(
            max(1, known.number - 1), _SHORT_TAIL, True
        )  # The one before is usually its parent.
        if not 0 < len(rows) < _SHORT_TAIL:
            return None
        log.info = LogInfo(id, "", rows[-1][0], prunings, None)
        with log.checked:
            return (
                log if log.head() == known.number and log.has_checkpoint(known.time, known.number) else None
            )

    def _fetch_anew(self, start: int, count: int, forward: bool) -> list[tuple[int, bytes]]:
        try:
            return self._storage.read(self.info.id, start, count, forward)
        except DamagedJournalError as error:
            raise self.checked.damaged(f"a record near number {start} cannot be read") from error

    def _fetch(self, start: int, count: int, forward: bool = False) -> list[tuple[int, bytes]]:
        rows = self._fetch_anew(start, count, forward)
        self._rows.update(rows)
        return rows

    def find(self, number: int, forward: bool = False) -> Record | None:
        record = self._records.get(number)
        if record is None and 0 < number <= self.info.last:
            if number not in self._rows:
                page = self._fetch(number, self._page, forward)
                if sum([len(row) for _, row in page]) < _PAGE_BYTES:
                    self._page = min(2 * self._page, _LARGEST_PAGE)
            if number in self._rows:
                record = self._records[number] = unpack(self._rows[number])
        return record

    def record(self, number: int) -> Record:
        record = self._records.get(number) or self.find(number)
        if record is None:
            raise self.checked.damaged(f"record {number} is missing (unless it was pruned during this read)")
        return record

    def still_ends_with(self, number: int) -> bool:
        """Whether storage has just these records from `number` on, as it had when they were fetched."""
        rows = self._fetch_anew(number, self.info.last - number + 2, True)
        return len(rows) == self.info.last - number + 1 and all(map(self._rows.items().__contains__, rows))

    def size(self) -> int:
        """Of the records that are held, in bytes."""
        return sum(map(len, self._rows.values()))

    def head(self) -> int:
        """The checkpoint that the thread stands at: the newest, or an older one that a run went back to."""
        if not self._head:
            last = self.record(self.info.last)
            self._head = self.info.last - (0 if last[TYPE] == CHECKPOINT else last[BACK])
        return self._head

    def has_checkpoint(self, time: int, number: int) -> bool:
        record = self.find(number)
        return record is not None and record[TYPE] == CHECKPOINT and record[TIME] == time

    def locate(self, checkpoint_id: str) -> int:
        time, number = parse_checkpoint_id(checkpoint_id)
        if not self.has_checkpoint(time, number):
            raise unknown_checkpoint(self.thread, self.info.ns, checkpoint_id)
        return number

    def checkpoints(self, below: int | None = None) -> Iterator[int]:
        """The numbers of the checkpoints, newest first."""
        number = self.info.last if below is None else below - 1
        while number > 0:
            record = self.find(number)
            if record is None:  # Pruned; a checkpoint that a child graph needs may lie further back.
                number = next((found for found, _ in self._fetch(number, 1)), 0)
                continue
            if record[TYPE] == CHECKPOINT:
                yield number
            # A walk must not come to hold the whole log.
            self._rows.pop(number + _STATES_KEPT, None)
            self._records.pop(number + _STATES_KEPT, None)
            number -= 1

    def branch(self, end: int | None = None) -> Iterator[int]:
        """The numbers of a checkpoint, by default the head, and of its ancestors."""
        number = end or self.head()
        while True:
            yield number
            if self.record(number)[BACK] <= 0:
                return
            number -= self.record(number)[BACK]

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
        return [
            self.record(number - result)[2] if type(result) is int else result
            for result in self.record(number)[RESULTS]
        ]

    def metadata(self, number: int) -> Any:
        """A checkpoint's metadata, which is its parent's unless it has its own. This replays no state."""
        heirs = []
        while number not in self._metadata:
            record, known = self.record(number), self._states.get(number)
            if known and known.time == record[TIME]:
                self._metadata[number] = known.metadata
            elif record[METADATA] is not None or record[BACK] <= 0:
                self._metadata[number] = record[METADATA] or {}
            else:
                heirs.append(number)
                number -= record[BACK]
        for heir in heirs:
            self._metadata[heir] = self._metadata[number]
        return self._metadata[number]

    def find_step(self, step: int) -> int | None:
        """The newest checkpoint of `step` on the head's branch, found by halving each line of the branch."""
        end = self.head()
        while end:
            start = self.record(end)[LINE]
            if not 0 < start <= end:
                raise ValueError("a checkpoint's line starts after it")
            line = range(start, end + 1)
            found = self._checkpoint_at(start + bisect_right(line, step, key=self._step_at) - 1)
            if found >= start and self.record(found)[STEP] == step:
                return found
            first = self.find(start)
            end = start - first[BACK] if first and first[BACK] > 0 else 0
        return None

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
            self._enclosing = Log(self._storage, self.thread, info).state(number).trees
        return self._enclosing

    def state(self, number: int, walking: bool = False) -> State:
        """The state at a checkpoint. If `walking` backward, the states just before it are kept too."""
        path = []
        start = None
        while True:
            record = self.record(number)
            known = self._states.get(number)
            if known and known.time == record[TIME]:
                start = known
                break
            path.append(number)
            if record[SNAPSHOT] is not None or not record[BACK]:
                break
            if record[BACK] < 0:
                raise ValueError("a checkpoint's parent comes after it")
            number -= record[BACK]
        if start and not path:
            return start
        state = start.copy() if start else State()
        self._states = {}
        owned: Owned = {}
        for remaining, number in zip(range(len(path) - 1, -1, -1), reversed(path), strict=True):
            self._replay(state, number, owned)
            if walking and 0 < remaining < _STATES_KEPT:
                self._states[number] = state.copy()
                owned.clear()
        self._states[state.number] = state
        return state

    def _replay(self, state: State, number: int, owned: Owned) -> None:
        record = self._records[number]
        state.number, state.time = number, record[TIME]
        if record[METADATA] is not None:
            state.metadata = record[METADATA]
        trees, homes = state.trees, state.homes
        if record[SNAPSHOT] is not None:
            for key, patch in record[SNAPSHOT].items():
                homes[key] = number - patch[1] if patch[0] == HOME else number
                trees[key] = self._whole(homes[key], key)
            state.base_size = sum(len(self._rows[home]) for home in {*homes.values()})
            return
        state.cost += len(self._rows[number]) + RECORD_COST
        for result in record[RESULTS]:
            if type(result) is int:
                self.record(number - result)
                state.cost += len(self._rows[number - result]) + RECORD_COST
        for key, change in record[CHANGES].items():
            patch = change if change[0] < TAKE else self._resolve(number, key, change, trees.get(key))
            apply(trees, key, patch, owned)
            if patch[0] == SET:
                homes[key] = number
            elif patch[0] != KEEP:
                homes.pop(key, None)

    def _resolve(self, number: int, key: str, change: Patch, old: Any) -> Patch:
        """The ordinary patch for one of a checkpoint's changes."""
        record = self.record(number)
        parent = number - record[BACK]
        if change[0] == GATHER:
            writes = [write for result in self.results(number) for write in result[WRITES] if write[0] == key]
            return gathered(old, [self.ordinary(patch, parent)[1] for _, patch in writes])
        if change[0] == TAKE:
            result = record[RESULTS][change[1]]
            change = (self.record(number - result)[2] if type(result) is int else result)[WRITES][change[2]][
                1
            ]
        return self.ordinary(change, parent)

    def ordinary(self, stored: Patch, checkpoint: int) -> Patch:
        """`stored`, from the step that follows `checkpoint`, with any pointer in it followed."""
        if stored[0] == INHERIT:
            return [SET, patched(self._enclosing_state()[stored[1]], stored[2])]
        return [SET, self._whole(checkpoint, stored[1])] if stored[0] == STAGED else stored

    def _whole(self, number: int, key: str) -> Any:
        if number not in self._rows:
            self._fetch(number, 1)
        record = self.record(number)
        if record[SNAPSHOT] is not None and record[SNAPSHOT][key][0] == SET:
            return record[SNAPSHOT][key][1]
        operation, tree = self._resolve(number, key, record[CHANGES][key], None)
        if operation != SET:
            raise ValueError("a snapshot points at a value that is not whole")
        return tree


def unknown_checkpoint(thread: str, ns: str, checkpoint_id: str) -> UnknownCheckpointError:
    where = f"Thread {thread!r}" + (f", namespace {ns!r}," if ns else "")
    return UnknownCheckpointError(
        f"{where} has no checkpoint {checkpoint_id!r}. Take an id from its history, or leave checkpoint_id "
        "out for the latest."
    )
