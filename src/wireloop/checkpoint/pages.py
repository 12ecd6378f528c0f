"""The records of one log, fetched as they are needed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import NoReturn

from wireloop.checkpoint.errors import NONSENSE, DamagedJournalError
from wireloop.checkpoint.layout import BACK, CHECKPOINT, TYPE, Record
from wireloop.checkpoint.packing import unpack
from wireloop.checkpoint.storage import LogInfo, Storage
from wireloop.errors import JournalError

_LARGEST_PAGE = 2048
_PAGE_BYTES = 1 << 20
_FEW_RECORDS = 16
_LARGE_RECORD = 16 << 10
WALK_WINDOW = 128
"""How many states a walk through history gets from one replay."""

Rows = list[tuple[int, bytes]]


class _Checked:
    """A context in which a record that is sound as bytes, but makes no sense, is reported as damage."""

    def __init__(self, thread: str) -> None:
        self._thread = thread

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, NONSENSE) and not isinstance(error, JournalError):
            raise damaged(self._thread, f"a record is malformed ({error!r})") from error


def blame(thread: str, error: Exception) -> NoReturn:
    """Raise one of `NONSENSE` as `Pages.checked` would. Unlike a `with`, a `try` is free until it fails."""
    with _Checked(thread):
        raise error


def damaged(thread: str, reason: str) -> DamagedJournalError:
    return DamagedJournalError(
        f"The journal of thread {thread!r} is damaged: {reason}. Restore a backup, or delete the thread."
    )


class Pages:
    """A log's records up to the last that `info` names. They are fetched in pages that grow."""

    _head = 0
    _page = 0

    def __init__(self, storage: Storage, thread: str, info: LogInfo, rows: dict[int, bytes]) -> None:
        """`rows` are those at hand. They may be all, lent by a storage that has them in memory."""
        self.thread = thread
        self.info = info
        self._storage = storage
        self._rows = rows
        self._records: dict[int, Record] = {}

    @property
    def checked(self) -> _Checked:
        return _Checked(self.thread)

    def blame(self, error: Exception) -> NoReturn:
        blame(self.thread, error)

    def _fetch(self, start: int, count: int, forward: bool = False) -> Rows:
        return self._bring(self._storage.read, start, count, forward)

    def _bring(self, read: Callable[..., Rows], start: int, count: int, how: object) -> Rows:
        try:
            rows = read(self.info.id, start, count, how)
        except DamagedJournalError as error:
            raise damaged(self.thread, f"a record near number {start} cannot be read") from error
        self._rows.update(rows)
        return rows

    def _fetch_span(self, first: int, last: int) -> None:
        """Bring the records from `first` to `last` in one read, but for those at hand at its upper end."""
        rows, last = self._rows, min(last, self.info.last)
        if first not in rows:
            while last in rows:
                last -= 1
            if 0 < first <= last:
                self._fetch(last, last - first + 1)

    def find(self, number: int, forward: bool = False) -> Record | None:
        if number in self._records:
            return self._records[number]
        if 0 < number <= self.info.last and (number in self._rows or self._fetch_page(number, forward)):
            record: Record = unpack(self._rows[number])
            self._records[number] = record
            return record
        return None

    def _fetch_page(self, number: int, forward: bool) -> bool:
        """Whether there is a record of that number."""
        if not self._page:
            self._page = 8 if len(self._rows.get(self.info.last, b"")) < _LARGE_RECORD else 2
        count, rows, step = self._page, self._rows, 1 if forward else -1
        # One who reads against the pages' direction would get the same records again and again.
        for at_hand in filter(rows.__contains__, range(number, number + step * count, step)):
            if at_hand + step in rows:  # A lone one, as a search leaves, is not worth another query.
                count = abs(at_hand - number)
                break
        page = self._fetch(number, count, forward)
        if sum(map(len, map(itemgetter(1), page))) < _PAGE_BYTES:
            self._page = min(4 * self._page, _LARGEST_PAGE)
        return number in self._rows

    def record(self, number: int) -> Record:
        if number in self._records:
            return self._records[number]
        record = self.find(number)
        if record is None:
            raise damaged(self.thread, f"record {number} is missing (unless it was pruned during this read)")
        return record

    def watch(self) -> tuple[Callable[[], bool], int] | None:
        """If few records were read: a test of whether the log still ends as it did, and their size."""
        if len(self._records) > _FEW_RECORDS:
            return None
        rows = self._rows = {number: self._rows[number] for number in sorted(self._records)}
        ending = [row for row in rows.items() if row[0] >= self.head()]
        return self._storage.watch(self.info, ending), sum(map(len, rows.values()))

    def head(self) -> int:
        """The checkpoint that the thread stands at: the newest, or an older one that a run went back to."""
        if not self._head:
            number = self.info.last
            last = self.find(number) or self.record(number)
            self._head = number if last[TYPE] == CHECKPOINT else number - last[BACK]
        return self._head

    def checkpoints(self, below: int | None = None) -> Iterator[int]:
        """The numbers of the checkpoints, newest first."""
        number = kept = self.info.last if below is None else below - 1
        while number > 0:
            record = self.find(number)
            if record is None:  # Pruned; a checkpoint that a child graph needs may lie further back.
                number = next((found for found, _ in self._fetch(number, 1)), 0)
                continue
            if record[TYPE] == CHECKPOINT:
                yield number
                if kept - number >= _FEW_RECORDS:
                    kept = self._drop_after(number, kept)
            number -= 1

    def branch(self, end: int | None = None) -> Iterator[int]:
        """The numbers of a checkpoint, by default the head, and of its ancestors."""
        number = kept = end or self.head()
        while True:
            back = self.record(number)[BACK]
            yield number
            if back <= 0:
                return
            if kept - number >= _FEW_RECORDS:
                kept = self._drop_after(number, kept)
            number -= back

    def containing(self, needles: Sequence[bytes], below: int) -> Iterator[int]:
        """The numbers of the records that have one of `needles`, newest first. Storage does the looking."""
        count = 8
        while below > 1:
            hits = [number for number, _ in self._bring(self._storage.search, below - 1, count, needles)]
            yield from hits
            below, count = hits[-1] if len(hits) == count else 0, min(4 * count, WALK_WINDOW)

    def _drop_after(self, number: int, last: int) -> int:
        """Let go of what a walk has passed, or it would come to hold the whole log. Returns `number`."""
        records, fetched = self._records, {} if self._storage.lends_rows else self._rows
        for passed in range(number + 1, last + 1):
            if passed in records:
                del records[passed]
                if passed in fetched:
                    del fetched[passed]
        return number
