"""Builds a graph's JSON from Python. Every change passes through `changed`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Generic, TypeVar

from wireloop.dataflow.config import copy_data
from wireloop.dataflow.definition import EdgeDef, nodes_in
from wireloop.dataflow.flat import GRAPH_IN, GRAPH_OUT, ITER_IN, ITER_OUT
from wireloop.dataflow.function import PortLike, as_port
from wireloop.dataflow.handles import Loop, NodeHandle, PortRef
from wireloop.dataflow.node import Node
from wireloop.dataflow.registry import check_type_name, node_class
from wireloop.kernel.files import MAX_JSON_DEPTH
from wireloop.kernel.hooks import Hook
from wireloop.kernel.nesting import Nestable
from wireloop.kernel.suggest import did_you_mean

T = TypeVar("T")


class _Field(Generic[T]):
    """A top-level field of the JSON, as an attribute."""

    def __init__(self, default: T) -> None:
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self.key = name

    def __get__(self, graph: GraphBuilder | None, owner: type) -> T:
        value = None if graph is None else graph._data.get(self.key)
        return self.default if value is None else value

    def __set__(self, graph: GraphBuilder, value: T) -> None:
        graph._data[self.key] = value
        graph.changed()


class GraphBuilder:
    """The half of `Graph` that adds to it."""

    name = _Field("")
    description = _Field("")
    eval_graph = _Field(True)
    step_budget = _Field[int | None](None)
    kind = _Field("graph")

    def __init__(self, data: dict[str, Any], types: Mapping[str, type[Node]]) -> None:
        self._data = data
        self._types = dict(types)
        self._type_names = {cls: name for name, cls in types.items()}
        self._nodes = {node["id"]: node for node in data.get("nodes") or ()}
        self._edge_ids = {edge["id"] for edge in data.get("edges") or ()}
        self._container_ids = {container["id"] for container in data.get("containers") or ()}
        self._counts = Counter[str]()

    def changed(self) -> None:
        """Called after each change, to drop what was worked out before it."""

    def add(self, type_or_class: Any, id: str | None = None, **config: Any) -> NodeHandle:
        """Add a node: of a class, a function node, a registered type's name, or a compiled `StateGraph`."""
        if isinstance(type_or_class, GraphBuilder):
            return self.composite(id or self._next_id("composite_", self._nodes), type_or_class, **config)
        node_type = type_or_class if isinstance(type_or_class, str) else self._bind(_class_of(type_or_class))
        node_id = self._next_id(f"{node_type}_", self._nodes) if id is None else id
        return self._add_node(
            {"id": node_id, "type": node_type, "label": node_id, "config": copy_data(config)}
        )

    def node(self, id: str) -> NodeHandle:
        """The node with this id, to wire or to set: the way to change a graph that was loaded."""
        if id not in self._nodes:
            raise KeyError(f"The graph has no node {id!r}.{did_you_mean(id, self._nodes)}")
        return NodeHandle(self, self._nodes[id])

    def graph_in(self, port_name: str, id: str | None = None, wire_type: str = "ANY") -> NodeHandle:
        return self.add(GRAPH_IN, id or f"in_{port_name}", portName=port_name, wireType=wire_type)

    def graph_out(self, port_name: str, id: str | None = None, wire_type: str = "ANY") -> NodeHandle:
        return self.add(GRAPH_OUT, id or f"out_{port_name}", portName=port_name, wireType=wire_type)

    def connect(self, src: PortRef, dst: PortRef, id: str | None = None) -> EdgeDef:
        """Wire an output to an input; `src >> dst` does the same. Validation checks the ports' names."""
        for end, direction in ((src, "out"), (dst, "in")):
            if not isinstance(end, PortRef) or end.direction != direction:
                raise ValueError(f"A wire runs from a.out(port) to b.in_(port), not from {src!r} to {dst!r}.")
            if end.node.graph is not self:
                raise ValueError(f"{end!r} belongs to another graph. Add that graph with composite().")
        edge_id = self._next_id("e", self._edge_ids) if id is None else id
        self._edge_ids.add(edge_id)
        ends = {
            "source": src.node.id,
            "sourceHandle": src.port,
            "target": dst.node.id,
            "targetHandle": dst.port,
        }
        self._append("edges", {"id": edge_id, **ends})
        return EdgeDef(edge_id, **ends)

    def loop(
        self,
        *,
        carry: Sequence[PortLike] = (),
        init: Sequence[PortLike] = (),
        id: str = "iter_in",
        out_id: str = "iter_out",
    ) -> Loop:
        """Add a loop. `carry` names the values that change with each iteration, `init` those that stay."""
        carried, fixed = _port_entries(carry), _port_entries(init)
        if both := carried.keys() & fixed.keys():
            raise ValueError(
                f"{min(both)!r} is in both `carry` and `init`. A carried value has a seed already."
            )
        self._check_free(out_id)
        seeds = [*({**port, "persist": False} for port in carried.values()), *fixed.values()]
        iter_in = self.add(ITER_IN, id, pairedWith=out_id, initPorts=seeds)
        iter_out = self.add(ITER_OUT, out_id, pairedWith=id, ports=list(carried.values()))
        return Loop(iter_in, iter_out, list(carried), list(fixed))

    def container(
        self,
        id: str,
        *,
        label: str = "",
        states: Mapping[str, Mapping[str, Any]] | None = None,
        position: Mapping[str, float] | None = None,
    ) -> str:
        """Add a container. Each state is as in a graph file: `{"type": "counter", "lifetime": "run"}`."""
        if id in self._container_ids:
            raise ValueError(f"The graph already has a container {id!r}.")
        self._container_ids.add(id)
        data = {"id": id, "label": label, "states": copy_data(dict(states or {}))}
        self._append("containers", data if position is None else {**data, "position": dict(position)})
        return id

    def grant(self, node: NodeHandle | str, container_id: str, id: str | None = None) -> None:
        """Let a node, or all the nodes of a composite, read and write a container."""
        node_id = node if isinstance(node, str) else node.id
        grant = {"id": id or self._next_id("g", ()), "node_id": node_id, "container_id": container_id}
        self._append("access_grants", grant)

    def hook(
        self,
        event: str,
        command: str,
        *,
        match_node_type: str = "*",
        match_node_id: str | None = None,
        timeout_ms: float = 1000,
        enabled: bool = True,
    ) -> None:
        """Add a shell hook."""
        self._append(
            "hooks", asdict(Hook(event, command, match_node_type, match_node_id, timeout_ms, enabled))
        )

    def composite(
        self, id: str, subgraph: GraphBuilder, *, type: str = "compositeNode", label: str = "", **config: Any
    ) -> NodeHandle:
        """Add a copy of `subgraph`, as it is now, as one node whose ports are its graphIns and graphOuts."""
        inner = copy_data(subgraph._data, MAX_JSON_DEPTH - 3)
        names = {name: self._bind(cls, name) for name, cls in subgraph._types.items()}
        if any(old != new for old, new in names.items()):
            for node in nodes_in(inner):
                node["type"] = names.get(node["type"], node["type"])
        data = {"id": id, "type": type, "label": label or id, "config": copy_data(config), "subgraph": inner}
        return self._add_node(data)

    def _add_node(self, data: dict[str, Any]) -> NodeHandle:
        self._check_free(data["id"])
        self._nodes[data["id"]] = data
        self._append("nodes", data)
        return NodeHandle(self, data)

    def _check_free(self, node_id: str) -> None:
        if node_id in self._nodes:
            raise ValueError(f"The graph already has a node {node_id!r}. Give this one another id.")

    def _append(self, key: str, item: dict[str, Any]) -> None:
        if self._data.get(key) is None:
            self._data[key] = []
        self._data[key].append(item)
        self.changed()

    def _next_id(self, stem: str, taken: Container[str]) -> str:
        while True:
            candidate = f"{stem}{self._counts[stem]}"
            self._counts[stem] += 1
            if candidate not in taken:
                return candidate

    def _bind(self, cls: type[Node], name: str = "") -> str:
        """The type name of a class in this graph. Two classes of one name, as from a factory, get two."""
        if cls not in self._type_names:
            name = name or cls.node_type or cls.__name__
            check_type_name(name, cls)
            if name in self._types:
                name = self._next_id(f"{name}_v", self._types)
            self._types[name], self._type_names[cls] = cls, name
        return self._type_names[cls]


def _class_of(definition: Any) -> type[Node]:
    if cls := node_class(definition):
        return cls
    if not isinstance(definition, type) and isinstance(definition, Nestable):
        from wireloop.dataflow.nesting import graph_node

        return graph_node(definition)
    advice = ""
    if isinstance(definition, Node):
        advice = " Pass the class itself, and its settings as keywords."
    elif hasattr(definition, "compile"):
        advice = " Call its compile() first."
    elif callable(definition) and not isinstance(definition, type):
        advice = " Decorate it with @node, above any other decorator."
    raise TypeError(f"Expected a Node class, a function node or a type's name, not {definition!r}.{advice}")


def _port_entries(items: Sequence[PortLike]) -> dict[str, dict[str, Any]]:
    ports = [as_port(item) for item in ([items] if isinstance(items, str) else items)]
    return {port.name: {"name": port.name, "wire_type": port.wire_type, "persist": True} for port in ports}
