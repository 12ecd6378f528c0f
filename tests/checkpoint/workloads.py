"""Graphs that use most of what a resume has to get right, for the tests that crash them.

Each piece of work has a label of its own. It calls `began` with it, and leaves `<label>` in its result.
"""

import operator
from typing import Annotated, TypedDict

from wireloop import Graph, node
from wireloop.graph import END, START, StateGraph
from wireloop.types import Send, interrupt


def answer(question):
    return f"yes to {question}"


class State(TypedDict, total=False):
    round: int
    log: Annotated[list, operator.add]


class Inner(TypedDict, total=False):
    round: int
    steps: Annotated[list, operator.add]
    verdict: list


def _worker(began, name, key="log", questions=0):
    def work(state):
        label = f"{name} {state['round']}{state.get('item', '')}"
        began(label)
        return {key: [(f"<{label}>", *(interrupt(f"{label}/{n}") for n in range(questions)))]}

    return work


def _review(began):
    builder = StateGraph(Inner).add_edge(START, "read").add_edge("read", "approve").add_edge("read", "note")
    builder.add_node("read", _worker(began, "read", "steps")).add_node(
        "note", _worker(began, "note", "steps")
    )
    return builder.add_node("approve", _worker(began, "approve", "steps", questions=1)).compile()


def super_steps(began, rounds=2):
    """Fan-out, Sends, a barrier, a subgraph, and questions at both levels, in a loop."""
    review = _review(began)
    builder = StateGraph(State)
    builder.add_node("plan", lambda state: {"round": state["round"] + 1})
    builder.add_node("review", lambda state: {"log": review.invoke({"round": state["round"]})["steps"]})
    for name, questions in (("left", 0), ("ask", 2), ("item", 0), ("join", 0)):
        builder.add_node(name, _worker(began, name, questions=questions))
    builder.add_edge(START, "plan").add_edge("plan", "left").add_edge("plan", "review").add_edge(
        "left", "ask"
    )
    builder.add_conditional_edges("plan", lambda state: [Send("item", {**state, "item": c}) for c in "abc"])
    builder.add_edge(["ask", "review", "item"], "join")
    builder.add_conditional_edges("join", lambda state: "plan" if state["round"] < rounds else END)
    return builder.compile(), {"round": 0}


def dataflow(began, rounds=3):
    """A loop with fan-out, node state, a container, a question and a `StateGraph` inside."""

    @node(outputs=["round"])
    def plan(n):
        return n + 1

    def branch(name, **options):
        def work(round):
            began(f"{name} {round}")
            return f"<{name} {round}>"

        work.__name__ = name
        return node(outputs=["mark"], **options)(work)

    @node(outputs=["n", "enough"])
    def join(round, left, right, far, steps, ctx):
        began(f"join {round}")
        reply = interrupt(f"join {round}")
        ctx.seen = (*(ctx.seen or ()), round)
        ctx.containers["memory"].write("log", (f"<join {round}>", left, right, far, steps, reply, ctx.seen))
        return round, round >= rounds

    @node(outputs=["log"])
    def report(n, ctx):
        return n, ctx.containers["memory"].read("log")

    g = Graph("flow")
    loop, planner, joiner, reporter = g.loop(carry=["n"]), g.add(plan), g.add(join), g.add(report)
    loop.seed("n", g.graph_in("n").out("value"))
    loop.feed("n", planner.in_("n"))
    planner.out("round") >> joiner.in_("round")
    for name, independent in (("left", False), ("right", True), ("far", True)):
        worker = g.add(branch(name, independent=independent))
        planner.out("round") >> worker.in_("round")
        worker.out("mark") >> joiner.in_(name)
    review = g.add(_review(began))
    planner.out("round") >> review.in_("round")
    review.out("steps") >> joiner.in_("steps")
    loop.carry("n", joiner.out("n"))
    loop.stop(joiner.out("enough"))
    loop.final("n") >> reporter.in_("n")
    reporter.out("log") >> g.graph_out("log").in_("value")
    memory = g.container("memory", states={"log": {"type": "accumulator"}})
    g.grant(joiner, memory)
    g.grant(reporter, memory)
    return g, {"n": 0}


WORKLOADS = {"super-steps": super_steps, "dataflow": dataflow}
