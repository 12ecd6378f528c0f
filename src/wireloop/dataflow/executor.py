"""`GraphExecutor`: starts one run, lets others steer it, and sees it to its end."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from wireloop.dataflow.firing import ON_LOOP
from wireloop.dataflow.lifecycle import execute
from wireloop.dataflow.nodeset import nodeset_name
from wireloop.dataflow.options import RunOptions, configure
from wireloop.dataflow.registry import find_nodeset
from wireloop.dataflow.result import RunResult, verdict
from wireloop.dataflow.run import FlowRun
from wireloop.errors import BadInputError, GraphInterrupt, RunError
from wireloop.kernel.driver import drive
from wireloop.kernel.suggest import did_you_mean
from wireloop.kernel.task import current_task
from wireloop.lazy import loaded

if TYPE_CHECKING:
    from wireloop.dataflow.containers import Container
    from wireloop.dataflow.nodeset import EnvPanel
    from wireloop.dataflow.plan import Plan
    from wireloop.types import Command


class GraphExecutor:
    """One run of a graph. Any thread may steer it and look at it."""

    def __init__(
        self, plan: Plan, inputs: Mapping[str, Any] | Command[Any] | None, options: RunOptions
    ) -> None:
        if type(inputs) is not dict:
            inputs = _inputs_in(inputs, options)
        self._run = run = FlowRun(plan, inputs, options)
        self._contexts = run.contexts
        if options:
            configure(run, options)

    # Running

    def run(self) -> RunResult:
        """Run to the end, or to an interrupt. A failed run raises `RunError`."""
        run = self._run
        run.begin(self)
        drive(execute(run), run, returns=False)
        return RunResult(self, run) if run.status == "done" else self._other_outcome()

    async def arun(self) -> RunResult:
        """As `run`. Sync nodes share one worker thread, so they never block the event loop."""
        run = self._run
        run.begin(self)
        run.is_async, run.place, run.direct = True, ON_LOOP, ON_LOOP if run.plain else None
        await loaded("kernel.loops").drive_async(execute(run), run, pinned=True)
        return RunResult(self, run) if run.status == "done" else self._other_outcome()

    def _other_outcome(self) -> RunResult:
        run = self._run
        result = RunResult(self, run)
        result.status, kind, result.error = verdict(run)
        if kind is not None:
            raise RunError(str(result.error), kind, result) from run.first_exception
        if result.status == "interrupted" and run.parent is not None:
            raise GraphInterrupt(run.interrupts)
        return result

    # Steering

    def pause(self) -> None:
        """Hold the run before its next firing. Called before `run`, it starts paused."""
        self._run.steer().pause()

    def resume(self) -> None:
        self._run.steer().resume()

    def step(self) -> None:
        """Let the run go to the end of the primary loop's iteration, or one firing if there is none.

        Like `pause`, this returns at once; see `wait_until_paused`.
        """
        self._run.steer().step()

    def stop(self) -> None:
        """Abort before the next firing. The open loops end, and the after-loop stage still runs."""
        self._run.steer().stop()

    def wait_until_paused(self, timeout: float | None = None) -> bool:
        """Block until a pause or a step has taken hold. False if the run ended or the time ran out first."""
        return self._run.steer().wait_until_paused(timeout)

    def get_checkpoints(self) -> list[int]:
        """The steps that `restore_step` can go back to, ascending."""
        return [] if self._run.checkpoints is None else self._run.checkpoints.steps()

    def restore_step(self, step: int) -> bool:
        """Put the containers and the step counter back to that step, and drop the later checkpoints.

        False if there is no such checkpoint. Node state and values on wires are not rewound.
        """
        if self._run.executor is None:
            return self._run.restore_step(step)
        with self._run.steer().between_firings():
            return self._run.restore_step(step)

    def broadcast_signal(self, name: str, payload: Any = None) -> None:
        """Reset every state that listens to `name`."""
        self._run.signal(name, payload)

    # Looking at the run

    @property
    def status(self) -> str:
        """ "idle", "running" or "paused"; afterwards the result's status, or "cancelled"."""
        controls = self._run.controls
        return "paused" if controls is not None and controls.holding else self._run.status

    @property
    def step_counter(self) -> int:
        return self._run.step

    @property
    def containers(self) -> Mapping[str, Container]:
        return self._run.containers

    @property
    def metrics(self) -> Any:
        return self._run.metrics

    def node_state(self, node_id: str) -> dict[str, Any]:
        """What the node has kept in `ctx`; empty if it has not fired."""
        nodes = self._run.plan.by_id
        if node_id not in nodes:
            raise KeyError(f"The graph has no node {node_id!r}.{did_you_mean(node_id, nodes)}")
        ctx = self._contexts.get(nodes[node_id])
        return {} if ctx is None else dict(vars(ctx))

    def waiting(self) -> dict[str, list[str]]:
        """For each node that cannot fire for want of inputs, the ports that it lacks."""
        flow = self._run.flow
        unqueued = [node for node in self._run.plan.nodes if node not in flow.queued]
        return {node.id: ports for node in unqueued if (ports := flow.lacking(node))}

    def action_names(self) -> Mapping[int, str]:
        """The names that the graph's environment gives to its actions; empty if it gives none."""
        for name in dict.fromkeys(nodeset_name(node.type) for node in self._run.plan.graph.nodes):
            nodeset = find_nodeset(name)
            if nodeset and (names := nodeset.names_of_actions(self._run.built_resource(name))):
                return names
        return {}

    # For nodes, as `ctx.executor`

    @property
    def llm(self) -> Any:
        return self._run.options.get("llm")

    @property
    def idempotency_key(self) -> str:
        """Of the calling node's firing: the same on every retry and resume, and different for any other."""
        if (task := current_task()) is None:
            raise RuntimeError("Only a node that is firing has an idempotency key.")
        return task.idempotency_key

    def resource(self, nodeset: str) -> Any:
        """The run's `resources` entry, else one that the node set builds now and the run closes."""
        return self._run.resource(nodeset)

    def resource_log(self, nodeset: str) -> list[Any] | None:
        """A list, only ever appended to, that is stored with the run; None if the run is not stored.

        A node set keeps there what it needs to rebuild its resource on a resume.
        """
        return None if self._run.journal is None else self._run.journal.resource_log(nodeset)

    def get_env_panel(self, nodeset: str) -> EnvPanel | None:
        overrides = self._run.options.get("env_panel_overrides") or {}
        if nodeset in overrides:
            return overrides[nodeset]
        return found.panel if (found := find_nodeset(nodeset)) else None

    def get_server_url(self, nodeset: str) -> str | None:
        """None stands for the node set's default."""
        return (self._run.options.get("server_url_overrides") or {}).get(nodeset)


def _inputs_in(given: object, options: RunOptions) -> dict[str, Any]:
    if given is None:
        return {}
    if isinstance(given, Mapping):
        return dict(given)
    from wireloop.types import Command

    if isinstance(given, Command) and given.resume is not None and not (given.update or given.goto):
        options["resume"] = given.resume
        return {}
    raise BadInputError(f"Expected a dict of inputs by name, or Command(resume=...), not {given!r:.60}.")
