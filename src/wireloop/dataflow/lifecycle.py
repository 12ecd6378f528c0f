"""A run from its start to its end: what comes before the first firing and after the last, however it ends."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wireloop.dataflow.recursion import recursion_around, runs_inside_itself
from wireloop.dataflow.result import verdict
from wireloop.dataflow.scheduler import schedule
from wireloop.kernel.events import logger
from wireloop.kernel.hooks import announce
from wireloop.kernel.suggest import did_you_mean
from wireloop.kernel.task import Task, current_task
from wireloop.kernel.wording import message_of, quoted

if TYPE_CHECKING:
    from wireloop.dataflow.run import FlowRun


async def execute(run: FlowRun) -> None:
    """A run that uses no feature passes all but `schedule` by."""
    try:
        parent = current_task()
        is_bare = run.is_bare and parent is None
        is_resumed = not is_bare and await _open(run, parent)
        try:
            if not is_bare:
                await _start(run, is_resumed)
            await schedule(run)
            if not is_bare:
                await _conclude(run)
        except GeneratorExit:
            raise
        except BaseException as error:
            await _break_off(run, error)
            raise
        if is_bare and run.is_uneventful:
            if run.flow.pending or run.flow.strays or run.plan.loops:
                _warn_of_leftovers(run)
            run.status = "done"
        else:
            await _end(run)
    except BaseException:
        run.status = "cancelled" if run.status == "cancelled" else "error"
        raise
    finally:
        if run.depth:
            run.come_up()
            if run.is_recursive:
                recursion_around(run).runs.discard(run)
        run.let_go()


async def _open(run: FlowRun, parent: Task | None) -> bool:
    """Join the enclosing run, and claim the thread. True if the run goes on from stored state."""
    has_own_thread = run.saver is not None
    if parent is not None and not has_own_thread:
        _nest(run, parent)
        if runs_inside_itself(run):
            run.is_recursive = True
            await recursion_around(run).admit(run)
    if not has_own_thread and run.claim is None:
        run.update_direct()
        return False
    from wireloop.dataflow.journaling import FlowJournal

    if run.saver.blocking:
        await run.off_loop()
    return FlowJournal(run).open()


def _nest(run: FlowRun, parent: Task) -> None:
    hooks, listeners, run.listeners = run.hooks, run.listeners, ()
    run.nest_in(parent)
    run.use_hooks(hooks)
    for listener in listeners:
        run.listen(listener.callback, listener.kinds)
    if run.cache is None:
        run.cache = parent.run.cache


async def _start(run: FlowRun, is_resumed: bool) -> None:
    graph = run.plan.graph
    for issue in graph.warnings:
        logger().warning("%s", issue.message)
    run.sends_step_signals = run.plan.has_step_states or "signal" in run.wanted
    if not is_resumed:
        run.signal("run_start", {"graph_name": graph.name})
    if graph.hooks or not run.plain:
        await announce(run, "graph_start", graph.hooks, graph_name=graph.name, node_count=len(graph.nodes))
    if run.plan.can_overlap and run.options.get("max_concurrency") != 1 and not run.winding_down:
        from wireloop.dataflow.lookahead import Lookahead

        run.lookout = Lookahead(run)


async def _conclude(run: FlowRun) -> None:
    if run.lookout is not None:
        await run.lookout.close(cancel=False)
    if run.journal is not None:
        await run.journal.ended()


async def _end(run: FlowRun) -> None:
    status, _, error = verdict(run)
    if status != "interrupted":
        _warn_of_leftovers(run)
    await _finish(run, status, error)


async def _break_off(run: FlowRun, error: BaseException) -> None:
    """End a run that was cancelled, or that the journal cannot serve."""
    if not run.is_async:
        await run.off_loop()  # On a lent loop, `cancel` would cancel this very coroutine.
    run.cancel()
    await run.off_loop()  # Here a repeated cancellation cannot cut the ending short.
    try:
        if run.lookout is not None:
            await run.lookout.close(cancel=True)
    finally:
        if isinstance(error, Exception):
            await _finish(run, "error", message_of(error), error)
        else:
            await _finish(run, "cancelled", None)


async def _finish(run: FlowRun, status: str, error: str | None, exception: Exception | None = None) -> None:
    try:
        if run.journal is not None:
            await run.journal.close(status, exception)
    finally:
        if run.needs_tidying:
            await run.tidy()
    ending = {"terminated": run.terminated} if error is None else {"error": error}
    run.signal("run_end", {"step": run.step, **ending})
    run.status = status
    hooks = run.plan.graph.hooks
    if error is not None:
        cause = exception or run.first_exception
        await announce(run, "graph_error", hooks, status=status, exception=cause, **ending)
    elif hooks or not run.plain:
        await announce(run, "graph_complete", hooks, status=status, metrics=run.metrics, **ending)


def _warn_of_leftovers(run: FlowRun) -> None:
    for node in run.flow.pending:
        if not node.is_iter_in:  # Slots may stay filled.
            run.warn_of_unconsumed(run.flow.pending, "the run ended first")
            break
    for wire, keys in run.flow.strays.items() if run.flow.strays else ():
        for key in sorted(keys - {"error", "done", "metrics"}, key=str):
            if advice := did_you_mean(key, [wire.handle]):
                message = f"Node {wire.source.id!r} returned {key!r}, which is not among its outputs.{advice}"
                run.warn("unknown_output", message, wire.source.id)
    for loop in run.plan.loops:
        if loop not in run.flow.loops:
            lacking = run.flow.lacking(loop.iter_in)
            reason = "the run was cut short" if run.winding_down else "no seed reached it"
            if lacking:
                reason = f"it lacks {quoted(lacking)}"
            run.warn("loop_not_started", f"The loop {loop.id!r} never started: {reason}.", loop.id)
