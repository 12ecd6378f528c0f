"""Works out coming firings and their inputs before the queue gets to them.

The serial order is breadth first: a firing comes after all of lesser depth, and among its equals in the
order of the firings that queued them. A node's firings thus follow from its ancestors' alone, and can be
known while an unrelated, earlier node is still running. A forecast covers one pass: it sees no further
than a pivot, a graphOut or a cycle, and leaves out whatever a loop's next turn could change.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cmp_to_key
from typing import TYPE_CHECKING

from wireloop.dataflow.flow import Values, gather, order_lists
from wireloop.dataflow.walk import reach

if TYPE_CHECKING:
    from wireloop.dataflow.flow import Flow
    from wireloop.dataflow.plan import Plan, PlannedNode, Wire


@dataclass(slots=True, eq=False)
class Turn:
    """One firing to come."""

    node: PlannedNode
    cause: Turn | None
    """The firing that queues it; None if it is in the queue already."""
    rank: int
    """The position of the wire by which that happens, or else its place in the queue."""
    depth: int
    number: int = 0
    """Among the node's turns."""
    inputs: Values = field(default_factory=dict)
    result: Values = field(default_factory=dict)


def _compare(first: Turn, second: Turn) -> int:
    if first.depth != second.depth:
        return first.depth - second.depth
    while first.cause is not second.cause and first.cause and second.cause:
        first, second = first.cause, second.cause
    return first.rank - second.rank


_serial_order = cmp_to_key(_compare)


class Forecast:
    def __init__(self, plan: Plan, flow: Flow, queue: Sequence[PlannedNode]) -> None:
        """Take what is needed from `flow`, whose whole queue is `queue`, and never look at it again."""
        relevant = plan.before_independents
        self._queued = {
            node: Turn(node, None, rank, 0) for rank, node in enumerate(queue) if node in relevant
        }
        open_loops = set(flow.open_loops())

        def affected(node: PlannedNode) -> set[PlannedNode]:
            # An open loop's next iteration is another pass.
            return {
                n for n in node.followers() if n in relevant and not (n.is_iter_in and n.loop in open_loops)
            }

        self._followers = {node: affected(node) for node in reach(self._queued, affected)}
        self._unknown_sources = Counter(node for nodes in self._followers.values() for node in nodes)
        if plan.primary is not None and not flow.has_ended(plan.primary):
            open_loops = open_loops | {plan.primary}
        ahead = set(self._followers)
        unsure = {node for loop in open_loops for node in ahead & plan.outlasting(loop)}
        self._buffers = {
            node: _copy_buffer(node, flow.pending.get(node, {}))
            for node in self._followers
            if node.loop is None and not node.is_graph_out and node not in unsure
        }
        """Of the nodes that can be foreseen."""
        self._arrivals: dict[PlannedNode, dict[Turn, list[Wire]]] = {}
        self._learnt: Counter[PlannedNode] = Counter()
        self.turns: dict[PlannedNode, list[Turn]] = {}
        """All of a node's firings in this pass, once all that can reach it has been heard from."""
        for node in self._queued:
            if not self._unknown_sources[node] and node in self._buffers:
                self._foresee(node)

    def __len__(self) -> int:
        return len(self._followers)

    def next_turn(self, node: PlannedNode) -> Turn | None:
        """The node's first turn whose result is yet to be learnt, if its turns are known."""
        turns, learnt = self.turns.get(node, ()), self._learnt[node]
        return turns[learnt] if learnt < len(turns) else None

    def learn(self, turn: Turn, result: Values) -> list[PlannedNode]:
        """Take in the result of a node's next turn, and return the nodes whose turns follow from that."""
        node, turn.result = turn.node, result
        self._learnt[node] += 1
        for wire in node.wires:
            if wire.target in self._buffers and wire.carries(result):
                self._arrivals.setdefault(wire.target, {}).setdefault(turn, []).append(wire)
        foreseen: list[PlannedNode] = []
        silent = [] if self.next_turn(node) else [node]
        for source in silent:
            for follower in self._followers[source]:
                self._unknown_sources[follower] -= 1
                if not self._unknown_sources[follower] and follower in self._buffers:
                    self._foresee(follower)
                    (foreseen if self.turns[follower] else silent).append(follower)
        return foreseen

    def _foresee(self, node: PlannedNode) -> None:
        """Play through the node's deliveries and firings in their serial order."""
        buffer, due = self._buffers[node], self._queued.get(node)
        turns = self.turns[node] = []

        def fire(turn: Turn) -> None:
            order_lists(node, buffer)
            turn.inputs, turn.number = buffer, len(turns)
            turns.append(turn)

        arrivals = self._arrivals.pop(node, {})
        for source in sorted(arrivals, key=_serial_order):
            if due is not None and _compare(due, source) < 0:
                fire(due)
                buffer, due = {}, None
            for wire in arrivals[source]:
                value = source.result.get(wire.handle, source.result)
                if wire.gathers:
                    gather(buffer, wire, value)
                else:
                    buffer[wire.port] = value
                if due is None and node.required <= buffer.keys():
                    due = Turn(node, source, wire.position, source.depth + 1)
        if due is not None:
            fire(due)


def final_at_the_front(flow: Flow, queue: Sequence[PlannedNode]) -> Iterator[tuple[PlannedNode, Values]]:
    """The independent nodes that are queued before any pivot and any of their sources, with their inputs.

    This much holds also where a forecast cannot see: in a cycle, or in a loop beside the primary one.
    """
    reached: set[PlannedNode] = set()
    for node in queue:
        if flow.closing is not None and node not in flow.closing[0].settled:
            continue
        if node.loop is not None:
            return
        if node.independent and node not in reached:
            inputs = _copy_buffer(node, flow.pending.get(node, {}))
            order_lists(node, inputs)
            yield node, inputs
        reached.update(wire.target for wire in node.onward_wires())


def _copy_buffer(node: PlannedNode, buffer: Values) -> Values:
    return {port: value.copy() if port in node.gathers else value for port, value in buffer.items()}
