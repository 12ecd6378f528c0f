"""The turns of a loop: how an iteration opens, how it is recorded, and how the loop ends."""

from __future__ import annotations

from operator import attrgetter
from typing import TYPE_CHECKING, Any

from wireloop.dataflow.failures import fail

if TYPE_CHECKING:
    from wireloop.dataflow.flow import LoopState, Values
    from wireloop.dataflow.plan import PlannedLoop
    from wireloop.dataflow.run import FlowRun

_is_top_level = attrgetter("flat.is_top_level")


def open_iteration(run: FlowRun, loop: PlannedLoop, state: LoopState) -> Values:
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


def turn(run: FlowRun, loop: PlannedLoop, state: LoopState, result: Values) -> bool:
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
        fail(run, loop.iter_out, f"its 'stop' is neither true nor false: {error}", error)
    run.terminated |= loop.is_primary
    end_loop(run, loop)
    return False


def end_loop(run: FlowRun, loop: PlannedLoop) -> None:
    if dropped := run.flow.end(loop):
        run.warn_of_unconsumed(dropped, f"the loop {loop.id!r} ended first")
    if run.journal is not None:
        run.journal.loop_ended(loop, dropped)


def step_view(run: FlowRun, loop: PlannedLoop) -> dict[str, Any]:
    """The `data` of a `step_end` event."""
    if not loop.is_primary:
        return {"primary": False}
    outputs, taken = {}, run.flow.taken
    for node in sorted(taken, key=_is_top_level) if len(taken) > 1 else taken:
        outputs[node.config.get("portName") or node.id] = taken[node]
    return {"primary": True, "outputs": outputs, "containers": run.containers}
