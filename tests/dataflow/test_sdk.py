import asyncio
import functools
import pickle
from typing import Annotated, TypedDict

import pytest

from wireloop import (
    CachePolicy,
    Graph,
    GraphValidationError,
    Node,
    Port,
    RetryPolicy,
    RunError,
    describe,
    node,
)
from wireloop.graph import START, StateGraph


class Add(Node):
    node_type = "sdk__add"
    input_ports = [Port("a"), Port("b", optional=True)]
    output_ports = [Port("sum")]

    def forward(self, inputs, ctx):
        return {"sum": inputs["a"] + inputs.get("b", self.config.get("by", 1))}


@node(outputs=["y"])
def double(x: int) -> int:
    return 2 * x


def around(definition, port_in="x", port_out="value", **config):
    g = Graph()
    inner = g.add(definition, "it", **config)
    g.graph_in("x").out("value") >> inner.in_(port_in)
    inner.out(port_out) >> g.graph_out("y").in_("value")
    return g


def summing_loop():
    """Adds `by` to `total` three times, through a composite."""
    step = Graph("step")
    add = step.add(Add)
    step.graph_in("a").out("value") >> add.in_("a")
    step.graph_in("b").out("value") >> add.in_("b")
    add.out("sum") >> step.graph_out("sum").in_("value")
    g = Graph("sum", step_budget=3)
    loop, body = g.loop(carry=["total"], init=[("by", "ANY")]), g.composite("step", step)
    loop.seed("total", g.graph_in("total").out("value"))
    loop.seed("by", g.graph_in("by").out("value"))
    loop.feed("total", body.in_("a"))
    loop.feed("by", body.in_("b"))
    loop.carry("total", body.out("sum"))
    twice = g.add(double).policy(retry=RetryPolicy(max_attempts=2), cache=CachePolicy(ttl=5))
    twice.show("Twice", at=(1, 2)).set(**{"id": float("inf"), "not a name": [None]})
    loop.final("total") >> twice.in_("x")
    twice.out("y") >> g.graph_out("result").in_("value")
    g.grant(body, g.container("box", states={"n": {"type": "counter"}}))
    g.hook("GraphStart", "true", enabled=False)
    return g


@pytest.mark.parametrize(
    "call", [Graph.run, lambda g, inputs: asyncio.run(g.arun(inputs))], ids=["run", "arun"]
)
def test_a_loop_carries_some_values_and_keeps_others(call):
    assert call(summing_loop(), {"total": 1, "by": 10})["result"] == 62


def test_ids_count_from_zero_for_each_type_and_skip_those_in_use():
    g = Graph()
    g.add(Add, "sdk__add_1")
    assert [g.add(kind).id for kind in (Add, double, Add)] == ["sdk__add_0", "double_0", "sdk__add_2"]
    edge = g.node("double_0").out("y") >> g.graph_out("y").in_("value")
    assert (edge.id, edge.target, edge.sourceHandle) == ("e0", "out_y", "y")


@pytest.mark.parametrize(
    ("slip", "error", "words"),
    [
        (lambda g, a, loop: g.add(Add, "a"), ValueError, "already has a node 'a'"),
        (lambda g, a, loop: a.in_("a") >> a.out("sum"), ValueError, r"not from a.in_\('a'\)"),
        (lambda g, a, loop: g.connect(a, a), ValueError, "A wire runs from"),
        (lambda g, a, loop: a.out("sum") >> Graph().add(Add).in_("a"), ValueError, "another graph"),
        (lambda g, a, loop: g.add(Add()), TypeError, "the class itself"),
        (lambda g, a, loop: g.add(lambda x: x), TypeError, "@node"),
        (lambda g, a, loop: loop.seed("totl", a.out("sum")), KeyError, "Did you mean 'total'"),
        (lambda g, a, loop: loop.carry("by", a.out("sum")), ValueError, "List it in `carry`"),
        (lambda g, a, loop: g.hook("Start", "true"), ValueError, "GraphStart"),
    ],
)
def test_a_slip_is_refused_where_it_is_made(slip, error, words):
    g = Graph()
    with pytest.raises(error, match=words):
        slip(g, g.add(Add, "a"), g.loop(carry=["total"], init=["by"]))


def test_a_graph_is_compiled_once_and_again_after_each_change():
    g = around(Add, "a", "sum")
    assert (g.run({"x": 1})["y"], g.flat) == (2, g.flat)
    g.node("it").set(by=5)
    assert g.run({"x": 1})["y"] == 6
    g.node("in_x").out("value") >> g.node("it").in_("b")
    assert g.run({"x": 7})["y"] == 14
    g.step_budget = 0
    with pytest.raises(GraphValidationError, match="bad_budget"):
        g.run({"x": 1})


def test_a_node_cannot_change_its_config_for_later_runs():
    class Greedy(Node):
        input_ports, output_ports = [Port("x")], [Port("value")]

        def forward(self, inputs, ctx):
            if inputs["x"] == "assign":
                self.config["seen"] = []
            self.config["seen"].append(1)
            return {"value": len(self.config["seen"])}

    g = around(Greedy, seen=[])
    assert [g.run({"x": 0})["y"] for _ in range(2)] == [1, 1]
    with pytest.raises(RunError, match="read-only"):
        g.run({"x": "assign"})


def test_functions_from_one_factory_stay_apart_even_across_composites():
    def adder(k):
        return node(lambda x: x + k)

    g = around(around(adder(1)), "x", "y")
    ten = g.add(adder(10))
    g.node("it").out("y") >> ten.in_("x")
    ten.out("value") >> g.graph_out("z").in_("value")
    assert g.run({"x": 0}).outputs == {"y": 1, "z": 11}


def test_the_script_of_a_graph_rebuilds_it():
    original, namespace = summing_loop(), {}
    exec(original.to_code(func_name="make", var="step"), namespace)
    rebuilt = namespace["make"]()
    assert rebuilt.to_dict() == original.to_dict()
    assert rebuilt.run({"total": 1, "by": 10})["result"] == 62


def test_a_graph_that_has_run_can_be_pickled():
    g = summing_loop()
    g.run({"total": 0, "by": 0})
    assert pickle.loads(pickle.dumps(g)).run({"total": 1, "by": 10})["result"] == 62


def test_a_nodes_policy_beats_its_classs():
    attempts = []

    @node(retry=RetryPolicy(initial_interval=0, jitter=False, max_attempts=2))
    def flaky(x):
        attempts.append(x)
        raise ConnectionError

    g = around(flaky)
    with pytest.raises(RunError):
        g.run({"x": "class"})
    g.node("it").policy(retry={"max_attempts": 3, "initial_interval": 0, "jitter": False})
    with pytest.raises(RunError):
        g.run({"x": "node"})
    assert attempts == ["class"] * 2 + ["node"] * 3


def test_a_compiled_state_graph_is_a_node_whose_ports_are_its_keys():
    class State(TypedDict):
        question: int
        answer: int

    planner = StateGraph(State).add_node("think", lambda state: {"answer": state["question"] + 1})
    assert around(planner.add_edge(START, "think").compile(), "question", "answer").run({"x": 1})["y"] == 2


def test_a_functions_ports_come_from_its_signature():
    @node
    def caption(
        image: Annotated[object, "IMAGE"], ctx, hints: "list[str]", tone: str | None = None
    ) -> bool: ...

    found = describe(caption)
    assert [
        (port["name"], port["type"], port["optional"]) for port in found["inputs"] + found["outputs"]
    ] == [
        ("image", "IMAGE", False),
        ("hints", "LIST[TEXT]", False),
        ("tone", "TEXT", True),
        ("value", "BOOL", False),
    ]
    assert double(4) == 8


def test_an_async_function_gets_its_context_and_its_defaults_from_the_config():
    @node
    async def scale(x, ctx, by=1):
        return x * by, ctx.step

    assert around(scale, by=3).run({"x": 2})["y"] == (6, 0)


def test_a_method_can_be_a_node_and_a_wrapper_is_never_bypassed():
    class Robot:
        def reach(self, x):
            return x + 1

    assert around(node(Robot().reach)).run({"x": 1})["y"] == 2
    negated = functools.wraps(double)(lambda x: -double(x))
    with pytest.raises(TypeError, match="above any other decorator"):
        around(negated)
    assert around(node(negated)).run({"x": 1})["y"] == -2


def test_several_outputs_come_as_a_tuple_or_by_name():
    @node(outputs=["left", "right"])
    def split(x):
        return x

    g = around(split, port_out="right")
    assert [g.run({"x": result}).outputs for result in ((1, 2), {"right": 3}, {"left": 4})] == [
        {"y": 2},
        {"y": 3},
        {},
    ]
    with pytest.raises(RunError, match="a tuple of 2 values"):
        g.run({"x": {"rihgt": 1}})


def test_a_dry_run_needs_no_node_types_and_ends_every_loop_and_cycle():
    g = Graph()
    loop, ping, pong = g.loop(carry=["x"]), g.add("sim__ping", "ping"), g.add("llmCall", "pong")
    loop.seed("x", g.graph_in("x").out("value"))
    loop.feed("x", ping.in_("x"))
    ping.out("ball") >> pong.in_("ball")
    pong.out("ball") >> ping.in_("ball")
    loop.carry("x", pong.out("x"))
    loop.stop(pong.out("done"))
    loop.final("x") >> g.graph_out("y").in_("value")
    before, events = g.to_dict(), []
    result = g.dry_run(on_event=events.append)
    assert (result.status, result.steps, result.outputs) == ("done", 3, {"y": 0})
    fired = [event.node_id for event in events if event.kind == "node_start"]
    assert fired == ["in_x", *["iter_in", "ping", "pong", "ping", "iter_out"] * 3]
    assert g.to_dict() == before


def test_a_drawing_shows_loops_composites_and_grants_and_keeps_labels_as_text():
    g = summing_loop()
    g.node("double_0").show('"] <b>`x`')
    lines = [line.strip() for line in g.to_mermaid().splitlines()]
    assert {
        'subgraph n2["step"]',
        'n2 -->|"sum → total"| n1',
        "n1 -.->|next| n0",
        "n2 -.- nc0",
        'n5["#34;#93; #60;b#62;#96;x#96;<br>double"]',
    } <= set(lines)
