"""What the scheduler needs to know of a graph, worked out once and shared by all its runs."""

from __future__ import annotations

from collections.abc import Iterator, KeysView, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from wireloop.dataflow.containers import LIFETIMES
from wireloop.dataflow.feeders import Feeders, find_feeders
from wireloop.dataflow.firing import NOWHERE, OFF_LOOP, ON_LOOP, Habits, habits_of, invoker_for
from wireloop.dataflow.flat import (
    BOUNDARIES,
    GRAPH_OUT,
    ITER_IN,
    ITER_OUT,
    PIVOTS,
    FlatEdge,
    FlatGraph,
    FlatNode,
    Scope,
)
from wireloop.dataflow.transient import Place, transient_places
from wireloop.dataflow.walk import reach
from wireloop.kernel.hooks import hooks_for_node
from wireloop.kernel.invoker import Invoker

if TYPE_CHECKING:
    from wireloop.dataflow.footprints import Footprints

CARRY = "iterout_"
FIRINGS_PER_NODE_AND_STEP = 3
_ANYWHERE, _OFF_THE_LOOP = (OFF_LOOP, ON_LOOP), (OFF_LOOP,)
_CONTROL_TYPES = frozenset({*PIVOTS, *BOUNDARIES})


class PlannedNode:
    """A node, with the answer to every question that a firing would ask of it."""

    __slots__ = (
        "_invoker",
        "all_feeders",
        "attempted_at",
        "cls",
        "config",
        "feeders",
        "flat",
        "gathers",
        "habits",
        "has_lifecycle",
        "heir",
        "heir_needs",
        "heir_wires",
        "hooks",
        "id",
        "independent",
        "is_control",
        "is_echoed",
        "is_graph_out",
        "is_iter_in",
        "is_iter_out",
        "is_latch",
        "is_mute",
        "is_skipped",
        "last_required",
        "loop",
        "needs_own_config",
        "one_shot",
        "other_wires",
        "output_name",
        "place",
        "reports_errors",
        "required",
        "sends_at_once",
        "wires",
    )

    def __init__(self, flat: FlatNode, graph: FlatGraph, habits: Habits) -> None:
        cls, kind = flat.cls, flat.type
        self.flat, self.id, self.cls, self.config = flat, flat.id, cls, flat.config
        self.is_control = kind in _CONTROL_TYPES
        """It returns its inputs, and runs none of the user's code."""
        self.is_iter_in, self.is_iter_out = kind == ITER_IN, kind == ITER_OUT
        self.is_graph_out, self.is_latch = kind == GRAPH_OUT, flat.is_latch
        required = []
        self.gathers: tuple[str, ...] = ()
        for name, port in flat.inputs.items():
            if not port.optional:
                required.append(name)
            if port.wire_type != "ANY" and port.is_list and not self.is_iter_in:
                self.gathers += (name,)
        if cls.waits_for_wired_inputs:
            required = [edge.target_handle for edge in flat.incoming]
        self.required = frozenset(required)
        self.last_required = required[-1] if required else ""
        self.reports_errors = "error" in (flat.inputs if kind == ITER_OUT else flat.outputs)
        """Its `error` is plain data, not a failure."""
        self.needs_own_config = flat.config.is_nested if flat.config else False
        self.habits, self.has_lifecycle = habits, habits.has_lifecycle
        self.hooks = (
            hooks_for_node(graph.hooks + flat.hooks, kind, flat.id) if graph.hooks or flat.hooks else ()
        )
        self.independent = cls.independent and not (flat.grants or self.hooks)
        # Unless the run is watched, a plain node fires in one of these ways, without its invoker.
        has_policy = not self.is_control and (flat.retry or flat.cache or flat.timeout)
        plain = not (self.hooks or has_policy or habits.has_lifecycle)
        self._invoker = None if plain else invoker_for(self)
        self.is_echoed = plain and self.is_control
        place = habits.place if plain and not self.is_control else NOWHERE
        self.is_skipped = cls.idle_unless_watched and place is OFF_LOOP
        self.is_mute = self.is_skipped and not flat.outgoing and _gets_one_value_a_turn(flat)
        """It is skipped, sends nothing, and once queued gets nothing more before its turn."""
        self.place = NOWHERE if self.is_skipped else place
        self.attempted_at: tuple[str, ...] = ()
        """Where a watched or retried node's first attempt needs no invoker."""
        if self.is_echoed:
            self.attempted_at = _ANYWHERE
        elif habits.place is OFF_LOOP and not (self.hooks or flat.cache or flat.timeout):
            self.attempted_at = _OFF_THE_LOOP
        self.sends_at_once = bool(flat.outgoing) and not (flat.is_latch or self.is_iter_out)
        self.wires: Sequence[Wire] = ()
        self.heir: PlannedNode | None = None
        """The target that is queued first, provided that its port `heir_needs` gets a value."""
        self.heir_needs = ""
        self.heir_wires: Sequence[Wire] = ()
        self.other_wires: Sequence[Wire] = ()
        self.loop: PlannedLoop | None = None
        """Of a pivot."""
        self.all_feeders: set[PlannedNode] | None = None
        """Of a pivot, once they have been searched for."""
        self.feeders: Feeders | None = None
        """Instead, those of a pivot with many that were not spent at the last search."""
        self.one_shot: tuple[str, ...] = ()
        """Of an iterIn: the slots that do not persist."""
        self.output_name: str | None = None

    def __repr__(self) -> str:
        return f"<node {self.id!r}>"

    @property
    def invoker(self) -> Invoker:
        """A plain node may never need one."""
        if self._invoker is None:
            self._invoker = invoker_for(self)
        return self._invoker

    def find_heir(self) -> None:
        """Its wires must come first and only replace values, and no other may affect its turn."""
        if not self.sends_at_once:
            return
        heir, count, needs = self.wires[0].target, 0, ""
        for wire in self.wires:
            if wire.target is not heir:
                break
            if not wire.replaces or wire.handle == "default":
                return
            count += 1
            if wire.suffices and not needs:
                needs = wire.port
        others = self.wires[count:]
        for wire in others:
            may_feed_it = heir.loop and (wire.target.flat.outgoing or wire.target.loop)
            if wire.target is heir or wire.passes or may_feed_it:
                return
        if needs and not heir.gathers:
            self.heir, self.heir_needs = heir, needs
            self.heir_wires, self.other_wires = self.wires[:count], others

    def targets(self) -> list[PlannedNode]:
        return [wire.target for wire in self.wires]

    def followers(self) -> list[PlannedNode]:
        """Its targets and, of an iterOut, the iterIn that it queues and the latches that it flushes."""
        if self.loop is None or self.is_iter_in:
            return self.targets()
        return [*self.targets(), self.loop.iter_in, *self.loop.latches]

    def onward_wires(self) -> Iterator[Wire]:
        """Its wires, and those of the graphOuts that pass its values on without firing."""
        if not any(wire.passes for wire in self.wires):
            yield from self.wires
            return
        for node in reach([self], lambda node: [wire.target for wire in node.wires if wire.passes]):
            yield from node.wires


def _gets_one_value_a_turn(node: FlatNode) -> bool:
    """Whether it has one wire, from a node that cannot queue itself ahead of it, as by way of a graphOut."""
    if len(node.incoming) != 1 or (source := node.incoming[0].source).type == GRAPH_OUT:
        return False
    return not any(edge.source is source or edge.source.type == GRAPH_OUT for edge in source.incoming)


class Wire:
    __slots__ = (
        "awaits",
        "declared",
        "gathers",
        "handle",
        "passes",
        "port",
        "position",
        "replaces",
        "source",
        "suffices",
        "target",
    )

    def __init__(self, edge: FlatEdge, target: PlannedNode, declared: KeysView[str] | None) -> None:
        self.position = edge.index
        self.source, self.handle = edge.source, edge.source_handle
        self.declared = declared
        """The keys that its source may return; None for our own nodes, which misspell nothing."""
        self.target = target
        self.port = edge.target_handle
        self.gathers = self.port in target.gathers
        self.suffices = target.loop is None and len(target.required) == (self.port in target.required)
        """One delivery makes the target ready, whatever else it holds."""
        self.awaits = target.last_required or self.port
        """Otherwise, a port that the target must hold: a quick first test of its readiness."""
        self.passes = target.is_graph_out and (
            edge.source.type == ITER_OUT or (edge.target.in_band and edge.target.owner is None)
        )
        """The target is a graphOut that takes the value without firing."""
        self.replaces = not (self.gathers or self.passes)

    def carries(self, result: Mapping[str, Any]) -> bool:
        return self.handle in result or self.handle == "default"


class PlannedLoop:
    def __init__(self, scope: Scope, nodes: list[PlannedNode], is_primary: bool) -> None:
        self.scope = scope
        self.id = scope.id
        self.index = scope.index
        self.is_primary = is_primary
        self.is_root = scope.parent is None
        self.ancestors: tuple[PlannedLoop, ...] = ()
        """The loops around it, outermost first."""
        self.iter_in, self.iter_out = nodes[scope.iter_in.index], nodes[scope.iter_out.index]
        self.iter_in.loop = self.iter_out.loop = self
        self.iter_in.one_shot = tuple(slot.name for slot in scope.slots.values() if not slot.persist)
        self.carries = {name.removeprefix(CARRY): name for name in scope.slots if name.startswith(CARRY)}
        """The slot for each key of the iterOut's result."""
        self.hand_offs = tuple(self.carries.items())
        self.finals = [(name, f"final_{name}") for name in scope.carried]
        self.latches = [nodes[latch.index] for latch in scope.latches]
        self.members = {nodes[node.index] for node in scope.region if node.owner is scope} - {self.iter_in}
        """Those whose waiting inputs are dropped when the loop ends."""
        self.settled: set[PlannedNode] = set()
        """Those that fire before a boundary is recorded, if they are in the queue."""
        self.passes_slots_on = False
        """Unless the run is watched, its iterIn's firing does nothing but route the slots."""
        self.outlasting: set[PlannedNode] | None = None


class Plan:
    def __init__(self, graph: FlatGraph) -> None:
        self.graph = graph
        habits = {cls: habits_of(cls) for cls in {node.cls for node in graph.nodes}}
        self.nodes = nodes = [PlannedNode(node, graph, habits[node.cls]) for node in graph.nodes]
        self.loops = [PlannedLoop(scope, nodes, scope is graph.primary) for scope in graph.scopes]
        for loop in sorted(self.loops, key=lambda loop: loop.scope.depth):
            if loop.scope.parent is not None:
                parent = self.loops[loop.scope.parent.index]
                loop.ancestors = (*parent.ancestors, parent)
        self.primary = self.loops[graph.primary.index] if graph.primary else None
        self.entries = [nodes[node.index] for node in graph.entry_nodes]
        self.inputs = {name: [nodes[n.index] for n in same] for name, same in graph.input_nodes.items()}
        self.outputs = {name: nodes[node.index] for name, node in graph.run_outputs.items()}
        for name, output in self.outputs.items():
            output.output_name = name
        for node in nodes:
            flat, wires = node.flat, []
            declared = None if node.habits.is_ours else flat.outputs.keys()
            for edge in flat.outgoing:
                wires.append(Wire(edge, nodes[edge.target.index], declared))
            node.wires = wires
        if graph.primary is not None:
            for node in nodes:
                if node.loop is None:
                    self.loops[(node.flat.owner or graph.primary).index].settled.add(node)
            self._mark_sure_carries()
        for node in nodes:
            node.find_heir()
        self.budgets, self.firing_limit = self.limits(None)
        heard = {
            signal
            for container in graph.containers
            for state in container.states.values()
            for signal in LIFETIMES[state.lifetime] + state.reset_on
        }
        self.has_step_states = not heard.isdisjoint(LIFETIMES["step"])
        for loop in () if self.has_step_states else self.loops:
            iter_in = loop.iter_in
            loop.passes_slots_on = (
                iter_in.is_echoed
                and loop.scope.slots.keys().isdisjoint(("error", "metrics"))
                and not any(w.handle == "step" or w.passes or w.target is iter_in for w in iter_in.wires)
            )
        independents = [node for node in nodes if node.independent]
        self.can_overlap = bool(independents) and (
            len(self.entries) > 1 or any(len(set(node.targets())) > 1 for node in nodes)
        )
        self.overlaps_async = any(n.habits.is_async and not n.habits.is_also_sync for n in independents)
        self.overlaps_sync = any(not n.habits.is_async or n.habits.is_also_sync for n in independents)
        has_signals = self.has_step_states or not heard.isdisjoint(LIFETIMES["run"])
        self.is_bare = not (graph.hooks or graph.warnings or has_signals or self.can_overlap)
        """Nothing in the graph has a part in the start or the end of a run."""

    def _mark_sure_carries(self) -> None:
        """A value other than `stop` readies an iterOut, unless it can come after a root loop has ended."""
        roots = [loop for loop in self.loops if loop.is_root]
        ends = [node for loop in roots for node in (*loop.iter_out.targets(), *loop.latches)]
        late = reach(ends, PlannedNode.followers).union(loop.iter_out for loop in roots)
        for wire in (wire for node in self.nodes if node not in late for wire in node.wires):
            if wire.target.loop and not wire.target.is_iter_in and wire.port != "stop":
                wire.suffices = wire.target.required <= {wire.port}

    def limits(self, override: int | None) -> tuple[list[int], int]:
        """Each loop's budget, by its index, and the run's firing limit."""
        run_budget = override or self.graph.step_budget
        budgets = [run_budget] * len(self.loops)
        products = budgets.copy()
        for scope in sorted(self.graph.scopes, key=lambda scope: scope.depth):
            if scope.parent is None:
                budgets[scope.index] = products[scope.index] = override or scope.step_budget or run_budget
            else:
                budgets[scope.index] = scope.step_budget or budgets[scope.parent.index]
                products[scope.index] = budgets[scope.index] * products[scope.parent.index]
        return budgets, FIRINGS_PER_NODE_AND_STEP * len(self.nodes) * max([run_budget, *products])

    @cached_property
    def by_id(self) -> dict[str, PlannedNode]:
        return {node.id: node for node in self.nodes}

    @cached_property
    def loops_by_id(self) -> dict[str, PlannedLoop]:
        return {loop.id: loop for loop in self.loops}

    @cached_property
    def unowned(self) -> set[PlannedNode]:
        """The nodes of the graph scope."""
        return {node for node in self.nodes if node.flat.owner is None}

    @cached_property
    def before_pivots(self) -> set[PlannedNode]:
        """The pivots, and all that can reach one."""
        return reach([node for node in self.nodes if node.loop], self.sources_of)

    @cached_property
    def before_independents(self) -> set[PlannedNode]:
        """The independent nodes, and all whose firing can have an effect on one."""
        return reach([node for node in self.nodes if node.independent], self._leaders.__getitem__)

    @cached_property
    def _leaders(self) -> dict[PlannedNode, list[PlannedNode]]:
        """The reverse of `PlannedNode.followers`."""
        leaders: dict[PlannedNode, list[PlannedNode]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for follower in node.followers():
                leaders[follower].append(node)
        return leaders

    @cached_property
    def transient_places(self) -> dict[Place, set[PlannedNode]]:
        return transient_places(self)

    @cached_property
    def footprints(self) -> Footprints:
        from wireloop.dataflow.footprints import Footprints

        return Footprints(self)

    def storable_inputs(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Those that go to no transient port."""
        if not self.transient_places:
            return dict(inputs)
        return {
            name: value
            for name, value in inputs.items()
            if not any(Place(node, "value") in self.transient_places for node in self.inputs[name])
        }

    def outlasting(self, loop: PlannedLoop) -> set[PlannedNode]:
        """The nodes that a boundary of `loop` can affect, and that need not have fired before it."""
        if loop.outlasting is None:
            if loop.is_primary:  # It moves `ctx.step` on for all.
                affected = set(self.nodes) - loop.settled
            else:
                affected = reach([loop.iter_in, loop.iter_out, *loop.settled], PlannedNode.followers)
            loop.outlasting = affected - find_feeders(self, loop.iter_out, loop).nodes
        return loop.outlasting

    def sources_of(self, node: PlannedNode) -> list[PlannedNode]:
        return [self.nodes[edge.source.index] for edge in node.flat.incoming]
