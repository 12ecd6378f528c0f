"""One task of a super-step: its node's body, then its routers, and the result that they leave."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Collection, Mapping, Sequence
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any

from wireloop.constants import START
from wireloop.errors import NodeError, RunCancelled
from wireloop.graph.configs import task_config, task_metadata
from wireloop.graph.control import own_control
from wireloop.graph.layout import Values, View
from wireloop.graph.node import StepNode, StepRouter
from wireloop.graph.reducing import Write
from wireloop.graph.results import follow, read_result
from wireloop.graph.schema import has_fields
from wireloop.graph.spec import PREVIOUS
from wireloop.kernel.driver import relay
from wireloop.kernel.task import Task, id_of, set_current
from wireloop.runtime import ExecutionInfo, Runtime
from wireloop.types import Command, Interrupt, Overwrite, Send

if TYPE_CHECKING:
    from wireloop.graph.run import StepRun
    from wireloop.graph.subtasks import Calls
    from wireloop.kernel.policies import RetryPolicy

PULL, PUSH = "__pregel_pull", "__pregel_push"


def task_key(name: str, index: int | None) -> str:
    """What tells a task from the others of its step. A node's name holds no colon."""
    return name if index is None else f":{index}"


def write_order(name: str, index: int | None) -> tuple[bool, str | int]:
    """Sorts tasks as their writes apply: by their nodes' names, and then those of Sends by index."""
    return (False, name) if index is None else (True, index)


def task_path(name: str, index: int | None) -> tuple[Any, ...]:
    return (PULL, name) if index is None else (PUSH, index, False)


def step_task_id(checkpoint_id: str | None, ns: str, path: tuple[Any, ...]) -> str:
    """A path is spelt out part by part, since its `repr` would take longer than the hash."""
    return id_of(f"{checkpoint_id}|{ns}|{path[0]}|{path[1]}|{path[2] if len(path) > 2 else ''}")


class StepTask(Task):
    # What every step touches has a slot. The rest, as in the base, has its default on the class.
    __slots__ = (
        "calls",
        "changes",
        "finished",
        "goto",
        "index",
        "input",
        "invoker",
        "run",
        "sends",
        "step",
        "writes",
    )

    run: StepRun
    invoker: StepNode

    handles: NodeError | None = None
    """For an error handler's task, the failure that it stands in for."""
    caller: StepTask | None = None
    """For a `@task` call, the task that made it."""

    for_parent: tuple[Command[Any], ...] = ()
    recorded = False
    signal: Exception | None = None
    """The interrupt, drain or refused answer that ended it, and that lets its siblings finish."""
    asked: tuple[Interrupt, ...] | None = None
    """The questions that this call has recorded as open for it."""
    gave_up = False
    """A sibling's failure ended its wait to retry, and is the error to raise."""
    _blamed = False
    _checkpoint_id: str | None = None
    _config: dict[str, Any] | None = None

    def __init__(self, run: StepRun, node: StepNode, input: Any, step: int, index: int | None = None) -> None:
        # Spelt out, since a call of `super` would be a tenth of a step's cost.
        self.run = run
        self.invoker = node
        self.input = input
        self.step = step
        self.index = index
        """For the task of a Send, its position among the step's Sends."""
        self.finished = False
        self.calls: Calls | None = None
        """The `@task` calls that it has made."""
        self.writes: Collection[Write] = ()
        self.changes: Values | None = None
        """What its writes alone would change, where that is known already."""
        self.sends: Sequence[Send] = ()
        self.goto = node.successors
        """The nodes that it triggers, in write order."""

    # Running

    def enter(self) -> Context:
        context = self.run.variables.copy()
        context.run(set_current, self)
        return context

    async def wind_up(self, error: BaseException) -> None:
        if self.calls is not None:
            self.calls.ending = error
            await self.calls.ajoin()

    async def end_returned_call(self) -> Any:
        """Stand for a first attempt that the scheduler has made, by returning what that has."""
        assert self.returned is not None
        (value,), self.returned = self.returned, None
        if self.calls is not None:
            await self.calls.ajoin()
        if self.run.abandoned:
            raise RunCancelled
        return value

    def halt(self, signal: Exception) -> None:
        """End with `signal`, which lets the siblings finish and keeps the step from committing."""
        self.signal, self.run.halted = signal.with_traceback(None), True

    def note_ending(self, error: BaseException) -> None:
        """Tell its `@task` calls, before they are joined, that its body has raised."""
        if self.calls is not None:
            self.calls.ending = error

    async def conclude(self, value: Any) -> StepTask:
        if self.attempt > 1:  # A failed attempt leaves nothing.
            self.goto, self.sends, self.for_parent, self.changes = self.invoker.successors, (), (), None
        self.accept(value)
        if not self.for_parent:
            for router in self.invoker.routers:
                state = self.state_for(router, value)
                if self.run.watch is None and self.run.loop is None:
                    labels = self.enter().run(router.body, state)
                elif self.run.watch is None:
                    labels = await self._ask(router, state)
                else:
                    asking = partial(self._ask, router, state)
                    labels = await self.run.watch(
                        self.run,
                        router.run_name(self.run),
                        self.config,
                        state,
                        asking,
                        awaits=router.coroutine,
                    )
                follow(self, router, labels)
        return self

    def before_blocking_record(self) -> Awaitable[None]:
        run = self.run
        if run.journal is not None and len(run.tasks) > 1 and run.is_on_loop():
            return run.journal.record_from_loop(self)
        return run.off_loop()

    def accept(self, value: Any) -> None:
        """Take what the node returned as this task's result."""
        node = self.invoker
        if type(value) is not dict or not value:
            return read_result(self, value)
        self.writes = value.items()
        for key in value:
            if key not in node.plain_keys or type(value[key]) is Overwrite:
                if not node.known_keys.issuperset(value):
                    read_result(self, value)
                return
        self.changes = value

    def state_for(self, router: StepRouter, value: Any) -> Any:
        """What a router reads: the state before the step, with this task's own writes and no sibling's."""
        changes = self.changes
        if changes is None:
            changes = self.changes = self.invoker.reducers.fold(self.run, (self.writes,), preview=True)
        if router.reads_as_is:
            state = self.run.values | changes
            if changes is value:
                return state
        else:
            state = self._read(router.spec.view, self.invoker.reducers.applied(self.run.values, changes))
        if (
            router.sees_extras
            and type(value) is dict
            and type(state) is dict
            and not value.keys() <= state.keys()
        ):
            return value | state
        return state

    async def _ask(self, router: StepRouter, state: Any) -> Any:
        run = self.run
        if router.coroutine is not None and run.is_async:
            await run.on_loop()
            context = self.enter()
            return await relay(context.run(router.coroutine, state).__await__(), context)
        if run.loop is not None and router.may_block:
            await run.off_loop()
        return self.enter().run(router.body, state)

    # What a node may ask about its task

    @property
    def key(self) -> str:
        return task_key(self.invoker.name if self.handles is None else self.handles.node, self.index)

    @property
    def path(self) -> tuple[Any, ...]:
        return task_path(self.invoker.name, self.index)

    @property
    def triggers(self) -> tuple[str, ...]:
        if self.index is not None:
            return (PUSH,)
        if self.invoker is self.run.executor.start:
            return (START,)
        return (f"branch:to:{self.name}", *self.invoker.joins)

    @property
    def fans_out(self) -> bool:
        return self.index is not None or len(self.run.tasks) > 1

    @property
    def previous(self) -> Any:
        return self.run.values.get(PREVIOUS)

    @property
    def config(self) -> dict[str, Any]:
        if self._config is None:
            self._config = task_config(self)
        return self._config

    @property
    def metadata(self) -> dict[str, Any]:
        """That of its config, the rest of which is not built for this."""
        return self._config["metadata"] if self._config else task_metadata(self, "|".join(self.namespace))

    def runtime(self) -> Runtime[Any]:
        run = self.run
        if self.started_at is None:
            self.started_at = time.time()
        if run.journal is not None:
            self.checkpoint_id  # noqa: B018  The journal knows it only while the step is open.
        if (self.caller or run.parent) and run.thread_id is not None:
            self.namespace  # noqa: B018  So it is with the ids of the tasks around this one.
        return Runtime.lazily(
            partial(self._execution_info, self.attempt),
            context=run.context,
            store=run.store,
            stream_writer=partial(self.write, "custom"),
            heartbeat=self.heartbeat,
            previous=run.values.get(PREVIOUS),
            server_info=None,
            control=run.control or own_control(run),
        )

    def _execution_info(self, attempt: int) -> ExecutionInfo:
        run = self.run
        run_id = run.config.get("run_id") or run.config["metadata"].get("run_id")
        run_id, namespace = None if run_id is None else str(run_id), "|".join(self.namespace)
        return ExecutionInfo(
            self.checkpoint_id, namespace, self.id, run.thread_id, run_id, attempt, self.started_at
        )

    @property
    def checkpoint_id(self) -> str:
        if self._checkpoint_id is None:
            self._checkpoint_id = self.run.checkpoint_id(self.step)
        return self._checkpoint_id

    def read_state(self) -> Any:
        """The graph's state as of the last commit, which the task of a Send does not get as its input."""
        return self._read(self.run.executor.start.spec.view, self.run.values)

    def _read(self, view: View, values: Values) -> Any:
        return view.read_at(values, self.run.stop - self.step) if view.managed else view.read(values)

    # What the kernel asks

    def backoff(self, policy: RetryPolicy) -> float:
        if not policy.jitter:
            return policy.delay(self.attempt)
        import random  # The shared generator, which programs' tests seed or patch to fix the jitter.

        return policy._replace(jitter=False).delay(self.attempt) + random.uniform(0, 1)

    async def wait_to_retry(self, seconds: float) -> bool:
        run = self.run
        if run.is_async and self.caller is None:
            self.gave_up = await run.wait(lambda: run.failing, seconds)
            return not self.gave_up
        if run.is_async or run.parent or run.stream or run.step_timeout or self.caller or len(run.tasks) > 1:
            return await super().wait_to_retry(seconds)
        # Only Ctrl-C can end this wait, so it is the plain sleep that programs' tests know how to patch.
        time.sleep(seconds)
        return True

    def blame(self, error: BaseException) -> None:
        if not self._blamed:
            self._blamed = True
            super().blame(error)

    def make_id(self) -> str:
        return step_task_id(self.checkpoint_id, self.run.ns, self.path)

    def shown_inputs(self) -> Any:
        return self.input if isinstance(self.input, dict) else self._as_dict(self.input)

    def modify_inputs(self, changes: Mapping[str, Any]) -> None:
        view = self.invoker.spec.view
        if isinstance(self.input, dict):
            self.input = {**self.input, **changes}
        elif self.index is None and not view.root:
            self.input = view.coerce({**self._as_dict(self.input), **changes})
        else:
            self.input = changes.get("value", self.input)

    def shown_outputs(self, value: Any) -> Any:
        if isinstance(value, Command):
            value = value.update
        return value if isinstance(value, dict) else {} if value is None else self._as_dict(value)

    def _as_dict(self, state: Any) -> Values:
        layout = self.invoker.reducers.layout
        return dict(layout.writes(state)) if has_fields(type(state)) and not layout.root else {"value": state}
