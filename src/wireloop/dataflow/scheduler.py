"""Decides which node fires next, for every run: serial, overlapped or journaled.

The meaning of a graph is the order in which `drain` takes nodes from one first-in, first-out queue.
Steering, the journal and the lookahead only attend to that order, before and after each firing.
"""

from __future__ import annotations

from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any

from wireloop.dataflow.failures import examine, limit_reached, result_of_raising, stall
from wireloop.dataflow.feeders import must_wait
from wireloop.dataflow.firing import ON_LOOP, Abort, Firing, attempt, complete
from wireloop.dataflow.flow import order_lists
from wireloop.dataflow.iterations import end_loop, open_iteration, step_view, turn
from wireloop.errors import (
    GraphInterrupt,
    RunCancelled,
    StopExecution,
)
from wireloop.kernel.driver import relay
from wireloop.kernel.task import set_current

if TYPE_CHECKING:
    from wireloop.dataflow.flow import Values
    from wireloop.dataflow.plan import PlannedLoop, PlannedNode
    from wireloop.dataflow.run import FlowRun
    from wireloop.dataflow.steering import Controls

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
                        raise stall(run.flow)
                return
            except (Abort, StopExecution) as abort:
                await _abort(run, abort)
                for loop in run.flow.open_loops():
                    if loop.is_root:
                        end_loop(run, loop)
        try:
            await drain(run, only=run.plan.unowned)
        except (Abort, StopExecution) as abort:
            await _abort(run, abort)
    except GraphInterrupt as interrupt:
        run.interrupts, run.is_uneventful = interrupt.interrupts, False


async def drain(run: FlowRun, only: set[PlannedNode] | None = None) -> None:
    """Fire the queue's nodes, or `only` those among them, until none is left.

    This is the hot loop: what every firing does is written out here, and the rest is called. The outer
    loop takes a node from the queue, and the inner one fires it. If the queue is then empty, the next node
    is known: the iterIn after its iterOut, or else the node's `heir`. The inner loop goes straight on to
    that, unless steering, the lookahead, a commit or the firing limit must have its say in between.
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
            if journal.must_leave_loop:
                await run.off_loop()
            journal.commit_before(node)
        if run.attended:
            await _attend(run, node)
        if run.firings >= run.firing_limit:
            raise limit_reached(run, node)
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
                    context = variables.copy()
                    if journal is not None:
                        journal.enter(node, inputs, context)
                    result = context.run(instance.forward, inputs, contexts[node])
                    if type(result) is not dict:
                        result = await _complete(run, node, result, context)
                    run.calling = None
                else:
                    if node.loop is not None:
                        loop = node.loop
                        if loop not in loops or not (state := loops[loop]).is_open:
                            state = flow.open(loop)
                        if node.is_iter_in:
                            inputs = open_iteration(run, loop, state)
                    if node.is_echoed and run.plain:
                        result = inputs
                        if node.is_iter_in:
                            result["step"] = run.step
                        elif node.is_graph_out and inputs:
                            flow.taken[node] = inputs["value"]
                    elif node.is_skipped and run.plain and run.lookahead is None:
                        result = {}
                    else:
                        result = await _invoke(run, node, inputs)
            except BaseException as error:
                result = result_of_raising(run, node, error)
            else:
                if "error" in result or "metrics" in result:
                    examine(run, node, result)

            # Pass its result on.
            if journal is not None:
                journal.fired(node, result)
            if run.attended:
                _fired(run, result)
            if node.is_iter_out:
                if (
                    run.attended
                    or not run.plain
                    or (queue and not queued.isdisjoint(loop.settled))
                    or (journal is not None and (queue or journal.must_leave_loop))
                ):
                    await _close_iteration(run, loop, result)
                    break
                goes_on = turn(run, loop, state, result)
                if journal is not None:
                    journal.step_ended(loop, loop.iter_in if goes_on else None)
                if not goes_on:
                    break
                node, result = loop.iter_in, pending[loop.iter_in]
                if queue or run.firings >= straight_until or run.attended:
                    flow.enqueue(node)
                    break
                if len(result) != state.lasting_slots:
                    continue
                run.firings += 1  # The iterIn's result would be its slots as they are.
                if journal is not None:
                    journal.fired(node, result)
            while (
                queue
                and queue[0].is_mute
                and run.direct
                and journal is None
                and not run.attended
                and run.firings < straight_until
            ):
                run.firings += 1  # Its turn is next. It has nothing to do, and this result nothing for it.
                queued.remove(queue[0])
                del pending[queue.popleft()]
            if not (queue or run.attended) and (heir := node.heir) and run.firings < straight_until:
                inputs = pending.pop(heir) if heir in pending else {}
                for wire in node.heir_wires:
                    if wire.handle in result:
                        inputs[wire.port] = result[wire.handle]
                    elif wire.declared is not None:
                        flow.note_strays(wire, result)
                if node.heir_needs in inputs and not (
                    journal is not None and journal.has_news and journal.is_due_before(heir)
                ):
                    if node.other_wires:
                        flow.route(node.other_wires, result)
                    node = heir
                    continue
                if inputs:
                    pending[heir] = inputs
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
        if run.place in node.attempted_at:
            if run.journal is not None:
                run.journal.replay(task)
            result = await attempt(task)
        else:
            result = await node.invoker.invoke(task)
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
        if run.journal is None:
            context.run(set_current, [run, node])
        value = await relay(value.__await__(), context)
        if run.firings % _FIRINGS_PER_YIELD == 0:
            await run.let_others_run()
        if type(value) is dict:
            return value
    try:
        return await complete(Firing(run, node, {}) if run.journal is None else run.journal.task(), value)
    finally:
        run.update_direct()


# Loops


async def _close_iteration(run: FlowRun, loop: PlannedLoop, result: Values) -> None:
    """Finish the boundary whose iterOut has given `result`."""
    flow, journal = run.flow, run.journal
    if not flow.queued.isdisjoint(loop.settled):
        flow.closing = loop, result
        await settle(run)
        return
    shown = step_view(run, loop) if "step_end" in run.wanted else None
    if goes_on := turn(run, loop, flow.loops[loop], result):
        flow.enqueue(loop.iter_in)
    if journal is not None:
        if journal.must_leave_loop:
            await run.off_loop()
        journal.step_ended(loop, None)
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
