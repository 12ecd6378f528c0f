"""StateGraph features in the combinations that programs use, beside LangGraph."""

import asyncio
import operator
import time
from collections.abc import Iterator
from importlib import import_module
from typing import Annotated, Literal, TypedDict

from pydantic import BaseModel

from benchmarks import graph_workloads as workloads
from benchmarks.graph_workloads import (
    END,
    START,
    STEPS,
    Counter,
    add_one,
    add_one_async,
    awaiting,
    chain_of,
    invoking,
    loop_of,
    new_thread,
    on_new_threads,
)
from benchmarks.harness import Row
from benchmarks.stategraph import feature_rows


class Notes(TypedDict):
    n: int
    log: Annotated[list, operator.add]
    facts: Annotated[dict, lambda known, new: {**known, **new}]


class NotesModel(BaseModel):
    n: int
    log: Annotated[list[str], operator.add] = []


def take_notes(state):
    return {"n": state["n"] + 1, "log": ["step"], "facts": {state["n"] % 5: True}}


async def take_notes_async(state):
    return take_notes(state)


def log(state):
    return {"log": ["step"]}


async def log_after_waiting(state):
    await asyncio.sleep(0)
    return log(state)


def diamonds(api, worker, join=add_one, **options):
    """Rounds of two workers and a join."""
    builder = api.StateGraph(Notes).add_node("join", join)
    for name in ("left", "right"):
        builder.add_node(name, worker).add_edge(START, name).add_edge(name, "join")
    builder.add_conditional_edges("join", lambda state: ["left", "right"] if state["n"] < STEPS else END)
    return builder.compile(**options)


def streaming(graph, chunks_a_step=1, **options):
    return lambda: {"n": len([*graph.stream({"n": 0}, **options)]) // chunks_a_step}


def streaming_async(graph, chunks_a_step=1):
    async def call():
        return {"n": len([chunk async for chunk in graph.astream({"n": 0})]) // chunks_a_step}

    return call


def one_by_one(call):
    return lambda: [call({"n": number}) for number in range(STEPS)][-1]


def routed_by(api, router):
    builder = api.StateGraph(Counter).add_node("a", add_one_async).add_edge(START, "a")
    return awaiting(builder.add_conditional_edges("a", router).compile())


async def route_async(state):
    return "a" if state["n"] < STEPS else END


def route_by_the_clock(state):
    return "a" if time.monotonic() and state["n"] < STEPS else END


def model_with_reducer(api):
    def node(state):
        return {"n": state.n + 1, "log": ["step"]}

    return invoking(loop_of(api, node, schema=NotesModel, read=operator.attrgetter("n")))


def narrow_input(api):
    def node(state: Counter):
        return add_one(state)

    return invoking(loop_of(api, node, schema=Notes))


def remaining_steps(api):
    left = import_module(f"{api.package}.managed").RemainingSteps
    return invoking(loop_of(api, schema=TypedDict("Limited", {"n": int, "left": left})))


def subgraph_in_a_function(api):
    inner = chain_of(api, add_one, 1)
    return invoking(loop_of(api, lambda state, config: inner.invoke(state, config)))


def sends_to_a_subgraph(api):
    inner = chain_of(api, add_one, 1)
    return invoking(workloads.sends_of(api, STEPS, lambda item: {"items": [inner.invoke({"n": item})]}))


def limited_diamonds(api):
    graph = diamonds(api, log)
    return lambda: graph.invoke({"n": 0}, {"max_concurrency": 2})


def breakpoints(api):
    graph = loop_of(api, checkpointer=api.InMemorySaver(), interrupt_before=["a"])

    def call():
        graph.invoke({"n": 0}, thread := new_thread())
        return [graph.invoke(None, thread) for _ in range(STEPS)][-1]

    return call


def configured_calls(api):
    graph = chain_of(api, add_one, 1).with_config(tags=["team"], metadata={"version": 2})
    return one_by_one(lambda state: graph.invoke(state, {"configurable": {"user": "u"}, "run_name": "turn"}))


def failing_calls(api):
    graph = chain_of(api, lambda state: 1 / 0, 1)

    def call(state):
        try:
            return graph.invoke(state)
        except ZeroDivisionError:
            return add_one(state)

    return one_by_one(call)


def bursts(api):
    def node(state, writer):
        for number in range(100 * STEPS):
            writer(number)

    return streaming(chain_of(api, node, 1), 100, stream_mode="custom")


def short_streams(api):
    graph = chain_of(api, add_one, 1)
    return one_by_one(lambda state: [*graph.stream(state)][-1]["node0"])


def short_async_streams(api):
    graph = chain_of(api, add_one_async, 1)

    async def call():
        return [chunk for n in range(STEPS) async for chunk in graph.astream({"n": n})][-1]["node0"]

    return call


def short_async_calls(node):
    def workload(api):
        graph = chain_of(api, node, 1)

        async def call():
            return [await graph.ainvoke({"n": number}) for number in range(STEPS)][-1]

        return call

    return workload


def compiling_small_graphs(api):
    def node(state: Notes, config) -> dict:
        return add_one(state)

    def route(state: Notes) -> Literal["act", "__end__"]:
        return END

    def build():
        builder = api.StateGraph(Notes).add_node("plan", node).add_node("act", node).add_edge(START, "plan")
        return builder.add_edge("plan", "act").add_conditional_edges("act", route).compile()

    return lambda: {"n": sum("act" in build().nodes for _ in range(STEPS))}


def alternating(api):
    builder = (
        api.StateGraph(Counter).add_node("awaited", add_one_async).add_node("called", lambda state: None)
    )
    builder.add_edge(START, "awaited").add_edge("awaited", "called")
    builder.add_conditional_edges("called", lambda state: "awaited" if state["n"] < STEPS else END)
    return awaiting(builder.compile())


SHAPES = {
    "two reducers and a router; per step": lambda api: invoking(loop_of(api, take_notes, schema=Notes)),
    "two reducers, async; per step": lambda api: awaiting(loop_of(api, take_notes_async, schema=Notes)),
    "two reducers, saved in memory; per step": lambda api: on_new_threads(
        loop_of(api, take_notes, schema=Notes, checkpointer=api.InMemorySaver())
    ),
    "pydantic state with a reducer; per step": model_with_reducer,
    "a node with a schema of its own; per step": narrow_input,
    "RemainingSteps; per step": remaining_steps,
    "async router; per step": lambda api: routed_by(api, route_async),
    "deferred node; per step": lambda api: invoking(loop_of(api, policies={"defer": True})),
    "node with an error handler; per step": lambda api: invoking(
        loop_of(api, policies={"error_handler": lambda state: None})
    ),
    "stream updates and values; per step": lambda api: streaming(
        loop_of(api, take_notes, schema=Notes), 2, stream_mode=["updates", "values"]
    ),
    "stream tasks; per step": lambda api: streaming(loop_of(api), 2, stream_mode="tasks"),
    "stream custom, all from one node; per 100 chunks": bursts,
    "stream of subgraphs; per call": lambda api: streaming(
        loop_of(api, chain_of(api, add_one, 1)), 2, subgraphs=True
    ),
    "async subgraph; per call": lambda api: awaiting(loop_of(api, chain_of(api, add_one_async, 1))),
    "subgraph called by a node; per call": subgraph_in_a_function,
    "Sends to a subgraph; per task": sends_to_a_subgraph,
    "two workers and a join, max_concurrency=2; per round": limited_diamonds,
    "two workers and a join, saved in memory; per round": lambda api: on_new_threads(
        diamonds(api, log, checkpointer=api.InMemorySaver())
    ),
    "two workers and a join, stream; per round": lambda api: streaming(diamonds(api, log), 3),
    "two waiting workers and a join, ainvoke; per round": lambda api: awaiting(
        diamonds(api, log_after_waiting, add_one_async)
    ),
    "two waiting workers and a join, astream; per round": lambda api: streaming_async(
        diamonds(api, log_after_waiting, add_one_async), 3
    ),
    "interrupt_before and resume, in memory; per call": breakpoints,
    "one node, with tags, metadata and configurable; per call": configured_calls,
    "one node that raises; per call": failing_calls,
    "one node, stream; per call": short_streams,
    "one async node, ainvoke; per call": short_async_calls(add_one_async),
    "one async node, astream; per call": short_async_streams,
    "build and compile a typed graph of two nodes; per graph": compiling_small_graphs,
}
HOPS = {
    "one sync node, ainvoke; per call": short_async_calls(add_one),
    "async and sync nodes in turn; per pair": alternating,
    "async node with a sync router that may block; per step": lambda api: routed_by(api, route_by_the_clock),
}


def rows() -> Iterator[Row]:
    return feature_rows(SHAPES, HOPS)
