"""Runs one task: replay, hooks, events, retries, cache and timeout, around the node's own function."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from time import perf_counter, time
from typing import TYPE_CHECKING, Any, Generic, NoReturn

from wireloop.errors import (
    GraphBubbleUp,
    GraphInterrupt,
    NodeCancelledError,
    RunCancelled,
)
from wireloop.kernel.driver import relay
from wireloop.kernel.events import TaskEvent, logger
from wireloop.kernel.interrupts import current_strand, rejects_answer
from wireloop.kernel.jsonable import is_a
from wireloop.kernel.policies import CachePolicy, RetryPolicy, TimeoutPolicy, retry_policies
from wireloop.kernel.run import NOT_RECORDED, Recorder
from wireloop.kernel.task import Task
from wireloop.kernel.wording import message_of
from wireloop.lazy import loaded

if TYPE_CHECKING:
    from datetime import timedelta

    from typing_extensions import TypeVar

    from wireloop.kernel.caching import NodeCache
    from wireloop.kernel.hooks import Hook, NodeHooks

    TaskT = TypeVar("TaskT", bound=Task, default=Any)
else:
    from typing import TypeVar

    TaskT = TypeVar("TaskT")

_new = object.__new__


class Invoker(Generic[TaskT]):
    """One node's static configuration. All that varies comes in with the task and its run.

    `function` and `afunction` take the task. With both, an async run uses the second. A function
    that is `instant` neither blocks nor runs the user's code, so it runs wherever the scheduler is.
    `cache_owner` is the user's callable, or a tuple of objects and strings that identifies it.
    `hooks` are those already known to match this node; see `hooks_for_node`.

    When `invoker.plain and run.plain`, `invoke` would only call the function and conclude, so a
    scheduler may do just that: `task.enter().run(...)`.
    """

    def __init__(
        self,
        name: str,
        function: Callable[[Any], Any] | None = None,
        afunction: Callable[[Any], Awaitable[Any]] | None = None,
        *,
        node_type: str | None = None,
        label: str | None = None,
        instant: bool = False,
        retry: RetryPolicy | Sequence[RetryPolicy] | None = None,
        timeout: float | timedelta | TimeoutPolicy | None = None,
        cache: CachePolicy | None = None,
        cache_owner: object = None,
        hooks: Sequence[Hook] = (),
    ) -> None:
        self.name, self.node_type, self.label = name, node_type or name, label or name
        self.function, self.afunction, self.instant = function, afunction, instant
        self.retry = retry_policies(retry) if retry else ()
        self.timeout = TimeoutPolicy.coerce(timeout)
        if self.timeout and afunction is None:
            raise ValueError(
                f"Node '{name}' has a timeout, which is only supported for async nodes: "
                "a running sync function cannot be stopped. Make it `async def`."
            )
        self.hooks = hooks
        self.cache: NodeCache | None = None
        if cache is not None:
            from wireloop.kernel import caching

            owner = (function or afunction) if cache_owner is None else cache_owner
            self.cache = caching.NodeCache(cache, name, owner)
        self.plain = function is not None and not (self.retry or self.timeout or cache or hooks)

    def wants_loop(self, is_async: bool) -> bool:
        """Whether the node is awaited, in a run of that kind."""
        return self.afunction is not None and (is_async or self.function is None or self.timeout is not None)

    def invoke(self, task: TaskT) -> Coroutine[Any, Any, Any]:
        """Gives the task's result, recorded before anyone can apply it; or raises what ended it."""
        recorder = task.run.recorder
        return self.perform(task) if recorder is None else self._perform_once(task, recorder)

    async def _perform_once(self, task: TaskT, recorder: Recorder) -> Any:
        run = task.run
        if (result := recorder.replay(task)) is not NOT_RECORDED:
            task.replayed = True
            return result
        failure = None
        try:
            result = await self.perform(task)
            return result
        except Exception as error:
            failure = error
            raise
        finally:
            if (failure is not None or result is not NOT_RECORDED) and not run.abandoned:
                if recorder.blocking:
                    await (task.before_blocking_record() if failure is None else run.off_loop())
                recorder.record(task, None if failure else result, failure)
            failure = None

    async def perform(self, task: TaskT) -> Any:
        """`invoke` without the journal: the attempts, with their hooks and events."""
        run = task.run
        hooks = self._hooks_for(task) if self.hooks or run.hooks else None
        if hooks is not None and not await hooks.before(task):
            task.blocked = True
            return await task.conclude({})
        if "node_start" in run.wanted and not task.began:
            report_start(task)
            if run.loop is not None:  # Else no async listener has heard of anything.
                await run.deliver_events()
        task.started_at, began = task.started_at or time(), task.began or perf_counter()
        while True:
            try:
                if self.cache is None:
                    value = await self.call(task)
                else:
                    self.look_up(task)
                    value = task.cached_value if task.cached else await self._call_and_store(task)
                if hooks is not None:
                    value = await hooks.after(task, value)
                result = await task.conclude(value)
                break
            except Exception as error:
                if not await self._wait_to_retry(task, error):
                    task.duration_ms = (perf_counter() - began) * 1000
                    await self._report_failure(task, error, hooks)
                    await run.deliver_events()
                    raise
        task.duration_ms = (perf_counter() - began) * 1000
        if run.wanted:
            report_result(task, value)
            if run.loop is not None:
                await run.deliver_events()
        return result

    def look_up(self, task: Task) -> None:
        """Consult the cache, once. Call it for all of a step's tasks first, so that equal ones all miss."""
        if self.cache is not None and task.run.cache is not None and task.cache_key is None:
            self.cache.look_up(task.run.cache, task)

    async def _call_and_store(self, task: TaskT) -> Any:
        value = await self.call(task)
        if self.cache is not None and task.run.cache is not None and task.error_in(value) is None:
            self.cache.store(task.run.cache, task, value)
        return value

    async def call(self, task: TaskT) -> Any:
        """One attempt of the node's own function, in its place, its context and its time limit."""
        run = task.run
        awaited = self.afunction is not None and (task.timeout is not None or self.wants_loop(run.is_async))
        if awaited:
            await run.on_loop()
        elif run.loop is not None and not self.instant:
            await run.off_loop()
        if run.cancelled:
            raise RunCancelled
        if task.answers:
            task.strand = current_strand()
        context = task.enter()
        if task.on_enter is not None:
            context.run(task.on_enter)
        try:
            if not awaited:
                value = context.run(self.function, task)  # type: ignore[arg-type]
                if run.abandoned:
                    raise RunCancelled
                return value
            steps = context.run(self.afunction, task).__await__()  # type: ignore[arg-type]
            attempt = relay(steps, context)
            if (timeout := task.timeout or self.timeout) is None:
                return await attempt
            return await loaded("kernel.timeouts").within(timeout, task, attempt)
        except BaseException as error:
            if cancelled_itself(task, error):
                raise NodeCancelledError(self.name) from error
            raise

    async def _wait_to_retry(self, task: Task, error: Exception) -> bool:
        if isinstance(error, GraphBubbleUp) or rejects_answer(error):
            return False
        policies = self.retry if task.retry is None else task.retry
        policy = next((policy for policy in policies if policy.matches(error)), None)
        if policy is None or task.attempt >= policy.max_attempts:
            return False
        delay = task.backoff(policy)
        if isinstance(asked := getattr(error, "retry_after", None), int | float):
            delay = max(delay, min(asked, policy.max_interval))
        logger().info(
            "Retrying node '%s' in %.2f s: attempt %d raised %r", self.name, delay, task.attempt, error
        )
        task.emit("node_retry", error=message_of(error), exception=error, data=delay)
        if not await task.wait_to_retry(delay):
            return False
        task.attempt += 1
        task.taken, task.taken_early = 0, frozenset()
        return True

    def _hooks_for(self, task: Task) -> NodeHooks | None:
        from wireloop.kernel.hooks import NodeHooks, hooks_for_node

        hooks = (*hooks_for_node(task.run.hooks, self.node_type, self.name), *self.hooks)
        return NodeHooks(hooks) if hooks else None

    async def _report_failure(self, task: Task, error: Exception, hooks: NodeHooks | None) -> None:
        if isinstance(error, GraphInterrupt):
            _report(task, "node_interrupt", data=error.interrupts)
            return
        message = None if isinstance(error, GraphBubbleUp) else message_of(error)
        if hooks is not None:
            await hooks.after_raising(task, message)
        if message is None:
            _report(task, "node_finish", outputs={})
        else:
            _report(task, "node_error", error=message, exception=error)


def report_start(task: Task) -> None:
    event = _new(TaskEvent)  # Without a dict of its own, it is half the work for the garbage collector.
    event.kind, event.task, event.attempt = "node_start", task, task.attempt
    event.inputs = task.shown_inputs()
    task.publish(event)


def report_result(task: Task, value: Any) -> None:
    """Tell the listeners what the node has returned."""
    if (message := task.error_in(value)) is not None:
        _report(task, "node_error", error=message)
    elif "node_finish" in task.run.wanted:
        _report(task, "node_finish", task.shown_outputs(value), task.cached)


def _report(
    task: Task,
    kind: str,
    outputs: Any = None,
    cached: bool | None = None,
    error: str | None = None,
    exception: BaseException | None = None,
    data: Any = None,
) -> None:
    if kind in task.run.wanted:
        event = _new(TaskEvent)
        event.kind, event.task, event.attempt = kind, task, task.attempt
        event.inputs, event.outputs, event.cached = task.shown_inputs(), outputs, cached
        event.log, event.duration_ms = task.log, task.duration_ms
        if outputs is None:
            event.error, event.exception, event.data = error, exception, data
        task.publish(event)


async def raise_again(task: Task) -> NoReturn:
    """Stand for a first attempt that the scheduler has made, by raising what that has."""
    error, task.raised = task.raised, None
    assert error is not None
    context = error.__context__
    try:
        await task.wind_up(error)
        if cancelled_itself(task, error):
            raise NodeCancelledError(task.name) from error
        raise error
    finally:
        error.__context__ = context  # `raise` replaces it, if the graph was called from an `except`.
        error = None  # The traceback holds this frame.


def cancelled_itself(task: Task, error: BaseException) -> bool:
    """Whether `error` is a `CancelledError` that the node raised although nobody had cancelled it."""
    if task.run.cancelled or not is_a(error, "asyncio", "CancelledError"):
        return False
    import asyncio

    strand = asyncio.current_task() if task.run.is_on_loop() else None
    return not (strand and strand.cancelling())
