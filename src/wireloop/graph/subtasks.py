"""The `@task` calls that one node makes: starting them, replaying them, and waiting for them."""

from __future__ import annotations

import sys
import warnings
from collections import Counter
from collections.abc import Coroutine, Generator
from concurrent.futures import Future
from contextlib import nullcontext
from contextvars import Context, copy_context
from functools import partial
from inspect import BoundArguments, signature
from itertools import takewhile
from threading import Lock
from typing import TYPE_CHECKING, Any, TypeVar

from wireloop.checkpoint.records import TaskResult
from wireloop.errors import GraphBubbleUp, GraphInterrupt
from wireloop.graph import interop
from wireloop.graph.callee import NODE_PARAMETERS, Callee
from wireloop.graph.configs import task_config
from wireloop.graph.node import ARGUMENTS, StepNode, await_body, call_body
from wireloop.graph.spec import RETURN, NodeSpec
from wireloop.graph.task import PUSH, StepTask
from wireloop.kernel import monitor
from wireloop.kernel.driver import drive, running_loop
from wireloop.kernel.interrupts import current_strand, interrupt_id
from wireloop.kernel.invoker import Invoker
from wireloop.kernel.overlap import Overlap
from wireloop.kernel.policies import CachePolicy
from wireloop.kernel.task import current_task, digest, set_current

if TYPE_CHECKING:
    import asyncio

    from wireloop.kernel.run import Run

T = TypeVar("T")
Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_first_call = Lock()


class TaskNode(StepNode):
    """A `@task` function, as a node that has no edges and belongs to no graph."""

    def __init__(self, name: str, callee: Callee, cache: CachePolicy | None, **policies: Any) -> None:
        self.spec = NodeSpec(name, callee, None)  # type: ignore[arg-type]
        self.successors = ()
        self._call: Any = callee.function or callee.coroutine
        try:
            self.signature = signature(callee.target)
        except ValueError:  # A built-in that does not tell.
            self.signature = signature(lambda *args, **kwargs: None)
        first = [*self.signature.parameters][:1]
        wanted = {*callee.wants, *NODE_PARAMETERS.intersection(first)}
        self._injected = [
            (name, sys.maxsize if parameter.kind is parameter.KEYWORD_ONLY else position)
            for position, (name, parameter) in enumerate(self.signature.parameters.items())
            if name in wanted
        ]
        if cache is not None:
            key_of = cache.key_func
            cache = CachePolicy(key_func=lambda given: key_of(*given[0], **given[1]), ttl=cache.ttl)
        function = callee.function and partial(call_body, self._spread)
        coroutine = callee.coroutine and partial(await_body, self._spread)
        Invoker.__init__(self, name, function, coroutine, cache=cache, cache_owner=callee.target, **policies)

    def call(self, task: StepTask) -> Coroutine[Any, Any, Any]:
        run = task.run
        if run.watch is None:
            return Invoker.call(self, task)
        attempt = partial(Invoker.call, self, task)
        return run.watch(
            run,
            self.name,
            task.config,
            task.shown_inputs(),
            attempt,
            task.step,
            awaits=self.afunction,
            is_call=True,
        )

    def _spread(self, arguments: Arguments) -> Any:
        """Call the function, filling those of the engine's parameters that the caller left out."""
        args, keywords = arguments
        for name, position in self._injected:
            if position >= len(args) and name not in keywords:
                keywords = {**keywords, name: ARGUMENTS[name](current_task())}  # type: ignore[arg-type]
        return self._call(*args, **keywords)


class CallTask(StepTask):
    """One call of a `@task` function. It belongs to its caller's step."""

    invoker: TaskNode
    caller: StepTask
    value: Any = None
    error: Exception | None = None
    unread = True
    """Nobody has asked for its outcome."""

    def __init__(self, caller: StepTask, node: TaskNode, arguments: Arguments, place: int | str) -> None:
        super().__init__(caller.run, node, arguments, caller.step)
        self.caller, self.place, self.index = caller, place, 0
        self.variables = copy_context()
        if not node.retry and caller.run.executor.start.spec.is_entry:
            self.retry = caller.run.executor.start.retry

    @property
    def key(self) -> str:
        return f"{self.caller.key}:{self.place}"

    @property
    def path(self) -> tuple[Any, ...]:
        return (PUSH, self.caller.path[:3], self.place, True)

    @property
    def namespace(self) -> tuple[str, ...]:
        return (*self.caller.namespace, f"{self.name}:{self.id}")

    def enter(self) -> Context:
        context = self.variables.copy()
        context.run(set_current, self)
        return context

    def heartbeat(self) -> None:
        super().heartbeat()
        self.caller.heartbeat()

    def note_activity(self) -> None:
        super().note_activity()
        self.caller.note_activity()

    @property
    def config(self) -> dict[str, Any]:
        if self._config is None:
            callbacks = interop.callbacks_for(self, self.caller.config.get("callbacks"))
            self._config = {**task_config(self), "callbacks": callbacks}
        return self._config

    def shown_inputs(self) -> Any:
        return self._bound().arguments

    def modify_inputs(self, changes: Any) -> None:
        bound = self._bound()
        bound.arguments.update(changes)
        self.input = (bound.args, bound.kwargs)

    def _bound(self) -> BoundArguments:
        return self.invoker.signature.bind_partial(*self.input[0], **self.input[1])

    def shown_outputs(self, value: Any) -> Any:
        return value if isinstance(value, dict) else {"value": value}

    async def conclude(self, value: Any) -> Any:
        return value

    def restore(self) -> bool:
        """Take the result that an earlier call of the graph recorded, or else the answers given so far."""
        recorded = self.run.journal.recorded if self.run.journal else None
        if not recorded:
            return False
        state = recorded.get(self.key)
        if state is not None and state.result is not None and state.node == self.name:
            self.value, self.finished = state.result.writes[0][1], True
            return True
        asker = self.caller
        while asker.caller is not None:
            asker = asker.caller
        given = recorded[asker.key].answers if asker.key in recorded else {}
        while given and (asked := interrupt_id(self, len(self.answers))) in given:
            self.answers = [*self.answers, tuple(given[asked])]
            self.run.use_up_answer(asked)
        return False

    async def perform(self) -> Any:
        """Run the function, and record its result before the caller can have it."""
        run = self.run
        try:
            value = await self.invoker.perform(self)
            self.writes = ((RETURN, value),)
            if run.journal is not None and not run.abandoned:
                if run.journal.blocking:
                    await run.off_loop()
                seconds = self.duration_ms / 1000
                run.writer.record(TaskResult(self.key, self.name, self.writes, None, seconds, self.attempt))
        except GraphBubbleUp as signal:
            self.signal = signal
            raise
        except Exception as error:
            self.error = error
            self.blame(error)
            self.emit("task_end", exception=error)
            raise
        self.value, self.finished = value, True
        self.emit("task_end")
        return value

    def blame(self, error: BaseException) -> None:
        error.add_note(f"Raised by the task '{self.name}', called by '{self.caller.name}'.")


class TaskFuture(Future[T]):
    """The outcome of a `@task` call: take it with `result()`, or await it."""

    task: CallTask
    _calls: Calls | None = None

    def result(self, timeout: float | None = None) -> T:
        self.task.unread = False
        if self._calls is not None and timeout is None:
            self._calls.run_here(self)
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self.task.unread = False
        return super().exception(timeout)

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        return asyncio.wrap_future(self).__await__()


class Calls:
    """The calls of one task, over all its attempts.

    A sync caller's calls wait in a queue. One whose result is asked for first runs on the asking thread; the
    kernel's monitor gives the others threads in a millisecond or two. An async caller's are asyncio Tasks.
    """

    def __init__(self, caller: StepTask) -> None:
        self.ending: BaseException | None = None
        """What the caller's body has just raised."""
        self._run = caller.run
        self._finished: dict[int | str, CallTask] = {}
        self._started: list[CallTask] = []
        self._futures: dict[CallTask, Any] = {}
        self._counts: Counter[str] = Counter()
        self._lock = Lock()
        self._queue: Overlap[TaskFuture[Any]] = Overlap(caller.run, _fulfil, caller.run.max_concurrency)
        self._awaited: dict[asyncio.Task[Any], CallTask] = {}
        self._room: asyncio.Semaphore | None = None

    @classmethod
    def of(cls, caller: StepTask) -> Calls:
        if caller.calls is None:
            with _first_call:
                caller.calls = caller.calls or cls(caller)
        return caller.calls

    def start(self, caller: StepTask, node: TaskNode, arguments: Arguments) -> Any:
        place = self._place_of(caller, node, arguments)
        task = self._finished.get(place)
        if task is None or task.invoker is not node:
            task = CallTask(caller, node, arguments, place)
            task.restore()
        if "step_start" in self._run.wanted:
            self._run.emit("step_start", step=task.step, data=[task])
        self._started.append(task)
        future = self._start_on_loop(task) if self._run.is_on_loop() else self._start_off_loop(task)
        self._futures[task] = future
        return future

    async def wait_for_earlier(self, task: StepTask, run: Run) -> None:
        """Hold `run`, which is inside `task`, until the earlier calls of the same function have ended."""
        for earlier in reversed([*takewhile(lambda other: other is not task, self._started)]):
            future = self._futures.get(earlier)
            if earlier.name != task.name or future is None or future.done():
                continue
            if isinstance(future, TaskFuture):
                future.add_done_callback(lambda _: run.wake())
            elif run.is_async or running_loop() is None:
                future.get_loop().call_soon_threadsafe(future.add_done_callback, lambda _: run.wake())
            else:  # A blocking call on the event loop would wait for ever.
                continue
            await run.wait(future.done)

    def _place_of(self, caller: StepTask, node: TaskNode, arguments: Arguments) -> int | str:
        """What names this call when the caller runs again.

        Calls made one after another go by position. Those from the caller's own threads or coroutines may
        come in another order next time, so they go by their arguments, and never get each other's results.
        """
        racing = caller.strand is not None and caller.strand != current_strand()
        kind = digest(node.name, repr(arguments)) if racing else ""
        with self._lock:
            number = self._counts[kind]
            self._counts[kind] += 1
        return f"{kind}.{number}" if racing else number

    def _start_off_loop(self, task: CallTask) -> TaskFuture[Any]:
        future: TaskFuture[Any] = TaskFuture()
        future.task = task
        if task.finished:
            future.set_result(task.value)
        elif self._queue.limit is not None:
            self._queue.start(future)
        else:
            future._calls = self
            self._queue.waiting.append(future)
            monitor.watch(self._queue)
        return future

    def run_here(self, future: TaskFuture[Any]) -> None:
        """Run a call on this thread, unless another has taken it."""
        future._calls = None
        if future.done() or future.running():
            return
        try:
            self._queue.waiting.remove(future)
        except (ValueError, IndexError, RuntimeError):  # Taken, or a lane is taking from the queue just now.
            return
        drive(_fulfil(future), self._run, lane=True)

    def _start_on_loop(self, task: CallTask) -> asyncio.Future[Any]:
        import asyncio

        loop = self._run.event_loop()
        if task.finished:
            replayed = loop.create_future()
            replayed.set_result(task.value)
            return replayed
        if self._room is None and self._run.max_concurrency is not None:
            self._room = asyncio.Semaphore(self._run.max_concurrency)
        task.unread = False  # asyncio itself reports an error that nobody retrieves.
        self._awaited[strand := loop.create_task(self._perform_on_loop(task))] = task
        return strand

    async def _perform_on_loop(self, task: CallTask) -> Any:
        from wireloop.kernel.loops import drive_async

        async with self._room or nullcontext():
            return await drive_async(task.perform(), self._run, lane=True)

    def join(self) -> None:
        drive(self.ajoin(), self._run, lane=True)

    async def ajoin(self) -> None:
        """End the caller's attempt: wait for its calls, and pause if any of them has."""
        ending, self.ending = self.ending, None
        try:
            await self._wait(ending)
        finally:
            monitor.unwatch(self._queue)
        started, self._started = self._started, []
        self._counts.clear()
        self._futures.clear()
        self._finished.update({task.place: task for task in started if task.finished})
        if any(task.used_answer for task in started):
            started[0].caller.used_answer = True
        if ending is None or isinstance(ending, GraphInterrupt):
            _pause_or_warn(started, ending)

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
        strands, self._awaited = self._awaited, {}
        if strands:
            await _see_out(strands, cancel=ending is not None and not isinstance(ending, GraphBubbleUp))


async def _fulfil(future: TaskFuture[Any]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(await future.task.perform())
    except BaseException as error:  # Cancellation too: raised here, it would strand the other futures.
        future.set_exception(error)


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


def _pause_or_warn(calls: list[CallTask], ending: GraphInterrupt | None) -> None:
    pauses = [task.signal for task in calls if isinstance(task.signal, GraphInterrupt)]
    if pauses:
        asked = {one.id: one for pause in (*pauses, ending) if pause for one in pause.interrupts}
        raise GraphInterrupt([*asked.values()]) from None
    for task in calls if ending is None else ():
        if task.error is not None and task.unread:
            problem = f"The task '{task.name}' failed with {task.error!r:.200}"
            warnings.warn(f"{problem}, and '{task.caller.name}' never asked for its result.", stacklevel=1)
