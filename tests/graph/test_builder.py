import enum
import functools
import operator
import subprocess
import sys
from dataclasses import dataclass, field
from typing import Annotated, Literal, TypedDict

import pytest
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel

from wireloop.graph import END, START, StateGraph
from wireloop.types import Command, RetryPolicy


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]


def step(state):
    return {"log": ["step"]}


def with_step():
    return StateGraph(State).add_node(step).add_edge(START, "step")


def goes_nowhere(state) -> Command[Literal["stpe"]] | None: ...


def routes_nowhere(state) -> Literal["stpe", "__end__"]: ...


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda g: g.add_node(step), ValueError, "already present"),
        (lambda g: g.add_node(END, step), ValueError, "reserved"),
        (lambda g: g.add_node("a:b", step), ValueError, "reserved character"),
        (lambda g: g.add_node("a"), TypeError, "must be a function"),
        (lambda g: g.add_node("a", with_step()), TypeError, r"Call .compile\(\)"),
        (lambda g: g.add_node("a", step, retry_policy=3), TypeError, "RetryPolicy"),
        (lambda g: g.add_node("a", step, cache_policy=True), TypeError, "CachePolicy"),
        (lambda g: g.add_node("a", step, timeout=1).compile(), ValueError, "only supported for async"),
        (
            lambda g: g.add_node("a", RunnableLambda(step), timeout=1).compile(),
            ValueError,
            "only supported for",
        ),
        (lambda g: g.add_edge(END, "step"), ValueError, "END cannot be a start"),
        (lambda g: g.add_edge("step", START), ValueError, "START cannot be an end"),
        (lambda g: g.add_edge(step, END), TypeError, "Did you mean 'step'"),
        (lambda g: g.add_edge(["step", "later"], END), ValueError, "add_node `later` first"),
        (lambda g: g.add_edge([], "step"), ValueError, "no sources"),
        (lambda g: g.add_edge("stpe", END).compile(), ValueError, "starting at unknown.*mean 'step'"),
        (lambda g: g.add_edge("step", "END").compile(), ValueError, "constant END"),
        (lambda g: g.add_node(goes_nowhere).compile(), ValueError, "`stpe`, a destination of 'goes_nowhere'"),
        (lambda g: g.add_conditional_edges("step", routes_nowhere).compile(), ValueError, "target 'stpe'"),
        (
            lambda g: g.add_conditional_edges("step", step).add_conditional_edges("step", step),
            ValueError,
            "exists",
        ),
        (lambda g: g.add_conditional_edges("step", step, "step"), TypeError, r"\['step'\]"),
        (lambda g: g.add_sequence([]), ValueError, "at least one"),
        (lambda g: g.add_sequence([step]), ValueError, "unique"),
        (lambda g: g.compile(interrupt_before=["stpe"], interrupt_after="*"), ValueError, "mean 'step'"),
        (lambda g: g.compile(interrupt_after="step"), TypeError, r"\['step'\]"),
        (lambda g: g.compile(checkpoiter=None), TypeError, "unexpected keyword argument 'checkpoiter'"),
        (lambda g: StateGraph(State).add_node(step).compile(), ValueError, "entrypoint"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(with_step())


def test_a_node_is_named_after_its_function_class_or_runnable():
    class Worker:
        def __call__(self, state): ...

    graph = StateGraph(State).add_sequence([step, Worker(), RunnableLambda(step, name="chain")])
    graph.add_node(with_step().compile(name="child"))
    assert list(graph.nodes) == ["step", "Worker", "chain", "child"]


def test_members_of_a_str_enum_name_nodes():
    Name = enum.Enum("Name", {"FIRST": "first", "SECOND": "second"}, type=str)
    graph = (
        StateGraph(State).add_node(Name.FIRST, step).add_node(Name.SECOND, step).set_entry_point(Name.FIRST)
    )
    graph.add_conditional_edges(Name.FIRST, lambda state: Name.SECOND)
    assert [type(name) for chunk in graph.compile().stream({}) for name in chunk] == [str, str]


def test_changing_the_builder_leaves_a_compiled_graph_as_it_was():
    builder = with_step()
    graph = builder.compile()
    builder.add_node("more", step).add_edge("step", "more")
    assert graph.invoke({}) == {"log": ["step"]}
    assert list(graph.get_graph().nodes) == [START, "step", END]
    assert builder.compile().invoke({}) == {"log": ["step", "step"]}


def test_a_nodes_own_policy_beats_the_defaults_whenever_they_are_set():
    own, default = RetryPolicy(max_attempts=2), RetryPolicy(max_attempts=5)
    builder = with_step().add_node("own", step, retry_policy=own).set_node_defaults(retry_policy=default)
    nodes = builder.set_node_defaults(error_handler=step).add_node("late", step).compile().spec.nodes
    assert [nodes[name].retry for name in ("step", "own", "late")] == [(default,), (own,), (default,)]
    assert nodes["late"].handler.name == "__default_error_handler__"


def test_parameters_are_filled_by_name_unless_they_are_the_functions_own():
    def wrapped(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    @wrapped
    def decorated(state, config):
        return {"log": [config["metadata"]["langgraph_node"]]}

    def own_store(state, prefix, *, store: str = "mine", writer):
        return {"log": [prefix + store, callable(writer)]}

    graph = StateGraph(State).add_sequence([decorated, ("own", functools.partial(own_store, prefix="all "))])
    assert graph.set_entry_point("decorated").compile().invoke({})["log"] == ["decorated", "all mine", True]


def test_a_generator_node_returns_its_last_update():
    def generate(state):
        yield {"log": ["draft"]}
        yield {"log": ["final"]}

    assert StateGraph(State).add_node(generate).set_entry_point("generate").compile().invoke({}) == {
        "log": ["final"]
    }


@dataclass
class DataDefaults:
    fine: Annotated[list, operator.add] = field(default_factory=list)
    total: Annotated[int, operator.add] = 10


class ModelDefaults(BaseModel):
    fine: Annotated[list, operator.add] = []
    total: Annotated[int, operator.add] = 10


@pytest.mark.parametrize("schema", [DataDefaults, ModelDefaults])
def test_compile_warns_of_a_default_that_a_reducer_key_will_not_start_from(schema):
    with pytest.warns(
        UserWarning, match="total has a reducer, so it starts as 0, not as its default 10"
    ) as caught:
        StateGraph(schema).add_node(step).add_edge(START, "step").compile()
    assert [warning.filename for warning in caught] == [__file__]


def test_compile_warns_of_a_subgraph_that_doubles_a_list(recwarn):
    class Other(TypedDict):
        other: int

    def parent_of(**schemas):
        child = StateGraph(State, **schemas).add_node(step).add_edge(START, "step").compile()
        return StateGraph(State).add_node("child", child).add_edge(START, "child").compile()

    assert parent_of(input_schema=Other).invoke({"log": ["in"]}) == {"log": ["in", "step"]}
    assert not recwarn
    with pytest.warns(UserWarning, match="'log', which both graphs add to"):
        assert parent_of().invoke({"log": ["in"]}) == {"log": ["in", "in", "step"]}


def test_building_and_running_loads_no_heavy_module():
    program = """
import operator, sys, typing
from wireloop.graph import StateGraph, START
class State(typing.TypedDict):
    n: int
    log: typing.Annotated[list, operator.add]
    best: typing.Annotated[int, lambda a, b: max(a, b)]
StateGraph(State).add_node("a", lambda state: {"n": 1}).add_edge(START, "a").compile().invoke({})
print(*sys.modules)
"""
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    heavy = {
        "asyncio",
        "sqlite3",
        "logging",
        "msgpack",
        "pydantic",
        "langchain_core",
        "inspect",
        "dataclasses",
    }
    assert heavy.isdisjoint(loaded.split())
