"""The checked description of a graph that the builder hands to the scheduler."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, NoReturn, TypeVar

from wireloop.constants import END, START
from wireloop.graph.layout import Layout, View
from wireloop.unsupported import refuse
from wireloop.values import Value

if TYPE_CHECKING:
    from wireloop.graph.callee import Callee
    from wireloop.graph.compiled import CompiledStateGraph
    from wireloop.graph.state import Policies, StateGraph
    from wireloop.types import CachePolicy, RetryPolicy, TimeoutPolicy


ValueT = TypeVar("ValueT")
SavedT = TypeVar("SavedT")

PREVIOUS = "__previous__"
"""The key in which an entrypoint keeps what its next run gets as `previous`."""


class Final(Value, Generic[ValueT, SavedT]):
    """An entrypoint's result, where the caller should get `value` and the thread's next run `save`."""

    __slots__ = _fields = ("value", "save")

    def __init__(self, *, value: ValueT, save: SavedT) -> None:
        self.value = value
        self.save = save


class Router(NamedTuple):
    """A conditional edge."""

    name: str
    callee: Callee
    view: View
    path_map: dict[Hashable, str] | None
    sees_extras: bool
    """Whether it also gets the keys of its node's result that its view leaves out."""


class Barrier(NamedTuple):
    """A list edge: `target` runs once all of `sources` have."""

    name: str
    sources: frozenset[str]
    target: str


class NodeSpec:
    """One node, with the graph's defaults filled in, and everything that leaves it."""

    is_entry = False
    """It is an entrypoint's function: it takes the place of `START`, and runs on the input itself."""
    defer = False
    metadata: dict[str, Any] | None = None
    retry: tuple[RetryPolicy, ...] = ()
    cache_policy: CachePolicy | None = None
    timeout: TimeoutPolicy | None = None
    handler: NodeSpec | None = None
    """What runs in this node's place once its attempts are spent. It has no edges."""
    destinations: dict[str, str | None] = {}
    """Where its commands may go, each with its label in a drawing."""
    successors: tuple[str, ...] = ()
    routers: tuple[Router, ...] = ()
    barriers: tuple[Barrier, ...] = ()
    """The barriers at which a finished task of this node arrives."""

    def __init__(self, name: str, callee: Callee | None, view: View) -> None:
        self.name = name
        self.callee = callee
        """None for `START`, whose result is the run's input."""
        self.view = view

    @property
    def bound(self) -> NoReturn:
        refuse("graph.nodes[...]")

    writers = triggers = channels = mapper = runnable = bound

    @cached_property
    def subgraph(self) -> CompiledStateGraph | None:
        """The graph that this node is, or that its code refers to."""
        from wireloop.graph.discovery import find_subgraph

        return find_subgraph(self.callee.target) if self.callee else None


class GraphSpec(NamedTuple):
    layout: Layout
    state: View
    input: View
    output: View
    nodes: dict[str, NodeSpec]
    """In declaration order, after `START`."""
    barriers: tuple[Barrier, ...]
    context_schema: type | None
    builder: StateGraph


DEFAULT_HANDLER = "__default_error_handler__"


def spec_of(graph: StateGraph) -> GraphSpec:
    """The description of a graph that has passed `check_graph`."""
    layout = Layout(graph.schemas.values())
    schemas = (graph.state_schema, graph.input_schema, graph.output_schema)
    state, input, output = (layout.view(graph.schema_of(schema)) for schema in schemas)
    nodes = {START: NodeSpec(START, None, state)}
    for name, declared in graph.nodes.items():
        node = nodes[name] = NodeSpec(name, declared.callee, layout.view(declared.schema))
        node.defer, node.metadata, node.destinations = (
            declared.defer,
            declared.metadata,
            declared.destinations,
        )
        if any(declared.policies) or any(graph.defaults):
            _apply_policies(node, declared.policies, graph)
    _attach_edges(nodes, graph.edges)
    for source, branches in graph.branches.items():
        node = nodes[source]
        node.routers = tuple(
            Router(name, callee, layout.view(schema) if schema else node.view, path_map, schema is None)
            for name, (callee, schema, path_map) in branches.items()
        )
    barriers = _attach_barriers(nodes, graph.waiting_edges)
    return GraphSpec(layout, state, input, output, nodes, barriers, graph.context_schema, graph)


def _apply_policies(node: NodeSpec, own: Policies, graph: StateGraph) -> None:
    defaults = graph.defaults
    policies = own.over(defaults)
    node.retry, node.cache_policy = policies.retry or (), policies.cache
    _set_timeout(node, policies.timeout)
    if policies.handler is None:
        return
    name = f"__error_handler__{node.name}" if own.handler else DEFAULT_HANDLER
    if name in graph.nodes:
        raise ValueError(
            f"The name `{name}` is reserved for an error handler, but a node already exists with it."
        )
    node.handler = NodeSpec(name, policies.handler, node.view)
    node.handler.retry = defaults.retry or ()
    _set_timeout(node.handler, defaults.timeout)


def _set_timeout(node: NodeSpec, timeout: TimeoutPolicy | None) -> None:
    if timeout is not None and node.callee is not None:
        node.callee.check_can_time_out(node.name)
    node.timeout = timeout


def _attach_edges(nodes: dict[str, NodeSpec], edges: set[tuple[str, str]]) -> None:
    successors: dict[str, list[str]] = {}
    for start, end in sorted(edges):
        if end != END:
            successors.setdefault(start, []).append(end)
    for start, ends in successors.items():
        nodes[start].successors = tuple(ends)


def _attach_barriers(
    nodes: dict[str, NodeSpec], edges: set[tuple[tuple[str, ...], str]]
) -> tuple[Barrier, ...]:
    barriers = tuple(
        Barrier(f"join:{'+'.join(sources)}:{target}", frozenset(sources), target)
        for sources, target in sorted(edges)
        if target != END
    )
    for barrier in barriers:
        for source in barrier.sources:
            nodes[source].barriers += (barrier,)
    return barriers
