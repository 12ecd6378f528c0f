"""What schedulers hand to the journal and get back from it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from wireloop.unsupported import refuse

if TYPE_CHECKING:
    from wireloop.kernel.interrupts import Interrupt

PRIVATE = "~"
"""State keys that start with this belong to the scheduler, and are not shown as the user's state. They
borrow from the user's keys, here or in the enclosing graph: from `KEY` first, if they end in `:KEY`."""
INPUT = f"{PRIVATE}input:"
"""With a key after it, names that key's input until it is applied. That write points at it."""
RETURN = "__return__"
"""The key under which a `@task` call's result is recorded. No state has it."""
BARRIER = f"{PRIVATE}barrier:"
"""Starts a key that holds a barrier's name, and then the sources that have reached it."""


class TaskResult(NamedTuple):
    """All that a finished task produced."""

    task: str
    """A short name for the task, unique within its step."""
    node: str
    writes: Sequence[tuple[str, Any]]
    extra: Any = None
    """Whatever else the scheduler needs in order to replay the task, such as its routes."""
    duration: float = 0.0
    """In seconds."""
    attempts: int = 1


Result = tuple[str, str, Collection[tuple[str, Any]], Any, float, int]
"""A `TaskResult`, or its fields in a bare tuple, which is much quicker to make."""


class Question(NamedTuple):
    """An interrupt that waits for its answer."""

    id: str
    value: Any
    schema: Any = None


def public(values: Mapping[str, Any]) -> dict[str, Any]:
    """The user's part of a stored state."""
    return {key: value for key, value in values.items() if not key.startswith(PRIVATE)}


def questions_of(interrupts: Iterable[Interrupt]) -> list[Question]:
    return [Question(asked.id, asked.value, asked.response_schema) for asked in interrupts]


class TaskState:
    """What the journal knows of one task of a step."""

    def __init__(self, task: str, node: str) -> None:
        self.task = task
        self.node = node
        self.result: TaskResult | None = None
        self.error: str | None = None
        self.earlier_error: str | None = None
        """A failure that a later call got past."""
        self.interrupts: tuple[Question, ...] = ()
        """The questions that are open."""
        self.asked: tuple[Question, ...] = ()
        """The last questions that the task raised, answered or not."""
        self.answers: dict[str, Any] = {}
        """By interrupt id."""
        self.attempts = 0
        self.duration = 0.0
        self.extra: Any = None
        """What the scheduler recorded with the error."""


class Stop(NamedTuple):
    """Why a run stopped at a checkpoint, and the nodes that a resume will enter."""

    phase: str
    nodes: tuple[str, ...]
    barriers: Mapping[str, Sequence[str]]


class ThreadInfo(NamedTuple):
    """One line of a listing of threads."""

    thread_id: str
    status: str
    """How the last run ended; or `running`, or `crashed` if its process died."""
    updated_at: str
    step: int | None
    """The step at which the last run ended."""
    graph: str
    """The name of the graph that last wrote to the thread."""
    kind: str
    """Which scheduler runs that graph."""
    note: str
    """Why the status is `unrecorded`."""


class CheckpointTuple(NamedTuple):
    """A checkpoint in the shape that LangGraph's savers give."""

    config: dict[str, Any]
    checkpoint: dict[str, Any]
    metadata: dict[str, Any]
    parent_config: dict[str, Any] | None

    @property
    def pending_writes(self) -> Any:
        refuse("pending_writes")
