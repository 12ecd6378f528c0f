"""One run of a dataflow graph: its data, its nodes' instances, and what they may ask of it."""

from __future__ import annotations

from _thread import RLock, get_ident
from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import isawaitable, iscoroutinefunction
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from wireloop.dataflow.checkpoints import Checkpoints
from wireloop.dataflow.containers import Containers
from wireloop.dataflow.context import NodeContext
from wireloop.dataflow.firing import OFF_LOOP, ON_LOOP, DirectFirings, Firing
from wireloop.dataflow.flow import Flow, Values
from wireloop.dataflow.node import Node
from wireloop.dataflow.registry import find_nodeset
from wireloop.kernel.driver import signal
from wireloop.kernel.run import Run
from wireloop.kernel.wording import quoted

if TYPE_CHECKING:
    from wireloop.dataflow.executor import GraphExecutor
    from wireloop.dataflow.firing import Abort
    from wireloop.dataflow.journaling import FlowJournal
    from wireloop.dataflow.lookahead import Lookahead
    from wireloop.dataflow.options import RunOptions
    from wireloop.dataflow.plan import Plan, PlannedNode
    from wireloop.dataflow.result import NodeFailure
    from wireloop.dataflow.steering import Controls
    from wireloop.kernel.interrupts import Interrupt
    from wireloop.kernel.task import Task, Ticket

_NO_CONTAINERS = Containers(())
_NOTHING: Any = MappingProxyType({})


class FlowRun(Run):
    """As on `Run`, whatever a run may not need has its default on the class."""

    # The scheduler reads these at every firing. A slot stays quick to read once `_shared` has made a dict.
    __slots__ = (
        "attended",
        "budgets",
        "calling",
        "checkpoints",
        "contexts",
        "direct",
        "firing_limit",
        "firings",
        "flow",
        "instances",
        "journal",
        "lookahead",
        "plain",
        "plan",
        "sends_step_signals",
        "step",
    )

    step_delay = 0.0
    executor: GraphExecutor | None = None
    """Set only while the run goes on, so that a finished one is freed without a garbage collection."""
    threads: Collection[int] = ()
    """Those on which the run has been, when off the event loop."""
    containers = _NO_CONTAINERS
    controls: Controls | None = None
    lookout: Lookahead | None = None
    """The run's lookahead, awake or not."""
    is_recursive = False
    """It is inside a run of its own graph, so its async firings count towards the bound on threads too."""
    is_yielding = False
    waits = (0, 0)
    """A count of firings, and how many pivots have been sent to the back of the queue since."""
    in_single_step = False
    place: str | None = OFF_LOOP
    """Where the scheduler is, unless every firing needs its invoker."""

    terminated = False
    metrics: Any = None
    aborts: Sequence[Abort] = ()
    failures: Sequence[NodeFailure] = ()
    first_exception: BaseException | None = None
    interrupts: tuple[Interrupt, ...] = ()
    has_warned = False
    needs_tidying = False
    is_uneventful = True
    """It has none of the above to report or to clear up."""
    _resources: Mapping[str, Any] = {}
    """Those that this run has built."""

    def __init__(self, plan: Plan, inputs: Values, options: RunOptions) -> None:
        self.plan, self.inputs, self.options = plan, inputs, options
        self.flow = Flow(plan, inputs)
        self.instances: dict[PlannedNode, Node] = {}
        self.contexts: dict[PlannedNode, NodeContext] = {}

        self.journal: FlowJournal | None = None
        self.lookahead: Lookahead | None = None
        """The `lookout`, while it is awake. Any thread may wake it."""
        self.step = self.firings = 0
        self.status = "idle"
        self.is_bare = plan.is_bare
        """Neither the graph nor an option has a part in the run's start or end."""
        self.budgets, self.firing_limit = plan.budgets, plan.firing_limit
        self.plain = True
        self.direct: str | None = OFF_LOOP
        """Its `place`, unless a listener keeps the scheduler from calling the nodes."""
        self.calling: PlannedNode | None = None
        """The node whose own code runs. Meanwhile the scheduler moves no value, so others may look."""
        self.attended = False
        """Steering, a lookahead or a cancellation has a say at each firing."""
        self.sends_step_signals = False
        self.winding_down = False
        """The run has been aborted, and only the graph scope is left to fire."""
        self.checkpoints: Checkpoints | None = None
        if plan.graph.containers:
            self.containers = Containers(plan.graph.containers)
            if plan.primary is not None:
                self.checkpoints = Checkpoints(self.containers)

    def begin(self, executor: GraphExecutor) -> None:
        if self.status != "idle":
            raise RuntimeError("An executor runs once. Call Graph.run or Graph.executor again.")
        self.executor, self.threads = executor, (get_ident(),)
        self.status = "running"  # Last, or for a moment another thread would find that it `has_ended`.

    def let_go(self) -> None:
        """Drop all that points back at the run, and wake those who wait for it."""
        self.executor = None
        self.instances = self.contexts = _NOTHING
        if self.attended or self.journal is not None:
            self.journal = self.recorder = None
            if self.controls is not None:
                self.controls.run_ended()

    @property
    def has_ended(self) -> bool:
        return self.status != "idle" and self.executor is None

    def update_direct(self) -> None:
        """Call this after anything that may have moved the scheduler onto the event loop."""
        if self.hooks or self.lookahead is not None or (self.journal is not None and self.journal.early):
            self.place = None
        else:
            self.place = ON_LOOP if self.loop is not None and self.is_on_loop() else OFF_LOOP
        self.direct = self.place if self.plain else None

    def update_attended(self) -> None:
        self.attended = False  # First, as other threads may set it at any time.
        if self.controls or self.lookahead or self.cancelled or self.step_delay:
            self.attended = True

    def redeem(self, ticket: Ticket) -> Task:
        """The task of a direct call. Its ticket names the node, or None for whichever is being called."""
        if len(ticket) == 2:
            node = ticket[1]
            if node is None:
                ticket.append(DirectFirings(self))
            elif type(node) is tuple:  # In a journaled run, with the firing's name.
                task = Firing(self, node[0], {})
                _, task.path, task.detour = node
                ticket.append(task)
            else:
                ticket.append(Firing(self, node, {}))
        return ticket[2]  # type: ignore[no-any-return]

    async def let_others_run(self) -> None:
        """Async nodes that never wait must not keep the caller's other tasks out."""
        if self.is_async and self.is_on_loop():
            self.is_yielding = True
            await signal(None)
            self.is_yielding = False

    def steer(self) -> Controls:
        from wireloop.dataflow.steering import Controls

        controls: Controls = self._shared("_controls", lambda: Controls(self))
        self.controls, self.attended = controls, True
        return controls

    def cancel(self) -> None:
        super().cancel()
        self.attended = True

    def signal(self, name: str, payload: Any = None) -> None:
        """Reset every state that listens to `name`."""
        self.containers.signal(name)
        if "signal" in self.wanted:
            self.emit("signal", data={"name": name, "payload": payload})

    def restore_step(self, step: int) -> bool:
        if self.checkpoints is None or self.plan.primary is None or not self.checkpoints.restore(step):
            return False
        self.step = self.flow.loops[self.plan.primary].count = step
        if self.journal is not None:
            self.journal.restored(self.plan.primary)
        return True

    async def off_loop(self) -> None:
        if self.is_on_loop():
            await super().off_loop()
            self.threads = {*self.threads, get_ident()}
            self.update_direct()

    def take_answer(self, task: Any, interrupt_id: str) -> Any:
        if self.journal is None:
            return None
        answer = self.journal.answers.take(task, interrupt_id)
        return super().take_answer(task, interrupt_id) if answer is None else answer

    def warn(self, code: str, message: str, node_id: str | None = None) -> None:
        self.has_warned = True
        super().warn(code, message, node_id)

    # Nodes

    def instantiate(self, node: PlannedNode) -> Node:
        instance = self.instances[node] = node.cls()
        instance.node_id = node.id
        instance.config = node.config.isolated() if node.needs_own_config else node.config
        if node not in self.contexts:
            self.contexts[node] = NodeContext(self, node)
        return instance

    async def initialize(self, node: PlannedNode) -> None:
        """Make the node's instance and set it up. If that fails, its next firing tries again."""
        instance = self.instantiate(node)
        self.needs_tidying, self.is_uneventful = True, False
        try:
            if type(instance).initialize is not Node.initialize:
                await self.call_plain_or_async(instance.initialize)
        except BaseException:
            del self.instances[node]
            raise

    async def retire(self, node: PlannedNode) -> None:
        """Shut the node down, if it was set up."""
        instance = self.instances.pop(node, None)
        if instance is not None and type(instance).shutdown is not Node.shutdown:
            await self._close(instance.shutdown, f"Node {node.flat.place}", node.id)

    async def call_plain_or_async(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self.loop is not None and not iscoroutinefunction(function):
            await self.off_loop()
        value = function(*arguments)
        if value is not None and isawaitable(value):
            await self.on_loop()
            value = await value
        return value

    # Resources

    def resource(self, name: str) -> Any:
        found = self.built_resource(name)
        if found is not None:
            return found
        nodeset = find_nodeset(name)
        if nodeset is None or nodeset.resource is None:
            raise LookupError(
                f"The run has no resource {name!r}, and no node set of that name builds one. "
                f"Pass resources={{{name!r}: ...}} to run()."
            )
        with self._shared("_building", RLock):
            if name not in self._resources:
                self._resources = {**self._resources, name: nodeset.resource()}
                self.needs_tidying, self.is_uneventful = True, False
        return self._resources[name]

    def built_resource(self, name: str) -> Any:
        """The node set's resource, or None if it has none yet."""
        given = self.options.get("resources")
        return given[name] if given and name in given else self._resources.get(name)

    async def tidy(self) -> None:
        """Shut down the nodes, then close the resources that the run built; each newest first."""
        for node in reversed([node for node in self.instances if node.has_lifecycle]):
            await self.retire(node)
        resources, self._resources = self._resources, {}
        for name, resource in reversed([*resources.items()]):
            if (close := getattr(resource, "close", None)) is not None:
                await self._close(close, f"The resource {name!r}", None)

    async def _close(self, close: Callable[[], Any], subject: str, node_id: str | None) -> None:
        try:
            await self.call_plain_or_async(close)
        except BaseException as error:
            # A repeated cancellation ends this one, and the others still get their turn.
            if not (isinstance(error, Exception) or (self.cancelled and self.is_on_loop())):
                raise
            self.warn("shutdown_failed", f"{subject} failed to shut down: {error!r}", node_id)

    def warn_of_unconsumed(self, buffers: Mapping[PlannedNode, Values], fate: str) -> None:
        for node in sorted(buffers, key=lambda node: node.flat.index):
            if buffers[node] and not node.is_iter_in:
                ports = quoted(buffers[node])
                self.warn("unconsumed", f"Node {node.flat.place} never used {ports}: {fate}.", node.id)
