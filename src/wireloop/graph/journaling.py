"""A run's link to the journal: results as they come, a checkpoint for each step, and how it stopped."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.codec import freeze
from wireloop.checkpoint.errors import UnstorableValueError
from wireloop.checkpoint.records import BARRIER, PRIVATE, Result, TaskState, questions_of
from wireloop.errors import BadInputError, GraphBubbleUp, GraphInterrupt
from wireloop.graph import stored
from wireloop.graph.arrivals import StoredArrivals
from wireloop.graph.layout import Values
from wireloop.graph.reducing import ANY_WRITE, Changes, Write
from wireloop.graph.task import StepTask, task_key
from wireloop.kernel.interrupts import Interrupt, forbid_caching, interrupt_id, rejects_answer
from wireloop.kernel.run import NOT_RECORDED

if TYPE_CHECKING:
    from wireloop.checkpoint.view import Checkpoint
    from wireloop.checkpoint.writer import Writer
    from wireloop.graph.node import StepNode, Targets
    from wireloop.graph.run import StepRun
    from wireloop.graph.turns import Turns

_TEXT = frozenset({str})


class StepJournal:
    """The run's `Recorder`. Unless it `commits` the step too, it records every result at once."""

    __slots__ = (
        *("_arrivals", "_commits", "_is_simple", "_metadata", "_new_metadata", "_opened_on", "_private"),
        *("_writer", "_unrecorded", "caller", "finished_children", "kept", "own_metadata", "parents", "ran"),
        *("recorded", "source", "takes_calls", "turns"),
    )

    def __init__(
        self,
        run: StepRun,
        writer: Writer | None,
        metadata: Mapping[str, Any] = {},
        parents: Mapping[str, str] = {},
        commits: bool = True,
    ) -> None:
        self.recorded: Mapping[str, TaskState] = {}
        """What earlier calls left of the open step, by task key."""
        self.source = "loop"
        self.own_metadata = metadata
        """The caller's entries in each new checkpoint's metadata."""
        self.parents = parents
        # The parts of the frontier that are not the run's; see `stored`.
        self.ran: Sequence[str] = ()
        self.caller: str | None = None
        self.kept: Sequence[str] = ()
        self.turns: Turns | None = None
        """Set once a task of a Send calls a stateful subgraph."""
        self.finished_children: list[Writer] = []
        self._writer: Any = writer
        self._commits = commits
        self._unrecorded: list[StepTask] = []
        """The finished tasks that wait for the writer."""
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
        self.ran = frontier["ran"] if frontier else checkpoint.trace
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
    def blocking(self) -> bool:
        return self._writer is not None and self._writer.blocks

    @property
    def metadata(self) -> Mapping[str, Any]:
        """Of the open checkpoint."""
        return self._metadata or (self._opened_on.metadata if self._opened_on else {})

    # Tasks

    def has_result(self, task: StepTask) -> bool:
        state = self.recorded.get(task.key)
        return state is not None and state.result is not None

    def failure_to_handle(self, task: StepTask) -> BaseException | None:
        """The error of a task whose handler has taken over from it in an earlier call."""
        state, handler = self.recorded.get(task.key), task.invoker.handler
        if state is None or handler is None:
            return None
        if state.extra is not None:
            return stored.load_failure(state.extra)
        return Exception() if state.result is not None and state.result.node == handler.name else None

    def replay(self, task: StepTask) -> Any:
        state = self.recorded.get(task.key) if self.recorded else None
        if state is None:
            return NOT_RECORDED
        if state.result is not None:
            stored.load_result(task, state.result)
            task.recorded = True
            return task
        if state.answers:  # A `@task` that used one may be replayed, and never ask.
            forbid_caching(task)
        answers: list[Any] = []
        while (
            len(answers) < len(state.answers) and (asked := interrupt_id(task, len(answers))) in state.answers
        ):
            answers.append(tuple(state.answers[asked]))
            task.run.use_up_answer(asked)
        task.answers = answers
        return NOT_RECORDED

    def record(self, task: StepTask, result: Any, error: Exception | None) -> None:
        if self._writer is None:
            return
        if error is None:
            # A lone task's result shares the transaction of its step's commit.
            if len(task.run.tasks) > 1 or task.for_parent or not self._commits:
                if self._writer.blocks:
                    self._record_with_siblings(task)
                if not task.recorded:
                    self._record_result(task)
                task.finished = True
        else:
            self._record_failure(task, error)
        if self.turns is not None:
            self.turns.pass_on(task)

    def record_call(self, node: StepNode, index: int | None, update: Values, seconds: float) -> bool:
        """`record`, for a sibling that has no task and only returned `update`. False if it needs one."""
        try:
            self._writer.record((task_key(node.name, index), node.name, update.items(), None, seconds, 1))
        except UnstorableValueError:
            return False
        return True

    def _record_failure(self, task: StepTask, error: Exception) -> None:
        if task.answers:
            self._record_answers(task)
        if isinstance(error, GraphInterrupt):
            # After a lone task's question the run ends, and stores it with the reason.
            self._record_questions(task, error.interrupts, self._commits and _ends_unseen(task.run))
        elif not isinstance(error, GraphBubbleUp):
            if task.reopened is not None or task.left_open:
                self._record_questions(task, [task.reopened] if task.reopened else task.left_open, hold=True)
            self._record_error(task, error, handled=task.invoker.handler is not None)
        else:
            self._writer.flush()
        if isinstance(error, GraphBubbleUp) or rejects_answer(error):
            task.signal = error  # Now, for the sake of the siblings that wait their turn.

    def _record_with_siblings(self, task: StepTask) -> None:
        """Store all results that are waiting in one transaction, but leave a refusal to its own task."""
        self._unrecorded.append(task)
        with self._writer.lock:
            if task.recorded:
                return
            taken = []
            while self._unrecorded:
                sibling = self._unrecorded.pop()
                with suppress(UnstorableValueError):
                    self._writer.record(stored.dump_result(sibling, sibling.key), hold=True)
                    taken.append(sibling)
            self._writer.flush()
            for sibling in taken:
                sibling.recorded = True

    def _record_result(self, task: StepTask, hold: bool = False) -> None:
        try:
            self._writer.record(stored.dump_result(task, task.key), hold)
        except UnstorableValueError as error:
            self._record_error(task, error)
            raise
        task.recorded = True

    def _record_answers(self, task: StepTask) -> None:
        known = self.recorded[task.key].answers if task.key in self.recorded else {}
        given = {interrupt_id(task, position): [*pair] for position, pair in enumerate(task.answers)}
        if new := {asked: pair for asked, pair in given.items() if asked not in known}:
            self._writer.record_answers(task.key, task.name, new, hold=True)

    def _record_questions(self, task: StepTask, questions: Sequence[Interrupt], hold: bool) -> None:
        self._writer.record_interrupts(task.key, task.name, questions_of(questions), hold)
        task.asked = tuple(questions)

    def _record_error(
        self, task: StepTask, error: BaseException, *, handled: bool = False, hold: bool = False
    ) -> None:
        failure = None if task.handles is None else task.handles.error
        if handled and not rejects_answer(error):
            failure = error
        extra = None if failure is None else stored.dump_failure(failure)
        self._writer.record_error(
            task.key, task.name, repr(error), task.attempt, task.duration_ms / 1000, extra, hold
        )
        task.recorded = True

    # Checkpoints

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
        self.ran = (name,)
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
            self.ran = by_edge or self.ran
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
        self.ran = by_edge or self.ran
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

    # The end of the call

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
            ending is None
            and run.durability == "exit"
            and not run.stateful
            and isinstance(outer, StepJournal)
        ):
            outer.finished_children.append(self._writer)  # Worth storing only if its caller does not finish.
        else:
            self._writer.close()

    def _record_stop(self, run: StepRun, ending: BaseException) -> None:
        """All of this is held for the transaction that closes the writer."""
        for task in run.tasks:
            if task.finished and self._is_to_blame(run, task, ending):
                task.finished = False
                self._record_error(task, ending, hold=True)
            elif task.finished and not task.recorded:
                self._record_result(task, hold=True)
            elif run.is_async and task.started_at and not (task.finished or task.recorded or task.signal):
                from asyncio import CancelledError

                self._record_error(task, CancelledError(), hold=True)
        if isinstance(ending, GraphInterrupt):
            phase = run.phase
        elif run.tasks and isinstance(ending, Exception) and not isinstance(ending, GraphBubbleUp):
            phase = "failed"
        else:
            return
        nodes = [task.name for task in run.tasks if not task.finished] if run.tasks else run.next_names()
        self._writer.stop(phase, nodes, run.joins and run.joins.arrived, hold=True)

    @staticmethod
    def _is_to_blame(run: StepRun, task: StepTask, ending: BaseException) -> bool:
        """Whether this task's writes kept the step from committing, and so must not be replayed."""
        if run.rejected is not None and run.rejected[0] is ending:
            _, key, refused = run.rejected
            return any(
                name == key and (refused is ANY_WRITE or write is refused) for name, write in task.writes
            )
        lone = len(run.tasks) == 1 and not task.recorded and isinstance(ending, Exception)
        return lone or (isinstance(ending, UnstorableValueError) and all(task.finished for task in run.tasks))

    def _open_questions(self, run: StepRun) -> tuple[Interrupt, ...]:
        questions: list[Interrupt] = []
        start = self._writer.start
        if not run.tasks and start is not None and start.id == self._writer.checkpoint_id:
            # It was refused before its step began, so the answers that its caller holds are void.
            return stored.load_questions(one for state in start.tasks.values() for one in state.interrupts)
        for task in run.tasks:
            if task.asked is not None:
                questions += task.asked
            elif not task.finished and task.key in self.recorded:
                questions += stored.load_questions(self.recorded[task.key].interrupts)
        return tuple(questions)


def _ends_unseen(run: StepRun) -> bool:
    """Whether a pause of the open step ends the run before anything else runs, or anybody hears of it."""
    return len(run.tasks) == 1 and not run.wanted
