"""The steps of a plain run: one that nothing watches, records or has cancelled.

Most plain nodes return a dict and never ask which task they are, so each gets only a ticket (see
`StepRun.tickets`). For all else, be it a question, a command or an error, the ticket is redeemed for its
`StepTask`, which takes over.
"""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from contextvars import Context
from operator import itemgetter
from typing import Any

from wireloop.errors import GraphBubbleUp, RunCancelled
from wireloop.graph.layout import Values
from wireloop.graph.node import StartNode, StepNode, Targets
from wireloop.graph.results import follow
from wireloop.graph.run import NODE, TASK, UPDATE, StepRun
from wireloop.graph.task import StepTask
from wireloop.kernel.overlap import Overlap
from wireloop.kernel.task import Ticket, set_current
from wireloop.types import Overwrite

_node_of = itemgetter(NODE)


def take_input(run: StepRun, start: StartNode, input: Any) -> Values:
    """Take a first step that runs none of the user's code, and return its changes."""
    changes = input if type(input) is dict else None
    for key in changes or ():
        if key not in start.plain_keys or type(input[key]) is Overwrite:
            known = start.known_keys.issuperset(input)
            changes = start.reducers.fold(run, (input.items(),)) if known else None
            break
    if not changes:
        return run.commit((StepTask(run, start, input, 0).finish(input),))
    run.advance(changes, start.alone, start.successors)
    return changes


def take_lone_steps(run: StepRun, node: StepNode) -> Values:
    """Take the step of `node`, and go on while each has one plain node. Returns the last one's changes."""
    while True:
        read = node.read
        state = read(run.values) if read is not None else node.input_for(run)
        ticket = [run, node, state, run.step + 1, None, None]
        context = run.variables.copy()
        context.run(set_current, ticket)
        try:
            update = context.run(node.body, state)
        except BaseException as error:
            return run.commit((context.run(run.redeem(ticket).finish, None, error),))
        if type(update) is not dict or not update or len(ticket) > TASK:
            return run.commit((context.run(run.redeem(ticket).finish, update),))
        for key in update:
            if key not in node.quick_keys or type(update[key]) is Overwrite:
                return run.commit((context.run(run.redeem(ticket).finish, update),))

        goto = context.run(_route, run, ticket, update) if node.routers else node.successors
        ready = run.advance(update, node.alone, goto)
        if (
            len(ready) != 1
            or run.sends
            or run.step >= run.stop
            or run.control is not None
            or not (run.plain and (node := ready[0]).plain)
        ):
            return update


def _route(run: StepRun, ticket: Ticket, update: Values) -> Targets:
    router = ticket[NODE].routers[0]
    try:
        state = run.values | update
        label = router.body(state if router.reads_as_is else router.spec.view.read(state))
        if type(label) is str and label in router.routes:
            return router.routes[label]  # type: ignore[no-any-return]
        follow(task := run.redeem(ticket), router, label)
    except BaseException as error:
        run.redeem(ticket).explain(error)
        raise
    run.sends = task.sends
    return task.goto


class Siblings(Sequence[StepTask]):
    """A step of several plain nodes, or of Sends. Each of its tasks is made when it is looked at."""

    __slots__ = ("tickets",)

    tickets: list[Ticket]

    def __len__(self) -> int:
        return len(self.tickets)

    def __getitem__(self, position: Any) -> Any:
        ticket = self.tickets[position]
        task = ticket[0].redeem(ticket)
        if ticket[UPDATE] is not None:
            task.finished, task.writes = True, ticket[UPDATE].items()
        return task

    def begin(self, run: StepRun) -> Awaitable[None] | None:
        """Call them all, overlapping. Returns what is left to await, if anything is."""
        run.tasks, self.tickets = self, run.tickets()
        if len(self.tickets) == 1:
            _call_sibling(self.tickets[0])
            return None
        return Overlap(run, _call_sibling, run.max_concurrency).begin_all(self.tickets)

    def commit(self, run: StepRun) -> Values:
        updates: list[Values] = []
        goto: Targets = ()
        routes = [goto]
        for ticket in self.tickets:
            if (update := ticket[UPDATE]) is None:
                return run.commit([*self])
            updates.append(update)
            if ticket[NODE].successors != goto:
                routes.append(goto := ticket[NODE].successors)
        ran = () if run.joins is None else map(_node_of, self.tickets)
        return run.commit_all(map(dict.items, updates), routes, (), ran)


def _call_sibling(ticket: Ticket) -> None:
    run, node, input, _, _, _ = ticket
    if not run.plain:
        raise RunCancelled
    context = run.variables.copy()
    context.run(set_current, ticket)
    try:
        update = context.run(node.body, input)
    except BaseException as error:
        return _finish_sibling(run.redeem(ticket), context, None, error)
    if not ((type(update) is dict and update) or update is None) or len(ticket) > TASK or node.routers:
        return _finish_sibling(run.redeem(ticket), context, update)
    for key in update or ():
        if key not in node.known_keys:
            return _finish_sibling(run.redeem(ticket), context, update)
    ticket[UPDATE] = update or {}


def _finish_sibling(
    task: StepTask, context: Context, value: Any, raised: BaseException | None = None
) -> None:
    try:
        context.run(task.finish, value, raised)
    except GraphBubbleUp as signal:
        task.halt(signal)
    finally:
        raised = None  # The traceback holds this frame.
