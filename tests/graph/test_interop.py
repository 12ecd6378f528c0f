"""LangChain inside a graph, and a graph inside LangChain."""

import asyncio
import functools
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from contextvars import ContextVar
from typing import TypedDict
from unittest.mock import MagicMock

import numpy
import pytest
from langchain_core.callbacks import (
    AsyncCallbackHandler,
    BaseCallbackHandler,
    BaseCallbackManager,
    adispatch_custom_event,
    dispatch_custom_event,
)
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda, ensure_config
from langchain_core.tracers import LangChainTracer
from langchain_core.tracers.context import collect_runs, register_configure_hook
from langgraph import graph as langgraph_graph
from langgraph import types as langgraph_types
from langsmith import Client, get_current_run_tree

from tests.model_server import ModelServer, Say
from tests.prebuilt.fakes import Scripted, both_ways
from tests.waiting import PATIENCE
from wireloop import graph as wireloop_graph
from wireloop import types as wireloop_types
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.graph import START, MessagesState, StateGraph
from wireloop.graph.langchain_events import BRIEF_SECONDS
from wireloop.nodes.model import ChatModel
from wireloop.types import Command, RetryPolicy, interrupt


class Count(TypedDict):
    n: int


def chain(*nodes, state=Count, name=None, **options):
    builder, before = StateGraph(state), START
    for node in nodes:
        builder.add_node(node, **options)
        builder.add_edge(before, before := getattr(node, "name", None) or node.__name__)
    return builder.compile(name=name)


def add_one(state):
    return {"n": state["n"] + 1}


async def add_ten(state):
    return {"n": state["n"] + 10}


def talker(text="one two", **model_config):
    model = Scripted(replies=[text]).with_config(**model_config)

    def talk(state):
        return {"messages": model.invoke(state["messages"])}

    return talk


def texts(chunks):
    return [message.content for message, _ in chunks]


def tree(run):
    return {run.name: [tree(child) for child in run.child_runs]} if run.child_runs else run.name


def events_of(graph, *args, **options):
    async def collect():
        return [event async for event in graph.astream_events(*args, **options)]

    return asyncio.run(collect())


@both_ways
def test_langchain_code_in_a_node_gets_that_nodes_config_and_none_is_left_behind(way):
    seen = []

    def first(state):
        seen.append(RunnableLambda(lambda _, config: config).invoke(0))

    def second(state):
        seen.append(ensure_config())

    way.invoke(chain(first, second), {"n": 0}, {"tags": ["t"], "configurable": {"user": "ada"}})
    assert [config["metadata"]["langgraph_node"] for config in seen] == ["first", "second"]
    assert all(config["tags"] == ["t"] and config["configurable"]["user"] == "ada" for config in seen)
    assert ensure_config()["configurable"] == {}


@both_ways
def test_runnables_serve_as_nodes_and_routers(way):
    builder = StateGraph(Count).add_node("step", RunnableLambda(add_one) | RunnableLambda(add_one))
    router = RunnableLambda(
        lambda state, config: "step" if state["n"] < config["metadata"]["to"] else "__end__"
    )
    graph = builder.add_edge(START, "step").add_conditional_edges("step", router).compile()
    assert way.invoke(graph, {"n": 0}, {"metadata": {"to": 5}}) == {"n": 6}


@both_ways
def test_tokens_stream_once_with_their_node_and_tags(way):
    graph = chain(talker(tags=["main"]), state=MessagesState)
    chunks = way.stream(graph, {"messages": "hi"}, stream_mode="messages")
    assert texts(chunks) == ["one ", "two"]
    assert all((meta["langgraph_node"], meta["tags"]) == ("talk", ["main"]) for _, meta in chunks)


@both_ways
def test_a_nostream_model_is_heard_only_through_the_nodes_result(way):
    graph = chain(talker(tags=["nostream"]), state=MessagesState)
    assert texts(way.stream(graph, {"messages": "hi"}, stream_mode="messages")) == ["one two"]


@both_ways
def test_messages_that_a_node_makes_are_streamed_but_not_those_it_was_given(way):
    def echo(state):
        return {"messages": [*state["messages"], AIMessage("made")]}

    def command(state):
        return [Command(update={"messages": [state["messages"][-1], AIMessage("commanded")]})]

    graph = chain(echo, command, state=MessagesState)
    modes = way.stream(graph, {"messages": HumanMessage("hi")}, stream_mode=["messages", "values"])
    chunks = [chunk for mode, chunk in modes if mode == "messages"]
    assert texts(chunks) == ["made", "commanded"]
    assert [message.id for message, _ in chunks] == [message.id for message in modes[-1][1]["messages"][1:]]


@both_ways
def test_messages_that_cannot_be_compared_are_streamed(way):
    def measure(state):
        made = ToolMessage("done", tool_call_id="1", artifact=numpy.arange(3), id="same")
        return {"messages": [made]}

    def again(state):
        return measure(state)

    def answer(state):
        return {"messages": [AIMessage("three")]}

    graph = chain(measure, again, answer, state=MessagesState)
    assert texts(way.stream(graph, {"messages": "hi"}, stream_mode="messages")) == ["done", "three"]


@both_ways
def test_a_subgraphs_tokens_are_streamed_only_on_request(way):
    graph = chain(chain(talker(), state=MessagesState, name="child"), state=MessagesState)
    assert texts(way.stream(graph, {"messages": "hi"}, stream_mode="messages")) == ["one two"]
    nested = way.stream(graph, {"messages": "hi"}, stream_mode="messages", subgraphs=True)
    assert [(ns[0].split(":")[0], message.content) for ns, (message, _) in nested] == [
        ("child", "one "),
        ("child", "two"),
    ]


def test_what_a_node_reads_from_a_childs_stream_is_still_new_to_the_outer_reader():
    child, inner = chain(talker(), state=MessagesState), []

    def relay(state):
        for mode, chunk in child.stream(state, stream_mode=["messages", "values"]):
            if mode == "messages":
                inner.append(chunk)
        return chunk

    outer = list(chain(relay, state=MessagesState).stream({"messages": "hi"}, stream_mode="messages"))
    assert (texts(inner), texts(outer)) == (["one ", "two"], ["one two"])


def test_a_bare_thread_streams_if_it_is_given_the_config():
    def talk(state, config):
        with ThreadPoolExecutor() as pool:
            return {"messages": pool.submit(Scripted(replies=["one two"]).invoke, "hi", config).result()}

    assert texts(chain(talk, state=MessagesState).stream({}, stream_mode="messages")) == ["one ", "two"]


@both_ways
def test_callbacks_see_a_tree_of_graph_nodes_and_models(way):
    graph = chain(chain(talker(), state=MessagesState, name="child"), state=MessagesState)
    with collect_runs() as collector:
        state = way.invoke(graph, {"messages": "hi"}, {"run_name": "outer"})
    (run,) = collector.traced_runs
    assert tree(run) == {"outer": [{"child": [{"child": [{"talk": ["Scripted"]}]}]}]}
    assert run.outputs == state


@both_ways
def test_each_attempt_is_a_run_and_a_pause_is_no_error_of_the_graphs(way):
    failures = [ConnectionError("once")]

    def ask(state):
        if failures:
            raise failures.pop()
        interrupt("Go on?")

    graph = chain(ask, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    with collect_runs() as collector:
        way.invoke(graph, {"n": 1})
    (run,) = collector.traced_runs
    assert (tree(run), run.error, run.outputs) == ({"LangGraph": ["ask", "ask"]}, None, {"n": 1})
    assert "once" in run.child_runs[0].error


@both_ways
def test_a_handler_that_asks_to_can_stop_the_run(way):
    class Guard(BaseCallbackHandler):
        raise_error = True

        def on_chain_start(self, serialized, inputs, *, name, **_):
            if name == "add_one":
                raise PermissionError(name)

    with pytest.raises(PermissionError):
        way.invoke(chain(add_one), {"n": 0}, {"callbacks": [Guard()]})


def test_async_handlers_run_on_the_callers_loop():
    loops = set()

    class Handler(AsyncCallbackHandler):
        async def on_chain_end(self, outputs, **_):
            loops.add(asyncio.get_running_loop())

    async def main():
        await chain(add_one, add_ten).ainvoke({"n": 0}, {"callbacks": [Handler()]})
        assert loops == {asyncio.get_running_loop()}

    asyncio.run(main())


class Recorder(BaseCallbackHandler):
    def __init__(self, run_inline=False):
        self.run_inline, self.names, self.heard, self.threads = run_inline, {None: None}, [], set()

    def on_chain_start(self, serialized, inputs, *, run_id, parent_run_id, name, tags, metadata, **_):
        self.names[run_id] = name
        shown = {key: metadata.get(key) for key in ("langgraph_node", "langgraph_step", "who")}
        self._hear("start", run_id, self.names[parent_run_id], tags, shown)

    def on_chain_end(self, outputs, *, run_id, parent_run_id, **_):
        self._hear("end", run_id, self.names[parent_run_id])

    def on_chain_error(self, error, *, run_id, **_):
        self._hear(type(error).__name__, run_id)

    def _hear(self, what, run_id, *about):
        self.threads.add(threading.current_thread())
        self.heard.append((what, self.names[run_id], *about))


@both_ways
def test_a_handler_hears_what_it_would_from_langgraph(way):
    def heard(graphs):
        child = graphs.StateGraph(Count).add_node(add_one).add_edge(START, "add_one").compile(name="inner")
        builder = graphs.StateGraph(Count).add_node("child", child).add_edge(START, "child")
        builder.add_node("last", lambda state: RunnableLambda(add_one).invoke(state), metadata={"who": "I"})
        config = {"tags": ["t"], "metadata": {"who": "all"}, "callbacks": [recorder := Recorder()]}
        way.invoke(builder.add_edge("child", "last").compile(), {"n": 0}, config)
        return recorder.heard

    assert heard(wireloop_graph) == heard(langgraph_graph)


@both_ways
@pytest.mark.parametrize("switch", ["variable", "environment"])
def test_a_handler_that_a_hook_adds_sees_the_graph(way, switch, monkeypatch):
    class Shared(Recorder):
        def __init__(self):
            self.__dict__ = vars(recorder)

    recorder, variable = Recorder(), ContextVar("handler", default=None)
    monkeypatch.setattr("langchain_core.tracers.context._configure_hooks", [])
    register_configure_hook(variable, True, Shared, "RECORD_RUNS")
    way.invoke(graph := chain(add_one, name="outer"), {"n": 0})
    assert not recorder.heard
    if switch == "variable":
        variable.set(Shared())
    else:
        monkeypatch.setenv("RECORD_RUNS", "true")
    way.invoke(graph, {"n": 0})
    starts = [event[1:3] for event in recorder.heard if event[0] == "start"]
    assert starts == [("outer", None), ("add_one", "outer")]


@both_ways
def test_a_nodes_run_is_langsmiths_current_one(way):
    current = []

    def look(state):
        current.append(get_current_run_tree())

    child = chain(look, name="inner")
    config = {"callbacks": [LangChainTracer(client=MagicMock(spec=Client))]}
    way.invoke(chain(look, child), {"n": 0}, config)
    assert [(run.name, run.dotted_order.count(".")) for run in current] == [("look", 1), ("look", 3)]
    assert get_current_run_tree() is None


def test_set_debug_prints_the_graph_though_nothing_else_of_langchain_is_imported():
    program = """
from langchain_core.globals import set_debug
from wireloop.graph import StateGraph
set_debug(True)
StateGraph(dict).add_node("a", dict).set_entry_point("a").compile(name="outer").invoke({})
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "[chain:outer > chain:a] Entering Chain run" in printed.stdout


@pytest.mark.parametrize("inline", [[False], [True], [False, True]])
def test_an_async_run_calls_a_sync_handler_on_the_loop_only_if_it_asks_for_that(inline):
    recorders = [*map(Recorder, inline)]
    asyncio.run(chain(add_one, add_ten).ainvoke({"n": 0}, {"callbacks": recorders}))
    for recorder in recorders:
        assert [event[0] for event in recorder.heard] == ["start", "start", "end", "start", "end", "end"]
        assert {thread is threading.current_thread() for thread in recorder.threads} == {recorder.run_inline}


@pytest.mark.parametrize("inline", [False, True])
def test_a_handler_hears_that_a_run_was_cancelled(inline):
    async def main():
        async def stall(state):
            call.cancel()
            await asyncio.Event().wait()

        call = asyncio.create_task(chain(stall).ainvoke({"n": 0}, {"callbacks": [recorder]}))
        await call

    recorder = Recorder(inline)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert recorder.heard[2:] == [("CancelledError", "stall"), ("CancelledError", "LangGraph")]


@pytest.mark.parametrize("inline", [[False], [True], [False, True]])
@pytest.mark.parametrize("blocks", [False, True])
def test_the_runs_of_a_cancelled_sync_node_and_its_graph_are_closed(inline, blocks):
    recorders, entered, release = [*map(Recorder, inline)], threading.Event(), threading.Event()

    def hold(state):
        entered.set()
        release.wait(5)

    async def main():
        call = asyncio.create_task(chain(hold, name="outer").ainvoke({"n": 0}, {"callbacks": recorders}))
        await asyncio.to_thread(entered.wait, 5)
        call.cancel()
        await (asyncio.wait([call]) if blocks else asyncio.sleep(0))
        release.set()
        await asyncio.wait([call])
        async with asyncio.timeout(5):
            while any(len(recorder.heard) < 4 for recorder in recorders):
                await asyncio.sleep(0.005)

    asyncio.run(main())
    for recorder in recorders:
        assert sorted(name for what, name, *_ in recorder.heard if what != "start") == ["hold", "outer"]


def test_events_are_read_before_the_next_async_node_can_block_the_loop():
    read, known = [], []

    async def look(state):
        known.extend(read)

    async def main():
        async for event in chain(add_ten, look).astream_events({"n": 0}):
            read.append((event["event"], event["name"]))

    asyncio.run(main())
    assert ("on_chain_end", "add_ten") in known and known[-1] == ("on_chain_start", "look")


def test_events_are_langgraphs():
    def build(graphs, types):
        async def talk(state):
            await Scripted(replies=["one two"]).ainvoke("hi")
            await adispatch_custom_event("progress", 50)
            return {"n": 1}

        def route(state):
            return "child"

        child = graphs.StateGraph(Count).add_node(add_one).add_edge(START, "add_one").compile(name="inner")
        builder = graphs.StateGraph(Count).add_node(talk).add_node("child", child)
        builder.add_node("ask", lambda state: types.interrupt("Go on?"))
        builder.add_edge(START, "talk").add_conditional_edges("talk", route).add_edge("child", "ask")
        return builder.compile()

    def outline(graph):
        events = events_of(graph, {"n": 0}, {"tags": ["t"]}, version="v2")
        steps = [event for event in events if event["name"] != "route"]
        assert len(events) - len(steps) == 2
        return [
            (
                event["event"],
                event["name"],
                len(event["parent_ids"]),
                [tag for tag in event["tags"] if not tag.startswith("seq:")],
                event["metadata"].get("langgraph_node"),
                event["data"] if "chain" in event["event"] and "Interrupt" not in repr(event) else None,
            )
            for event in steps
        ]

    assert outline(build(wireloop_graph, wireloop_types)) == outline(build(langgraph_graph, langgraph_types))


def test_a_router_without_a_name_is_called_as_in_langgraph():
    def names(graphs):
        builder = graphs.StateGraph(Count).add_node(add_one).add_edge(START, "add_one")
        graph = builder.add_conditional_edges("add_one", lambda _: "__end__").compile()
        graph.invoke({"n": 0}, {"callbacks": [recorder := Recorder()]})
        return {*recorder.names.values()}, {event["name"] for event in events_of(graph, {"n": 0})}

    assert names(wireloop_graph) == names(langgraph_graph)


def test_events_arrive_while_a_sync_node_still_runs_and_a_reader_that_leaves_ends_the_run():
    was_read, left, waited = threading.Event(), threading.Event(), []

    def announce(state):
        dispatch_custom_event("progress", 1)
        waited.append(was_read.wait(PATIENCE) and left.wait(PATIENCE))

    def late(state):
        waited.append("late")

    async def main():
        graph = chain(add_one, announce, late)
        async with aclosing(graph.astream_events({"n": 0})) as events:
            async for event in events:
                if event["name"] == "progress":
                    was_read.set()
                    break
        left.set()
        async with asyncio.timeout(PATIENCE):
            while not waited:
                await asyncio.sleep(0.005)

    asyncio.run(main())
    assert waited == [True]


@pytest.mark.parametrize("mode", ["updates", "values", ["custom", "updates"]])
def test_a_graphs_own_events_are_those_that_langchain_makes_from_its_stream(mode):
    def write(state, writer):
        writer("hi")

    def outline(runnable):
        events = events_of(runnable, {"n": 0}, stream_mode=mode)
        return [(event["event"], event["name"], event["data"]) for event in events]

    graph = chain(add_one, add_ten, write)
    own, theirs = outline(graph), outline(graph.as_runnable())
    for is_chunk in (True, False):  # LangChain reads a chunk from a running node a moment later.
        of_kind = [
            [one for one in all if (one[:2] == ("on_chain_stream", "LangGraph")) is is_chunk]
            for all in (own, theirs)
        ]
        assert of_kind[0] == of_kind[1] != []


def test_the_reader_of_events_gets_a_turn_after_a_sync_node_that_takes_time():
    ran = []

    def plan(state):
        time.sleep(2 * BRIEF_SECONDS)

    def act(state):
        ran.append("act")

    async def main():
        async with aclosing(chain(plan, act).astream_events({"n": 0})) as events:
            async for event in events:
                if (event["event"], event["name"]) == ("on_chain_end", "plan"):
                    break

    asyncio.run(main())
    assert not ran


@pytest.mark.parametrize("is_bound", [False, True])
def test_the_events_of_a_run_that_fails_have_its_last_chunks_and_end_in_its_error(is_bound):
    def ask(state):
        interrupt("Go on?")

    def fail(state):
        raise ValueError("No.")

    builder, chunks = StateGraph(Count), []
    for node in (add_one, ask, fail):
        builder.add_node(node).add_edge(START, node.__name__)
    graph = builder.compile(InMemorySaver())

    async def main():
        config = {"configurable": {"thread_id": "t"}, "max_concurrency": 1}
        async for event in (graph.bind() if is_bound else graph).astream_events({"n": 0}, config):
            if event["event"] == "on_chain_stream" and not event["parent_ids"]:
                chunks.extend(event["data"]["chunk"])

    with pytest.raises(ValueError, match="No"):
        asyncio.run(main())
    assert chunks == ["add_one", "__interrupt__"]


def test_a_handler_hears_of_the_error_of_a_stream_whose_reader_has_left():
    def fail(state):
        raise ValueError("No.")

    builder = StateGraph(Count).add_node(add_one).add_node(fail)
    graph = builder.add_edge(START, "add_one").add_edge(START, "fail").compile()
    with collect_runs() as collector:
        chunks = graph.stream({"n": 0}, {"max_concurrency": 1})
        assert next(chunks) == {"add_one": {"n": 1}}
        chunks.close()
    (traced,) = collector.traced_runs
    assert traced.error


def test_events_do_not_lower_the_recursion_limit():
    builder = StateGraph(Count).add_node(add_one).add_edge(START, "add_one")
    graph = builder.add_conditional_edges(
        "add_one", lambda s: "add_one" if s["n"] < 30 else "__end__"
    ).compile()
    assert events_of(graph, {"n": 0}, include_names=["LangGraph"])[-1]["data"] == {"output": {"n": 30}}
    with pytest.raises(RecursionError):
        events_of(graph, {"n": 0}, {"recursion_limit": 25})
    with pytest.raises(NotImplementedError, match="version='v1'"):
        graph.astream_events({"n": 0}, version="v1")


@both_ways
def test_a_graph_is_a_step_of_a_chain(way):
    graph, wrap = chain(add_one), RunnableLambda(lambda n: {"n": n})
    assert way.invoke(wrap | graph | (lambda state: state["n"]), 1) == 2
    assert way.invoke((lambda n: {"n": n}) | graph | graph, 1) == {"n": 3}
    assert way.stream(wrap | graph, 1) == [{"add_one": {"n": 2}}]


def test_an_async_graph_in_a_chain_stays_async():
    assert asyncio.run((RunnableLambda(add_one) | chain(add_ten)).ainvoke({"n": 0})) == {"n": 11}
    with pytest.raises(TypeError, match="not called directly"):
        chain(add_one)({"n": 0})


@both_ways
@pytest.mark.filterwarnings("ignore:This API is in beta")
def test_a_graph_can_be_a_tool_be_retried_and_fall_back(way):
    as_tool = chain(add_one).as_tool(name="next", description="The next number.")
    assert as_tool.args == {"n": {"title": "N", "type": "integer"}}
    assert way.invoke(as_tool, {"n": "4"}) == {"n": 5}

    def flaky(state):
        if failures:
            raise failures.pop()

    failures = [OSError(), OSError(), OSError()]
    assert way.invoke(chain(flaky).with_fallbacks([chain(add_one)]), {"n": 1}) == {"n": 2}
    assert way.invoke(chain(flaky).with_retry(wait_exponential_jitter=False), {"n": 1}) == {"n": 1}


@both_ways
@pytest.mark.parametrize("mode", ["values", "messages"])
def test_a_custom_event_that_nobody_hears_is_no_error(way, mode):
    def announce(state, config):
        dispatch_custom_event("progress", 1)
        dispatch_custom_event("progress", 2, config=config)
        return {"n": 1}

    assert way.invoke(chain(announce), {"n": 0}, {"callbacks": []}, stream_mode=[mode, "updates"])[-1] in [
        ("values", {"n": 1}),
        ("updates", {"announce": {"n": 1}}),
    ]


def test_a_tracer_that_instruments_every_manager_sees_the_graph(monkeypatch):
    names, original = [], BaseCallbackManager.__init__

    class Tracer(BaseCallbackHandler):
        def on_chain_start(self, *_, name, **__):
            names.append(name)

    @functools.wraps(original)
    def instrumented(manager, *arguments, tracer=Tracer(), **options):  # noqa: B008
        original(manager, *arguments, **options)
        manager.add_handler(tracer)

    monkeypatch.setattr(BaseCallbackManager, "__init__", instrumented)
    chain(add_one, name="outer").invoke({"n": 0})
    assert names == ["outer", "add_one"]


def test_a_graph_has_the_other_methods_of_a_runnable():
    graph, zero = chain(add_one, name="adder"), {"n": 0}
    assert (graph.get_name(), [*graph.get_output_schema().model_fields]) == ("adder", ["n"])
    assert graph.with_types(input_type=dict).invoke(zero) == {"n": 1}
    assert graph.pick("n").invoke(zero) == 1
    assert graph.bind(stream_mode="updates").invoke(zero) == [{"add_one": {"n": 1}}]
    assert [*graph.batch_as_completed([zero])] == [(0, {"n": 1})]


@both_ways
def test_listeners_hear_of_langchains_model_calls(way):
    events = []
    way.invoke(chain(talker(), state=MessagesState), {"messages": "hi"}, on_event=events.append)
    heard = [event for event in events if event.kind in ("model_start", "token", "model_end")]
    assert [(event.kind, event.node_id) for event in (heard[0], heard[-1])] == [
        ("model_start", "talk"),
        ("model_end", "talk"),
    ]
    assert heard[0].data["call"] == heard[-1].data["call"] and heard[-1].data["provider"] == "scripted"


@both_ways
def test_the_tokens_of_our_own_client_stream_as_messages_too(way, monkeypatch):
    def talk(state):
        return {"messages": ChatModel(model="scripted").complete(state["messages"]).message}

    with ModelServer(Say("one two")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        chunks = way.stream(chain(talk, state=MessagesState), {"messages": "hi"}, stream_mode="messages")
    assert texts(chunks) == ["one", " two"]
    assert len({message.id for message, _ in chunks}) == 1


@both_ways
def test_a_token_reaches_the_stream_and_a_listener_once_each(way):
    events = []
    graph = chain(talker(), state=MessagesState)
    chunks = way.stream(graph, {"messages": "hi"}, stream_mode="messages", on_event=events.append)
    assert texts(chunks) == [event.data for event in events if event.kind == "token"] == ["one ", "two"]


def test_a_conversation_is_run_saved_and_streamed_without_langchain(tmp_path):
    program = """
import sys
from wireloop.checkpoint.sqlite import SqliteSaver
from wireloop.graph import MessagesState, StateGraph
from wireloop.graph.message import Message

def echo(state):
    return {"messages": Message(role="assistant", content=state["messages"][-1].content.upper())}

graph = StateGraph(MessagesState).add_node(echo).set_entry_point("echo").compile(SqliteSaver("chat.db"))
thread = {"configurable": {"thread_id": "t"}}
chunks = graph.stream({"messages": sys.argv[1]}, thread, stream_mode="messages")
print([message.content for message, _ in chunks])
print(*(f"{message.type}:{message.content}" for message in graph.get_state(thread).values["messages"]))
assert "langchain_core" not in sys.modules
"""
    for word in ("a", "b"):
        printed = subprocess.check_output([sys.executable, "-c", program, word], cwd=tmp_path, text=True)
    assert printed == "['B']\nhuman:a ai:A human:b ai:B\n"
