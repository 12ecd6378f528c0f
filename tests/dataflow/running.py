"""What the tests of running graphs share."""

import asyncio
import inspect

import pytest

from wireloop import Graph, Node, Port

both_ways = pytest.mark.parametrize("mode", ["run", "arun"])
"""Seconds after which a wait that should end at once is taken to hang."""


def finish(runnable, mode, *inputs, **options):
    """Run a graph or an executor."""
    if mode == "run":
        return runnable.run(*inputs, **options)
    return asyncio.run(runnable.arun(*inputs, **options))


def doing(function, *, outputs=("value",), inputs=("value",), **attributes):
    """A node class whose `forward` is `function(inputs, ctx)`. Named ports are optional."""
    if inspect.iscoroutinefunction(function):

        async def forward(self, inputs, ctx):
            return await function(inputs, ctx)
    else:

        def forward(self, inputs, ctx):
            return function(inputs, ctx)

    ports = {
        "input_ports": [port if isinstance(port, Port) else Port(port, optional=True) for port in inputs],
        "output_ports": [port if isinstance(port, Port) else Port(port) for port in outputs],
    }
    return type("Doing", (Node,), {"forward": forward, **ports, **attributes})


def add_one(inputs, ctx):
    return {"value": inputs["value"] + 1}


def in_a_row(graph, source, nodes):
    """Add `nodes`, by id, one after another behind `source`, and return the last output."""
    for node_id, node in nodes.items():
        handle = graph.add(node if isinstance(node, type) else doing(node), id=node_id)
        source >> handle.in_("value")
        source = handle.out("value")
    return source


def chain(**nodes):
    """From the input `x` to the output `y`."""
    graph = Graph()
    in_a_row(graph, graph.graph_in("x").out("value"), nodes) >> graph.graph_out("y").in_("value")
    return graph


def looping(steps, states=None, **nodes):
    """Carries `x` through `nodes` for `steps` iterations, to the output `y`. All may use `states`."""
    graph = Graph(step_budget=steps)
    loop = graph.loop(carry=["x"])
    loop.seed("x", graph.graph_in("x").out("value"))
    first, *_ = nodes
    last = in_a_row(graph, loop.iter_in.out("init_x"), nodes)
    loop.iter_in.out("iterout_x") >> graph.node(first).in_("value")
    loop.carry("x", last)
    loop.final("x") >> graph.graph_out("y").in_("value")
    if states:
        graph.container("graph_state", states=states)
        for node_id in nodes:
            graph.grant(graph.node(node_id), "graph_state")
    return graph


LOG = {"log": {"type": "accumulator"}}


def log_and_add(inputs, ctx):
    ctx.graph_state.write("log", inputs["value"])
    return add_one(inputs, ctx)


def independent(function, **more):
    return doing(function, independent=True, **more)


def branches(*rows, graph=None, source=None):
    """Each row of nodes, side by side behind one source, into a LIST port."""
    graph = graph or Graph()
    join = graph.add(doing(lambda inputs, ctx: inputs, inputs=[Port("value", "LIST[ANY]")]), id="join")
    if source is None:
        source = graph.graph_in("x").out("value")
        join.out("value") >> graph.graph_out("y").in_("value")
    for number, row in enumerate(rows):
        nodes = {f"n{number}_{place}": node for place, node in enumerate(row)}
        in_a_row(graph, source, nodes) >> join.in_("value")
    return graph
