"""A plain run makes a node's task only on demand, which nobody can tell."""

import operator
from contextvars import copy_context
from typing import Annotated, TypedDict

import pytest

from wireloop.config import get_config
from wireloop.errors import GraphRecursionError, InvalidUpdateError
from wireloop.graph import END, START, StateGraph


class State(TypedDict):
    n: int
    seen: Annotated[list, operator.add]


def looping(node, router):
    return (
        StateGraph(State)
        .add_node("a", node)
        .add_edge(START, "a")
        .add_conditional_edges("a", router)
        .compile()
    )


def side_by_side(**nodes):
    builder = StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder.compile()


def test_code_that_outlives_its_node_still_finds_that_task():
    kept = []

    def node(state):
        kept.append(copy_context())
        return {"n": state["n"] + 1}

    looping(node, lambda state: "a" if state["n"] < 3 else END).invoke({"n": 0})
    assert [context.run(get_config)["metadata"]["langgraph_step"] for context in kept] == [1, 2, 3]
    assert kept[0].run(get_config) is kept[0].run(get_config)


def test_siblings_that_ask_for_their_task_keep_their_place_among_those_that_do_not():
    graph = side_by_side(
        a=lambda state: {"seen": ["a"]},
        b=lambda state, config: {"seen": [config["metadata"]["langgraph_node"]]},
        c=lambda state: {"seen": ["c"]},
    )
    assert graph.invoke({"seen": ["input"]})["seen"] == ["input", "a", "b", "c"]


def test_siblings_that_write_one_key_are_named():
    with pytest.raises(InvalidUpdateError, match="written by 'a', 'b'"):
        side_by_side(a=lambda state: {"n": 1}, b=lambda state: {"n": 2}).invoke({"n": 0})


def test_a_failing_router_names_its_node_and_step():
    with pytest.raises(ZeroDivisionError) as raised:
        looping(lambda state: {"n": state["n"] - 1}, lambda state: 1 / state["n"] and "a").invoke({"n": 2})
    assert raised.value.__notes__ == ["Raised by node 'a' in step 2."]


def test_a_config_of_only_the_recursion_limit_is_kept_and_shown():
    limits = []

    def node(state, config):
        limits.append(config["recursion_limit"])
        return {"n": 1}

    with pytest.raises(GraphRecursionError, match="limit of 3"):
        looping(node, lambda state: "a").invoke({"n": 0}, {"recursion_limit": 3})
    assert limits == [3, 3, 3]
