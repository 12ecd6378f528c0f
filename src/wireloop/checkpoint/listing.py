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

_MAY_NOT_HAVE_ENDED = ("crashed", "paused")
"""A thread gets these too when another takes it over, which leaves its listed time as it was."""


def of_all_threads(storage: Storage, histories_of: Callable[..., Histories]) -> Iterator[Checkpoint]:
    """`histories_of` takes a thread, and perhaps an id that its checkpoints must come before."""

    def as_listed(row: ThreadRow) -> Histories:
        begun = [(first, history) for history in histories_of(row.name) if (first := next(history, None))]
        latest = _latest_time(row)
        if any(first.record[TIME] > latest for first, _ in begun) and storage.thread(row.name) != row:
            # It has been written since the list began, and the place for that has been passed.
            return histories_of(row.name, checkpoint_id(row.updated + 1, 1))
        return [chain([first], history) for first, history in begun]

    rows = sorted(storage.threads(), key=_latest_time, reverse=True)
    return _merged((_latest_time(row), partial(as_listed, row)) for row in rows)


def of_one_thread(histories: Histories) -> Iterator[Checkpoint]:
    return histories[0] if len(histories) == 1 else _merged([(inf, lambda: histories)])


def _latest_time(row: ThreadRow) -> float:
    """One that none of the thread's checkpoints is later than."""
    return inf if row.owner or row.status in _MAY_NOT_HAVE_ENDED else row.updated


def _merged(threads: Iterable[tuple[float, Callable[[], Histories]]]) -> Iterator[Checkpoint]:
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
