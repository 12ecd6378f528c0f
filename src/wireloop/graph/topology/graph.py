"""`load_topology`, and the graph that it gives."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from wireloop.constants import END, START
from wireloop.errors import BadInputError, Issue
from wireloop.graph.topology.plan import Loader, Plan, Source
from wireloop.graph.topology.registry import Condition, NodeFactory, Reducer, Registry
from wireloop.graph.topology.run import MAX_STEPS, TopologyResult, TopologyRun
from wireloop.kernel.driver import call_async, drive
from wireloop.kernel.policies import CachePolicy, RetryLookup
from wireloop.kernel.suggest import did_you_mean
from wireloop.kernel.task import current_task

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from wireloop.cache.base import BaseCache
    from wireloop.checkpoint.base import BaseCheckpointSaver
    from wireloop.graph.drawing import Drawing
    from wireloop.kernel.events import OnEvent


class CallOptions(TypedDict, total=False):
    max_steps: int
    """After this many steps, 50 by default, the call ends as `step_limit` and can be resumed."""
    max_concurrency: int | None
    on_event: OnEvent | None
    global_hooks: Sequence[Any]


def load_topology(
    document_or_path: Source,
    *,
    node_types: Mapping[str, NodeFactory] | None = None,
    conditions: Mapping[str, Condition] | None = None,
    reducers: Mapping[str, Reducer] | None = None,
    checkpointer: BaseCheckpointSaver | None = None,
    retry_policy_for: RetryLookup | None = None,
    cache: BaseCache[Any] | None = None,
    cacheable: Collection[str] = (),
    executor: Executor | None = None,
    source: str | None = None,
) -> Topology:
    """Load a NeoGraph topology, or raise `GraphValidationError` with what is wrong with it.

    A node type is `factory(name, config)`, which returns the node: a function of the state, sync or async.
    A condition is `state -> label` and a reducer `(old, new) -> value`. `retry_policy_for(node_name)` beats
    the document's policy. `cache` keeps the results of the `cacheable` nodes, by their whole state.
    `source` names the file that a document was read from: errors name it, and subgraph files lie beside it.
    """
    if bool(cacheable) != (cache is not None):
        raise BadInputError(
            "cache= and cacheable= go together: the cache, and the names of the nodes it serves."
        )
    loader = Loader(Registry(node_types, conditions, reducers), executor)
    plan = loader.load(document_or_path, dict.fromkeys(cacheable, CachePolicy()), file=source)
    for name in cacheable:
        if name not in plan.invokers:
            raise BadInputError(
                f"cacheable names {name!r}, which is no node.{did_you_mean(name, plan.invokers)}"
            )
    return Topology(plan, loader.warnings, checkpointer, retry_policy_for, cache, executor)


class Topology:
    """A loaded topology. It keeps nothing of a run, so calls may overlap."""

    def __init__(
        self,
        plan: Plan,
        warnings: list[Issue],
        checkpointer: BaseCheckpointSaver | None,
        retry_policy_for: RetryLookup | None,
        cache: BaseCache[Any] | None,
        executor: Executor | None,
    ) -> None:
        self.name = plan.name
        self.nodes = tuple(plan.invokers)
        self.channels = tuple(plan.channels.rules)
        self.warnings = warnings
        """The faults that a lenient topology was loaded with."""
        self.checkpointer = checkpointer
        self._plan = plan
        self._settings = retry_policy_for, cache, executor

    def with_checkpointer(self, checkpointer: BaseCheckpointSaver | None) -> Topology:
        other = copy(self)
        other.checkpointer = checkpointer
        return other

    def run(
        self,
        input: Mapping[str, Any] | None = None,
        *,
        thread_id: object = None,
        resume_if_exists: bool = False,
        **options: Unpack[CallOptions],
    ) -> TopologyResult:
        """Run from `__start__` with `input` written over the initial values, or the thread's saved ones."""
        run = self._new_run(thread_id, **options)
        return drive(run.call(run.start, input or {}, resume_if_exists), run)

    async def arun(
        self,
        input: Mapping[str, Any] | None = None,
        *,
        thread_id: object = None,
        resume_if_exists: bool = False,
        **options: Unpack[CallOptions],
    ) -> TopologyResult:
        run = self._new_run(thread_id, **options)
        return await call_async(run.call(run.start, input or {}, resume_if_exists), run)

    def resume(self, thread_id: object, value: Any = None, **options: Unpack[CallOptions]) -> TopologyResult:
        """Go on after an interrupt, a failure or the step limit.

        The first paused node gets `value`; `{interrupt.id: answer}` answers any of them.
        """
        run = self._new_run(thread_id, **options)
        return drive(run.call(run.resume, value), run)

    async def aresume(
        self, thread_id: object, value: Any = None, **options: Unpack[CallOptions]
    ) -> TopologyResult:
        run = self._new_run(thread_id, **options)
        return await call_async(run.call(run.resume, value), run)

    def get_graph(self) -> Drawing:
        """The nodes and edges, to draw. A route is a dotted edge with its label."""
        from wireloop.graph.drawing import Drawing, Edge, Node

        document = self._plan.document
        edges = [Edge(source, target) for source, target in dict.fromkeys(document.edges)]
        for source, _, routes in document.conditional_edges:
            edges += [Edge(source, target, label, conditional=True) for label, target in routes.items()]
        named = [START, *document.nodes, *(name for edge in edges for name in (edge.source, edge.target))]
        return Drawing({name: Node(name, name, None, self._notes_on(name)) for name in named}, edges)

    def _notes_on(self, name: str) -> dict[str, Any] | None:
        plan = self._plan
        if name in (START, END) or name not in plan.document.nodes:
            return None
        node = plan.document.nodes[name]
        stops = {"before": plan.interrupt_before, "after": plan.interrupt_after}
        notes = {
            "type": node.type,
            "wait_for": [" or ".join(sorted(slot)) for slot in node.barrier or ()],
            "interrupt": [when for when, names in stops.items() if name in names],
        }
        return {key: note for key, note in notes.items() if note}

    def _new_run(
        self,
        thread_id: object,
        *,
        max_steps: int = MAX_STEPS,
        max_concurrency: int | None = None,
        on_event: OnEvent | None = None,
        global_hooks: Sequence[Any] = (),
    ) -> TopologyRun:
        run = TopologyRun(self._plan, max_steps)
        run.retry_policy_for, run.cache, run.executor = self._settings
        if max_concurrency is not None:
            if type(max_concurrency) is not int or max_concurrency < 1:
                raise BadInputError(f"max_concurrency must be 1 or more, not {max_concurrency!r}.")
            run.max_concurrency = max_concurrency
        if self.checkpointer is not None:
            if thread_id is None:
                raise BadInputError("A topology with a checkpointer needs a thread_id to save the run under.")
            run.saver, run.thread_id = self.checkpointer, str(thread_id)
        elif self._plan.pauses:
            raise BadInputError(
                f"The topology {self.name!r} has interrupt_before or interrupt_after, so it needs a "
                "checkpointer to keep its place while it waits."
            )
        if self.checkpointer is None and (caller := current_task()) is not None:
            run.go_below(caller)
        if global_hooks:
            from wireloop.kernel.hooks import parse_hooks

            run.use_hooks(parse_hooks(global_hooks))
        if on_event is not None:
            run.listen(on_event)
        return run
