"""A coroutine's stays on worker threads, and the queue for them while its database is crowded.

Nobody knows beforehand whether a trip will only write to the journal or go on to a node that blocks, so trips
have no fixed limit. But while many of them wait for the database, one more thread would only wait too.
"""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from threading import Lock, local
from typing import Any
from weakref import WeakKeyDictionary

from wireloop import workers
from wireloop.kernel.crew import CROWD
from wireloop.kernel.monitor import TICK_SECONDS
from wireloop.kernel.waiting import settle
from wireloop.workers import Outcome

_of_this_thread = local()


class Trip:
    """Unlike a future, it outlives the waiter's cancellation."""

    outcome: Outcome | None = None
    has_begun = False

    def __init__(self, loop: asyncio.AbstractEventLoop, job: Callable[[], Any]) -> None:
        self.back: asyncio.Future[None] = loop.create_future()
        self.job = job

    def begin(self) -> Any:
        self.has_begun = True
        return self.job()

    def end(self, outcome: Outcome) -> None:
        self.outcome = outcome
        settle(self.back)

    async def ends_within(self, seconds: float | None) -> bool:
        self.back = asyncio.get_running_loop().create_future()
        if self.outcome is None:
            await asyncio.wait([self.back], timeout=seconds)
        return self.outcome is not None


class Departures:
    """The trips of one event loop's runs on one saver. Only that loop calls the public methods."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._waiting: OrderedDict[Trip, None] = OrderedDict()
        self._threads: dict[Trip, int | None] = {}
        self._lock = Lock()
        """Guards those two."""
        self._room = CROWD
        """How many may go now. One that has just gone counts as being at the database."""
        self._alarm: asyncio.TimerHandle | None = None

    def add(self, trip: Trip) -> None:
        with self._lock:
            self._waiting[trip] = None
        self._send_some()

    def withdraw(self, trip: Trip) -> bool:
        """Whether it still waited."""
        with self._lock:
            return self._waiting.pop(trip, True) is None

    def hurry(self, trip: Trip) -> None:
        """Send it now, if it still waits."""
        if self.withdraw(trip):
            self._send(trip)

    def remove(self, trip: Trip) -> None:
        with self._lock:
            self._waiting.pop(trip, None)
            if self._threads.pop(trip, None) is None:
                return
        self._room = min(self._room + 1, CROWD)
        self._send_some()

    def _send(self, trip: Trip) -> None:
        try:
            worker = workers.borrow()
        except RuntimeError as error:  # The system has no thread to spare.
            return trip.end(Outcome(error=error))
        with self._lock:
            self._threads[trip] = worker.ident
        worker.submit(partial(self._carry, trip), lambda last: Trip.end(*last.unwrap()))

    def _carry(self, trip: Trip) -> tuple[Trip, Outcome]:
        """Make `trip`, then those that wait, sparing each a thread hop. Returns the last, not yet ended."""
        while True:
            outcome = Outcome.of(trip.begin)
            with self._lock:
                if not (
                    self._waiting and self._room >= 0 and trip in self._threads and self.loop.is_running()
                ):
                    return trip, outcome
                following = self._waiting.popitem(False)[0]
                self._threads[following] = self._threads.pop(trip)
            trip.end(outcome)
            trip = following

    def _room_at_database(self) -> int:
        with self._lock:
            threads = self._threads.copy()
        if workers.overdue and not workers.overdue.isdisjoint(threads.values()):
            return CROWD  # Or each crowd would wait for the one before it to give up.
        at_database = workers.at_database
        # On a busy machine a thread may take many ticks to start, and more threads would only slow it.
        return CROWD - sum(thread in at_database or not trip.has_begun for trip, thread in threads.items())

    def _send_some(self) -> None:
        while self._room > 0:
            with self._lock:
                if not self._waiting:
                    return
                trip = self._waiting.popitem(False)[0]
            self._room -= 1
            self._send(trip)
        if self._waiting and self._alarm is None:  # Nothing tells of a trip that goes on to a node.
            self._alarm = self.loop.call_later(TICK_SECONDS, self._look_again)

    def _look_again(self) -> None:
        self._alarm, self._room = None, self._room_at_database()
        self._send_some()


def departures_to(saver: Any, loop: asyncio.AbstractEventLoop) -> Departures:
    try:
        by_saver: WeakKeyDictionary[Any, Departures] = _of_this_thread.by_saver
    except AttributeError:
        by_saver = _of_this_thread.by_saver = WeakKeyDictionary()
    if (departures := by_saver.get(saver)) is None or departures.loop is not loop:
        departures = by_saver[saver] = Departures(loop)
    return departures
