"""What the journal is told when a dataflow run stops short: at a question, a failure or a stop."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from wireloop.checkpoint.records import questions_of

if TYPE_CHECKING:
    from wireloop.dataflow.firing import Firing
    from wireloop.dataflow.plan import PlannedNode
    from wireloop.dataflow.run import FlowRun
    from wireloop.kernel.interrupts import Interrupt


class Halt(NamedTuple):
    node: PlannedNode | None
    """The node that a resume will begin with."""
    task: Firing | None
    """Its firing, if it had one."""
    error: str
    passed: list[str]
    """The nodes that have had their turn since the last commit."""

    def questions(self, run: FlowRun) -> tuple[Interrupt, ...]:
        """Those that stay open."""
        if self.task is None:
            return ()
        if self.task.reopened:
            return (self.task.reopened,)
        return self.task.left_open or (() if self.error else run.interrupts)

    def record(self, run: FlowRun, phase: str, waiting: list[str]) -> None:
        """All of it is held, and so goes in one transaction with the release of the thread."""
        writer, (node, task, error, _) = run.writer, self
        if node is not None:
            if questions := self.questions(run):
                writer.record_interrupts("halted", node.id, questions_of(questions), hold=True)
            if error:
                details = (task.attempt, task.duration_ms / 1000) if task else ()
                writer.record_error("halted", node.id, error, *details, hold=True)
                if run.parent is not None:
                    run.parent.left_open = questions
        writer.stop(phase, dict.fromkeys([node.id, *waiting]) if node else waiting, hold=True)
