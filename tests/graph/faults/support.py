"""Small graphs for the faults that users of other engines have met."""

import operator
from typing import Annotated, Any, TypedDict

from wireloop.graph import START, StateGraph

THREAD = {"configurable": {"thread_id": "t"}}


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    value: Any


def build(edges, schema=State, **nodes):
    """A builder from edges like "S>a a>b". A node not given logs its name, in the state and in `ran`."""
    graph = StateGraph(schema)
    graph.ran = []
    pairs = [edge.split(">") for edge in edges.split()]
    for name in dict.fromkeys([*(name for pair in pairs for name in pair if name != "S"), *nodes]):
        graph.add_node(name, nodes.get(name) or logging(name, graph.ran))
    for source, target in pairs:
        graph.add_edge(START if source == "S" else source, target)
    return graph


def logging(name, ran):
    def node(state):
        ran.append(name)
        return {"log": [name]}

    return node


def in_turn(*outcomes):
    """A node that gives one outcome on each attempt, raising those that are exceptions."""
    left = list(outcomes)

    def node(state):
        outcome = left.pop(0)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    return node


def questions(interrupts):
    return {question.value: question.id for question in interrupts}


def history(graph):
    return list(graph.get_state_history(THREAD))
