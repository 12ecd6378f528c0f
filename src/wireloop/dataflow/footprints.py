"""The stored keys that each node's firing can affect, worked out once for all the runs of a graph."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from wireloop.dataflow.keys import key
from wireloop.dataflow.walk import reach

if TYPE_CHECKING:
    from wireloop.dataflow.plan import Plan, PlannedLoop, PlannedNode

Ports = dict[str, tuple["PlannedNode", str]]
"""By its holder's key, each port's node and name."""


class Keys(dict[str, str]):
    """The key of each name under one prefix."""

    __slots__ = ("prefix",)

    def __init__(self, *prefix: str) -> None:
        self.prefix = key(*prefix)

    def __missing__(self, name: str) -> str:
        stored_key = f"{self.prefix}/{key(str(name))}"
        if type(name) is str and len(self) < 1024:  # A node may make up new names without end.
            self[name] = stored_key
        return stored_key


class Footprint:
    __slots__ = (
        "fired",
        "graph_outs",
        "outputs",
        "own_ports",
        "ports",
        "state",
        "ticket",
        "transient_outputs",
    )

    def __init__(self, node: PlannedNode) -> None:
        self.fired, self.ticket = key("~fired", node.id), key("~queue", node.id)
        self.outputs, self.state = Keys("out", node.id), Keys("ctx", node.id)
        self.transient_outputs: tuple[str, ...] = ()
        self.own_ports = _ports((node, port) for port in node.flat.inputs)
        wires = [*node.onward_wires()] if node.sends_at_once else []
        self.ports = self.own_ports | _ports((wire.target, wire.port) for wire in wires)
        """Those that its firing can fill or empty."""
        self.graph_outs = [node] * node.is_graph_out + [wire.target for wire in wires if wire.passes]
        """Those to which its firing can give a value."""


class LoopFootprint:
    __slots__ = ("carries", "closing", "count", "final_ports", "graph_outs", "last")

    def __init__(self, loop: PlannedLoop) -> None:
        self.count = key("~loop", loop.id)
        self.last, self.closing = Keys("~last", loop.id), Keys("~closing", loop.id)
        self.carries = _ports((loop.iter_in, slot) for slot in loop.carries.values())
        wires = [wire for node in (loop.iter_out, *loop.latches) for wire in node.onward_wires()]
        self.final_ports = _ports((wire.target, wire.port) for wire in wires)
        self.graph_outs = loop.latches + [wire.target for wire in wires if wire.passes]
        """Those that its end can affect."""


def _ports(places: Iterable[tuple[PlannedNode, str]]) -> Ports:
    return {key("~in", node.id, port): (node, port) for node, port in places}


class Footprints:
    def __init__(self, plan: Plan) -> None:
        self.nodes = {node: Footprint(node) for node in plan.nodes}
        self.loops = {loop: LoopFootprint(loop) for loop in plan.loops}
        places = plan.transient_places
        self.makers = {maker for makers in places.values() for maker in makers}
        """The nodes that make transient values."""
        self.after_transients = reach(self.makers, lambda node: () if node.is_control else node.targets())
        self.transient_inputs: dict[PlannedNode, dict[str, set[PlannedNode]]] = {}
        """By node and port, the makers of the transient values that can get there."""
        for (node, port, is_output), makers in places.items():
            if is_output:
                self.nodes[node].transient_outputs += (port,)
            else:
                self.transient_inputs.setdefault(node, {})[port] = makers
