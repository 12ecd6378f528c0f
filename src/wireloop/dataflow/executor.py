"""`GraphExecutor`: starts one run, lets others steer it, and sees it to its end."""

from __future__ import annotations

from _thread import get_ident
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from wireloop.dataflow.analysis import check_inputs
from wireloop.dataflow.nodeset import nodeset_name
from wireloop.dataflow.options import RunOptions, configure
from wireloop.dataflow.registry import find_nodeset
from wireloop.dataflow.result import RunResult, verdict
from wireloop.dataflow.run import FlowRun
from wireloop.dataflow.scheduler import schedule
from wireloop.errors import BadInputError, GraphInterrupt, RunError
from wireloop.kernel.driver import drive
from wireloop.kernel.events import logger
from wireloop.kernel.hooks import announce
from wireloop.kernel.invoker import describe
from wireloop.kernel.task import current_task

if TYPE_CHECKING:
    from wireloop.dataflow.containers import Container
    from wireloop.dataflow.context import NodeContext
    from wireloop.dataflow.nodeset import EnvPanel
    from wireloop.dataflow.plan import Plan
    from wireloop.types import Command


class GraphExecutor:
    """One run of a graph. Any thread may steer it and look at it."""

    _status = "idle"
    _contexts: Mapping[str, NodeContext] = {}

    def __init__(
        self,
        plan: Plan,
        inputs: Mapping[str, Any] | Command[Any] | None = None,
        **options: Unpack[RunOptions],
    ) -> None:
        self._run = run = FlowRun(plan)
        if inputs is not None and type(inputs) is not dict:
            inputs = _inputs_in(inputs, options)
        self._inputs = inputs
        if inputs:
            pending = run.flow.pending
            for name, value in inputs.items():
                if name not in plan.inputs:
                    check_inputs(plan.graph, inputs)
                for node in plan.inputs[name]:
                    pending[node] = {"value": value}
        if options:
            configure(run, options)

    # Running

    def run(self) -> RunResult:
        """Run to the end, or to an interrupt. A failed run raises `RunError`."""
        self._run.threads = (get_ident(),)
        return drive(self._execute(), self._run)

    async def arun(self) -> RunResult:
        """As `run`. Sync nodes share one worker thread, so they never block the event loop."""
        from wireloop.kernel.loops import drive_async

        self._run.is_async, self._run.direct = True, False
        return await drive_async(self._execute(), self._run, pinned=True)

    async def _execute(self) -> RunResult:
        run = self._run
        if self._status != "idle":
            raise RuntimeError("An executor runs once. Call Graph.run or Graph.executor again.")
        self._status, self._contexts, run.executor = "running", run.contexts, self
        graph = run.plan.graph
        try:
            if (parent := current_task()) is not None:
                _nest(run, parent)
            resumed = (
                run.saver is not None
                and (run.parent is None or run.claim is not None)
                and await self._open_journal()
            )
            try:
                if not resumed and (run.containers or run.wanted):
                    run.signal("run_start", {"graph_name": graph.name})
                if graph.hooks or graph.warnings or not run.plain:
                    await self._announce_start()
                if run.plan.can_overlap:
                    _look_ahead(run)
                await schedule(run)
                if run.lookahead is not None or run.journal is not None:
                    await _store_ending(run)
            except GeneratorExit:
                raise
            except BaseException as error:
                await self._break_off(error)
                raise
            status, kind, message = verdict(run) if run.failures or run.aborts or run.interrupts else _DONE
            if (run.flow.pending or run.plan.loops) and not run.interrupts:
                _warn_of_leftovers(run)
            if run.needs_tidying or run.containers or run.journal or graph.hooks or not run.plain:
                await self._finish(status, message)
        except BaseException:
            self._status = "error" if self._status == "running" else self._status
            raise
        else:
            self._status = status
        finally:
            run.end()
        result = RunResult(self, run)
        if status != "done":
            result.status, result.error = status, message
            if kind is not None:
                raise RunError(str(message), kind, result) from run.first_exception
            if status == "interrupted" and run.parent is not None:
                raise GraphInterrupt(run.interrupts)
        return result

    async def _open_journal(self) -> bool:
        """Claim the thread and load it. True if the run goes on from stored state."""
        from wireloop.dataflow.durable import Journal

        run = self._run
        if run.saver.blocking:
            await run.off_loop()
        return Journal(run).open(self._inputs or {})

    async def _announce_start(self) -> None:
        graph = self._run.plan.graph
        for issue in graph.warnings:
            logger().warning("%s", issue.message)
        await announce(
            self._run, "graph_start", graph.hooks, graph_name=graph.name, node_count=len(graph.nodes)
        )

    async def _break_off(self, error: BaseException) -> None:
        """End a run that was cancelled, or that the journal cannot serve."""
        run = self._run
        if not run.is_async:
            await run.off_loop()  # On a lent loop, `cancel` would cancel this very coroutine.
        run.cancel()
        try:
            if run.lookahead is not None:
                await run.lookahead.close(cancel=True)
        finally:
            if isinstance(error, Exception):
                await self._finish("error", describe(error), error)
            elif not run.abandoned:
                self._status = "cancelled"
                await self._finish("cancelled", None)

    async def _finish(self, status: str, error: str | None, exception: BaseException | None = None) -> None:
        run = self._run
        try:
            if run.journal is not None:
                await run.journal.close(status, exception)
        finally:
            if run.needs_tidying:
                await run.tidy()
        ending = {"terminated": run.terminated} if error is None else {"error": error}
        run.signal("run_end", {"step": run.step, **ending})
        hooks = run.plan.graph.hooks
        if error is None:
            await announce(run, "graph_complete", hooks, status=status, metrics=run.metrics, **ending)
        else:
            await announce(
                run, "graph_error", hooks, status=status, exception=exception or run.first_exception, **ending
            )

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
        return "paused" if self._status == "running" and controls and controls.holding else self._status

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
        if node_id not in self._run.plan.by_id:
            from wireloop.kernel.suggest import did_you_mean

            raise KeyError(f"The graph has no node {node_id!r}.{did_you_mean(node_id, self._run.plan.by_id)}")
        return dict(vars(self._contexts[node_id])) if node_id in self._contexts else {}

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


_DONE = ("done", None, None)


def _inputs_in(given: object, options: RunOptions) -> dict[str, Any]:
    from wireloop.types import Command

    if isinstance(given, Mapping):
        return dict(given)
    if isinstance(given, Command) and given.resume is not None and not (given.update or given.goto):
        options["resume"] = given.resume
        return {}
    raise BadInputError(f"Expected a dict of inputs by name, or Command(resume=...), not {given!r:.60}.")


def _nest(run: FlowRun, parent: Any) -> None:
    """Make a run that a node has started a part of that node's run, unless it has a thread of its own."""
    if run.saver is not None:
        return
    hooks, listeners = run.hooks, run.listeners
    run.nest_in(parent)
    run.use_hooks(hooks)
    for listener in listeners:
        run.listen(listener.callback, listener.kinds)
    if run.cache is None:
        run.cache = parent.run.cache


def _look_ahead(run: FlowRun) -> None:
    if run.options.get("max_concurrency") != 1 and not run.winding_down:
        from wireloop.dataflow.lookahead import Lookahead

        run.lookahead, run.attended = Lookahead(run), True


async def _store_ending(run: FlowRun) -> None:
    if run.lookahead is not None:
        await run.lookahead.close(cancel=False)
    if run.journal is not None:
        await run.journal.ended()


def _warn_of_leftovers(run: FlowRun) -> None:
    run.warn_of_unconsumed(run.flow.pending, "the run ended first")
    for loop in run.plan.loops:
        if loop not in run.flow.loops:
            lacking = run.flow.lacking(loop.iter_in)
            reason = f"it lacks {', '.join(map(repr, lacking))}" if lacking else "no seed reached it"
            run.warn("loop_not_started", f"The loop {loop.id!r} never started: {reason}.", loop.id)
