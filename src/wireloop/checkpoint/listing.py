"""The checkpoints of many logs as one list, newest first."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from heapq import heappop, heappush
from itertools import chain, count
from math import inf
from typing import TYPE_CHECKING

from wireloop.checkpoint.layout import TIME, checkpoint_id

if TYPE_CHECKING:
    from wireloop.checkpoint.storage import Storage, ThreadRow
    from wireloop.checkpoint.view import Checkpoint

    Histories = Sequence[Iterator[Checkpoint]]
    _Thread = tuple[float, Callable[[], Histories]]

_FIRST_LOOK = 32
_MAY_NOT_HAVE_ENDED = ("crashed", "paused")
"""A thread gets these too when another takes it over, which leaves its listed time as it was."""


def of_all_threads(storage: Storage, histories_of: Callable[..., Histories]) -> Iterator[Checkpoint]:
    """`histories_of` takes a thread, and perhaps an id that its checkpoints must come before."""

    def as_listed(row: ThreadRow) -> Histories:
        begun = [(first, history) for history in histories_of(row.name) if (first := next(history, None))]
        limit = _latest_time(row)
        if any(first.record[TIME] > limit for first, _ in begun) and storage.thread(row.name) != row:
            # It has been written since the list began, and the place for that has been passed.
            return histories_of(row.name, checkpoint_id(row.updated + 1, 1))
        return [chain([first], history) for first, history in begun]

    def in_order(rows: Iterable[ThreadRow]) -> Iterator[_Thread]:
        for row in sorted(rows, key=_latest_time, reverse=True):
            yield _latest_time(row), partial(as_listed, row)

    def others() -> Iterator[_Thread]:
        yield time, list  # Only a reader who gets this far pays for the whole list of threads.
        seen = {row.name for row in latest}
        yield from in_order(_as_at(time, row) for row in storage.threads() if row.name not in seen)

    latest, time = storage.latest_threads(_FIRST_LOOK, _MAY_NOT_HAVE_ENDED)
    return _merged(chain(in_order(latest), others() if time else ()))


def of_one_thread(histories: Histories) -> Iterator[Checkpoint]:
    return histories[0] if len(histories) == 1 else _merged([(inf, lambda: histories)])


def _latest_time(row: ThreadRow) -> float:
    """One that none of the thread's checkpoints is later than."""
    return inf if row.owner or row.status in _MAY_NOT_HAVE_ENDED else row.updated


def _as_at(time: int, row: ThreadRow) -> ThreadRow:
    """A thread that had ended by `time` when the list began, without what has happened to it since."""
    return row._replace(owner=None, status="", updated=time) if _latest_time(row) > time else row


def _merged(threads: Iterable[_Thread]) -> Iterator[Checkpoint]:
    """A thread is not read until the list has come down to its time."""
    heap: list[tuple[int, int, int, Checkpoint, Iterator[Checkpoint]]] = []
    arrivals = count()

    def add_next(history: Iterator[Checkpoint]) -> None:
        if (found := next(history, None)) is not None:
            heappush(heap, (-found.record[TIME], -found.number, next(arrivals), found, history))

    def later_than(time: float) -> Iterator[Checkpoint]:
        while heap and -heap[0][0] > time:
            *_, found, history = heappop(heap)
            yield found
            add_next(history)

    for latest, histories in threads:
        yield from later_than(latest)
        for history in histories():
            add_next(history)
    yield from later_than(-inf)
