"""Steps whose nodes the scheduler calls itself, since the kernel would add nothing to a call that succeeds.

Most nodes return a dict and never ask which task they are, so each gets only a ticket (see
`StepRun.tickets`). For all else, be it a question, a command, a stream or the journal, the ticket is redeemed
for its `StepTask`. If the call has raised, the invoker takes over, to retry it or to end the run.
"""

from __future__ import annotations

from _thread import get_ident
from time import perf_counter, time
from typing import Any

from wireloop.errors import ParentCommand, RunCancelled
from wireloop.graph.layout import Values
from wireloop.graph.node import StartNode, StepNode, Targets, commands_in
from wireloop.graph.results import follow, known_writes
from wireloop.graph.run import BEGAN, NODE, RUN, TASK, StepRun
from wireloop.graph.steps import close_step, open_step
from wireloop.graph.task import StepTask
from wireloop.kernel.driver import relay
from wireloop.kernel.interrupts import current_strand
from wireloop.kernel.task import Ticket, set_current
from wireloop.types import Overwrite

Beginning = tuple[object, float, float]
"""The strand of a call that may be repeated, and its start by the clock and by `perf_counter`."""


def take_input(run: StepRun, start: StartNode, input: Any) -> Values:
    """Take a first step that runs none of the user's code, and return its changes."""
    changes = input if type(input) is dict else None
    for key in changes or ():
        if key not in start.plain_keys or type(input[key]) is Overwrite:
            known = start.known_keys.issuperset(input)
            changes = start.reducers.fold(run, (input.items(),)) if known else None
            break
    if not changes:
        (task := StepTask(run, start, input, 0)).accept(input)
        return run.commit((task,))
    run.advance(changes, start.alone, start.successors)
    return changes


async def take_lone_steps(run: StepRun, node: StepNode) -> Values:
    """Take the step of `node`, and go on while each has one plain node. Returns the last one's changes."""
    on_loop = run.loop is not None and run.is_on_loop()
    while True:
        began = None
        if on_loop or node.needs_more or not run.plain:
            if run.attended:
                await open_step(run)
            if on_loop or node.is_awaited or (run.attended and run.loop is not None):
                on_loop = await _get_ready(run, node, on_loop)
            if node.retry or run.journal is not None:
                began = beginning(on_loop)
        state = node.input_for(run) if (read := node.read) is None else read(run.values)
        ticket: Ticket = [run, node, state, run.step + 1, None, began, None]
        context = run.variables.copy()
        context.run(set_current, ticket)
        spare = context.copy() if node.routers else None  # A router never sees what its node has set.
        try:
            try:
                if on_loop:
                    update = await relay(context.run(node.coroutine, state).__await__(), context)
                else:
                    update = context.run(node.body, state)
            except ParentCommand as signal:
                update = commands_in(signal)
            if run.attended and run.abandoned:
                raise RunCancelled

            changes: Any = None
            goto = None
            if type(update) is dict and (len(ticket) == TASK or ticket[TASK].calls is None):
                changes = update
                for key in update:
                    if key not in node.quick_keys or type(update[key]) is Overwrite:
                        update, changes = _previewed(ticket, update, on_loop)
                        break
            if changes:
                goto = node.successors if spare is None else spare.run(_route, ticket, changes, on_loop)
            if goto is None:
                await conclude(run.redeem(ticket), update)
                on_loop = run.loop is not None and run.is_on_loop()
        except BaseException as error:
            run.redeem(ticket).raised = error
            break  # Or the next attempt would run as part of handling this error.

        if goto is not None and run.plain:
            run.advance(changes, node.alone, goto)
        elif run.plain:
            changes = run.commit((ticket[TASK],))
        elif (
            goto is not None and len(ticket) == TASK and not (run.attended or (on_loop and run.writer.blocks))
        ):
            _save(ticket, update, changes, goto)
        elif (
            goto is not None
            and run.shows is not None
            and (run.journal is None or _saves_here(ticket, on_loop))
        ):
            run.shows.show_update(run, node, update)
            if run.journal is None:
                run.advance(changes, node.alone, goto)
            else:
                _save(ticket, update, changes, goto)
            run.shows.show_values(run, changes)
        else:
            task = _finished(ticket, update, changes, goto)
            if "task_end" in run.wanted and not node.instant:  # Nobody hears of the input's task.
                task.emit("task_end")
            changes = await close_step(run, (task,))
            on_loop = run.loop is not None and run.is_on_loop()
        if len(ready := run.ready) != 1 or run.sends or run.step >= run.stop or not (node := ready[0]).plain:
            return changes  # type: ignore[no-any-return]

    run.tasks = tasks = [ticket[TASK]]
    await run.executor.finish(tasks[0])
    return await close_step(run, tasks)


async def _get_ready(run: StepRun, node: StepNode, on_loop: bool) -> bool:
    """Go where `node` is called, and say whether that is on the loop."""
    if run.attended:  # A stream's next leg may begin elsewhere.
        on_loop = run.loop is not None and run.is_on_loop()
    elif on_loop and run.is_due_to_yield():
        await run.let_others_run()
    if on_loop is not (node.is_awaited and run.is_async) and not node.instant:
        on_loop = not on_loop
        await (run.on_loop() if on_loop else run.off_loop())
    if run.attended and run.cancelled:
        raise RunCancelled
    return on_loop


def _saves_here(ticket: Ticket, on_loop: bool) -> bool:
    return len(ticket) == TASK and not (on_loop and ticket[RUN].writer.blocks)


def _save(ticket: Ticket, update: Values, changes: Values, goto: Targets) -> None:
    """End a saved step that has no task."""
    run, node = ticket[RUN], ticket[NODE]
    run.advance(changes, node.alone, goto)
    try:
        run.journal.commit_lone(run, node, update.items(), changes, goto, perf_counter() - ticket[BEGAN][2])
    except BaseException:
        run.tasks = (_finished(ticket, update, changes, goto),)  # For the journal to blame.
        raise


def beginning(on_loop: bool) -> Beginning:
    return current_strand() if on_loop else get_ident(), time(), perf_counter()


def _finished(ticket: Ticket, update: Any, changes: Any, goto: Targets | None) -> StepTask:
    """The task of a lone call that has returned `update`, which is yet to take it if `goto` is known."""
    run = ticket[RUN]
    task: StepTask = run.redeem(ticket)
    if goto is not None:
        task.writes, task.changes, task.goto, task.finished = update.items(), changes, goto, True
    if ticket[BEGAN] is not None:
        task.duration_ms = (perf_counter() - task.began) * 1000
    return task


def _previewed(ticket: Ticket, update: Values, on_loop: bool) -> tuple[Values, Values | None]:
    """`update` with ids on its messages, and its changes, if they can be had ahead of the commit."""
    node = ticket[NODE]
    if not node.folded_keys.issuperset(update) or (on_loop and node.routers and node.routers[0].may_block):
        return update, None
    if node.reducers.conversations:
        update = dict(known_writes(node, [*update.items()]))
    try:
        return update, node.reducers.fold(ticket[RUN], (update.items(),), True)
    except Exception:
        if node.routers:
            raise
    return update, None  # The commit raises it again, and it is no failure of the node's to retry.


def _route(ticket: Ticket, changes: Values, on_loop: bool) -> Targets | None:
    """Where the node's one router leads, or None if that must be asked off the loop."""
    run, router = ticket[RUN], ticket[NODE].routers[0]
    if on_loop and router.may_block:
        return None
    state = run.values | changes
    label = router.body(state if router.reads_as_is else router.spec.view.read(state))
    if type(label) is str and label in router.routes:
        return router.routes[label]  # type: ignore[no-any-return]
    follow(task := run.redeem(ticket), router, label)
    run.sends = task.sends
    return task.goto  # type: ignore[no-any-return]


async def conclude(task: StepTask, update: Any) -> None:
    """Have `task` take what its node has returned, and ask its routers."""
    run = task.run
    if task.calls is not None:
        await task.calls.ajoin()
    if not run.plain and run.abandoned:
        raise RunCancelled
    await task.conclude(update)
    task.finished = True
    if run.halted and (journal := run.journal) is not None:  # No commit will come to store the result.
        if journal.blocking:
            await run.off_loop()
        journal.record(task, task, None)
