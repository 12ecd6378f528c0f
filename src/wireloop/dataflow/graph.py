"""`Graph`: a dataflow graph to build, load, check, save and run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self, Unpack

from wireloop.dataflow import registry
from wireloop.dataflow.analysis import analyse
from wireloop.dataflow.builder import GraphBuilder
from wireloop.dataflow.config import copy_data
from wireloop.dataflow.definition import GraphDefinition, nodes_in
from wireloop.dataflow.executor import GraphExecutor
from wireloop.dataflow.nodeset import NodeSet, nodeset_name
from wireloop.dataflow.plan import Plan
from wireloop.errors import GraphValidationError, Issue
from wireloop.kernel.files import read_json

if TYPE_CHECKING:
    from pathlib import Path

    from wireloop.batch import EvalOptions, EvalResult
    from wireloop.dataflow.flat import FlatGraph
    from wireloop.dataflow.node import Node
    from wireloop.dataflow.options import RunOptions
    from wireloop.dataflow.result import RunResult
    from wireloop.kernel.nesting import GraphNode

Inputs = Mapping[str, Any] | None
_STALE = -1


class Graph(GraphBuilder):
    """Typed nodes joined by wires.

    It is validated and compiled at its first run, and again only after it, or the registered node types,
    have changed. Any number of runs may go at once.
    """

    source = ""
    """The file that messages name."""
    _generation = _STALE
    _shape_warnings: list[Issue] | None = None
    """None unless it is as it was loaded, when its shape was checked."""
    _flat: FlatGraph
    _plan: Plan

    def __init__(
        self,
        name: str = "",
        *,
        description: str = "",
        eval_graph: bool = False,
        step_budget: int | None = None,
    ) -> None:
        fields = {
            "name": name,
            "description": description,
            "eval_graph": eval_graph,
            "step_budget": step_budget,
        }
        super().__init__({**fields, "nodes": [], "edges": []}, {})

    # From data

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, allow_hooks: bool = False) -> Self:
        """Read a graph file. One with enabled shell hooks is refused unless `allow_hooks`."""
        return cls.from_dict(read_json(path), allow_hooks=allow_hooks, source=os.fspath(path))

    @classmethod
    def from_dict(cls, data: Any, *, allow_hooks: bool = False, source: str = "") -> Self:
        """As `load`, for JSON that is already parsed."""
        definition = _trusted(GraphDefinition.from_dict(data, source), allow_hooks)
        graph = cls._of(definition._data, {}, source)  # Nobody else has this copy.
        graph._shape_warnings = definition._warnings
        return graph

    @classmethod
    def from_definition(cls, definition: GraphDefinition) -> Self:
        """Make a graph of a definition that the caller trusts: its hooks will run."""
        return cls._of(definition.to_dict(), {}, definition.source)

    @classmethod
    def _of(cls, data: dict[str, Any], types: Mapping[str, type[Node]], source: str) -> Self:
        graph = cls.__new__(cls)
        GraphBuilder.__init__(graph, data, types)
        graph.source = source
        return graph

    # To data

    @property
    def definition(self) -> GraphDefinition:
        """The graph as it is now; later changes do not reach it."""
        return GraphDefinition.from_dict(self._data, self.source)

    @property
    def types(self) -> dict[str, type[Node]]:
        """The classes that were added directly, by the type names that they have in this graph."""
        return dict(self._types)

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = copy_data(self._data)
        return data

    def to_json(self, *, indent: int | None = 2) -> str:
        return self.definition.to_json(indent=indent)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a graph file, whole or not at all."""
        return self.definition.save(path)

    def to_code(self, *, func_name: str = "build", var: str = "g") -> str:
        """A script whose function `func_name` builds an equivalent graph."""
        from wireloop.dataflow.codegen import to_code

        return to_code(self.definition.to_dict(), self._types, func_name, var)

    def to_mermaid(self) -> str:
        """A Mermaid flowchart. It needs neither a valid graph nor its node types."""
        from wireloop.dataflow.mermaid import to_mermaid

        return to_mermaid(self.definition.to_dict())

    # Checking

    def validate(self) -> list[Issue]:
        """Raise `GraphValidationError` with every problem, or return the warnings."""
        return list(self.flat.warnings)

    @property
    def flat(self) -> FlatGraph:
        """The valid graph with its composites expanded and its loops worked out."""
        self._compiled()
        return self._flat

    @property
    def has_hooks(self) -> bool:
        """Whether it would run shell commands of its own."""
        return bool(self.definition.hook_commands)

    def node_sets(self) -> dict[str, NodeSet]:
        """The node sets that its nodes belong to."""
        names = dict.fromkeys(nodeset_name(node["type"]) for node in nodes_in(self._data))
        return {name: nodeset for name in names if (nodeset := registry.find_nodeset(name))}

    def changed(self) -> None:
        self._generation, self._shape_warnings = _STALE, None

    def _compiled(self) -> Plan:
        if self._generation != registry.generation:
            self._flat = analyse(self._data, self._types, self.source, self._shape_warnings)
            self._plan = Plan(self._flat)
            self._generation = registry.generation
        return self._plan

    # Running

    def executor(self, inputs: Inputs = None, **options: Unpack[RunOptions]) -> GraphExecutor:
        """A run that has not started, so that another thread or task can steer it."""
        return GraphExecutor(self._compiled(), inputs, options)

    def run(self, inputs: Inputs = None, **options: Unpack[RunOptions]) -> RunResult:
        """Run to the end. A failed run raises `RunError`, which holds its result."""
        return GraphExecutor(self._compiled(), inputs, options).run()

    async def arun(self, inputs: Inputs = None, **options: Unpack[RunOptions]) -> RunResult:
        return await GraphExecutor(self._compiled(), inputs, options).arun()

    def with_stand_ins(self) -> tuple[Graph, dict[str, Any]]:
        """A copy that needs no simulator or model, and inputs for it. See `dry_run`."""
        from wireloop.dataflow.dryrun import insert_stand_ins

        data = self.definition.to_dict()
        graph = Graph._of(data, insert_stand_ins(data), self.source)
        return graph, dict.fromkeys(graph.flat.input_nodes, 0)

    def dry_run(self, inputs: Inputs = None, **options: Unpack[RunOptions]) -> RunResult:
        """Test the wiring: run three iterations of each loop, with stand-ins for the real nodes."""
        graph, zeros = self.with_stand_ins()
        return graph.run({**zeros, **(inputs or {})}, **options)

    def eval(self, **options: Unpack[EvalOptions]) -> EvalResult:
        """Run many episodes and gather their metrics."""
        from wireloop.batch import evaluate

        return evaluate(self, **options)

    def as_node(self) -> GraphNode:
        """This graph as a node of a `StateGraph`."""
        from wireloop.dataflow.nesting import as_node

        return as_node(self._compiled())

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle carries the node classes and sets in use, so it runs where none was registered."""
        names = {node["type"] for node in nodes_in(self._data)} - self._types.keys()
        types = {name: cls for name in names if (cls := registry.find_type(name))} | self._types
        return _unpickle, (type(self), self.to_dict(), types, self.source, list(self.node_sets().values()))

    def __repr__(self) -> str:
        return f"<Graph {self.name!r} of {len(self._nodes)} nodes>"


def _trusted(definition: GraphDefinition, allow_hooks: bool) -> GraphDefinition:
    if not allow_hooks and (commands := definition.hook_commands):
        more = f" and {len(commands) - 1} more" if len(commands) > 1 else ""
        message = (
            f"The graph has shell hooks, which would run {commands[0]!r:.200}{more}. "
            "If you trust them, pass --allow-hooks (allow_hooks=True in Python)."
        )
        raise GraphValidationError([Issue("hooks_not_allowed", message)], definition.source)
    return definition


def _unpickle(
    cls: type[Graph], data: dict[str, Any], types: dict[str, type[Node]], source: str, nodesets: list[NodeSet]
) -> Graph:
    for nodeset in nodesets:
        if registry.find_nodeset(nodeset.name) is None:
            registry.register_nodeset(nodeset)
    return cls._of(data, types, source)
