"""The node types and graphs that the server's tests run."""

import asyncio
import operator
import threading
from typing import Annotated, TypedDict

import numpy

from wireloop import Graph, Node, Port, node
from wireloop.graph import END, START, StateGraph
from wireloop.kernel.task import current_task
from wireloop.types import RetryPolicy, interrupt

gate = threading.Semaphore(0)
"""Nodes that wait here go on when a test releases it."""


class Count(Node):
    node_type = "served__count"
    display_name = "Count"
    input_ports = (Port("n"),)
    output_ports = (Port("n"), Port("text", "TEXT"), Port("done", "BOOL"), Port("metrics", "METRICS"))
    config_schema = ({"name": "by", "type": "integer", "default": 1},)

    def forward(self, inputs, ctx):
        if self.config.get("gated"):
            gate.acquire()
        n = inputs["n"] + self.config.get("by", 1)
        if "memory" in ctx.containers:
            ctx.containers["memory"].write("seen", n)
            ctx.containers["memory"].write("total", n)
        return {"n": n, "text": f"at {n}", "done": n >= self.config.get("until", 1e9), "metrics": {"n": n}}


class Constant(Node):
    node_type = "served__constant"
    display_name = "Constant"
    output_ports = (Port("value"), Port("text", "TEXT"), Port("flag", "BOOL"))
    config_schema = (
        {"name": "value", "type": "json", "default": 0},
        {"name": "size", "type": "integer", "default": 1, "choices": [1, 2]},
    )

    def forward(self, inputs, ctx):
        value = self.config.get("value", 0)
        return {"value": value, "text": str(value), "flag": bool(value)}


@node(node_type="served__camera", outputs=[("rgb", "IMAGE"), ("depth", "DEPTH"), "pose"])
def camera(n, side=4):
    pose = {"position": numpy.array([n, 0.0, n * n]), "orientation": [0, 0, 0, 1]}
    return numpy.full((side, side, 3), n % 256, numpy.uint8), numpy.eye(side), pose


@node(node_type="served__fail")
def fail(n=0):
    raise RuntimeError("the <b>motor</b> is off")


@node(node_type="served__lock")
def make_lock():
    return {"handle": threading.Lock()}


@node(node_type="served__ask")
def ask(n):
    return interrupt({"approve": n})


@node(node_type="served__hang")
async def hang():
    await asyncio.Event().wait()


@node(node_type="served__speak", independent=True, retry=RetryPolicy(initial_interval=0, jitter=False))
def speak(gated=False):
    task = current_task()
    task.write("token", f"try {task.attempt}")
    if task.attempt == 1:
        raise ConnectionError("cut off")
    if gated:
        gate.acquire()
    task.write("token", ", done")
    return "spoken"


def counter(until=3, **options):
    """Counts from 0, keeping the counts in a container. It ends at `until`, with that as its metric."""
    return _counting(until, **options)[0]


def _counting(until, *, budget=None, **config):
    g = Graph(name="counter", step_budget=budget)
    loop = g.loop(carry=["n"])
    count = g.add("served__count", id="count", until=until, **config)
    loop.seed("n", g.add("served__constant", id="zero").out("value"))
    loop.feed("n", count.in_("n"))
    loop.carry("n", count.out("n"))
    loop.stop(count.out("done"))
    loop.final("n") >> g.graph_out("result").in_("value")
    count.out("n") >> g.graph_out("action").in_("value")
    count.out("text") >> g.add("textScroll", id="log").in_("text")
    states = {"seen": {"type": "accumulator"}, "total": {"type": "counter"}}
    g.grant(count, g.container("memory", label="Memory", states=states))
    return g, count


def filming(until=3, side=4, **options):
    g, count = _counting(until, **options)
    lens = g.add("served__camera", id="camera", side=side)
    view = g.add("imageViewer", id="view", ports=[{"name": "rgb", "wire_type": "IMAGE"}])
    count.out("n") >> lens.in_("n")
    lens.out("rgb") >> view.in_("rgb")
    lens.out("pose") >> g.add("trajectoryViewer", id="path").in_("pose")
    for port in ("rgb", "depth", "pose"):
        lens.out(port) >> g.graph_out(port).in_("value")
    return g


def single(node_type, **config):
    """One node, whose `value` is the run's output. If it takes `n`, that is the run's input."""
    g = Graph(name=node_type)
    only = g.add(node_type, id="only", **config)
    if node_type == "served__ask":
        g.graph_in("n").out("value") >> only.in_("n")
    only.out("value") >> g.graph_out("value").in_("value")
    return g


class Order(TypedDict, total=False):
    item: str
    log: Annotated[list[str], operator.add]


def approval():
    def review(state):
        return {"log": ["approved" if interrupt(f"Buy {state['item']}?") else "refused"]}

    builder = StateGraph(Order)
    builder.add_node("draft", lambda state: {"log": ["drafted"]})
    builder.add_node("review", review)
    builder.add_node("buy", lambda state: {"log": ["bought"]})
    builder.add_edge(START, "draft").add_edge("draft", "review").add_edge("buy", END)
    builder.add_conditional_edges(
        "review", lambda state: state["log"][-1], {"approved": "buy", "refused": END}
    )
    return builder.compile()


class Tally(TypedDict):
    n: int


def tally(until=3, is_async=False):
    async def add(state):
        return {"n": state["n"] + 1}

    builder = StateGraph(Tally).add_node("add", add if is_async else lambda state: {"n": state["n"] + 1})
    builder.add_edge(START, "add")
    builder.add_conditional_edges("add", lambda state: "add" if state["n"] < until else END, ["add", END])
    return builder.compile()


def squaring():
    return (
        StateGraph(Tally).add_node("square", lambda state: {"n": state["n"] ** 2}).set_entry_point("square")
    )
