"""Going on with a topology's thread, and giving a resume's value to the task that waits for it."""

from __future__ import annotations

import json
import warnings
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.codec import freeze
from wireloop.checkpoint.errors import UnknownThreadError
from wireloop.constants import START
from wireloop.errors import BadInputError
from wireloop.graph.topology.task import SENT
from wireloop.kernel.interrupts import answers_by_id, is_answer_map

if TYPE_CHECKING:
    from wireloop.checkpoint.view import Checkpoint
    from wireloop.graph.topology.journaling import OpenStep, TopologyJournal
    from wireloop.graph.topology.run import TopologyRun


def restore(run: TopologyRun, value: Any) -> None:
    """Put `run` where its thread stands, and hand `value` to those who wait for it."""
    journal = run.journal
    if journal is None or journal.head is None:
        raise UnknownThreadError(f"There is no thread {run.thread_id!r} to resume. Start it with run().")
    journal.check_kind()
    journal.restore_values(run.values)
    run.ready, run.signals = journal.head.next, dict(journal.head.barriers or {})
    _check_waiting_nodes(run, journal.head)
    if run.writes is not None:
        run.writes = journal.restore_writes()
    run.open = step = journal.restore_open_step()
    answers = _serve(run, step, journal, value)
    if run.ready and "messages" in run.values:
        turns = [_as_text(answer) for answer in answers if answer is not None]
        step.turns += [("messages", [{"role": "user", "content": turn}]) for turn in turns]
    elif value is not None and run.parent is None and not _has_use_for_answer(run, step, journal.head):
        unused = f"Thread {run.thread_id!r} has no open question, so the answer went unused."
        warnings.warn(unused, stacklevel=1)
    run.plan.channels.apply(run.values, step.turns, START, {})


def _check_waiting_nodes(run: TopologyRun, head: Checkpoint) -> None:
    asking = [task.node.removesuffix(SENT) for task in head.tasks.values() if task.interrupts]
    for name in (*run.ready, *run.signals, *asking):
        if name not in run.plan.invokers and not run.plan.routes.leads_to(name):
            raise BadInputError(
                f"Thread {run.thread_id!r} waits on the node {name!r}, which the topology no longer "
                "has. Finish it with the topology that it began on."
            )


def _serve(run: TopologyRun, step: OpenStep, journal: TopologyJournal, value: Any) -> list[Any]:
    """Give `value` to the first task in line, or its answers by id to theirs. Returns the answers."""
    asked = {one.id: (int(key), one.value) for key, of_task in journal.asked.items() for one in of_task}
    run.by_id = is_answer_map(value)
    if run.by_id:
        answers = answers_by_id(value, asked)
    elif step.waiting:
        step.resume_values[place := step.waiting.pop(0)] = value
        first = [id for id, (position, _) in asked.items() if position == place][:1]
        answers = {} if value is None else dict.fromkeys(first, value)
    else:
        answers = {}
    given: dict[int, dict[str, tuple[Any, Any]]] = {}
    for id, answer in answers.items():
        freeze(answer, "answer")  # Refused now, the question stays as it is.
        position, question = asked[id]
        given.setdefault(position, {})[id] = (question, answer)
        step.resume_values[position] = answer
    run.given = given
    return list(answers.values()) if run.by_id else [value]


def _has_use_for_answer(run: TopologyRun, step: OpenStep, head: Checkpoint) -> bool:
    """A value also serves to continue from a static stop."""
    return bool(run.ready and (step.resume_values or (head.stop and head.stop.phase == "after")))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
