"""What waits across steps: the arrivals at barriers, and deferred nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from wireloop.graph.node import StepNode, Targets, in_write_order


class Joins:
    """A cause stays here until a step that ran its node commits, so it outlasts `update_state`."""

    __slots__ = ("arrived", "due", "held")

    def __init__(self) -> None:
        self.arrived: dict[str, dict[str, None]] = {}
        """The sources that have reached each barrier, in order."""
        self.held: dict[str, StepNode] = {}
        """The deferred nodes that wait, by cause: the name of a full barrier, or their own."""
        self.due: dict[str, StepNode] = {}
        """Likewise, the released nodes and the targets of full barriers. They are part of the open step."""

    def use_up(self, nodes: Collection[StepNode] | None = None) -> None:
        """Forget what planned `nodes`, or the whole open step."""
        for cause, node in [*self.due.items()]:
            if nodes is None or node in nodes:
                del self.due[cause]
                self.arrived.pop(cause, None)

    def advance(self, triggered: Targets, ran: Iterable[StepNode], nodes: Mapping[str, StepNode]) -> Targets:
        """Note the arrivals of the nodes that `ran`, and return the next step's nodes."""
        arrived, due = self.arrived, self.due
        goes_on = False
        for node in ran:
            for name, sources, target in node.barriers:
                if name not in arrived:
                    arrived[name] = {}
                there = arrived[name]
                there[node.name] = None
                if len(there) == len(sources) and name not in due:
                    deferred = nodes[target].deferred
                    (self.held if deferred else due)[name] = nodes[target]
                    goes_on = goes_on or not deferred
        for node in triggered if due else ():
            due.pop(node.name, None)  # A released node that an update triggers again waits again.
        if triggered:
            triggered = self.hold_back(triggered)
        if self.held and not (triggered or goes_on):
            due |= self.held
            self.held = {}
        if not due:
            return triggered
        if not triggered and len(due) == 1:
            return (*due.values(),)
        return in_write_order((*triggered, *due.values()))

    def hold_back(self, triggered: Targets) -> Targets:
        """`triggered` without its deferred nodes, which now wait."""
        for node in triggered:
            if node.deferred:
                self.held.update((node.name, node) for node in triggered if node.deferred)
                return tuple(node for node in triggered if not node.deferred)
        return triggered

    def causes(self) -> dict[str, Any]:
        """`held` and `due` as plain data."""
        parts = {"held": self.held, "due": self.due}
        return {part: {cause: node.name for cause, node in by.items()} for part, by in parts.items() if by}

    def forget_missing(self, nodes: Mapping[str, StepNode]) -> None:
        """Drop what waits for a node that the graph no longer has."""
        self.held = {cause: node for cause, node in self.held.items() if node.name in nodes}
        self.due = {cause: node for cause, node in self.due.items() if node.name in nodes}
        known = {name for node in nodes.values() for name in node.joins} if self.arrived else ()
        self.arrived = {name: sources for name, sources in self.arrived.items() if name in known}
