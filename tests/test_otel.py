import asyncio
import threading
from typing import TypedDict

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai
from opentelemetry.trace import SpanKind, StatusCode, get_current_span

from tests.model_server import PROMPT_TOKENS, Fail, ModelServer, Say
from wireloop import Graph, node
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.graph import START, MessagesState, StateGraph
from wireloop.nodes.model import ChatModel
from wireloop.otel import Tracing
from wireloop.prebuilt import ToolNode
from wireloop.types import RetryPolicy, Send, interrupt


class State(TypedDict):
    items: list


class Collector:
    def __init__(self):
        self.exporter, provider = InMemorySpanExporter(), TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.listener, self.tracer = Tracing(provider), provider.get_tracer("user")

    def named(self, name):
        return [span for span in self.exporter.get_finished_spans() if span.name == name]

    def paths(self):
        """Each span's name after those of its ancestors, all of which must have ended."""
        spans = {span.context.span_id: span for span in self.exporter.get_finished_spans()}

        def path(span):
            return f"{path(spans[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return sorted(map(path, spans.values()))


@pytest.fixture
def spans(caplog):
    yield Collector()
    assert not [record for record in caplog.get_records("call") if record.levelname in ("WARNING", "ERROR")]


@pytest.fixture
def traced(call, spans):
    def traced_call(graph, *arguments):
        method = "run" if isinstance(graph, Graph) else "invoke"
        return call(graph, method, *arguments, on_event=spans.listener)

    return traced_call


def single(function, name="one", checkpointer=None, **policies):
    builder = StateGraph(State).add_node("work", function, **policies).add_edge(START, "work")
    return builder.compile(name=name, checkpointer=checkpointer)


def test_spans_nest_from_the_callers_through_subgraphs_to_the_nodes_own(spans, traced):
    def work(state):
        with spans.tracer.start_as_current_span("query"):
            return {}

    child = single(work, "child")
    builder = (
        StateGraph(State)
        .add_node("inner", lambda state: child.invoke(state) and {})
        .add_node("last", lambda state: {})
    )
    builder.add_conditional_edges(START, lambda state: [Send("inner", state)] * 2).add_edge("inner", "last")
    with spans.tracer.start_as_current_span("request") as request:
        traced(builder.compile(name="parent"), {"items": []})
        assert get_current_span() is request

    step = "request > run parent > step"
    branch = ["node inner", "run child", "step", "node work", "query"]
    inner = [" > ".join([step, *branch[:depth]]) for depth in range(1, 6)]
    assert spans.paths() == sorted(
        ["request", "request > run parent", step, step, f"{step} > node last", *inner * 2]
    )
    assert len({span.parent.span_id for span in spans.named("run child")}) == 2


def test_a_dataflow_loop_has_a_step_for_each_iteration(spans, traced):
    graph = Graph(name="count", step_budget=3)
    add, loop = graph.add(node(lambda n: n + 1), id="add"), graph.loop(carry=["n"])
    loop.seed("n", graph.graph_in("n").out("value"))
    loop.feed("n", add.in_("n"))
    loop.carry("n", add.out("value"))
    traced(graph, {"n": 0})
    steps = {span.context.span_id: span.attributes["wireloop.step"] for span in spans.named("step")}
    assert (
        [steps[span.parent.span_id] for span in spans.named("node add")]
        == [0, 1, 2]
        == sorted(steps.values())
    )
    assert spans.named("run count")[0].attributes["wireloop.status"] == "done"


def test_nodes_that_run_ahead_have_spans_of_their_real_times(spans, traced):
    both_running, second_ended = threading.Barrier(2), threading.Event()

    @node(independent=True)
    def first():
        both_running.wait(60)
        second_ended.wait(60)

    @node(independent=True)
    def second():
        with spans.tracer.start_as_current_span("query"):
            both_running.wait(60)
        second_ended.set()

    graph = Graph(name="overlap")
    graph.add(first, id="first")
    graph.add(second, id="second")
    traced(graph)
    assert "run overlap > step > node second > query" in spans.paths()
    assert spans.named("node second")[0].start_time < spans.named("node first")[0].end_time


def test_a_tool_call_is_a_span_under_its_node(spans, traced):
    def add(a: int) -> int:
        """Add one."""
        return a + 1

    graph = (
        StateGraph(MessagesState)
        .add_node("tools", ToolNode([add]))
        .add_edge(START, "tools")
        .compile(name="a")
    )
    call = {"name": "add", "args": {"a": 1}, "id": "call_1"}
    traced(graph, {"messages": [{"role": "assistant", "content": "", "tool_calls": [call]}]})
    assert "run a > step > node tools > execute_tool add" in spans.paths()
    assert dict(spans.named("execute_tool add")[0].attributes) == {
        gen_ai.GEN_AI_OPERATION_NAME: "execute_tool",
        gen_ai.GEN_AI_TOOL_NAME: "add",
        gen_ai.GEN_AI_TOOL_CALL_ID: "call_1",
    }


def test_a_failure_marks_its_node_and_its_run_and_each_attempt_is_recorded(spans, traced):
    def work(state):
        raise ConnectionError("down")

    with pytest.raises(ConnectionError):
        traced(single(work, retry_policy=RetryPolicy(initial_interval=0.001)), {"items": []})
    (failed,), (run,) = spans.named("node work"), spans.named("run one")
    assert failed.status.status_code == run.status.status_code == StatusCode.ERROR
    assert (failed.attributes["error.type"], failed.attributes["wireloop.attempts"]) == ("ConnectionError", 3)
    assert [event.attributes["exception.message"] for event in failed.events] == ["down"] * 3


def test_an_interrupt_is_no_error(spans, traced):
    graph = single(lambda state: interrupt("May I?"), checkpointer=InMemorySaver())
    traced(graph, {"items": []}, {"configurable": {"thread_id": "t"}})
    for span in (*spans.named("node work"), run := spans.named("run one")[0]):
        assert (span.attributes["wireloop.status"], span.status.status_code) == (
            "interrupted",
            StatusCode.UNSET,
        )
    assert run.attributes["wireloop.thread.id"] == "t"


def test_a_cancelled_run_leaves_no_span_open(spans):
    async def main():
        async def work(state):
            run.cancel()
            await asyncio.Event().wait()

        run = asyncio.create_task(single(work).ainvoke({"items": []}, on_event=spans.listener))
        await asyncio.wait([run])

    asyncio.run(main())
    assert spans.paths() == ["run one", "run one > step", "run one > step > node work"]
    assert spans.named("node work")[0].attributes["wireloop.status"] == "cancelled"


def test_model_calls_follow_the_genai_conventions_and_keep_no_text(spans, traced, monkeypatch):
    def work(state):
        return {"items": [ChatModel(model="tiny", temperature=0.5).complete(state["items"][0]).text]}

    with ModelServer(Fail(429, retry_after="0"), Say("secret answer")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "secret-key")
        graph = single(work, retry_policy=RetryPolicy(initial_interval=0.001))
        traced(graph, {"items": ["secret question"]})

    refused, answered = spans.named("chat tiny")
    assert spans.paths().count("run one > step > node work > chat tiny") == 2
    assert (refused.status.status_code, refused.attributes["error.type"]) == (
        StatusCode.ERROR,
        "ModelUnavailableError",
    )
    assert answered.kind == SpanKind.CLIENT
    assert dict(answered.attributes) == {
        gen_ai.GEN_AI_OPERATION_NAME: "chat",
        gen_ai.GEN_AI_PROVIDER_NAME: "openai",
        gen_ai.GEN_AI_REQUEST_MODEL: "tiny",
        gen_ai.GEN_AI_REQUEST_TEMPERATURE: 0.5,
        gen_ai.GEN_AI_RESPONSE_MODEL: "tiny",
        gen_ai.GEN_AI_RESPONSE_ID: "chatcmpl-2",
        gen_ai.GEN_AI_RESPONSE_FINISH_REASONS: ("stop",),
        gen_ai.GEN_AI_USAGE_INPUT_TOKENS: PROMPT_TOKENS,
        gen_ai.GEN_AI_USAGE_OUTPUT_TOKENS: 2,
        "server.address": "127.0.0.1",
    }
    assert "secret" not in "".join(span.to_json() for span in spans.exporter.get_finished_spans())
