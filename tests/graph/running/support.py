import operator
from collections import Counter
from itertools import pairwise
from typing import Annotated, Any, TypedDict

from wireloop.checkpoint.memory import InMemorySaver
from wireloop.graph import START, StateGraph
from wireloop.types import RetryPolicy, interrupt

THREAD = {"configurable": {"thread_id": "t"}}
AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    value: Any


class Inner(TypedDict, total=False):
    """A subgraph's state, which shares no appending key with `State`."""

    steps: Annotated[list, operator.add]
    value: Any


class Flaky(Exception):
    pass


def logs(entry, key="log"):
    return lambda state: {key: [entry]}


def asks(question, key="log"):
    return lambda state: {key: [interrupt(question)]}


def fails(times, then=None, error=Flaky):
    """A node that raises on its first calls."""
    left = iter(range(times))

    def node(state):
        if next(left, None) is not None:
            raise error("not yet")
        return then(state) if then else None

    return node


class Runs(Counter):
    def counting(self, name, node):
        def counted(state):
            self[name] += 1
            return node(state)

        return counted


def chain(schema=State, **nodes):
    builder = _with_nodes(schema, nodes)
    for source, target in pairwise([START, *nodes]):
        builder.add_edge(source, target)
    return builder


def side_by_side(schema=State, **nodes):
    builder = _with_nodes(schema, nodes)
    for name in nodes:
        builder.add_edge(START, name)
    return builder


def _with_nodes(schema, nodes):
    builder = StateGraph(schema)
    for name, node in nodes.items():
        builder.add_node(name, node)
    return builder


def saved(builder, **options):
    return builder.compile(InMemorySaver(), **options)


def questions(output):
    return sorted(asked.value for asked in output.get("__interrupt__", ()))
