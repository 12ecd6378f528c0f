"""The super-step loop: plan, run, commit, until no task is left."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

from wireloop.errors import (
    EmptyInputError,
    GraphRecursionError,
    RunCancelled,
)
from wireloop.graph.direct import take_input, take_lone_steps
from wireloop.graph.ending import announce, end_early, end_run
from wireloop.graph.layout import Values
from wireloop.graph.outputs import last_output
from wireloop.graph.results import check_command
from wireloop.graph.run import StepRun
from wireloop.graph.siblings import Siblings
from wireloop.graph.steps import close_step, open_step
from wireloop.graph.task import StepTask
from wireloop.types import Command

# The events that only a step taken through the invoker has.
_KERNEL_KINDS = frozenset({"step_start", "node_start", "node_finish", "node_error", "node_interrupt"})


async def run_graph(run: StepRun, input: Any) -> None:
    """Take `run` to its end. A root run that pauses returns too, with `run.interrupts` set."""
    try:
        if run.saver is not None:
            await _opener(run.parent is not None)(run, input)
        else:
            run.input = input if type(input) is dict else _checked_input(run, input)
        if not run.plain:
            await _begin_run(run)
        elif (start := run.executor.start).is_bare:
            changes = take_input(run, start, input)
        while (ready := run.ready) or run.sends:
            if len(ready) == 1 and not run.sends and ready[0].plain and (run.plain or _is_direct(run)):
                changes = await take_lone_steps(run, ready[0])
            elif run.executor.needs_kernel or not (run.plain or _takes_calls(run)):
                changes = await _take_step(run)
            else:
                if run.shows is not None:
                    await open_step(run)
                if (rest := (siblings := Siblings()).begin(run)) is not None:
                    await rest
                changes, run.tasks = siblings.commit(run), ()
                if run.shows is not None:
                    run.shows.show_values(run, changes)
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
        if run.depth:
            run.come_up()
        if run.claim is not None:  # Ctrl-C has struck as the run was ending, perhaps with its last step held.
            run.release()


async def run_watched(run: StepRun, input: Any) -> None:
    """`run_graph`, as one chain run for LangChain's callbacks."""
    assert run.watch is not None

    async def whole() -> Any:
        await run_graph(run, input)
        if run.stream is not None:
            await run.stream.hand_over_last(run)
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
    run.direct = not (run.hooks or run.watch or run.step_timeout) and _KERNEL_KINDS.isdisjoint(run.wanted)
    if run.journal is None or run.wanted or run.interrupt_before or run.interrupt_after or run.control:
        run.attend()
    if run.stream is not None and run.direct and len(run.listeners) == 1 and not run.interrupt_after:
        run.shows = run.stream if run.stream.needs_no_tasks(run) else None
    if run.wanted or run.hooks or run.graph_hooks:
        await announce(run, "graph_start", node_count=len(run.executor.nodes) - 1)
        run.begun = True
        if run.reentry is not None:
            run.emit("values")
        if run.journal is not None:
            run.emit("checkpoint")


def _is_direct(run: StepRun) -> bool:
    return run.direct and (run.journal is None or not run.journal.recorded)


def _takes_calls(run: StepRun) -> bool:
    """Whether the next step has siblings that only a stream and a journal hear of, and that never wait."""
    if len(run.ready) + len(run.sends) < 2:
        return False
    if run.attended and (run.shows is None or any(send.timeout is not None for send in run.sends)):
        return False
    return run.shows is not None if run.journal is None else _is_direct(run) and run.journal.takes_calls


async def _take_step(run: StepRun) -> Values:
    """Take a step with each task through the invoker."""
    await open_step(run)
    tasks = run.plan()
    if "step_start" in run.wanted:
        run.emit("step_start", step=run.step + 1, data=tasks)
        if run.stream is not None:  # Its reader hears of a task before that task is over.
            await run.stream.hand_over(run)
    await (run.executor.run_tasks if run.step_timeout is None else _run_in_time)(run, tasks)
    return await close_step(run, tasks)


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
