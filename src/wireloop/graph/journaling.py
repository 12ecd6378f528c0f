"""A run's link to the journal: results as they come, a checkpoint for each step, and how it stopped."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.errors import UnstorableValueError
from wireloop.checkpoint.records import PRIVATE, TaskResult, TaskState, questions_of
from wireloop.errors import BadInputError, GraphBubbleUp, GraphInterrupt
from wireloop.graph import stored
from wireloop.graph.layout import Values
from wireloop.graph.reducing import ANY_WRITE, Changes
from wireloop.kernel.interrupts import Interrupt, forbid_caching, interrupt_id, rejects_answer
from wireloop.kernel.run import NOT_RECORDED

if TYPE_CHECKING:
    from wireloop.checkpoint.view import Checkpoint
    from wireloop.checkpoint.writer import Writer
    from wireloop.graph.run import StepRun
    from wireloop.graph.task import StepTask


class StepJournal:
    """The run's `Recorder`. Unless it `commits` the step too, it records every result at once."""

    recorded: Mapping[str, TaskState] = {}
    """What earlier calls left of the open step, by task key."""
    metadata: Mapping[str, Any] = {}
    """Of the open checkpoint."""
    source = "loop"
    parents: Mapping[str, str] = {}
    own_metadata: Mapping[str, Any] = {}
    """The caller's entries in each new checkpoint's metadata."""
    # The parts of the frontier that are not the run's; see `stored`.
    ran: Sequence[str] = ()
    caller: str | None = None
    kept: Sequence[str] = ()
    ranks: tuple[int | None, Mapping[str, int]] = (None, {})
    """A step, and by key each task's position among those of its node. Stateful subgraphs fill it in."""
    _new_metadata: Mapping[str, Any] | None = None
    _private: Iterable[str] = ()
    """The private keys that the open checkpoint has."""

    def __init__(self, run: StepRun, writer: Writer | None, *, commits: bool = True) -> None:
        self.blocking: bool = run.saver.blocking if run.saver else writer is not None
        self._writer: Any = writer
        self._commits = commits
        self.finished_children: list[Writer] = []
        run.journal, run.writer = self, writer
        run.use_recorder(self)

    def open_on(self, checkpoint: Checkpoint) -> None:
        self.source, self.metadata = checkpoint.source, checkpoint.metadata
        frontier = checkpoint.frontier
        if frontier and "ran" not in frontier:
            raise BadInputError(
                f"Thread {checkpoint.thread_id!r} is not a state graph's. Use another thread_id."
            )
        self.ran = frontier["ran"] if frontier else checkpoint.trace
        self._private = [key for key in checkpoint.values if key.startswith(PRIVATE)]

    def use_metadata(self, own: Mapping[str, Any], parents: Mapping[str, str]) -> None:
        """Set what the checkpoints from now on say about themselves."""
        self.own_metadata, self.parents = own, parents
        self._new_metadata = {**own, "parents": {**parents}}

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
        while state.answers and (asked := interrupt_id(task, len(answers))) in state.answers:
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
                self._record_result(task)
            return
        with self._writer.batch():
            self._record_answers(task)
            if isinstance(error, GraphInterrupt):
                self._record_questions(task, error.interrupts)
            elif not isinstance(error, GraphBubbleUp):
                if task.reopened is not None or task.left_open:
                    self._record_questions(task, [task.reopened] if task.reopened else task.left_open)
                self._record_error(task, error, handled=task.invoker.handler is not None)

    def _record_result(self, task: StepTask) -> None:
        try:
            self._writer.record(stored.dump_result(task, task.key))
        except UnstorableValueError as error:
            self._record_error(task, error)
            raise
        task.recorded = True

    def _record_answers(self, task: StepTask) -> None:
        known = self.recorded[task.key].answers if task.key in self.recorded else {}
        given = {interrupt_id(task, position): [*pair] for position, pair in enumerate(task.answers)}
        if new := {asked: pair for asked, pair in given.items() if asked not in known}:
            self._writer.record_answers(task.key, task.name, new)

    def _record_questions(self, task: StepTask, questions: Sequence[Interrupt]) -> None:
        self._writer.record_interrupts(task.key, task.name, questions_of(questions))
        task.asked = tuple(questions)

    def _record_error(self, task: StepTask, error: BaseException, *, handled: bool = False) -> None:
        failure = None if task.handles is None else task.handles.error
        if handled and not rejects_answer(error):
            failure = error
        extra = None if failure is None else stored.dump_failure(failure)
        self._writer.record_error(
            task.key, task.name, repr(error), task.attempt, task.duration_ms / 1000, extra
        )
        task.recorded = True

    # Checkpoints

    def commit_step(self, run: StepRun, tasks: Sequence[StepTask], changes: Values) -> None:
        reducers = run.executor.reducers
        if reducers.model is not None:
            reducers.validate(run, changes)
        results, by_edge = [], []
        for task in tasks:
            key = task.key
            results.append(
                TaskResult(key, task.invoker.name, ()) if task.recorded else stored.dump_result(task, key)
            )
            if task.index is None:
                by_edge.append(key)
        self.ran = by_edge or self.ran
        # The usual step needs no "ran", since the checkpoint's trace says the same.
        traced = len(by_edge) == len(tasks) and not run.executor.has_handlers
        self.commit(run, changes, results=results, removed=reducers.transient, traced=traced)
        if run.reentry is not None:
            run.answers = run.reentry = None
        while self.finished_children:
            run.claim.forget(self.finished_children.pop())

    def commit(
        self,
        run: StepRun,
        changes: Values,
        source: str = "loop",
        *,
        results: Sequence[TaskResult] = (),
        removed: Iterable[str] = (),
        traced: bool = False,
    ) -> None:
        """Save the run as it is now, given the keys that changed, and those that may have gone."""
        values, gone = self._values(run, changes, removed)
        appended, merged = (changes.appended, changes.merged) if type(changes) is Changes else ((), None)
        self._writer.commit(
            values,
            step=run.step,
            source=source,
            results=results,
            appended=appended,
            merged=merged,
            removed=gone,
            next=run.next_names(),
            barriers=run.joins and run.joins.arrived,
            frontier=None if traced and run.joins is None and self.caller is None else self._frontier(run),
            metadata=self._new_metadata,
        )
        if self._new_metadata is not None:
            self.metadata, self._new_metadata = self._new_metadata, None
        if values is changes and source == "loop":
            self._private = ()
        else:
            self._private = [key for key in values if key.startswith(PRIVATE)]
        self.source, self.recorded = source, {}

    def amend(self, run: StepRun, changes: Values) -> None:
        """Store a command's update and gotos with the open checkpoint."""
        values, _ = self._values(run, changes, ())
        barriers = run.joins and run.joins.arrived
        self._writer.amend(values, next=run.next_names(), barriers=barriers, frontier=self._frontier(run))
        self._private = {*self._private, stored.SENDS}

    def _values(self, run: StepRun, changes: Values, removed: Iterable[str]) -> tuple[Values, Sequence[str]]:
        values, untracked = changes, run.executor.reducers.untracked
        if untracked:
            values = {key: value for key, value in changes.items() if key not in untracked}
        if run.sends:
            values = {**values, stored.SENDS: stored.dump_sends(run.sends, untracked)}
        if not (removed or self._private):
            return values, ()
        return values, [key for key in (*removed, *self._private) if key not in values]

    def _frontier(self, run: StepRun) -> dict[str, Any]:
        frontier: dict[str, Any] = {"ran": self.ran}
        if run.joins is not None:
            frontier |= run.joins.causes()
        if self.caller is not None:
            frontier["caller"] = self.caller
        if self.kept:
            frontier["kept"] = self.kept
        return frontier

    # The end of the call

    def close(self, run: StepRun, ending: BaseException | None) -> None:
        """Store why the run stops, if it is not done, and end its writing."""
        parent = run.parent
        if ending is not None and self._writer.checkpoint_id and not run.claim.failure:
            with self._writer.batch():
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
        for task in run.tasks:
            if task.finished and self._is_to_blame(run, task, ending):
                task.finished = False
                self._record_error(task, ending)
            elif task.finished and not task.recorded:
                self._record_result(task)
            elif run.is_async and task.started_at and not (task.finished or task.recorded or task.signal):
                from asyncio import CancelledError

                self._record_error(task, CancelledError())
        if isinstance(ending, GraphInterrupt):
            phase = run.phase
        elif run.tasks and isinstance(ending, Exception) and not isinstance(ending, GraphBubbleUp):
            phase = "failed"
        else:
            return
        nodes = [task.name for task in run.tasks if not task.finished] if run.tasks else run.next_names()
        self._writer.stop(phase, nodes, run.joins and run.joins.arrived)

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
