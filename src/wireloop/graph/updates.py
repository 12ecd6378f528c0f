"""`update_state`: commits a made-up step, in which nodes returned the values given."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Awaitable, Collection, Sequence
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.records import Result
from wireloop.constants import END, START
from wireloop.errors import InvalidUpdateError, NodeError
from wireloop.graph import stored
from wireloop.graph.configs import Config, checkpoint_config, checkpoint_metadata, namespace_of
from wireloop.graph.node import MissingNode, StepNode
from wireloop.graph.opening import attach, claim_thread, save_input, unstored
from wireloop.graph.run import StepRun
from wireloop.graph.snapshots import Place
from wireloop.graph.task import StepTask, write_order
from wireloop.kernel.suggest import did_you_mean
from wireloop.kernel.wording import quoted
from wireloop.types import StateUpdate

if TYPE_CHECKING:
    from wireloop.checkpoint.view import Checkpoint

COPY, INPUT = "__copy__", "__input__"

Tasks = Sequence[StepTask]


async def update_thread(run: StepRun, place: Place, supersteps: Sequence[Sequence[Any]]) -> Config:
    """Commit one step for each list of updates, and return the config of the last checkpoint."""
    saver, ns = place.saver, place.ns
    run.saver, run.thread_id = saver, place.thread_id
    if saver.blocking:
        await run.off_loop()
    if ns:
        run.namespace = namespace_of(ns)
    claim_thread(run, "" if ns else run.name)
    checkpoint_id = run.config["configurable"].get("checkpoint_id")
    try:
        for updates in supersteps:
            if (rest := _commit(run, _open(run, checkpoint_id), updates)) is not None:
                await rest
            checkpoint_id = run.writer.checkpoint_id
    finally:
        if saver.blocking:
            await run.off_loop()
        run.claim.close("paused" if ns or run.ready or run.sends else "done")
    assert run.journal is not None
    return checkpoint_config(place.thread_id, ns, checkpoint_id, run.journal.parents)


def _open(run: StepRun, checkpoint_id: str | None, *, fresh: bool = False) -> Checkpoint | None:
    if run.writer is not None:
        run.writer.close()
    writer = run.claim.writer(run.ns, checkpoint_id, None, fresh)
    parents = writer.start.metadata.get("parents", {}) if writer.start and writer.ns else {}
    start = attach(run, writer, checkpoint_metadata(run.config), parents)
    if start is not None and run.journal is not None:
        run.journal.caller = (start.frontier or {}).get("caller")
        stored.restore(run, start)
    return start


def _commit(run: StepRun, start: Checkpoint | None, given: Sequence[Any]) -> Awaitable[None] | None:
    """Commit one step, or return what to await for it."""
    updates = [*map(_as_update, given)]
    values, as_node, _ = updates[0]
    special = as_node in (COPY, INPUT) or (as_node == END and values is None)
    if special and len(updates) > 1:
        raise InvalidUpdateError(f"Cannot apply multiple updates beside one with as_node={as_node!r}.")
    if as_node == INPUT:
        save_input(run, values, start)
    elif as_node == COPY:
        _copy(run, start)
        if isinstance(values, list) and values:
            return _commit(run, _open(run, run.writer.checkpoint_id), values)
    elif special:
        finished = [task for task in _open_tasks(run, start) if task.finished]
        _save(run, start, _in_write_order(finished), used=None)
    else:
        return _stand_in(run, start, updates)
    return None


def _as_update(given: Any) -> StateUpdate:
    return given if type(given) is StateUpdate else StateUpdate(*given)


def _copy(run: StepRun, original: Checkpoint | None) -> None:
    """Save a copy of `original` as another child of its parent."""
    if original is None:
        raise InvalidUpdateError(f"Cannot copy a checkpoint of thread {run.thread_id!r}, which has none.")
    parent = _open(run, original.parent_id, fresh=original.parent_id is None)
    assert run.journal is not None
    run.journal.open_on(original)
    run.journal.use_parents(original.metadata.get("parents", {}))
    stored.restore(run, original)
    run.step += 1
    run.journal.commit(run, original.values, "fork", removed=parent.values if parent else ())


async def _stand_in(run: StepRun, start: Checkpoint | None, updates: list[StateUpdate]) -> None:
    open_tasks = _open_tasks(run, start)
    others = [*open_tasks]
    made = []
    for values, as_node, task_id in updates:
        name = _node_for(run, as_node, alone=len(updates) == 1)
        task = StepTask(run, run.executor.nodes[name], values, run.step + 1)
        if (replaced := _task_to_replace(others, name, task_id)) is not None:
            others.remove(replaced)
            task.index = replaced.index
        made.append(await task.conclude(values))
        if task.for_parent:
            raise InvalidUpdateError("update_state cannot take a Command for the parent graph.")
    if not others:
        _save(run, start, made, ())
        return
    # Where the update finishes a task of the open step, that step's other finished tasks commit with it.
    joined = len(others) < len(open_tasks)
    siblings = [task for task in others if joined and task.finished]
    left = [task for task in others if not (joined and task.finished)] if start and start.is_head else []
    _let_update_win(run, made, siblings)
    tasks = _in_write_order([*siblings, *made]) if siblings else made
    used = {task.invoker for task in siblings if task.index is None}
    withdrawn = _save(run, start, tasks, used, left)
    if withdrawn:
        _warn_of_withdrawal(run, made, left, withdrawn)


def _warn_of_withdrawal(run: StepRun, made: Tasks, left: Tasks, withdrawn: Tasks) -> None:
    # A router that sends again with edited arguments has withdrawn nothing that the caller wants.
    fewer = Counter(task.name for task in left) - Counter(run.next_names())
    lost = [task.name for task in withdrawn if task.finished or task.name in fewer]
    if names := [name for name in dict.fromkeys(lost) if name != START]:
        warnings.warn(
            f"update_state as {', '.join(repr(task.name) for task in made)} withdrew the pending "
            f"{quoted(names)}. To keep such tasks, continue with Command(update=...) instead.",
            stacklevel=1,
        )


def _open_tasks(run: StepRun, start: Checkpoint | None) -> list[StepTask]:
    """The tasks of the step after `start`, Sends first. At the head, the finished ones have their results."""
    tasks: list[StepTask] = []
    nodes, step = run.executor.nodes, run.step + 1
    if start is None:
        return tasks
    for send in run.sends:
        tasks.append(
            StepTask(run, nodes.get(send.node) or MissingNode(send.node), send.arg, step, len(tasks))
        )
    for node in run.ready:
        tasks.append(StepTask(run, node, None, step))
    for task in tasks if start.is_head and start.step_records else ():
        state = start.tasks.get(task.key)
        if state is not None and state.result is not None and task.name in nodes:
            if state.result.node != task.name and task.invoker.handler is not None:
                task.handles, task.invoker = NodeError(task.name, Exception()), task.invoker.handler
            stored.load_result(task, state.result)
            task.finished = task.recorded = not task.for_parent
    return tasks


def _node_for(run: StepRun, as_node: str | None, *, alone: bool) -> str:
    assert run.journal is not None
    nodes, ran = run.executor.nodes, run.journal.ran
    if as_node is None and not alone:
        raise InvalidUpdateError("as_node is required when applying multiple updates.")
    if as_node is None and len(ran) > 1:
        raise InvalidUpdateError(
            f"Ambiguous update, specify as_node: the last step ran {', '.join(ran):.300}."
        )
    name = as_node if as_node is not None else ran[0] if ran else run.executor.start.name
    if name not in nodes:
        raise InvalidUpdateError(f"Node {name} does not exist.{did_you_mean(name, nodes)}")
    return name


def _task_to_replace(tasks: list[StepTask], name: str, task_id: str | None) -> StepTask | None:
    """The first of the node's tasks that has not finished, or else its first."""
    found = None
    for task in tasks:
        if task.invoker.name == name and (task_id is None or task.id == task_id):
            if not task.finished:
                return task
            found = found or task
    return found


def _in_write_order(tasks: Tasks) -> list[StepTask]:
    return sorted(tasks, key=lambda task: write_order(task.key, task.index))


def _let_update_win(run: StepRun, made: list[StepTask], siblings: list[StepTask]) -> None:
    """The caller saw the siblings' writes in the state, so an edit of one of them is no conflict."""
    edited = {key for task in made for key, _ in task.writes} & run.executor.reducers.plain
    for task in siblings:
        task.writes = [write for write in task.writes if write[0] not in edited]


def _save(
    run: StepRun, start: Checkpoint | None, tasks: Tasks, used: Collection[StepNode] | None, left: Tasks = ()
) -> list[StepTask]:
    """Commit `tasks`, and return those of `left` that the new step does not plan again.

    Full barriers and released deferred nodes stay, but for those of the nodes in `used`; None means all.
    """
    journal, reducers = run.journal, run.executor.reducers
    assert journal is not None
    new_keys = unstored(run, start)
    joins, run.joins = run.joins, None
    run.halted = False
    changes = run.commit(tasks)
    if joins is not None:
        joins.use_up(used)
        joins.forget_missing(run.executor.nodes)
        run.joins, run.ready = (
            joins,
            joins.advance(run.ready, [task.invoker for task in tasks], run.executor.nodes),
        )
    if reducers.model is not None:
        reducers.validate(run, changes)
    if new_keys:
        changes = new_keys | changes
    results = _results(tasks)
    if not (start and start.is_head and (left or start.step_records)):
        journal.commit(run, changes, "update", results, reducers.transient, hold=True)
        return []
    again = {id(task): task for task in left if _is_planned(run, task)}
    kept = [stored.dump_result(task, task.key) for task in again.values() if task.finished]
    journal.kept = [result[0] for result in kept]
    with run.writer.batch():
        for task, result in zip(tasks, results, strict=True):
            if not task.recorded and result[0] in start.tasks:  # It takes the place of that task's record.
                run.writer.record(result)
        journal.commit(run, changes, "update", results, reducers.transient)
        for result in kept:
            run.writer.record(result)
    return [task for task in left if id(task) not in again]


def _results(tasks: Tasks) -> list[Result]:
    results: dict[str, Result] = {}
    for task in tasks:
        if (key := task.key) in results:
            key = f"{key}:{len(results)}"
        results[key] = stored.dump_result(task, key)
    return [*results.values()]


def _is_planned(run: StepRun, task: StepTask) -> bool:
    name = task.handles.node if task.handles else task.name
    if task.index is None:
        return any(node.name == name for node in run.ready)
    if task.index >= len(run.sends) or run.sends[task.index].node != name:
        return False
    try:
        return bool(run.sends[task.index].arg == task.input)
    except ValueError:  # Arrays have no one truth value; running the task again is the safe side.
        return False
