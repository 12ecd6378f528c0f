"""OpenTelemetry spans for runs, steps, nodes, model calls and tool calls, as a view of the event stream.

Spans carry names, counts and errors. Inputs, outputs, prompts and answers are never recorded.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from wireloop.errors import MissingExtraError

try:
    from opentelemetry import context, trace
    from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider
except ModuleNotFoundError as missing:
    raise MissingExtraError("Tracing", "otel") from missing

if TYPE_CHECKING:
    from wireloop.kernel.events import RunEvent
    from wireloop.kernel.run import Run

_CALL_ATTRIBUTES = {
    "provider": "gen_ai.provider.name",
    "model": "gen_ai.request.model",
    "temperature": "gen_ai.request.temperature",
    "max_tokens": "gen_ai.request.max_tokens",
    "response_model": "gen_ai.response.model",
    "response_id": "gen_ai.response.id",
    "finish_reasons": "gen_ai.response.finish_reasons",
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "server_address": "server.address",
    "tool": "gen_ai.tool.name",
    "tool_call_id": "gen_ai.tool.call.id",
}


class _OpenSpans:
    """The spans of one run that have not ended."""

    def __init__(self, run: Span) -> None:
        self.run = run
        self.step: Span | None = None
        self.step_number = 0
        self.nodes: dict[int, Span] = {}
        """By the task's `id()`: the task itself would keep its run alive."""
        self.calls: dict[object, Span] = {}

    def end_step(self) -> None:
        if self.step is not None:
            self.step.end()
            self.step = None


class Tracing:
    """An `on_event` callback that makes spans. One serves any number of runs, of both kinds, at once.

    A run's span is a child of the caller's current span, and a node's is the parent of spans made inside it.
    """

    def __init__(self, tracer_provider: TracerProvider | None = None) -> None:
        self._tracer = trace.get_tracer("wireloop", tracer_provider=tracer_provider)
        self._runs: WeakKeyDictionary[Run, _OpenSpans] = WeakKeyDictionary()
        self._handlers: dict[str, Callable[[_OpenSpans, RunEvent], None]] = {
            "graph_complete": self._end_run,
            "graph_error": self._end_run,
            "step_end": self._end_step,
            "node_ahead": self._start_node,
            "node_start": self._start_node,
            "node_retry": self._note_retry,
            "node_finish": self._end_node,
            "node_error": self._end_node,
            "node_interrupt": self._end_node,
            "model_start": partial(self._start_call, "chat", "model", SpanKind.CLIENT),
            "model_end": self._end_call,
            "tool_start": partial(self._start_call, "execute_tool", "tool", SpanKind.INTERNAL),
            "tool_end": self._end_call,
        }
        self.kinds = frozenset({"graph_start", *self._handlers})
        """The kernel builds no other events for this listener; no tokens, in particular."""

    def __call__(self, event: RunEvent) -> None:
        assert event.run is not None
        if event.kind == "graph_start":
            self._start_run(event.run, event)
        elif event.kind in self._handlers and (spans := self._runs.get(event.run)):
            self._handlers[event.kind](spans, event)

    def _start(
        self,
        name: str,
        parent: Span | None,
        attributes: Mapping[str, Any],
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        within = None if parent is None else trace.set_span_in_context(parent)
        return self._tracer.start_span(name, within, kind, _given(attributes))

    def _start_run(self, run: Run, event: RunEvent) -> None:
        attributes = {"wireloop.graph.name": event.graph_name or None, "wireloop.thread.id": run.thread_id}
        # A nested run starts inside its node, so there too the current span is the right parent.
        self._runs[run] = _OpenSpans(self._start(f"run {event.graph_name or 'graph'}", None, attributes))

    def _end_run(self, spans: _OpenSpans, event: RunEvent) -> None:
        assert event.run is not None
        del self._runs[event.run]
        for span in (*spans.calls.values(), *spans.nodes.values()):
            span.set_attribute("wireloop.status", "cancelled")
            span.end()
        spans.end_step()
        spans.run.set_attributes(_given({"wireloop.status": event.status}))
        if event.kind == "graph_error":
            _mark_failed(spans.run, event.error, event.exception)
        spans.run.end()

    def _end_step(self, spans: _OpenSpans, event: RunEvent) -> None:
        # An inner loop's boundary leaves the run in the same step.
        if event.scope_id is None or event.step != spans.step_number:
            spans.end_step()

    def _start_node(self, spans: _OpenSpans, event: RunEvent) -> None:
        if id(event.task) in spans.nodes:  # It began ahead of its turn.
            return
        if spans.step is None or event.step != spans.step_number:
            spans.end_step()
            spans.step_number = event.step
            spans.step = self._start("step", spans.run, {"wireloop.step": event.step})
        attributes = {
            "wireloop.node.id": event.node_id,
            "wireloop.node.type": event.node_type,
            "wireloop.node.parent": event.parent_node_id,
            "wireloop.step": event.step,
        }
        span = spans.nodes[id(event.task)] = self._start(f"node {event.node_id}", spans.step, attributes)
        event.task.on_enter = partial(_make_current, span)

    def _note_retry(self, spans: _OpenSpans, event: RunEvent) -> None:
        if (span := spans.nodes.get(id(event.task))) and event.exception:
            span.record_exception(event.exception, {"wireloop.attempt": event.attempt or 1})

    def _end_node(self, spans: _OpenSpans, event: RunEvent) -> None:
        if (span := spans.nodes.pop(id(event.task), None)) is None:
            return
        status = {"node_finish": "done", "node_error": "error", "node_interrupt": "interrupted"}[event.kind]
        facts = {
            "wireloop.status": status,
            "wireloop.attempts": event.attempt,
            "wireloop.cached": event.cached,
        }
        span.set_attributes(_given(facts))
        if event.kind == "node_error":
            _mark_failed(span, event.error, event.exception)
            if event.exception:
                span.record_exception(event.exception)
        # A node that ran ahead is reported only in its turn, which may be long after it ended.
        began, took = event.task.started_at, event.duration_ms
        span.end(None if began is None or took is None else int(began * 1e9 + took * 1e6))

    def _start_call(
        self, operation: str, subject: str, kind: SpanKind, spans: _OpenSpans, event: RunEvent
    ) -> None:
        assert event.run is not None
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.conversation.id": event.run.thread_id,
            **_call_attributes(event.data),
        }
        name = f"{operation} {event.data.get(subject) or ''}".rstrip()
        parent = spans.nodes.get(id(event.task), spans.run)
        spans.calls[event.data["call"]] = self._start(name, parent, attributes, kind)

    def _end_call(self, spans: _OpenSpans, event: RunEvent) -> None:
        if (span := spans.calls.pop(event.data["call"], None)) is None:
            return
        span.set_attributes(_call_attributes(event.data))
        if error := event.data.get("error"):
            span.set_status(StatusCode.ERROR)
            span.set_attribute("error.type", error)
        span.end()


def _make_current(span: Span) -> None:
    """Never undone, because the context that this changes is the attempt's own copy."""
    context.attach(trace.set_span_in_context(span))


def _mark_failed(span: Span, message: str | None, exception: BaseException | None) -> None:
    span.set_status(StatusCode.ERROR, message)
    span.set_attribute("error.type", type(exception).__qualname__ if exception else "_OTHER")


def _call_attributes(data: Mapping[str, Any]) -> dict[str, Any]:
    return _given({name: data.get(key) for key, name in _CALL_ATTRIBUTES.items()})


def _given(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
