"""What comes before and after each step of a run that is saved, streamed, listened to, or may be stopped."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from wireloop.constants import START
from wireloop.errors import GraphDrained, GraphInterrupt, RunCancelled
from wireloop.graph.layout import Values
from wireloop.graph.run import StepRun
from wireloop.graph.task import StepTask


async def open_step(run: StepRun) -> None:
    """Return once the next step may begin; or raise what pauses or ends the run before it."""
    if run.interrupt_before and run.reentry is None and _any_of(run.next_names(), run.interrupt_before):
        raise _breakpoint(run, "before")
    if run.stream is not None:
        await run.stream.hand_over(run)
    if run.is_async and run.is_due_to_yield():
        await run.let_others_run()
    if run.cancelled:
        raise RunCancelled
    if run.control is not None and run.control.drain_reason is not None and _can_drain(run):
        raise GraphDrained(run.control.drain_reason)


async def close_step(run: StepRun, tasks: Sequence[StepTask]) -> Values:
    """Apply the results of `tasks`, save the step and tell of it. Returns its changes."""
    run.tasks = tasks
    changes = run.commit(tasks)
    if (journal := run.journal) is not None:
        if journal.blocking and run.loop is not None:
            await run.off_loop()
        journal.commit_step(run, tasks, changes)
    run.tasks = ()

    if wanted := run.wanted:
        if changes and "values" in wanted:
            run.emit("values", data=changes)
        if journal is not None and "checkpoint" in wanted:
            run.emit("checkpoint")
        if "step_end" in wanted and tasks[0].name != START:
            run.emit("step_end", data={"trace": [task.name for task in tasks]})
            await run.deliver_events()
    if run.interrupt_after:
        names = [name for task in tasks for name in (task.name, task.handles and task.handles.node) if name]
        if _any_of(names, run.interrupt_after):
            raise _breakpoint(run, "after")
    return changes


def _any_of(names: Sequence[str], chosen: Collection[str]) -> bool:
    return any(name in chosen for name in names)


def _can_drain(run: StepRun) -> bool:
    """A subgraph that does not save as it goes finishes instead, or a resume would repeat its steps."""
    return run.parent is None or (run.journal is not None and run.durability != "exit")


def _breakpoint(run: StepRun, phase: str) -> GraphInterrupt:
    run.phase = phase
    return GraphInterrupt()
