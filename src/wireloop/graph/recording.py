"""What a run tells the journal of its open step: how each task ended, and why the run stops there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.codec import freeze, matches
from wireloop.checkpoint.errors import UnstorableValueError
from wireloop.checkpoint.records import Question, TaskState, questions_of
from wireloop.checkpoint.turns import TurnLock
from wireloop.errors import GraphBubbleUp, GraphInterrupt
from wireloop.graph import stored
from wireloop.graph.layout import Values
from wireloop.graph.reducing import ANY_WRITE
from wireloop.graph.task import StepTask, task_key
from wireloop.kernel.interrupts import Interrupt, forbid_caching, interrupt_id, rejects_answer
from wireloop.kernel.jsonable import is_a
from wireloop.kernel.run import NOT_RECORDED
from wireloop.kernel.waiting import LoopWaiter

if TYPE_CHECKING:
    from wireloop.checkpoint.writer import Writer
    from wireloop.graph.node import StepNode
    from wireloop.graph.run import StepRun


class StepRecorder:
    """The run's `Recorder`. Unless the journal `commits` the step too, it records every result at once."""

    __slots__ = ("_commits", "_gate", "_unrecorded", "_waiters", "_writer", "ranks", "recorded")

    def __init__(self, writer: Writer | None, commits: bool) -> None:
        self.recorded: Mapping[str, TaskState] = {}
        """What earlier calls left of the open step, by task key."""
        self.ranks: tuple[int | None, Sequence[int]] = (None, ())
        """A step, and each Send's position among the tasks of its node. Stateful subgraphs fill it in."""
        self._writer: Any = writer
        self._commits = commits
        self._unrecorded: list[StepTask] = []
        """The finished tasks that wait for the writer."""
        self._gate = TurnLock()
        """Shared by the tasks whose results go in the next transaction. Only the first needs the writer."""
        self._waiters: list[LoopWaiter] | None = None
        """Of the others, while one of them has left the event loop to store them all."""

    @property
    def blocking(self) -> bool:
        return self._writer is not None and self._writer.blocks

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
                if self._writer.blocks and not task.recorded:
                    self._unrecorded.append(task)
                    self._record_with_siblings(task)
                if not task.recorded:
                    self._record_result(task)
                task.finished = True
        else:
            self._record_failure(task, error)

    async def record_from_loop(self, task: StepTask) -> None:
        """Store a result with those of its siblings. One task takes a thread for all, and the others wait."""
        run = task.run
        self._unrecorded.append(task)
        while self._waiters is not None and not task.recorded:
            # Not `run.wait`: its wake-up goes through every nested run, once for each result.
            self._waiters.append(waiter := LoopWaiter(run.event_loop()))
            try:
                await waiter.wait()
            except BaseException as error:
                # A sibling's failure cancels what still runs, but this task has finished.
                if run.cancelled or not is_a(error, "asyncio", "CancelledError"):
                    task.finished = True
                    raise
        if not task.recorded:
            self._waiters = []
            try:
                await run.off_loop()
                self._record_with_siblings(task)
            finally:
                with suppress(RuntimeError):  # The loop has closed.
                    run.event_loop().call_soon_threadsafe(self._wake_waiters)

    def _wake_waiters(self) -> None:
        waiters, self._waiters = self._waiters, None
        for waiter in waiters or ():
            waiter.wake()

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

    def _record_with_siblings(self, task: StepTask) -> None:
        """Store all results that are waiting in one transaction, but leave a refusal to its own task."""
        with self._gate:
            if task.recorded:
                return
            with self._writer.lock:
                if not task.recorded:
                    self._gate = TurnLock()
                    self._record_waiting()
                # The caller may be gone by now, and free the thread as soon as it gets the lock.
                while self._unrecorded and task.run.cancelled:
                    self._record_waiting()

    def _record_waiting(self) -> None:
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
        asked, known = questions_of(questions), self.recorded.get(task.key)
        if known is None or not _is_waiting_on(known, asked):
            self._writer.record_interrupts(task.key, task.name, asked, hold)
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

    def _record_stop(self, run: StepRun, ending: BaseException) -> None:
        """All of this is held for the transaction that closes the writer."""
        for task in run.tasks:
            if task.finished and self._is_to_blame(run, task, ending):
                task.finished = False
                self._record_error(task, ending, hold=True)
            elif task.finished and not task.recorded:
                with suppress(UnstorableValueError):  # It is stored as the task's error.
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


def _is_waiting_on(state: TaskState, questions: Sequence[Question]) -> bool:
    """Whether the journal says so already. Each answer to one task makes its siblings ask again."""
    if state.error or not len(questions) == len(state.interrupts) == len(state.asked):
        return False
    pairs = zip(questions, state.interrupts, strict=True)
    return all(new.id == old.id and matches([*new], freeze([*old])) for new, old in pairs)


def _ends_unseen(run: StepRun) -> bool:
    """Whether a pause of the open step ends the run before anything else runs, or anybody hears of it."""
    return len(run.tasks) == 1 and not run.wanted
