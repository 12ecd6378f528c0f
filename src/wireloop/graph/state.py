"""`StateGraph`: collects nodes and edges, and compiles them into a graph that runs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NamedTuple, Never, Protocol, Self, TypeAlias

from wireloop.constants import END, START
from wireloop.graph.callee import HANDLER_PARAMETERS, Callee, name_of
from wireloop.graph.layout import merge_channels
from wireloop.graph.schema import Channel, Schema, read_schema
from wireloop.graph.spec import spec_of
from wireloop.graph.validation import check_graph, missing_node, warn_of_surprises
from wireloop.kernel.policies import CachePolicy, RetryPolicy, TimeoutPolicy, retry_policies
from wireloop.lazy import offer
from wireloop.typing import ContextT, InputT, OutputT, StateT, Subscriptable
from wireloop.unsupported import refuse_keywords

__all__ = ["END", "START", "CompiledStateGraph", "StateGraph"]

if TYPE_CHECKING:
    from concurrent.futures import Executor
    from datetime import timedelta

    from wireloop.cache.base import BaseCache
    from wireloop.graph.compiled import CompiledStateGraph
    from wireloop.kernel.nesting import Nestable
    from wireloop.store.base import BaseStore
    from wireloop.types import All, Checkpointer

    class Invocable(Protocol):
        """A LangChain Runnable, or a compiled graph."""

        def invoke(self, input: Any, config: Any, /) -> object: ...
        def ainvoke(self, input: Any, config: Any, /) -> object: ...

    Action: TypeAlias = Callable[Concatenate[Any, ...], object] | Invocable | Nestable
    PathMap: TypeAlias = Mapping[Any, str] | Sequence[str]

offer(globals(), {"CompiledStateGraph": "graph.compiled"})


class Policies(NamedTuple):
    """What a node may set for itself or take from the graph's defaults; None means not set."""

    retry: tuple[RetryPolicy, ...] | None = None
    cache: CachePolicy | None = None
    timeout: TimeoutPolicy | None = None
    handler: Callee | None = None

    def over(self, defaults: Policies) -> Policies:
        return Policies._make(d if own is None else own for own, d in zip(self, defaults, strict=True))


_NO_POLICIES = Policies()


class NodeDeclaration(NamedTuple):
    callee: Callee
    schema: Schema
    policies: Policies
    defer: bool
    metadata: dict[str, Any] | None
    destinations: dict[str, str | None]
    """Where its commands may go, each with its label in a drawing."""


class Branch(NamedTuple):
    callee: Callee
    schema: Schema | None
    path_map: dict[Hashable, str] | None


class StateGraph(Subscriptable, Generic[StateT, ContextT, InputT, OutputT]):
    """Builds a graph whose nodes read a shared state and return updates to it.

    Each field of `state_schema` (a TypedDict, dataclass or pydantic model) is a key of the state, and
    `Annotated[T, reducer]` says how its updates combine. `input_schema` and `output_schema` narrow what a
    run takes and returns. `context_schema` types the `context` that a run's nodes find on their `runtime`.
    """

    def __init__(
        self,
        state_schema: type[StateT],
        context_schema: type[ContextT] | None = None,
        *,
        input_schema: type[InputT] | None = None,
        output_schema: type[OutputT] | None = None,
        **unsupported: Never,
    ) -> None:
        refuse_keywords("StateGraph", unsupported)
        self.state_schema = state_schema
        self.context_schema = context_schema
        self.input_schema = input_schema or state_schema
        self.output_schema = output_schema or state_schema
        self.nodes: dict[str, NodeDeclaration] = {}
        self.edges: set[tuple[str, str]] = set()
        self.waiting_edges: set[tuple[tuple[str, ...], str]] = set()
        self.branches: dict[str, dict[str, Branch]] = {}
        self.defaults = _NO_POLICIES
        self.channels: dict[str, Channel] = {}
        self.schemas: dict[int, Schema] = {}
        """By the identity of the annotation, which need not be hashable."""
        self.schema_of(state_schema)
        for given in filter(None, (input_schema, output_schema)):
            if (schema := self.schema_of(given)).managed and given is not state_schema:
                raise ValueError(
                    f"Invalid managed channels detected in {schema.name}: {', '.join(schema.managed)}. "
                    "They are computed for nodes, so they belong in the state schema only."
                )

    def schema_of(self, annotation: Any) -> Schema:
        """Read a schema, and on first sight add its keys to the state."""
        schema = self.schemas.get(id(annotation))
        if schema is None:
            schema = read_schema(annotation)
            merge_channels(self.channels, schema)
            self.schemas[id(annotation)] = schema
        return schema

    def add_node(
        self,
        node: str | Action,
        action: Action | None = None,
        *,
        defer: bool = False,
        metadata: dict[str, Any] | None = None,
        input_schema: type | None = None,
        retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
        cache_policy: CachePolicy | None = None,
        error_handler: Action | None = None,
        destinations: Mapping[str, str] | Sequence[str] | None = None,
        timeout: float | timedelta | TimeoutPolicy | None = None,
        **unsupported: Never,
    ) -> Self:
        """Add a function, Runnable or compiled graph as a node, under its own name if none is given.

        The node reads the keys of `input_schema`, else of the class that annotates its first parameter, else
        the whole state. With `defer` it waits until nothing else is left to run. `error_handler` runs in its
        place once its retries are spent. `destinations` names where its commands may go, for drawing.
        """
        refuse_keywords("add_node", unsupported)
        name, action = (_plain(node), action) if isinstance(node, str) else (name_of(node), node)
        self._check_new_name(name)
        callee = Callee(action, f"Node {name!r}")
        schema = self.schema_of(input_schema or callee.input_schema or self.state_schema)
        policies = _policies(f"node {name!r}", retry_policy, cache_policy, timeout, error_handler)
        targets = callee.gotos if destinations is None else destinations
        labelled = dict(targets) if isinstance(targets, dict) else dict.fromkeys(targets)
        self.nodes[name] = NodeDeclaration(callee, schema, policies, defer, metadata, labelled)
        return self

    def set_node_defaults(
        self,
        *,
        retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
        cache_policy: CachePolicy | None = None,
        error_handler: Action | None = None,
        timeout: float | timedelta | TimeoutPolicy | None = None,
    ) -> Self:
        """Set what applies to every node that does not set its own, whenever it is added."""
        given = _policies("the graph", retry_policy, cache_policy, timeout, error_handler)
        self.defaults = given.over(self.defaults)
        return self

    def add_edge(self, start_key: str | Sequence[str], end_key: str) -> Self:
        """Run `end_key` after `start_key`; given a list, once all of them have run."""
        end = _plain(end_key)
        starts = (
            (_plain(start_key),) if not isinstance(start_key, list | tuple) else (*map(_plain, start_key),)
        )
        if END in starts:
            raise ValueError("END cannot be a start node: nothing runs after it.")
        if end == START:
            raise ValueError("START cannot be an end node: to loop, point the edge at the first node.")
        if isinstance(start_key, str):
            self.edges.add((starts[0], end))
            return self
        if not starts:
            raise ValueError(f"The list edge into {end!r} has no sources, so it could never fire.")
        for name in (*starts, end):
            if name not in self.nodes and name != END:
                raise missing_node(f"Need to add_node `{name}` first", name, self.nodes)
        self.waiting_edges.add((starts, end))
        return self

    def add_conditional_edges(self, source: str, path: Action, path_map: PathMap | None = None) -> Self:
        """After `source`, call `path` with the state and go where it says: to names, or with `Send`s.

        `path_map` turns its results into node names; a list of names only declares them.
        """
        source = _plain(source)
        callee = Callee(path, f"The router of {source!r}")
        named = callee.name != "<lambda>" and (callee.runnable or hasattr(path, "__name__"))
        name = callee.name if named else "condition"
        branches = self.branches.setdefault(source, {})
        if name in branches:
            raise ValueError(
                f"Branch with name `{name}` already exists for node `{source}`. "
                "Routers of one node need different function names."
            )
        if isinstance(path_map, str):
            raise TypeError(f"path_map must be a dict or a list of names. Did you mean [{path_map!r}]?")
        if not isinstance(path_map, Mapping):
            path_map = {label: label for label in (callee.labels if path_map is None else path_map)}
        targets = {label: _plain(target) for label, target in path_map.items()}
        schema = self.schema_of(callee.input_schema) if callee.input_schema else None
        branches[name] = Branch(callee, schema, targets or None)
        return self

    def add_sequence(self, nodes: Sequence[Action | tuple[str, Action]]) -> Self:
        """Add nodes, each with an edge to the next."""
        if not nodes:
            raise ValueError("Sequence requires at least one node.")
        previous = None
        for node in nodes:
            name, action = node if isinstance(node, tuple) else (name_of(node), node)
            if name in self.nodes:
                raise ValueError(
                    f"Node names must be unique, and {name!r} is taken. Give the node as (name, function)."
                )
            self.add_node(name, action)
            if previous is not None:
                self.add_edge(previous, name)
            previous = name
        return self

    def set_entry_point(self, key: str) -> Self:
        return self.add_edge(START, key)

    def set_conditional_entry_point(self, path: Action, path_map: PathMap | None = None) -> Self:
        return self.add_conditional_edges(START, path, path_map)

    def set_finish_point(self, key: str) -> Self:
        return self.add_edge(key, END)

    def validate(self, interrupt: Sequence[str] | None = None) -> Self:
        """Raise `ValueError` if the graph has no entry, or names a node that it does not have."""
        check_graph(self, interrupt or ())
        return self

    def compile(
        self,
        checkpointer: Checkpointer = None,
        *,
        cache: BaseCache[Any] | None = None,
        store: BaseStore | None = None,
        interrupt_before: All | Sequence[str] | None = None,
        interrupt_after: All | Sequence[str] | None = None,
        debug: bool = False,
        name: str | None = None,
        executor: Executor | None = None,
        hooks: Sequence[Any] = (),
        **unsupported: Never,
    ) -> CompiledStateGraph[StateT, ContextT, InputT, OutputT]:
        """Check the graph and return one that runs. Later changes to the builder do not reach it.

        A `checkpointer` saves every step, so that a thread can pause, resume and be read. `executor` runs
        the sync nodes of a fan-out, and is never shut down. `hooks` are shell commands run around nodes.
        """
        from wireloop.graph.compiled import CompiledStateGraph

        refuse_keywords("compile", unsupported)
        check_graph(self, [*_breakpoints(interrupt_before), *_breakpoints(interrupt_after)])
        spec = spec_of(self)
        warn_of_surprises(self, spec)
        return CompiledStateGraph(
            spec,
            checkpointer=checkpointer,
            cache=cache,
            store=store,
            interrupt_before=interrupt_before,
            interrupt_after=interrupt_after,
            debug=debug,
            name=name,
            executor=executor,
            hooks=hooks,
        )

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            runs = name.removeprefix("a") in ("invoke", "stream", "batch", "get_graph", "get_state")
            advice = " Call .compile() first, and use the graph that it returns." if runs else ""
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}.{advice}")

    def _check_new_name(self, name: str) -> None:
        if name in self.nodes:
            raise ValueError(
                f"Node `{name}` already present. Give this one another name: add_node(name, fn)."
            )
        if name in (START, END):
            raise ValueError(f"Node `{name}` is reserved. Choose another name.")
        for character in "|:":
            if character in name:
                raise ValueError(
                    f"{character!r} is a reserved character and is not allowed in the node name {name!r}: "
                    "it separates the parts of a subgraph's namespace."
                )


def _plain(name: object) -> str:
    """A node's name as an exact `str`, which a member of a `str` enum is not."""
    if type(name) is str:
        return name
    if not isinstance(name, str):
        hint = f" Did you mean {name_of(name)!r}?" if callable(name) else ""
        raise TypeError(f"A node is referred to by its name, not by {name!r:.80}.{hint}")
    return str.__str__(name)


def _breakpoints(names: Sequence[str] | None) -> Sequence[str]:
    if isinstance(names, str) and names != "*":
        raise TypeError(f"Breakpoints are a list of node names or '*'. Did you mean [{names!r}]?")
    return () if names is None or names == "*" else names


def _policies(
    owner: str,
    retry: RetryPolicy | Sequence[RetryPolicy] | None,
    cache: CachePolicy | None,
    timeout: float | timedelta | TimeoutPolicy | None,
    handler: Action | None,
) -> Policies:
    if retry is None and cache is None and timeout is None and handler is None:
        return _NO_POLICIES
    if cache is not None and not isinstance(cache, CachePolicy):
        raise TypeError(f"The cache_policy of {owner} must be wireloop's CachePolicy, not {cache!r:.80}.")
    retries = None if retry is None else retry_policies(retry)
    callee = None if handler is None else Callee(handler, f"The error handler of {owner}", HANDLER_PARAMETERS)
    return Policies(retries, cache, TimeoutPolicy.coerce(timeout), callee)
