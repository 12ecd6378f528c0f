"""A graph of either kind as a node of the other."""

import asyncio
from collections import Counter
from typing import TypedDict

import pytest

from tests.dataflow.running import add_one, both_ways, branches, chain, finish, looping
from wireloop import Graph, RunError, interrupt
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.graph import START, StateGraph
from wireloop.testing import crash_test
from wireloop.types import Command

CONFIG = {"configurable": {"thread_id": "t"}}


class State(TypedDict, total=False):
    x: int
    y: int


def state_graph(*nodes, **options):
    builder = StateGraph(State).add_sequence([(f"s{number}", node) for number, node in enumerate(nodes)])
    return builder.add_edge(START, "s0").compile(**options)


def around(inner):
    graph = Graph()
    node = graph.add(inner, id="inner")
    graph.graph_in("x").out("value") >> node.in_("x")
    node.out("y") >> graph.graph_out("y").in_("value")
    return graph


def invoke(graph, mode, given, **options):
    if mode == "run":
        return graph.invoke(given, CONFIG, **options)
    return asyncio.run(graph.ainvoke(given, CONFIG, **options))


def asking_loop(calls):
    def count(inputs, ctx):
        calls["count"] += 1
        return add_one(inputs, ctx)

    return looping(2, a=count, b=lambda inputs, ctx: {"value": inputs["value"] + interrupt(ctx.step)})


@both_ways
@pytest.mark.parametrize("is_async", [False, True])
def test_a_state_graph_is_a_dataflow_node_whose_events_pass_through(mode, is_async):
    async def double(state):
        return {"y": 2 * state["x"]}

    starts = []
    graph = around(state_graph(double if is_async else lambda state: {"y": 2 * state["x"]}))
    assert finish(graph, mode, {"x": 4})["y"] == 8
    finish(
        graph,
        mode,
        {"x": 4},
        on_event=lambda e: e.kind == "node_start" and starts.append((e.node_id, len(e.namespace))),
    )
    assert starts == [("in_x", 0), ("inner", 0), ("s0", 1), ("out_y", 0)]


def test_a_state_graph_node_waits_for_all_its_wired_inputs():
    graph = Graph()
    inner = graph.add(state_graph(lambda state: {"y": state["x"] + state["y"]}))
    late = graph.add(chain(a=add_one, b=add_one))
    start = graph.graph_in("x").out("value")
    start >> inner.in_("x")
    start >> late.in_("x")
    late.out("y") >> inner.in_("y")
    inner.out("y") >> graph.graph_out("y").in_("value")
    assert graph.run({"x": 1})["y"] == 4


@both_ways
def test_a_question_inside_a_state_graph_pauses_the_dataflow_run(mode):
    calls, thread = Counter(), {"checkpointer": InMemorySaver(), "thread_id": "t"}
    graph = around(
        state_graph(lambda state: calls.update("a"), lambda state: {"y": interrupt(1) + interrupt(2)})
    )
    assert finish(graph, mode, {"x": 0}, **thread).interrupts[0].value == 1
    assert finish(graph, mode, resume=10, **thread).interrupts[0].value == 2
    assert (finish(graph, mode, resume=20, **thread)["y"], calls) == (30, {"a": 1})


@both_ways
def test_a_dataflow_graph_is_a_state_graph_node_that_resumes_in_mid_iteration(mode):
    calls = Counter()
    graph = state_graph(asking_loop(calls), checkpointer=InMemorySaver())
    assert invoke(graph, mode, {"x": 0})["__interrupt__"][0].value == 0
    assert invoke(graph, mode, Command(resume=10))["__interrupt__"][0].value == 1
    assert (invoke(graph, mode, Command(resume=100)), calls) == ({"x": 0, "y": 112}, {"count": 2})
    assert invoke(graph, mode, {"x": 5})["__interrupt__"][0].value == 0


@both_ways
def test_a_failure_inside_a_dataflow_node_reaches_the_state_graphs_caller(mode):
    with pytest.raises(RunError, match="a@step0: division by zero"):
        invoke(state_graph(chain(a=lambda inputs, ctx: 1 / 0)), mode, {"x": 0})


@pytest.mark.parametrize(
    "inner",
    [
        state_graph(lambda state: {"y": 10 * sum(state["x"])}),
        chain(a=lambda inputs, ctx: {"value": 10 * sum(inputs["value"])}),
    ],
)
def test_a_graph_that_ran_after_a_failure_runs_afresh_on_the_inputs_of_the_resume(inner):
    outcomes, thread = iter([{"error": "not now"}, {"value": 5}]), {"checkpointer": InMemorySaver()}
    graph = branches([lambda inputs, ctx: next(outcomes)], [add_one])
    node = graph.add(inner)
    graph.node("join").out("value") >> node.in_("x")
    node.out("y") >> graph.graph_out("z").in_("value")
    with pytest.raises(RunError) as raised:
        graph.run({"x": 0}, thread_id="t", **thread)
    assert raised.value.result["z"] == 10
    assert graph.run(thread_id="t", **thread)["z"] == 60


def test_three_levels_survive_a_crash_at_every_write():
    report = crash_test(
        around(state_graph(asking_loop(Counter()))), {"x": 0}, answer=lambda step: 10 * step + 10
    )
    assert report, report
    assert report.outputs == {"y": 32}


@pytest.mark.parametrize("outer_options", [{}, {"on_event": lambda event: None}])
def test_a_nested_runs_own_listener_hears_each_event_once(outer_options):
    inner, alone, nested = chain(a=add_one), [], []
    inner.run({"x": 0}, on_event=alone.append)
    outer = chain(call=lambda inputs, ctx: {"value": inner.run({"x": 0}, on_event=nested.append)["y"]})
    outer.run({"x": 0}, **outer_options)
    assert [event.kind for event in nested] == [event.kind for event in alone]


def test_finished_runs_whose_results_are_kept_count_towards_no_limit(monkeypatch):
    monkeypatch.setattr("wireloop.kernel.run.MAX_DEEP_RUNS", 20)
    results = []

    def count_leaves(inputs, ctx):
        if not inputs["value"]:
            return {"value": 1}
        results.extend(halves := [graph.run({"x": inputs["value"] - 1}) for _ in range(2)])
        return {"value": sum(half["y"] for half in halves)}

    graph = chain(count=count_leaves)
    assert graph.run({"x": 7})["y"] == 128
