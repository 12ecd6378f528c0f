"""The `@task` calls that one node makes: starting them, replaying them, and waiting for them."""

from __future__ import annotations

import warnings
from collections.abc import Coroutine, Iterator
from contextlib import nullcontext
from itertools import count, takewhile
from threading import Lock
from time import monotonic
from typing import TYPE_CHECKING, Any

from wireloop.errors import GraphBubbleUp, GraphInterrupt, RunCancelled
from wireloop.graph.call_task import Arguments, CallTask, TaskNode
from wireloop.graph.task import StepTask
from wireloop.graph.task_future import TaskFuture
from wireloop.kernel import monitor
from wireloop.kernel.driver import drive, running_loop
from wireloop.kernel.interrupts import current_strand
from wireloop.kernel.overlap import Overlap
from wireloop.kernel.task import digest
from wireloop.lazy import loaded

if TYPE_CHECKING:
    import asyncio

    from wireloop.kernel.run import Run

_first_call = Lock()


class Calls:
    """The calls of one task, over all its attempts.

    A sync caller's calls wait in a queue. One whose result is asked for first runs on the asking thread; the
    kernel's monitor gives the others threads in a millisecond or two. An async caller's are asyncio Tasks.
    """

    def __init__(self, caller: StepTask) -> None:
        self.ending: BaseException | None = None
        """What the caller's body has just raised."""
        self._run = caller.run
        self._may_repeat = bool(caller.retry or caller.invoker.retry)
        self._results: dict[int | str, tuple[TaskNode, Any]] = {}
        self._futures: dict[CallTask, Any] = {}
        """The calls of this attempt, in order, but for those that are put away."""
        self._positions = count()
        self._repeats: dict[str, Iterator[int]] = {}
        self._lock = Lock()
        self._queue: Overlap[TaskFuture[Any]] = Overlap(caller.run, self._fulfil, caller.run.max_concurrency)
        self.waiting = self._queue.waiting
        self._moves, self._counted_from = 0, monotonic()
        """How many calls have been queued or have ended, since when."""
        self._has_strands = False
        self._room: asyncio.Semaphore | None = None

    @classmethod
    def of(cls, caller: StepTask) -> Calls:
        if caller.calls is None:
            with _first_call:
                caller.calls = caller.calls or cls(caller)
        return caller.calls

    def start(self, caller: StepTask, node: TaskNode, arguments: Arguments) -> Any:
        run, strand = self._run, current_strand()
        in_turn = caller.strand is None or caller.strand == strand
        place = next(self._positions) if in_turn else self._racing_place(node, arguments)
        task = CallTask(caller, node, arguments, place)
        if place in self._results and self._results[place][0] is node:
            task.value, task.finished = self._results[place][1], True
        elif run.journal is not None and run.journal.recorded:
            task.restore(run.journal.recorded)
        if "step_start" in run.wanted:
            run.emit("step_start", step=task.step, data=[task])
        if type(strand) is not int and run.is_on_loop():
            self._futures[task] = awaitable = self._start_on_loop(task)
            return awaitable
        is_limited = self._queue.limit is not None
        future: TaskFuture[Any] = TaskFuture(task, self._lock, None if is_limited else self)
        self._futures[task] = future
        if task.finished:
            future.take()
            future.end()
        elif is_limited:
            self._queue.start(future)
        else:
            self.waiting.append(future)
            self._moves += 1
            monitor.watch(self)
        return future

    async def wait_for_earlier(self, task: StepTask, run: Run) -> None:
        """Hold `run`, which is inside `task`, until the earlier calls of the same function have ended."""
        calls = [*takewhile(lambda call: call[0] is not task, self._futures.copy().items())]
        for earlier, future in reversed(calls):
            if earlier.name != task.name or future.done():
                continue
            if isinstance(future, TaskFuture):
                future.add_done_callback(lambda _: run.wake())
            elif run.is_async or running_loop() is None:
                future.get_loop().call_soon_threadsafe(future.add_done_callback, lambda _: run.wake())
            else:  # A blocking call on the event loop would wait for ever.
                continue
            await run.wait(future.done)

    def _racing_place(self, node: TaskNode, arguments: Arguments) -> str:
        """What names a call from one of the caller's own threads or coroutines when the caller runs again.

        Unlike calls made one after another, which go by position, these may come in another order next time.
        So they go by their arguments, and never get each other's results.
        """
        kind = digest(node.name, repr(arguments))
        return f"{kind}.{next(self._repeats.setdefault(kind, count()))}"

    # Off the loop

    def widen(self) -> None:
        """The monitor has seen the queue fail to shrink. Threads help only if calls come and end slowly."""
        now = monotonic()
        if self._moves * monitor.SLOW_SECONDS < now - self._counted_from:
            self._queue.widen()
        self._moves, self._counted_from = 0, now

    def run_here(self, future: TaskFuture[Any]) -> None:
        """Run a call on this thread, unless another takes it first."""
        waiting = self.waiting
        if (rest := self._fulfil(future)) is not None:
            drive(rest, self._run, lane=True)
        try:  # Finding a call in the queue would be slow, so it stays there until it comes to the front.
            while waiting and waiting[0].is_taken:
                if not (first := waiting.popleft()).is_taken:  # A lane has just taken the one before it.
                    waiting.appendleft(first)
        except IndexError:
            pass

    def _fulfil(self, future: TaskFuture[Any]) -> Coroutine[Any, Any, None] | None:
        """Run a call, or return what is left to await of it."""
        if not future.take():
            return None
        task = future.task
        function: Any = task.invoker.function
        if task.invoker.afunction is not None or not task.begin_directly():
            return self._perform(future)
        try:
            value = task.enter().run(function, task)
            if self._run.abandoned:
                raise RunCancelled
        except BaseException as error:
            task.raised = error
            return self._perform(future)
        try:
            task.keep(value)
        except BaseException as error:
            future.end(error)
        else:
            future.end()
            self._put_away(task)
        self._moves += 1
        return None

    async def _perform(self, future: TaskFuture[Any]) -> None:
        task = future.task
        try:
            await task.perform()
        except BaseException as error:  # Cancellation too: raised here, it would strand the other futures.
            future.end(error)
        else:
            future.end()
            self._put_away(task)
        self._moves += 1

    # On the loop

    def _start_on_loop(self, task: CallTask) -> asyncio.Future[Any]:
        loop = self._run.event_loop()
        if task.finished:
            replayed = loop.create_future()
            replayed.set_result(task.value)
            return replayed
        if self._room is None and self._run.max_concurrency is not None:
            from asyncio import Semaphore

            self._room = Semaphore(self._run.max_concurrency)
        self._has_strands = True
        return loop.create_task(self._perform_on_loop(task), context=task.enter())

    async def _perform_on_loop(self, task: CallTask) -> Any:
        run, coroutine = self._run, task.invoker.afunction
        if self._room is not None or coroutine is None or not task.begin_directly():
            async with self._room or nullcontext():
                return await self._drive(task.perform())
        try:
            value = await coroutine(task)
        except GeneratorExit:  # Nobody drives this coroutine any more.
            raise
        except BaseException as error:
            task.raised = error
        else:
            if run.journal is not None and run.journal.blocking:
                await self._drive(task.keep_off_loop(value))
            else:
                task.keep(value)
            self._put_away(task)
            return value
        return await self._drive(task.perform())

    def _drive(self, steps: Coroutine[Any, Any, Any]) -> Any:
        return loaded("kernel.loops").drive_async(steps, self._run, lane=True)

    # Ending

    def _put_away(self, task: CallTask) -> None:
        """Keep only what a later attempt needs of a finished call, since a workflow may make very many."""
        if self._may_repeat:
            self._results[task.place] = task.invoker, task.value
        self._futures.pop(task, None)
        if task.used_answer:
            task.caller.used_answer = True

    def join(self) -> None:
        drive(self.ajoin(), self._run, lane=True)

    async def ajoin(self) -> None:
        """End the caller's attempt: wait for its calls, and pause if any of them has."""
        ending, self.ending = self.ending, None
        try:
            await self._wait(ending)
        finally:
            monitor.unwatch(self)
        self._positions, self._repeats = count(), {}
        for task in [task for task in self._futures.copy() if task.finished]:
            self._put_away(task)
        unfinished, self._futures = self._futures, {}
        if any(task.used_answer for task in unfinished):
            next(iter(unfinished)).caller.used_answer = True
        if ending is None or isinstance(ending, GraphInterrupt):
            _pause_or_warn(unfinished, ending)

    async def _wait(self, ending: BaseException | None) -> None:
        queue = self._queue
        if isinstance(ending, GeneratorExit):  # Nobody drives this coroutine any more, so it may not wait.
            return
        if ending is not None and not isinstance(ending, Exception):
            for future in queue.waiting.copy():
                future.cancel()
        if queue.waiting:
            queue.widen()
        if queue.lanes:
            await queue.join()
        if self._has_strands:
            self._has_strands = False
            strands = {one: task for task, one in self._futures.copy().items() if type(one) is not TaskFuture}
            await _see_out(strands, cancel=ending is not None and not isinstance(ending, GraphBubbleUp))


async def _see_out(strands: dict[asyncio.Task[Any], CallTask], cancel: bool) -> None:
    """Wait for `strands` to end. They are cancelled if asked, or when this wait is."""
    import asyncio

    running = [strand for strand in strands if not strand.done()]
    try:
        if running and not cancel:
            await asyncio.wait(running)
    finally:
        if running := [strand for strand in running if strand.cancel()]:
            await asyncio.wait(running)
    for strand, task in strands.items():
        if task.signal is not None and not strand.cancelled():
            strand.exception()  # A pause is no error for asyncio to report.


def _pause_or_warn(calls: dict[CallTask, Any], ending: GraphInterrupt | None) -> None:
    pauses = [task.signal for task in calls if isinstance(task.signal, GraphInterrupt)]
    if pauses:
        asked = {one.id: one for pause in (*pauses, ending) if pause for one in pause.interrupts}
        raise GraphInterrupt([*asked.values()]) from None
    for task, future in calls.items() if ending is None else ():
        # asyncio itself reports an error that nobody retrieves from one of its Tasks.
        if task.error is not None and isinstance(future, TaskFuture) and not future.is_read:
            problem = f"The task '{task.name}' failed with {task.error!r:.200}"
            warnings.warn(f"{problem}, and '{task.caller.name}' never asked for its result.", stacklevel=1)
