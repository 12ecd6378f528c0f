"""One firing of a dataflow node, in the kernel's terms: its `Task` and its `Invoker`."""

from __future__ import annotations

import os
from inspect import isawaitable, iscoroutinefunction
from time import perf_counter, time
from typing import TYPE_CHECKING, Any, NamedTuple

from wireloop.dataflow.node import FireList, Node
from wireloop.errors import GraphBubbleUp, GraphInterrupt, StopExecution
from wireloop.kernel.driver import relay
from wireloop.kernel.invoker import Invoker, raise_again, report_result, report_start
from wireloop.kernel.task import Task, digest, task_id

if TYPE_CHECKING:
    from wireloop.dataflow.flow import Values
    from wireloop.dataflow.plan import PlannedNode
    from wireloop.dataflow.run import FlowRun


class Abort(GraphBubbleUp):
    """Cuts the main loop short. The cause is `stopped`, `strict`, `firing_limit` or `stalled`."""

    def __init__(self, cause: str, message: str = "") -> None:
        super().__init__(message or cause)
        self.cause = cause


CONTROL_FLOW = (Abort, StopExecution, GraphInterrupt)
"""What a firing may raise without having failed."""

OFF_LOOP, ON_LOOP, NOWHERE = "off the loop", "on the loop", "nowhere"
"""Where the scheduler may call a node without its invoker."""


class Firing(Task):
    run: FlowRun
    is_early = False
    """It runs ahead of its turn."""
    is_durable = False
    """Its result may be stored before its turn."""
    path: tuple[Any, ...] | None = None
    """Names the firing in a journaled run, alike on every resume."""
    detour = ""
    """Set if it follows a failure or a stop. A resume begins before those, and may give it other inputs."""

    def __init__(self, run: FlowRun, node: PlannedNode, inputs: Values) -> None:
        self.run = run
        self.node = node
        self.input = inputs
        self.step = run.step

    @property
    def invoker(self) -> Invoker:  # type: ignore[override]
        return self.node.invoker

    @property
    def name(self) -> str:
        return self.node.id

    def make_id(self) -> str:
        return task_id(None, self.run.namespace, self.path or os.urandom(16))

    @property
    def namespace(self) -> tuple[str, ...]:
        """The graphs that it runs on a detour are stored apart, so that a resume does not continue them."""
        if not self.detour:
            return super().namespace
        return (*self.run.namespace, f"{self.name}:{digest(self.id, self.detour)}")

    def error_in(self, value: Values) -> str | None:
        if "error" not in value or value["error"] is None or self.node.reports_errors:
            return None
        return str(value["error"])

    async def wait_for_turn(self) -> None:
        """Return once every earlier firing has been routed."""


class DirectFirings(Firing):
    """Stands for whichever firing is the scheduler's direct call just now.

    Nothing listens to or records those, so a task for each would be built in vain.
    """

    input = None

    def __init__(self, run: FlowRun) -> None:
        self.run = run
        self._first = run.calling or run.plan.nodes[0]
        """For a thread that a node has left running, and that asks between two calls."""

    @property
    def node(self) -> PlannedNode:  # type: ignore[override]
        return self.run.calling or self._first

    @property
    def step(self) -> int:  # type: ignore[override]
        return self.run.step

    @property
    def id(self) -> str:
        return task_id(super().id, (), (self.run.firings, self.run.winding_down))


async def attempt(task: Firing) -> Values:
    """Fire a node that needs its invoker only if it fails, or returns something other than a dict."""
    run, node = task.run, task.node
    if "node_start" in run.wanted:
        report_start(task)
        if run.loop is not None:
            await run.deliver_events()
    task.started_at, task.began = time(), perf_counter()
    if node.is_control:
        value = _echo(task)
    elif run.cancelled or task.answers or task.on_enter:
        value = None
    else:
        try:
            if type(value := task.enter().run(_forward, task)) is not dict:
                task.returned = (value,)
        except BaseException as error:
            value, task.raised = None, error
    if type(value) is not dict:
        return await node.invoker.perform(task)  # type: ignore[no-any-return]
    task.duration_ms = (perf_counter() - task.began) * 1000
    if run.wanted:
        report_result(task, value)
        if run.loop is not None:
            await run.deliver_events()
    return value


class NodeInvoker(Invoker[Firing]):
    """Makes one attempt the whole of a node's work: set-up, `forward`, and the children of a `FireList`."""

    async def call(self, task: Firing) -> Values:
        run, node = task.run, task.node
        if node.has_lifecycle and node not in run.instances:
            await run.initialize(node)
        if task.raised is not None:
            await raise_again(task)
        elif task.returned is not None:
            (value,), task.returned = task.returned, None
        else:
            value = await super().call(task)
        return value if type(value) is dict else await complete(task, value)


class EchoInvoker(Invoker[Firing]):
    async def call(self, task: Firing) -> Values:
        """None of the user's code runs, so it needs no place and no context."""
        return _echo(task)


class Habits(NamedTuple):
    """How a node class wants to be called."""

    is_async: bool
    is_also_sync: bool
    has_lifecycle: bool
    is_ours: bool
    place: str
    """Where it may be called directly, given no hooks and no policy."""


def habits_of(cls: type[Node]) -> Habits:
    is_async, is_also_sync = iscoroutinefunction(cls.forward), hasattr(cls, "forward_sync")
    has_lifecycle = cls.initialize is not Node.initialize or cls.shutdown is not Node.shutdown
    place = NOWHERE if has_lifecycle or is_also_sync else ON_LOOP if is_async else OFF_LOOP
    return Habits(is_async, is_also_sync, has_lifecycle, cls.__module__.startswith("wireloop."), place)


def invoker_for(node: PlannedNode) -> Invoker:
    flat, hooks = node.flat, node.hooks
    if node.is_control:
        return EchoInvoker(flat.id, _echo, node_type=flat.type, label=flat.label, instant=True, hooks=hooks)
    is_async, also_sync = node.habits.is_async, node.habits.is_also_sync
    return NodeInvoker(
        flat.id,
        _forward_sync if also_sync else None if is_async else _forward,
        _forward if is_async else None,
        node_type=flat.type,
        label=flat.label,
        retry=flat.retry,
        timeout=flat.timeout,
        cache=flat.cache,
        cache_owner=_cache_owner(node) if flat.cache else None,
        hooks=hooks,
    )


async def complete(task: Firing, value: Any) -> Values:
    """The result of a firing whose `forward` returned something other than a plain dict."""
    if isawaitable(value):  # An async `forward` behind a sync decorator.
        await task.run.on_loop()
        value = await relay(value.__await__(), task.enter())
    if type(value) is FireList:
        from wireloop.dataflow.dynamic import fire_children

        await task.wait_for_turn()
        return await fire_children(task, value)
    if isinstance(value, dict):
        return value
    if value is None:
        return {}
    return {
        "error": f"forward returned {value!r:.60}, of type {type(value).__name__}; "
        "expected a dict of outputs by port name, or None."
    }


def _echo(task: Firing) -> Values:
    return {**task.input, "step": task.step} if task.node.is_iter_in else task.input.copy()


def _forward(task: Firing, method: str = "forward") -> Any:
    run, node = task.run, task.node
    instance = run.instances[node] if node in run.instances else run.instantiate(node)
    if run.wanted:
        instance.firing_log = task.log = []
    # A copy, so that a retry and the events see the inputs as they were.
    return getattr(instance, method)(task.input.copy(), run.contexts[node])


def _forward_sync(task: Firing) -> Any:
    return _forward(task, "forward_sync")


def _cache_owner(node: PlannedNode) -> tuple[object, ...]:
    """A cache entry belongs to the class together with its config."""
    from wireloop.kernel.caching import Unkeyable, fingerprint

    try:
        return node.flat.cls, fingerprint((dict(node.flat.config),), {}).hex()
    except Unkeyable:
        return (os.urandom(16).hex(),)
