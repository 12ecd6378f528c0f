"""What a topology's run keeps in the journal."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.records import Question, Result, questions_of
from wireloop.errors import BadInputError, GraphInterrupt
from wireloop.graph.topology.channels import Write
from wireloop.graph.topology.registry import State
from wireloop.kernel.run import NOT_RECORDED

if TYPE_CHECKING:
    from wireloop.checkpoint.writer import Writer
    from wireloop.graph.topology.plan import Plan
    from wireloop.graph.topology.run import TopologyRun
    from wireloop.graph.topology.task import TopologyTask

_OPEN_STEP = "__resume__"
_WRITES = "~writes"
_SENDS = "~sends"
"""Among a result's writes, where Sends may borrow from the channels."""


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


_UNTOUCHED = OpenStep()


class TopologyJournal:
    """The run's `Recorder`. A lone task's result goes with its commit; others are recorded as they end."""

    def __init__(self, writer: Writer, plan: Plan, blocking: bool) -> None:
        self.writer, self.blocking, self._ephemeral = writer, blocking, plan.channels.ephemeral
        self.head = writer.start
        self._results: dict[str, Result] = {}
        self.asked: dict[str, Sequence[Question]] = {}
        """By task, the questions that were open in this step when the call began."""
        self._frontier: dict[str, Any] = {"topology": plan.name, "lost": []}
        """`lost` has the ephemeral channels that have been written."""
        self._saved_open_step = _UNTOUCHED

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
        values.update({name: saved[name] for name in (values.keys() & saved.keys()) - self._ephemeral})

    def restore_open_step(self) -> OpenStep:
        assert self.head is not None
        results = {key: task.result for key, task in self.head.tasks.items() if task.result}
        self._results = {**results}
        self.asked = {key: task.interrupts for key, task in self.head.tasks.items() if task.interrupts}
        if (saved := results.get(_OPEN_STEP)) is not None:
            self._saved_open_step = OpenStep(
                **saved.extra, turns=[(name, value) for name, value in saved.writes]
            )
        return self._saved_open_step.copy()

    def restore_writes(self) -> list[Write]:
        """All that a subgraph's nodes have written so far."""
        assert self.head is not None
        return [(name, value) for name, value in self.head.values.get(_WRITES, ())]

    def replay(self, task: TopologyTask) -> Any:
        if task.key not in self._results:
            return NOT_RECORDED
        _, label, writes, routing, *_ = self._results[task.key]
        if label != task.label:
            return NOT_RECORDED
        task.writes, task.recorded = [write for write in writes if write[0] != _SENDS], True
        if routing:
            task.goto, task.sends = routing[0], dict(writes).get(_SENDS, routing[1])
        return None

    def record(self, task: TopologyTask, result: None, error: Exception | None) -> None:
        if isinstance(error, GraphInterrupt):
            self.writer.record_interrupts(task.key, task.label, questions_of(error.interrupts))
        elif error is not None:
            self.writer.record_error(task.key, task.label, repr(error), task.attempt, task.duration_ms / 1000)
        elif (task.sends or task.fans_out) and not self._writes_ephemeral(task):
            self._record_result(task)

    def begin(self, run: TopologyRun, given: Mapping[str, Any]) -> None:
        """Save the state that a new run starts from."""
        self._results, self.asked, self._saved_open_step = {}, {}, _UNTOUCHED
        values = run.values.copy()
        if self._ephemeral:
            self._note_lost(given)
            values = {name: value for name, value in values.items() if name not in self._ephemeral}
        if run.writes is not None:
            values[_WRITES] = []
        stale = self.head.trees().keys() - values.keys() if self.head else ()
        self.writer.commit(
            values,
            run.step,
            next=run.ready,
            removed=stale,
            source="input",
            frontier=self._frontier,
            metadata={},
        )

    def results_of(self, tasks: Sequence[TopologyTask]) -> list[Result]:
        return [self._results[task.key] if task.recorded else _result_of(task) for task in tasks]

    def commit(self, run: TopologyRun, results: list[Result], grew: dict[str, bool]) -> None:
        if run.open is not None and run.open.turns:
            grew["messages"] = False
        if self._ephemeral:
            self._note_lost(grew)
            results = [(*result[:2], self._savable(result[2]), *result[3:]) for result in results]
        written, appended = {}, []
        for name in grew:
            if name not in self._ephemeral:
                written[name] = run.values[name]
                if grew[name]:
                    appended.append(name)
        if run.writes is not None:
            written[_WRITES] = self._savable(run.writes)
            appended.append(_WRITES)
        hold = not run.ready and run.plain and run.parent is None  # It goes with the release of the thread.
        self.writer.commit(
            written,
            run.step,
            results,
            run.ready,
            appended,
            None,
            (),
            hold,
            "loop",
            None,
            self._frontier,
            None,
            run.signals,
        )
        if self._results or run.open is not None:
            self._results, self.asked, self._saved_open_step = {}, {}, _UNTOUCHED

    def stop(self, run: TopologyRun, phase: str, tasks: Sequence[TopologyTask] = ()) -> None:
        """Leave the step open. A failure keeps its earlier pause, so that the answer can be sent again."""
        step = run.open or _UNTOUCHED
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
                self.writer.record((_OPEN_STEP, _OPEN_STEP, step.turns, facts, 0.0, 1))
            self.writer.stop(phase, run.ready, run.signals)

    def _note_lost(self, written: Iterable[str]) -> None:
        if lost := self._ephemeral.intersection(written):
            self._frontier = self._frontier | {"lost": sorted(lost.union(self._frontier["lost"]))}

    def _savable(self, writes: Iterable[Write]) -> list[Write]:
        return [write for write in writes if write[0] not in self._ephemeral]

    def _writes_ephemeral(self, task: TopologyTask) -> bool:
        return bool(self._ephemeral) and any(name in self._ephemeral for name, _ in task.writes)

    def _record_result(self, task: TopologyTask) -> None:
        result = self._results[task.key] = _result_of(task)
        self.writer.record(result)
        task.recorded = True


def _result_of(task: TopologyTask) -> Result:
    routing = [task.goto, []] if task.goto or task.sends else None
    writes = [*task.writes, (_SENDS, [[*send] for send in task.sends])] if task.sends else task.writes
    return task.key, task.label, writes, routing, task.duration_ms / 1000, task.attempt
