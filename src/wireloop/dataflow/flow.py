"""Where a run's values are, as plain data, and the rules by which they move.

Nothing here runs a node or waits for anything. `queued` has the nodes of `queue` and `passed_over`, and
the one whose turn it is until it fires.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from itertools import repeat
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from wireloop.dataflow.analysis import check_inputs

if TYPE_CHECKING:
    from collections.abc import Iterable

    from wireloop.dataflow.feeders import Spent
    from wireloop.dataflow.plan import Plan, PlannedLoop, PlannedNode, Wire

Values = dict[str, Any]

_position, _item = itemgetter(0), itemgetter(1)


@dataclass(slots=True)
class LoopState:
    """Of a loop that has opened at least once."""

    is_open: bool
    count: int
    """The iterations finished since it last opened."""
    last: Values
    """What its iterOut gave at the end of the last of those."""
    lasting_slots: int = -1
    """If it `passes_slots_on`, how many stayed filled. Until one more is, its iterIn has none to empty."""


def gather(buffer: Values, wire: Wire, value: Any) -> None:
    """Add a delivery to a LIST port, which holds (edge position, item) pairs until the node fires."""
    if wire.port not in buffer:
        buffer[wire.port] = []
    if isinstance(value, list):
        buffer[wire.port] += zip(repeat(wire.position), value)
    else:
        buffer[wire.port].append((wire.position, value))


def order_lists(node: PlannedNode, buffer: Values) -> None:
    """Turn what was gathered into the lists that the node receives: by edge, and then by arrival."""
    for port in node.gathers:
        if port in buffer:
            buffer[port] = [*map(_item, sorted(buffer[port], key=_position))]


class Flow:
    __slots__ = (
        "closing",
        "latched",
        "loops",
        "passed_over",
        "pending",
        "queue",
        "queued",
        "spent",
        "strays",
        "taken",
    )

    def __init__(self, plan: Plan, inputs: Values) -> None:
        self.queue = deque(plan.entries)
        self.queued = set(plan.entries)
        self.pending: dict[PlannedNode, Values] = {}
        """Each node's waiting inputs; an iterIn's slots."""
        for name in inputs:
            if name not in plan.inputs:
                check_inputs(plan.graph, inputs)
            for node in plan.inputs[name]:
                self.pending[node] = {"value": inputs[name]}
        self.loops: dict[PlannedLoop, LoopState] = {}
        self.taken: dict[PlannedNode, Any] = {}
        """The last value of each graphOut."""
        self.latched: dict[PlannedNode, Values] = {}
        self.closing: tuple[PlannedLoop, Values] | None = None
        """The loop whose iteration is settling, and the result of its iterOut."""
        self.passed_over: tuple[PlannedNode, ...] | list[PlannedNode] = ()
        """The front of the queue, set aside while only some nodes may fire."""
        self.spent: dict[PlannedLoop | None, Spent] | None = None
        """Only spares searches; see `feeders`."""
        self.strays: dict[Wire, set[str]] | None = None
        """For a wire that got nothing, the keys of its node's result that name no output."""

    # Delivery

    def route(self, wires: Iterable[Wire], result: Values) -> None:
        """Deliver what `result` has for each of `wires`, and queue the nodes that this makes ready."""
        pending, queued = self.pending, self.queued
        for wire in wires:
            if wire.handle in result:
                value = result[wire.handle]
            elif wire.handle == "default":
                value = result
            else:
                if wire.declared is not None:
                    self.note_strays(wire, result)
                continue
            target = wire.target
            if wire.replaces:
                if target in pending:
                    pending[target][wire.port] = value
                else:
                    pending[target] = {wire.port: value}
            elif wire.passes:
                self._pass_through(target, value)
                continue
            else:
                gather(pending[target] if target in pending else pending.setdefault(target, {}), wire, value)
            if target not in queued and (
                wire.suffices or (wire.awaits in pending[target] and self.is_ready(target, pending[target]))
            ):
                queued.add(target)
                self.queue.append(target)

    def note_strays(self, wire: Wire, result: Values) -> None:
        """The wire got nothing. That may be for a misspelt key."""
        if wire.declared is not None and not result.keys() <= wire.declared:
            self.strays = self.strays or {}
            self.strays[wire] = result.keys() - wire.declared

    def is_ready(self, node: PlannedNode, buffer: Values) -> bool:
        if node.required and not node.required <= buffer.keys():
            return False
        loop = node.loop
        if loop is None:
            return True
        state = self.loops.get(loop)
        if state is not None and (node.is_iter_in if state.is_open else loop.is_root):
            return False
        return node.is_iter_in or len(buffer) > 1 or "stop" not in buffer

    def enqueue(self, node: PlannedNode) -> None:
        if node not in self.queued:
            self.queued.add(node)
            self.queue.append(node)

    def latch(self, graph_out: PlannedNode, result: Values) -> None:
        if "value" in result:
            self.latched[graph_out] = result

    def _keep(self, graph_out: PlannedNode, result: Values) -> bool:
        """Give a graphOut a value without firing it. False if it is a latch, and passes nothing on."""
        self.taken[graph_out] = result["value"]
        if graph_out.is_latch:
            self.latch(graph_out, result)
        return not graph_out.is_latch

    def _pass_through(self, graph_out: PlannedNode, value: Any) -> None:
        """Give `value` to a graphOut that does not fire, and depth first to those like it downstream."""
        result = {"value": value}
        if not (self._keep(graph_out, result) and graph_out.wires):
            return
        path = {graph_out: (iter(graph_out.wires), result)}
        while path:
            source, (wires, result) = path.popitem()
            if (wire := next(wires, None)) is None:
                continue
            path[source] = wires, result
            onward = {"value": result.get(wire.handle, result)}
            if not wire.passes:
                self.route([wire], result)
            elif wire.target in path:  # A ring of graphOuts must fire, so that the firing limit ends it.
                self.pending[wire.target] = onward
                self.enqueue(wire.target)
            elif self._keep(wire.target, onward):
                path[wire.target] = iter(wire.target.wires), onward

    # Firing

    def bring_forward(self, wanted: set[PlannedNode]) -> bool:
        """Set nodes aside until one of `wanted` heads the queue. With none left, put them back: False."""
        queue = self.queue
        if queue and queue[0] in wanted:
            return True
        if self.queued.isdisjoint(wanted):
            queue.extendleft(reversed(self.passed_over))
            self.passed_over = ()
            return False
        aside = self.passed_over = self.passed_over if isinstance(self.passed_over, list) else []
        while queue[0] not in wanted:
            aside.append(queue.popleft())
        return True

    def discard_inputs_of_the_queue(self) -> None:
        """So that no warning is given for each."""
        for node in self.queued:
            if not node.is_iter_in:
                self.pending.pop(node, None)

    def discard_queue(self) -> None:
        self.queue.clear()
        self.queued.clear()
        self.passed_over, self.closing = (), None

    # Loops

    def open(self, loop: PlannedLoop) -> LoopState:
        if loop.iter_in not in self.pending:
            self.pending[loop.iter_in] = {}
        state = self.loops[loop] = LoopState(True, 0, {})
        return state

    def open_loops(self) -> list[PlannedLoop]:
        return sorted([loop for loop, state in self.loops.items() if state.is_open], key=lambda x: x.index)

    def has_ended(self, loop: PlannedLoop) -> bool:
        return loop in self.loops and not self.loops[loop].is_open

    def end(self, loop: PlannedLoop) -> dict[PlannedNode, Values]:
        """End the loop, send out its final side and its latches, and return the inputs that this drops."""
        state, pending, final = self.loops[loop], self.pending, {}
        for name, handle in loop.finals:
            if name in state.last:
                final[handle] = state.last[name]
        final["final_stop"] = True
        state.is_open, state.last = False, {}
        self.route(loop.iter_out.wires, final)
        for latch in loop.latches:
            if latch in self.latched:
                self.route(latch.wires, self.latched.pop(latch))
        slots = pending[loop.iter_in]
        for _, slot in loop.hand_offs:
            if slot in slots:
                del slots[slot]
        for pivot in (loop.iter_in, loop.iter_out) if loop.is_root else ():
            if pivot in self.queued:
                self.queue.remove(pivot)
                self.queued.remove(pivot)
        if pending.keys().isdisjoint(loop.members):
            return {}
        return {node: pending.pop(node) for node in (loop.members & pending.keys()) - self.queued}

    # Reports

    def lacking(self, node: PlannedNode) -> list[str]:
        """The ports that keep the node from firing: its empty required ones, or all if any one would do."""
        buffer = self.pending.get(node, {})
        if missing := [port for port in node.flat.inputs if port in node.required and port not in buffer]:
            return missing
        if node.loop and not node.is_iter_in and buffer.keys() == {"stop"}:
            return list(node.loop.scope.carried)
        return []
