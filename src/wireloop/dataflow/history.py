"""Reads the steps of a stored dataflow run, with none of the user's code."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from wireloop.checkpoint.errors import NONSENSE
from wireloop.checkpoint.layout import BACK
from wireloop.checkpoint.records import TaskResult
from wireloop.checkpoint.view import Checkpoint
from wireloop.dataflow.containers import KEYED
from wireloop.dataflow.keys import CONTAINERS, Sections, decoded, parts_of

if TYPE_CHECKING:
    from wireloop.checkpoint.base import BaseCheckpointSaver
    from wireloop.checkpoint.records import TaskState

_new = tuple.__new__


class StoredStep(NamedTuple):
    containers: dict[str, dict[str, Any]]
    """As they were when the step ended, in the form of `RunResult.containers`."""
    firings: list[TaskResult]
    """In order, each with its outputs by port as `writes`. Pivots and graph boundaries have none."""
    outputs: dict[str, Any]
    """The run's outputs so far."""
    failure: TaskState | None
    """The firing, with its `node` and `error`, at which the run stands."""
    steps_done: int
    """How many iterations the primary loop had finished."""


def read_step(
    saver: BaseCheckpointSaver, thread_id: str, step: int | None = None, *, plain: bool = False
) -> StoredStep:
    """Step N is the primary loop's Nth iteration; the first includes all before it, and step 0 is the input.

    What follows the last iteration is one more step. The default is the newest, which may be unfinished.
    With `plain`, values are fit for JSON.
    """
    if step is None:
        log = saver.reader.existing_log(thread_id, "")
        with log.checked:
            end = Checkpoint(log, log.head(), live=False, plain=plain)
    else:
        end = saver.reader.find_step(thread_id, "", step, plain)
    try:
        firings = _firings(end.fetch(), plain)
    except NONSENSE as error:
        end.log.blame(error)
    sections = decoded(end.trees(), only=("outputs/", *CONTAINERS), plain=plain)
    outputs = {path[0]: value for path, value in sections.get("outputs", ()) if len(path) == 1}
    failure = next((task for task in end.tasks.values() if task.error), None) if end.is_head else None
    return StoredStep(_containers(sections, plain), firings, outputs, failure, end.frontier["step"])


def _firings(end: Checkpoint, plain: bool) -> list[TaskResult]:
    """Those of the step that `end` is the last checkpoint of."""
    firings = []
    later = end
    while later.step == end.step and later.source != "input" and (back := later.record[BACK]) > 0:
        later = Checkpoint(end.log, later.number - back, False, plain, later.number)
        for result in reversed(later.results()):
            task, node, stored, _, seconds, attempts = result
            writes = [(parts_of(key)[-1], value) for key, value in later.writes_of(result)] if stored else []
            firings.append(_new(TaskResult, (task, node, writes, None, seconds, attempts)))
    return firings[::-1]


def _containers(sections: Sections, plain: bool) -> dict[str, dict[str, Any]]:
    keys = dict(sections.get("~key", ()))
    containers: dict[str, dict[str, Any]] = {}
    for path, value in sections.get("containers", ()):
        states = containers.setdefault(path[0], {})
        if path in keys:
            partitions = states.setdefault(KEYED, {}).setdefault(path[1], {})
            partitions[str(keys[path]) if plain else keys[path]] = value
        else:
            states[path[1]] = value
    return containers
