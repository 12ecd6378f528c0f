"""Agents beside LangGraph, with a model that answers at once: tool loops, long chats, tokens, callbacks.

Where LangChain's models and tools are used, "LangChain alone" makes the same calls from a plain loop with no
graph. That is the time which no engine can save.
"""

import asyncio
import warnings
from collections.abc import Iterator
from functools import partial, reduce
from importlib import import_module
from itertools import count

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tools import tool
from langchain_core.utils.uuid import uuid7

from benchmarks.graph_workloads import Counter, add_one, add_one_async
from benchmarks.harness import OURS, PACKAGES, Row, faster, faster_or_at, race, within
from benchmarks.waiting_thread import visit
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.func import entrypoint, task

ALONE = "LangChain alone"
TURNS, MESSAGES, TOKENS, STEPS, CALLS = 50, 2_000, 10_000, 50, 20_000
FIVE_TIMES, THIRTY_TIMES, NEAR_LANGCHAIN = (
    faster(5, "LangGraph"),
    faster(30, "LangGraph"),
    faster_or_at(ALONE),
)


def each_engine(make):
    """`make(load)` for each engine, where `load("graph")` is that engine's module of that name."""
    return {
        name: make(lambda module, p=package: import_module(f"{p}.{module}"))
        for name, package in PACKAGES.items()
    }


def next_reply(messages):
    turn = len(messages) // 2
    calls = [{"name": "add", "args": {"a": turn, "b": 1}, "id": str(turn)}]
    return AIMessage("", tool_calls=calls) if turn < TURNS else AIMessage("done")


class InstantModel(BaseChatModel):
    _llm_type = "instant"

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=next_reply(messages))])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        for _ in range(TOKENS):
            yield ChatGenerationChunk(message=AIMessageChunk("word "))

    def bind_tools(self, tools, **options):
        return self


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def looped_to_the_end(state):
    return len(state["messages"]) == 2 * TURNS + 2 and state["messages"][-2].content == str(TURNS)


def prebuilt_tool_loop():
    def make(load):
        with warnings.catch_warnings(action="ignore"):  # LangGraph deprecates its own.
            agent = load("prebuilt").create_react_agent(InstantModel(), [add])
        return lambda: agent.invoke({"messages": [HumanMessage("count")]})

    def alone(model=InstantModel()):  # noqa: B008
        messages = [HumanMessage("count")]
        while (reply := model.invoke(messages)).tool_calls:
            messages += reply, add.invoke(reply.tool_calls[0])
        return {"messages": [*messages, reply]}

    figures = race(each_engine(make) | {ALONE: alone}, looped_to_the_end, per=TURNS)
    return Row(f"create_react_agent, {TURNS} tool turns; per turn", "µs", figures, NEAR_LANGCHAIN, FIVE_TIMES)


def own_tool_loop():
    def run_tools(state):
        (call,) = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(str(add.func(**call["args"])), tool_call_id=call["id"])]}

    def make(load):
        builder = load("graph").StateGraph(load("graph").MessagesState).add_node("tools", run_tools)
        builder.add_node("agent", lambda state: {"messages": [next_reply(state["messages"])]})
        builder.set_entry_point("agent").add_conditional_edges("agent", load("prebuilt").tools_condition)
        graph = builder.add_edge("tools", "agent").compile()
        return lambda: graph.invoke({"messages": [HumanMessage("count")]})

    def alone():
        state = {"messages": (messages := [HumanMessage("count")])}
        while (reply := next_reply(messages)).tool_calls:
            messages.append(reply)
            messages += run_tools(state)["messages"]
        return {"messages": [*messages, reply]}

    figures = race(each_engine(make) | {ALONE: alone}, looped_to_the_end, per=TURNS)
    return Row(f"{TURNS} tool turns of plain functions; per turn", "µs", figures, FIVE_TIMES, THIRTY_TIMES)


def chat_builder(load):
    builder = load("graph").StateGraph(load("graph").MessagesState)
    return builder.add_node("chat", lambda state: {"messages": [AIMessage("word " * 40)]}).set_entry_point(
        "chat"
    )


def growing_conversation():
    def make(load):
        def route(state):
            return "chat" if len(state["messages"]) < MESSAGES else "__end__"

        graph = chat_builder(load).add_conditional_edges("chat", route).compile()
        return lambda: graph.invoke({"messages": []})

    figures = race(each_engine(make), lambda state: len(state["messages"]) == MESSAGES, per=MESSAGES)
    return Row(
        f"a conversation grows to {MESSAGES:,} messages; per step", "µs", figures, FIVE_TIMES, THIRTY_TIMES
    )


def sliding_window():
    conversation = [HumanMessage("word " * 40, id=str(n)) for n in range(MESSAGES)]

    def slide(state):
        oldest = state["messages"][0].id
        return {"messages": [RemoveMessage(id=oldest), AIMessage("word " * 40, id=f"new {oldest}")]}

    def route(state):
        return "__end__" if state["messages"][0].id == str(TURNS) else "slide"

    def make(load):
        builder = (
            load("graph").StateGraph(load("graph").MessagesState).add_node(slide).set_entry_point("slide")
        )
        graph = builder.add_conditional_edges("slide", route).compile()
        return lambda: graph.invoke({"messages": conversation})

    def check(state):
        return len(state["messages"]) == MESSAGES and state["messages"][0].id == str(TURNS)

    figures = race(each_engine(make), check, per=TURNS)
    return Row(f"a window of {MESSAGES:,} messages slides; per step", "µs", figures, FIVE_TIMES, THIRTY_TIMES)


def turn_of_a_saved_conversation():
    def make(load):
        graph = chat_builder(load).compile(load("checkpoint.memory").InMemorySaver())
        config = {"configurable": {"thread_id": "chat"}}
        graph.invoke({"messages": [HumanMessage("word " * 40) for _ in range(MESSAGES)]}, config)
        return lambda: graph.invoke({"messages": [HumanMessage("more")]}, config)

    def check(state):
        return len(state["messages"]) > MESSAGES and state["messages"][-2].content == "more"

    figures = race(each_engine(make), check, unit="ms")
    return Row(
        f"one more turn on a saved thread of {MESSAGES:,} messages",
        "ms",
        figures,
        FIVE_TIMES,
        THIRTY_TIMES,
        note="Each message is built anew for the call, and checked for changes at its end.",
    )


class Collector(BaseCallbackHandler):
    """The least that makes a model's `invoke` stream, and hears its tokens."""

    tap_output_iter = tap_output_aiter = staticmethod(lambda run_id, output: output)

    def __init__(self):
        self.chunks = []

    def on_llm_new_token(self, token, *, chunk, **_):
        self.chunks.append((chunk.message, None))


def token_stream():
    model = InstantModel()

    def make(load):
        builder = load("graph").StateGraph(load("graph").MessagesState).set_entry_point("chat")
        graph = builder.add_node(
            "chat", lambda state: {"messages": [model.invoke(state["messages"])]}
        ).compile()
        return lambda: list(graph.stream({"messages": ["go"]}, stream_mode="messages"))

    def alone():
        model.invoke("go", {"callbacks": [collector := Collector()]})
        return collector.chunks

    def check(chunks):
        return "".join(message.content for message, _ in chunks) == "word " * TOKENS

    figures = race(each_engine(make) | {ALONE: alone}, check, per=TOKENS, batches=3)
    return Row(f"stream of {TOKENS:,} tokens; per token", "µs", figures, NEAR_LANGCHAIN, FIVE_TIMES)


class EndCounter(BaseCallbackHandler):
    ended = 0

    def on_chain_end(self, outputs, **_):
        self.ended += 1


def counting_loop(node):
    """A node and a router, which are two chain runs for each step."""

    def make(load):
        builder = load("graph").StateGraph(Counter).add_node("count", node).set_entry_point("count")
        builder.add_conditional_edges("count", lambda state: "count" if state["n"] < STEPS else "__end__")
        return builder.compile()

    return each_engine(make)


class BareChainRuns(Runnable):
    """As many chain runs and chunks as a `counting_loop` makes, told straight to the one handler."""

    def invoke(self, input, config=None):
        (handler,), whole = config["callbacks"], uuid7()
        handler.on_chain_start(None, input, run_id=whole)
        for _ in range(2 * STEPS):
            handler.on_chain_start(None, input, run_id=(run_id := uuid7()), parent_run_id=whole)
            handler.on_chain_end(input, run_id=run_id)
        handler.on_chain_end(input, run_id=whole)

    async def ainvoke(self, input, config=None):
        (handler,), whole = config["callbacks"], config.get("run_id")
        if isinstance(handler, EndCounter):  # It may block.
            return await asyncio.to_thread(self.invoke, input, config)
        await handler.on_chain_start(None, input, run_id=whole, name="whole")
        for _ in range(2 * STEPS):
            run_id = uuid7()
            await handler.on_chain_start(None, input, run_id=run_id, parent_run_id=whole, name="part")
            (_,) = handler.tap_output_iter(run_id, iter((input,)))
            await handler.on_chain_end(input, run_id=run_id)
        await handler.on_chain_end(input, run_id=whole)


def watched_runs():
    def handled(runnable):
        def call():
            runnable.invoke({"n": 0}, {"callbacks": [handler := EndCounter()]})
            return handler.ended

        return call

    def ahandled(runnable):
        async def call():
            await runnable.ainvoke({"n": 0}, {"callbacks": [handler := EndCounter()]})
            return handler.ended

        return call

    def events(runnable):
        async def call():
            kinds = [
                event["event"]
                async for event in runnable.astream_events({"n": 0}, {"recursion_limit": 2 * STEPS})
            ]
            return kinds.count("on_chain_end")

        return call

    for name, node, watching in (
        ("invoke with a callback handler", add_one, handled),
        ("ainvoke of sync nodes with a callback handler", add_one, ahandled),
        ("ainvoke of async nodes with a callback handler", add_one_async, ahandled),
        ("astream_events of sync nodes", add_one, events),
        ("astream_events of async nodes", add_one_async, events),
    ):
        runnables = counting_loop(node) | {ALONE: BareChainRuns()}
        calls = {engine: watching(runnable) for engine, runnable in runnables.items()}
        figures = race(calls, lambda ended: ended == 2 * STEPS + 1, per=STEPS)
        targets = (NEAR_LANGCHAIN, FIVE_TIMES) if watching is events else (FIVE_TIMES, THIRTY_TIMES)
        yield Row(f"{name}; per step", "µs", figures, *targets)


def runnable_node():
    node = RunnableLambda(add_one)

    def alone():
        return reduce(lambda state, _: node.invoke(state), range(STEPS), {"n": 0})

    calls = {engine: partial(graph.invoke, {"n": 0}) for engine, graph in counting_loop(node).items()}
    figures = race(calls | {ALONE: alone}, lambda state: state == {"n": STEPS}, per=STEPS)
    return Row("a RunnableLambda as a node; per step", "µs", figures, NEAR_LANGCHAIN, FIVE_TIMES)


def whole_messages():
    def chat(state):
        return {"messages": [AIMessage("word " * 40)]}

    async def achat(state):
        return chat(state)

    def make(load, node):
        builder = load("graph").StateGraph(load("graph").MessagesState).add_node("chat", node)
        builder.add_conditional_edges(
            "chat", lambda state: "chat" if len(state["messages"]) < STEPS else "__end__"
        )
        graph = builder.set_entry_point("chat").compile()

        async def aread():
            return [chunk async for chunk in graph.astream({"messages": []}, stream_mode="messages")]

        return aread if node is achat else lambda: [*graph.stream({"messages": []}, stream_mode="messages")]

    def timed(node, **floor):
        return race(each_engine(partial(make, node=node)) | floor, lambda made: len(made) == STEPS, per=STEPS)

    name, hop = "of the messages that a node returns; per step", "the node on a thread"
    figures = timed(chat, **{hop: lambda: [visit(chat, {}) for _ in range(STEPS)]})
    note = "Each step runs beside the reader, since a node may stream tokens."
    yield Row(f"stream {name}", "µs", figures, faster_or_at(hop), THIRTY_TIMES, note=note)
    yield Row(f"astream {name}", "µs", timed(achat), FIVE_TIMES, THIRTY_TIMES)


def many_tasks():
    double = task(lambda number: 2 * number)

    def workflows(size):
        """As many calls in all, whatever the size, so that both sides hold equal memory."""
        flow = entrypoint(InMemorySaver())(lambda _: [call.result() for call in [*map(double, range(size))]])
        threads = count()
        return lambda: [
            result for _ in range(CALLS // size) for result in flow.invoke(0, {"thread_id": next(threads)})
        ]

    calls = {OURS: workflows(CALLS), "wireloop at a tenth": workflows(CALLS // 10)}
    figures = race(calls, lambda results: len(results) == CALLS and results[7] == 14, per=CALLS, batches=3)
    return Row(f"{CALLS:,} @task calls at once; per call", "µs", figures, within(1.5, "wireloop at a tenth"))


def rows() -> Iterator[Row]:
    yield prebuilt_tool_loop()
    yield own_tool_loop()
    yield growing_conversation()
    yield sliding_window()
    yield turn_of_a_saved_conversation()
    yield token_stream()
    yield from whole_messages()
    yield from watched_runs()
    yield runnable_node()
    yield many_tasks()
