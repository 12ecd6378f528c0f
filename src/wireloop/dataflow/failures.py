"""What goes wrong in a run: the failure of a node, the firing limit and a stall."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wireloop.dataflow.firing import CONTROL_FLOW, Abort, Firing
from wireloop.dataflow.result import NodeFailure
from wireloop.errors import (
    GraphRecursionError,
    JournalError,
    NodeCancelledError,
    RunError,
    StopExecution,
)
from wireloop.kernel.interrupts import rejects_answer
from wireloop.kernel.invoker import cancelled_itself
from wireloop.kernel.run import MAX_DEPTH
from wireloop.kernel.wording import message_of, quoted

if TYPE_CHECKING:
    from wireloop.dataflow.flow import Flow, Values
    from wireloop.dataflow.plan import PlannedNode
    from wireloop.dataflow.run import FlowRun

_STARVED_SHOWN = 20


def result_of_raising(run: FlowRun, node: PlannedNode, error: BaseException) -> Values:
    run.calling = None
    if cancelled_itself(Firing(run, node, {}), error):
        cause, error = error, NodeCancelledError(node.id)
        error.__cause__ = cause
    if not isinstance(error, Exception):
        raise error
    if isinstance(error, CONTROL_FLOW) or rejects_answer(error):
        if isinstance(error, StopExecution) and run.journal is not None:
            run.journal.fired(node, {})
        raise error
    if isinstance(error, JournalError) and run.journal is not None:
        raise error
    if not node.reports_errors:
        fail(run, node, message_of(error), error)
    return {"error": str(error)}


def examine(run: FlowRun, node: PlannedNode, result: Values) -> None:
    """Note the failure or the metrics that a result reports."""
    if result.get("error") is not None and not node.reports_errors:
        fail(run, node, str(result["error"]))
    try:
        if result.get("done") and result.get("metrics"):
            run.metrics = result["metrics"]
    except ValueError:  # An array is neither true nor false, and so is no verdict.
        pass


def fail(run: FlowRun, node: PlannedNode, message: str, error: Exception | None = None) -> None:
    if not isinstance(run.failures, list):
        run.failures, run.is_uneventful = [], False
    run.failures.append(NodeFailure(node.id, node.flat.type, run.step, message))
    if error is not None and run.first_exception is None:
        Firing(run, node, {}).blame(error)
        run.first_exception = error
    if run.journal is not None:
        run.journal.failed(node, message)
    if (run.outermost or run).runaway and _is_recursion(error):
        if type(error) is GraphRecursionError and run.depth >= MAX_DEPTH:
            (run.outermost or run).wake()  # Those that wait in `Recursion.admit`.
        run.flow.discard_inputs_of_the_queue()
        raise Abort("strict")
    if run.options.get("strict"):
        raise Abort("strict")


def _is_recursion(error: BaseException | None) -> bool:
    """Whether graphs have nested past the limit. To go on would take each sibling down to that again."""
    while isinstance(error, RunError):
        error = error.__cause__
    return isinstance(error, GraphRecursionError)


def limit_reached(run: FlowRun, node: PlannedNode) -> Abort:
    return Abort(
        "firing_limit",
        f"The run reached its limit of {run.firing_limit} firings with node {node.flat.place} still due. "
        "Look for a cycle of wires that nothing ends, or raise the step_budget.",
    )


def stall(flow: Flow) -> Abort:
    loop = max(flow.open_loops(), key=lambda loop: loop.scope.depth)
    starved = [
        f"node {node.flat.place} has {quoted(buffer)} but lacks {quoted(lacking)}"
        for node, buffer in sorted(flow.pending.items(), key=lambda pair: pair[0].flat.index)
        if buffer and (lacking := flow.lacking(node)) and not (node.is_iter_in and node.loop in flow.loops)
    ]
    if len(starved) > _STARVED_SHOWN:
        starved[_STARVED_SHOWN:] = [f"and {len(starved) - _STARVED_SHOWN} more"]
    return Abort(
        "stalled",
        f"The loop {loop.id!r} stalled in its iteration {flow.loops[loop].count + 1}: "
        f"{'; '.join(starved) or f'no value reached its iterOut {loop.iter_out.flat.place}'}. "
        "A value that every iteration needs must come through a persistent slot of the iterIn.",
    )
