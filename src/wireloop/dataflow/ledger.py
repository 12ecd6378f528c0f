"""Keeps track of what a run has changed since its last commit, and turns that into stored values."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.changes import SET
from wireloop.checkpoint.codec import SCALARS
from wireloop.dataflow.changes import DELETED, Changes
from wireloop.dataflow.containers import Address
from wireloop.dataflow.copies import Copies
from wireloop.dataflow.given import Edit, Given
from wireloop.dataflow.holders import Holders, Home
from wireloop.dataflow.keys import LOST, gathered_key, key
from wireloop.dataflow.sharing import Root, Sharing

if TYPE_CHECKING:
    from wireloop.dataflow.flow import Values
    from wireloop.dataflow.footprints import Keys, Ports
    from wireloop.dataflow.plan import PlannedLoop, PlannedNode
    from wireloop.dataflow.run import FlowRun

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
        self.sharing = Sharing()
        self.holders = Holders(self.changes, self.sharing)
        self.copies = Copies(self.sharing)
        self.given = None if run.parent is None else Given(run, self.sharing)
        self.fired: dict[PlannedNode, int] = {}
        self.tickets: dict[PlannedNode, int] = {}
        """The whole queue, or none of it."""
        self.next_ticket = 0
        self.names: dict[object, list[str]] = {}
        """Those last stored of each node's state, and of a loop's last or closing result by its prefix."""
        self.partition_keys: dict[Address, str] = {}
        self.resource_logs: dict[str, list[Any]] = {}
        self.metrics: Any = None
        self.warning_count = 0

        # What may differ.
        self.ports: Ports = {}
        self.stateful: PlannedNode | None = None
        """The node that has fired, if it has a state to store."""
        self._grown: list[str] = []
        """The keys of its `append_only` lists."""
        self._graph_outs: list[PlannedNode] = []
        self._loops: dict[PlannedLoop, bool] = {}
        """Each with whether its last values may have changed too."""
        self.closing: PlannedLoop | None = None
        self.partitions = run.containers.watch() if run.containers else set()

    # Noting changes

    def note_inputs(self, node: PlannedNode, inputs: Values) -> None:
        """Call this before the node gets them, since it may take an object out of one and change that."""
        sharing = self.sharing
        for port, value in inputs.items():
            part = sharing.parts.get(id(value))
            # What a LIST port has gathered, and an iterIn's whole result, are new.
            if part is None and type(value) in (list, dict) and not self._is_transient(node, port):
                part = sharing.look(value)
            if part is not None:
                sharing.due.append(part)

    def note_turn(self, node: PlannedNode, result: Values | None, seconds: float, attempts: int) -> None:
        """The node has fired. A pivot or a graph boundary has no `result` of its own to store."""
        footprint, changes = self._nodes[node], self.changes
        results = changes.results
        writes: list[Any] = []
        if result is not None:
            patches, outputs, changes.author = changes.patches, footprint.outputs, node.id
            count = self.fired[node] = self.fired.get(node, 0) + 1
            patches[footprint.fired] = [SET, count]
            for port, value in result.items():
                if port not in footprint.transient_outputs:
                    stored_key = outputs[port]
                    if type(value) in SCALARS and stored_key not in self.holders.homes:
                        patches[stored_key] = patch = [SET, value]
                        writes.append([stored_key, patch])
                    else:
                        self.note_output(stored_key, value, writes)
        elif node.loop is not None and node.loop not in self._loops:
            self._loops[node.loop] = False
        results.append([f"{len(results)}", node.id, writes, None, seconds, attempts])
        self.ports |= footprint.ports
        if footprint.graph_outs:
            self._graph_outs += footprint.graph_outs
        if self.tickets:
            self.dequeued(node)

    def note_output(self, stored_key: str, value: Any, writes: list[Any]) -> None:
        """Add to the `writes` of the next result a value that the writer has yet to encode."""
        self.changes.outputs.append((stored_key, value, len(self.changes.results), len(writes)))
        self.holders.offered.append((stored_key, value))
        writes.append([stored_key, None])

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
            self.changes.patches[self._nodes[node].ticket] = DELETED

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
        run, flow, changes, holders, sharing = self._run, self._flow, self.changes, self.holders, self.sharing
        sharing.round += 1
        if holders.offered:
            holders.take_offers()
        if self.tickets or len(flow.queued) > SHORT_QUEUE:
            self._save_queue(head)
        pending, stored, ports, self.ports = flow.pending, holders.stored, self.ports, {}
        for holder, (node, port) in ports.items():
            if node not in pending or port not in pending[node]:
                if holder in stored:
                    holders.empty(holder)
                    if node.gathers:
                        self.copies.forget(gathered_key(holder))
            elif node in self._transient_inputs and self._is_transient(node, port):
                holders.mark(holder)
            elif port in node.gathers:
                holders.mark(holder, stored_key := gathered_key(holder))
                self.copies.grow(changes, stored_key, pending[node][port], has_pairs=True)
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
        if self.stateful is not None:
            self.save_state(changes, self.stateful)
            self.stateful = None
        while self.partitions:  # A signal from another thread may add to them meanwhile.
            self._save_partition(self.partitions.pop())
        if self.resource_logs or run.metrics is not self.metrics or run.has_warned:
            self._save_the_rest()
        if holders.left:
            holders.rehouse()
        if self._grown:
            self._keep_shared_lists()
        if sharing.due or sharing.has_work:
            self._save_changes_in_place()
        if holders.fresh:
            holders.fresh = {}
        return changes

    def _keep_shared_lists(self) -> None:
        """An `append_only` list that is elsewhere too is kept whole from now on: others may add to it."""
        self.sharing.see_to_those_due()
        for stored_key in self._grown:
            if id(items := self.copies.growing[stored_key].items) in self.sharing.parts:
                self.copies.keep(self.changes, stored_key, items)
        self._grown = []

    def _save_changes_in_place(self, spared: Container[Root] = ()) -> None:
        if changed := [root for root in self.sharing.find_changed() if root not in spared]:
            self.copies.store_again(self.changes, [root for root in changed if type(root) is Root])
            for root in changed:
                if type(root) is Home:
                    self.holders.vacate(root)
                elif type(root) is Edit:
                    root.store(self.changes)
            self.holders.rehouse()
        if self.given is not None:
            self.given.store_new_edits(self.changes)
        self.sharing.store_marks(self.changes, spared)

    def suspect_results(self) -> None:
        """Have the next commit look at all containers and outputs: a node may have kept a part of one."""
        keys = [*self.partition_keys.values()]
        keys += [key("outputs", node.output_name) for node in self._flow.taken if node.output_name]
        self._suspect(keys)

    def _suspect(self, keys: Iterable[str]) -> None:
        for stored_key in keys:
            self.sharing.due += [root.part for root in self.copies.roots_of(stored_key) if root.part]

    def collect_at_halt(self, halting: Iterable[PlannedNode]) -> Changes:
        """What `suspect_results` finds. The firings since the last commit must leave no trace."""
        self.changes.clear()
        self.sharing.round += 1
        for node in halting:
            self._suspect([self._nodes[node].state[name] for name in self.names.get(node, ())])
        self._suspect([self.partition_keys.get(address, "") for address in tuple(self.partitions)])
        spared = set(self.sharing.find_changed())
        if self.given is not None:
            self.given.spare_edits()
        self.suspect_results()
        self._save_changes_in_place(spared)
        return self.changes

    def save_state(self, changes: Changes, node: PlannedNode, is_early: bool = False) -> None:
        """A firing that `is_early` is stored while others go on, and so as a copy that shares nothing."""
        state, keys, copies = self._run.contexts[node].__dict__, self._nodes[node].state, self.copies
        if (names := [*state]) != (earlier := self.names.get(node, ())):
            self.names[node] = names
            for name in earlier:
                if name not in state:
                    copies.remove(changes, keys[name])
        for name in names:
            value, stored_key = state[name], keys[name]
            grows = name in node.cls.append_only and type(value) is list
            if is_early and grows:
                copies.grow(changes, stored_key, value, is_private=True)
            elif is_early:
                copies.forget(stored_key)
                changes.values[stored_key] = value
            elif grows and not copies.keeps(stored_key, value):
                copies.grow(changes, stored_key, value)
                self._grown.append(stored_key)
                if id(value) in self.sharing.parts:
                    self.sharing.due.append(self.sharing.parts[id(value)])
            else:
                copies.keep(changes, stored_key, value)
        if is_early:
            self.sharing.store_known_marks(changes)

    def _is_transient(self, node: PlannedNode, port: str) -> bool:
        makers = node in self._transient_inputs and self._transient_inputs[node].get(port)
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
            kept, other = key("outputs", node.output_name), key("outputs", node.output_name, LOST)
            if is_lost:
                kept, other = other, kept
            if other in self.copies.whole:
                self.copies.remove(self.changes, other)
            self.copies.keep(self.changes, kept, None if is_lost else flow.taken[node])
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
        if (ports := [*result]) != (earlier := self.names.get(keys.prefix, ())):
            self.names[keys.prefix] = ports
            for port in earlier:
                if port not in result:
                    holders.empty(keys[port])
        for port, value in result.items():
            if may_be_transient and self._is_transient(loop.iter_out, port):
                holders.mark(keys[port])
            else:
                holders.hold(keys[port], value)

    def _save_partition(self, address: Address) -> None:
        state, partition_key = address
        changes, partition = self.changes, state.partitions.get(partition_key)
        stored_key = self.partition_keys.get(address)
        if partition is None:
            if stored_key is not None:
                del self.partition_keys[address]
                self.copies.remove(changes, stored_key)
                changes.remove([stored_key.replace("containers", "~key", 1)])
            return
        if stored_key is None:
            path = state.container_id, state.name, *(() if partition_key is None else (repr(partition_key),))
            stored_key = self.partition_keys[address] = key("containers", *path)
            if partition_key is not None:
                changes.values[key("~key", *path)] = partition_key
        if state.only_grows:
            self.copies.grow(changes, stored_key, partition.value)
        else:
            self.copies.keep(changes, stored_key, partition.value)

    def _save_the_rest(self) -> None:
        run, changes = self._run, self.changes
        for name, log in tuple(self.resource_logs.items()):
            self.copies.grow(changes, key("~resource", name), log, is_private=True)
        if run.metrics is not self.metrics:
            self.metrics = run.metrics
            self.copies.keep(changes, "metrics", run.metrics)
        if run.has_warned and len(warnings := run.warnings) != self.warning_count:
            self.warning_count = len(warnings)
            changes.values["~warnings"] = [[issue.code, issue.message, issue.node_id] for issue in warnings]
