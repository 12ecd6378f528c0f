"""Whether a pivot must wait: it does while the queue has one of its feeders.

A pivot's feeders are searched for once, and kept. In a graph of many loops in series they would add up to
the square of its size, so for a pivot with many a run notes which nodes are *spent*: neither they nor
anything before them can be queued until an enclosing loop turns. A search stops at those.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import is_
from typing import TYPE_CHECKING, NamedTuple

from wireloop.dataflow.walk import reach

if TYPE_CHECKING:
    from wireloop.dataflow.flow import Flow
    from wireloop.dataflow.plan import Plan, PlannedLoop, PlannedNode

MANY_LOOPS = 16
MANY_FEEDERS = 12


class Feeders(NamedTuple):
    nodes: set[PlannedNode]
    left_out: set[PlannedNode]
    """The spent nodes at which the search stopped."""

    @property
    def are_all_and_few(self) -> bool:
        return not self.left_out and len(self.nodes) < MANY_FEEDERS


class Spent(NamedTuple):
    """Within one iteration of a loop, or outside all loops."""

    nodes: set[PlannedNode]
    since: list[object]
    """The `last` of that loop and of those around it. A turn or an end replaces that object."""


def must_wait(plan: Plan, flow: Flow, pivot: PlannedNode, loop: PlannedLoop) -> bool:
    if pivot.all_feeders is None and pivot.feeders is None:
        if plan.before_pivots.isdisjoint(flow.queue):
            return False
        if len(plan.loops) < MANY_LOOPS:
            pivot.all_feeders = find_feeders(plan, pivot, loop).nodes
    if pivot.all_feeders is not None:
        return not flow.queued.isdisjoint(pivot.all_feeders)
    spent = _spent_around(flow, loop)
    if (feeders := _still_valid(pivot, spent)) is None:
        if pivot.is_iter_out and loop.iter_in.all_feeders is None:  # It may have fired without asking.
            before = _still_valid(loop.iter_in, spent) or find_feeders(plan, loop.iter_in, loop, spent)
            _spend(flow, before, spent)
        pivot.feeders = feeders = find_feeders(plan, pivot, loop, spent)
        if feeders.are_all_and_few:
            pivot.all_feeders = feeders.nodes
    if not flow.queued.isdisjoint(feeders.nodes):
        return True
    if pivot.is_iter_in and (loop not in flow.loops or flow.has_ended(loop)):
        _spend(flow, feeders, spent)
    return False


def find_feeders(
    plan: Plan, pivot: PlannedNode, loop: PlannedLoop, spent: Sequence[set[PlannedNode]] = ()
) -> Feeders:
    """The nodes that reach `pivot` within one iteration of its loop, and that it does not reach."""
    enclosing = {loop, *loop.ancestors}
    left_out: set[PlannedNode] = set()

    def before(node: PlannedNode) -> Iterator[PlannedNode]:
        sources = plan.sources_of(node)
        if node.is_iter_in and node.loop and node.loop not in enclosing:
            sources.append(node.loop.iter_out)
        for source in sources:
            for nodes in spent:
                if source in nodes:
                    left_out.add(source)
                    break
            else:
                yield source

    def after(node: PlannedNode) -> Iterator[PlannedNode]:
        if node in upstream:
            yield from node.targets()
            if node.is_iter_out and node.loop and node.loop not in enclosing:
                yield node.loop.iter_in

    upstream = reach([pivot], before)
    return Feeders(upstream - reach([pivot], after), left_out)


def _spent_around(flow: Flow, loop: PlannedLoop) -> list[set[PlannedNode]]:
    """What is spent outside all loops, and then within each that encloses this one."""
    if flow.spent is None:
        flow.spent = {None: Spent(set(), [])}
    found = [flow.spent[None].nodes]
    since: list[object] = []
    for outer in loop.ancestors:
        since.append(flow.loops[outer].last if outer in flow.loops else None)
        spent = flow.spent.get(outer)
        if spent is None or not all(map(is_, spent.since, since)):
            spent = flow.spent[outer] = Spent(set(), since.copy())
        found.append(spent.nodes)
    return found


def _still_valid(pivot: PlannedNode, spent: list[set[PlannedNode]]) -> Feeders | None:
    if (feeders := pivot.feeders) is None:
        return None
    unspent = feeders.left_out
    for nodes in spent:
        unspent = unspent - nodes
    return None if unspent else feeders


def _spend(flow: Flow, of_iter_in: Feeders, spent: list[set[PlannedNode]]) -> None:
    """All that is before them is among them or spent, so if none has work to come, none ever will."""
    if of_iter_in.are_all_and_few:
        return  # Loops side by side share them, and each can then keep its own for good.
    if flow.queued.isdisjoint(of_iter_in.nodes) and flow.latched.keys().isdisjoint(of_iter_in.nodes):
        spent[-1] |= of_iter_in.nodes
