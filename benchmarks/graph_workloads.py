"""StateGraph workloads. Each takes a package's API and returns the call to time."""

import asyncio
import operator
import time
from dataclasses import dataclass
from importlib import import_module
from itertools import count, pairwise
from types import SimpleNamespace
from typing import Annotated, TypedDict

from pydantic import BaseModel

from benchmarks.waiting_thread import avisit

START, END = "__start__", "__end__"
STEPS = 50
"""The length of the loops that time a feature."""

_MODULES = {
    "graph": ["StateGraph"],
    "types": ["CachePolicy", "Command", "RetryPolicy", "Send", "interrupt"],
    "checkpoint.memory": ["InMemorySaver"],
    "cache.memory": ["InMemoryCache"],
}


def api_of(package: str) -> SimpleNamespace:
    modules = {import_module(f"{package}.{module}"): names for module, names in _MODULES.items()}
    names = {name: getattr(module, name) for module in modules for name in modules[module]}
    return SimpleNamespace(package=package, **names)


class Counter(TypedDict):
    n: int


class Gathering(TypedDict):
    n: int
    items: Annotated[list, operator.add]


@dataclass
class CounterClass:
    n: int
    label: str = ""


class CounterModel(BaseModel):
    n: int
    label: str = ""


def add_one(state):
    return {"n": state["n"] + 1}


async def add_one_async(state):
    return {"n": state["n"] + 1}


_threads = count()


def new_thread():
    return {"configurable": {"thread_id": str(next(_threads))}}


def chain_of(api, node, length=3, schema=Counter, **options):
    builder = api.StateGraph(schema)
    names = [f"node{number}" for number in range(length)]
    for name in names:
        builder.add_node(name, node)
    for source, target in pairwise([START, *names, END]):
        builder.add_edge(source, target)
    return builder.compile(**options)


def loop_of(
    api, node=add_one, steps=STEPS, schema=Counter, read=operator.itemgetter("n"), policies=None, **options
):
    builder = api.StateGraph(schema).add_node("a", node, **policies or {}).add_edge(START, "a")
    builder.add_conditional_edges("a", lambda state: "a" if read(state) < steps else END)
    return builder.compile(**options)


def fan_out_of(api, worker):
    builder = api.StateGraph(Gathering).add_node("join", lambda state: {"n": len(state["items"])})
    workers = [f"worker{number}" for number in range(5)]
    for name in workers:
        builder.add_node(name, worker).add_edge(START, name).add_edge(name, "join")
    return builder.compile()


def sends_of(api, width, worker, **options):
    builder = api.StateGraph(Gathering).add_node("work", worker).add_edge("work", "join")
    builder.add_node("join", lambda state: {"n": len(state["items"])})
    builder.add_conditional_edges(START, lambda state: [api.Send("work", item) for item in range(width)])
    return builder.compile(**options)


def invoking(graph):
    return lambda: graph.invoke({"n": 0})


def awaiting(graph):
    async def call():
        return await graph.ainvoke({"n": 0})

    return call


def on_new_threads(graph):
    return lambda: graph.invoke({"n": 0}, new_thread())


# The headline workloads


def chain(api):
    return invoking(chain_of(api, add_one))


def fan_out(api):
    return invoking(fan_out_of(api, lambda state: {"items": [1]}))


def loop(api, steps):
    return invoking(loop_of(api, steps=steps))


def sends(api, width):
    return invoking(sends_of(api, width, lambda item: {"items": [item]}))


def many(api, runs):
    async def nap(state):
        await asyncio.sleep(0.01)
        return add_one(state)

    graph = chain_of(api, nap)

    async def call():
        outputs = await asyncio.gather(*(graph.ainvoke({"n": 0}) for _ in range(runs)))
        return {"n": sum(output["n"] for output in outputs)}

    return call


def many_without_a_graph(runs):
    async def naps():
        for _ in range(3):
            await asyncio.sleep(0.01)
        return 3

    async def call():
        return {"n": sum(await asyncio.gather(*(naps() for _ in range(runs))))}

    return call


def blocking(api):
    return invoking(fan_out_of(api, lambda state: time.sleep(0.1) or {"items": [1]}))


def chat(api, steps):
    def talk(state):
        return {"n": state["n"] + 1, "items": [f"{state['n']:>1024}"]}

    graph = loop_of(api, talk, steps, Gathering)

    def call():
        return graph.copy({"checkpointer": api.InMemorySaver()}).invoke({"n": 0}, new_thread())

    return call


# The rest of the API. Each call returns {"n": STEPS}, and is timed for each of those steps or items.


def async_nodes(api):
    return awaiting(loop_of(api, add_one_async))


def sync_nodes_awaited(api):
    return awaiting(loop_of(api))


def async_sends(api):
    async def work(item):
        return {"items": [item]}

    return awaiting(sends_of(api, STEPS, work))


def streaming(mode, node=add_one, chunks_a_step=1, saved=False):
    def workload(api):
        graph = loop_of(api, node, checkpointer=api.InMemorySaver() if saved else None)
        return lambda: {
            "n": min(len([*graph.stream({"n": 0}, new_thread(), stream_mode=mode)]) // chunks_a_step, STEPS)
        }

    return workload


def streaming_async(mode, node=add_one_async):
    def workload(api):
        graph = loop_of(api, node)

        async def call():
            return {"n": len([chunk async for chunk in graph.astream({"n": 0}, stream_mode=mode)])}

        return call

    return workload


async def thread_hops():
    """What sync code costs an async caller at the least: a visit to a waiting thread each time."""
    state = {"n": 0}
    for _ in range(STEPS):
        state = await avisit(add_one, state)
    return state


def write_and_add(state, writer):
    writer(state["n"])
    return add_one(state)


async def write_and_add_async(state, writer):
    return write_and_add(state, writer)


def with_state(schema):
    read = operator.attrgetter("n")
    return lambda api: invoking(loop_of(api, lambda state: {"n": state.n + 1}, schema=schema, read=read))


def many_keys(api):
    start = {"n": 0, **{f"key{number}": number for number in range(300)}}
    graph = loop_of(api, schema=TypedDict("Wide", dict.fromkeys(start, int)))
    return lambda: graph.invoke(start)


def commands(api):
    def hop(state):
        return api.Command(update=add_one(state), goto="a" if state["n"] + 1 < STEPS else END)

    return invoking(api.StateGraph(Counter).add_node("a", hop).add_edge(START, "a").compile())


def barriers(api):
    builder = (
        api.StateGraph(Counter).add_node("join", add_one).add_edge(START, "left").add_edge(START, "right")
    )
    builder.add_node("left", lambda state: None).add_node("right", lambda state: None)
    builder.add_conditional_edges("join", lambda state: ["left", "right"] if state["n"] < STEPS else END)
    return invoking(builder.add_edge(["left", "right"], "join").compile())


def subgraphs(api):
    return invoking(loop_of(api, chain_of(api, chain_of(api, add_one, 1), 1)))


def saved_subgraphs(api):
    return on_new_threads(loop_of(api, chain_of(api, add_one, 1), checkpointer=api.InMemorySaver()))


def config_and_runtime(api):
    def node(state, config, runtime):
        return {"n": state["n"] + config["configurable"]["by"] * runtime.context["by"]}

    graph = loop_of(api, node)
    return lambda: graph.invoke({"n": 0}, {"configurable": {"by": 1}}, context={"by": 1})


def retry_policy(api):
    return invoking(loop_of(api, policies={"retry_policy": api.RetryPolicy()}))


def timeouts(api):
    return awaiting(loop_of(api, add_one_async, policies={"timeout": 60}))


def cache_hits(api):
    return invoking(loop_of(api, policies={"cache_policy": api.CachePolicy()}, cache=api.InMemoryCache()))


def with_limit(api):
    graph = chain_of(api, add_one, 1)
    return lambda: [graph.invoke({"n": number}, {"recursion_limit": 10}) for number in range(STEPS)][-1]


def late_barrier(api):
    names = [f"source{number}" for number in range(STEPS - 1)]
    builder = api.StateGraph(Counter).add_node("join", add_one)
    for source, name in pairwise([START, *names]):
        builder.add_node(name, add_one).add_edge(source, name)
    return on_new_threads(builder.add_edge(names, "join").compile(checkpointer=api.InMemorySaver()))


def async_batches(api):
    graph = chain_of(api, add_one_async, 1)

    async def call():
        return (await graph.abatch([{"n": number} for number in range(STEPS)]))[-1]

    return call


def saved_steps(api):
    return on_new_threads(loop_of(api, checkpointer=api.InMemorySaver()))


def saved_sends(api):
    return on_new_threads(
        sends_of(api, STEPS, lambda item: {"items": [item]}, checkpointer=api.InMemorySaver())
    )


def saved_turns(api):
    graph = chain_of(api, add_one, 1, checkpointer=api.InMemorySaver())

    def call():
        thread = new_thread()
        return [graph.invoke({"n": turn}, thread) for turn in range(STEPS)][-1]

    return call


def resumes(api):
    graph = loop_of(
        api, lambda state: {"n": state["n"] + api.interrupt("by?")}, checkpointer=api.InMemorySaver()
    )

    def call():
        graph.invoke({"n": 0}, thread := new_thread())
        return [graph.invoke(api.Command(resume=1), thread) for _ in range(STEPS)][-1]

    return call


def _finished_thread(api):
    graph = loop_of(api, checkpointer=api.InMemorySaver())
    graph.invoke({"n": 0}, thread := new_thread())
    return graph, thread


def states(api):
    graph, thread = _finished_thread(api)
    return lambda: [graph.get_state(thread) for _ in range(STEPS)][-1].values


def history(api):
    graph, thread = _finished_thread(api)
    return lambda: {"n": sum(snapshot.metadata["step"] > 0 for snapshot in graph.get_state_history(thread))}


def updates(api):
    graph = loop_of(api, checkpointer=api.InMemorySaver())

    def call():
        thread = new_thread()
        for number in range(STEPS):
            graph.update_state(thread, {"n": number + 1}, "a")
        return graph.get_state(thread).values

    return call


def batches(api):
    graph = chain_of(api, add_one, 1)
    return lambda: graph.batch([{"n": number} for number in range(STEPS)])[-1]


def compiling(api):
    return lambda: {"n": len(chain_of(api, add_one, STEPS).nodes) - 1}


FEATURES = {
    "async nodes; per step": async_nodes,
    "sync nodes under ainvoke; per step": sync_nodes_awaited,
    "async Sends; per task": async_sends,
    "stream updates; per step": streaming("updates"),
    "stream values; per step": streaming("values"),
    "stream custom; per step": streaming("custom", write_and_add),
    "stream debug, in memory; per step": streaming("debug", chunks_a_step=3, saved=True),
    "astream updates; per step": streaming_async("updates"),
    "astream custom; per step": streaming_async("custom", write_and_add_async),
    "dataclass state; per step": with_state(CounterClass),
    "pydantic state; per step": with_state(CounterModel),
    "300 state keys; per step": many_keys,
    "Command routing; per step": commands,
    "two branches and a barrier; per round": barriers,
    "subgraph in a subgraph; per call": subgraphs,
    "subgraph, in memory; per call": saved_subgraphs,
    "config and runtime parameters; per step": config_and_runtime,
    "retry policy; per step": retry_policy,
    "timeout; per step": timeouts,
    "cache hits; per step": cache_hits,
    "loop, in memory; per step": saved_steps,
    "Sends, in memory; per task": saved_sends,
    "one-node turns of a thread, in memory; per call": saved_turns,
    "interrupt and resume; per call": resumes,
    "get_state; per call": states,
    "get_state_history; per checkpoint": history,
    "update_state; per call": updates,
    "batch; per input": batches,
    "abatch; per input": async_batches,
    "one node, with a recursion_limit; per call": with_limit,
    "barrier whose sources arrive singly, in memory; per step": late_barrier,
    "build and compile; per node": compiling,
}
HOPS = {"astream updates of sync nodes; per step": streaming_async("updates", add_one)}
"""These go from the event loop to a thread and back for each step or item."""
