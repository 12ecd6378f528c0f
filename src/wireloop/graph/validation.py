"""What `compile` refuses, and what it warns of."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING

from wireloop.constants import END, START
from wireloop.graph.schema import NO_DEFAULT
from wireloop.kernel.suggest import did_you_mean

if TYPE_CHECKING:
    from wireloop.graph.spec import GraphSpec
    from wireloop.graph.state import StateGraph


def missing_node(problem: str, name: str, nodes: Iterable[str]) -> ValueError:
    if name in ("START", "END"):
        return ValueError(f"{problem}. Use the constant {name} from wireloop.graph, without quotes.")
    return ValueError(f"{problem}.{did_you_mean(name, nodes)}")


def check_graph(graph: StateGraph, breakpoints: Iterable[str]) -> None:
    nodes = graph.nodes
    sources = {start for start, _ in graph.edges} | graph.branches.keys()
    for source in sorted(sources - nodes.keys() - {START}):
        raise missing_node(f"Found edge starting at unknown node '{source}'", source, nodes)
    if START not in sources:
        raise ValueError("Graph must have an entrypoint: call add_edge(START, name) for its first node.")
    for start, end in sorted(edge for edge in graph.edges if edge[1] not in nodes and edge[1] != END):
        raise missing_node(f"Found edge ending at unknown node `{end}`, from '{start}'", end, nodes)
    for name, node in nodes.items():
        for end in node.destinations:
            if end not in nodes and end != END:
                problem = f"Found edge ending at unknown node `{end}`, a destination of '{name}'"
                raise missing_node(problem, end, nodes)
    for start, branches in graph.branches.items():
        for name, branch in branches.items():
            for end in (branch.path_map or {}).values():
                if end not in nodes and end != END:
                    problem = f"At '{start}' node, '{name}' branch found unknown target '{end}'"
                    raise missing_node(problem, end, nodes)
    for name in breakpoints:
        if name.removeprefix("__error_handler__") not in nodes:
            raise missing_node(f"Interrupt node `{name}` not found", name, nodes)


def warn_of_surprises(graph: StateGraph, spec: GraphSpec) -> None:
    """Warn of two behaviours that programs rely on, but that their authors seldom expect."""
    for message in (*_unused_defaults(graph), *_doubled_keys(spec)):
        warnings.warn(message, UserWarning, stacklevel=3)


def _unused_defaults(graph: StateGraph) -> Iterable[str]:
    schema = graph.schema_of(graph.state_schema)
    for key, channel in schema.channels.items() if schema.builds else ():
        if channel.initial is None or (default := schema.default(key)) is NO_DEFAULT:
            continue
        empty = channel.initial()
        if (default == empty) is not True:
            yield (
                f"{schema.name}.{key} has a reducer, so it starts as {empty!r}, not as its default "
                f"{default!r:.80}. To start from that value, pass it in the input."
            )


def _doubled_keys(spec: GraphSpec) -> Iterable[str]:
    for name, node in spec.nodes.items():
        child: GraphSpec | None = getattr(node.callee.target, "spec", None) if node.callee else None
        if not isinstance(child, type(spec)):
            continue
        passed_in = {*node.view.keys}.intersection(child.input.keys)
        for key in child.output.keys:
            if key in passed_in and _appends(spec, key) and _appends(child, key):
                yield (
                    f"The subgraph {name!r} returns its whole state, so {key!r}, which both graphs add to, "
                    f"will get the parent's items twice. Leave {key!r} out of the subgraph's input_schema or "
                    "output_schema, or use a reducer that knows items by id, such as add_messages."
                )


def _appends(spec: GraphSpec, key: str) -> bool:
    return spec.layout.channels[key].reducer in (operator.add, operator.iadd, operator.concat)
