"""The one way to overlap tasks.

Items wait in a queue, and *lanes* take them from it: the caller itself, worker threads, or asyncio
Tasks. Lanes are added only when the ones at work are held up, so trivial siblings cost no thread
and blocking ones still all run at once.
"""

from __future__ import annotations

import sys
from _thread import allocate_lock
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from wireloop import workers
from wireloop.errors import RunCancelled
from wireloop.forking import after_fork
from wireloop.kernel import monitor
from wireloop.kernel.crew import Crew
from wireloop.kernel.ctrl_c import ctrl_c_deferred
from wireloop.kernel.driver import drive, running_loop
from wireloop.kernel.waiting import outlast
from wireloop.lazy import loaded

if TYPE_CHECKING:
    import asyncio

    from wireloop.kernel.run import Run

Item = TypeVar("Item")
Begun = tuple[Item, Awaitable[object]]
"""An item, and what its work has left to await."""

MAX_THREADS = 1024
"""How many sync tasks of one fan-out run at once when `max_concurrency` does not say."""

_counting = allocate_lock()
"""Guards the lanes and failures of every fan-out, so that a quick one need not make a lock."""


def _new_lock() -> None:
    global _counting
    _counting = allocate_lock()


after_fork(_new_lock)


class Overlap(Generic[Item]):
    """Runs `work(item)` for many items at once, at most `limit` at a time.

    Use `run_all` for a known set; or `start` items as they become ready, and then `join`. After
    `work` raises, items that the limit had held back do not start, and under an async caller the
    async ones are cancelled. Of several errors, that of the earliest item is raised. `work` may
    return None in place of an awaitable, having done all at once.
    """

    __slots__ = (
        "_caller_works",
        "_context",
        "_crew",
        "_failures",
        "_items",
        "_tasks",
        "_threads",
        "lanes",
        "limit",
        "run",
        "waiting",
        "work",
    )

    def __init__(
        self, run: Run, work: Callable[[Item], Awaitable[object] | None], limit: int | None = None
    ) -> None:
        self.run, self.work, self.limit = run, work, limit
        self.waiting: deque[Item] = deque()
        self.lanes = 0
        """The lanes other than the caller's own."""
        self._context = copy_context()
        self._failures: Sequence[tuple[Item, BaseException]] = ()
        self._items: Sequence[Item] = ()
        self._tasks: set[asyncio.Task[None]] | None = None
        self._threads: asyncio.Semaphore | None = None
        self._crew: Crew | None = None
        self._caller_works = False

    async def run_all(self, items: Sequence[Item], *, on_loop: bool = False, inline: bool = True) -> None:
        """Do every item. Say `on_loop` if any awaits the user's code. If `inline`, this thread works too."""
        run = self.run
        self._items = items
        if on_loop:
            await run.on_loop()
            if self.limit is None and len(items) > MAX_THREADS:
                from asyncio import Semaphore

                self._threads = Semaphore(MAX_THREADS)
            self.waiting.extend(items)
            self._add_lanes(1, on_loop=True)
            # This runs once the first lane has had to wait, if any items are left by then.
            run.event_loop().call_soon(self._add_lanes, len(items), True)
            return await self.join()
        if run.loop is not None:
            await run.off_loop()
        if (rest := self.begin_all(items, inline)) is not None:
            await rest

    def begin_all(self, items: Sequence[Item], inline: bool = True) -> Awaitable[None] | None:
        """`run_all`, off the loop, as far as it goes without awaiting. Returns the rest, if there is any."""
        self._items = items
        self.waiting.extend(items)
        self._caller_works = inline and running_loop() is None
        if self.limit != 1:
            monitor.watch(self)
        try:
            begun = self._work_until_awaiting() if self._caller_works else None
        except BaseException as error:
            return self._finish_all(None, error)
        if begun or self.waiting or self.lanes or self._failures:
            return self._finish_all(begun)
        monitor.unwatch(self)
        return None

    async def _finish_all(self, begun: Begun[Item] | None, ending: BaseException | None = None) -> None:
        try:
            if ending is not None:
                raise ending
            if self._caller_works:
                await self._drain(begun)
            else:
                with ctrl_c_deferred():
                    self._add_lanes(1)
                await self.run.wait(lambda: not self.waiting)
        except BaseException:
            await self._abort()
            raise
        finally:
            monitor.unwatch(self)
        if self.lanes or self._failures:
            await self.join()

    def start(self, item: Item, *, on_loop: bool = False) -> None:
        """Begin `item` now, or when the limit allows. Safe from any thread, and from `work`."""
        with ctrl_c_deferred():  # A lane that is counted but never begun would be waited for for ever.
            self.waiting.append(item)
            self._add_lanes(1, on_loop)

    def set_limit(self, limit: int | None, *, on_loop: bool = False) -> None:
        """Change the limit by one. Lanes that are at work go on."""
        self.limit = limit
        with ctrl_c_deferred():
            self._add_lanes(1, on_loop)

    async def join(self) -> None:
        """Wait until no item is left or running, then raise the first failure."""
        try:
            if self._tasks is not None and self.run.is_async:
                await self.run.wait(lambda: not self.lanes or self._failures)
                if self.lanes:
                    await self._let_siblings_begin()
                    self.cancel()
            await self.run.wait(lambda: not self.lanes)
        except BaseException:
            await self._abort()
            raise
        if failures := self._failures:
            self._failures = ()
            order = {id(item): position for position, item in enumerate(self._items)}
            raise min(failures, key=lambda pair: (_is_cancellation(pair[1]), order.get(id(pair[0]), 0)))[1]

    def cancel(self) -> None:
        """Drop the items that wait, and cancel the async ones that run. `join` afterwards."""
        self.waiting.clear()
        if self._tasks is not None:
            self.run.event_loop().call_soon_threadsafe(self._cancel_tasks)

    def widen(self) -> None:
        """Called by the monitor while the lanes are held up: double them, unless a database is the cause."""
        if self._crew is None or not self._crew.is_crowded(len(self.waiting)):
            self._add_lanes(max(self.lanes, 16))

    async def _drain(self, begun: Begun[Item] | None = None) -> None:
        begun = begun or self._work_until_awaiting()
        while begun is not None:
            try:
                await begun[1]
            except BaseException as error:
                self._fail(begun[0], error)
                if not isinstance(error, Exception):
                    raise
            begun = self._work_until_awaiting()

    def _work_until_awaiting(self) -> Begun[Item] | None:
        waiting, work = self.waiting, self.work
        while waiting:
            try:
                item = waiting.popleft()
            except IndexError:  # Another lane took the last.
                break
            try:
                if (rest := work(item)) is not None:
                    return item, rest
            except BaseException as error:
                self._fail(item, error)
                if not isinstance(error, Exception):
                    raise
        return None

    def _fail(self, item: Item, error: BaseException) -> None:
        with _counting:
            first = not self._failures
            if not isinstance(self._failures, list):
                self._failures = []
            self._failures.append((item, error))
        if first:
            # Those within the limit count as started with the failed one, whatever the timing.
            held_back = len(self._items) - (self.limit or MAX_THREADS)
            try:
                for _ in range(held_back):
                    self.waiting.pop()
            except IndexError:
                pass
            self.run.wake()
        if not isinstance(error, Exception):
            self.waiting.clear()

    def _add_lanes(self, count: int, on_loop: bool = False) -> None:
        limit = self.limit or (sys.maxsize if on_loop else MAX_THREADS)
        here = on_loop and bool(self.waiting) and self.run.is_on_loop()
        for _ in range(min(count, len(self.waiting))):
            with _counting:
                if self.lanes + self._caller_works >= limit:
                    return
                self.lanes += 1
                if on_loop and self._tasks is None:
                    self._tasks = set()
                elif not on_loop and self._crew is None:
                    self._crew = Crew()
            if not on_loop:
                self._add_thread()
            elif here:
                self._add_task()
            else:
                self.run.event_loop().call_soon_threadsafe(self._add_task)

    def _add_thread(self) -> None:
        context = self._context.copy()
        try:
            worker = workers.borrow()
        except RuntimeError:  # The system has no thread to spare: the lanes at work must do.
            with _counting:
                self.lanes -= 1
            if not (self.lanes or self._caller_works):
                raise
            return
        worker.submit(lambda: context.run(self._drain_on_thread), self._lane_ended)

    def _drain_on_thread(self) -> None:
        assert self._crew is not None
        with self._crew:
            drive(self._drain(), self.run, lane=True)

    def _add_task(self) -> None:
        assert self._tasks is not None
        task = self.run.event_loop().create_task(self._drain_on_loop(), context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        assert self._tasks is not None
        self._tasks.discard(task)
        self._lane_ended(None, on_loop=True)

    async def _drain_on_loop(self) -> None:
        try:
            await loaded("kernel.loops").drive_async(
                self._drain(), self.run, lane=True, threads=self._threads
            )
        except (KeyboardInterrupt, SystemExit):  # Noted as a failure; from here it would stop the loop.
            pass

    def _lane_ended(self, _: Any, on_loop: bool = False) -> None:
        with _counting:
            # An item may have come as this lane was leaving, and found no room for another.
            if not (needed := bool(self.waiting)):
                self.lanes -= 1
        if needed:
            self._add_task() if on_loop else self._add_thread()
        elif not self.lanes:
            self.run.wake()

    def _cancel_tasks(self) -> None:
        for task in tuple(self._tasks or ()):
            task.cancel()

    async def _let_siblings_begin(self) -> None:
        import asyncio

        await self.run.on_loop()
        await asyncio.sleep(0)

    async def _abort(self) -> None:
        """The caller is going: start nothing more, and wait for what runs."""
        self.run.cancel()
        self.cancel()
        ending = self.run.wait(lambda: not self.lanes, cancellable=False)
        await (outlast(self.run.event_loop().create_task(ending)) if self.run.is_on_loop() else ending)


def _is_cancellation(error: BaseException) -> bool:
    return isinstance(error, RunCancelled) or type(error).__name__ == "CancelledError"
