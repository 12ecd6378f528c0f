"""A checkpoint as its readers see it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from wireloop.checkpoint import layout
from wireloop.checkpoint.changes import SET, Patch, apply, patched
from wireloop.checkpoint.codec import thaw, to_json
from wireloop.checkpoint.layout import (
    AMENDMENT,
    ANSWERS,
    BACK,
    CHECKPOINT,
    ERROR,
    INTERRUPTS,
    RESULT,
    STOP,
    TYPE,
    Record,
)
from wireloop.checkpoint.log import NONSENSE, Log, State
from wireloop.checkpoint.records import Question, Stop, TaskResult, TaskState

T = TypeVar("T")


class _Lazy(Generic[T]):
    """A checked `cached_property`, without the lock that Python 3.11 shares among all instances."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self._name = compute.__name__
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type) -> T:
        try:
            value = self._compute(instance)
        except NONSENSE:
            with instance.log.checked:
                raise
        setattr(instance, self._name, value)
        return value


def _as_json(tree: Any, name: str) -> Any:
    return to_json(tree)


class Checkpoint:
    """One checkpoint and the step that follows it. Values are decoded when first asked for, and are new."""

    def __init__(
        self, log: Log, number: int, *, live: bool, plain: bool, walking: bool = False, child: int = 0
    ) -> None:
        """Its tasks are those of the step that led to `child`, if given, and else of the first one tried."""
        record = log.record(number)
        self.log = log
        self._record = record
        self._decode: Callable[[Any, str], Any] = _as_json if plain else thaw
        self._walking = walking
        self.number = number
        self.thread_id = log.thread
        self.ns = log.info.ns
        self.id = layout.checkpoint_id(record[layout.TIME], number)
        self.created_at = layout.iso_time(record[layout.TIME])
        self.step: int = record[layout.STEP]
        self.source: str = record[layout.SOURCE]
        self.is_head = number == log.head()
        self.parent_id: str | None = None
        if record[BACK]:
            parent = number - record[BACK]
            self.parent_id = layout.checkpoint_id(log.record(parent)[layout.TIME], parent)
        if number == log.info.last:
            self.step_records = []
        elif child or self.is_head:
            self.step_records = log.step_records(number, ending_at=child - 1 if child else log.info.last)
        else:
            self.step_records = log.step_records(number)
        self.amended: dict[str, Patch] = {}
        self.stop: Stop | None = None
        self._plan = record[layout.NEXT : layout.FRONTIER + 1]
        for _, later in self.step_records:
            if later[TYPE] == STOP:
                self.stop = Stop(later[2], tuple(map(str, later[3])), later[4] or {})
            elif later[TYPE] != AMENDMENT:
                self.stop = None if self.is_head else self.stop  # The run has gone on.
            elif later[2] or live:
                self.amended = later[3]
                self._plan = later[4] or self._plan
        self.next: tuple[str, ...] = tuple(map(str, self._plan[0]))
        self.barriers: dict[str, list[str]] = (
            {name: list(arrived) for name, arrived in self._plan[1].items()} if self._plan[1] else {}
        )
        self._committed = (
            [] if self.is_head else self._results_within(child or number + len(self.step_records) + 1)
        )

    def _results_within(self, number: int) -> list[Record]:
        """The results that record `number` holds, if it is a child of this checkpoint."""
        child = self.log.find(number, forward=True)
        if child is None or child[TYPE] != CHECKPOINT or child[BACK] != number - self.number:
            return []
        return [
            result
            for result in child[layout.RESULTS]
            if type(result) is not int and result[layout.WRITES] is not None
        ]

    def fetch(self) -> Checkpoint:
        """Read the state from storage now, so that asking for `values` later does not block."""
        _ = self.stored
        return self

    def copy(self) -> Checkpoint:
        """One that decodes values of its own, provided that this one has decoded none."""
        twin = object.__new__(Checkpoint)
        twin.__dict__ = self.__dict__.copy()
        return twin

    def __repr__(self) -> str:
        return f"<Checkpoint {self.id} of thread {self.thread_id!r}, step {self.step}>"

    @_Lazy
    def stored(self) -> State:
        """The state as plain trees, before any amendment."""
        return self.log.state(self.number, self._walking)

    @property
    def changed(self) -> tuple[str, ...]:
        """The keys that were written on the way here."""
        return tuple(self._record[layout.CHANGES])

    @property
    def trace(self) -> tuple[str, ...]:
        """The nodes whose results were committed on the way here, in write order."""
        with self.log.checked:
            return tuple([result[layout.NODE] for result in self.log.results(self.number)])

    @property
    def line(self) -> int:
        """The line that a child would continue; 0 if the log has moved on since this checkpoint."""
        is_newest = self.number + len(self.step_records) == self.log.info.last
        return self._record[layout.LINE] if is_newest else 0

    def trees(self) -> dict[str, Any]:
        """The state as plain trees. They are shared, and must not be changed."""
        if not self.amended:
            return self.stored.trees
        trees = self.stored.trees.copy()
        with self.log.checked:
            for key, patch in self.amended.items():
                apply(trees, key, patch, {})
        return trees

    @_Lazy
    def values(self) -> dict[str, Any]:
        return {key: self._decode(tree, key) for key, tree in self.trees().items()}

    @_Lazy
    def metadata(self) -> dict[str, Any]:
        own = self._decode(self.log.metadata(self.number), "metadata")
        return {**own, "source": self.source, "step": self.step}

    @_Lazy
    def frontier(self) -> Any:
        return self._decode(self._plan[2], "frontier")

    @_Lazy
    def tasks(self) -> dict[str, TaskState]:
        """What is known of the tasks that ran from this checkpoint."""
        tasks: dict[str, TaskState] = {}
        for _, record in self.step_records:
            if record[TYPE] not in (STOP, AMENDMENT):
                self._note(tasks, record[TYPE], record[2])
        for result in self._committed:
            self._note(tasks, RESULT, result)
        return tasks

    def _note(self, tasks: dict[str, TaskState], record_type: int, fields: Record) -> None:
        name, node = fields[:2]
        task = tasks.get(name) or tasks.setdefault(name, TaskState(name, node))
        decode = self._decode
        task.earlier_error = task.error or task.earlier_error
        if record_type == RESULT:
            task.duration, task.attempts = fields[layout.DURATION :]
            writes = [(key, decode(self._written(key, patch), key)) for key, patch in fields[layout.WRITES]]
            extra = decode(fields[layout.EXTRA], "result")
            task.result = TaskResult(name, node, writes, extra, task.duration, task.attempts)
            task.error = None
            task.interrupts = ()
        elif record_type == ERROR:
            task.error, extra, task.duration, task.attempts = fields[2:]
            task.extra, task.result = decode(extra, "error"), None
        elif record_type == INTERRUPTS:
            task.asked = task.interrupts = tuple(
                Question(*decode(question, "interrupt")) for question in fields[2]
            )
            task.error = task.result = None
            for question in task.interrupts:
                task.answers.pop(question.id, None)
        elif record_type == ANSWERS:
            task.answers.update((id, decode(answer, "answer")) for id, answer in fields[2])
            task.interrupts = tuple(q for q in task.interrupts if q.id not in task.answers)

    def _written(self, key: str, patch: Patch) -> Any:
        patch = self.log.ordinary(patch, self.number)
        return patch[1] if patch[0] == SET else patched(self.stored.trees.get(key), patch)
