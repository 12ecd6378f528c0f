"""Decides which node fires next, for every run: serial, overlapped or journaled.

The meaning of a graph is the order in which `drain` takes nodes from one first-in, first-out queue.
Steering, the journal and the lookahead only attend to that order, before and after each firing.
"""

from __future__ import annotations

from contextvars import Context, copy_context
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from wireloop.dataflow.feeders import must_wait
from wireloop.dataflow.firing import CONTROL_FLOW, ON_LOOP, Abort, Firing, complete
from wireloop.dataflow.flow import order_lists
from wireloop.dataflow.result import NodeFailure
from wireloop.errors import (
    GraphInterrupt,
    GraphRecursionError,
    JournalError,
    NodeCancelledError,
    RunCancelled,
    RunError,
    StopExecution,
)
from wireloop.kernel.driver import relay
from wireloop.kernel.interrupts import rejects_answer
from wireloop.kernel.invoker import cancelled_itself
from wireloop.kernel.task import set_current
from wireloop.kernel.wording import message_of, quoted

if TYPE_CHECKING:
    from wireloop.dataflow.flow import Flow, LoopState, Values
    from wireloop.dataflow.plan import PlannedLoop, PlannedNode
    from wireloop.dataflow.run import FlowRun
    from wireloop.dataflow.steering import Controls

_is_top_level = attrgetter("flat.is_top_level")
_STARVED_SHOWN = 20
_FIRINGS_PER_YIELD = 211
"""A prime, so that it does not keep falling on a loop's pivots."""


async def schedule(run: FlowRun) -> None:
    """Fire nodes until the queue is empty. After an abort, end the open loops and fire what follows them."""
    try:
        if not run.winding_down:
            try:
                if run.flow.closing is not None:  # A resumed run.
                    await settle(run)
                await drain(run)
                for state in run.flow.loops.values():
                    if state.is_open:
                        raise _stall(run.flow)
                return
            except (Abort, StopExecution) as abort:
                await _abort(run, abort)
                for loop in run.flow.open_loops():
                    if loop.is_root:
                        _end_loop(run, loop)
        try:
            await drain(run, only=run.plan.unowned)
        except (Abort, StopExecution) as abort:
            await _abort(run, abort)
    except GraphInterrupt as interrupt:
        run.interrupts, run.is_uneventful = interrupt.interrupts, False


async def drain(run: FlowRun, only: set[PlannedNode] | None = None) -> None:
    """Fire the queue's nodes, or `only` those among them, until none is left.

    This is the hot loop: what every firing does is written out here, and the rest is called. The outer
    loop takes a node from the queue. The inner one fires it, and goes straight on to a node that this
    would put at the head of an empty queue, unless something must have its say in between.
    """
    flow = run.flow
    queue, queued, pending, loops = flow.queue, flow.queued, flow.pending, flow.loops
    instances, contexts, journal = run.instances, run.contexts, run.journal
    variables = copy_context()
    variables.run(set_current, [run, None])
    straight_until = run.firing_limit if only is None else 0
    while queue if only is None else flow.bring_forward(only):
        node = queue.popleft()
        if node.loop is not None and queue and _is_sent_back(run, node, node.loop):
            continue
        if journal is not None and journal.has_news and journal.is_due_before(node):
            await journal.commit(node)
        if run.attended:
            await _attend(run, node)
        if run.firings >= run.firing_limit:
            raise _firing_limit(run, node)
        queued.remove(node)
        if not node.is_iter_in:
            inputs = pending.pop(node) if node in pending else {}
            if node.gathers:
                order_lists(node, inputs)

        while True:
            # Fire it: by a direct call, or none at all, unless something needs the invoker.
            run.firings += 1
            try:
                if node.place is run.direct:
                    instance = instances[node] if node in instances else run.instantiate(node)
                    run.calling = node
                    result = variables.copy().run(instance.forward, inputs, contexts[node])
                    if type(result) is not dict:
                        result = await _complete(run, node, result, variables.copy())
                    run.calling = None
                else:
                    if node.loop is not None:
                        loop = node.loop
                        if loop not in loops or not (state := loops[loop]).is_open:
                            state = flow.open(loop)
                        if node.is_iter_in:
                            inputs = _open_iteration(run, loop, state)
                    if node.is_echoed and run.plain:
                        result = inputs
                        if node.is_iter_in:
                            result["step"] = run.step
                        elif node.is_graph_out and inputs:
                            flow.taken[node] = inputs["value"]
                    elif node.is_skipped and run.plain and run.lookahead is None:
                        result = {}
                    elif journal is not None and node.place is journal.place_of_calls():
                        run.calling = node
                        task, result = journal.call(node, inputs)
                        if type(result) is not dict:
                            result = await _complete_journaled(task, result)
                        run.calling = None
                    else:
                        result = await _invoke(run, node, inputs)
            except BaseException as error:
                result = _result_of_raising(run, node, error)
            else:
                if "error" in result or "metrics" in result:
                    _examine(run, node, result)

            # Pass its result on.
            if journal is not None:
                journal.fired(node, result)
            if run.attended:
                _fired(run, result)
            if node.is_iter_out:
                if (
                    run.attended
                    or journal
                    or not run.plain
                    or (queue and not queued.isdisjoint(loop.settled))
                ):
                    await _close_iteration(run, loop, result)
                    break
                if not _turn(run, loop, state, result):
                    break
                node, result = loop.iter_in, pending[loop.iter_in]
                if queue or run.firings >= straight_until:
                    flow.enqueue(node)
                    break
                if len(result) != state.lasting_slots:
                    continue
                run.firings += 1  # The iterIn's result would be its slots as they are.
            if (
                not (queue or run.attended)
                and (heir := node.heir) is not None
                and run.firings < straight_until
            ):
                inputs = {}
                for wire in node.heir_wires:
                    if wire.handle in result:
                        inputs[wire.port] = result[wire.handle]
                    elif wire.declared is not None:
                        flow.note_strays(wire, result)
                if (
                    node.heir_needs in inputs
                    and heir not in pending
                    and (journal is None or not (journal.has_news and journal.is_due_before(heir)))
                ):
                    if node.other_wires:
                        flow.route(node.other_wires, result)
                    node = heir
                    continue
            if node.sends_at_once:
                flow.route(node.wires, result)
            elif node.is_latch:
                flow.latch(node, result)
            break


def _is_sent_back(run: FlowRun, pivot: PlannedNode, loop: PlannedLoop) -> bool:
    """Put the pivot at the back of the queue if it must wait, unless all there have waited in vain."""
    flow, (since, waits) = run.flow, run.waits
    if since != run.firings:
        waits = 0
    if waits > len(flow.queue) or not must_wait(run.plan, flow, pivot, loop):
        return False
    run.waits = run.firings, waits + 1
    flow.queue.append(pivot)
    if run.journal is not None:
        run.journal.sent_to_back(pivot)
    return True


# One firing


async def _attend(run: FlowRun, node: PlannedNode) -> None:
    """Wait while paused, honour a stop, and start what may run ahead."""
    controls = run.controls
    if controls is not None and controls.has_requests():
        await _obey(run, controls, node)
    if run.cancelled:
        raise RunCancelled
    if run.lookahead is not None and run.firings < run.firing_limit:
        run.lookahead.advance(node)


async def _obey(run: FlowRun, controls: Controls, node: PlannedNode) -> None:
    if controls.must_hold():
        if run.journal is not None:
            await run.journal.commit(node)
        await controls.hold()
    is_stopping = controls.is_stopping
    if run.journal is not None:  # With whatever was changed during the pause.
        await run.journal.commit(node)
    if is_stopping:
        raise Abort("stopped")
    run.in_single_step = controls.steps_by_firing


def _fired(run: FlowRun, result: Values) -> None:
    if run.lookahead is not None:
        run.lookahead.fired(result)
    if run.in_single_step and run.controls is not None:
        run.in_single_step = False
        run.controls.step_taken()


async def _invoke(run: FlowRun, node: PlannedNode, inputs: Values) -> Values:
    if run.firings % _FIRINGS_PER_YIELD == 0:
        await run.let_others_run()
    if not node.is_control:
        run.calling = node
    try:
        early = run.lookahead.claim(node) if run.lookahead is not None and node.independent else None
        task = early or Firing(run, node, inputs)
        if run.journal is not None:
            run.journal.began(task)
        if early is not None and run.lookahead is not None:
            return await run.lookahead.finish(early)
        result: Values = await node.invoker.invoke(task)
        if node.is_graph_out and "value" in task.input and not task.blocked:
            run.flow.taken[node] = task.input["value"]
        return result
    finally:
        run.calling = None
        if run.loop is not None:  # It may have moved.
            run.update_direct()


async def _complete(run: FlowRun, node: PlannedNode, value: Any, context: Context) -> Values:
    """The result of a direct call that has returned something other than a plain dict."""
    if node.place is ON_LOOP:
        context.run(set_current, [run, node])
        value = await relay(value.__await__(), context)
        if run.firings % _FIRINGS_PER_YIELD == 0:
            await run.let_others_run()
        if type(value) is dict:
            return value
    try:
        return await complete(Firing(run, node, {}), value)
    finally:
        run.update_direct()


async def _complete_journaled(task: Firing, value: Any) -> Values:
    result = await complete(task, value)
    if task.run.firings % _FIRINGS_PER_YIELD == 0:
        await task.run.let_others_run()
    return result


def _result_of_raising(run: FlowRun, node: PlannedNode, error: BaseException) -> Values:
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
        _fail(run, node, message_of(error), error)
    return {"error": str(error)}


def _examine(run: FlowRun, node: PlannedNode, result: Values) -> None:
    """Note the failure or the metrics that a result reports."""
    if result.get("error") is not None and not node.reports_errors:
        _fail(run, node, str(result["error"]))
    try:
        if result.get("done") and result.get("metrics"):
            run.metrics = result["metrics"]
    except ValueError:  # An array is neither true nor false, and so is no verdict.
        pass


def _fail(run: FlowRun, node: PlannedNode, message: str, error: Exception | None = None) -> None:
    if not isinstance(run.failures, list):
        run.failures, run.is_uneventful = [], False
    run.failures.append(NodeFailure(node.id, node.flat.type, run.step, message))
    if error is not None and run.first_exception is None:
        Firing(run, node, {}).blame(error)
        run.first_exception = error
    if run.journal is not None:
        run.journal.failed(node, message)
    if run.options.get("strict") or (run.outermost and run.outermost.runaway and _is_recursion(error)):
        raise Abort("strict")


def _is_recursion(error: BaseException | None) -> bool:
    """Whether graphs have nested past the limit. To go on would take each sibling down to that again."""
    while isinstance(error, RunError):
        error = error.__cause__
    return isinstance(error, GraphRecursionError)


# Loops


def _open_iteration(run: FlowRun, loop: PlannedLoop, state: LoopState) -> Values:
    """Take the iterIn's inputs: all its slots, of which those that do not persist are emptied."""
    if run.sends_step_signals:
        run.signal("step_start", {"step": state.count + 1, "scope_id": loop.id})
    slots = run.flow.pending[loop.iter_in]
    inputs = slots.copy()
    for name in loop.iter_in.one_shot:
        if name in slots:
            del slots[name]
    if loop.passes_slots_on:
        state.lasting_slots = len(slots)
    return inputs


async def _close_iteration(run: FlowRun, loop: PlannedLoop, result: Values) -> None:
    """Finish the boundary whose iterOut has given `result`."""
    flow, journal = run.flow, run.journal
    if not flow.queued.isdisjoint(loop.settled):
        flow.closing = loop, result
        await settle(run)
        return
    shown = _step_view(run, loop) if "step_end" in run.wanted else None
    if goes_on := _turn(run, loop, flow.loops[loop], result):
        flow.enqueue(loop.iter_in)
    if journal is not None:
        await journal.step_ended(loop)
    if loop.is_primary and run.controls is not None:
        run.controls.step_taken()
    if shown is not None:
        run.emit("step_end", scope_id=loop.id, data=shown)
        if run.loop is not None:
            await run.deliver_events()
    if goes_on and loop.is_primary and run.step_delay:
        await run.wait(lambda: run.controls and run.controls.is_stopping, run.step_delay)


async def settle(run: FlowRun) -> None:
    """Fire what still belongs to the iteration that is closing, and then close it."""
    flow = run.flow
    assert flow.closing is not None
    loop, result = flow.closing
    await drain(run, only=loop.settled)
    flow.closing = None
    await _close_iteration(run, loop, result)


def _turn(run: FlowRun, loop: PlannedLoop, state: LoopState, result: Values) -> bool:
    """Record a settled iteration. Then end the loop; or fill its slots, and say that its iterIn is due."""
    state.count += 1
    state.last = result
    if loop.is_primary:
        run.step += 1
    if run.sends_step_signals:
        run.signal("step_end", {"step": state.count, "scope_id": loop.id})
    if run.checkpoints is not None and loop.is_primary:
        run.checkpoints.save(run)
    try:
        if state.count < run.budgets[loop.index] and not (result.get("stop")):
            slots = run.flow.pending[loop.iter_in]
            for name, slot in loop.hand_offs:
                if name in result:
                    slots[slot] = result[name]
            return True
    except ValueError as error:
        _fail(run, loop.iter_out, f"its 'stop' is neither true nor false: {error}", error)
    run.terminated |= loop.is_primary
    _end_loop(run, loop)
    return False


def _end_loop(run: FlowRun, loop: PlannedLoop) -> None:
    if dropped := run.flow.end(loop):
        run.warn_of_unconsumed(dropped, f"the loop {loop.id!r} ended first")
    if run.journal is not None:
        run.journal.loop_ended(loop, dropped)


def _step_view(run: FlowRun, loop: PlannedLoop) -> dict[str, Any]:
    """The `data` of a `step_end` event."""
    if not loop.is_primary:
        return {"primary": False}
    outputs, taken = {}, run.flow.taken
    for node in sorted(taken, key=_is_top_level) if len(taken) > 1 else taken:
        outputs[node.config.get("portName") or node.id] = taken[node]
    return {"primary": True, "outputs": outputs, "containers": run.containers}


# Aborts


async def _abort(run: FlowRun, abort: Abort | StopExecution) -> None:
    if run.lookout is not None:
        await run.lookout.close(cancel=True)
    if isinstance(abort, Abort):
        run.aborts = [*run.aborts, abort.with_traceback(None)]
    else:
        run.terminated = True
    if run.journal is not None:
        await run.journal.aborted(abort.cause if isinstance(abort, Abort) else None)
    if run.controls is not None:
        run.controls.clear_stop()
    run.flow.discard_queue()
    run.winding_down, run.is_uneventful = True, False
    run.firings = 0


def _firing_limit(run: FlowRun, node: PlannedNode) -> Abort:
    return Abort(
        "firing_limit",
        f"The run reached its limit of {run.firing_limit} firings with node {node.flat.place} still due. "
        "Look for a cycle of wires that nothing ends, or raise the step_budget.",
    )


def _stall(flow: Flow) -> Abort:
    loop = max(flow.open_loops(), key=lambda loop: loop.scope.depth)
    starved = [
        f"node {node.flat.place} has {quoted(buffer)} but lacks {quoted(lacking)}"
        for node, buffer in flow.pending.items()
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
