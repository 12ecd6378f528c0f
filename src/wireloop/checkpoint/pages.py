"""The records of one log, fetched as they are needed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import NoReturn

from wireloop.checkpoint.errors import NONSENSE, DamagedJournalError
from wireloop.checkpoint.layout import BACK, CHECKPOINT, TYPE, Record
from wireloop.checkpoint.packing import unpack
from wireloop.checkpoint.storage import LogInfo, Storage
from wireloop.errors import JournalError

_LARGEST_PAGE = 2048
_PAGE_BYTES = 2 << 20
_FEW_RECORDS = 16
_LARGE_RECORD = 16 << 10
WALK_WINDOW = 128
"""How many records a walk through history keeps behind it, and how many states it gets from one replay."""


class _Checked:
    """A context in which a record that is sound as bytes, but makes no sense, is reported as damage."""

    def __init__(self, thread: str) -> None:
        self._thread = thread

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, NONSENSE) and not isinstance(error, JournalError):
            raise damaged(self._thread, f"a record is malformed ({error!r})") from error


def damaged(thread: str, reason: str) -> DamagedJournalError:
    return DamagedJournalError(
        f"The journal of thread {thread!r} is damaged: {reason}. Restore a backup, or delete the thread."
    )


class Pages:
    """A log's records up to the last that `info` names. They are fetched in pages that grow."""

    _head = 0
    _page = 0

    def __init__(
        self, storage: Storage, thread: str, info: LogInfo, rows: dict[int, bytes] | None = None
    ) -> None:
        self.thread = thread
        self.info = info
        self._storage = storage
        self._rows = rows or {}
        self._records: dict[int, Record] = {}

    @property
    def checked(self) -> _Checked:
        return _Checked(self.thread)

    def blame(self, error: Exception) -> NoReturn:
        """Raise one of `NONSENSE` as `checked` would. Unlike a `with`, a `try` is free until it fails."""
        with self.checked:
            raise error

    def _fetch(self, start: int, count: int, forward: bool = False) -> list[tuple[int, bytes]]:
        try:
            rows = self._storage.read(self.info.id, start, count, forward)
        except DamagedJournalError as error:
            raise damaged(self.thread, f"a record near number {start} cannot be read") from error
        self._rows.update(rows)
        return rows

    def find(self, number: int, forward: bool = False) -> Record | None:
        record = self._records.get(number)
        if record is None and 0 < number <= self.info.last:
            row = self._rows.get(number) or self._fetch_page(number, forward)
            if row is not None:
                record = self._records[number] = unpack(row)
        return record

    def _fetch_page(self, number: int, forward: bool) -> bytes | None:
        if not self._page:
            self._page = 8 if self._size() < _LARGE_RECORD else 2
        page = self._fetch(number, self._page, forward)
        if sum(map(len, map(itemgetter(1), page))) < _PAGE_BYTES:
            self._page = min(2 * self._page, _LARGEST_PAGE)
        return self._rows.get(number)

    def record(self, number: int) -> Record:
        record = self._records.get(number) or self.find(number)
        if record is None:
            raise damaged(self.thread, f"record {number} is missing (unless it was pruned during this read)")
        return record

    def prefetch(self, number: int) -> None:
        """See to it that asking for a record later does not block."""
        if number not in self._rows and self._storage.blocking:
            self._fetch(number, 1)

    def watch(self) -> Callable[[], bool]:
        """A test of whether storage has just these records from the head on, as when they were fetched."""
        ending = sorted([row for row in self._rows.items() if self.head() <= row[0] <= self.info.last])
        return self._storage.watch(self.info, ending)

    def light_size(self) -> int | None:
        """The bytes of the records that are held, if those are few."""
        return self._size() if len(self._rows) <= _FEW_RECORDS else None

    def _size(self) -> int:
        return sum(map(len, self._rows.values()))

    def head(self) -> int:
        """The checkpoint that the thread stands at: the newest, or an older one that a run went back to."""
        if not self._head:
            number = self.info.last
            last = self.record(number)
            self._head = number if last[TYPE] == CHECKPOINT else number - last[BACK]
        return self._head

    def checkpoints(self, below: int | None = None) -> Iterator[int]:
        """The numbers of the checkpoints, newest first."""
        rows, records = self._rows, self._records
        number = self.info.last if below is None else below - 1
        while number > 0:
            record = records.get(number) or self.find(number)
            if record is None:  # Pruned; a checkpoint that a child graph needs may lie further back.
                number = next((found for found, _ in self._fetch(number, 1)), 0)
                continue
            if record[TYPE] == CHECKPOINT:
                yield number
            if (passed := number + WALK_WINDOW) in records:  # A walk must not come to hold the whole log.
                del records[passed], rows[passed]
            number -= 1
