"""A run's link to the journal: a checkpoint for each step, with the records that `recording` adds."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.codec import freeze
from wireloop.checkpoint.records import BARRIER, PRIVATE, Result
from wireloop.errors import BadInputError, GraphInterrupt, ParentCommand
from wireloop.graph import stored
from wireloop.graph.arrivals import StoredArrivals
from wireloop.graph.layout import Values
from wireloop.graph.recording import StepRecorder
from wireloop.graph.reducing import Changes, Write
from wireloop.graph.task import StepTask, task_key

if TYPE_CHECKING:
    from wireloop.checkpoint.view import Checkpoint
    from wireloop.checkpoint.writer import Writer
    from wireloop.graph.node import StepNode, Targets
    from wireloop.graph.run import StepRun

_TEXT = frozenset({str})


class StepJournal(StepRecorder):
    __slots__ = (
        *("_arrivals", "_is_simple", "_metadata", "_new_metadata", "_opened_on", "_private", "_ran"),
        *("caller", "finished_children", "kept", "own_metadata", "parents", "source", "takes_calls"),
    )

    def __init__(
        self,
        run: StepRun,
        writer: Writer | None,
        metadata: Mapping[str, Any] = {},
        parents: Mapping[str, str] = {},
        commits: bool = True,
    ) -> None:
        run.end_if_abandoned()
        StepRecorder.__init__(self, writer, commits)
        self.source = "loop"
        self.own_metadata = metadata
        """The caller's entries in each new checkpoint's metadata."""
        self.parents = parents
        # The parts of the frontier that are not the run's; see `stored`.
        self._ran: Sequence[str] | None = ()
        self.caller: str | None = None
        self.kept: Sequence[str] = ()
        self.finished_children: list[Writer] = []
        self._opened_on: Checkpoint | None = None
        self._metadata: Mapping[str, Any] | None = None
        self._new_metadata: Mapping[str, Any] | None = {**metadata, "parents": parents}
        self._private: Collection[str] = ()
        """The private keys that the open checkpoint has, and the next will not."""
        self._arrivals: StoredArrivals | None = None if run.joins is None else StoredArrivals({})
        reducers = run.executor.reducers
        self._is_simple = not (
            run.executor.has_handlers or reducers.model or reducers.untracked or reducers.transient
        )
        """The graph has nothing that makes a step's checkpoint more than its results and their changes."""
        self.takes_calls = self._is_simple and run.saver is not None and not run.saver.blocking
        """Siblings may go through `record_call`. With a database, its time dwarfs what that saves."""
        run.journal, run.writer = self, writer
        run.use_recorder(self)

    def open_on(self, checkpoint: Checkpoint) -> None:
        self.source, self._opened_on = checkpoint.source, checkpoint
        frontier = checkpoint.frontier
        if frontier and "ran" not in frontier:
            raise BadInputError(
                f"Thread {checkpoint.thread_id!r} is not a state graph's. Use another thread_id."
            )
        # The trace may take a read. A step of Sends needs it when it ends, perhaps on the event loop.
        is_needed = stored.SENDS in checkpoint.values
        self._ran = frontier["ran"] if frontier else checkpoint.trace if is_needed else None
        self._private = self._passing_keys(checkpoint.values)
        if self._arrivals is not None:
            self._arrivals = StoredArrivals(checkpoint.values)

    def _passing_keys(self, values: Values) -> list[str]:
        keys = []
        for key in values:
            if key[:1] == PRIVATE and (self._arrivals is None or not key.startswith(BARRIER)):
                keys.append(key)
        return keys

    def inherit_metadata(self, start: Checkpoint) -> None:
        """Store none, if that of `start` is the same. Only texts are compared, since `1 == True`."""
        if self._new_metadata == start.stored.metadata and _TEXT.issuperset(
            map(type, self.own_metadata.values())
        ):
            self._new_metadata = None

    def use_parents(self, parents: Mapping[str, str]) -> None:
        """Set which checkpoints of the enclosing graphs the new ones name."""
        self.parents, self._new_metadata = parents, {**self.own_metadata, "parents": parents}

    @property
    def ran(self) -> Sequence[str]:
        if self._ran is None:
            self._ran = self._opened_on.trace if self._opened_on else ()
        return self._ran

    @property
    def metadata(self) -> Mapping[str, Any]:
        """Of the open checkpoint."""
        return self._metadata or (self._opened_on.metadata if self._opened_on else {})

    def commit_lone(
        self,
        run: StepRun,
        node: StepNode,
        writes: Collection[Write],
        changes: Values,
        goto: Targets,
        seconds: float,
    ) -> None:
        """`commit_step` for a node that an edge triggered, that ran alone and once, and needed no task."""
        name = node.name
        extra = None if goto is node.successors else stored.dump_targets(goto)
        self._ran = (name,)
        joins = run.joins
        has_more = run.sends or self._new_metadata or self.caller or (joins and (joins.held or joins.due))
        if has_more or not self._is_simple:
            if run.sends or node.reducers.untracked:
                writes = stored.dump_writes(writes, run.sends, node.reducers.untracked)
            return self._commit_results(run, [(name, name, writes, extra, seconds, 1)], changes, True)
        ready = run.ready
        coming = (ready[0].name,) if len(ready) == 1 else [each.name for each in ready]
        appended, merged = (changes.appended, changes.merged) if type(changes) is Changes else ((), None)
        results = ((name, name, writes, extra, seconds, 1),)
        hold = not (ready or run.wanted)
        commit, step, gone = self._writer.commit, run.step, self._private
        if joins is None or self._arrivals is None:
            commit(changes, step, results, coming, appended, merged, gone, hold)
        else:
            patches, waits = self._arrivals.catch_up(joins.arrived, step), bool(joins.arrived)
            commit(
                changes, step, results, coming, appended, merged, gone, hold, patches=patches, barriers=waits
            )
        self._private, self.source = (), "loop"
        if run.reentry is not None:
            run.answers = run.reentry = None
            self.recorded = {}

    def commit_step(self, run: StepRun, tasks: Sequence[StepTask], changes: Values) -> None:
        task = tasks[0]
        if (
            len(tasks) == 1
            and task.index is None
            and task.attempt == 1
            and not (task.recorded or task.handles)
        ):
            self.commit_lone(run, task.invoker, task.writes, changes, task.goto, task.duration_ms / 1000)
        else:
            results: list[Result] = []
            by_edge = []
            for task in tasks:
                key = task.key
                results.append(
                    (key, task.invoker.name, (), None, 0.0, 1)
                    if task.recorded
                    else stored.dump_result(task, key)
                )
                if task.index is None:
                    by_edge.append(key)
            self._ran = by_edge or self.ran
            self._commit_results(run, results, changes, len(by_edge) == len(tasks))
        while self.finished_children:
            run.claim.forget(self.finished_children.pop())

    def commit_calls(
        self, run: StepRun, calls: Iterable[tuple[StepNode, int | None]], changes: Values
    ) -> None:
        """`commit_step`, for siblings that have all been through `record_call`."""
        results: list[Result] = []
        by_edge = []
        for node, index in calls:
            results.append((task_key(node.name, index), node.name, (), None, 0.0, 1))
            if index is None:
                by_edge.append(node.name)
        self._ran = by_edge or self.ran
        self._commit_results(run, results, changes, len(by_edge) == len(results))

    def _commit_results(
        self, run: StepRun, results: Sequence[Result], changes: Values, by_edge: bool
    ) -> None:
        reducers = run.executor.reducers
        if reducers.model is not None:
            reducers.validate(run, changes)
        # The usual step needs no "ran", since the checkpoint's trace says the same.
        traced = by_edge and not run.executor.has_handlers
        # The last step shares the transaction that ends the call.
        hold = not (run.ready or run.sends or run.wanted)
        self.commit(run, changes, "loop", results, reducers.transient, hold, traced)
        if run.reentry is not None:
            run.answers = run.reentry = None

    def commit(
        self,
        run: StepRun,
        changes: Values,
        source: str,
        results: Sequence[Result] = (),
        removed: Iterable[str] = (),
        hold: bool = False,
        traced: bool = False,
    ) -> None:
        """Save the run as it is now, given the keys that changed, and those that may have gone."""
        filters = run.sends or run.executor.reducers.untracked
        values = self._values(run, changes, results) if filters else changes
        if removed or self._private:
            removed = [key for key in (*removed, *self._private) if key not in values]
        appended, merged = (changes.appended, changes.merged) if type(changes) is Changes else ((), None)
        frontier = self._frontier(run, traced or not (results or self.ran))
        self._writer.commit(
            values,
            run.step,
            results,
            run.next_names(),
            appended,
            merged,
            removed,
            hold,
            source,
            run.joins and self._arrivals and self._arrivals.catch_up(run.joins.arrived, run.step),
            frontier,
            self._new_metadata,
            run.joins is not None and bool(run.joins.arrived),
        )
        if self._new_metadata is not None:
            self._metadata, self._new_metadata = self._new_metadata, None
        if values is changes and source == "loop":
            self._private = ()
        else:
            self._private = self._passing_keys(values)
        self.source, self.recorded = source, {}

    def amend(self, run: StepRun, changes: Values) -> None:
        """Store a command's update and gotos with the open checkpoint."""
        values = self._values(run, changes, ())
        barriers = run.joins and run.joins.arrived
        self._writer.amend(
            values, next=run.next_names(), barriers=barriers, frontier=self._frontier(run, False)
        )
        self._private = {*self._private, stored.SENDS}

    def _values(self, run: StepRun, changes: Values, results: Sequence[Result]) -> Values:
        values, untracked = changes, run.executor.reducers.untracked
        if untracked:
            values = {key: value for key, value in changes.items() if key not in untracked}
        if run.sends:
            # A lone sender's own rows, so that the checkpoint can point at them.
            rows = dict(results[0][2]).get(stored.SENDS) if len(results) == 1 else None
            values = {**values, stored.SENDS: rows or stored.dump_sends(run.sends, untracked)}
        return values

    def _frontier(self, run: StepRun, traced: bool) -> Any:
        """The frontier as a plain tree; None if it would say no more than the checkpoint's trace."""
        joins = run.joins
        waits = joins is not None and (joins.held or joins.due)
        if traced and not (waits or self.caller or self.kept):
            return None
        frontier: dict[str, Any] = {"ran": [*self.ran]}
        if joins is not None and waits:
            frontier |= freeze(joins.causes())
        if self.caller is not None:
            frontier["caller"] = self.caller
        if self.kept:
            frontier["kept"] = self.kept
        return frontier

    def close(self, run: StepRun, ending: BaseException | None) -> None:
        """Store why the run stops, if it is not done, and end its writing."""
        parent = run.parent
        if ending is not None and self._writer.step is not None and not run.claim.failure:
            self._record_stop(run, ending)
            if parent is not None and not isinstance(ending, GraphInterrupt):
                parent.left_open = self._open_questions(run)
        if parent is None:
            return
        outer = parent.run.recorder
        if (
            (ending is None or isinstance(ending, ParentCommand))
            and run.durability == "exit"
            and not run.stateful
            and isinstance(outer, StepJournal)
        ):
            # Worth storing only if its caller does not finish.
            outer.finished_children += self._writer, *self.finished_children
        else:
            self._writer.close()
