"""Reads a thread: `get_state`, history, and the chunks of the `checkpoints` stream."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.codec import ATOMS, thaw
from wireloop.checkpoint.errors import NONSENSE
from wireloop.checkpoint.layout import EXTRA, TASK
from wireloop.checkpoint.records import TaskState
from wireloop.graph.configs import (
    TASK_KEY,
    Config,
    checkpoint_config,
    namespace_of,
    rank_part,
    thread_of,
    without_task_ids,
)
from wireloop.graph.layout import ROOT, Values
from wireloop.graph.outputs import picked
from wireloop.graph.reducing import Write
from wireloop.graph.run import StepRun
from wireloop.graph.stored import SENDS, load_questions
from wireloop.graph.task import step_task_id, task_key, task_path, write_order
from wireloop.types import Interrupt, PregelTask, StateSnapshot

if TYPE_CHECKING:
    from wireloop.checkpoint.base import BaseCheckpointSaver
    from wireloop.checkpoint.view import Checkpoint
    from wireloop.graph.compiled import CompiledStateGraph
    from wireloop.graph.executor import NodeExecutor

_new = tuple.__new__
"""Makes a named tuple in half the time of its constructor."""


class Place:
    """One namespace of a thread, and the graph that writes to it, if that can be found."""

    __slots__ = ("graph", "ns", "root_keys", "saver", "thread_id")

    def __init__(
        self,
        saver: BaseCheckpointSaver,
        thread_id: str,
        ns: str,
        graph: CompiledStateGraph | None,
        root_keys: Collection[str] = (),
    ) -> None:
        self.saver, self.thread_id, self.ns, self.graph = saver, thread_id, ns, graph
        self.root_keys = root_keys
        """The keys that are shown of a graph that cannot be found."""

    def within(self, ns: str, graph: CompiledStateGraph | None) -> Place:
        if graph is not None and graph.checkpointer is True:
            ns = "|".join(without_task_ids(namespace_of(ns)))
        root_keys = self.graph.executor.layout.channels if self.graph and not self.ns else self.root_keys
        return Place(self.saver, self.thread_id, ns, graph, root_keys)


def place_named(where: Mapping[str, Any], root: CompiledStateGraph) -> Place:
    """The place that a config's `configurable` names."""
    saver = root.checkpointer
    if saver is None or saver is True or saver is False:
        handle = where.get(TASK_KEY)
        if (task := handle and handle()) and task.run.saver and saver is not False:
            outer = Place(task.run.saver, task.run.thread_id, "", None)  # A node asks about its subgraph.
            return outer.within("|".join(task.namespace), root)
        raise ValueError("No checkpointer set. Compile the graph with one, such as InMemorySaver().")
    thread_id = where.get("thread_id")
    if type(thread_id) is not str:
        thread_id = thread_of({"configurable": where})
    place = Place(saver, thread_id, "", root)
    if not (ns := where.get("checkpoint_ns")):
        return place
    found = next(root.get_subgraphs(namespace=node_path(ns), recurse=True), None)
    return place.within(ns, found and found[1])


def node_path(ns: str) -> str:
    """A namespace without its task ids and call numbers."""
    parts = namespace_of(ns)
    return "|".join(
        without_task_ids(parts[:1] + tuple(part for part in parts[1:] if not _is_call_number(part)))
    )


def _is_call_number(part: str) -> bool:
    return part.replace(".", "").isdigit()


def read_state(place: Place, checkpoint_id: str | None, subgraphs: bool) -> StateSnapshot:
    if checkpoint_id:
        checkpoint = place.saver.load(place.thread_id, place.ns, checkpoint_id)
    else:
        checkpoint = place.saver.reader.latest(place.thread_id, place.ns)
    if checkpoint is not None:
        return _snapshot(place, checkpoint, checkpoint_id is None, subgraphs)
    where = {"thread_id": place.thread_id}
    if place.ns:
        where["checkpoint_ns"] = place.ns
    return _new(StateSnapshot, ({}, (), {"configurable": where}, None, None, None, (), ()))


def read_history(place: Place, checkpoint_id: str | None, **narrowing: Any) -> Iterator[StateSnapshot]:
    if checkpoint_id is None:
        for checkpoint in place.saver.history(place.thread_id, place.ns, **narrowing):
            yield _snapshot(place, checkpoint, False, False)
    else:
        yield read_state(place, checkpoint_id, False)


def _snapshot(place: Place, checkpoint: Checkpoint, live: bool, subgraphs: bool) -> StateSnapshot:
    """A `live` one shows what the open step has done so far; another is the record of that step.

    All that can be changed in it is new, so `checkpoint` may be shared.
    """
    executor = None if place.graph is None else place.graph.executor
    own_id, parent_id, created_at = checkpoint.names()
    upcoming = checkpoint.next
    tasks: tuple[PregelTask, ...] = ()
    questions: tuple[Interrupt, ...] = ()
    trees = checkpoint.trees()
    values = _values(place, executor, trees)
    try:
        metadata = checkpoint.new_metadata()
        if upcoming:
            planned = _planned(executor, upcoming, len(trees[SENDS]) if SENDS in trees else 0)
            recorded = checkpoint.new_tasks() if checkpoint.is_eventful else {}
            written = _written(recorded) if recorded else {}
            for result in () if recorded else checkpoint.results():
                written[result[TASK]] = checkpoint.writes_of(result), result[EXTRA]
    except NONSENSE as error:
        checkpoint.log.blame(error)
    if upcoming:
        tasks = _tasks(place, executor, own_id, planned, written, recorded, live)
        if recorded:
            questions = tuple([asked for task in tasks for asked in task.interrupts])
        if len(planned) > 1:
            if live and written and executor is not None:
                values, planned = _so_far(executor, values, planned, written)
            upcoming = tuple([name for name, _ in planned])
    if subgraphs:
        tasks = tuple([_with_subgraph_state(place, task) for task in tasks])
    thread_id, ns, parents = place.thread_id, place.ns, metadata.get("parents")
    config = checkpoint_config(thread_id, ns, own_id, parents)
    parent_config = parent_id and checkpoint_config(thread_id, ns, parent_id, parents)
    shown = values.get(ROOT) if (executor.layout.root if executor else ROOT in values) else values
    return _new(
        StateSnapshot, (shown, upcoming, config, metadata, created_at, parent_config, tasks, questions)
    )


Planned = list[tuple[str, int | None]]
Written = dict[str, tuple[Sequence[Write], Any]]
"""The writes and the extra part of each finished task's result, by the task's key."""


def _planned(executor: NodeExecutor | None, names: Sequence[str], send_count: int) -> Planned:
    """Each task's node and Send index: Sends first, and then the others as `executor` declares them."""
    if len(names) == 1:
        return [(names[0], 0 if send_count else None)]
    planned: Planned = [(name, index if index < send_count else None) for index, name in enumerate(names)]
    if executor is not None and len(names) > send_count + 1:
        nodes = executor.nodes
        planned[send_count:] = sorted(
            planned[send_count:], key=lambda task: nodes[task[0]].declared if task[0] in nodes else 0
        )
    return planned


def _values(place: Place, executor: NodeExecutor | None, trees: Values) -> Values:
    if executor is None:
        return {key: thaw(trees[key], key) for key in place.root_keys if key in trees}
    values = {}
    for key, channel in executor.layout.channels.items():
        if key in trees:
            tree = trees[key]
            values[key] = tree if type(tree) in ATOMS else thaw(tree, key)
        elif channel.initial is not None:
            values[key] = channel.initial()
    return values


def _written(recorded: Mapping[str, TaskState]) -> Written:
    return {key: (state.result.writes, state.result.extra) for key, state in recorded.items() if state.result}


def _tasks(
    place: Place,
    executor: NodeExecutor | None,
    checkpoint_id: str,
    planned: Planned,
    written: Written,
    recorded: Mapping[str, TaskState],
    live: bool,
) -> tuple[PregelTask, ...]:
    nodes = executor.nodes if executor else {}
    tasks = []
    ranks: dict[str, int] = {}
    for name, index in planned:
        key, path = task_key(name, index), task_path(name, index)
        id = step_task_id(checkpoint_id, place.ns, path)
        error = child = result = None
        asked: tuple[Interrupt, ...] = ()
        if name in nodes and (subgraph := nodes[name].spec.subgraph) is not None:
            rank = ranks[name] = ranks.get(name, -1) + 1
            child = _child_config(place, name, id, rank if subgraph.checkpointer is True else 0)
        if key in written and type(written[key][1]) is not dict:  # Or its commands went to the parent graph.
            result = result_of(written[key][0])
            if SENDS in result:
                del result[SENDS]
            if executor is not None and executor.layout.root:
                result = result.get(ROOT)
        if key in recorded:
            state = recorded[key]
            error = state.error or state.earlier_error
            if state.asked:
                asked = load_questions(state.interrupts if live else state.asked)
        tasks.append(_new(PregelTask, (id, name, path, error, asked, child, result)))
    return tuple(tasks)


def _child_config(place: Place, name: str, id: str, rank: int) -> Config:
    """Names a task's subgraph. `rank` counts the tasks of a stateful one that come before in the step."""
    namespace = namespace_of(place.ns)
    ns = "|".join((*namespace, f"{name}:{id}"))
    if rank:
        own = "|".join(without_task_ids((*namespace, name, rank_part(rank))))
        if place.saver.load(place.thread_id, own) is not None:  # Tasks that took turns have none.
            ns += f"|{rank_part(rank)}"
    return {"configurable": {"thread_id": place.thread_id, "checkpoint_ns": ns}}


def _with_subgraph_state(place: Place, task: PregelTask) -> PregelTask:
    if not isinstance(task.state, dict) or place.graph is None:
        return task
    child = place.within(task.state["configurable"]["checkpoint_ns"], place.graph.nodes[task.name].subgraph)
    return task._replace(state=read_state(child, None, True))


def _so_far(
    executor: NodeExecutor, values: Values, planned: Planned, written: Written
) -> tuple[Values, Planned]:
    """The values with the finished tasks' writes, and the tasks that are left.

    If none is left or the writes conflict, the step is still open, and nothing of it shows.
    """
    results = {task: written[key][0] for task in planned if (key := task_key(*task)) in written}
    if not 0 < len(results) < len(planned):
        return values, planned
    run = StepRun(executor)
    run.values = values
    writes = [
        write for task in sorted(results, key=lambda task: write_order(*task)) for write in results[task]
    ]
    after = run.previewed([write for write in writes if write[0] in executor.layout.channels])
    return (values, planned) if after is None else (after, [task for task in planned if task not in results])


def checkpoint_chunk(run: StepRun, keys: str | Collection[str] | None) -> dict[str, Any]:
    """The checkpoint that `run` has just reached. Its tasks' results show only `keys`, if there are any."""
    journal, writer, executor = run.journal, run.writer, run.executor
    assert journal is not None and run.thread_id is not None
    place = Place(run.saver, run.thread_id, writer.ns, None)
    planned = _planned(None, run.next_names(), len(run.sends))
    own_id = writer.checkpoint_id
    unstored = run.durability == "exit" and run.reentry is None  # It is part of no history yet.
    parent_id = None if unstored else writer.parent_id
    tasks = _tasks(place, executor, own_id, planned, _written(journal.recorded), journal.recorded, live=False)
    return {
        "config": checkpoint_config(place.thread_id, place.ns, own_id, journal.parents),
        "parent_config": parent_id
        and checkpoint_config(place.thread_id, place.ns, parent_id, journal.parents),
        "values": run.values.get(ROOT) if executor.layout.root else run.values.copy(),
        "metadata": {**journal.metadata, "source": journal.source, "step": run.step},
        "next": [name for name, _ in planned],
        "tasks": [_task_chunk(task, None if executor.layout.root else keys) for task in tasks],
    }


def _task_chunk(task: PregelTask, keys: str | Collection[str] | None) -> dict[str, Any]:
    if task.error:
        return {"id": task.id, "name": task.name, "error": task.error, "state": task.state}
    result = picked(task.result, keys) if task.result and keys is not None else task.result
    asked = tuple(map(interrupt_dict, task.interrupts))
    shown = {"result": result} if result else {}
    return {"id": task.id, "name": task.name, **shown, "interrupts": asked, "state": task.state}


def result_of(writes: Collection[Write]) -> dict[str, Any]:
    """A task's writes by key. Several to one key read `{"$writes": [...]}`."""
    if len(result := dict(writes)) == len(writes):
        return result
    grouped: dict[str, list[Any]] = {}
    for key, write in writes:
        grouped.setdefault(key, []).append(write)
    return {key: each[0] if len(each) == 1 else {"$writes": each} for key, each in grouped.items()}


def interrupt_dict(asked: Interrupt) -> dict[str, Any]:
    return {"value": asked.value, "id": asked.id, "response_schema": asked.response_schema}
