"""Turns a scheduler's coroutine into a lazy iterator of chunks, sync or async.

The coroutine runs in *legs*, each ending where it awaits `Outbox.hand_over`, and the next leg
starts only when the reader wants more. A leg runs in the reader's own thread or Task, at no cost,
unless it was announced as `live`; then it runs beside the reader, who gets chunks as they come.
"""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator, Coroutine, Generator
from contextvars import copy_context
from functools import partial
from time import monotonic
from types import coroutine
from typing import Any

from wireloop import workers
from wireloop.errors import RunCancelled
from wireloop.kernel.driver import LEG_ENDED, drive, signal
from wireloop.kernel.run import Run
from wireloop.kernel.waiting import LoopWaiter, ThreadWaiter, Waiter, outlast
from wireloop.lazy import loaded
from wireloop.workers import Outcome

# Chunks that come closer together than this would spend more time in thread switches than in the making.
BURST_SECONDS = 0.0002
NAP_SECONDS = 0.001


def _is_unfinished(steps: Any) -> bool:
    return steps.cr_frame is not None


class Outbox:
    """The chunks that a run has made and its reader has not taken."""

    def __init__(self) -> None:
        self._chunks: deque[Any] = deque()
        self._readers: list[Waiter] = []
        self.is_unread = False
        """The reader has taken a chunk and not come back, and perhaps never will."""
        self._live = False
        self._running = False
        self._end: Outcome | None = None
        self._arrived, self._counted_from = 0, 0.0
        self._nap: float | None = None
        """Set while the reader, in a burst of chunks, comes back by the clock and is not woken for each."""

    def put(self, chunk: Any) -> None:
        """Safe from any thread."""
        self._chunks.append(chunk)
        self._arrived += 1
        if self._readers and self._nap is None:
            self._wake_reader()

    @coroutine
    def hand_over(self, run: Run, live: bool) -> Generator[Any, None, None]:
        """Wait until the reader has taken every chunk and asks for more.

        Say `live` if chunks can be made while a node is still running, before the next hand-over.
        """
        # `is_unread` is set before a chunk is taken, so it is looked at after the chunks.
        goes_on = not self._chunks and live == self._live and not self.is_unread
        if not (goes_on or run.cancelled):
            self._live = live
            yield LEG_ENDED
        if run.cancelled:
            raise RunCancelled

    def iterate(self, steps: Coroutine[Any, Any, Any], run: Run) -> Generator[Any, None, None]:
        """Yield the chunks, then raise the run's error if any. Closing cancels the run and waits for it."""
        chunks = self._chunks

        def leg() -> Any:
            return drive(steps, run)

        # Ctrl-C may come before a worker has been given the leg. Whoever takes this ticket decides.
        ticket: dict[None, bool] = {}

        def leg_beside() -> Any:
            return leg() if ticket.pop(None, False) else LEG_ENDED

        try:
            while self._running or chunks or self._end is None:
                if chunks:
                    self.is_unread = True
                    yield chunks.popleft()
                    self.is_unread = False
                elif self._running:
                    if self._must_wait(reader := ThreadWaiter()):
                        reader.block(self._nap)
                elif self._end is not None or chunks:  # A leg beside this thread has ended just now.
                    continue
                elif self._live:
                    ticket[None] = self._running = True
                    workers.borrow().submit(partial(copy_context().run, leg_beside), self._leg_ended)
                else:
                    try:
                        if drive(steps, run) is not LEG_ENDED:
                            self._end = Outcome()
                    except BaseException as error:
                        self._end = Outcome(error=error)
            self._end.unwrap()
        finally:
            if ticket.pop(None, False):
                self._running = False
            if self._running or _is_unfinished(steps):
                run.cancel()
                while self._running:
                    chunks.clear()
                    if self._must_wait(reader := ThreadWaiter()):
                        reader.block()
            if _is_unfinished(steps):
                Outcome.of(leg)
            self._end = None

    async def aiterate(self, steps: Coroutine[Any, Any, Any], run: Run) -> AsyncGenerator[Any, None]:
        """As `iterate`, for an async reader. Closing also cancels the async nodes that are running."""
        import asyncio

        drive_async = loaded("kernel.loops").drive_async
        chunks, loop = self._chunks, asyncio.get_running_loop()
        beside: asyncio.Task[None] | None = None

        async def leg() -> None:
            try:
                if await drive_async(steps, run) is not LEG_ENDED:
                    self._end = Outcome()
            except BaseException as error:
                self._end = Outcome(error=error)
                if not isinstance(error, Exception):
                    raise
            finally:
                if self._running:
                    self._running = False
                    self._wake_reader()

        try:
            while self._running or chunks or self._end is None:
                if chunks:
                    self.is_unread = True
                    yield chunks.popleft()
                    self.is_unread = False
                elif self._running:
                    if self._must_wait(reader := LoopWaiter(loop)):
                        await reader.wait(self._nap)
                elif self._live:
                    self._running = True
                    beside = loop.create_task(leg())
                    await signal(None)  # A leg that never waits is over after this one turn of the loop.
                else:
                    await leg()
            self._end.unwrap()
        finally:
            cancelled = False
            if self._running or _is_unfinished(steps):
                run.cancel()
                if beside is not None and beside.cancel():
                    cancelled = await outlast(beside)
            if _is_unfinished(steps) and not run.abandoned:
                cancelled |= await outlast(loop.create_task(leg()))
            self._end = None
            if cancelled:
                raise asyncio.CancelledError

    def _wake_reader(self) -> None:
        while self._readers:
            try:
                self._readers.pop().wake()
            except IndexError:  # Another thread has just woken it.
                return

    def _must_wait(self, reader: Waiter) -> bool:
        now = monotonic()
        in_burst = self._arrived * BURST_SECONDS > now - self._counted_from
        self._nap, self._arrived, self._counted_from = NAP_SECONDS if in_burst else None, 0, now
        self._readers[:] = [reader]  # Before the check, so that no wake-up is lost.
        return self._running and not self._chunks

    def _leg_ended(self, outcome: Outcome) -> None:
        if outcome.value is not LEG_ENDED:
            self._end = outcome
        self._running = False
        self._wake_reader()
