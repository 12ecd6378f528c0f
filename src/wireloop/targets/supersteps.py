"""A compiled `StateGraph`, or a loaded topology, as a target."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection
from typing import Any

from wireloop.constants import START
from wireloop.errors import BadInputError, Issue, RunCancelled
from wireloop.graph.outputs import INTERRUPT
from wireloop.kernel.driver import run_sync
from wireloop.kernel.events import RunEvent, kinds_of
from wireloop.kernel.wording import headline
from wireloop.targets.base import RunReport, RunRequest, Target
from wireloop.types import Command


class _Follower:
    """Fills in a report from a run's events, passes them on, and stops the run on request."""

    def __init__(self, request: RunRequest) -> None:
        self.request, self.trace = request, list[str]()
        self.report = RunReport("done", trace=self.trace)
        self.began = False
        self.passed_on = kinds_of(request.on_event) if request.on_event else ()
        self.kinds = {"graph_start", "step_end", "graph_complete", "graph_error", *self.passed_on}

    def __call__(self, event: RunEvent) -> object:
        report, request = self.report, self.request
        if (run := event.run) is not None and not event.namespace:
            self.began = True
            if event.kind == "step_end":
                if names := [name for name in event.data["trace"] if name != START]:
                    self.trace += names
                    report.steps += 1
                if request.stop_event is not None and request.stop_event.is_set():
                    run.cancel()
            elif event.kind in ("graph_complete", "graph_error"):
                report.status, report.usage, report.warnings = event.status or "done", run.usage, run.warnings
        return request.on_event(event) if request.on_event and event.kind in self.passed_on else None


class _SuperStepTarget(Target):
    @property
    def node_names(self) -> Collection[str]:
        return [name for name in self.graph.nodes if name != START]

    def mermaid(self) -> str:
        return str(self.graph.get_graph().draw_mermaid())

    def _run(self, inputs: dict[str, Any], request: RunRequest) -> RunReport:
        follower = _Follower(request)
        report = follower.report
        try:
            self._call(inputs, request, report, {"on_event": follower, "global_hooks": request.hooks})
        except RunCancelled:
            report.status = "stopped"
        except Exception as error:
            if not follower.began:
                raise
            report.status, report.exception = "error", error
            report.error = "\n".join([headline(error), *getattr(error, "__notes__", ())])
        return report

    @abstractmethod
    def _call(
        self, inputs: dict[str, Any], request: RunRequest, report: RunReport, watch: dict[str, Any]
    ) -> None:
        """Run the graph with the keywords in `watch`, and put its result in `report`."""


class StateGraphTarget(_SuperStepTarget):
    kind = "stategraph"

    @property
    def input_names(self) -> Collection[str] | None:
        schema = self.graph.spec.input
        return None if schema.root else schema.keys

    def check(self) -> list[Issue]:
        return []  # It was checked when it was compiled.

    def _call(
        self, inputs: dict[str, Any], request: RunRequest, report: RunReport, watch: dict[str, Any]
    ) -> None:
        graph, saver = self.graph, request.saver
        if graph.checkpointer is not saver:
            graph = graph.copy({"checkpointer": saver})
        config: dict[str, Any] = {"configurable": {"thread_id": request.thread_id} if saver else {}}
        if request.step_budget is not None:
            config["recursion_limit"] = request.step_budget + 1
        if saver and request.thread_id and request.from_step is not None:
            config["configurable"]["checkpoint_id"] = saver.find_step(request.thread_id, request.from_step)
        given: Any = inputs
        if request.resume:
            given = None if request.answer is None else Command(resume=request.answer)
        if graph.needs_async:
            output = run_sync(graph.ainvoke(given, config, **watch))
        else:
            output = graph.invoke(given, config, **watch)
        report.outputs = output if isinstance(output, dict) else {} if output is None else {"output": output}
        report.interrupts = report.outputs.pop(INTERRUPT, ())


class TopologyTarget(_SuperStepTarget):
    kind = "topology"

    @property
    def input_names(self) -> Collection[str]:
        return list(self.graph.channels)

    def check(self) -> list[Issue]:
        return list(self.graph.warnings)

    def _call(
        self, inputs: dict[str, Any], request: RunRequest, report: RunReport, watch: dict[str, Any]
    ) -> None:
        if request.from_step is not None:
            raise BadInputError("A topology's thread can be resumed only from where it stopped.")
        graph = self.graph.with_checkpointer(request.saver)
        if request.step_budget is not None:
            watch["max_steps"] = request.step_budget
        if request.resume:
            result = graph.resume(request.thread_id, request.answer, **watch)
        else:
            result = graph.run(inputs, thread_id=request.thread_id, **watch)
        report.status = "done" if result.status == "completed" else result.status
        report.outputs, report.trace, report.interrupts = result.values, result.trace, result.interrupts
