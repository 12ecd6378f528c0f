"""Steps of one plain node that only writes. As in `graph/direct.py`, it gets a ticket in place of a task."""

from __future__ import annotations

from contextvars import copy_context
from time import perf_counter
from typing import TYPE_CHECKING

from wireloop.errors import RunCancelled
from wireloop.kernel.task import set_current

if TYPE_CHECKING:
    from wireloop.graph.topology.run import TopologyRun
    from wireloop.graph.topology.task import TopologyTask


def take_lone_steps(run: TopologyRun, until: int, tasks: list[TopologyTask]) -> None:
    """Take such steps, off the loop, up to step `until`. One that needs more leaves its task in `tasks`."""
    plan, journal = run.plan, run.journal
    lone, apply, after = plan.lone, plan.channels.apply, plan.routes.after_lone
    while len(run.ready) == 1 and (name := run.ready[0]) in lone and run.step < until and not run.cancelled:
        state = run.values.copy()
        ticket = [run, name, state, run.step + 1]
        context = copy_context()
        context.run(set_current, ticket)
        began = perf_counter()
        try:
            update = context.run(lone[name], state)
        except BaseException as error:
            tasks.append(run.redeem(ticket).end_call(began, None, error))
            return
        if run.is_async and run.abandoned:
            raise RunCancelled
        if type(update) is not dict:
            tasks.append(run.redeem(ticket).end_call(began, update))
            return
        seconds = 0.0 if journal is None else perf_counter() - began

        values, is_applied = run.values.copy(), False
        grew: dict[str, bool] = {}
        try:
            apply(values, update.items(), name, grew)
            is_applied = True
            run.ready = after(name, values)
        except Exception as error:
            tasks.append(run.redeem(ticket).end_call(began, update))
            tasks[0].rejection = None if is_applied else error
            raise
        run.values = values
        run.step += 1
        run.trace.append(name)
        if run.writes is not None:
            run.writes += update.items()
        if journal is not None:
            journal.commit(run, [("0", name, update.items(), None, seconds, 1)], grew)
