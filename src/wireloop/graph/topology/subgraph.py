"""The built-in `subgraph` node type."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wireloop.errors import GraphInterrupt, GraphRecursionError
from wireloop.graph.topology.run import MAX_STEPS, Steps, TopologyRun
from wireloop.graph.topology.task import TopologyTask
from wireloop.kernel.driver import call_async, drive
from wireloop.types import Command

if TYPE_CHECKING:
    from wireloop.graph.topology.plan import Plan


class Subgraph:
    """Runs a topology inside a task, and returns its nodes' writes as the task's own."""

    def __init__(self, plan: Plan, input_map: dict[str, str], output_map: dict[str, str]) -> None:
        self.plan, self.input_map, self.output_map = plan, input_map, output_map

    def call(self, task: TopologyTask) -> Command:
        run = TopologyRun(self.plan, MAX_STEPS)
        return drive(self._run(run, task), run)

    async def acall(self, task: TopologyTask) -> Command:
        run = TopologyRun(self.plan, MAX_STEPS)
        return await call_async(self._run(run, task), run)

    async def _run(self, run: TopologyRun, task: TopologyTask) -> Command:
        run.nest_in(task)
        # Attempts share a namespace, so that a later call continues the last of them.
        run.namespace, run.writes, run.executor = task.namespace, [], task.run.executor
        run.max_concurrency, given = task.run.max_concurrency, task.input
        if self.input_map:
            given = {inner: given.get(outer) for outer, inner in self.input_map.items()}
        retrying = task.attempt > task.first_attempt

        def begin() -> Steps:
            if run.journal and run.journal.head and not retrying:
                return run.resume(task.given if task.run.by_id and task.given else task.resume_value)
            return run.start(given)

        result = await run.call(begin)
        if result.status == "interrupted":
            raise GraphInterrupt(result.interrupts)
        if result.status == "step_limit":
            raise GraphRecursionError(f"The subgraph {task.name!r} did not end within {MAX_STEPS} steps.")
        if result.status == "barrier_stalled":
            problem = (
                f"The subgraph {task.name!r} ended while {sorted(run.signals)} still waited at a barrier."
            )
            task.run.warn("barrier_stalled", problem, task.name)
        if not self.output_map:
            return Command(update=run.writes)
        renamed = self.output_map
        return Command(update=[(renamed[name], value) for name, value in run.writes if name in renamed])
