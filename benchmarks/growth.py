"""StateGraph at ten times each size that a program can raise, and the memory of runs that wait."""

import asyncio
import gc
import tracemalloc
from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import TypedDict

from benchmarks import graph_workloads as workloads
from benchmarks.graph_workloads import START, Counter, Gathering, add_one, chain_of, loop_of, new_thread
from benchmarks.harness import OURS, Row, race, within
from benchmarks.stategraph import APIS, counts_to

API = APIS[OURS]
SMALL = "wireloop at a tenth"
WAITING_RUNS = 1000


def invoking(graph, start=None):
    """On a new thread of a new saver, if the graph has one, so that earlier calls hold no memory."""

    def call():
        fresh = graph.copy({"checkpointer": API.InMemorySaver()}) if graph.checkpointer else graph
        return fresh.invoke(start or {"n": 0}, new_thread() | {"recursion_limit": 10**6})

    return call


def compiled_chain(nodes):
    return lambda: invoking(chain_of(API, add_one, nodes))()


def side_by_side(nodes):
    builder = API.StateGraph(Gathering).add_node("join", lambda state: {"n": len(state["items"])})
    names = [f"worker{number}" for number in range(nodes)]
    for name in names:
        builder.add_node(name, lambda state: {"items": [1]}).add_edge(START, name)
    return invoking(builder.add_edge(names, "join").compile())


def late_barrier(sources):
    names = [f"source{number}" for number in range(sources - 1)]
    builder = API.StateGraph(Counter).add_node("join", add_one)
    for source, name in pairwise([START, *names]):
        builder.add_node(name, add_one).add_edge(source, name)
    return invoking(builder.add_edge(names, "join").compile(API.InMemorySaver()))


def edges(count):
    """Two layers of nodes, with `count` edges from the first to the second."""
    pairs = [*combinations(range(int((2 * count) ** 0.5) + 2), 2)][:count]

    def call():
        builder = API.StateGraph(Counter)
        for name in {f"{layer}{pair[side]}" for pair in pairs for side, layer in enumerate("ab")}:
            builder.add_node(name, lambda state: None)
        for source, target in pairs:
            builder.add_edge(START, f"a{source}").add_edge(f"a{source}", f"b{target}")
        return builder.compile().invoke({"n": len(pairs)})

    return call


def state_keys(count):
    start = {"n": count - 10, **{f"key{number}": number for number in range(count)}}
    schema = TypedDict("Wide", dict.fromkeys(start, int))
    return invoking(loop_of(API, steps=count, schema=schema, checkpointer=API.InMemorySaver()), start)


def saved_sends(count):
    return invoking(
        workloads.sends_of(API, count, lambda item: {"items": [item]}, checkpointer=API.InMemorySaver())
    )


def async_sends(count):
    async def work(item):
        await asyncio.sleep(0)
        return {"items": [item]}

    graph = workloads.sends_of(API, count, work)
    return lambda: asyncio.run(graph.ainvoke({"n": 0}))


def threads(count):
    def call():
        graph = chain_of(API, add_one, 1, checkpointer=API.InMemorySaver())
        return {"n": sum(graph.invoke({"n": 0}, new_thread())["n"] for _ in range(count))}

    return call


def nesting(depth):
    graph = add_one
    for _ in range(depth):
        graph = API.StateGraph(Counter).add_sequence([("inner", graph), ("own", add_one)])
        graph = graph.add_edge(START, "inner").compile()
    return invoking(graph.copy({"checkpointer": API.InMemorySaver()}), {"n": -1})


def concurrent_runs(count):
    async def node(state):
        await asyncio.sleep(0)
        return add_one(state)

    graph = chain_of(API, node, 1)

    async def gathered():
        outputs = await asyncio.gather(*(graph.ainvoke({"n": 0}) for _ in range(count)))
        return {"n": sum(output["n"] for output in outputs)}

    return lambda: asyncio.run(gathered())


SIZES = {
    "nodes in a chain, compiled and run": (compiled_chain, 10_000),
    "nodes side by side": (side_by_side, 10_000),
    "sources of a barrier that arrive singly, saved": (late_barrier, 5000),
    "edges, compiled and run": (edges, 20_000),
    "steps, saved": (lambda n: invoking(loop_of(API, steps=n, checkpointer=API.InMemorySaver())), 20_000),
    "Sends, saved": (saved_sends, 10_000),
    "state keys, over ten saved steps": (state_keys, 10_000),
    "threads of one saver": (threads, 5000),
    "levels of subgraphs, saved": (nesting, 40),
}
TASK_COUNTS = {"async Sends that wait": (async_sends, 10_000), "concurrent runs": (concurrent_runs, 10_000)}


def rows() -> Iterator[Row]:
    for name, (shape, size) in SIZES.items():
        figures = race({OURS: shape(size), SMALL: _ten_of(shape, size)}, counts_to(size), per=size, batches=3)
        yield Row(f"{size:,} {name}; for each", "µs", figures, within(1.5, SMALL))
    note = "Python's cycle collector, which visits every waiting Task, is paused for the first two figures."
    for name, (shape, size) in TASK_COUNTS.items():
        large, tenths = shape(size), _ten_of(shape, size)
        calls = {OURS: _uncollected(large), SMALL: _uncollected(tenths), "with the collector": large}
        figures = race(calls, counts_to(size), per=size, batches=3)
        yield Row(f"{size:,} {name}; for each", "µs", figures, within(1.5, SMALL), note=note)
    for name, hold in {
        "awaits in a node": _awaiting,
        "waits on an interrupt, in memory": _interrupted,
    }.items():
        figures = {engine: asyncio.run(hold(api)) / WAITING_RUNS / 1000 for engine, api in APIS.items()}
        yield Row(f"memory of a run that {name}", "kB", figures, within(1, "LangGraph"))


def _ten_of(shape, size):
    calls = [shape(size // 10) for _ in range(10)]
    return lambda: {"n": sum(call()["n"] for call in calls)}


def _uncollected(call):
    def paused():
        gc.disable()
        try:
            return call()
        finally:
            gc.enable()

    return paused


def _held() -> int:
    gc.collect()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return size


async def _awaiting(api) -> int:
    everyone = asyncio.Barrier(WAITING_RUNS + 1)
    sizes = []

    async def node(state):
        if state["n"]:
            await everyone.wait()
        return add_one(state)

    async def measure():
        while everyone.n_waiting < WAITING_RUNS:
            await asyncio.sleep(0)
        sizes.append(_held())
        await everyone.wait()

    graph = chain_of(api, node, 1)
    await graph.ainvoke({"n": 0})
    tracemalloc.start()
    *outputs, _ = await asyncio.gather(*(graph.ainvoke({"n": 1}) for _ in range(WAITING_RUNS)), measure())
    assert outputs == [{"n": 2}] * WAITING_RUNS
    return sizes[0]


async def _interrupted(api) -> int:
    graph = chain_of(api, lambda state: {"n": api.interrupt("n?")}, 1, checkpointer=api.InMemorySaver())
    graph.invoke({"n": 0}, new_thread())
    tracemalloc.start()
    for _ in range(WAITING_RUNS):
        assert graph.invoke({"n": 0}, new_thread())["__interrupt__"]
    return _held()
