"""The node types that shape a graph. They declare ports; the executor gives them their meaning."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from wireloop.dataflow.flat import GRAPH_IN, GRAPH_OUT, ITER_IN, ITER_OUT
from wireloop.dataflow.node import Node, Port, Ports, listed_ports, setting


class _Control(Node):
    category = "control"
    kind = "control"

    def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        return inputs


class IterIn(_Control):
    """Opens each iteration of a loop with its seeds and the values carried from the last one."""

    node_type = ITER_IN
    display_name = "Loop start"
    config_schema = (
        setting("initPorts", "json", [], "The seeds: a list of {name, wire_type, required, persist}."),
        setting("step_budget", "integer", None, "The most iterations; by default, the enclosing budget."),
        setting("pairedWith", "text", "", "The id of the loop's iterOut."),
    )

    @classmethod
    def resolve_ports(cls, config: Mapping[str, Any]) -> Ports:
        """The seeds' slots. The carried ones follow from the iterOut, once the pair is known."""
        seeds = [replace(port, name=f"init_{port.name}") for port in listed_ports(config, "initPorts", "ANY")]
        return seeds, [*seeds, Port("step")]


class IterOut(_Control):
    """Closes each iteration: carries its inputs to the next, or ends the loop when `stop` is true."""

    node_type = ITER_OUT
    display_name = "Loop end"
    config_schema = (
        setting("ports", "json", [], "The carried values: a list of {name, wire_type, required, persist}."),
        setting("pairedWith", "text", "", "The id of the loop's iterIn."),
    )

    @classmethod
    def resolve_ports(cls, config: Mapping[str, Any]) -> Ports:
        inputs = listed_ports(config, "ports", "ANY")
        if all(port.name != "stop" for port in inputs):
            inputs.append(Port("stop", optional=True))
        return inputs, [Port(f"final_{port.name}", port.wire_type) for port in inputs]


class _Boundary(_Control):
    input_ports = (Port("value", optional=True),)
    output_ports = (Port("value"),)
    config_schema = (setting("portName", "text", "", "The name by which the outside knows this port."),)


class GraphIn(_Boundary):
    """An input of the run, or of a composite."""

    node_type = GRAPH_IN
    display_name = "Input"


class GraphOut(_Boundary):
    """An output of the run, or of a composite."""

    node_type = GRAPH_OUT
    display_name = "Output"


class NullSource(_Control):
    """Emits None, to seed a loop or fill a required port."""

    node_type = "nullSource"
    display_name = "None"
    config_schema = (setting("wire_type", "text", "ANY", "The type of the output."),)

    @classmethod
    def resolve_ports(cls, config: Mapping[str, Any]) -> Ports:
        return (), [Port("value", config.get("wire_type") or "ANY")]

    def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        return {"value": None}


class Note(_Control):
    """Text on the canvas. It does nothing."""

    node_type = "note"
    display_name = "Note"
    config_schema = (setting("markdown", "text", "", "The note's text."),)


class StateContainer(_Control):
    """Left in files by older editors. It does nothing: containers are listed beside the nodes."""

    node_type = "stateContainer"


NODES = (IterIn, IterOut, GraphIn, GraphOut, NullSource, Note, StateContainer)
