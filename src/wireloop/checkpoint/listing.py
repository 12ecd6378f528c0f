"""The checkpoints of many logs as one list, newest first."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import TYPE_CHECKING

from wireloop.checkpoint.layout import TIME

if TYPE_CHECKING:
    from wireloop.checkpoint.storage import ThreadRow
    from wireloop.checkpoint.view import Checkpoint

_MAY_NOT_HAVE_ENDED = ("crashed", "paused")
"""A thread gets these too when another takes it over, which leaves its listed time as it was."""


def with_latest_times(rows: Iterable[ThreadRow]) -> list[tuple[float, str]]:
    """Each thread after a time that none of its checkpoints is later than, the latest first."""
    timed = [
        (inf if row.owner or row.status in _MAY_NOT_HAVE_ENDED else row.updated, row.name) for row in rows
    ]
    return sorted(timed, reverse=True)


def merged(
    threads: Iterable[tuple[float, str]], histories_of: Callable[[str], Iterable[Iterator[Checkpoint]]]
) -> Iterator[Checkpoint]:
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

    for latest, thread in threads:
        yield from later_than(latest)
        for history in histories_of(thread):
            add_next(history)
    yield from later_than(-inf)
