"""Where AgentCanvas goes wrong in ways that no conformance case shows."""

import shlex
import sys

import pytest

from tests.dataflow.running import LOG, add_one, both_ways, chain, doing, finish, log_and_add, looping
from wireloop import Graph, StopExecution


def watch(graph, source, function, node_id="watcher"):
    """Hang a dead end on `source`."""
    added = graph.add(doing(function), id=node_id)
    source >> added.in_("value")
    return added


def noting(seen):
    return lambda inputs, ctx: seen.append(inputs["value"])


def counter(graph, name, seed, **config):
    """A loop that adds one to its seed in each iteration."""
    loop = graph.loop(carry=["x"], id=name, out_id=f"{name}_end")
    loop.iter_in.set(**config)
    body = graph.add(doing(add_one), id=f"{name}_body")
    loop.seed("x", seed)
    loop.feed("x", body.in_("value"))
    loop.carry("x", body.out("value"))
    return loop


def test_a_graph_built_without_a_budget_loops_a_thousand_times():
    assert looping(None, a=add_one).run({"x": 0})["y"] == 1000


@both_ways
def test_nested_budgets_raise_the_firing_limit_and_an_inner_loop_starts_from_its_new_seed(mode):
    graph = Graph(step_budget=2)
    outer, seed = graph.loop(carry=["x"]), graph.add(doing(lambda inputs, ctx: inputs))
    outer.seed("x", graph.graph_in("x").out("value"))
    outer.feed("x", seed.in_("value"))
    inner = counter(graph, "inner", seed.out("value"), step_budget=500)
    tenfold = watch(graph, inner.final("x"), lambda inputs, ctx: {"value": inputs["value"] * 10})
    outer.carry("x", tenfold.out("value"))
    outer.final("x") >> graph.graph_out("y").in_("value")
    assert finish(graph, mode, {"x": 0})["y"] == 55_000


@both_ways
def test_a_loop_waits_for_a_required_seed_and_an_edge_that_delivers_nothing_starts_nothing(mode):
    graph = looping(3, a=add_one)
    iter_in = graph.node("iter_in").set(initPorts=[{"name": "x"}, {"name": "goal", "required": True}])
    graph.graph_in("goal").out("value") >> iter_in.in_("init_goal")
    result = finish(graph, mode, {"x": 0})
    assert (result.outputs, [warning.code for warning in result.warnings]) == ({}, ["loop_not_started"])
    assert finish(graph, mode, {"x": 0, "goal": 1})["y"] == 3


@both_ways
def test_a_long_tail_of_sinks_fires_within_its_step_and_its_checkpoint(mode):
    graph, steps = looping(2, LOG, a=add_one), []
    source = graph.node("a").out("value")
    for number in range(100):
        source = watch(graph, source, lambda inputs, ctx: inputs, f"relay{number}").out("value")
    graph.grant(
        watch(graph, source, lambda *call: steps.append(call[1].step) or log_and_add(*call)), "graph_state"
    )
    executor = finish(graph, mode, {"x": 0}).executor
    assert executor.restore_step(1)
    assert (steps, executor.containers["graph_state"].read("log")) == ([0, 1], [1])


def stop_execution(inputs, ctx):
    raise StopExecution


def ask_to_stop(inputs, ctx):
    ctx.executor.stop()
    return inputs


@both_ways
@pytest.mark.parametrize(("source", "port"), [("a", "value"), ("iter_out", "final_x")], ids=["sink", "after"])
@pytest.mark.parametrize(("ending", "status"), [(stop_execution, "done"), (ask_to_stop, "stopped")])
def test_a_stop_counts_in_a_sink_and_after_the_loop(mode, source, port, ending, status):
    graph, seen = looping(3, a=add_one), []
    watch(graph, watch(graph, graph.node(source).out(port), ending).out("value"), noting(seen), "later")
    result = finish(graph, mode, {"x": 0})
    assert (result.status, result.steps, seen) == (status, 0 if source == "a" else 3, [])


@both_ways
def test_a_node_after_the_loop_fires_for_each_value(mode):
    graph, seen = looping(3, a=add_one), []
    final = graph.node("iter_out").out("final_x")
    watcher = watch(graph, final, noting(seen))
    watch(graph, final, add_one, "detour").out("value") >> watcher.in_("value")
    finish(graph, mode, {"x": 0})
    assert seen == [3, 4]


@both_ways
def test_an_abort_makes_up_no_final_values(mode):
    graph, seen = looping(3, a=stop_execution), []
    watch(graph, graph.node("iter_out").out("final_stop"), noting(seen))
    assert (finish(graph, mode, {"x": 0}).outputs, seen) == ({}, [True])


@both_ways
def test_loops_side_by_side_each_run_to_their_own_end(mode):
    graph = Graph()
    seed = graph.graph_in("x").out("value")
    for name, budget in [("short", 2), ("long", 7)]:
        counter(graph, name, seed, step_budget=budget).final("x") >> graph.graph_out(name).in_("value")
    assert finish(graph, mode, {"x": 0}).outputs == {"short": 2, "long": 7}


@both_ways
def test_a_looping_composite_in_a_loop_returns_through_a_node_after_its_final_side(mode):
    inner = Graph()
    final = counter(inner, "count", inner.graph_in("x").out("value"), step_budget=3).final("x")
    watch(inner, final, add_one).out("value") >> inner.graph_out("inner_y").in_("value")
    graph = Graph(step_budget=2)
    loop, composite = graph.loop(carry=["x"]), graph.composite("c", inner)
    loop.seed("x", graph.graph_in("x").out("value"))
    loop.feed("x", composite.in_("x"))
    loop.carry("x", composite.out("inner_y"))
    loop.final("x") >> graph.graph_out("y").in_("value")
    assert finish(graph, mode, {"x": 0}).outputs == {"y": 8}


def test_the_iter_outs_pairing_is_enough():
    graph = looping(3, a=add_one)
    graph.node("iter_in").set(pairedWith=None)
    assert graph.run({"x": 0})["y"] == 3


def test_reset_on_counts_with_any_lifetime():
    def reset_at_one(inputs, ctx):
        if ctx.step == 1:
            ctx.signal("clear")
        return log_and_add(inputs, ctx)

    states = {"log": {"type": "accumulator", "lifetime": "episode", "reset_on": ["clear"]}}
    assert looping(3, states, a=reset_at_one).run({"x": 0}).containers["graph_state"]["log"] == [1, 2]


def test_reading_an_accumulator_gives_a_list_that_later_writes_leave_alone():
    reads = []

    def read_and_log(inputs, ctx):
        reads.append(ctx.graph_state.read("log"))
        return log_and_add(inputs, ctx)

    looping(3, LOG, a=read_and_log).run({"x": 0})
    assert reads == [[], [0], [0, 1]]


def test_a_pre_hook_sees_and_changes_an_iter_ins_inputs():
    script = """if True:
        import json, sys
        seed = json.load(sys.stdin)["inputs"]["init_x"]
        print(json.dumps({"action": "modify", "modified_data": {"init_x": seed["a"]["b"] * 10}}))"""
    graph = looping(1, a=add_one)
    command = shlex.join([sys.executable, "-c", script])
    graph.hook("PreNodeExecute", command, match_node_id="iter_in", timeout_ms=60_000)
    assert graph.run({"x": {"a": {"b": 4}}})["y"] == 41


def test_an_output_that_got_nothing_is_absent():
    result = chain(a=lambda inputs, ctx: {}).run({"x": 0})
    assert (result.status, result.outputs, result.warnings) == ("done", {}, [])


@both_ways
def test_a_misspelt_result_key_warns_with_the_port_that_got_nothing(mode):
    (warning,) = finish(chain(a=lambda inputs, ctx: {"vaule": 1}), mode, {"x": 0}).warnings
    assert (warning.code, warning.node_id) == ("unknown_output", "a")
    assert "'vaule'" in warning.message and "Did you mean 'value'?" in warning.message


def test_branching_by_a_similar_port_does_not_warn():
    branch = doing(lambda inputs, ctx: {"values": 1, "note": 2}, outputs=["value", "values"])
    assert chain(a=branch).run({"x": 0}).warnings == []
