"""Dispatches the tasks of one super-step through the kernel's invoker."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from functools import cached_property, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, Unpack

from wireloop.constants import START
from wireloop.errors import GraphBubbleUp, NodeError
from wireloop.graph.callee import Callee
from wireloop.graph.layout import Layout, Values
from wireloop.graph.node import StartNode, link_nodes
from wireloop.graph.reducing import Reducers, Write
from wireloop.graph.results import halt_of
from wireloop.graph.run import StepRun
from wireloop.graph.schema import Schema
from wireloop.graph.spec import NodeSpec
from wireloop.graph.task import StepTask
from wireloop.kernel.driver import call_async, drive
from wireloop.kernel.interrupts import rejects_answer
from wireloop.kernel.overlap import Overlap
from wireloop.kernel.policies import RetryLookup, retry_policies
from wireloop.kernel.suggest import did_you_mean

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from wireloop.cache.base import BaseCache
    from wireloop.checkpoint.records import TaskState
    from wireloop.checkpoint.writer import Writer
    from wireloop.kernel.events import OnEvent
    from wireloop.kernel.hooks import Hook
    from wireloop.types import Send


class NodeResult(NamedTuple):
    """What one task wrote, and where it leads."""

    node: str
    writes: list[Write]
    goto: tuple[str, ...]
    """The nodes that its edges, routers and commands trigger."""
    sends: tuple[Send, ...]
    replayed: bool


class StepArguments(TypedDict, total=False):
    """All that varies from step to step."""

    step: int
    replay: Mapping[str, TaskState]
    """What a checkpoint has recorded of this step, as in `Checkpoint.tasks`. Finished tasks do not run."""
    journal: Writer
    """Where each result is recorded before it is applied."""
    trace: list[str]
    """Gets the name of each task's node, in the order in which their writes apply."""
    on_event: OnEvent


class NodeExecutor:
    """Runs nodes on a state. It keeps nothing between calls, so any number of runs may share one.

    `nodes` are functions by name, or a compiled graph's `nodes`, and `layout` is a state schema.
    `retry_policy_for(name)` is asked for each task, and beats the node's own policy.
    """

    def __init__(
        self,
        nodes: Mapping[str, NodeSpec | Callable[..., Any]],
        layout: Layout | type,
        *,
        retry_policy_for: RetryLookup | None = None,
        pool: Executor | None = None,
        cache: BaseCache[Any] | None = None,
        hooks: Sequence[Hook] = (),
    ) -> None:
        self.layout, specs = _described(nodes, layout)
        self.reducers = Reducers(self.layout, specs[0].view)
        self.nodes = link_nodes(specs, self.reducers, hooks)
        self.retry_policy_for, self.pool, self.cache = retry_policy_for, pool, cache
        start = self.nodes[specs[-1].name if specs[-1].is_entry else START]
        assert isinstance(start, StartNode)
        self.start = start
        self.has_joins = any(map(attrgetter("barriers"), specs)) or any(map(attrgetter("defer"), specs))
        self.has_expiry = bool(self.reducers.transient)
        self.has_cached_nodes = any(map(attrgetter("cache_policy"), specs))
        handlers = [*filter(None, map(attrgetter("handler"), self.nodes.values()))]
        self.has_handlers = bool(handlers)
        self.awaits = any(map(attrgetter("awaits"), (*self.nodes.values(), *handlers)))
        if retry_policy_for is not None:
            for node in self.nodes.values():
                node.plain = False
        if pool is not None:
            from wireloop.graph.pooling import call_on

            for node in self.nodes.values():
                if node is not start and node.function is not None:
                    node.function, node.plain = partial(call_on, pool, node.function), False
        self.needs_kernel = self.has_handlers or not all(map(attrgetter("plain"), self.nodes.values()))

    @cached_property
    def calls_tasks(self) -> bool:
        """Whether a node is seen to call a `@task`, whose updates come while that node still runs."""
        from wireloop.graph.discovery import names_a_task

        callees = [node.spec.callee for node in self.nodes.values()]
        return self.start.spec.is_entry or any(names_a_task(callee.target) for callee in callees if callee)

    # The scheduler's entry

    def run_tasks(self, run: StepRun, tasks: list[StepTask]) -> Awaitable[None]:
        """Finish every task, overlapping them, or raise the first failure. `run.commit` reports a pause.

        A handler's task takes the place in `tasks` of the one that failed.
        """
        run.tasks = tasks
        if self.has_cached_nodes or (run.journal is not None and run.journal.recorded):
            return self._settle_known_first(run, tasks)
        return self._dispatch(run, tasks)

    def _dispatch(self, run: StepRun, tasks: list[StepTask]) -> Awaitable[None]:
        if run.step_timeout is None and len(tasks) == 1:
            return self.finish(tasks[0])
        on_loop = self.awaits and run.is_async and any(task.invoker.awaits for task in tasks)
        inline = self.pool is None and run.step_timeout is None
        items = [*tasks] if self.has_handlers else tasks
        return Overlap(run, self.finish, run.max_concurrency).run_all(items, on_loop=on_loop, inline=inline)

    async def _settle_known_first(self, run: StepRun, tasks: list[StepTask]) -> None:
        """Finish the tasks whose results are recorded or cached, and then the others."""
        if run.journal is not None and run.journal.recorded:
            for task in tasks:
                if (failure := run.journal.failure_to_handle(task)) is not None:
                    task = _hand_to_handler(task, failure)
                if run.journal.has_result(task):
                    await self.finish(task)
            tasks = [task for task in tasks if not task.finished]
        if self.has_cached_nodes and run.cache is not None:
            for task in tasks:
                task.invoker.look_up(task)
            for task in tasks:
                if task.cached:
                    await self.finish(task)
            tasks = [task for task in tasks if not task.cached]
        if tasks:
            await self._dispatch(run, tasks)

    async def finish(self, task: StepTask) -> None:
        """Take `task` through the invoker. It ends finished or halted, or its failure is raised."""
        run, node = task.run, task.invoker
        try:
            if self.retry_policy_for is not None and (policy := self.retry_policy_for(node.name)):
                task.retry = retry_policies(policy)
            await node.invoke(task)
            task.finished = True
        except GraphBubbleUp as signal:
            task.halt(signal)
            task.emit("task_pause")
        except Exception as error:
            task.finished = False
            task.blame(error)
            if "task_end" in run.wanted:
                task.emit("task_end", exception=error)
            if rejects_answer(error):  # The siblings may have good answers, and go on.
                task.signal, run.halted = error, True
                return
            if task.gave_up:
                return
            if node.handler is None:
                run.failing = True
                run.wake()
                raise
            return await self.finish(_hand_to_handler(task, error))
        if "task_end" in run.wanted:
            task.emit("task_end")

    # One step, for a caller that plans its own

    def execute_node_with_retry(self, name: str, state: Values, **step: Unpack[StepArguments]) -> NodeResult:
        """Run one node under its retry policy, and leave `state` as it is."""
        return drive(*self._step(state, [name], (), step, apply=False))[0]

    async def aexecute_node_with_retry(
        self, name: str, state: Values, **step: Unpack[StepArguments]
    ) -> NodeResult:
        return (await call_async(*self._step(state, [name], (), step, apply=False)))[0]

    def run_one(self, name: str, state: Values, **step: Unpack[StepArguments]) -> NodeResult:
        """Run one node, and apply its writes to `state`."""
        return self.run_parallel([name], state, **step)[0]

    async def arun_one(self, name: str, state: Values, **step: Unpack[StepArguments]) -> NodeResult:
        return (await self.arun_parallel([name], state, **step))[0]

    def run_parallel(
        self, ready: Sequence[str], state: Values, **step: Unpack[StepArguments]
    ) -> list[NodeResult]:
        """Run nodes at once, each on `state` as it is now. Results, writes and trace follow `ready`.

        If one fails or pauses, that is raised, and `state` and the trace stay as they were.
        """
        return drive(*self._step(state, ready, (), step))

    async def arun_parallel(
        self, ready: Sequence[str], state: Values, **step: Unpack[StepArguments]
    ) -> list[NodeResult]:
        return await call_async(*self._step(state, ready, (), step))

    def run_sends(
        self, sends: Sequence[Send], state: Values, **step: Unpack[StepArguments]
    ) -> list[NodeResult]:
        """As `run_parallel`, with one task and one routing for each Send, in send order."""
        return drive(*self._step(state, (), sends, step))

    async def arun_sends(
        self, sends: Sequence[Send], state: Values, **step: Unpack[StepArguments]
    ) -> list[NodeResult]:
        return await call_async(*self._step(state, (), sends, step))

    def _step(
        self,
        state: Values,
        ready: Sequence[str],
        sends: Sequence[Send],
        given: StepArguments,
        apply: bool = True,
    ) -> tuple[Coroutine[Any, Any, list[NodeResult]], StepRun]:
        for name in (*ready, *(send.node for send in sends)):
            if name not in self.nodes:
                raise KeyError(f"The executor has no node {name!r}.{did_you_mean(name, self.nodes)}")
        run = StepRun(self, frozenset())
        run.values = self.layout.ordered({**run.values, **state})
        run.ready, run.sends = tuple(self.nodes[name] for name in ready), sends
        run.step, run.cache = given.get("step", 1) - 1, self.cache
        if "on_event" in given:
            run.listen(given["on_event"])
        if "replay" in given or "journal" in given:
            from wireloop.graph.journaling import StepJournal

            StepJournal(run, given.get("journal"), commits=False).recorded = given.get("replay", {})

        async def steps() -> list[NodeResult]:
            tasks = run.plan()
            await self.run_tasks(run, tasks)
            if run.halted:
                raise halt_of(tasks)
            if apply:
                run.commit(tasks)
                for key in self.reducers.transient:
                    state.pop(key, None)
                state.update(run.values)
                given.get("trace", []).extend(task.name for task in tasks)
            return [_result_of(task) for task in tasks]

        return steps(), run


def _described(nodes: Mapping[str, Any], layout: Layout | type) -> tuple[Layout, Sequence[NodeSpec]]:
    if isinstance(layout, Layout):
        return layout, [*nodes.values()]
    layout = Layout([schema := Schema(layout)])
    view = layout.view(schema)
    specs = {START: NodeSpec(START, None, view)}
    for name, node in nodes.items():
        specs[name] = (
            node if isinstance(node, NodeSpec) else NodeSpec(name, Callee(node, f"Node {name!r}"), view)
        )
    return layout, [*specs.values()]


def _hand_to_handler(failed: StepTask, error: BaseException) -> StepTask:
    run, node = failed.run, failed.invoker
    assert node.handler is not None and isinstance(run.tasks, list)
    task = StepTask(run, node.handler, failed.input, failed.step, failed.index)
    task.handles = NodeError(node.name, error)
    position = run.tasks.index(failed) if failed.index is None else len(run.ready) + failed.index
    run.tasks[position] = task
    return task


def _result_of(task: StepTask) -> NodeResult:
    goto = tuple(node.name for node in task.goto)
    return NodeResult(task.name, [*task.writes], goto, tuple(task.sends), task.replayed)
