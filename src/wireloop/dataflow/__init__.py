"""Port dataflow: typed nodes joined by wires, fired from a ready queue."""

from wireloop.dataflow.definition import EdgeDef, GraphDefinition, NodeDef
from wireloop.dataflow.executor import GraphExecutor
from wireloop.dataflow.function import node
from wireloop.dataflow.graph import Graph
from wireloop.dataflow.handles import Loop, NodeHandle, PortRef
from wireloop.dataflow.node import FireList, FireSpec, Node, Port
from wireloop.dataflow.nodeset import EnvPanel, NodeSet, WorkerEnv
from wireloop.dataflow.registry import (
    catalog,
    describe,
    load_nodes,
    register_node,
    register_nodeset,
)
from wireloop.dataflow.result import RunResult
from wireloop.kernel.sources import NodeSetError

__all__ = [
    "EdgeDef",
    "EnvPanel",
    "FireList",
    "FireSpec",
    "Graph",
    "GraphDefinition",
    "GraphExecutor",
    "Loop",
    "Node",
    "NodeDef",
    "NodeHandle",
    "NodeSet",
    "NodeSetError",
    "Port",
    "PortRef",
    "RunResult",
    "WorkerEnv",
    "catalog",
    "describe",
    "load_nodes",
    "node",
    "register_node",
    "register_nodeset",
]
