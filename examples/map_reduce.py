"""Map-reduce with `Send`: one task for each document, all at once, and then one that merges their results.

python examples/map_reduce.py
"""

import operator
import re
from collections import Counter
from typing import Annotated, TypedDict

from wireloop.graph import START, StateGraph
from wireloop.types import Send


class State(TypedDict, total=False):
    documents: list[str]
    counts: Annotated[list[Counter], operator.add]
    commonest: list[tuple[str, int]]


def fan_out(state):
    return [Send("count", document) for document in state["documents"]] or "merge"


def count(document):
    """Gets what its `Send` carries, not the state. A slow call here would overlap with the others'."""
    return {"counts": [Counter(re.findall(r"\w+", document.lower()))]}


def merge(state):
    return {"commonest": sum(state["counts"], Counter()).most_common(2)}


builder = StateGraph(State).add_node(count).add_node(merge)
graph = builder.add_conditional_edges(START, fan_out, ["count", "merge"]).add_edge("count", "merge").compile()

if __name__ == "__main__":
    documents = ["The wire feeds the loop.", "The loop feeds itself.", "Close the loop."]
    print(graph.invoke({"documents": documents})["commonest"])
