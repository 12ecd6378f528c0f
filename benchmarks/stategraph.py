"""StateGraph beside LangGraph, NeoGraph and PocketFlow: the headline workloads, then the rest of the API."""

import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from benchmarks import graph_floors as floors
from benchmarks import graph_peers as peers
from benchmarks import graph_workloads as workloads
from benchmarks.harness import OURS, Row, at_most, faster, faster_or_at, race, within

APIS = {OURS: workloads.api_of("wireloop"), "LangGraph": workloads.api_of("langgraph")}
BY_HAND = "by hand"
IMPORTS = {
    OURS: "from wireloop.graph import StateGraph; import wireloop.graph.compiled",
    "LangGraph": "from langgraph.graph import StateGraph",
    "NeoGraph": "import neograph_engine",
    "PocketFlow": "import pocketflow",
    "typing alone": "import typing",
}


def both(workload: Callable, *sizes: int) -> dict[str, Callable]:
    return {name: workload(api, *sizes) for name, api in APIS.items()}


def counts_to(expected: int) -> Callable[[dict], bool]:
    return lambda output: output["n"] == expected


def rows() -> Iterator[Row]:
    yield from scheduling()
    yield from overlapping()
    figures = race(both(workloads.chat, 1000), counts_to(1000), per=1000)
    name = "chat, in memory: 1,000 steps each append 1 KB; per step"
    yield Row(name, "µs", figures, faster(30, "LangGraph"), faster(100, "LangGraph"))
    yield cold_import()
    yield from feature_rows(workloads.FEATURES, workloads.HOPS)


def scheduling() -> Iterator[Row]:
    must = faster(3, "NeoGraph")
    others = {
        "NeoGraph": peers.neograph_chain(),
        "PocketFlow": peers.pocketflow_chain(),
        BY_HAND: floors.chain,
    }
    figures = race(both(workloads.chain) | others, counts_to(3), batches=9)
    yield Row("seq: 3-node chain; per run", "µs", figures, must, faster(2, "PocketFlow"))

    others = {"NeoGraph": peers.neograph_fan_out(), BY_HAND: floors.fan_out}
    figures = race(both(workloads.fan_out) | others, counts_to(5), batches=9)
    note = "NeoGraph runs the workers one after another."
    yield Row("par: 5 workers and a join; per run", "µs", figures, must, faster(6, "NeoGraph"), note=note)

    others = {"NeoGraph": peers.neograph_loop(1000), "PocketFlow": peers.pocketflow_loop(1000)}
    figures = race(both(workloads.loop, 1000) | others, counts_to(1000), per=1000)
    yield Row("loop: a node and a condition; per step", "µs", figures, must, faster(2, "PocketFlow"))

    others = {BY_HAND: floors.sends(APIS[OURS].Send, 1000)}
    figures = race(both(workloads.sends, 1000) | others, counts_to(1000), per=1000)
    yield Row("map: 1,000 Sends; per task", "µs", figures, faster(50, "LangGraph"), faster(150, "LangGraph"))

    small = "wireloop at 1,000"
    tenth = workloads.sends(APIS[OURS], 1000)
    calls = {
        OURS: workloads.sends(APIS[OURS], 10_000),
        small: lambda: {"n": sum(tenth()["n"] for _ in range(10))},
    }
    yield Row(
        "map: 10,000 Sends; per task", "µs", race(calls, counts_to(10_000), per=10_000), within(1.5, small)
    )


def overlapping() -> Iterator[Row]:
    floor = {"asyncio alone": workloads.many_without_a_graph(1000)}
    figures = race(both(workloads.many, 1000) | floor, counts_to(3000), unit="ms")
    name = "many: 1,000 concurrent ainvoke of three 10 ms sleeps"
    yield Row(name, "ms", figures, faster(10, "LangGraph"), faster(25, "LangGraph"))
    figures = race(both(workloads.blocking), counts_to(5), unit="ms", batches=3)
    yield Row("blocking: 5 siblings sleep 100 ms", "ms", figures, at_most(110))


def cold_import() -> Row:
    def seconds(statement: str) -> float:
        program = f"import time; began = time.perf_counter(); {statement}; print(time.perf_counter() - began)"
        return float(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout)

    tries = {name: range(2 if name == "LangGraph" else 7) for name in IMPORTS}
    figures = {name: 1000 * min(seconds(IMPORTS[name]) for _ in tries[name]) for name in IMPORTS}
    return Row(
        "cold import of the graph API", "ms", figures, faster(10, "LangGraph"), faster(2, "PocketFlow")
    )


def feature_rows(features: Mapping[str, Callable], hops: Mapping[str, Callable]) -> Iterator[Row]:
    time = partial(race, check=counts_to(workloads.STEPS), per=workloads.STEPS, batches=4, batch_seconds=0.02)
    for name, workload in features.items():
        yield Row(name, "µs", time(both(workload)), faster(5, "LangGraph"), faster(30, "LangGraph"))
    hop = "a thread hop"
    for name, workload in hops.items():
        figures = time(both(workload) | {hop: workloads.thread_hops})
        yield Row(name, "µs", figures, faster_or_at(hop), within(1.5, hop))
