"""A node as the scheduler runs it: how it is called and where it leads, worked out once."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Sequence
from functools import cached_property, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from wireloop.constants import END, START
from wireloop.errors import ParentCommand
from wireloop.kernel.interrupts import current_strand
from wireloop.kernel.invoker import Invoker, raise_again
from wireloop.kernel.task import current_task

if TYPE_CHECKING:
    from wireloop.graph.callee import Callee
    from wireloop.graph.layout import View
    from wireloop.graph.reducing import Reducers
    from wireloop.graph.run import StepRun
    from wireloop.graph.spec import NodeSpec, Router
    from wireloop.graph.task import StepTask
    from wireloop.kernel.hooks import Hook

Body = Callable[[Any], Any]
Targets = tuple["StepNode", ...]

ARGUMENTS: dict[str, Callable[[StepTask], Any]] = {
    "config": attrgetter("config"),
    "runtime": lambda task: task.runtime(),
    "writer": lambda task: partial(task.write, "custom"),
    "store": attrgetter("run.store"),
    "previous": attrgetter("previous"),
    "error": attrgetter("handles"),
}
_name = attrgetter("name")


class FromSubgraph(list[Any]):
    """The commands that a subgraph handed up, which are the result of the task that called it."""


class HandedUp(ParentCommand):
    """Ends a subgraph."""

    commands: FromSubgraph


def in_write_order(nodes: Iterable[StepNode]) -> Targets:
    return tuple(sorted(set(nodes), key=_name))


class StepNode(Invoker["StepTask"]):
    __slots__ = (
        "body",
        "coroutine",
        "folded_keys",
        "instant",
        "is_awaited",
        "known_keys",
        "needs_more",
        "plain",
        "plain_keys",
        "quick_keys",
        "read",
        "retry",
        "routers",
        "successors",
    )

    body: Body
    """The user's sync function, with its extra parameters filled: it takes only the input."""
    coroutine: Any
    """Likewise its async function, or None."""
    is_awaited: bool
    """Whether a lone task of it is awaited in an async run."""
    needs_more: bool
    """Even in a plain run, its call takes a place or a start time."""
    plain: bool
    """The kernel adds nothing to its first attempt, so the scheduler may make that."""
    handler: StepNode | None = None
    declared = 0
    """Its position among the graph's nodes."""
    joins: tuple[str, ...] = ()
    """The names of the barriers that lead to it."""

    _unawaited: Invoker | None = None
    """Calls a subgraph that awaits nothing, so that a lone task of it stays on its parent's thread."""

    def __init__(self, spec: NodeSpec, reducers: Reducers, hooks: Sequence[Hook] = ()) -> None:
        assert spec.callee is not None
        self.body, self.coroutine = bodies(spec.callee, f"Node '{spec.name}'")
        super().__init__(
            spec.name,
            partial(call_body, self.body),
            self.coroutine and partial(await_body, self.coroutine),
            retry=spec.retry,
            timeout=spec.timeout,
            cache=spec.cache_policy,
            cache_owner=spec.callee.target,
            hooks=hooks,
        )
        self._describe(spec, reducers)
        if self.is_graph and not (spec.timeout or spec.callee.target.executor.awaits):
            self._unawaited = Invoker(spec.name, self.function)
        self.is_awaited = self.coroutine is not None and self._unawaited is None
        self.needs_more = self.is_awaited or bool(self.retry)
        self.plain = not (spec.timeout or spec.cache_policy or hooks)
        if spec.handler is not None:
            self.handler = StepNode(spec.handler, reducers)

    def _describe(self, spec: NodeSpec, reducers: Reducers) -> None:
        self.spec, self.reducers = spec, reducers
        self.barriers, self.deferred = spec.barriers, spec.defer
        self.alone: Targets = (self,)
        self.read = None if spec.view.managed else spec.view.read
        self.plain_keys, self.known_keys = reducers.plain_keys, reducers.known_keys
        self.every_key = reducers.every_key
        self.successors: Targets = ()
        self.routers: tuple[StepRouter, ...] = ()
        self.awaits = self.afunction is not None
        self.warned: set[str] = set()

    def link(self, nodes: dict[str, StepNode], targets: dict[Any, Targets]) -> None:
        """Resolve the edges, once every node exists. `targets` maps each legal destination to its nodes."""
        self.targets = targets
        if self.handler is not None:
            self.handler.link(nodes, targets)
        self.successors = tuple([nodes[name] for name in self.spec.successors])
        if self.spec.routers:
            self.routers = tuple(StepRouter(router, targets, self.reducers) for router in self.spec.routers)
            self.awaits = self.awaits or any(router.coroutine for router in self.routers)
        self._find_quick_keys()

    def _find_quick_keys(self) -> None:
        """An update of only the `quick_keys` needs no task: it is applied as it is, and has one route."""
        routers = self.routers
        one_route = not routers or (len(routers) == 1 and routers[0].is_quick and not self.successors)
        self.quick_keys = self.plain_keys if one_route else frozenset()
        self.folded_keys = (
            self.every_key if one_route and (routers or self.reducers.are_ours) else frozenset()
        )
        """Likewise, once the reducers have made its changes. The user's run early only for a router."""

    def input_for(self, run: StepRun) -> Any:
        """The input of a node that has no `read`."""
        return self.spec.view.read_at(run.values, run.stop - run.step - 1)

    @property
    def is_graph(self) -> bool:
        return self.spec.callee is not None and _is_graph(self.spec.callee)

    def call(self, task: StepTask) -> Coroutine[Any, Any, Any]:
        run = task.run
        if task.raised is not None:
            return raise_again(task)
        if task.returned is not None:
            return task.end_returned_call()
        if run.watch is not None:
            attempt = partial(Invoker.call, self, task)
            return run.watch(
                run, self.name, task.config, task.input, attempt, task.step, awaits=self.afunction
            )
        if self._unawaited is not None and len(run.tasks) == 1 and task.index is None:
            return self._unawaited.call(task)
        return Invoker.call(self, task)


class StartNode(StepNode):
    """The hidden node whose result is the run's input. Hooks and listeners do not hear of it."""

    def __init__(self, spec: NodeSpec, reducers: Reducers) -> None:
        Invoker.__init__(self, START, attrgetter("input"), instant=True)
        self.body, self.coroutine = lambda given: given, _given
        self.is_awaited = self.needs_more = False
        self._describe(spec, reducers)
        self.is_bare = not spec.routers
        """Taking the input in runs none of the user's code."""
        self.read = None
        self.accept_only(spec.view)

    def input_for(self, run: StepRun) -> Any:
        return run.input

    def accept_only(self, view: View) -> None:
        """Drop the keys of the input that `view` lacks."""
        self.accepts = view
        self.plain_keys = self.reducers.plain_keys.intersection(view.keys)
        self.known_keys = self.reducers.known_keys.intersection(view.keys)
        self.every_key = self.reducers.every_key.intersection(view.keys)
        self._find_quick_keys()

    def perform(self, task: StepTask) -> Coroutine[Any, Any, Any]:
        return task.conclude(task.input) if task.raised is None else raise_again(task)


async def _given(input: Any) -> Any:
    return input


class EntryNode(StartNode):
    """An entrypoint's function, which starts the run and is an ordinary node in all else."""

    def __init__(self, spec: NodeSpec, reducers: Reducers, hooks: Sequence[Hook]) -> None:
        StepNode.__init__(self, spec, reducers, hooks)
        self.read, self.is_bare = None, False

    def perform(self, task: StepTask) -> Coroutine[Any, Any, Any]:
        return Invoker.perform(self, task)


class MissingNode(StepNode):
    """Stands for a node that a saved thread waits on and the graph no longer has."""

    def __init__(self, name: str) -> None:
        self.name, self.successors, self.alone = name, (), (self,)


class StepRouter:
    """A conditional edge."""

    def __init__(self, spec: Router, targets: dict[Any, Targets], reducers: Reducers) -> None:
        self.spec = spec
        self.body, self.coroutine = bodies(spec.callee, f"Router '{spec.name}'")
        self.routes = targets
        """The nodes that each label leads to."""
        if spec.path_map is not None:
            self.routes = {label: targets[name] for label, name in spec.path_map.items() if name in targets}
        self.reads_as_is = spec.view.read is dict.copy and not (spec.view.managed or reducers.transient)
        builds = spec.view.builds and not (spec.view.managed or reducers.transient)
        self.is_quick = (self.reads_as_is or builds) and self.coroutine is None
        """It is sync, and reads the merged values, or an instance of its schema made from them."""
        self.sees_extras = spec.sees_extras and not spec.view.root

    def run_name(self, run: StepRun) -> str:
        """What LangChain's callbacks call it. The two names for a router that has none are LangGraph's."""
        if self.spec.name == self.spec.callee.name:
            return self.spec.name
        return "Unnamed" if run.is_async else "RunnableCallable"

    @cached_property
    def may_block(self) -> bool:
        """If not, it is spared the thread hop that keeps sync code off an event loop."""
        from wireloop.graph.blocking import may_block

        callee = self.spec.callee
        return callee.wants not in ((), ("config",)) or may_block(callee.function)


def link_nodes(specs: Iterable[NodeSpec], reducers: Reducers, hooks: Sequence[Hook]) -> dict[str, StepNode]:
    nodes: dict[str, StepNode] = {}
    for spec in specs:
        if spec.callee is None:
            nodes[spec.name] = StartNode(spec, reducers)
        else:
            kind = EntryNode if spec.is_entry else StepNode
            nodes[spec.name] = kind(spec, reducers, hooks and _hooks_of(spec.name, hooks))
    targets = {name: node.alone for name, node in nodes.items() if name != START} | {END: ()}
    for position, node in enumerate(nodes.values()):
        node.declared = position
        node.link(nodes, targets)
    for barrier in sorted({barrier for node in nodes.values() for barrier in node.spec.barriers}):
        nodes[barrier.target].joins += (barrier.name,)
    return nodes


def _hooks_of(name: str, hooks: Sequence[Hook]) -> Sequence[Hook]:
    from wireloop.kernel.hooks import hooks_for_node

    return hooks_for_node(hooks, name, name)


def _is_graph(callee: Callee) -> bool:
    return callee.runnable and hasattr(type(callee.target), "needs_async")


def bodies(callee: Callee, role: str) -> tuple[Body, Body | None]:
    """The sync and async ways to call `callee` with just its input."""
    function, coroutine = callee.function, callee.coroutine
    if _is_graph(callee):  # It finds its parent's config by itself.
        return callee.target.invoke, coroutine
    if function is None:
        function = partial(_refuse_sync_call, role)
    if callee.wants:
        return _filling(function, callee.wants), coroutine and _filling(coroutine, callee.wants)
    return function, coroutine


def _filling(function: Callable[..., Any], wants: tuple[str, ...]) -> Body:
    arguments = [(name, ARGUMENTS[name]) for name in wants]

    def call(input: Any) -> Any:
        task: Any = current_task()
        filled = {}
        for name, argument in arguments:  # A comprehension would cost each call a frame.
            filled[name] = argument(task)
        return function(input, **filled)

    return call


def _refuse_sync_call(role: str, *_: object, **__: object) -> None:
    raise TypeError(
        f"No synchronous function provided: {role} is async, so run the graph with ainvoke or astream."
    )


def call_body(body: Body, task: StepTask) -> Any:
    if task.run.journal is not None or task.invoker.retry or task.retry:
        task.strand = current_strand()  # It may run again, and `@task` calls from elsewhere may then reorder.
    try:
        return body(task.input)
    except ParentCommand as signal:
        if task.caller is not None:
            raise
        return commands_in(signal)
    except BaseException as error:
        task.note_ending(error)
        raise
    finally:
        if task.calls is not None:
            task.calls.join()


async def await_body(coroutine: Body, task: StepTask) -> Any:
    if not (task.run.is_async or task.caller) and task.invoker.spec.callee.function is None:  # type: ignore[union-attr]
        task.invoker.body(task.input)
    if task.run.journal is not None or task.invoker.retry or task.retry:
        task.strand = current_strand()
    try:
        return await coroutine(task.input)
    except ParentCommand as signal:
        if task.caller is not None:
            raise
        return commands_in(signal)
    except BaseException as error:
        task.note_ending(error)
        raise
    finally:
        if task.calls is not None:
            await task.calls.ajoin()


def commands_in(signal: ParentCommand) -> Any:
    """What a node counts as having returned when a command was raised in it, or handed up by its subgraph."""
    return signal.commands if isinstance(signal, HandedUp) else signal.args[0]
