"""A `StateGraph` that is ready to run."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, Unpack, overload

from wireloop.graph.calls import CallOptions, RunOptions, set_up, was_handed_down
from wireloop.graph.configs import merge_configs
from wireloop.graph.executor import NodeExecutor
from wireloop.graph.inspection import Inspectable
from wireloop.graph.interop import RunnableMethods
from wireloop.graph.outputs import output_of
from wireloop.graph.run import StepRun
from wireloop.graph.scheduler import run_graph, run_streamed, run_watched
from wireloop.graph.threads import ThreadMethods
from wireloop.kernel.driver import call_async, drive
from wireloop.kernel.suggest import did_you_mean
from wireloop.types import All, Command, GraphOutput, StreamMode
from wireloop.typing import ContextT, InputT, OutputT, StateT
from wireloop.unsupported import refuse_foreign

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from wireloop.batch import EvalOptions, EvalResult
    from wireloop.cache.base import BaseCache
    from wireloop.graph.spec import GraphSpec
    from wireloop.kernel.nesting import GraphNode
    from wireloop.store.base import BaseStore
    from wireloop.types import Checkpointer, StreamPart

Config = Mapping[str, Any] | None
Modes = StreamMode | Sequence[StreamMode]


class CompiledStateGraph(
    Inspectable, ThreadMethods, RunnableMethods, Generic[StateT, ContextT, InputT, OutputT]
):
    """Made by `StateGraph.compile`. Any number of calls, from any threads, may share one."""

    def __init__(
        self,
        spec: GraphSpec,
        *,
        checkpointer: Checkpointer = None,
        cache: BaseCache[Any] | None = None,
        store: BaseStore | None = None,
        interrupt_before: All | Sequence[str] | None = None,
        interrupt_after: All | Sequence[str] | None = None,
        debug: bool = False,
        name: str | None = None,
        executor: Executor | None = None,
        hooks: Sequence[Any] = (),
    ) -> None:
        _check_parts(checkpointer, cache, store)
        if hooks:
            from wireloop.kernel.hooks import parse_hooks

            hooks = parse_hooks(hooks, "hooks")
        self.spec, self.name = spec, name or "LangGraph"
        self.checkpointer, self.cache, self.store = checkpointer, cache, store
        self.interrupt_before_nodes, self.interrupt_after_nodes = (
            interrupt_before or [],
            interrupt_after or [],
        )
        self.debug, self.hooks = debug, hooks
        self.config: dict[str, Any] | None = None
        """What `with_config` has bound."""
        self.stream_mode: Modes = "updates"
        """What `stream` yields unless a call says otherwise."""
        self.step_timeout: float | None = None
        """Seconds after which a step fails with `TimeoutError`."""
        self.executor = NodeExecutor(spec.nodes, spec.layout, pool=executor, cache=cache, hooks=hooks)
        self.executor.start.accept_only(spec.input)
        self._output_keys = frozenset(spec.output.keys)

    # Running

    @overload
    def invoke(
        self,
        input: InputT | Command[Any] | None,
        config: Config = None,
        *,
        stream_mode: Literal["values"] = "values",
        version: Literal["v2"],
        **options: Unpack[RunOptions],
    ) -> GraphOutput[OutputT]: ...
    @overload
    def invoke(
        self, input: InputT | Command[Any] | None, config: Config = None, **options: Unpack[CallOptions]
    ) -> dict[str, Any] | Any: ...
    def invoke(self, input: Any, config: Config = None, **options: Any) -> Any:
        """Run to the end or to a pause, and return the output, with `__interrupt__` if questions are open.

        `input` starts a new run; None or a `Command` continues the thread. With a `stream_mode` other than
        "values", the result is the list of chunks.
        """
        if options and options.get("stream_mode", "values") not in ("values", None):
            return [*self.stream(input, config, **options)]
        run = StepRun(self.executor, self._output_keys)
        set_up(run, self, config, options)
        drive((run_watched if run.watch else run_graph)(run, input), run, returns=False)
        return output_of(run, self.spec.output, options)

    @overload
    async def ainvoke(
        self,
        input: InputT | Command[Any] | None,
        config: Config = None,
        *,
        stream_mode: Literal["values"] = "values",
        version: Literal["v2"],
        **options: Unpack[RunOptions],
    ) -> GraphOutput[OutputT]: ...
    @overload
    async def ainvoke(
        self, input: InputT | Command[Any] | None, config: Config = None, **options: Unpack[CallOptions]
    ) -> dict[str, Any] | Any: ...
    async def ainvoke(self, input: Any, config: Config = None, **options: Any) -> Any:
        """As `invoke`. Async nodes run on the caller's event loop, and sync nodes never block it."""
        if options and options.get("stream_mode", "values") not in ("values", None):
            return [chunk async for chunk in self.astream(input, config, **options)]
        run = StepRun(self.executor, self._output_keys)
        run.use_async()
        set_up(run, self, config, options)
        await call_async((run_watched if run.watch else run_graph)(run, input), run)
        return output_of(run, self.spec.output, options)

    @overload
    def stream(
        self,
        input: InputT | Command[Any] | None,
        config: Config = None,
        *,
        stream_mode: Modes | None = None,
        version: Literal["v2"],
        **options: Unpack[RunOptions],
    ) -> Iterator[StreamPart]: ...
    @overload
    def stream(
        self, input: InputT | Command[Any] | None, config: Config = None, **options: Unpack[CallOptions]
    ) -> Iterator[dict[str, Any] | Any]: ...
    def stream(self, input: Any, config: Config = None, **options: Any) -> Iterator[Any]:
        """Run as `invoke` does, yielding chunks as they are made. A step starts when more are wanted."""
        run = StepRun(self.executor, self._output_keys)
        set_up(run, self, config, options, self._modes(config, options))
        assert run.stream is not None
        yield from run.stream.outbox.iterate(run_streamed(run, input), run)

    @overload
    def astream(
        self,
        input: InputT | Command[Any] | None,
        config: Config = None,
        *,
        stream_mode: Modes | None = None,
        version: Literal["v2"],
        **options: Unpack[RunOptions],
    ) -> AsyncIterator[StreamPart]: ...
    @overload
    def astream(
        self, input: InputT | Command[Any] | None, config: Config = None, **options: Unpack[CallOptions]
    ) -> AsyncIterator[dict[str, Any] | Any]: ...
    async def astream(self, input: Any, config: Config = None, **options: Any) -> AsyncIterator[Any]:
        """As `stream`. Closing it cancels the async nodes that are running."""
        run = StepRun(self.executor, self._output_keys)
        run.use_async()
        set_up(run, self, config, options, self._modes(config, options))
        assert run.stream is not None
        chunks = run.stream.outbox.aiterate(run_streamed(run, input), run)
        try:
            async for chunk in chunks:
                yield chunk
        finally:
            await chunks.aclose()

    def _modes(self, config: Config, options: Mapping[str, Any]) -> Any:
        return options.get("stream_mode") or ("values" if was_handed_down(config) else self.stream_mode)

    def batch(
        self,
        inputs: Sequence[InputT | Command[Any] | None],
        config: Config | Sequence[Config] = None,
        *,
        return_exceptions: bool = False,
        **options: Unpack[CallOptions],
    ) -> list[Any]:
        """`invoke` on each input, overlapping the calls. `config` is one for all, or one for each."""
        from wireloop.graph.batching import call_each

        return drive(*call_each(self, inputs, config, return_exceptions, options))

    async def abatch(
        self,
        inputs: Sequence[InputT | Command[Any] | None],
        config: Config | Sequence[Config] = None,
        *,
        return_exceptions: bool = False,
        **options: Unpack[CallOptions],
    ) -> list[Any]:
        from wireloop.graph.batching import call_each

        return await call_async(*call_each(self, inputs, config, return_exceptions, options))

    def eval(self, **options: Unpack[EvalOptions]) -> EvalResult:
        """Run many episodes on a pool of workers, and score them."""
        from wireloop.batch import evaluate

        return evaluate(self, **options)

    @property
    def needs_async(self) -> bool:
        """Whether a node or router, here or in a subgraph, can only be awaited."""
        graphs = [self, *(graph for _, graph in self.get_subgraphs(recurse=True))]
        nodes = [
            part for graph in graphs for node in graph.nodes.values() for part in (node, node.handler) if part
        ]
        callees = [node.callee for node in nodes] + [
            router.callee for node in nodes for router in node.routers
        ]
        return any(callee.function is None for callee in callees if callee)

    def as_node(self) -> GraphNode:
        """This graph as a node of a dataflow graph, with a port for each input and output key."""
        from wireloop.kernel.nesting import GraphNode

        takes, gives = self.spec.input, self.spec.output

        def given(ports: dict[str, Any]) -> Any:
            return ports.get("value") if takes.root else ports

        def on_ports(output: Any) -> dict[str, Any]:
            return {"value": output} if gives.root else output or {}

        def function(ports: dict[str, Any]) -> dict[str, Any]:
            return on_ports(self.invoke(given(ports)))

        async def afunction(ports: dict[str, Any]) -> dict[str, Any]:
            return on_ports(await self.ainvoke(given(ports)))

        inputs, outputs = (("value",) if view.root else view.keys for view in (takes, gives))
        return GraphNode(self.name, inputs, outputs, None if self.needs_async else function, afunction)

    # Copies

    def copy(self, update: Mapping[str, Any] | None = None) -> Self:
        """A graph like this one, with the attributes in `update` changed."""
        twin = object.__new__(type(self))
        for name, value in {**vars(self), **(update or {})}.items():
            setattr(twin, name, value)
        return twin

    def with_config(self, config: Config = None, **settings: Any) -> Self:
        """A copy whose calls start from this config."""
        return self.copy({"config": merge_configs(merge_configs(self.config or {}, config or {}), settings)})

    def __reduce__(self) -> tuple[Any, ...]:
        """A graph goes to another process without what belongs to this one: saver, cache and pool."""
        own = {"executor", "spec", "_output_keys", "cache"}
        state = {name: value for name, value in vars(self).items() if name not in own}
        state["checkpointer"] = self.checkpointer if isinstance(self.checkpointer, bool) else None
        return _recompiled, (self.spec, self.hooks), state

    # The node cache

    def clear_cache(self, nodes: Sequence[str] | None = None) -> None:
        """Drop the cached results of those nodes, or of all."""
        if self.cache is None:
            raise ValueError("No cache is set for this graph. Compile it with cache=InMemoryCache().")
        known = self.executor.nodes
        for name in nodes or ():
            if name not in known:
                raise ValueError(f"The graph has no node {name!r}.{did_you_mean(name, known)}")
        caches = [known[name].cache for name in (known if nodes is None else nodes)]
        self.cache.clear([cache.namespace for cache in caches if cache is not None])

    async def aclear_cache(self, nodes: Sequence[str] | None = None) -> None:
        self.clear_cache(nodes)


def _recompiled(spec: GraphSpec, hooks: Sequence[Any]) -> CompiledStateGraph:
    return CompiledStateGraph(spec, hooks=hooks)


def _check_parts(checkpointer: Any, cache: Any, store: Any) -> None:
    for role, part in (("The checkpointer", checkpointer), ("The cache", cache), ("The store", store)):
        if part is not None:
            refuse_foreign(part, role)
        if isinstance(part, type):
            raise TypeError(
                f"Invalid {role.removeprefix('The ')} provided: {part.__name__} is a class. "
                f"Pass an instance of it, as in {part.__name__}()."
            )
    if checkpointer is None or isinstance(checkpointer, bool):
        return
    from wireloop.checkpoint.base import BaseCheckpointSaver

    if not isinstance(checkpointer, BaseCheckpointSaver):
        advice = (
            " Enter it first, in a `with` block." if "ContextManager" in type(checkpointer).__name__ else ""
        )
        raise TypeError(
            f"Invalid checkpointer provided: {checkpointer!r:.80}. Expected one of wireloop's savers, "
            f"such as InMemorySaver(), or True, False or None.{advice}"
        )
    for method in ("put", "aput", "put_writes", "aput_writes", "get_next_version"):
        if getattr(type(checkpointer), method) is not BaseCheckpointSaver.put:
            raise NotImplementedError(
                f"wireloop does not support custom savers, and would never call the {method}() of "
                f"{type(checkpointer).__name__}. Use the memory, SQLite or Postgres saver as it is, and "
                "watch its checkpoints with stream_mode='checkpoints'."
            )
