"""Resolves each node's ports, and checks every edge against them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from wireloop.dataflow.config import Config
from wireloop.dataflow.flat import ITER_IN, PIVOTS, FlatEdge, FlatGraph, FlatNode
from wireloop.dataflow.node import UNDECLARED_INPUTS, Node, Port
from wireloop.dataflow.report import Report
from wireloop.dataflow.wires import UNTYPED_HANDLES, can_connect
from wireloop.kernel.wording import headline


def are_fixed(cls: type[Node]) -> bool:
    """Whether the type has the same ports whatever its config."""
    return getattr(cls.resolve_ports, "__func__", None) is vars(Node)["resolve_ports"].__func__


def resolve_ports(node: FlatNode, report: Report) -> None:
    try:
        inputs, outputs = node.cls.resolve_ports(node.config)
        node.inputs, node.outputs = _by_name(inputs), _by_name(outputs)
        declared = _by_name(node.cls.input_ports)
    except Exception as error:
        cause = str(error) if isinstance(error, ValueError) else headline(error)
        report.node_error("bad_format", node, f"has a config that {node.type!r} cannot use: {cause}")
        guess_ports(node)
        return
    for name, port in declared.items():
        resolved = node.inputs.get(name)
        if not port.optional and (resolved is None or resolved.optional):
            node.inputs[name] = replace(resolved or port, optional=False)


def guess_ports(node: FlatNode) -> None:
    """Take a node's ports from its edges, so that one fault is not reported again at each of them."""
    for edge in node.incoming:
        if edge.target_handle:
            node.inputs.setdefault(edge.target_handle, Port(edge.target_handle, optional=True))
    for edge in node.outgoing:
        if edge.source_handle:
            node.outputs.setdefault(edge.source_handle, Port(edge.source_handle))


def _by_name(ports: Iterable[Port]) -> dict[str, Port]:
    named = {}
    for port in ports:
        if not (isinstance(port, Port) and isinstance(port.name, str) and isinstance(port.wire_type, str)):
            raise ValueError(
                f"a port must be a Port with a name and a wire type as strings, not {port!r:.80}"
            )
        named[port.name] = port
    return named


def check_edges(edges: list[FlatEdge], report: Report) -> None:
    for edge in edges:
        output, input = (
            edge.source.outputs.get(edge.source_handle),
            edge.target.inputs.get(edge.target_handle),
        )
        if output is None or input is None or output.wire_type != input.wire_type:
            _check_edge(edge, report)


def _check_edge(edge: FlatEdge, report: Report) -> None:
    source_type, target_type = _source_type(edge, report), _target_type(edge, report)
    if not can_connect(source_type, target_type):
        report.edge_error(
            "wire_type",
            edge,
            edge.target,
            f"{edge.source.place} sends {source_type}, but {edge.target.place} takes {target_type}. "
            "Put a node between them that converts it.",
        )


def _source_type(edge: FlatEdge, report: Report) -> str:
    node, handle = edge.source, edge.source_handle
    if port := node.outputs.get(handle):
        return "ANY" if handle in UNTYPED_HANDLES else port.wire_type
    if handle != "default" or node.type in PIVOTS:
        cause = f"node {node.place} {report.no_such('output', handle, node.outputs)}"
        report.edge_error("unknown_port", edge, node, cause)
    return "ANY"


def _target_type(edge: FlatEdge, report: Report) -> str:
    node, handle = edge.target, edge.target_handle
    if port := node.inputs.get(handle):
        return "ANY" if handle in UNTYPED_HANDLES else port.wire_type
    if handle and node.cls.accepts_any_input:
        hint = report.suggest(handle, node.inputs)
        report.warn(
            "undeclared_input", f"Node {node.place} does not declare its input {handle!r}.{hint}", node.id
        )
        node.inputs[handle] = Port(handle, optional=True)
        undeclared = (*node.config.get(UNDECLARED_INPUTS, ()), handle)
        node.config = Config({**node.config, UNDECLARED_INPUTS: undeclared})
    else:
        cause = f"node {node.place} {report.no_such('input', handle, node.inputs)}"
        report.edge_error("unknown_port", edge, node, cause)
    return "ANY"


def check_wired(graph: FlatGraph, report: Report) -> None:
    wired = {(edge.target, edge.target_handle) for edge in graph.edges}
    for node in graph.nodes:
        for name, port in node.inputs.items():
            if not port.optional and (node, name) not in wired:
                what = "seed" if node.type == ITER_IN else "input"
                report.node_error(
                    "unwired_input", node, f"requires the {what} {name!r}, but no edge leads there."
                )
