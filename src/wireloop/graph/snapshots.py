"""Reads a thread: `get_state`, history, and the chunks of the `checkpoints` stream."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from wireloop.checkpoint.records import TaskResult, TaskState
from wireloop.graph import stored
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
from wireloop.graph.task import task_key, task_path, write_order
from wireloop.kernel.task import task_id
from wireloop.types import Interrupt, PregelTask, StateSnapshot

if TYPE_CHECKING:
    from wireloop.checkpoint.base import BaseCheckpointSaver
    from wireloop.checkpoint.view import Checkpoint
    from wireloop.graph.compiled import CompiledStateGraph
    from wireloop.graph.executor import NodeExecutor


class Place(NamedTuple):
    """One namespace of a thread, and the graph that writes to it, if that can be found."""

    saver: BaseCheckpointSaver
    thread_id: str
    ns: str
    graph: CompiledStateGraph | None
    root_keys: Collection[str] = ()
    """The keys that are shown of a graph that cannot be found."""

    @classmethod
    def named_by(cls, config: Config, root: CompiledStateGraph) -> Place:
        if root.checkpointer is None or isinstance(root.checkpointer, bool):
            handle = config["configurable"].get(TASK_KEY)
            if (task := handle and handle()) and task.run.saver and root.checkpointer is not False:
                outer = cls(task.run.saver, task.run.thread_id, "", None)  # A node asks about its subgraph.
                return outer.within("|".join(task.namespace), root)
            raise ValueError("No checkpointer set. Compile the graph with one, such as InMemorySaver().")
        place = cls(root.checkpointer, thread_of(config), "", root, root.executor.layout.channels)
        ns = config["configurable"].get("checkpoint_ns")
        if not ns:
            return place
        found = next(root.get_subgraphs(namespace=node_path(ns), recurse=True), None)
        return place.within(ns, found and found[1])

    def within(self, ns: str, graph: CompiledStateGraph | None) -> Place:
        if graph is not None and graph.checkpointer is True:
            ns = "|".join(without_task_ids(namespace_of(ns)))
        return self._replace(ns=ns, graph=graph)


def node_path(ns: str) -> str:
    """A namespace without its task ids and call numbers."""
    parts = namespace_of(ns)
    return "|".join(
        without_task_ids(parts[:1] + tuple(part for part in parts[1:] if not _is_call_number(part)))
    )


def _is_call_number(part: str) -> bool:
    return part.replace(".", "").isdigit()


def read_state(place: Place, checkpoint_id: str | None, *, subgraphs: bool) -> StateSnapshot:
    checkpoint = place.saver.load(place.thread_id, place.ns, checkpoint_id)
    if checkpoint is not None:
        return snapshot(place, checkpoint, live=checkpoint_id is None, subgraphs=subgraphs)
    where = {"thread_id": place.thread_id, "checkpoint_ns": place.ns, "checkpoint_id": checkpoint_id}
    config = {"configurable": {key: value for key, value in where.items() if value}}
    return StateSnapshot({}, (), config, None, None, None, (), ())


def read_history(place: Place, checkpoint_id: str | None, **narrowing: Any) -> Iterator[StateSnapshot]:
    if checkpoint_id is None:
        checkpoints: Any = place.saver.history(place.thread_id, place.ns, **narrowing)
    else:
        checkpoints = filter(None, [place.saver.load(place.thread_id, place.ns, checkpoint_id)])
    for checkpoint in checkpoints:
        yield snapshot(place, checkpoint, live=False, subgraphs=False)


def snapshot(place: Place, checkpoint: Checkpoint, *, live: bool, subgraphs: bool) -> StateSnapshot:
    """A `live` one shows what the open step has done so far; another is the record of that step."""
    executor = None if place.graph is None else place.graph.executor
    values = _values(place, checkpoint.values)
    tasks: list[PregelTask] = []
    upcoming: list[str] = []
    if checkpoint.next:
        planned = _planned(executor, checkpoint.next, len(checkpoint.values.get(stored.SENDS, ())))
        tasks = _tasks(place, executor, checkpoint.id, planned, checkpoint.tasks, live)
        if subgraphs:
            tasks = [_with_subgraph_state(place, task) for task in tasks]
        if live and executor is not None and len(planned) > 1:
            values, planned = _so_far(executor, values, planned, checkpoint.tasks)
        upcoming = [name for name, _ in planned]
    metadata, parent_id = checkpoint.metadata, checkpoint.parent_id
    parents = metadata.get("parents")
    return StateSnapshot(
        values.get(ROOT) if (executor.layout.root if executor else ROOT in values) else values,
        tuple(upcoming),
        checkpoint_config(place.thread_id, place.ns, checkpoint.id, parents),
        metadata,
        checkpoint.created_at,
        checkpoint_config(place.thread_id, place.ns, parent_id, parents) if parent_id else None,
        tuple(tasks),
        tuple([asked for task in tasks for asked in task.interrupts]) if tasks else (),
    )


Planned = list[tuple[str, int | None]]


def _planned(executor: NodeExecutor | None, names: Sequence[str], send_count: int) -> Planned:
    """Each task's node and Send index: Sends first, and then the others as `executor` declares them."""
    planned: Planned = [(name, index if index < send_count else None) for index, name in enumerate(names)]
    if executor is not None and len(names) > send_count + 1:
        nodes = executor.nodes
        planned[send_count:] = sorted(
            planned[send_count:], key=lambda task: nodes[task[0]].declared if task[0] in nodes else 0
        )
    return planned


def _values(place: Place, saved: Values) -> Values:
    if place.graph is None:
        return {key: saved[key] for key in place.root_keys if key in saved}
    layout = place.graph.executor.layout
    return layout.ordered(layout.initial() | saved)


def _tasks(
    place: Place,
    executor: NodeExecutor | None,
    checkpoint_id: str,
    planned: Planned,
    recorded: Mapping[str, TaskState],
    live: bool,
) -> list[PregelTask]:
    namespace = namespace_of(place.ns)
    nodes = executor.nodes if executor else {}
    tasks = []
    ranks: defaultdict[str, Iterator[int]] = defaultdict(count)
    for name, index in planned:
        path = task_path(name, index)
        id = task_id(checkpoint_id, namespace, path)
        child = None
        if name in nodes and (subgraph := nodes[name].spec.subgraph) is not None:
            ns = "|".join((*namespace, f"{name}:{id}"))
            if subgraph.checkpointer is True and (rank := next(ranks[name])):
                own = "|".join(without_task_ids((*namespace, name, rank_part(rank))))
                if place.saver.load(place.thread_id, own) is not None:  # Tasks that took turns have none.
                    ns += f"|{rank_part(rank)}"
            child = {"configurable": {"thread_id": place.thread_id, "checkpoint_ns": ns}}
        state = recorded.get(task_key(name, index))
        if state is None:
            tasks.append(PregelTask(id, name, path, None, (), child))
        else:
            asked = stored.load_questions(state.interrupts if live else state.asked) if state.asked else ()
            result = state.result and _shown_result(executor, state.result)
            tasks.append(PregelTask(id, name, path, state.error or state.earlier_error, asked, child, result))
    return tasks


def _shown_result(executor: NodeExecutor | None, result: TaskResult) -> Any:
    if isinstance(result.extra, dict):  # Its commands went to the parent graph.
        return None
    shown = result_of(result.writes)
    shown.pop(stored.SENDS, None)
    return shown.get(ROOT) if executor is not None and executor.layout.root else shown


def _with_subgraph_state(place: Place, task: PregelTask) -> PregelTask:
    if not isinstance(task.state, dict) or place.graph is None:
        return task
    child = place.within(task.state["configurable"]["checkpoint_ns"], place.graph.nodes[task.name].subgraph)
    return task._replace(state=read_state(child, None, subgraphs=True))


def _so_far(
    executor: NodeExecutor, values: Values, planned: Planned, recorded: Mapping[str, TaskState]
) -> tuple[Values, Planned]:
    """The values with the finished tasks' writes, and the tasks that are left.

    If none is left or the writes conflict, the step is still open, and nothing of it shows.
    """
    states = {task: recorded.get(task_key(*task)) for task in planned}
    results = {task: state.result for task, state in states.items() if state and state.result}
    if not 0 < len(results) < len(planned):
        return values, planned
    run = StepRun(executor)
    run.values = values
    writes = [
        write
        for task in sorted(results, key=lambda task: write_order(*task))
        for write in results[task].writes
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
    tasks = _tasks(place, executor, own_id, planned, journal.recorded, live=False)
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
