"""Stand-in nodes, so that a graph's wiring can be run with no simulator or model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from wireloop.dataflow import control
from wireloop.dataflow.definition import graphs_in
from wireloop.dataflow.flat import ITER_IN
from wireloop.dataflow.flatten import is_composite
from wireloop.dataflow.node import Node, Port, Ports

ITERATIONS = 3
_KEPT_TYPES = {cls.node_type for cls in control.NODES}

# How stand-ins tell that an iterIn has fired: each one sends `step_start`, which clears `counted`.
_CLOCK = "__dry_run__"
_CLOCK_STATES = {"counted": {"reset_on": ["step_start"]}, "iteration": {"type": "counter"}}


class StandIn(Node):
    """Sends 0, which stops no loop, on every output; only once an iteration, so that cycles end."""

    @classmethod
    def resolve_ports(cls, config: Mapping[str, Any]) -> Ports:
        return [Port(name, optional=True) for name in config["inputs"]], [Port(n) for n in config["outputs"]]

    def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        clock = ctx.containers[_CLOCK]
        if not clock.read("counted"):
            clock.write("counted", True)
            clock.write("iteration", 1)
        if ctx.answered_in == clock.read("iteration"):
            return {}
        ctx.answered_in = clock.read("iteration")
        return dict.fromkeys(self.config["outputs"], 0)


def insert_stand_ins(graph: dict[str, Any]) -> dict[str, type[Node]]:
    """Rewrite `graph` for a dry run, and return the types to run it with. Nodes keep their type names."""
    types: dict[str, type[Node]] = {}
    for level in graphs_in(graph):
        inputs, outputs = _handles(level, "target"), _handles(level, "source")
        for node in level.get("nodes") or ():
            config = node.get("config") or {}
            if node["type"] == ITER_IN:
                node["config"] = {**config, "step_budget": ITERATIONS}
            elif node["type"] not in _KEPT_TYPES and not is_composite(node):
                types[node["type"]] = StandIn
                ports = {"inputs": list(inputs[node["id"]]), "outputs": list(outputs[node["id"]])}
                node.update(config={**ports, "hooks": config.get("hooks")}, policy=None)
    grants = [
        {"id": _CLOCK, "node_id": node["id"], "container_id": _CLOCK} for node in graph.get("nodes") or ()
    ]
    graph["access_grants"] = [*(graph.get("access_grants") or ()), *grants]
    graph["containers"] = [*(graph.get("containers") or ()), {"id": _CLOCK, "states": _CLOCK_STATES}]
    return types


def _handles(graph: dict[str, Any], end: str) -> dict[str, dict[str, None]]:
    handles: dict[str, dict[str, None]] = defaultdict(dict)
    for edge in graph.get("edges") or ():
        if handle := edge.get(f"{end}Handle"):
            handles[edge[end]][handle] = None
    return handles
