"""A checkpoint as its readers see it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Generic, TypeVar

from wireloop.checkpoint import layout
from wireloop.checkpoint.changes import SET, Patch, apply, value_after
from wireloop.checkpoint.codec import ATOMS, thaw, to_json
from wireloop.checkpoint.errors import NONSENSE
from wireloop.checkpoint.layout import (
    AGE,
    AMENDMENT,
    ANSWERS,
    BACK,
    CHECKPOINT,
    ERROR,
    INTERRUPTS,
    METADATA,
    NEXT,
    RESULT,
    RESULTS,
    SOURCE,
    STEP,
    STOP,
    TIME,
    TYPE,
    WRITES,
    Record,
    checkpoint_id,
    iso_time,
)
from wireloop.checkpoint.log import Content, Log, State
from wireloop.checkpoint.pages import WALK_WINDOW
from wireloop.checkpoint.records import BARRIER, PRIVATE, Question, Stop, TaskResult, TaskState

T = TypeVar("T")
_node_of = itemgetter(layout.NODE)


class _Lazy(Generic[T]):
    """A checked `cached_property`, without the lock that Python 3.11 shares among all instances."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> T:
        try:
            value = self._compute(instance)
        except NONSENSE as error:
            instance.log.blame(error)
        setattr(instance, self._name, value)
        return value


def _as_json(tree: Any, name: str) -> Any:
    return to_json(tree)


class Checkpoint:
    """One checkpoint and the step that follows it. Values are decoded when first asked for, and are new."""

    step_records: Sequence[tuple[int, Record]] = ()
    amended: Mapping[str, Patch] = {}
    stop: Stop | None = None
    is_eventful = False
    """Whether a task of its step has failed, asked or been answered."""
    _committed: Sequence[Any] = ()
    """The results as the next checkpoint holds them."""
    _names: tuple[str, str | None, str] | None = None

    _content: Content | None = None
    """The state before any amendment, and the metadata."""
    _amended_plan: Record | None = None

    def __init__(self, log: Log, number: int, live: bool, plain: bool, child: int = 0) -> None:
        """Its tasks are those of the step that led to `child`, if given, and else of the first one tried."""
        self.log, self.number = log, number
        self.record = record = log.record(number)
        self.decode: Callable[[Any, str], Any] = _as_json if plain else thaw
        self.step: int = record[STEP]
        self.source: str = record[SOURCE]
        self.is_head = is_head = number == log.head()
        names = record[NEXT]
        after = None if is_head or child > number + 1 else log.find(number + 1, True)
        if after and after[TYPE] == CHECKPOINT and after[BACK] == 1:
            self._committed = after[RESULTS]
        elif number != log.info.last:
            self._read_step(live, child)
            names = self._plan[0]
        "".join(names)  # Refuses a name that is no text.
        self.next: tuple[str, ...] = tuple(names)

    @property
    def _plan(self) -> Record:
        return self._amended_plan or self.record[NEXT:METADATA]

    def _read_step(self, live: bool, child: int) -> None:
        log, number = self.log, self.number
        end = child - 1 if child else log.info.last if self.is_head else None
        self.step_records = log.step_records(number, end)
        for _, later in self.step_records:
            if later[TYPE] == STOP:
                self.stop = Stop(later[2], tuple(map(str, later[3])), later[4] or {})
            elif later[TYPE] != AMENDMENT:
                self.stop = None if self.is_head else self.stop  # The run has gone on.
                self.is_eventful |= later[TYPE] != RESULT
            elif later[2] or live:
                self.amended = later[3]
                self._amended_plan = later[4] or self._amended_plan
        if not self.is_head:
            child = child or number + len(self.step_records) + 1
            after = log.find(child, forward=True)
            if after and after[TYPE] == CHECKPOINT and after[BACK] == child - number:
                self._committed = after[RESULTS]

    def fetch(self, window: int = 0) -> Checkpoint:
        """Read the state now, so that asking for anything later does not block.

        A walk through history says how many checkpoints it will ask for from here back.
        """
        if window:
            self._content = self.log.walk_to(self.number, window)
        else:
            state = self.stored = self.log.state(self.number)
            self._content = state.trees, state.metadata
        return self

    def _unamended(self) -> dict[str, Any]:
        if self._content is None:
            try:
                self._content = self.log.walk_to(self.number, WALK_WINDOW)
            except NONSENSE as error:
                self.log.blame(error)
        return self._content[0]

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
        return self.log.state(self.number)

    def names(self) -> tuple[str, str | None, str]:
        """Its `id`, `parent_id` and `created_at`."""
        if self._names is None:
            number, time, back = self.number, self.record[TIME], self.record[BACK]
            try:
                own = checkpoint_id(time, number)
                parent = checkpoint_id(time - self.record[AGE], number - back) if back else None
                self._names = own, parent, iso_time(time)
            except NONSENSE as error:
                self.log.blame(error)
        return self._names

    @property
    def id(self) -> str:
        return self.names()[0]

    @property
    def parent_id(self) -> str | None:
        return self.names()[1]

    @property
    def created_at(self) -> str:
        return self.names()[2]

    @property
    def thread_id(self) -> str:
        return self.log.thread

    @property
    def ns(self) -> str:
        return self.log.info.ns

    @property
    def barriers(self) -> dict[str, list[str]]:
        stored = self._amended_plan[1] if self._amended_plan else self.record[layout.BARRIERS]
        if not stored:
            return {}
        trees = self.trees() if stored is True else {}
        with self.log.checked:
            if stored is not True:
                return {name: list(arrived) for name, arrived in stored.items()}
            return {tree[0]: sorted(tree[1:]) for key, tree in trees.items() if key.startswith(BARRIER)}

    @property
    def trace(self) -> tuple[str, ...]:
        """The nodes whose results were committed on the way here, in write order."""
        try:
            return tuple(map(_node_of, self.log.results(self.number)))
        except NONSENSE as error:
            self.log.blame(error)

    @property
    def line(self) -> int:
        """The line that a child would continue; 0 if the log has moved on since this checkpoint."""
        is_newest = self.number + len(self.step_records) == self.log.info.last
        return self.record[layout.LINE] if is_newest else 0

    @property
    def base(self) -> int:
        """The nearest checkpoint that has a snapshot, which may be this one; 0 if there is none."""
        snapshot = self.record[layout.SNAPSHOT]
        return self.number if type(snapshot) is dict else int(snapshot)

    def trees(self) -> dict[str, Any]:
        """The state as plain trees. They are shared, and must not be changed."""
        trees = self._content[0] if self._content else self._unamended()
        if not self.amended:
            return trees
        trees = trees.copy()
        with self.log.checked:
            for key, patch in self.amended.items():
                apply(trees, key, patch, {})
        return trees

    def new_values(self, private: bool = True) -> dict[str, Any]:
        values = {}
        for key, tree in self.trees().items():
            if private or key[:1] != PRIVATE:
                values[key] = tree if type(tree) in ATOMS else self.decode(tree, key)
        return values

    values = _Lazy(new_values)

    def new_metadata(self) -> dict[str, Any]:
        tree = self._content[1] if self._content else self.log.metadata(self.number)
        metadata: dict[str, Any] = self.decode(tree, "metadata")
        metadata["source"], metadata["step"] = self.source, self.step
        return metadata

    metadata = _Lazy(new_metadata)

    @_Lazy
    def frontier(self) -> Any:
        return self.decode(self._plan[2], "frontier")

    def new_tasks(self) -> dict[str, TaskState]:
        """What is known of the tasks that ran from this checkpoint."""
        tasks: dict[str, TaskState] = {}
        for _, record in self.step_records:
            if record[TYPE] not in (STOP, AMENDMENT):
                self._note(tasks, record[TYPE], record[2])
        for result in self._committed:
            if type(result) is not int and result[WRITES] is not None:
                self._note(tasks, RESULT, result)
        return tasks

    tasks = _Lazy(new_tasks)

    def results(self) -> list[Record]:
        """The stored results of its step. If that `is_eventful`, only `tasks` says which of them count."""
        results = []
        for _, record in self.step_records:
            if record[TYPE] == RESULT:
                results.append(record[2])
        for result in self._committed:
            if type(result) is not int and result[WRITES] is not None:
                results.append(result)
        return results

    def writes_of(self, result: Record) -> list[tuple[str, Any]]:
        writes = []
        for key, patch in result[WRITES]:
            tree = patch[1] if patch[0] == SET else self._written(key, patch)
            writes.append((key, tree if type(tree) in ATOMS else self.decode(tree, key)))
        return writes

    def _note(self, tasks: dict[str, TaskState], record_type: int, fields: Record) -> None:
        name, node = fields[:2]
        task = tasks.get(name) or tasks.setdefault(name, TaskState(name, node))
        decode = self.decode
        task.earlier_error = task.error or task.earlier_error
        if record_type == RESULT:
            task.duration, task.attempts = fields[layout.DURATION :]
            writes = self.writes_of(fields)
            extra = decode(fields[layout.EXTRA], "result")
            task.result = TaskResult(name, node, writes, extra, task.duration, task.attempts)
            task.error = None
            task.interrupts = ()
        elif record_type == ERROR:
            task.error, extra, task.duration, task.attempts = fields[2:]
            task.extra, task.result = decode(extra, "error"), None
        elif record_type == INTERRUPTS:
            task.asked = task.interrupts = tuple(
                Question(id, decode(self._written(id, patch), "interrupt"), decode(schema, "response_schema"))
                for id, patch, schema in fields[2]
            )
            task.error = task.result = None
            for question in task.interrupts:
                task.answers.pop(question.id, None)
        elif record_type == ANSWERS:
            task.answers.update((id, decode(self._written(id, patch), "answer")) for id, patch in fields[2])
            task.interrupts = tuple(q for q in task.interrupts if q.id not in task.answers)

    def _written(self, key: str, patch: Patch) -> Any:
        patch = self.log.ordinary(patch, self.number)
        return patch[1] if patch[0] == SET else value_after(self._unamended(), key, patch)
