"""The super-step loop: plan, run, commit, until no task is left."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import cache
from typing import Any

from wireloop.constants import START
from wireloop.errors import (
    EmptyInputError,
    GraphDrained,
    GraphInterrupt,
    GraphRecursionError,
    RunCancelled,
)
from wireloop.graph.ending import announce, end_early, end_run
from wireloop.graph.layout import Values
from wireloop.graph.outputs import last_output
from wireloop.graph.plain import Siblings, take_input, take_lone_steps
from wireloop.graph.results import check_command
from wireloop.graph.run import StepRun
from wireloop.graph.task import StepTask
from wireloop.types import Command

# Async nodes that never wait would otherwise keep the event loop from every other task.
STEPS_PER_TURN = 64

# What the invoker reports of an attempt.
_KERNEL_KINDS = frozenset({"node_start", "node_finish", "node_error", "node_interrupt"})


async def run_graph(run: StepRun, input: Any) -> None:
    """Take `run` to its end. A root run that pauses returns too, with `run.interrupts` set."""
    try:
        if run.saver is not None:
            await _opener(run.parent is not None)(run, input)
        else:
            run.input = input if type(input) is dict else _checked_input(run, input)
        if not run.plain:
            await _begin_run(run)
        elif (start := run.executor.start).instant:  # Taking the input in runs none of the user's code.
            changes = take_input(run, start, input)
        while (ready := run.ready) or run.sends:
            if not run.plain:
                changes = await _attend_step(run, run.plan())
            elif run.control is not None and _can_drain(run):  # A plain run has one only once it is drained.
                raise GraphDrained(run.control.drain_reason or "")
            elif len(ready) == 1 and not run.sends and ready[0].plain:
                changes = take_lone_steps(run, ready[0])
            elif run.executor.needs_kernel:
                await run.executor.run_tasks(run, tasks := run.plan())
                changes, run.tasks = run.commit(tasks), ()
            else:
                if (rest := (siblings := Siblings()).begin(run)) is not None:
                    await rest
                changes, run.tasks = siblings.commit(run), ()
            if run.step >= run.stop:
                raise _out_of_steps(run)
        if run.executor.reducers.model is not None and run.journal is None:
            run.executor.reducers.validate(run, changes)
    except BaseException as ending:
        if not await end_early(run, ending):
            raise
    else:
        if not run.plain:
            await end_run(run, "done")
    finally:
        run.tasks = ()  # They refer back to the run, and would keep its values until the next collection.


async def run_watched(run: StepRun, input: Any) -> None:
    """`run_graph`, as one chain run for LangChain's callbacks."""
    assert run.watch is not None

    async def whole() -> Any:
        await run_graph(run, input)
        if run.stream is not None:  # `astream_events` must read the last chunks before it hears of the end.
            run.stream.release()
            await run.stream.outbox.hand_over(run, live=False)
        return last_output(run)

    await run.watch(run, run.name, run.config, input, whole)


async def run_streamed(run: StepRun, input: Any) -> None:
    assert run.stream is not None
    try:
        await (run_watched if run.watch else run_graph)(run, input)
    finally:
        run.stream.release()


@cache
def _opener(nested: bool) -> Callable[[StepRun, Any], Awaitable[None]]:
    """What brings a run with a saver to its first step. A program with none never loads the journal."""
    from wireloop.graph.opening import open_thread
    from wireloop.graph.subgraphs import open_subgraph

    return open_subgraph if nested else open_thread


def _checked_input(run: StepRun, input: Any) -> Any:
    if input is None and run.parent is None:
        raise EmptyInputError("Received no input. Only a graph with a checkpointer can continue from None.")
    if isinstance(input, Command):
        check_command(input)
        if input.resume is not None:
            raise RuntimeError("Cannot use Command(resume=...) without checkpointer: compile with one.")
    return input


async def _begin_run(run: StepRun) -> None:
    run.direct = not (run.is_async or run.hooks or run.watch) and _KERNEL_KINDS.isdisjoint(run.wanted)
    if run.wanted or run.hooks or run.graph_hooks:
        await announce(run, "graph_start", node_count=len(run.executor.nodes) - 1)
        run.begun = True
        if run.reentry is not None:
            run.emit("values")
        if run.journal is not None:
            run.emit("checkpoint")


async def _attend_step(run: StepRun, tasks: list[StepTask]) -> Values:
    """Take a step of a run that is saved, streamed, listened to, or may be stopped."""
    if run.interrupt_before and run.reentry is None and _any_of(tasks, run.interrupt_before):
        raise _breakpoint(run, "before")
    if run.stream is not None:
        await run.stream.hand_over(run, len(tasks))
    if run.is_async and run.step % STEPS_PER_TURN == STEPS_PER_TURN - 2:
        await _let_others_run(run)
    if run.cancelled:
        raise RunCancelled
    if run.control is not None and run.control.drain_reason is not None and _can_drain(run):
        raise GraphDrained(run.control.drain_reason)
    if "step_start" in run.wanted:
        run.emit("step_start", step=run.step + 1, data=tasks)
        if run.stream is not None:  # Its reader hears of a task before that task is over.
            await run.stream.hand_over(run, len(tasks))

    await (run.executor.run_tasks if run.step_timeout is None else _run_in_time)(run, tasks)
    changes = run.commit(tasks)
    if (journal := run.journal) is not None:
        if journal.blocking:
            await run.off_loop()
        journal.commit_step(run, tasks, changes)
    run.tasks = ()

    if run.wanted:
        await _report_step(run, tasks, changes)
    if run.interrupt_after and _any_of(tasks, run.interrupt_after):
        raise _breakpoint(run, "after")
    return changes


async def _report_step(run: StepRun, tasks: Sequence[StepTask], changes: Values) -> None:
    if changes and "values" in run.wanted:
        run.emit("values", data=changes)
    if run.journal is not None and "checkpoint" in run.wanted:
        run.emit("checkpoint")
    if "step_end" in run.wanted and tasks[0].name != START:
        run.emit("step_end", data={"trace": [task.name for task in tasks]})
        await run.deliver_events()


def _any_of(tasks: Sequence[StepTask], names: Collection[str]) -> bool:
    return any(task.name in names or (task.handles and task.handles.node in names) for task in tasks)


async def _let_others_run(run: StepRun) -> None:
    if run.is_on_loop():
        import asyncio

        await asyncio.sleep(0)


def _can_drain(run: StepRun) -> bool:
    """A subgraph that does not save as it goes finishes instead, or a resume would repeat its steps."""
    return run.parent is None or (run.journal is not None and run.durability != "exit")


def _breakpoint(run: StepRun, phase: str) -> GraphInterrupt:
    run.phase = phase
    return GraphInterrupt()


async def _run_in_time(run: StepRun, tasks: list[StepTask]) -> None:
    from threading import Event, Timer

    assert run.step_timeout is not None
    expired = Event()

    def expire() -> None:
        expired.set()
        run.cancel()

    alarm = Timer(run.step_timeout, expire)
    alarm.start()
    try:
        await run.executor.run_tasks(run, tasks)
    except RunCancelled:
        if not expired.is_set():
            raise
    finally:
        alarm.cancel()
    if expired.is_set():
        raise TimeoutError(f"Step {run.step + 1} took longer than its step_timeout of {run.step_timeout} s.")


def _out_of_steps(run: StepRun) -> GraphRecursionError:
    upcoming = ", ".join(dict.fromkeys(run.next_names())) or "none"
    return GraphRecursionError(
        f"Recursion limit of {run.recursion_limit} reached without hitting a stop condition (next: "
        f"{upcoming:.200}). If the graph needs more steps, raise `recursion_limit` in the config."
    )
