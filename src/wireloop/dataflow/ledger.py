"""Keeps track of what a run has changed since its last commit, and turns that into stored values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any

from wireloop.dataflow.containers import Accumulator, Address
from wireloop.dataflow.flat import ITER_IN
from wireloop.dataflow.keys import LOST, key
from wireloop.dataflow.transient import Lost, Place

if TYPE_CHECKING:
    from wireloop.dataflow.flow import Values
    from wireloop.dataflow.plan import PlannedLoop, PlannedNode
    from wireloop.dataflow.run import FlowRun


@dataclass(slots=True)
class Changes:
    """In the terms of `Writer.commit`."""

    values: dict[str, Any] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    appended: set[str] = field(default_factory=set)


class Ledger:
    """What the journal holds of the run, and where the run may have moved on from that."""

    def __init__(self, run: FlowRun) -> None:
        self._run = run
        self._flow = run.flow
        self._transient = run.plan.transient_places
        self.changes = Changes()

        # What is stored.
        self.fired: dict[PlannedNode, int] = {}
        self.tickets: dict[PlannedNode, int] = {}
        self.next_ticket = 0
        self.full: dict[PlannedNode, set[str]] = {}
        self.names: dict[tuple[str, str], Iterable[str]] = {}
        """The keys last stored for each group of values, such as one node's state."""
        self.partition_keys: dict[Address, str] = {}
        self.growing: dict[str, list[Any]] = {}
        """The very list that is stored under a key, if it is one that only grows."""
        self.resource_logs: dict[str, list[Any]] = {}
        self.log_lengths: dict[str, int] = {}
        self.metrics: Any = None
        self.warning_count = 0

        # What may differ.
        self._ports: dict[tuple[PlannedNode, str], None] = {}
        self._graph_outs: set[PlannedNode] = set()
        self._loops: set[PlannedLoop] = set()
        self.closing: PlannedLoop | None = None
        self.partitions = run.containers.watch() if run.containers else set()

    # Noting changes

    def note_firing(self, node: PlannedNode) -> None:
        self.dequeued(node)
        self.note_ports(node, self.full.get(node, ()))
        if node.is_graph_out:
            self._graph_outs.add(node)
        if node.loop is not None:
            self._loops.add(node.loop)
        if node.loop is None or node.is_iter_in:
            self._note_routing(node)
        if not node.is_control:
            self.fired[node] = self.changes.values[key("~fired", node.id)] = self.fired.get(node, 0) + 1
            for edge in node.flat.incoming:  # It may have changed in place what a slot still holds.
                if edge.source.type == ITER_IN:
                    self._ports[self._run.plan.nodes[edge.source.index], edge.source_handle] = None

    def note_boundary(self, loop: PlannedLoop) -> None:
        self._loops.add(loop)
        self.note_ports(loop.iter_in, loop.carries.values())
        self._save_group(self.changes, "~last", loop, self._flow.loops[loop].last)

    def note_end(self, loop: PlannedLoop, dropped: Iterable[PlannedNode]) -> None:
        self.note_boundary(loop)
        self._graph_outs.update(loop.latches)
        for node in (loop.iter_out, *loop.latches):
            self._note_routing(node)
        for node in dropped:
            self.note_ports(node, self.full.get(node, ()))
        for pivot in {loop.iter_in, loop.iter_out} - self._flow.queued:
            self.dequeued(pivot)

    def note_ports(self, node: PlannedNode, ports: Iterable[str]) -> None:
        for port in ports:
            self._ports[node, port] = None

    def dequeued(self, node: PlannedNode) -> None:
        if self.tickets.pop(node, None) is not None:
            self.changes.removed.append(key("~queue", node.id))

    def _note_routing(self, node: PlannedNode) -> None:
        for wire in node.onward_wires():
            self._ports[wire.target, wire.port] = None
            if wire.passes:
                self._graph_outs.add(wire.target)

    # Collecting them

    def collect(self, head: PlannedNode | None) -> Changes:
        """All that has changed. `head` has left the queue for its turn, but has not fired."""
        changes, self.changes = self.changes, Changes()
        self._save_queue(changes, head)
        for node, port in self._ports:
            self._save_port(changes, node, port)
        for node in self._graph_outs:
            self._save_graph_out(changes, node)
        for loop in self._loops:
            state = self._flow.loops[loop]
            changes.values[key("~loop", loop.id)] = [state.is_open, state.count]
        for address in self.partitions:
            self._save_partition(changes, address)
        for noted in (self._ports, self._graph_outs, self._loops, self.partitions):
            noted.clear()
        self._save_closing(changes)
        self._save_the_rest(changes)
        changes.removed = [gone for gone in changes.removed if gone not in changes.values]
        return changes

    def save_state(self, changes: Changes, node: PlannedNode) -> None:
        ctx = self._run.contexts.get(node)
        if ctx is not None and (vars(ctx) or ("ctx", node.id) in self.names):
            stored = {key("ctx", node.id, name): value for name, value in vars(ctx).items()}
            self._replace_group(changes, ("ctx", node.id), stored)
            for name in node.cls.append_only:
                if type(items := vars(ctx).get(name)) is list:
                    self._save_growing(changes, key("ctx", node.id, name), items)

    def storable(self, node: PlannedNode, result: Values) -> Values:
        """The result without its transient values."""
        if not self._transient:
            return result
        return {port: v for port, v in result.items() if Place(node, port, True) not in self._transient}

    def _is_transient(self, node: PlannedNode, port: str) -> bool:
        makers = self._transient.get(Place(node, port), ()) if self._transient else ()
        return any(maker in self.fired or maker.is_control for maker in makers)

    def _save_queue(self, changes: Changes, head: PlannedNode | None) -> None:
        flow, fresh = self._flow, []
        for node in chain(reversed(flow.queue), [head] if head else (), reversed(flow.passed_over)):
            if node in self.tickets:
                break
            fresh.append(node)
        for node in reversed(fresh):
            self.tickets[node] = changes.values[key("~queue", node.id)] = self.next_ticket
            self.next_ticket += 1

    def _save_port(self, changes: Changes, node: PlannedNode, port: str) -> None:
        buffer = self._flow.pending.get(node)
        full = self.full.get(node)
        if buffer is None or port not in buffer:
            if full and port in full:
                full.remove(port)
                changes.removed.append(key("~full", node.id, port))
            return
        is_stored = not self._is_transient(node, port)
        if not (full and port in full and is_stored):
            self.full.setdefault(node, set()).add(port)
            changes.values[key("~full", node.id, port)] = is_stored
        if is_stored and port in node.gathers:
            self._save_growing(changes, key("~in", node.id, port), buffer[port])
        elif is_stored:
            changes.values[key("~in", node.id, port)] = buffer[port]

    def _save_graph_out(self, changes: Changes, node: PlannedNode) -> None:
        flow = self._flow
        taken = ("~taken", node.id) if node.output_name is None else ("outputs", node.output_name)
        for group, held in ((taken, flow.taken), (("~latched", node.id), flow.latched)):
            if node not in held:
                self._replace_group(changes, group, {})
            elif self._is_transient(node, "value"):
                self._replace_group(changes, group, {key(*group, LOST): None})
            else:
                self._replace_group(changes, group, {key(*group): held[node]})

    def _save_closing(self, changes: Changes) -> None:
        loop, result = self._flow.closing or (None, {})
        if loop is not self.closing:
            if self.closing is not None:
                self._replace_group(changes, ("~closing", self.closing.id), {})
            if loop is not None:
                self._save_group(changes, "~closing", loop, result)
            self.closing = loop

    def _save_group(self, changes: Changes, section: str, loop: PlannedLoop, result: Values) -> None:
        stored: dict[str, Any] = {}
        for port, value in result.items():
            if self._is_transient(loop.iter_out, port):
                stored[key(section, loop.id, port, LOST)] = None
            else:
                stored[key(section, loop.id, port)] = value
        self._replace_group(changes, (section, loop.id), stored)

    def _replace_group(self, changes: Changes, group: tuple[str, str], stored: Mapping[str, Any]) -> None:
        for gone in self.names.get(group, ()):
            if gone not in stored:
                changes.values.pop(gone, None)
                changes.removed.append(gone)
        self.names[group] = tuple(stored)
        changes.values.update(stored)

    def _save_partition(self, changes: Changes, address: Address) -> None:
        state, partition_key = address
        partition = state.partitions.get(partition_key)
        path = self.partition_keys.get(address)
        if partition is None:
            if path is not None:
                del self.partition_keys[address]
                self.growing.pop(f"containers/{path}", None)
                changes.removed += [f"containers/{path}", f"~key/{path}"]
            return
        if path is None:
            suffix = () if partition_key is None else (repr(partition_key),)
            path = self.partition_keys[address] = key(state.container_id, state.name, *suffix)
            if suffix:
                changes.values[f"~key/{path}"] = partition_key
        if isinstance(partition, Accumulator) and state.spec.max_size is None:
            self._save_growing(changes, f"containers/{path}", partition.value)
        else:
            changes.values[f"containers/{path}"] = partition.value

    def _save_growing(self, changes: Changes, stored_key: str, items: list[Any]) -> None:
        if self.growing.get(stored_key) is items:
            changes.appended.add(stored_key)
        changes.values[stored_key] = self.growing[stored_key] = items

    def _save_the_rest(self, changes: Changes) -> None:
        run = self._run
        for name, log in tuple(self.resource_logs.items()):
            if len(log) != self.log_lengths.get(name, 0):
                self.log_lengths[name] = len(log)
                self._save_growing(changes, key("~resource", name), log)
        if run.metrics is not self.metrics:
            changes.values["metrics"] = self.metrics = run.metrics
        if len(warnings := run.warnings) != self.warning_count:
            self.warning_count = len(warnings)
            changes.values["~warnings"] = [[issue.code, issue.message, issue.node_id] for issue in warnings]


def holds_lost(value: Any) -> Lost | None:
    """The `Lost` that `value` is, or that it has gathered."""
    items = value if type(value) is list else [value]
    return next((item for item in items if type(item) is Lost), None)
