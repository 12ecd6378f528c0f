"""Sets a run up from the arguments of a call: config, options, and the task that it is nested in."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from wireloop.constants import START
from wireloop.graph import interop
from wireloop.graph.configs import (
    TASK_KEY,
    inherited_config,
    merge_configs,
    thread_of,
    without_place,
    without_task_ids,
)
from wireloop.graph.run import StepRun
from wireloop.graph.schema import has_fields
from wireloop.kernel.suggest import did_you_mean
from wireloop.kernel.task import Task, current_task
from wireloop.kernel.wording import quoted
from wireloop.lazy import loaded
from wireloop.typing import DURABILITIES
from wireloop.unsupported import refuse_keywords

if TYPE_CHECKING:
    from wireloop.graph.compiled import CompiledStateGraph
    from wireloop.kernel.events import OnEvent
    from wireloop.runtime import RunControl
    from wireloop.types import All, Durability, StreamMode


class RunOptions(TypedDict, total=False):
    """The keywords of `invoke` and `stream`, besides those that decide the result's type."""

    context: Any
    """What nodes find in `runtime.context`."""
    interrupt_before: All | Sequence[str] | None
    interrupt_after: All | Sequence[str] | None
    durability: Durability | None
    control: RunControl | None
    output_keys: str | Sequence[str] | None
    subgraphs: bool
    """Add the chunks of subgraphs to the stream, each with its namespace."""
    attempts: bool
    """Stream v2 parts that name their task and attempt, and an `attempt_failed` part before each retry."""
    print_mode: StreamMode | Sequence[StreamMode]
    debug: bool | None
    on_event: OnEvent | None
    global_hooks: Sequence[Any]
    """Shell hooks for this call, subgraphs included."""


class CallOptions(RunOptions, total=False):
    stream_mode: StreamMode | Sequence[StreamMode] | None
    version: Literal["v1", "v2"]


_OPTIONS = frozenset(CallOptions.__annotations__)


def set_up(
    run: StepRun, graph: CompiledStateGraph, config: Any, options: Mapping[str, Any], stream_mode: Any = None
) -> None:
    """Give `run` all that the graph, the caller and the task around it ask for. Nothing runs or is stored."""
    run.name, run.store, run.cache = graph.name, graph.store, graph.cache
    outer, task = interop.enter(run.variables), current_task()
    if outer or graph.config or task is not None:
        _use_layers(run, graph, outer, config)
    elif config:
        # The commonest config is only this, and is not worth a dict until somebody reads it.
        limit = config.get("recursion_limit") if type(config) is dict and len(config) == 1 else None
        if type(limit) is int and limit > 0:
            run.stop = run.recursion_limit = limit
        else:
            _use_layers(run, graph, outer, config)
    if graph.checkpointer is not None and graph.checkpointer is not False and run.parent is None:
        _use_saver(run, graph)
    if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
        run.interrupt_before = _breakpoints(run, graph.interrupt_before_nodes, "interrupt_before")
        run.interrupt_after = _breakpoints(run, graph.interrupt_after_nodes, "interrupt_after")
    if options:
        _use_options(run, graph, options)
    if graph.hooks or graph.step_timeout is not None:
        run.graph_hooks, run.step_timeout, run.plain = graph.hooks, graph.step_timeout, False
    if stream_mode is not None:
        loaded("graph.streams").StreamView(run, stream_mode, options)
    if graph.debug or (options and (options.get("debug") or options.get("print_mode"))):
        from wireloop.graph.debugging import show

        show(run, options, debug=graph.debug if options.get("debug") is None else options["debug"])


def _use_layers(run: StepRun, graph: CompiledStateGraph, outer: Any, config: Any) -> None:
    has_config = config or graph.config or outer
    if (parent := _parent_task(config, graph.config, outer) if has_config else current_task()) is not None:
        _nest(run, parent, graph)
    if not has_config:
        return
    _use_config(run, outer, graph.config, config)
    if run.watch is None and (watch := interop.reporter(run.config["callbacks"])) is not None:
        run.watch, run.plain = watch, False


def _parent_task(*configs: Any) -> Task | None:
    """The task that this call is a part of. A config that names a thread of its own makes it a root."""
    for config in configs:
        if not config:
            continue
        if not hasattr(config, "get"):
            raise TypeError(
                f"A config is a dict such as {{'configurable': {{'thread_id': '1'}}}}, not {config!r:.80}."
            )
        place = config.get("configurable") or {}
        thread_id = place.get("thread_id", config.get("thread_id"))
        if TASK_KEY in place and (task := place[TASK_KEY]()) is not None:
            same_thread = thread_id == task.config["configurable"].get("thread_id")
            return (current_task() or task) if same_thread else None
        if thread_id is not None:
            return None
    return current_task()


def _state_run_around(run: StepRun) -> StepRun | None:
    parent = run.parent
    while parent is not None and not isinstance(parent.run, StepRun):
        parent = parent.run.parent
    return None if parent is None else parent.run  # type: ignore[return-value]


def _nest(run: StepRun, parent: Task, graph: CompiledStateGraph) -> None:
    run.nest_in(parent)
    if graph.checkpointer is False:
        run.saver = run.claim = None
    elif graph.checkpointer is True:
        run.stateful = True
        run.namespace = without_task_ids(run.namespace)
    if (outer := _state_run_around(run)) is not None:
        run.recursion_limit, run.max_concurrency = outer.recursion_limit, outer.max_concurrency
        run.context, run.control, run.rewind = outer.context, outer.control, outer.rewind
        run.store = run.store if outer.store is None else outer.store
        run.stop, run.watch = run.recursion_limit, outer.watch
    if run.cancelled:
        run.attend()
    if run.saver is not None or run.control is not None or run.watch is not None:
        run.plain = False


def _use_config(run: StepRun, outer: Any, bound: Any, given: Any) -> None:
    config = inherited_config(run.parent or current_task())
    if outer:
        # LangChain derived its callbacks from the task's, so they take their place.
        config = merge_configs({**config, "callbacks": None}, outer)
    if run.parent is None and (outer or current_task()) and _names_thread(bound, given):
        config["configurable"] = {}
    for layer in (bound, given):
        if layer:
            if was_handed_down(layer):
                config, layer = {**config, "callbacks": None}, without_place(layer)
            config = merge_configs(config, layer)
    run.config, run.has_config = config, True
    run.stop = run.recursion_limit = _at_least_one("recursion_limit", config["recursion_limit"])
    limit = config.get("max_concurrency", config["configurable"].get("max_concurrency"))
    if limit is not None:
        run.max_concurrency = _at_least_one("max_concurrency", limit)
    if run.parent is None and (thread_id := config["configurable"].get("thread_id")) is not None:
        run.thread_id = str(thread_id)


def _names_thread(*configs: Any) -> bool:
    return any(
        "thread_id" in config or "thread_id" in (config.get("configurable") or ())
        for config in configs
        if config
    )


def _at_least_one(name: str, given: Any) -> Any:
    if not isinstance(given, (int, float)) or not given >= 1:
        raise ValueError(f"{name} must be at least 1, not {given!r}.")
    return given


def _use_saver(run: StepRun, graph: CompiledStateGraph) -> None:
    if graph.checkpointer is True:
        raise RuntimeError(
            "checkpointer=True cannot be used for root graphs. Pass a saver, such as InMemorySaver()."
        )
    run.saver, run.thread_id, run.plain = graph.checkpointer, thread_of(run.config), False
    place = run.config["configurable"]
    if not place.keys().isdisjoint(("checkpoint_id", "checkpoint_map")):
        run.addressed = {**(place.get("checkpoint_map") or {})}
        if place.get("checkpoint_id"):
            run.addressed[place.get("checkpoint_ns") or ""] = place["checkpoint_id"]
        run.config = without_place(run.config)


def _use_options(run: StepRun, graph: CompiledStateGraph, options: Mapping[str, Any]) -> None:
    if not _OPTIONS.issuperset(options):
        refuse_keywords("invoke", options.keys() - _OPTIONS)
    if (context := options.get("context")) is not None:
        schema = graph.context_schema
        builds = schema and isinstance(context, dict) and has_fields(schema) and not issubclass(schema, dict)
        run.context = schema(**context) if schema and builds else context
    if names := options.get("interrupt_before"):
        run.interrupt_before = _breakpoints(run, names, "interrupt_before")
    if names := options.get("interrupt_after"):
        run.interrupt_after = _breakpoints(run, names, "interrupt_after")
    if (durability := options.get("durability")) is not None:
        run.durability = one_of("durability", durability, DURABILITIES)
    if (version := options.get("version")) is not None:
        one_of("version", version, ("v1", "v2"))
    if (keys := options.get("output_keys")) is not None:
        known = run.executor.layout.channels
        run.output_keys = frozenset(one_of("output key", key, known) for key in listed(keys))
    if (control := options.get("control")) is not None:
        run.control, run.plain = control, False
    if hooks := options.get("global_hooks"):
        from wireloop.kernel.hooks import parse_hooks

        run.use_hooks(parse_hooks(hooks))
    if (on_event := options.get("on_event")) is not None:
        run.listen(on_event)


def _breakpoints(run: StepRun, names: Any, option: str) -> Collection[str]:
    nodes, run.plain = run.executor.nodes, False
    if names == "*" or "*" in listed(names):
        return nodes.keys() - {START}
    for name in listed(names):
        if name not in nodes:
            handlers = [node.handler.name for node in nodes.values() if node.handler]
            one_of(f"node in {option}", name, [*nodes, *handlers])
    return frozenset(listed(names))


def was_handed_down(config: Any) -> bool:
    """Whether `config` is a node's own, passed on to a graph that it runs."""
    return hasattr(config, "get") and TASK_KEY in (config.get("configurable") or ())


def listed(given: str | Collection[str]) -> Collection[str]:
    return (given,) if isinstance(given, str) else given


def one_of(what: str, given: Any, known: Collection[str]) -> Any:
    if given not in known:
        advice = did_you_mean(given, known) or f" Use one of {quoted(known):.300}."
        raise ValueError(f"Unknown {what}: {given!r}.{advice}")
    return given
