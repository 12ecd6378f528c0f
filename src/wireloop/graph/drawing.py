"""A graph as nodes and edges to draw."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from wireloop.constants import END, START
from wireloop.graph.mermaid import render
from wireloop.unsupported import refuse

if TYPE_CHECKING:
    from wireloop.graph.spec import Barrier, GraphSpec, NodeSpec

_ENDLESS = 250
"""After this many steps that meet no new node, the plain edges are taken to loop for ever."""


class Node(NamedTuple):
    id: str
    name: str
    data: Any = None
    metadata: dict[str, Any] | None = None


class Edge(NamedTuple):
    source: str
    target: str
    data: str | None = None
    conditional: bool = False


class Drawing:
    """What `get_graph()` returns."""

    def __init__(self, nodes: dict[str, Node], edges: list[Edge]) -> None:
        self.nodes = nodes
        self.edges = edges

    def __repr__(self) -> str:
        return f"Drawing(nodes={list(self.nodes)}, edges={self.edges})"

    def first_node(self) -> Node | None:
        """The only node that no edge enters."""
        return self._only_node_outside({edge.target for edge in self.edges})

    def last_node(self) -> Node | None:
        """The only node that no edge leaves."""
        return self._only_node_outside({edge.source for edge in self.edges})

    def draw_mermaid(self, *, with_styles: bool = True, **options: Any) -> str:
        """Mermaid text. Further `options` are those of langchain-core, and need it installed."""
        if options:
            return str(self._for_langchain().draw_mermaid(with_styles=with_styles, **options))
        return render(self, with_styles)

    def draw_mermaid_png(self, **options: Any) -> bytes:
        """A picture, made by langchain-core, which by default sends the Mermaid text to a web service."""
        return bytes(self._for_langchain().draw_mermaid_png(**options))

    def draw_png(self, *args: Any, **options: Any) -> Any:
        """A picture, made by langchain-core and pygraphviz."""
        return self._for_langchain().draw_png(*args, **options)

    def draw_ascii(self) -> str:
        """Boxes and lines, laid out by langchain-core and grandalf."""
        return str(self._for_langchain().draw_ascii())

    def print_ascii(self) -> None:
        print(self.draw_ascii())

    def to_json(self, **options: Any) -> NoReturn:
        refuse("get_graph().to_json()")

    def expand(self, name: str, child: Drawing) -> None:
        """Draw `child` in place of the node `name`, if it has one way in and one way out."""
        first, last = child.first_node(), child.last_node()
        if not (first and last and child.edges):
            return
        if sum(edge.source == first.id for edge in child.edges) == 1:
            trimmed = child._without(first.id)
            child, first = (trimmed, inner) if (inner := trimmed.first_node()) else (child, first)
        if sum(edge.target == last.id for edge in child.edges) == 1:
            trimmed = child._without(last.id)
            child, last = (trimmed, inner) if (inner := trimmed.last_node()) else (child, last)
        del self.nodes[name]
        self.nodes.update(
            {f"{name}:{id}": node._replace(id=f"{name}:{id}") for id, node in child.nodes.items()}
        )
        self.edges = [
            Edge(
                f"{name}:{last.id}" if source == name else source,
                f"{name}:{first.id}" if target == name else target,
                data,
                conditional,
            )
            for source, target, data, conditional in self.edges
        ]
        self.edges += [
            e._replace(source=f"{name}:{e.source}", target=f"{name}:{e.target}") for e in child.edges
        ]

    def _only_node_outside(self, ids: set[str]) -> Node | None:
        outside = self.nodes.keys() - ids
        return self.nodes[outside.pop()] if len(outside) == 1 else None

    def _without(self, removed: str) -> Drawing:
        nodes = {id: node for id, node in self.nodes.items() if id != removed}
        return Drawing(nodes, [edge for edge in self.edges if removed not in (edge.source, edge.target)])

    def _for_langchain(self) -> Any:
        try:
            from langchain_core.runnables import graph
        except ImportError as error:
            raise ImportError(
                "This drawing is made by langchain-core. Install it with `pip install langchain-core`, "
                "or call draw_mermaid() for the text."
            ) from error
        nodes = {id: graph.Node(id, node.name, None, node.metadata) for id, node in self.nodes.items()}
        return graph.Graph(nodes, [graph.Edge(*edge) for edge in self.edges])


def draw(spec: GraphSpec, before: Sequence[str], after: Sequence[str]) -> Drawing:
    """Every node, and the edges that a run can be seen to reach."""
    nodes: dict[str, Node] = {}
    breakpoints = {"before": {*before}, "after": {*after}}
    for name, node in spec.nodes.items():
        for shown in filter(None, (node.handler, node)):
            stops = [when for when, names in breakpoints.items() if name in names]
            metadata = _metadata(shown, stops if shown is node else [])
            nodes[shown.name] = Node(shown.name, shown.name, shown.callee and shown.callee.target, metadata)
    found, farthest = _reachable_edges(spec)
    edges: dict[tuple[str, str], Edge] = {}
    for edge in sorted(
        found, key=lambda edge: (edge.source, edge.target, not edge.conditional, edge.data or "")
    ):
        edges.setdefault(edge[:2], edge._replace(data=None) if edge.data == edge.target else edge)
    targets = {target for _, target in edges}
    dead_ends = sorted(targets - {source for source, _ in edges} - {END})
    exits = [Edge(name, END) for name in dead_ends]
    if not exits and END not in targets and len(farthest) == 1:
        exits = [Edge(farthest[0], END, conditional=True)]
    if exits or END in targets:
        nodes[END] = Node(END, END)
    return Drawing(nodes, [*edges.values(), *exits])


def _metadata(node: NodeSpec, stops: list[str]) -> dict[str, Any] | None:
    metadata = dict(node.metadata or {})
    if node.defer:
        metadata["defer"] = True
    if stops:
        metadata["__interrupt"] = ",".join(stops)
    tools = getattr(node.callee and node.callee.target, "tools_by_name", None)
    if isinstance(tools, Mapping) and tools:
        metadata["__tools"] = list(tools)
    return metadata or None


def _reachable_edges(spec: GraphSpec) -> tuple[set[Edge], list[str]]:
    """The edges met on an imagined run that takes each conditional edge once, and its last step."""
    edges: set[Edge] = set()
    seen, step = {END}, {START}
    held: set[str] = set()
    arrived: dict[Barrier, set[str]] = {barrier: set() for barrier in spec.barriers}
    idle_steps = 0
    while True:
        idle_steps = idle_steps + 1 if step <= seen else 0
        found = {
            e for name in step for e in _edges_from(spec.nodes[name]) if not (e.conditional and name in seen)
        }
        seen |= step
        triggered = {edge.target for edge in found} - {END}
        for name in step:
            for barrier in spec.nodes[name].barriers:
                found.add(Edge(name, barrier.target))
                arrived[barrier].add(name)
                if arrived[barrier] == barrier.sources:
                    triggered.add(barrier.target)
                    arrived[barrier].clear()
        held |= {name for name in triggered if spec.nodes[name].defer}
        upcoming = triggered - held
        if not upcoming:
            # A deferred node that waited for this step is drawn as following it.
            waited = held - {edge.target for edge in found}
            found |= {Edge(name, late, conditional=True) for name in step for late in waited}
            upcoming, held = held, set()
        edges |= found
        if not upcoming or idle_steps > _ENDLESS:
            return {edge for edge in edges if edge.target in seen}, [*step]
        step = upcoming


def _edges_from(node: NodeSpec) -> Iterator[Edge]:
    for target in node.successors:
        yield Edge(node.name, target)
    for target, text in node.destinations.items():
        yield Edge(node.name, target, text, conditional=True)
    for router in node.routers:
        for label, target in (router.path_map or {}).items():
            yield Edge(node.name, target, str(label), conditional=True)
