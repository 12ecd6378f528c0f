"""A dataflow graph as a target."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from wireloop.dataflow import Graph
from wireloop.errors import Issue, RunError
from wireloop.targets.base import RunReport, RunRequest, Target


class DataflowTarget(Target):
    kind = "dataflow"
    graph: Graph

    @property
    def input_names(self) -> Collection[str]:
        return self.graph.flat.input_nodes.keys()

    @property
    def node_names(self) -> Collection[str]:
        return [node.id for node in self.graph.flat.nodes]

    def check(self) -> list[Issue]:
        return self.graph.validate()

    def mermaid(self) -> str:
        return self.graph.to_mermaid()

    def _run(self, inputs: dict[str, Any], request: RunRequest, **options: Any) -> RunReport:
        error = exception = None
        if request.answer is not None:
            options["resume"] = request.answer
        try:
            result = self.graph.run(
                None if request.resume else inputs,
                checkpointer=request.saver,
                thread_id=request.thread_id,
                from_step=request.from_step,
                on_event=request.on_event,
                global_hooks=request.hooks,
                step_budget_override=request.step_budget,
                stop_event=request.stop_event,
                **options,
            )
        except RunError as failure:
            result, error, exception = failure.result, str(failure), failure.__cause__
        return RunReport(
            result.status,
            result.outputs,
            result.steps,
            result.metrics,
            result.usage,
            warnings=result.warnings,
            interrupts=result.interrupts,
            error=error,
            exception=exception,
        )
