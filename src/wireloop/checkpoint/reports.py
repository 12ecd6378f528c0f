"""What happened in a thread and what it waits for, read without the user's code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from wireloop.checkpoint.base import BaseCheckpointSaver
from wireloop.checkpoint.display import Seen, view
from wireloop.checkpoint.layout import CHANGES
from wireloop.checkpoint.records import PRIVATE, TaskState, public
from wireloop.checkpoint.storage import LogInfo
from wireloop.checkpoint.view import Checkpoint

_FINISHED = "done"


def timeline(
    saver: BaseCheckpointSaver,
    thread_id: object,
    *,
    ns: str = "",
    step: int | None = None,
    limit: int | None = None,
) -> dict[str, Any]:
    """A thread as data fit for JSON: the checkpoints of the head's branch, oldest first, and the state.

    It ends at `step`, or at the head, and has at most the last `limit` checkpoints. The tasks of a checkpoint
    are those that ran from it; `trace` and `changed` tell how it was reached.
    """
    thread = str(thread_id)
    found = None if step is None else saver.reader.find_step(thread, ns, step)
    log = found.log if found else saver.reader.existing_log(thread, ns)
    with log.checked:
        numbers = log.branch(found.number if found else None)
        end = Checkpoint(log, next(numbers), live=step is None, plain=True).fetch()
        steps = [_step(end)]
        later = end.number
        seen: Seen = {}
        for number in islice(numbers, None if limit is None else max(limit - 1, 0)):
            earlier = Checkpoint(log, number, False, True, later)
            earlier.decode = lambda tree, _: view(tree, seen)
            steps.append(_step(earlier))
            later = number
    info = saver.thread(thread)
    return {
        **(info._asdict() if info else {"thread_id": thread}),
        "ns": ns,
        "namespaces": [ns for ns in saver.namespaces(thread) if not ns.startswith(PRIVATE)],
        "steps": steps[::-1],
        "step": end.step,
        "next": _waiting(end),
        "barriers": end.stop.barriers or end.barriers if end.stop else end.barriers,
        "interrupts": [
            {"id": question.id, "value": question.value, "node": task.node, "ns": ns}
            for task in end.tasks.values()
            for question in task.interrupts
        ],
        "metadata": end.metadata,
        "state": public(end.values),
    }


def _step(checkpoint: Checkpoint) -> dict[str, Any]:
    own_id, parent_id, created_at = checkpoint.names()
    changed = []
    for key in checkpoint.record[CHANGES]:
        if key[:1] != PRIVATE:
            changed.append(key)
    return {
        "checkpoint_id": own_id,
        "parent_id": parent_id,
        "step": checkpoint.step,
        "source": checkpoint.source,
        "created_at": created_at,
        "changed": changed,
        "trace": [*checkpoint.trace],
        "next": [*checkpoint.next],
        "barriers": checkpoint.barriers,
        "tasks": _tasks(checkpoint),
        "stop": checkpoint.stop and {**checkpoint.stop._asdict(), "nodes": list(checkpoint.stop.nodes)},
    }


def _tasks(checkpoint: Checkpoint) -> list[dict[str, Any]]:
    if checkpoint.is_eventful:
        return [_eventful(task) for task in checkpoint.tasks.values()]
    tasks = {}
    for result in checkpoint.results():
        task, node, writes, _, duration, attempts = result
        tasks[task] = _finished(
            task, node, checkpoint.writes_of(result) if writes else (), duration, attempts
        )
    return [*tasks.values()]


def _finished(
    task: str, node: str, writes: Sequence[tuple[str, Any]], duration: float, attempts: int
) -> dict[str, Any]:
    shown = []
    for key, value in writes:
        if key[:1] != PRIVATE:
            shown.append([key, value])
    return {
        "task": task,
        "node": node,
        "status": "done",
        "duration": duration,
        "attempts": attempts,
        "error": None,
        "interrupts": [],
        "answers": {},
        "writes": shown,
    }


def _eventful(task: TaskState) -> dict[str, Any]:
    writes = task.result.writes if task.result else ()
    halted = "failed" if task.error else "interrupted" if task.interrupts else "unfinished"
    return _finished(task.task, task.node, writes, task.duration, task.attempts) | {
        "status": "done" if task.result else halted,
        "error": task.error or task.earlier_error,
        "interrupts": [{"id": question.id, "value": question.value} for question in task.asked],
        "answers": task.answers,
    }


def _waiting(checkpoint: Checkpoint) -> list[str]:
    return list(dict.fromkeys(checkpoint.stop.nodes if checkpoint.stop else checkpoint.next))


def waiting_nodes(saver: BaseCheckpointSaver, graph: str | None = None) -> Iterator[tuple[str, list[str]]]:
    """Each thread that has work left, with the nodes that it needs; only those of `graph`, if named.

    A node of a nested graph is named `outer|inner`.
    """
    for row in saver.storage.threads():
        if (row.status == _FINISHED and not row.owner) or (graph and row.graph not in (graph, "")):
            continue
        if nodes := list(dict.fromkeys(_needed(saver, row.name, saver.storage.logs(row.name), "", ""))):
            yield row.name, nodes


def _needed(
    saver: BaseCheckpointSaver, thread: str, logs: list[LogInfo], ns: str, path: str
) -> Iterator[str]:
    head = saver.load(thread, ns, plain=True)
    if head is None:
        return
    nodes = [node for node in (*_waiting(head), *head.next) if node != "__start__"]
    yield from (path + node for node in nodes)
    for log in logs:
        node = log.ns.removeprefix(ns).lstrip("|").partition(":")[0]
        is_stateful = log.anchor is None and log.ns == path + node
        if node in nodes and (is_stateful or log.anchor == (ns, head.number)):
            yield from _needed(saver, thread, logs, log.ns, f"{path}{node}|")
