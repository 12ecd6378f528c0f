"""What a topology's run keeps in the journal."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.records import Question, TaskResult, questions_of
from wireloop.errors import BadInputError, GraphInterrupt
from wireloop.graph.topology.channels import Channels, Write
from wireloop.graph.topology.registry import State
from wireloop.kernel.run import NOT_RECORDED

if TYPE_CHECKING:
    from wireloop.checkpoint.writer import Writer
    from wireloop.graph.topology.run import TopologyRun
    from wireloop.graph.topology.task import TopologyTask

_OPEN_STEP = "__resume__"
_WRITES = "~writes"


@dataclass
class OpenStep:
    """What the calls so far have left with a step that has not committed. Tasks go by position."""

    phase: str = ""
    """How the step last paused: "before", "node_interrupt", or not at all."""
    waiting: list[int] = field(default_factory=list)
    """The tasks that paused it. Each resume serves the first."""
    resume_values: dict[int, Any] = field(default_factory=dict)
    answers: dict[int, list[Any]] = field(default_factory=dict)
    failures: dict[int, int] = field(default_factory=dict)
    turns: list[Write] = field(default_factory=list)
    """Resume values, as writes to `messages`."""

    def copy(self) -> OpenStep:
        return OpenStep(**{name: copy(value) for name, value in vars(self).items()})


class TopologyJournal:
    """The run's `Recorder`. A lone task's result goes with its commit; others are recorded as they end."""

    def __init__(self, writer: Writer, channels: Channels, blocking: bool) -> None:
        self.writer, self.channels, self.blocking = writer, channels, blocking
        self.head = writer.start
        self.lone = False
        self._results: dict[str, TaskResult] = {}
        self.asked: dict[str, Sequence[Question]] = {}
        """By task, the questions that were open in this step when the call began."""
        self._lost: list[str] = []
        """The ephemeral channels that have been written."""
        self._saved_open_step = OpenStep()

    def check_kind(self) -> None:
        assert self.head is not None
        if not isinstance(self.head.frontier, dict) or "topology" not in self.head.frontier:
            raise BadInputError(f"Thread {self.head.thread_id!r} is not a topology's. Use another thread_id.")

    def restore_values(self, values: State) -> None:
        assert self.head is not None
        if lost := self.head.frontier["lost"]:
            raise BadInputError(
                f"Thread {self.head.thread_id!r} cannot be continued: it wrote to the ephemeral channel "
                f"{lost[0]!r}, which is not saved. Start a new run, or set its persistence to 'checkpoint'."
            )
        saved = self.head.values
        values.update(
            {name: saved[name] for name in (values.keys() & saved.keys()) - self.channels.ephemeral}
        )

    def restore_open_step(self) -> OpenStep:
        assert self.head is not None
        self._results = {key: task.result for key, task in self.head.tasks.items() if task.result}
        self.asked = {key: task.interrupts for key, task in self.head.tasks.items() if task.interrupts}
        if (saved := self._results.get(_OPEN_STEP)) is not None:
            self._saved_open_step = OpenStep(
                **saved.extra, turns=[(name, value) for name, value in saved.writes]
            )
        return self._saved_open_step.copy()

    def restore_writes(self) -> list[Write]:
        """All that a subgraph's nodes have written so far."""
        assert self.head is not None
        return [(name, value) for name, value in self.head.values.get(_WRITES, ())]

    def replay(self, task: TopologyTask) -> Any:
        result = self._results.get(task.key)
        if result is None or result.node != task.label:
            return NOT_RECORDED
        task.writes, task.recorded = result.writes, True
        if result.extra:
            task.goto, task.sends = result.extra
        return None

    def record(self, task: TopologyTask, result: None, error: Exception | None) -> None:
        if isinstance(error, GraphInterrupt):
            self.writer.record_interrupts(task.key, task.label, questions_of(error.interrupts))
        elif error is not None:
            self.writer.record_error(task.key, task.label, repr(error), task.attempt, task.duration_ms / 1000)
        elif (task.sends or not self.lone) and not self._writes_ephemeral(task):
            self._record_result(task)

    def begin(self, run: TopologyRun, given: Sequence[Write]) -> None:
        """Save the state that a new run starts from."""
        self._lost = sorted(self.channels.ephemeral.intersection(dict(given)))
        self._results, self.asked, self._saved_open_step = {}, {}, OpenStep()
        values = {name: value for name, value in run.values.items() if name not in self.channels.ephemeral}
        if run.writes is not None:
            values[_WRITES] = []
        stale = self.head.values.keys() - values.keys() if self.head else ()
        self._commit(run, values, source="input", removed=stale, metadata={})

    def commit(self, run: TopologyRun, tasks: Sequence[TopologyTask], grew: dict[str, bool]) -> None:
        if run.open and run.open.turns:
            grew["messages"] = False
        written = self._savable(run.values, grew)
        appended = [name for name in written if grew[name]]
        if run.writes is not None:
            written[_WRITES] = [write for write in run.writes if write[0] not in self.channels.ephemeral]
            appended.append(_WRITES)
        results = [
            self._results[task.key] if task.recorded else self._result_of(task, True) for task in tasks
        ]
        self._commit(run, written, results=results, appended=appended)
        self._results, self.asked, self._saved_open_step = {}, {}, OpenStep()

    def stop(self, run: TopologyRun, phase: str, tasks: Sequence[TopologyTask] = ()) -> None:
        """Leave the step open. A failure keeps its earlier pause, so that the answer can be sent again."""
        step = run.open or OpenStep()
        if phase == "failed":
            step = replace(self._saved_open_step, failures=step.failures)
        with self.writer.batch():
            for task in tasks:
                if task.rejection is not None:
                    self.record(task, None, task.rejection)
                elif phase == "failed" and isinstance(task.error, GraphInterrupt) and task.key in self.asked:
                    self.writer.record_interrupts(task.key, task.label, self.asked[task.key])
                elif task.finished and not task.recorded:
                    self._record_result(task)
            if step != self._saved_open_step:
                facts = {name: value for name, value in vars(step).items() if name != "turns"}
                self.writer.record(TaskResult(_OPEN_STEP, _OPEN_STEP, step.turns, facts))
            self.writer.stop(phase, run.ready, run.signals)

    def _commit(self, run: TopologyRun, written: State, **details: Any) -> None:
        frontier = {"topology": run.plan.name, "lost": self._lost}
        self.writer.commit(
            written, step=run.step, next=run.ready, barriers=run.signals, frontier=frontier, **details
        )

    def _savable(self, values: State, names: dict[str, Any]) -> State:
        if lost := self.channels.ephemeral.intersection(names):
            self._lost = sorted(lost.union(self._lost))
        return {name: values[name] for name in names if name not in lost}

    def _writes_ephemeral(self, task: TopologyTask) -> bool:
        return any(name in self.channels.ephemeral for name, _ in task.writes)

    def _record_result(self, task: TopologyTask) -> None:
        result = self._results[task.key] = self._result_of(task, False)
        self.writer.record(result)
        task.recorded = True

    def _result_of(self, task: TopologyTask, committing: bool) -> TaskResult:
        writes = [*task.writes]
        if committing and self.channels.ephemeral:
            writes = [write for write in writes if write[0] not in self.channels.ephemeral]
        routing = [task.goto, task.sends] if task.goto or task.sends else None
        return TaskResult(task.key, task.label, writes, routing, task.duration_ms / 1000, task.attempt)
