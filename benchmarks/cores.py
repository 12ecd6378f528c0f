"""Whether CPU-bound siblings use both cores. It needs a free-threaded Python, and no peer."""

import operator
import sys
from collections.abc import Iterator
from functools import partial
from typing import Annotated, TypedDict

from benchmarks import report
from benchmarks.harness import OURS, Row, faster, race
from wireloop import Graph, node
from wireloop.graph import START, StateGraph
from wireloop.types import Send

SIBLINGS, ROUNDS = 8, 400_000
SERIAL = "one at a time"


class State(TypedDict):
    sums: Annotated[list, operator.add]


def crunch(rounds: int) -> int:
    total = 0
    for number in range(rounds):
        total += number * number % 7
    return total


def state_graph():
    builder = StateGraph(State).add_node("crunch", lambda rounds: {"sums": [crunch(rounds)]})
    graph = builder.add_conditional_edges(START, lambda _: [Send("crunch", ROUNDS)] * SIBLINGS).compile()
    return lambda limit: graph.invoke({"sums": []}, {"max_concurrency": limit})["sums"]


def dataflow_graph():
    g, cruncher = Graph(), node(outputs=["sum"], independent=True)(crunch)
    source = g.graph_in("rounds")
    for number in range(SIBLINGS):
        sibling = g.add(cruncher)
        source.out("value") >> sibling.in_("rounds")
        sibling.out("sum") >> g.graph_out(f"sum{number}").in_("value")
    return lambda limit: list(g.run({"rounds": ROUNDS}, max_concurrency=limit).outputs.values())


def rows() -> Iterator[Row]:
    expected = [crunch(ROUNDS)] * SIBLINGS
    for name, run in (("Sends", state_graph()), ("independent nodes", dataflow_graph())):
        figures = race({OURS: partial(run, None), SERIAL: partial(run, 1)}, expected.__eq__, unit="ms")
        yield Row(f"{SIBLINGS} CPU-bound {name}", "ms", figures, faster(1.7, SERIAL))


if __name__ == "__main__":
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        sys.exit("This Python has a GIL. Run it on a free-threaded build.")
    print(report.tables({"Free-threaded": list(rows())}))
