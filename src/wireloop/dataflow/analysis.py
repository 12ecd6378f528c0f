"""From a graph's definition to the `FlatGraph` that runs, by small passes that each report what they find."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from wireloop.dataflow import loops, ports, registry
from wireloop.dataflow.flat import DEFAULT_BUDGET, GRAPH_IN, GRAPH_OUT, ITER_IN, FlatGraph, FlatNode
from wireloop.dataflow.flatten import flatten, port_name
from wireloop.dataflow.node import Node
from wireloop.dataflow.nodeset import nodeset_name
from wireloop.dataflow.policy import apply_policy, has_policy
from wireloop.dataflow.report import Report
from wireloop.dataflow.scopes import place_nodes
from wireloop.dataflow.shape import check_shape
from wireloop.errors import GraphValidationError, Issue
from wireloop.kernel.hooks import Hook
from wireloop.kernel.sources import NodeSetError
from wireloop.kernel.suggest import did_you_mean

Types = Mapping[str, type[Node]]

_REMOVED_TYPES = {
    "initialize": "List the seeds in the iterIn's 'initPorts' instead.",
    "termination": "Wire the condition to the iterOut's 'stop' instead.",
}


@dataclass(frozen=True, slots=True)
class Outline:
    """All that can be known of a graph that may be half edited."""

    errors: list[Issue]
    warnings: list[Issue]
    nodes: dict[str, FlatNode]
    """By flat id, composites and their boundary nodes too. One of unknown type has the ports of its edges."""
    flat: FlatGraph | None
    """None if the JSON has the wrong shape. It can be run only if there are no errors."""


def analyse(
    graph: dict[str, Any], types: Types, source: str = "", shape_warnings: list[Issue] | None = None
) -> FlatGraph:
    """The flat form of a valid graph. `types` are found before the registered ones.

    Give `shape_warnings` if `check_shape` has passed it already.
    """
    report = Report(source)
    if shape_warnings is None:
        check_shape(graph, report)
    else:
        report.warnings += shape_warnings
    flat, _ = _examine(graph, types, report)
    report.raise_errors()
    return flat


def outline(graph: Any, types: Types | None = None) -> Outline:
    """Analyse graph JSON as far as its faults allow, and return them instead of raising."""
    report = Report()
    check_shape(graph, report)
    try:
        flat, folded = _examine(graph, types or {}, report)
    except GraphValidationError:
        return Outline(report.errors, report.warnings, {}, None)
    for node in folded:
        if node.type in (GRAPH_IN, GRAPH_OUT):
            _bind_type(node, {}, report)
    return Outline(report.errors, report.warnings, {node.id: node for node in (*folded, *flat.nodes)}, flat)


def check_inputs(graph: FlatGraph, names: Iterable[str]) -> None:
    """Refuse the names that are no input of the graph."""
    report = Report()
    for name in names:
        if name not in graph.input_nodes:
            report.error(
                "unknown_input", f"The graph {report.no_such('input', str(name), graph.input_nodes)}"
            )
    report.raise_errors()


def _examine(graph: Any, types: Types, report: Report) -> tuple[FlatGraph, list[FlatNode]]:
    report.raise_errors()
    parts = flatten(graph, report)
    nodes = parts.nodes
    if not nodes:
        report.error("empty_graph", "The graph has no nodes. A graph file lists them under 'nodes'.")
    models: dict[str, FlatNode] = {}  # A node of each type whose nodes differ in neither ports nor policy.
    for node in nodes:
        if node.type in models and node not in parts.policies:
            model = models[node.type]
            node.cls, node.inputs, node.outputs = model.cls, model.inputs.copy(), model.outputs.copy()
        elif _bind_type(node, types, report):
            apply_policy(node, parts.policies.get(node, {}), report)
            if ports.are_fixed(node.cls) and not (has_policy(node.cls) or report.errors):
                models[node.type] = node
    scopes = loops.pair_pivots(nodes, report)
    place_nodes(nodes, scopes, report)
    flat = FlatGraph(
        name=graph.get("name") or "",
        nodes=nodes,
        edges=parts.edges,
        containers=parts.containers,
        hooks=tuple(hook for hook in map(Hook.parse, graph.get("hooks") or ()) if hook.enabled),
        step_budget=_step_budget(graph, report),
        eval_graph=graph.get("eval_graph") is not False,
        scopes=scopes,
        primary=next((scope for scope in scopes if scope.parent is None), None),
        entry_nodes=[node for node in nodes if not node.incoming and _needs_nothing(node)],
        input_nodes=_input_nodes(nodes),
        run_outputs=_run_outputs(nodes, report),
        warnings=(),
        find_type=partial(_require_type, dict(types)),
    )
    _check_ports(flat, report)
    _check_whole(flat, report, is_reusable=graph.get("kind") == "node")
    flat.warnings = tuple(report.warnings)
    return flat, parts.folded


def _bind_type(node: FlatNode, types: Types, report: Report) -> bool:
    """Give the node its class and ports; False if its type is not to be had."""
    try:
        cls = types.get(node.type) or registry.find_type(node.type)
    except NodeSetError as error:
        report.node_error("unknown_type", node, f"has the type {node.type!r}. {error}")
    else:
        if cls is not None:
            node.cls = cls
            ports.resolve_ports(node, report)
            return True
        if advice := _REMOVED_TYPES.get(node.type):
            report.node_error("removed_type", node, f"has the type {node.type!r}, which is gone. {advice}")
        else:
            advice = _where_to_find(node.type, types, report)
            report.node_error("unknown_type", node, f"has the unknown type {node.type!r}.{advice}")
    ports.guess_ports(node)
    return False


def _where_to_find(node_type: str, types: Types, report: Report) -> str:
    if node_type == "compositeNode":
        return " A composite needs a 'subgraph' with at least one node."
    near = report.suggest(node_type, chain(types, registry.known_types()))
    name = nodeset_name(node_type)
    if near and (not name or f"'{name}__" in near):
        return near
    # A near name from another set may be chance, as many sets have a `step`.
    return f"{near} Load {f'the node set {name!r}' if name else 'its module'} with --nodes or load_nodes()."


def _require_type(types: Types, name: str) -> type[Node]:
    cls = types.get(name) or registry.find_type(name)
    if cls is None:
        raise LookupError(
            f"There is no node type {name!r}.{did_you_mean(name, [*types, *registry.known_types()])}"
        )
    return cls


def _check_ports(flat: FlatGraph, report: Report) -> None:
    unpaired = {node for node in flat.nodes if node.type == ITER_IN} - {
        scope.iter_in for scope in flat.scopes
    }
    for node in unpaired:
        ports.guess_ports(node)
    ports.check_edges(flat.edges, report)
    ports.check_wired(flat, report)


def _step_budget(graph: dict[str, Any], report: Report) -> int:
    key = "step_budget" if "step_budget" in graph else "maxIterations"
    budget = graph.get(key)
    if loops.is_budget(budget):
        return budget or DEFAULT_BUDGET
    report.error(
        "bad_budget", f"The graph's {key!r} is {budget!r:.40}; use an integer of at least 1, or null."
    )
    return DEFAULT_BUDGET


def _needs_nothing(node: FlatNode) -> bool:
    return node.type != ITER_IN and all(port.optional for port in node.inputs.values())


def _input_nodes(nodes: list[FlatNode]) -> dict[str, list[FlatNode]]:
    inputs: dict[str, list[FlatNode]] = {}
    for node in nodes:
        if node.type == GRAPH_IN and node.is_top_level and not node.incoming:
            inputs.setdefault(port_name(node), []).append(node)
    return inputs


def _run_outputs(nodes: list[FlatNode], report: Report) -> dict[str, FlatNode]:
    outputs: dict[str, FlatNode] = {}
    for node in nodes:
        if node.type == GRAPH_OUT and node.is_top_level and not node.outgoing:
            name = node.config.get("portName") or node.id
            if (first := outputs.setdefault(name, node)) is not node:
                report.node_error("duplicate_port", node, f"gives the output {name!r}, as does {first.id!r}.")
    return outputs


def _check_whole(flat: FlatGraph, report: Report, *, is_reusable: bool) -> None:
    if flat.eval_graph and flat.nodes and not any(n.type == GRAPH_OUT and n.is_top_level for n in flat.nodes):
        report.error("no_output", "The graph has no graphOut. Add one, or set 'eval_graph' to false.")
    if not report.found("duplicate_id", "pairing"):
        loops.check_seeds(flat, report)
        loops.check_crossings(flat, report)
        loops.check_after_loop(flat, report, has_verdict=flat.eval_graph and not is_reusable)
