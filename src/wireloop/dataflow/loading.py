"""Rebuilds a run from a stored checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.codec import ATOMS, thaw
from wireloop.dataflow.containers import Address, Containers, State
from wireloop.dataflow.context import NodeContext
from wireloop.dataflow.copies import Growing
from wireloop.dataflow.holders import Home
from wireloop.dataflow.keys import LOST, Sections, gathered_key, key
from wireloop.dataflow.sharing import NUMBERS_USED, Root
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
        run, ledger, sections, frontier = self._run, self._ledger, self._sections, self._start.frontier
        run.step, run.firings = frontier["step"], frontier["firings"]
        run.terminated, run.winding_down = "terminated" in frontier, "winding_down" in frontier
        run.usage = frontier.get("usage", run.usage)
        if NUMBERS_USED in self._trees:
            marked = [name for name in self._trees if name.startswith("~same/")]
            ledger.sharing.begin_loading(self._trees[NUMBERS_USED], marked)
        if ledger.given is not None:
            ledger.given.rejoin(self._trees, sections)
        self._load_queue()
        self._load_ports()
        if "~loop" in sections:
            self._load_loops(frontier.get("closing"))
        self._load_graph_outs()
        if run.containers:
            self._load_containers()
        self._load_nodes()
        for (name,), tree in sections.get("~resource", ()):
            log = ledger.resource_logs[name] = thaw(tree, stored_key := key("~resource", name))
            ledger.copies.growing[stored_key] = Growing(log, has_pairs=False, count=len(log))
        if "metrics" in sections:
            run.metrics = ledger.metrics = self._own("metrics", self._trees["metrics"])
        for warning in self._trees.get("~warnings", ()):
            run.warn(*warning)
        ledger.sharing.end_loading()

    def _own(self, stored_key: str, tree: Any, grows: bool = False, has_pairs: bool = False) -> Any:
        """The value of a key that no holder points at."""
        copies, sharing = self._ledger.copies, self._ledger.sharing
        value = tree if type(tree) in ATOMS else thaw(tree, stored_key)
        if not (grows and type(value) is list):
            root = copies.whole[stored_key] = Root(stored_key, value)
            return value if value is tree else sharing.load(root, self._trees)
        roots = [
            Root(stored_key, item, at, tree[at]) for at, item in enumerate(value) if type(item) not in ATOMS
        ]
        for root in roots:
            value[root.position or 0] = sharing.load(root, self._trees)
        items = [*zip(value[::2], value[1::2], strict=True)] if has_pairs else value
        known = copies.growing[stored_key] = Growing(items, has_pairs, len(items))
        known.roots = roots
        return items

    def _load_queue(self) -> None:
        self._flow.discard_queue()
        for node_id in queue_of(self._start, self._sections):
            self._flow.enqueue(waiting_node(self._run, node_id))
        if "~queue" in self._sections:
            tickets = dict(self._sections["~queue"])
            self._ledger.tickets = {node: tickets[node.id,] for node in self._flow.queue}
            self._ledger.next_ticket = max(tickets.values()) + 1

    def _load_ports(self) -> None:
        given = self._flow.pending
        pending = self._flow.pending = {}
        for (node_id, port), held in self._sections.get("~in", ()):
            node, holder = waiting_node(self._run, node_id), key("~in", node_id, port)
            if port not in node.flat.inputs:
                raise _changed(self._run, f"a value for the port {port!r} of node {node.flat.place}")
            if type(held) is str and held == gathered_key(holder):
                if port not in node.gathers:
                    raise _changed(self._run, f"the LIST port {port!r} of node {node.flat.place}")
                self._ledger.holders.stored[holder] = held
                value = self._own(held, self._trees[held], grows=True, has_pairs=True)
            else:
                value = self._held(holder, held, node, port)
                if held == LOST:
                    value = given.get(node, {}).get(port, value)
                if port in node.gathers:
                    value = [(0, item) for item in (value if isinstance(value, list) else [value])]
            pending.setdefault(node, {})[port] = value

    def _held(self, holder: str, held: Any, node: PlannedNode, port: str) -> Any:
        holders = self._ledger.holders
        if type(held) is not str or held == LOST:
            value = holders.stored[holder] = thaw(held, holder) if type(held) is dict else held
            return Lost(Place(node, port)) if held == LOST else value
        if (home := holders.homes.get(held)) is None:
            home = Home(held, thaw(self._trees[held], held))
            self._ledger.sharing.load(home, self._trees)
        holders.load(holder, home)
        return home.value

    def _load_loops(self, closing_id: str | None) -> None:
        loops = self._run.plan.loops_by_id
        for (loop_id,), count in self._sections["~loop"]:
            count = self._run.step if count is None else count
            if loop_id in loops:
                state = self._flow.open(loops[loop_id])
                state.is_open, state.count = count >= 0, count if count >= 0 else -1 - count
            elif count >= 0:
                raise _changed(self._run, f"the loop {loop_id!r}")
        for loop, last in self._results("~last", loops).items():
            self._flow.loops[loop].last = last
        if closing_id is not None:
            self._ledger.closing = loop = loops[closing_id]
            self._flow.closing = loop, self._results("~closing", loops).get(loop, {})

    def _results(self, section: str, loops: Mapping[str, PlannedLoop]) -> dict[PlannedLoop, dict[str, Any]]:
        results: dict[PlannedLoop, dict[str, Any]] = {}
        for (loop_id, port), held in self._sections.get(section, ()):
            if (loop := loops.get(loop_id)) is not None:
                value = self._held(key(section, loop_id, port), held, loop.iter_out, port)
                results.setdefault(loop, {})[port] = value
                self._ledger.names.setdefault(key(section, loop_id), []).append(port)
        return results

    def _load_graph_outs(self) -> None:
        flow, outputs = self._flow, self._run.plan.outputs
        for path, tree in self._sections.get("outputs", ()):
            if (node := outputs.get(path[0])) is not None:
                value = self._own(key("outputs", *path), tree)
                flow.taken[node] = Lost(Place(node, "value")) if len(path) > 1 else value
        for section in ("~taken", "~latched"):
            for (node_id,), held in self._sections.get(section, ()):
                if (node := self._nodes.get(node_id)) is not None:
                    value = self._held(key(section, node_id), held, node, "value")
                    if section == "~taken":
                        flow.taken[node] = value
                    else:
                        flow.latched[node] = {"value": value}

    def _load_containers(self) -> None:
        ledger = self._ledger
        ledger.partition_keys = load_containers(self._run.containers, self._sections, self._of_state)
        for (state, partition_key), stored_key in ledger.partition_keys.items():
            value = state.partitions[partition_key].value  # An accumulator has made a list of its own.
            if stored_key in ledger.copies.growing:
                ledger.copies.growing[stored_key].items = value
                ledger.partitions.discard((state, partition_key))
            elif ledger.copies.keeps(stored_key, value):
                ledger.partitions.discard((state, partition_key))

    def _of_state(self, stored_key: str, tree: Any, state: State) -> Any:
        return self._own(stored_key, tree, state.only_grows)

    def _load_nodes(self) -> None:
        run, ledger = self._run, self._ledger
        for (node_id,), count in self._sections.get("~fired", ()):
            if node_id in self._nodes:
                ledger.fired[self._nodes[node_id]] = count
        for (node_id, name), tree in self._sections.get("ctx", ()):
            if (node := self._nodes.get(node_id)) is not None:
                stored_key = key("ctx", node_id, name)
                grows = name in node.cls.append_only and not ledger.sharing.is_marked(Root(stored_key, None))
                value = self._own(stored_key, tree, grows)
                vars(run.contexts.setdefault(node, NodeContext(run, node)))[name] = value
                ledger.names.setdefault(node, []).append(name)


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


def load_containers(
    containers: Containers, sections: Sections, decode: Callable[[str, Any, State], Any]
) -> dict[Address, str]:
    """Make the containers as stored, and return each partition's key."""
    partition_keys, stored_keys = dict(sections.get("~key", ())), {}
    for state in containers.states():
        for partition_key in list(state.partitions):
            state.drop(partition_key)
    for path, tree in sections.get("containers", ()):
        container_id, name = path[:2]
        if container_id in containers and name in containers[container_id]:
            state, stored_key = containers[container_id].states[name], key("containers", *path)
            partition_key = thaw(partition_keys.get(path), stored_key)
            state.open(partition_key).replace(decode(stored_key, tree, state))
            stored_keys[state, partition_key] = stored_key
    return stored_keys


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
    outputs = run.plan.outputs
    for (name, *lost), _ in sections.get("outputs", ()):
        if lost and (node := outputs.get(name)) and not (loops_are_open and node.flat.owner):
            places.append(Place(node, "value"))
    return places
