"""A compiled graph of either kind as a dataflow node, and a dataflow graph as a node of the other kind."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from wireloop.dataflow.executor import GraphExecutor
from wireloop.dataflow.node import Node, Port
from wireloop.kernel.nesting import GraphNode, Nestable

if TYPE_CHECKING:
    from wireloop.dataflow.plan import Plan


def as_node(plan: Plan) -> GraphNode:
    """The graph's inputs are read from the keys of that name, and its outputs are written to theirs."""

    def executor(values: dict[str, Any]) -> GraphExecutor:
        return GraphExecutor(plan, {name: values[name] for name in plan.inputs if name in values}, {})

    def function(values: dict[str, Any]) -> dict[str, Any]:
        return executor(values).run().outputs

    async def afunction(values: dict[str, Any]) -> dict[str, Any]:
        return (await executor(values).arun()).outputs

    graph = plan.graph
    return GraphNode(graph.name or "graph", tuple(plan.inputs), tuple(graph.run_outputs), function, afunction)


def graph_node(compiled: Nestable) -> type[Node]:
    """A node type with a port for each of the graph's inputs and outputs.

    It fires once every wired input holds a value.
    """
    inner = compiled.as_node()

    class Subgraph(Node):
        node_type = inner.name
        input_ports = [Port(name, optional=True) for name in inner.inputs]
        output_ports = [Port(name) for name in inner.outputs]
        waits_for_wired_inputs = True
        nested_graph = compiled

        async def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
            return await inner.afunction(inputs)

    if (function := inner.function) is not None:
        Subgraph.forward_sync = lambda self, inputs, ctx: function(inputs)  # type: ignore[attr-defined]
    return Subgraph
