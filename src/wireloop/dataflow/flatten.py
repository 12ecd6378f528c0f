"""Expands composites into one list of nodes and one of edges.

Composites are expanded one at a time, outermost first, and each expansion moves the edges that it touches
to the end of the list. To keep that linear, an edge is never moved: it is marked dead and a new one appended.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from wireloop.dataflow.config import Config, copy_data
from wireloop.dataflow.flat import GRAPH_IN, GRAPH_OUT, ITER_IN, PIVOTS, ContainerSpec, FlatEdge, FlatNode
from wireloop.dataflow.node import Port
from wireloop.dataflow.report import Report
from wireloop.dataflow.states import parse_container
from wireloop.kernel.hooks import POST, PRE, Hook

MAX_EDGES = 1_000_000
"""Wires multiply at each level of nesting, so a small file could otherwise expand without bound."""

_DEFAULT_PORT = {GRAPH_IN: "input", GRAPH_OUT: "output"}
_NO_CONFIG = Config()

End = tuple[FlatNode, str]


@dataclass(slots=True)
class Flattened:
    nodes: list[FlatNode]
    edges: list[FlatEdge]
    containers: list[ContainerSpec]
    policies: dict[FlatNode, dict[str, Any]]
    folded: list[FlatNode]
    """What the file has and the flat graph has not: composites, and stripped boundary nodes."""


@dataclass(slots=True)
class _Level:
    """One graph, the top-level one or a composite's, with its ids prefixed."""

    graph: dict[str, Any]
    prefixes: tuple[str, ...]
    """Its own, then those of the graphs around it, outward."""
    nodes: list[FlatNode] = field(default_factory=list)
    edges: list[FlatEdge] = field(default_factory=list)


def is_composite(node: dict[str, Any]) -> bool:
    return bool((node.get("subgraph") or {}).get("nodes"))


def port_name(boundary: FlatNode) -> str:
    """The name of a graphIn, or of a composite's graphOut."""
    return str(boundary.config.get("portName") or _DEFAULT_PORT[boundary.type])


def flatten(graph: dict[str, Any], report: Report) -> Flattened:
    """Expand a graph of sound shape. Whatever is at fault is reported and left out."""
    return _Flattener(report).flatten(graph)


class _Flattener:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.levels: list[_Level] = []
        self.inside: dict[FlatNode, list[FlatNode]] = {}
        self.unexpanded: deque[tuple[FlatNode, _Level]] = deque()
        self.touching: dict[FlatNode, list[FlatEdge]] = {}
        self.edges: dict[FlatEdge, None] = {}
        self.policies: dict[FlatNode, dict[str, Any]] = {}
        self.folded: list[FlatNode] = []

    def flatten(self, graph: dict[str, Any]) -> Flattened:
        top = self._read(_Level(graph, ("",)), (), ())
        nodes, edges = top.nodes, top.edges
        if self.unexpanded:
            for edge in edges:
                self._append(edge)
            while self.unexpanded:
                self._expand(*self.unexpanded.popleft())
            nodes, edges = list(self._leaves(nodes)), list(self.edges)
        containers = self._containers()
        if self.inside:
            self._check_flat_ids(nodes)
        if any(level.graph.get("access_grants") for level in self.levels):
            self._grant({container.id for container in containers})
        for index, node in enumerate(nodes):
            node.index = index
        for index, edge in enumerate(edges):
            edge.index = index
            edge.source.outgoing.append(edge)
            edge.target.incoming.append(edge)
        return Flattened(nodes, edges, containers, self.policies, self.folded)

    def _read(self, level: _Level, path: tuple[str, ...], hooks: tuple[Hook, ...]) -> _Level:
        self.levels.append(level)
        prefix = level.prefixes[0]
        by_id: dict[str, FlatNode] = {}
        for data in level.graph.get("nodes") or ():
            node = _new_node(data, prefix, path, hooks)
            if by_id.setdefault(data["id"], node) is not node:
                self.report.node_error("duplicate_id", node, "is defined twice. Give each node its own id.")
                continue
            level.nodes.append(node)
            if data.get("policy"):
                self.policies[node] = data["policy"]
            if "subgraph" in data and is_composite(data):
                node.type = (
                    "compositeNode"  # Whatever it says, it must not be taken for a pivot or a boundary.
                )
                self.touching[node] = []
                self.unexpanded.append((node, _Level(data["subgraph"], (f"{node.id}__", *level.prefixes))))
        for data in level.graph.get("edges") or ():
            source, target = by_id.get(data["source"]), by_id.get(data["target"])
            if source and target:
                handles = data.get("sourceHandle") or "", data.get("targetHandle") or ""
                level.edges.append(FlatEdge(prefix + data["id"], source, handles[0], target, handles[1]))
            else:
                self._report_dangling(data, prefix, path, by_id)
        return level

    def _report_dangling(
        self, edge: dict[str, Any], prefix: str, path: tuple[str, ...], by_id: dict[str, FlatNode]
    ) -> None:
        graph = f"the composite {' > '.join(path)}" if path else "the graph"
        for end in ("source", "target"):
            if (name := edge[end]) not in by_id:
                cause = f"its {end} {name!r} is not a node of {graph}.{self.report.suggest(name, by_id)}"
                self.report.error(
                    "unknown_node", f"Edge {edge['id']!r}: {cause}", edge_id=prefix + edge["id"]
                )

    def _append(self, edge: FlatEdge) -> None:
        self.edges[edge] = None
        if edge.source in self.touching:
            self.touching[edge.source].append(edge)
        if edge.target in self.touching and edge.target is not edge.source:
            self.touching[edge.target].append(edge)

    def _expand(self, composite: FlatNode, level: _Level) -> None:
        self._read(level, composite.path, _inherited_hooks(composite, level))
        boundary = _Boundary(composite, level, self.report)
        outer = [edge for edge in self.touching.pop(composite) if edge in self.edges]
        for edge in outer:
            del self.edges[edge]
        for edge in boundary.rewire(outer):
            self._append(edge)
            if len(self.edges) > MAX_EDGES:
                cause = f"expands the graph past the limit of {MAX_EDGES:,} edges."
                self.report.node_error("bad_format", composite, cause)
                self.report.raise_errors()
        for edge in level.edges:
            if edge.source not in boundary.stripped and edge.target not in boundary.stripped:
                self._append(edge)
        self.inside[composite] = [node for node in level.nodes if node not in boundary.stripped]
        self.folded += [composite, *(node for node in level.nodes if node in boundary.stripped)]
        if self.policies.pop(composite, None):
            self.report.node_error(
                "bad_format", composite, "is a composite: put 'policy' on its inner nodes."
            )

    def _leaves(self, nodes: list[FlatNode]) -> Iterator[FlatNode]:
        stack = nodes[::-1]
        while stack:
            node = stack.pop()
            if node in self.inside:
                stack += reversed(self.inside[node])
            else:
                yield node

    def _check_flat_ids(self, nodes: list[FlatNode]) -> None:
        by_id: dict[str, FlatNode] = {}
        for node in nodes:
            if (first := by_id.setdefault(node.id, node)) is not node:
                cause = f"has the id of node {first.place} once composites are expanded. Rename one."
                self.report.node_error("duplicate_id", node, cause)

    def _containers(self) -> list[ContainerSpec]:
        by_id: dict[str, ContainerSpec] = {}
        for level in self.levels:
            for data in level.graph.get("containers") or ():
                container = parse_container(data, level.prefixes[0], self.report)
                if by_id.setdefault(container.id, container) is not container:
                    self.report.error("duplicate_id", f"Two containers have the id {container.id!r}.")
        return list(by_id.values())

    def _grant(self, containers: set[str]) -> None:
        nodes = {node.id: node for level in self.levels for node in level.nodes}
        # Outermost first, so that where two grants write one id, the nearer container keeps that name.
        for level in self.levels:
            prefix = level.prefixes[0]
            for grant in level.graph.get("access_grants") or ():
                name, node_id, written = (
                    prefix + grant["id"],
                    prefix + grant["node_id"],
                    grant["container_id"],
                )
                found = next((p + written for p in level.prefixes if p + written in containers), None)
                if found is None:
                    hint = self.report.suggest(prefix + written, containers)
                    self.report.error(
                        "unknown_container", f"Grant {name!r}: no container {written!r}.{hint}", node_id
                    )
                if node_id not in nodes:
                    hint = self.report.suggest(node_id, nodes)
                    self.report.warn("dangling_grant", f"Grant {name!r}: no node {node_id!r}.{hint}", node_id)
                elif found is not None:
                    for node in self._leaves([nodes[node_id]]):
                        node.grants[written] = found
                        node.grants.setdefault(found, found)


class _Boundary:
    """A composite's ports, and where the edges that meet them really lead."""

    def __init__(self, composite: FlatNode, level: _Level, report: Report) -> None:
        self.composite, self.report = composite, report
        self.inputs = self._ports(level, GRAPH_IN)
        self.outputs = self._ports(level, GRAPH_OUT)
        composite.inputs = {name: Port(name, optional=True) for name in self.inputs}
        composite.outputs = {name: Port(name) for name in self.outputs}
        self.stripped: set[FlatNode] = set()
        self.behind: dict[FlatNode, list[End]] = {}
        """For each boundary node, the inner ends that an outer edge joins."""
        boundaries = [node for node in level.nodes if node.type in _DEFAULT_PORT]
        if any(node.type == ITER_IN for node in level.nodes):
            self.behind = {node: [(node, "value")] for node in boundaries}
        else:
            self._strip(boundaries, level.edges)

    def _ports(self, level: _Level, node_type: str) -> dict[str, FlatNode]:
        ports: dict[str, FlatNode] = {}
        for node in level.nodes:
            if node.type == node_type and (first := ports.setdefault(port_name(node), node)) is not node:
                cause = f"has the portName {port_name(node)!r}, as does {first.id!r}. Rename one."
                self.report.node_error("duplicate_port", node, cause)
        return ports

    def _strip(self, boundaries: list[FlatNode], inner_edges: list[FlatEdge]) -> None:
        self.stripped = set(boundaries)
        self.behind = {node: [] for node in boundaries}
        for edge in inner_edges:
            if edge.source.type == GRAPH_IN and edge.target.type != GRAPH_IN:
                self.behind[edge.source].append((edge.target, edge.target_handle))
            elif edge.target.type == GRAPH_OUT and edge.source not in self.stripped:
                self.behind[edge.target].append((edge.source, edge.source_handle))

    def rewire(self, outer_edges: list[FlatEdge]) -> Iterator[FlatEdge]:
        """The edges that replace `outer_edges`, in order."""
        sound = [edge for edge in outer_edges if self._names_ports(edge)]
        leaving: dict[FlatNode, list[End]] = {}
        for edge in sound:
            if edge.source is self.composite:
                graph_out = self.outputs[edge.source_handle or "output"]
                leaving.setdefault(graph_out, []).append((edge.target, edge.target_handle))
        for edge in sound:
            sources = [(edge.source, edge.source_handle)]
            if edge.source is self.composite:
                sources = self.behind[self.outputs[edge.source_handle or "output"]]
            for source, source_handle in sources:
                for target, target_handle in self._targets((edge.target, edge.target_handle), leaving):
                    yield FlatEdge(edge.id, source, source_handle, target, target_handle)

    def _targets(self, end: End, leaving: dict[FlatNode, list[End]]) -> Iterator[End]:
        """Follow an edge's end in through a port and, where a wire runs straight through, out again."""
        stack = [end]
        entered: set[FlatNode] = set()  # An output may be wired back to an input.
        while stack:
            node, handle = stack.pop()
            if node in self.stripped:
                stack += reversed(leaving.get(node, ()))
            elif node is not self.composite:
                yield node, handle
            elif (graph_in := self.inputs[handle or "input"]) not in entered:
                entered.add(graph_in)
                stack += reversed(self.behind[graph_in])

    def _names_ports(self, edge: FlatEdge) -> bool:
        sound = True
        for node, handle, what, ports in (
            (edge.source, edge.source_handle, "output", self.outputs),
            (edge.target, edge.target_handle, "input", self.inputs),
        ):
            if node is self.composite and (handle or what) not in ports:
                cause = f"the composite {node.place} {self.report.no_such(what, handle or what, ports)}"
                self.report.edge_error("unknown_port", edge, node, cause)
                sound = False
        return sound


def _new_node(data: dict[str, Any], prefix: str, path: tuple[str, ...], hooks: tuple[Hook, ...]) -> FlatNode:
    flat_id, node_type, config = prefix + data["id"], data["type"], _NO_CONFIG
    if data.get("config"):
        settings = copy_data(data["config"])
        partner = settings.get("pairedWith")
        if partner and isinstance(partner, str) and node_type in PIVOTS:
            settings["pairedWith"] = prefix + partner
        if own_hooks := settings.get("hooks"):
            hooks += tuple(
                replace(hook, match_node_type="*", match_node_id=None) for hook in _node_hooks(own_hooks)
            )
        config = Config(settings)
    node = FlatNode(flat_id, node_type, data.get("label") or flat_id, config, (*path, data["id"]))
    node.hooks = hooks
    return node


def _inherited_hooks(composite: FlatNode, level: _Level) -> tuple[Hook, ...]:
    prefix = level.prefixes[0]
    own = [
        replace(hook, match_node_id=prefix + hook.match_node_id) if hook.match_node_id else hook
        for hook in _node_hooks(level.graph.get("hooks") or ())
    ]
    return (*composite.hooks, *own)


def _node_hooks(entries: Any) -> list[Hook]:
    return [hook for hook in map(Hook.parse, entries) if hook.enabled and hook.event in (PRE, POST)]
