"""Steps of several tasks, called with tickets as in `direct`, in a run that is plain, saved or streamed."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from contextvars import Context
from operator import itemgetter
from time import perf_counter
from typing import Any

from wireloop.errors import ParentCommand, RunCancelled
from wireloop.graph.direct import beginning, conclude
from wireloop.graph.layout import Values
from wireloop.graph.node import StepNode, Targets, commands_in
from wireloop.graph.run import BEGAN, INDEX, INPUT, NODE, RUN, TASK, UPDATE, StepRun
from wireloop.graph.task import StepTask
from wireloop.kernel.driver import relay
from wireloop.kernel.overlap import Overlap
from wireloop.kernel.task import Ticket, set_current

_node_of, _call_of = itemgetter(NODE), itemgetter(NODE, INDEX)


class Siblings(Sequence[StepTask]):
    """A step of several nodes, or of Sends. Each of its tasks is made when it is looked at."""

    __slots__ = ("tickets",)

    tickets: list[Ticket]

    def __len__(self) -> int:
        return len(self.tickets)

    def __getitem__(self, position: Any) -> Any:
        ticket = self.tickets[position]
        task = ticket[0].redeem(ticket)
        if ticket[UPDATE] is not None:
            task.finished, task.recorded, task.writes = True, True, ticket[UPDATE].items()
        return task

    def begin(self, run: StepRun) -> Awaitable[None] | None:
        """Call them all, overlapping. Returns what is left to await, if anything is."""
        self.tickets = tickets = run.tickets()
        run.tasks = self
        if run.loop is not None:
            on_loop = run.is_async and any(ticket[NODE].awaits for ticket in tickets)
            work = _place_sibling if on_loop else _call_sibling
            return Overlap(run, work, run.max_concurrency).run_all(tickets, on_loop=on_loop)
        if len(tickets) == 1:
            return _call_sibling(tickets[0])
        return Overlap(run, _call_sibling, run.max_concurrency).begin_all(tickets)

    def commit(self, run: StepRun) -> Values:
        updates: list[Values] = []
        goto: Targets = ()
        routes = [goto]
        for ticket in self.tickets:
            if (update := ticket[UPDATE]) is None:
                return self._commit_tasks(run, [*self])
            updates.append(update)
            if ticket[NODE].successors != goto:
                routes.append(goto := ticket[NODE].successors)
        ran = () if run.joins is None else map(_node_of, self.tickets)
        changes = run.commit_all(map(dict.items, updates), routes, (), ran)
        if run.journal is not None:
            run.journal.commit_calls(run, map(_call_of, self.tickets), changes)
        return changes

    @staticmethod
    def _commit_tasks(run: StepRun, tasks: list[StepTask]) -> Values:
        changes = run.commit(tasks)
        if run.journal is not None:
            run.journal.commit_step(run, tasks, changes)
        return changes


def _call_sibling(ticket: Ticket, awaits: bool = False) -> Awaitable[None] | None:
    """Make the ticket's call. Returns what is left to await, if anything is."""
    run, node, input, _, _, _, _ = ticket
    if run.attended and run.cancelled:
        raise RunCancelled
    if node.retry or run.journal is not None:
        ticket[BEGAN] = beginning(awaits)
    context = run.variables.copy()
    context.run(set_current, ticket)
    if awaits:
        return _await_call(ticket, context)
    try:
        update = context.run(node.body, input)
    except BaseException as error:
        return _finish_sibling(ticket, None, error)
    return _keep(ticket, run, node, update)


async def _place_sibling(ticket: Ticket) -> None:
    """`_call_sibling`, in a step that has async nodes."""
    awaits = ticket[NODE].coroutine is not None
    await (ticket[RUN].on_loop() if awaits else ticket[RUN].off_loop())
    if (rest := _call_sibling(ticket, awaits)) is not None:
        await rest


async def _await_call(ticket: Ticket, context: Context) -> None:
    try:
        update = await relay(context.run(ticket[NODE].coroutine, ticket[INPUT]).__await__(), context)
        rest = _keep(ticket, ticket[RUN], ticket[NODE], update)
    except BaseException as error:
        rest = _finish_sibling(ticket, None, error)
    if rest is not None:
        await rest


def _keep(ticket: Ticket, run: StepRun, node: StepNode, update: Any) -> Awaitable[None] | None:
    """Leave `update` in the ticket if it is all of the result; else return what makes the task take it."""
    if type(update) is dict and update and node.known_keys.issuperset(update):
        writes = update
    elif update is None:
        writes = {}
    else:
        return _finish_sibling(ticket, update)
    if len(ticket) > TASK or node.routers or (run.journal is not None and not _record(ticket, writes)):
        return _finish_sibling(ticket, update)
    ticket[UPDATE] = writes
    if run.attended and run.shows is not None:
        run.shows.show_update(run, node, writes)
    return None


def _record(ticket: Ticket, writes: Values) -> bool:
    """Store a result that needs no task. False if it turns out to need one."""
    run, seconds = ticket[RUN], perf_counter() - ticket[BEGAN][2]
    return not run.cancelled and run.journal.record_call(ticket[NODE], ticket[INDEX], writes, seconds)


async def _finish_sibling(ticket: Ticket, update: Any, raised: BaseException | None = None) -> None:
    task = ticket[RUN].redeem(ticket)
    if isinstance(raised, ParentCommand):
        update, raised = commands_in(raised), None
    if raised is not None:
        task.raised, raised = raised, None  # Its traceback will hold this frame.
    elif task.run.journal is not None or task.run.shows is not None:
        task.returned = (update,)
    else:
        try:
            return await conclude(task, update)
        except BaseException as error:
            task.raised = error
    await task.run.executor.finish(task)
