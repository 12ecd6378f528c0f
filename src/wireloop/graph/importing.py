"""Bringing threads from a LangGraph saver. It is not in `checkpoint` because it spells our frontier."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from wireloop.checkpoint.base import BaseCheckpointSaver
from wireloop.checkpoint.codec import freeze
from wireloop.checkpoint.copying import copy_thread
from wireloop.checkpoint.errors import UnknownThreadError, UnstorableValueError
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.checkpoint.records import INPUT, Question, TaskResult
from wireloop.constants import START
from wireloop.errors import JournalError
from wireloop.graph import stored
from wireloop.graph.langgraph_format import JOIN, CannotImport, ForeignCheckpoint, Pending, TaskName
from wireloop.graph.layout import ROOT
from wireloop.graph.task import step_task_id, task_key, task_path
from wireloop.kernel.task import digest

if TYPE_CHECKING:
    from wireloop.checkpoint.writer import Writer

_FAILURES_SHOWN = 10


class Imported(NamedTuple):
    copied: list[str]
    already_there: list[str]
    """The ids that the target had, and that were left as they are."""


def import_threads(
    source: Any, target: BaseCheckpointSaver, thread_ids: Iterable[object] | None = None
) -> Imported:
    """Copy threads from a LangGraph saver, or from one of ours, so that a waiting run resumes in `target`.

    Each thread is copied whole or not at all, and the source is only read. Checkpoints and interrupts get new
    ids. If some threads cannot be copied the others still are, and then a `JournalError` names them.
    """
    is_ours = isinstance(source, BaseCheckpointSaver)
    if isinstance(thread_ids, str):
        thread_ids = [thread_ids]
    if is_ours:
        ids = thread_ids if thread_ids is not None else [info.thread_id for info in source.threads()][::-1]
        threads: dict[str, _Outline] = {str(thread): _Outline() for thread in ids}
    else:
        threads = _outlines(source, thread_ids)
    done, failures = Imported([], []), []
    for thread, outline in threads.items():
        if target.namespaces(thread):
            done.already_there.append(thread)
            continue
        try:
            copy_thread(
                source if is_ours else _Conversion(source, thread, outline).run(), thread, target, thread
            )
            done.copied.append(thread)
        except (CannotImport, UnstorableValueError) as error:
            failures.append(f"  {thread!r}: {error}")
    if failures:
        summary = f"{len(done.copied)} threads were copied, and {len(failures)} could not be:"
        raise JournalError("\n".join([summary, *failures[:_FAILURES_SHOWN]]))
    return done


async def aimport_threads(
    source: Any, target: BaseCheckpointSaver, thread_ids: Iterable[object] | None = None
) -> Imported:
    """`import_threads` for LangGraph's async savers, which serve sync calls only from another thread."""
    import asyncio

    return await asyncio.to_thread(import_threads, source, target, thread_ids)


class _Outline:
    """What a first pass keeps of a thread. Its checkpoints would not fit in memory all at once."""

    def __init__(self) -> None:
        self.configs: list[dict[str, Any]] = []
        self.joins: set[str] = set()


def _outlines(source: Any, thread_ids: Iterable[object] | None) -> dict[str, _Outline]:
    outlines: dict[str, _Outline] = defaultdict(_Outline)
    for thread in [None] if thread_ids is None else thread_ids:
        for found in source.list(None if thread is None else {"configurable": {"thread_id": str(thread)}}):
            outline = outlines[str(found.config["configurable"]["thread_id"])]
            outline.configs.append(found.config)
            outline.joins.update(
                name for name in found.checkpoint["channel_versions"] if name.startswith(JOIN)
            )
        if thread is not None and str(thread) not in outlines:
            raise UnknownThreadError(f"The source has no thread {thread!r}.")
    return outlines


class _Open(NamedTuple):
    """A namespace's last checkpoint, whose tasks wait to be written until its subgraphs have their ids."""

    writer: Writer
    checkpoint: ForeignCheckpoint
    keys: set[str]


class _Conversion:
    """Rewrites one thread, oldest checkpoint first, into a saver in memory."""

    def __init__(self, source: Any, thread: str, outline: _Outline) -> None:
        self._source, self._outline = source, outline
        self._saver = InMemorySaver()
        self._claim = self._saver.claim(thread, kind="stategraph")
        self._open: dict[str, _Open] = {}
        # LangGraph's names and ids, and ours for them.
        self._namespaces = {"": ""}
        self._checkpoints: dict[str, str] = {}
        self._interrupts: dict[str, str] = {}
        self._called: dict[str, dict[str, str]] = defaultdict(dict)
        """For each namespace, the ids and nodes of the tasks that ran a subgraph."""
        for config in outline.configs:
            *outer, last = config["configurable"].get("checkpoint_ns", "").split("|")
            if ":" in last:
                node, _, task = last.partition(":")
                self._called["|".join(outer)][task] = node

    def run(self) -> InMemorySaver:
        status = "failed"
        try:
            for config in sorted(self._outline.configs, key=lambda one: one["configurable"]["checkpoint_id"]):
                self._add(ForeignCheckpoint(self._source.get_tuple(config)))
            root = self._open[""].checkpoint
            self._end_steps("", final=True)
            has_failed = any(task.error and not task.finished for task in root.pending.values())
            status = "failed" if has_failed else "interrupted" if root.tasks else "done"
        finally:
            self._claim.close(status, check=False)
        return self._saver

    def _add(self, checkpoint: ForeignCheckpoint) -> None:
        previous = self._open.get(checkpoint.ns)
        results = self._end_steps(checkpoint.ns)
        parent = self._checkpoints.get(checkpoint.parent_id or "")
        if previous and parent and previous.checkpoint.id == checkpoint.parent_id:
            writer, keys = previous.writer, previous.keys
        else:
            writer = self._writer(checkpoint, parent)
            keys, results = set(writer.start.trees() if writer.start else ()), []
        values = checkpoint.values | _private_values(checkpoint)
        parents = checkpoint.metadata.get("parents", {})
        known = {ns: id for ns, id in parents.items() if ns in self._namespaces and id in self._checkpoints}
        own_parents = {self._namespaces[ns]: self._checkpoints[id] for ns, id in known.items()}
        self._claim.now = lambda: round(datetime.fromisoformat(checkpoint.time).timestamp() * 1e6)
        writer.commit(
            values,
            step=checkpoint.step,
            source=checkpoint.source,
            results=results if checkpoint.source == "loop" else (),
            removed=keys - values.keys(),
            next=[node for node, _ in checkpoint.tasks],
            barriers=checkpoint.barriers,
            frontier=freeze(self._frontier(checkpoint)),
            metadata=checkpoint.metadata | {"parents": own_parents},
        )
        self._checkpoints[checkpoint.id] = str(writer.checkpoint_id)
        self._open[checkpoint.ns] = _Open(writer, checkpoint, set(values))
        self._name_subgraphs(checkpoint, writer)

    def _writer(self, checkpoint: ForeignCheckpoint, parent: str | None) -> Writer:
        outer, _, last = checkpoint.ns.rpartition("|")
        if checkpoint.ns not in self._namespaces:
            # A task's later calls add a number to its namespace; a stateful subgraph's has no task ids.
            prefix = self._namespaces.get(outer, outer)
            self._namespaces[checkpoint.ns] = f"{prefix}|{last}" if prefix else last
        caller = self._open.get(outer.rpartition("|")[0] if last.isdigit() else outer)
        enclosing = caller.writer if caller and ":" in checkpoint.ns else None
        return self._claim.writer(self._namespaces[checkpoint.ns], parent, enclosing, fresh=parent is None)

    def _frontier(self, checkpoint: ForeignCheckpoint) -> dict[str, Any]:
        frontier: dict[str, Any] = {"ran": checkpoint.ran_last()}
        if checkpoint.ns and ":" not in checkpoint.ns:
            frontier["caller"] = checkpoint.ns.rpartition("|")[2]
        return frontier | {
            key: part for key, part in (("held", checkpoint.held), ("due", checkpoint.due)) if part
        }

    def _task_names(self, checkpoint: ForeignCheckpoint, ids: Iterable[str]) -> dict[str, TaskName]:
        return checkpoint.name_tasks(list(ids), self._outline.joins)

    def _name_subgraphs(self, checkpoint: ForeignCheckpoint, writer: Writer) -> None:
        called = self._called[checkpoint.ns]
        if not called:
            return
        names = self._task_names(checkpoint, checkpoint.pending) | self._task_names(checkpoint, called)
        for task, name in names.items():
            if called.get(task) == name[0]:
                theirs = "|".join(filter(None, [checkpoint.ns, f"{name[0]}:{task}"]))
                self._namespaces[theirs] = "|".join(_task_namespace(writer, name))

    def _end_steps(self, ns: str, final: bool = False) -> list[TaskResult]:
        """Write an open step's tasks, after those of the subgraphs whose questions they relay."""
        inner = [name for name in self._open if name != ns and (not ns or name.startswith(f"{ns}|"))]
        for name in sorted(inner, key=len, reverse=True):
            self._write_tasks(self._open.pop(name), final)
        return self._write_tasks(self._open.pop(ns), final) if ns in self._open else []

    def _write_tasks(self, step: _Open, final: bool) -> list[TaskResult]:
        writer, checkpoint, _ = step
        names = self._task_names(checkpoint, checkpoint.pending)
        if final and checkpoint.tasks and len(names) < len(checkpoint.pending):
            raise CannotImport(
                "its open step has results that cannot be matched to nodes, such as those of @task calls. "
                "Let that step finish on LangGraph first"
            )
        results = {}
        for task, name in names.items():
            self._write_unfinished(writer, name, checkpoint.pending[task])
            if checkpoint.pending[task].finished:
                results[name] = _result(name, checkpoint.pending[task])
                writer.record(results[name])
        if final and (waiting := [name[0] for name in checkpoint.tasks if name not in results]):
            pending = [task for task in checkpoint.pending.values() if not task.finished]
            failed, asked = any(task.error for task in pending), any(task.interrupts for task in pending)
            writer.stop("failed" if failed else "node_interrupt" if asked else "before", waiting)
        return [
            results[name]
            for name in sorted(results, key=lambda name: (name[1] is not None, name[1], name[0]))
        ]

    def _write_unfinished(self, writer: Writer, name: TaskName, task: Pending) -> None:
        key, namespace = task_key(*name), _task_namespace(writer, name)
        if task.answers and not task.finished:
            # LangGraph does not keep the earlier questions; answers are then matched by position.
            answers = {
                digest(namespace, position): [None, answer] for position, answer in enumerate(task.answers)
            }
            writer.record_answers(key, name[0], answers)
        own_id = digest(namespace, len(task.answers))
        questions = [
            Question(
                self._interrupts.setdefault(asked.id, own_id),
                asked.value,
                getattr(asked, "response_schema", None),
            )
            for asked in task.interrupts
        ]
        if questions:
            writer.record_interrupts(key, name[0], questions)
        if task.error:
            writer.record_error(key, name[0], task.error)


def _task_namespace(writer: Writer, name: TaskName) -> tuple[str, ...]:
    namespace = tuple(writer.ns.split("|")) if writer.ns else ()
    return (*namespace, f"{name[0]}:{step_task_id(writer.checkpoint_id, writer.ns, task_path(*name))}")


def _private_values(checkpoint: ForeignCheckpoint) -> dict[str, Any]:
    private: dict[str, Any] = {}
    if checkpoint.sends:
        private[stored.SENDS] = stored.dump_sends(checkpoint.sends, frozenset())
    if START in checkpoint.ready:
        given = checkpoint.input
        is_update = isinstance(given, dict) and ROOT not in checkpoint.values
        fields = given if is_update else vars(given) if hasattr(given, "__dict__") else {ROOT: given}
        private |= {INPUT + str(key): value for key, value in fields.items()}
    return private


def _result(name: TaskName, task: Pending) -> TaskResult:
    sends = [(stored.SENDS, stored.dump_sends(task.sends, frozenset()))] if task.sends else []
    return TaskResult(task_key(*name), name[0], task.writes + sends, task.targets)
