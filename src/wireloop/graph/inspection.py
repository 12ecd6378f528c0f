"""What a compiled graph can say about itself without running."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from wireloop.typing import Subscriptable
from wireloop.unsupported import refuse

if TYPE_CHECKING:
    from wireloop.graph.compiled import CompiledStateGraph
    from wireloop.graph.drawing import Drawing
    from wireloop.graph.spec import GraphSpec, NodeSpec
    from wireloop.graph.state import StateGraph


class Inspectable(Subscriptable):
    spec: GraphSpec
    name: str
    checkpointer: Any
    interrupt_before_nodes: Sequence[str]
    interrupt_after_nodes: Sequence[str]

    @property
    def builder(self) -> StateGraph:
        return self.spec.builder

    @property
    def nodes(self) -> Mapping[str, NodeSpec]:
        return self.spec.nodes

    @property
    def context_schema(self) -> type | None:
        return self.spec.context_schema

    @property
    def channels(self) -> NoReturn:
        refuse("graph.channels")

    def get_graph(self, config: object = None, *, xray: int | bool = False) -> Drawing:
        """The nodes and edges, to draw. `xray` opens subgraphs: all of them, or that many levels."""
        return self._draw(xray, (self,))

    async def aget_graph(self, config: object = None, *, xray: int | bool = False) -> Drawing:
        return self.get_graph(config, xray=xray)

    def get_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> Iterator[tuple[str, CompiledStateGraph]]:
        """The graphs that nodes are or refer to, named `node` or, with `recurse`, `node|node`."""
        for found in self._subgraphs(namespace, recurse, (self,)):
            if namespace in (None, found[0]):
                yield found

    async def aget_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> AsyncIterator[tuple[str, CompiledStateGraph]]:
        for found in self.get_subgraphs(namespace=namespace, recurse=recurse):
            yield found

    def get_input_jsonschema(self, config: object = None) -> dict[str, Any]:
        """The JSON Schema of a run's input. Needs pydantic."""
        from wireloop.graph.jsonschema import json_schema

        return json_schema(self.spec.input.schema, f"{self.name}Input")

    def get_output_jsonschema(self, config: object = None) -> dict[str, Any]:
        """The JSON Schema of a run's output. Needs pydantic."""
        from wireloop.graph.jsonschema import json_schema

        return json_schema(self.spec.output.schema, f"{self.name}Output")

    def get_context_jsonschema(self) -> dict[str, Any] | None:
        """The JSON Schema of a run's context, if the graph declares one. Needs pydantic."""
        from wireloop.graph.jsonschema import json_schema

        schema = self.spec.context_schema
        return None if schema is None else json_schema(schema, "Context", titled=True)

    def _draw(self, xray: int | bool, ancestors: tuple[Inspectable, ...]) -> Drawing:
        from wireloop.graph.drawing import draw

        drawing = draw(self.spec, self.interrupt_before_nodes, self.interrupt_after_nodes)
        for name, child in self.get_subgraphs() if xray else ():
            if child not in ancestors:
                drawing.expand(name, child._draw(xray is True or (xray - 1), (*ancestors, child)))
        return drawing

    def _subgraphs(
        self, namespace: str | None, recurse: bool, ancestors: tuple[Inspectable, ...]
    ) -> Iterator[tuple[str, CompiledStateGraph]]:
        first, _, rest = (namespace or "").partition("|")
        for name, node in self.spec.nodes.items():
            if (first and name != first) or (child := node.subgraph) is None:
                continue
            yield name, child
            # A graph may call itself; without a namespace to follow, that would never end.
            if recurse and (rest if first else child not in ancestors):
                for path, graph in child._subgraphs(rest, recurse, (*ancestors, child)):
                    yield f"{name}|{path}", graph
