"""A graph as the canvas draws it: a definition, and what analysis finds in that."""

from collections.abc import Mapping
from typing import Any

from wireloop.constants import END, START
from wireloop.dataflow import Graph, Node, analysis
from wireloop.dataflow.flat import FlatGraph, Scope
from wireloop.dataflow.registry import describe_port
from wireloop.errors import GraphValidationError, Issue
from wireloop.kernel.jsonable import to_json
from wireloop.targets import Target

TERMINALS = {START: "Start", END: "End"}


def outline_of(
    definition: dict[str, Any], allow_hooks: bool = True, types: Mapping[str, type[Node]] | None = None
) -> dict[str, Any]:
    """The ports, loops and problems of a dataflow definition, which may be half edited."""
    found = analysis.outline(definition, types)
    errors = [*found.errors, *([] if allow_hooks or found.flat is None else _objections_to_hooks(definition))]
    return {
        "nodes": [
            {
                "id": id,
                "inputs": [describe_port(port) for port in node.inputs.values()],
                "outputs": [describe_port(port) for port in node.outputs.values()],
            }
            for id, node in found.nodes.items()
        ],
        "loops": [] if found.flat is None else _loops(found.flat),
        "problems": [*_problems("error", errors), *_problems("warning", found.warnings)],
    }


def drawing_of(target: Target) -> dict[str, Any]:
    """The `kind`, `definition` and `outline` of a graph that has no dataflow file."""
    if target.kind == "dataflow":
        definition = target.graph.to_dict()
        outline = outline_of(definition, types=target.graph.types)
        return {"kind": "dataflow", "definition": to_json(definition), "outline": outline}
    outline = {"nodes": [], "loops": [], "problems": _problems("warning", target.check())}
    definition = {**_as_definition(target.graph), "input_keys": list(target.input_names or ())}
    return {"kind": "state", "definition": definition, "outline": outline}


def _problems(severity: str, issues: list[Issue]) -> list[dict[str, Any]]:
    return [{"severity": severity, **vars(issue)} for issue in issues]


def _objections_to_hooks(definition: dict[str, Any]) -> list[Issue]:
    try:
        Graph.from_dict(definition, allow_hooks=False)
    except GraphValidationError as error:
        return error.issues
    return []


def _loops(graph: FlatGraph) -> list[dict[str, Any]]:
    return [{"id": scope.id, "nodes": _members(scope)} for scope in graph.scopes]


def _members(scope: Scope) -> list[str]:
    return sorted(node.id for node in (*scope.region, *scope.latches))


def _as_definition(graph: Any) -> dict[str, Any]:
    """A state graph or topology in the shape of a dataflow file, with its subgraphs as composites."""
    drawing = graph.get_graph()
    subgraphs = dict(graph.get_subgraphs()) if hasattr(graph, "get_subgraphs") else {}
    nodes = [
        {"id": id, "type": id, "label": TERMINALS[id]} if id in TERMINALS else {"id": id, "type": ""}
        for id in drawing.nodes
    ]
    for node in nodes:
        if node["id"] in subgraphs:
            node["subgraph"] = _as_definition(subgraphs[node["id"]])
    edges = [
        {"id": f"e{index}", "source": source, "target": target, "label": label, "conditional": conditional}
        for index, (source, target, label, conditional) in enumerate(drawing.edges)
    ]
    return {"nodes": nodes, "edges": edges}
