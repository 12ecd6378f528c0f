"""Pausing a task with a question, and matching it to its answer when the node runs again."""

from __future__ import annotations

import gc
import sys
import warnings
from _thread import get_ident
from collections.abc import Collection
from contextvars import Context
from typing import Any

from wireloop.errors import GraphInterrupt, UnknownInterruptError
from wireloop.kernel.driver import running_loop
from wireloop.kernel.task import Task, current_task, digest
from wireloop.values import Value

_HEX_DIGITS = frozenset("0123456789abcdef")


class Interrupt(Value):
    """A question that a paused task waits on. Its id stays the same while it is open."""

    _fields = ("value", "id", "response_schema")

    def __init__(self, value: Any, id: str = "", *, response_schema: dict[str, Any] | None = None) -> None:
        self.value, self.id, self.response_schema = value, id, response_schema

    def _shows(self, field: str) -> bool:
        return field != "response_schema" or self.response_schema is not None


def interrupt_id(task: Task, position: int) -> str:
    return digest(task.namespace, position)


def interrupt(value: Any, *, response_schema: Any = None) -> Any:
    """Pause the task and ask `value`. On resuming, the node starts again and this returns the answer.

    With a pydantic model, TypedDict or dataclass as `response_schema`, the answer is validated, and
    a bad one leaves the question open. A dict is only passed along as JSON Schema.
    """
    task = current_task()
    if task is None:
        raise RuntimeError("interrupt() works only inside a node of a running graph.")
    adapter = None
    if response_schema is not None and not isinstance(response_schema, dict):
        from pydantic import TypeAdapter

        adapter = TypeAdapter(response_schema)
        response_schema = adapter.json_schema()
    position = _position_of(task, value)
    if position == len(task.answers):
        question = Interrupt(value, interrupt_id(task, position), response_schema=response_schema)
        given = task.run.take_answer(task, question.id)
        if given is None:
            raise GraphInterrupt([question])
        task.answers = [*task.answers, (value, given)]
    _take(task, position)
    forbid_caching(task)
    answer = task.answers[position][1]
    if adapter is None:
        return answer
    try:
        return adapter.validate_python(answer)
    except ValueError as error:
        task.answers = task.answers[:position]
        task.reopened = Interrupt(value, interrupt_id(task, position), response_schema=response_schema)
        vars(error)["rejects_answer"] = True
        raise


def is_answer_map(resume: Any) -> bool:
    """Whether `resume` gives answers by id, and is not itself an answer."""
    return (
        isinstance(resume, dict)
        and bool(resume)
        and all(isinstance(key, str) and len(key) == 32 and _HEX_DIGITS.issuperset(key) for key in resume)
    )


def answers_by_id(resume: Any, open_ids: Collection[str]) -> dict[str, Any]:
    """What `resume` says to each open question that it answers. Raises if it cannot be matched to any."""
    if not is_answer_map(resume):
        if len(open_ids) > 1:
            raise RuntimeError(
                "When there are multiple pending interrupts, you must specify the interrupt id when "
                f"resuming. Answer with {{id: answer}}, for any of {', '.join(open_ids):.400}."
            )
        return dict.fromkeys(open_ids, resume)
    given = {asked: answer for asked, answer in resume.items() if asked in open_ids}
    if len(given) < len(resume):
        unknown = ", ".join(asked for asked in resume if asked not in given)
        problem = f"No open interrupt has the id {unknown:.400}: it was never asked, or has been answered."
        if not given:
            raise UnknownInterruptError(f"{problem} Open now: {', '.join(open_ids) or 'none':.400}.")
        warnings.warn(f"{problem} That answer is ignored.", stacklevel=1)
    return given


def rejects_answer(error: BaseException) -> bool:
    """Whether `error` says that an answer failed validation: the caller's to see, not to retry or handle."""
    return hasattr(error, "rejects_answer")


def unanswerable(value: Any) -> Interrupt:
    task = current_task()
    return Interrupt(value, "" if task is None else interrupt_id(task, task.taken + len(task.taken_early)))


def current_strand() -> object:
    """The asyncio Task, or else the thread, that runs this code."""
    loop = running_loop()
    return get_ident() if loop is None else sys.modules["asyncio"].current_task(loop)


def _position_of(task: Task, payload: Any) -> int:
    """Which answer is this call's; one past the last if it has none.

    Calls made one after another go by position. Calls that may race go by what they ask, since
    they can arrive in another order than last time and must never get each other's answers.
    """
    answers = task.answers
    if task.taken >= len(answers):
        return len(answers)
    if current_strand() == task.strand:
        return task.taken
    asked = repr(payload)
    unused = (position for position in range(task.taken, len(answers)) if position not in task.taken_early)
    alike = next((position for position in unused if repr(answers[position][0]) == asked), len(answers))
    return alike if alike != task.taken and _may_race(task) else task.taken


def _take(task: Task, position: int) -> None:
    if position > task.taken:
        task.taken_early |= {position}
    elif position == task.taken:
        task.taken += 1
        while task.taken in task.taken_early:
            task.taken_early -= {task.taken}
            task.taken += 1


def _may_race(task: Task) -> bool:
    """Whether the node has more at work than the one helper, an asyncio Task or a thread, that is asking."""
    import asyncio
    from threading import current_thread

    loop = running_loop()
    if loop is None:
        # The node's own pool may hold any number of askers; the loop's has one for each `to_thread`.
        shared = current_thread().name.startswith(("asyncio_", "wireloop-"))
        if not (shared and isinstance(task.strand, asyncio.Task)):
            return True
        loop = task.strand.get_loop()
    helpers = [strand for strand in asyncio.all_tasks(loop) if _task_under(strand) is task]
    awaited = [getattr(strand, "_fut_waiter", None) for strand in (task.strand, *helpers)]
    if any(len(getattr(gathering, "_children", ())) > 1 for gathering in awaited):
        return True
    at_work = [it for it in awaited[1:] if not (isinstance(it, asyncio.Task) or hasattr(it, "_children"))]
    return len(at_work) > 1


def _task_under(strand: object) -> Task | None:
    """The task whose node started this asyncio Task. Before Python 3.12 a Task does not show its context."""
    parts = [strand.get_context()] if hasattr(strand, "get_context") else gc.get_referents(strand)
    contexts = [part for part in parts if type(part) is Context]
    return contexts[0].copy().run(current_task) if contexts else None


def forbid_caching(task: Task | None) -> None:
    while task is not None:
        task.used_answer = True
        task = task.run.parent
