"""Dataflow graphs for the benchmarks. Each has the output `n`."""

import time
from itertools import pairwise

from wireloop import Graph, Node, Port, register_node


@register_node
class AddOne(Node):
    node_type = "benchmark__add_one"
    input_ports = [Port("n")]
    output_ports = [Port("n")]

    def forward(self, inputs, ctx):
        return {"n": inputs["n"] + 1}


class AddOneAsync(AddOne):
    async def forward(self, inputs, ctx):
        return {"n": inputs["n"] + 1}


class AddOneIndependently(AddOne):
    independent = True


class Sleep(AddOneIndependently):
    def forward(self, inputs, ctx):
        time.sleep(self.config["ms"] / 1000)
        return {"n": inputs["n"] + 1}


class Remember(AddOne):
    def forward(self, inputs, ctx):
        ctx.graph_state.write("log", {"text": f"{inputs['n']:1024}"})
        return {"n": inputs["n"] + 1}


class Total(Node):
    input_ports = [Port("items", "LIST[ANY]")]
    output_ports = [Port("n")]

    def forward(self, inputs, ctx):
        if "ms" in self.config:
            time.sleep(self.config["ms"] / 1000)
        return {"n": sum(inputs["items"])}


def _link(source, nodes):
    """Wire `nodes` in a row after `source`, and return the last output."""
    for node in nodes:
        source >> node.in_("n")
        source = node.out("n")
    return source


def chain(length=3, node=AddOne):
    graph = Graph()
    last = _link(graph.graph_in("n").out("value"), [graph.add(node) for _ in range(length)])
    last >> graph.graph_out("n").in_("value")
    return graph


def fan_out(width=5, node=AddOne, **config):
    graph = Graph()
    start, join = graph.graph_in("n"), graph.add(Total)
    for _ in range(width):
        _link(start.out("value"), [graph.add(node, **config)]) >> join.in_("items")
    join.out("n") >> graph.graph_out("n").in_("value")
    return graph


def uneven():
    """One node of 120 ms beside a chain of three of 40 ms, then a join of 10 ms."""

    class Join(Total):
        input_ports = [Port("a"), Port("b")]

        def forward(self, inputs, ctx):
            return super().forward({"items": inputs.values()}, ctx)

    graph = Graph()
    start, join = graph.graph_in("n").out("value"), graph.add(Join, ms=10)
    _link(start, [graph.add(Sleep, ms=120)]) >> join.in_("a")
    _link(start, [graph.add(Sleep, ms=40) for _ in range(3)]) >> join.in_("b")
    join.out("n") >> graph.graph_out("n").in_("value")
    return graph


def _looped(graph, body):
    turn = graph.loop(carry=["n"])
    turn.seed("n", graph.graph_in("n").out("value"))
    turn.feed("n", body.in_("n"))
    turn.carry("n", body.out("n"))
    turn.final("n") >> graph.graph_out("n").in_("value")
    return graph


def loop(steps, node=AddOne, **config):
    graph = Graph(step_budget=steps)
    body = graph.add(node, **config)
    if node is Remember:
        graph.grant(body, graph.container("graph_state", states={"log": {"type": "accumulator"}}))
    return _looped(graph, body)


def loop_of_composites(steps):
    middle, graph = Graph(), Graph(step_budget=steps)
    last = _link(middle.graph_in("n").out("value"), [middle.composite("inner", chain(1))])
    last >> middle.graph_out("n").in_("value")
    return _looped(graph, graph.composite("middle", middle))


def nested_loops(steps):
    """Each iteration opens and ends an inner loop of one iteration."""
    inner, graph = loop(1), Graph(step_budget=steps)
    inner.node("iter_in").set(step_budget=1)
    return _looped(graph, graph.composite("inner", inner))


def loops_in_series(count):
    """Loops of two iterations, each seeded by the one before, and each with a sink."""
    graph = Graph(step_budget=2)
    turns = [graph.loop(carry=["n"], id=f"in{number}", out_id=f"out{number}") for number in range(count)]
    for turn in turns:
        body = graph.add(AddOne)
        turn.feed("n", body.in_("n"))
        turn.carry("n", body.out("n"))
        body.out("n") >> graph.add(AddOne).in_("n")
    turns[0].seed("n", graph.graph_in("n").out("value"))
    for earlier, later in pairwise(turns):
        later.seed("n", earlier.final("n"))
    turns[-1].final("n") >> graph.graph_out("n").in_("value")
    return graph
