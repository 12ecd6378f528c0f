"""Takes the answers that a call brings to the questions that they are meant for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from wireloop.kernel.interrupts import answers_by_id, is_answer_map

if TYPE_CHECKING:
    from wireloop.checkpoint.records import TaskState
    from wireloop.graph.run import StepRun
    from wireloop.kernel.task import Task


class Answers:
    """The answers of the open step that no task has yet. Each is handed out once."""

    def __init__(self, recorded: Mapping[str, TaskState]) -> None:
        self.by_id = {asked: pair[1] for state in recorded.values() for asked, pair in state.answers.items()}
        self.bare: list[Any] = []
        """An answer that names no question, and goes to the first that is asked."""
        self.meant_for: tuple[str, str] | None = None
        """The task and the question that were open when it came. An edited subgraph asks under a new id."""

    def take(self, task: Task, interrupt_id: str) -> Any:
        if interrupt_id in self.by_id:
            return self.use_up(interrupt_id)
        if self.meant_for is not None and not self._runs_under(task, self.meant_for[0]):
            return None
        try:
            return self.bare.pop()
        except IndexError:
            return None

    def use_up(self, interrupt_id: str) -> Any:
        if self.meant_for is not None and self.meant_for[1] == interrupt_id:
            self.bare.clear()
        return self.by_id.pop(interrupt_id, None)

    def _runs_under(self, task: Any, key: str) -> bool:
        while task is not None and getattr(task.run, "answers", None) is not self:
            task = task.run.parent
        while getattr(task, "caller", None) is not None:
            task = task.caller
        return task is not None and task.key == key


def match_answers(run: StepRun, resume: Any, recorded: Mapping[str, TaskState]) -> dict[str, Any]:
    """Check `resume` against the open questions, and return the answers to record, by id. Writes nothing."""
    assert run.answers is not None
    open_in = {question.id: state for state in recorded.values() for question in state.interrupts}
    given = answers_by_id(resume, open_in)
    if not is_answer_map(resume):
        run.answers.bare.append(resume)
        for asked, state in open_in.items():
            run.answers.meant_for = state.task, asked
    return given


def match_old_answers(run: StepRun, resume: Any, history: Mapping[str, TaskState]) -> None:
    """Answer again what was asked at a checkpoint that the thread has moved on from."""
    assert run.answers is not None
    if not is_answer_map(resume):
        run.answers.bare.append(resume)
        return
    asked = {id for state in history.values() for id in (*state.answers, *(q.id for q in state.asked))}
    run.answers.by_id.update(answers_by_id(resume, sorted(asked)))


def inherited_answers(run: StepRun, recorded: Mapping[str, TaskState]) -> dict[str, Any]:
    """The answers that the graphs around a subgraph hold for its open questions."""
    assert run.parent is not None
    given = {}
    for asked in [question.id for state in recorded.values() for question in state.interrupts]:
        named = any(asked in answers.by_id for answers in run.answers_around())  # Then None is an answer too.
        if (answer := run.parent.run.take_answer(run.parent, asked)) is not None or named:
            given[asked] = answer
    return given


def record_answers(run: StepRun, given: Mapping[str, Any], recorded: Mapping[str, TaskState]) -> None:
    """Store each answer with its question's payload, before the task that asked runs again."""
    assert run.answers is not None
    run.answers.by_id.update(given)
    for state in recorded.values():
        if pairs := {
            asked.id: [asked.value, given[asked.id]] for asked in state.interrupts if asked.id in given
        }:
            run.writer.record_answers(state.task, state.node, pairs)
            state.answers |= pairs
            state.interrupts = tuple(asked for asked in state.interrupts if asked.id not in pairs)
