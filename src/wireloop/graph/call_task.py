"""A `@task` function as a node, and one call of it as a task."""

from __future__ import annotations

import sys
from collections.abc import Coroutine, Mapping, Sequence
from contextvars import Context, copy_context
from functools import partial
from inspect import BoundArguments, signature
from time import perf_counter, time
from typing import Any

from wireloop.checkpoint.records import RETURN, TaskState
from wireloop.errors import GraphBubbleUp
from wireloop.graph import interop
from wireloop.graph.callee import NODE_PARAMETERS, Callee
from wireloop.graph.configs import task_config
from wireloop.graph.node import ARGUMENTS, StepNode, await_body, call_body
from wireloop.graph.spec import NodeSpec
from wireloop.graph.task import PUSH, StepTask
from wireloop.kernel.interrupts import interrupt_id
from wireloop.kernel.invoker import Invoker, raise_again
from wireloop.kernel.policies import CachePolicy, RetryPolicy
from wireloop.kernel.task import current_task, set_current

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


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
        self.is_bare = not (self.timeout or cache)
        """The kernel adds nothing to a first attempt that succeeds, unless the run asks for more."""

    def call(self, task: StepTask) -> Coroutine[Any, Any, Any]:
        run = task.run
        if task.raised is not None:
            return raise_again(task)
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

    __slots__ = ("began", "caller", "duration_ms", "place", "signal", "started_at", "value", "variables")

    invoker: TaskNode
    caller: StepTask
    value: Any
    error: Exception | None = None

    def __init__(self, caller: StepTask, node: TaskNode, arguments: Arguments, place: int | str) -> None:
        StepTask.__init__(self, caller.run, node, arguments, caller.step, 0)
        self.caller = caller
        self.place = place
        self.variables = copy_context()
        self.signal = self.started_at = None
        self.began = self.duration_ms = 0.0

    @property
    def retry(self) -> Sequence[RetryPolicy]:  # type: ignore[override]
        """Its own policies, or else the entrypoint's."""
        start = self.run.executor.start
        return self.invoker.retry or (start.retry if start.spec.is_entry else ())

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

    def restore(self, recorded: Mapping[str, TaskState]) -> None:
        """Take the result that an earlier call of the graph recorded, or else the answers given so far."""
        state = recorded.get(self.key)
        if state is not None and state.result is not None and state.node == self.name:
            self.value, self.finished = state.result.writes[0][1], True
            return
        asker = self.caller
        while asker.caller is not None:
            asker = asker.caller
        given = recorded[asker.key].answers if asker.key in recorded else {}
        while given and (asked := interrupt_id(self, len(self.answers))) in given:
            self.answers = [*self.answers, tuple(given[asked])]
            self.run.use_up_answer(asked)

    def begin_directly(self) -> bool:
        """Whether the caller may make the first attempt itself, which then counts as begun.

        It gives the result to `keep`. If the attempt raises, it sets `raised` and goes on with `perform`.
        """
        run = self.run
        if not (self.invoker.is_bare and (run.direct or run.plain)) or run.cancelled or self.answers:
            return False
        self.started_at, self.began = time(), perf_counter()
        return True

    async def perform(self) -> Any:
        """Run the function through the kernel, and keep its result."""
        try:
            value = await self.invoker.perform(self)
        except Exception as error:
            self._note_failure(error)
            raise
        return await self.keep_off_loop(value)

    async def keep_off_loop(self, value: Any) -> Any:
        if self.run.journal is not None and self.run.journal.blocking:
            await self.run.off_loop()
        return self.keep(value)

    def keep(self, value: Any) -> Any:
        """Record the result before the caller can have it."""
        run = self.run
        self.writes = writes = ((RETURN, value),)
        if run.journal is not None and not run.abandoned:
            try:
                seconds = perf_counter() - self.began if self.began else self.duration_ms / 1000
                run.writer.record((self.key, self.invoker.name, writes, None, seconds, self.attempt))
            except Exception as error:
                self._note_failure(error)
                raise
        self.value, self.finished = value, True
        if "task_end" in run.wanted:
            self.emit("task_end")
        return value

    def _note_failure(self, error: Exception) -> None:
        if isinstance(error, GraphBubbleUp):
            self.signal = error
        else:
            self.error = error
            self.blame(error)
            self.emit("task_end", exception=error)

    def blame(self, error: BaseException) -> None:
        error.add_note(f"Raised by the task '{self.name}', called by '{self.caller.name}'.")
