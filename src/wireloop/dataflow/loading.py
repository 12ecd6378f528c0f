"""Rebuilds a run from a stored checkpoint."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.codec import thaw
from wireloop.dataflow.containers import Address, Containers
from wireloop.dataflow.context import NodeContext
from wireloop.dataflow.gathered import gathered_key
from wireloop.dataflow.keys import LOST, Sections, key
from wireloop.dataflow.transient import Lost, Place
from wireloop.errors import BadInputError
from wireloop.kernel.suggest import did_you_mean

if TYPE_CHECKING:
    from wireloop.checkpoint.view import Checkpoint
    from wireloop.dataflow.ledger import Ledger
    from wireloop.dataflow.plan import PlannedLoop, PlannedNode
    from wireloop.dataflow.run import FlowRun


class Loader:
    """Fills a fresh run and its ledger. What the graph no longer has is refused only if work waits on it."""

    def __init__(self, run: FlowRun, ledger: Ledger, start: Checkpoint, sections: Sections) -> None:
        self._run, self._ledger, self._start, self._sections = run, ledger, start, sections
        self._flow, self._trees = run.flow, start.trees()
        self._nodes = run.plan.by_id

    def load(self) -> None:
        run, ledger, frontier = self._run, self._ledger, self._start.frontier
        run.step, run.firings = frontier["step"], frontier["firings"]
        run.terminated, run.winding_down = "terminated" in frontier, "winding_down" in frontier
        run.usage = frontier.get("usage", run.usage)
        self._load_queue()
        self._load_ports()
        self._load_loops(frontier.get("closing"))
        self._load_graph_outs()
        self._load_nodes()
        ledger.partition_keys = load_containers(run.containers, self._sections)
        for (name,), log in self._section("~resource"):
            ledger.resource_logs[name] = ledger.growing[key("~resource", name)] = log
            ledger.log_lengths[name] = len(log)
        for _, metrics in self._section("metrics"):
            run.metrics = ledger.metrics = metrics
        for _, warnings in self._section("~warnings"):
            for warning in warnings:
                run.warn(*warning)

    def _section(self, name: str) -> list[tuple[tuple[str, ...], Any]]:
        return self._sections.get(name, [])

    def _load_queue(self) -> None:
        self._flow.discard_queue()
        for node_id in queue_of(self._start, self._sections):
            self._flow.enqueue(waiting_node(self._run, node_id))
        if tickets := dict(self._section("~queue")):
            self._ledger.tickets = {node: tickets[node.id,] for node in self._flow.queue}
            self._ledger.next_ticket = max(tickets.values()) + 1

    def _load_ports(self) -> None:
        pending = self._flow.pending
        given = pending.copy()
        pending.clear()
        for (node_id, port), held in self._section("~in"):
            node, holder = waiting_node(self._run, node_id), key("~in", node_id, port)
            if port not in node.flat.inputs:
                raise _changed(self._run, f"a value for the port {port!r} of node {node.flat.place}")
            if held == gathered_key(holder):
                if port not in node.gathers:
                    raise _changed(self._run, f"the LIST port {port!r} of node {node.flat.place}")
                flat, self._ledger.holders.stored[holder] = thaw(self._trees[held], held), held
                value = [*zip(flat[::2], flat[1::2], strict=True)]
            else:
                value = self._held(holder, held, Place(node, port))
                if held == LOST:
                    value = given.get(node, {}).get(port, value)
                if port in node.gathers:
                    value = [(0, item) for item in (value if isinstance(value, list) else [value])]
            pending.setdefault(node, {})[port] = value

    def _held(self, holder: str, held: Any, place: Place) -> Any:
        holders = self._ledger.holders
        if type(held) is str and held != LOST:
            home = holders.homes.get(held)
            value = thaw(self._trees[held], held) if home is None else home.value
            holders.load(holder, held, value)
            return value
        holders.stored[holder] = held
        return Lost(place) if held == LOST else held

    def _load_loops(self, closing_id: str | None) -> None:
        loops = {loop.id: loop for loop in self._run.plan.loops}
        for (loop_id,), count in self._section("~loop"):
            count = self._run.step if count is None else count
            if loop_id in loops:
                state = self._flow.open(loops[loop_id])
                state.is_open, state.count = count >= 0, max(count, -1 - count)
            elif count >= 0:
                raise _changed(self._run, f"the loop {loop_id!r}")
        for loop, last in self._results("~last", loops).items():
            self._flow.loops[loop].last = last
        if closing_id is not None:
            self._ledger.closing = loop = loops[closing_id]
            self._flow.closing = loop, self._results("~closing", loops).get(loop, {})

    def _results(self, section: str, loops: Mapping[str, PlannedLoop]) -> dict[PlannedLoop, dict[str, Any]]:
        results: dict[PlannedLoop, dict[str, Any]] = {}
        for (loop_id, port), held in self._section(section):
            if (loop := loops.get(loop_id)) is not None:
                value = self._held(key(section, loop_id, port), held, Place(loop.iter_out, port))
                results.setdefault(loop, {})[port] = value
                self._ledger.result_ports.setdefault(key(section, loop_id), []).append(port)
        return results

    def _load_graph_outs(self) -> None:
        flow, outputs = self._flow, _outputs(self._run)
        for (name, *lost), value in self._section("outputs"):
            if (node := outputs.get(name)) is not None:
                self._remember(("outputs", name), key("outputs", name, *lost))
                flow.taken[node] = Lost(Place(node, "value")) if lost else value
        for section in ("~taken", "~latched"):
            for (node_id,), held in self._section(section):
                if (node := self._nodes.get(node_id)) is not None:
                    value = self._held(key(section, node_id), held, Place(node, "value"))
                    if section == "~taken":
                        flow.taken[node] = value
                    else:
                        flow.latched[node] = {"value": value}

    def _load_nodes(self) -> None:
        run = self._run
        for (node_id,), count in self._section("~fired"):
            if node_id in self._nodes:
                self._ledger.fired[self._nodes[node_id]] = count
        for (node_id, name), value in self._section("ctx"):
            if (node := self._nodes.get(node_id)) is not None:
                vars(run.contexts.setdefault(node, NodeContext(run, node)))[name] = value
                self._remember(node, key("ctx", node_id, name))

    def _remember(self, group: object, name: str) -> None:
        self._ledger.names.setdefault(group, []).append(name)


def queue_of(start: Checkpoint, sections: Sections) -> Sequence[str]:
    tickets = sorted(sections.get("~queue", ()), key=lambda entry: entry[1])
    return [node_id for (node_id,), _ in tickets] or start.next


def waiting_node(run: FlowRun, node_id: str) -> PlannedNode:
    """The node for which a thread has work, which the graph must still have."""
    if node_id not in run.plan.by_id:
        raise _changed(run, f"the node {node_id!r}", did_you_mean(node_id, run.plan.by_id))
    return run.plan.by_id[node_id]


def _changed(run: FlowRun, what: str, advice: str = "") -> BadInputError:
    return BadInputError(
        f"Thread {run.thread_id!r} waits on {what}, which this graph does not have.{advice} "
        "Nothing was written, so the graph that started the thread can still finish it."
    )


def load_containers(containers: Containers, sections: Sections) -> dict[Address, str]:
    """Make the containers as stored, and return where each partition is stored."""
    keys, paths = dict(sections.get("~key", ())), {}
    for state in containers.states():
        for partition_key in list(state.partitions):
            state.drop(partition_key)
    for path, value in sections.get("containers", ()):
        container_id, name = path[:2]
        if container_id in containers and name in containers[container_id]:
            state, partition_key = containers[container_id].states[name], keys.get(path)
            state.open(partition_key).replace(value)
            paths[state, partition_key] = key(*path)
    return paths


def needed_transients(run: FlowRun, start: Checkpoint, sections: Sections) -> list[Place]:
    """The places whose values were not stored, and are sure to be wanted.

    A carried value or an output of a loop that goes on will most likely be replaced first.
    """
    nodes = run.plan.by_id
    queued, is_done = set(queue_of(start, sections)), "done" in start.frontier
    loops_are_open = any(count is None or count >= 0 for _, count in sections.get("~loop", ()))
    places = []
    for (node_id, port), held in sections.get("~in", ()):
        if held == LOST and not is_done and (node := nodes.get(node_id)):
            is_carry = node.is_iter_in and node.loop is not None and port in node.loop.carries.values()
            has_ended = (
                node.is_iter_in and not loops_are_open and node_id not in queued and "~loop" in sections
            )
            if node_id in queued or not (is_carry or has_ended):
                places.append(Place(node, port))
    for (loop_id, port), held in sections.get("~closing", ()):
        if held == LOST and (node := nodes.get(loop_id)) and node.loop:
            places.append(Place(node.loop.iter_out, port))
    outputs = _outputs(run)
    for (name, *lost), _ in sections.get("outputs", ()):
        if lost and (node := outputs.get(name)) and not (loops_are_open and node.flat.owner):
            places.append(Place(node, "value"))
    return places


def _outputs(run: FlowRun) -> dict[str, PlannedNode]:
    return {name: run.plan.nodes[node.index] for name, node in run.plan.graph.run_outputs.items()}
