"""The functional API and drawing, beside LangGraph; topology files, beside NeoGraph."""

import asyncio
import itertools
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from importlib import import_module
from typing import TypedDict

import neograph_engine as ng

from benchmarks import graph_peers
from benchmarks.harness import OURS, PACKAGES, Row, faster, race
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.checkpoint.sqlite import SqliteSaver
from wireloop.graph import load_topology

CALLS = 200


class Counter(TypedDict):
    n: int


def add_one(state: Counter):
    return {"n": state["n"] + 1}


def chain(package, length):
    builder = import_module(f"{package}.graph").StateGraph(Counter)
    builder.add_sequence([(f"n{number}", add_one) for number in range(length)])
    return builder.set_entry_point("n0").compile()


def workflow(package, shape):
    """A call of an entrypoint that makes `CALLS` task calls in that shape, on a new thread."""
    func, threads = import_module(f"{package}.func"), itertools.count()
    double = func.task(lambda number: 2 * number)

    @func.task
    async def adouble(number):
        return 2 * number

    async def gathered(count):
        return await asyncio.gather(*map(adouble, range(count)))

    function = {
        "one after another": lambda count: [double(number).result() for number in range(count)],
        "all at once": lambda count: [future.result() for future in [*map(double, range(count))]],
        "async, gathered": gathered,
    }[shape]
    graph = func.entrypoint(import_module(f"{package}.checkpoint.memory").InMemorySaver())(function)

    async def acall():
        return await graph.ainvoke(CALLS, {"configurable": {"thread_id": next(threads)}})

    def call():
        return graph.invoke(CALLS, {"configurable": {"thread_id": next(threads)}})

    return acall if function is gathered else call


def topology(edges, steps, saver, **more):
    document = {
        "channels": {"n": {}},
        "nodes": {target: {"type": "add"} for _, target in edges},
        "edges": [{"from": source, "to": target} for source, target in edges],
        **more,
    }
    conditions = {"below": lambda state: "again" if state["n"] < steps else "done"}
    node_types, threads = {"add": lambda name, config: add_one}, itertools.count()
    graph = load_topology(document, node_types=node_types, conditions=conditions, checkpointer=saver)
    if saver is None:
        return lambda: graph.run({"n": 0}, max_steps=steps + 1).values
    return lambda: graph.run({"n": 0}, thread_id=str(next(threads)), max_steps=steps + 1).values


def topology_rows(saved="", steps=1000, ours=lambda: None, theirs=lambda: None, note="") -> Iterator[Row]:
    """`ours` and `theirs` each give a new saver."""
    goal = faster(2, "NeoGraph")
    edges = [*itertools.pairwise(["__start__", "a", "b", "c"])]
    calls = {OURS: topology(edges, 3, ours()), "NeoGraph": graph_peers.neograph_chain(theirs())}
    name = f"topology file{saved}: 3-node chain; per run"
    yield Row(name, "µs", race(calls, {"n": 3}.__eq__), None, goal, note=note)

    branch = {"from": "a", "condition": "below", "routes": {"again": "a", "done": "__end__"}}
    calls = {
        OURS: topology(edges[:1], steps, ours(), conditional_edges=[branch]),
        "NeoGraph": graph_peers.neograph_loop(steps, theirs()),
    }
    name = f"topology file{saved}: a node and a condition; per step"
    yield Row(name, "µs", race(calls, {"n": steps}.__eq__, per=steps), None, goal, note=note)


def topologies() -> Iterator[Row]:
    yield from topology_rows()
    yield from topology_rows(", saved in memory", 50, InMemorySaver, ng.InMemoryCheckpointStore)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as savers:
        paths = (f"{folder}/{number}.db" for number in itertools.count())
        yield from topology_rows(
            ", saved in SQLite",
            50,
            lambda: savers.enter_context(SqliteSaver(next(paths))),
            lambda: ng.SqliteCheckpointStore(next(paths)),
            note="NeoGraph syncs each step to disk. We commit each, and sync when the call ends.",
        )


def beside_langgraph(name, make, check, per=1):
    figures = race({label: make(package) for label, package in PACKAGES.items()}, check, per=per)
    return Row(name, "µs", figures, faster(5, "LangGraph"), faster(30, "LangGraph"))


def rows() -> Iterator[Row]:
    doubled = [2 * number for number in range(CALLS)]
    for shape in ("one after another", "all at once", "async, gathered"):
        name = f"@task calls, saved in memory: {shape}; per call"
        yield beside_langgraph(name, lambda p, s=shape: workflow(p, s), doubled.__eq__, CALLS)

    def drawing(package):
        graph = chain(package, 20)
        return lambda: graph.get_graph().draw_mermaid()

    yield beside_langgraph("draw a 20-node chain as Mermaid", drawing, lambda text: "n18 --> n19;" in text)

    yield from topologies()
