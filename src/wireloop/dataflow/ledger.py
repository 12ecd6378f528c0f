"""Keeps track of what a run has changed since its last commit, and turns that into stored values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.changes import DELETE, SET
from wireloop.checkpoint.codec import ATOMS, SCALARS
from wireloop.dataflow.changes import Changes
from wireloop.dataflow.containers import Accumulator, Address
from wireloop.dataflow.gathered import Gathered
from wireloop.dataflow.holders import Holders
from wireloop.dataflow.keys import LOST, key

if TYPE_CHECKING:
    from wireloop.checkpoint.records import Result
    from wireloop.dataflow.flow import Values
    from wireloop.dataflow.footprints import Keys, Ports
    from wireloop.dataflow.plan import PlannedLoop, PlannedNode
    from wireloop.dataflow.run import FlowRun

Writes = Sequence[tuple[str, Any]]

SHORT_QUEUE = 8
"""How much of the queue a checkpoint's `next` shows."""


class Ledger:
    """What the journal holds of the run, and where the run may have moved on from that."""

    def __init__(self, run: FlowRun) -> None:
        self._run = run
        self._flow = run.flow
        footprints = run.plan.footprints
        self._nodes, self._loop_keys = footprints.nodes, footprints.loops
        self._transient_inputs = footprints.transient_inputs
        self.changes = Changes()

        # What is stored.
        self.holders = Holders(self.changes)
        self.fired: dict[PlannedNode, int] = {}
        self.tickets: dict[PlannedNode, int] = {}
        """The whole queue, or none of it."""
        self.next_ticket = 0
        self.names: dict[object, list[str]] = {}
        """The keys last stored for each node's state, and for each output."""
        self.result_ports: dict[str, list[str]] = {}
        """The ports that a loop's last or closing result has holders for, by the holders' prefix."""
        self.partition_keys: dict[Address, str] = {}
        self.growing: dict[str, list[Any]] = {}
        """The very list that is stored under a key, if it is one that only grows."""
        self._gathered = Gathered(self.changes, self.holders)
        self.resource_logs: dict[str, list[Any]] = {}
        self.log_lengths: dict[str, int] = {}
        self.metrics: Any = None
        self.warning_count = 0

        # What may differ.
        self.results: list[Result] = []
        self._changed_in_place: list[int] = []
        """The ids of stored values that have been."""
        self.ports: Ports = {}
        self._graph_outs: list[PlannedNode] = []
        self._loops: dict[PlannedLoop, bool] = {}
        """Each with whether its last values may have changed too."""
        self.closing: PlannedLoop | None = None
        self.partitions = run.containers.watch() if run.containers else set()

    # Noting changes

    def note_passing(
        self, node: PlannedNode, writes: Writes = (), seconds: float = 0.0, attempts: int = 1
    ) -> None:
        """The node has had its turn. This is all there is to a pivot's or a graph boundary's."""
        footprint, results = self._nodes[node], self.results
        results.append((f"{len(results)}", node.id, writes, None, seconds, attempts))
        self.ports |= footprint.ports
        if footprint.graph_outs:
            self._graph_outs += footprint.graph_outs
        if self.tickets:
            self.dequeued(node)
        if node.loop is not None and node.loop not in self._loops:
            self._loops[node.loop] = False

    def note_firing(
        self, node: PlannedNode, inputs: Values, result: Values, seconds: float, attempts: int, is_early: bool
    ) -> None:
        footprint, changes, holders = self._nodes[node], self.changes, self.holders
        count = self.fired[node] = self.fired.get(node, 0) + 1
        changes.patches[footprint.fired] = [SET, count]
        if holders.homes or self._gathered.changeable:
            seen = self._seen_by(node, inputs, result, is_early)
            self._changed_in_place += holders.find_changed(seen, self._run.writer)
            if self._gathered.changeable:
                self.ports |= self._gathered.find_changed(seen, node)
        writes = []
        for port, value in result.items():
            if port not in footprint.transient_outputs:
                stored_key = footprint.outputs[port]
                changes.values[stored_key] = value
                writes.append((stored_key, value))
                if type(value) not in SCALARS or stored_key in holders.homes:
                    holders.house(stored_key, value)
        self.note_passing(node, writes, seconds, attempts)

    def _seen_by(self, node: PlannedNode, inputs: Values, result: Values, is_early: bool) -> Iterable[Any]:
        """Each object that a firing has had in hand, once."""
        seen = {}
        for value in (*inputs.values(), *result.values()):
            seen[id(value)] = value
        for port in node.gathers:
            if type(items := inputs.get(port)) is list:
                seen.update(zip(map(id, items), items, strict=True))
        for iter_in, slot in self._nodes[node].slots_gathered:
            value = self._flow.pending.get(iter_in, {}).get(slot)
            seen[id(value)] = value
        # After an early firing, the node's next may be at work on its state already.
        if not is_early and (ctx := self._run.contexts.get(node)) is not None:
            for value in ctx.__dict__.values():
                seen[id(value)] = value
        for state, partition_key in tuple(self.partitions):
            if (partition := state.partitions.get(partition_key)) is not None:
                seen[id(partition.value)] = partition.value
        return seen.values()

    def note_boundary(self, loop: PlannedLoop) -> None:
        self._loops[loop] = True
        self.ports |= self._loop_keys[loop].carries

    def note_end(self, loop: PlannedLoop, dropped: Iterable[PlannedNode]) -> None:
        self.note_boundary(loop)
        self.ports |= self._loop_keys[loop].final_ports
        self._graph_outs += self._loop_keys[loop].graph_outs
        for node in dropped:
            self.ports |= self._nodes[node].own_ports
        for pivot in {loop.iter_in, loop.iter_out} - self._flow.queued:
            self.dequeued(pivot)

    def dequeued(self, node: PlannedNode) -> None:
        if self.tickets.pop(node, None) is not None:
            self.changes.patches[self._nodes[node].ticket] = [DELETE]

    @contextmanager
    def watching_shared_state(self) -> Iterator[Callable[[], bool]]:
        """Gives a test of whether a container has been used inside the block, or a resource log has grown."""

        def logged() -> int:
            return sum(map(len, tuple(self.resource_logs.values())))

        before, used = logged(), set(self.partitions)
        self.partitions.clear()
        try:
            yield lambda: bool(self.partitions) or logged() != before
        finally:
            self.partitions |= used

    # Collecting them

    def coming(self, head: PlannedNode | None) -> list[str]:
        """The front of the queue."""
        flow, coming = self._flow, [head.id] if head else []
        for node in chain(flow.passed_over, flow.queue) if flow.passed_over else flow.queue:
            if len(coming) == SHORT_QUEUE:
                break
            coming.append(node.id)
        return coming

    def frontier(self, is_done: bool) -> dict[str, Any]:
        run = self._run
        frontier: dict[str, Any] = {"step": run.step, "firings": run.firings}
        if run.terminated:
            frontier["terminated"] = True
        if run.winding_down:
            frontier["winding_down"] = True
        if is_done:
            frontier["done"] = True
        if run.usage:
            frontier["usage"] = dict(run.usage)
        if self._flow.closing is not None:
            frontier["closing"] = self._flow.closing[0].id
        return frontier

    def collect(self, head: PlannedNode | None) -> Changes:
        """All that has changed. `head` has left the queue for its turn, but has not fired."""
        run, flow, changes, holders = self._run, self._flow, self.changes, self.holders
        if self._changed_in_place:
            self._recheck_aliases()
        if self.tickets or len(flow.queued) > SHORT_QUEUE:
            self._save_queue(head)
        pending, stored, ports, self.ports = flow.pending, holders.stored, self.ports, {}
        for holder, (node, port) in ports.items():
            if node not in pending or port not in pending[node]:
                if holder in stored:
                    holders.empty(holder)
                    if node.gathers:
                        self._gathered.forget(holder)
            elif node in self._transient_inputs and self._is_transient(node, port):
                holders.mark(holder)
            elif port in node.gathers:
                self._gathered.save(holder, node, port, pending[node][port])
            else:
                holders.hold(holder, pending[node][port])
        if self._loops:
            for loop, has_turned in self._loops.items():
                state, keys = flow.loops[loop], self._loop_keys[loop]
                is_the_step = loop.is_primary and state.count == run.step
                count = -1 - state.count if not state.is_open else None if is_the_step else state.count
                if stored.get(keys.count, self) is not count:
                    holders.hold(keys.count, count)
                if has_turned:
                    self._save_result(keys.last, loop, state.last)
            self._loops = {}
        if flow.closing is not None or self.closing is not None:
            self._save_closing()
        if self._graph_outs:
            for node in dict.fromkeys(self._graph_outs):
                self._save_graph_out(node)
            self._graph_outs = []
        if holders.vacated:
            holders.rehouse()
        while self.partitions:  # A signal from another thread may add to them meanwhile.
            self._save_partition(self.partitions.pop())
        if self.resource_logs or run.metrics is not self.metrics or run.has_warned:
            self._save_the_rest()
        return changes

    def _recheck_aliases(self) -> None:
        """What a node has changed in place has changed too where it is stored apart."""
        writer, changed, self._changed_in_place = self._run.writer, set(self._changed_in_place), []
        names = [f"containers/{path}" for path in self.partition_keys.values()]
        names += chain.from_iterable(self.names.values())
        writer.recheck([name for name in names if id(writer.written.get(name)) in changed])

    def recheck_results(self, spare_those_in_use: bool) -> None:
        """Have the writer store the containers and outputs that have changed in place unseen."""
        writer, names = self._run.writer, []
        for address, path in self.partition_keys.items():
            if not (spare_those_in_use and address in self.partitions):
                names.append(f"containers/{path}")
        for node, value in self._flow.taken.items():
            if node.output_name is not None and type(value) not in ATOMS:
                names.append(key("outputs", node.output_name))
        if names:
            writer.recheck(names)

    def save_state(self, changes: Changes, node: PlannedNode) -> None:
        ctx = self._run.contexts.get(node)
        if ctx is not None and (ctx.__dict__ or node in self.names):
            keys, stored = self._nodes[node].state, {}
            for name, value in ctx.__dict__.items():
                stored[keys[name]] = value
            self._replace_group(changes, node, stored)
            for name in node.cls.append_only:
                if type(items := ctx.__dict__.get(name)) is list:
                    self._save_growing(changes, keys[name], items)

    def _is_transient(self, node: PlannedNode, port: str) -> bool:
        makers = self._transient_inputs.get(node, {}).get(port)
        return bool(makers and any(maker in self.fired or maker.is_control for maker in makers))

    def _save_queue(self, head: PlannedNode | None) -> None:
        flow, fresh = self._flow, []
        for node in chain(reversed(flow.queue), (head,) if head else (), reversed(flow.passed_over)):
            if node in self.tickets:
                break
            fresh.append(node)
        for node in reversed(fresh):
            self.tickets[node] = self.next_ticket
            self.changes.patches[self._nodes[node].ticket] = [SET, self.next_ticket]
            self.next_ticket += 1

    def _save_graph_out(self, node: PlannedNode) -> None:
        flow, holders, is_lost = self._flow, self.holders, self._is_transient(node, "value")
        held = {}
        if node in flow.latched:
            held[key("~latched", node.id)] = flow.latched[node]["value"]
        elif node.is_latch and key("~latched", node.id) in holders.stored:
            holders.empty(key("~latched", node.id))
        if node in flow.taken and node.output_name is None:
            held[key("~taken", node.id)] = flow.taken[node]
        elif node in flow.taken:
            group = "outputs", node.output_name
            stored = {key(*group, LOST): None} if is_lost else {key(*group): flow.taken[node]}
            self._replace_group(self.changes, group, stored)
        for holder, value in held.items():
            if is_lost:
                holders.mark(holder)
            else:
                holders.hold(holder, value)

    def _save_closing(self) -> None:
        loop, result = self._flow.closing or (None, {})
        if loop is not self.closing:
            if self.closing is not None:
                self._save_result(self._loop_keys[self.closing].closing, self.closing, {})
            if loop is not None:
                self._save_result(self._loop_keys[loop].closing, loop, result)
            self.closing = loop

    def _save_result(self, keys: Keys, loop: PlannedLoop, result: Values) -> None:
        """Store what the loop's iterOut gave, in the holders that `keys` names."""
        holders, may_be_transient = self.holders, loop.iter_out in self._transient_inputs
        if (ports := [*result]) != (earlier := self.result_ports.get(keys.prefix, ())):
            self.result_ports[keys.prefix] = ports
            for port in earlier:
                if port not in result:
                    holders.empty(keys[port])
        for port, value in result.items():
            if may_be_transient and self._is_transient(loop.iter_out, port):
                holders.mark(keys[port])
            else:
                holders.hold(keys[port], value)

    def _replace_group(self, changes: Changes, group: object, stored: Mapping[str, Any]) -> None:
        for gone in self.names.get(group, ()):
            if gone not in stored:
                changes.values.pop(gone, None)
                changes.removed.append(gone)
        self.names[group] = [*stored]
        changes.values.update(stored)

    def _save_partition(self, address: Address) -> None:
        state, partition_key = address
        changes, partition = self.changes, state.partitions.get(partition_key)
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
        stored_key, value, writer = f"containers/{path}", partition.value, self._run.writer
        if isinstance(partition, Accumulator) and state.spec.max_size is None:
            self._save_growing(changes, stored_key, value)
        elif not (writer.written.get(stored_key, self) is value and writer.holds(stored_key, value)):
            changes.values[stored_key] = value  # Else it has only been read.

    def _save_growing(self, changes: Changes, stored_key: str, items: list[Any]) -> None:
        if self.growing.get(stored_key) is items:
            changes.appended.add(stored_key)
        changes.values[stored_key] = self.growing[stored_key] = items

    def _save_the_rest(self) -> None:
        run, changes = self._run, self.changes
        for name, log in tuple(self.resource_logs.items()):
            if len(log) != self.log_lengths.get(name, 0):
                self.log_lengths[name] = len(log)
                self._save_growing(changes, key("~resource", name), log)
        if run.metrics is not self.metrics:
            changes.values["metrics"] = self.metrics = run.metrics
        if len(warnings := run.warnings) != self.warning_count:
            self.warning_count = len(warnings)
            changes.values["~warnings"] = [[issue.code, issue.message, issue.node_id] for issue in warnings]
