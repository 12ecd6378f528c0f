"""What a dataflow run gives back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from wireloop.errors import Issue
from wireloop.kernel.suggest import did_you_mean
from wireloop.kernel.wording import quoted

if TYPE_CHECKING:
    from wireloop.dataflow.executor import GraphExecutor
    from wireloop.dataflow.run import FlowRun
    from wireloop.kernel.interrupts import Interrupt

_FAILURES_SHOWN = 3


@dataclass(frozen=True)
class NodeFailure:
    node_id: str
    node_type: str
    step: int
    error: str

    def __getitem__(self, field: str) -> Any:
        return vars(self)[field]


def verdict(run: FlowRun) -> tuple[str, str | None, str | None]:
    """The run's status and, if that is "error", the error's kind and message."""
    if run.failures:
        shown = [_summary(run, failure) for failure in run.failures[:_FAILURES_SHOWN]]
        more = "; ..." if len(run.failures) > _FAILURES_SHOWN else ""
        return (
            "error",
            "node_error",
            f"{len(run.failures)} node error(s) during run: {'; '.join(shown)}{more}",
        )
    for abort in run.aborts:
        if abort.cause in ("firing_limit", "stalled"):
            return "error", abort.cause, str(abort)
    if any(abort.cause == "stopped" for abort in run.aborts):
        return "stopped", None, None
    return "interrupted" if run.interrupts else "done", None, None


def _summary(run: FlowRun, failure: NodeFailure) -> str:
    path = run.plan.by_id[failure.node_id].flat.path
    where = f" (in {' > '.join(path)})" if len(path) > 1 else ""
    return f"{failure.node_id}@step{failure.step}: {failure.error}{where}"


class RunResult:
    """`result[name]` is `result.outputs[name]`."""

    status = "done"
    """"done", "stopped", "interrupted" or "error"."""
    error: str | None = None

    def __init__(self, executor: GraphExecutor, run: FlowRun) -> None:
        self.executor = executor
        self._run = run
        self.steps = run.step
        """How many iterations the primary loop finished."""
        self.outputs: dict[str, Any] = {}
        """The last value of each run output that took one."""
        for node, value in run.flow.taken.items():
            if node.output_name is not None:
                self.outputs[node.output_name] = value
        self.containers = run.containers.to_dict() if run.containers else {}
        """`{container: {state: value}}`; see `Container.to_dict`."""

    @property
    def terminated(self) -> bool:
        """Whether the primary loop ended by its `stop` or its budget, or a node raised `StopExecution`."""
        return self._run.terminated

    @property
    def metrics(self) -> Any:
        """The `metrics` of the last node result in which both that and `done` were true."""
        return self._run.metrics

    @property
    def node_errors(self) -> list[NodeFailure]:
        return list(self._run.failures)

    @property
    def warnings(self) -> list[Issue]:
        return [*self._run.plan.graph.warnings, *self._run.warnings]

    @property
    def interrupts(self) -> tuple[Interrupt, ...]:
        """The questions that the run waits on."""
        return self._run.interrupts

    @property
    def usage(self) -> Mapping[str, int]:
        """The token counts of the run's model calls."""
        return self._run.usage

    def node_state(self, node_id: str) -> dict[str, Any]:
        """What the node kept in `ctx`."""
        return self.executor.node_state(node_id)

    def __getitem__(self, name: str) -> Any:
        if name in self.outputs:
            return self.outputs[name]
        declared = self._run.plan.graph.run_outputs
        if name in declared:
            raise KeyError(f"The output {name!r} took no value in this run, which ended as {self.status!r}.")
        raise KeyError(
            f"The graph has no output {name!r}; it has {quoted(declared)}.{did_you_mean(name, declared)}"
        )

    def __contains__(self, name: str) -> bool:
        return name in self.outputs

    def __repr__(self) -> str:
        return f"RunResult(status={self.status!r}, steps={self.steps}, outputs={self.outputs!r})"
