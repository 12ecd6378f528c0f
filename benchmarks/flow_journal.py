"""What a dataflow thread is used for beyond running: questions, resuming and reading, beside LangGraph."""

from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

from langgraph.types import Command
from langgraph.types import interrupt as their_interrupt

from benchmarks import flow_workloads as flows
from benchmarks import graph_workloads as theirs
from benchmarks.flow_features import LANGGRAPH, journaled
from benchmarks.graph_workloads import STEPS
from benchmarks.harness import OURS, Row, faster, race
from wireloop import Graph, interrupt, load_nodes
from wireloop.checkpoint import timeline
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.dataflow.history import read_step

EXAMPLES = Path(__file__).parents[1] / "examples"
QUESTIONS = 20


class Ask(flows.AddOne):
    def forward(self, inputs, ctx):
        return {"n": inputs["n"] + interrupt("By how much?")}


def row(name: str, ours: Callable, langgraph: Callable, check: Callable, per: int, note: str = "") -> Row:
    figures = race({OURS: ours, "LangGraph": langgraph}, check, per=per, batches=15)
    return Row(name, "µs", figures, faster(5, "LangGraph"), faster(30, "LangGraph"), note=note)


def their_loop(node=theirs.add_one, steps=STEPS):
    return theirs.loop_of(LANGGRAPH, node, steps, checkpointer=LANGGRAPH.InMemorySaver())


def short_runs() -> Row:
    graph = theirs.chain_of(LANGGRAPH, theirs.add_one, checkpointer=LANGGRAPH.InMemorySaver())
    ours = journaled(flows.chain(), InMemorySaver())
    return row(
        "3-node chain, in memory; per run", ours, theirs.on_new_threads(graph), lambda got: got["n"] == 3, 1
    )


def async_nodes() -> Row:
    graph, their_graph = flows.loop(STEPS, flows.AddOneAsync), their_loop(theirs.add_one_async)
    saver, threads = InMemorySaver(), count()

    async def ours():
        return await graph.arun({"n": 0}, checkpointer=saver, thread_id=str(next(threads)))

    async def langgraph():
        return await their_graph.ainvoke({"n": 0}, theirs.new_thread())

    name = "loop, arun, async node, in memory; per iteration"
    return row(name, ours, langgraph, lambda got: got["n"] == STEPS, STEPS)


def questions() -> Row:
    graph, saver, threads = flows.loop(QUESTIONS, Ask), InMemorySaver(), count()
    their_graph = their_loop(lambda state: {"n": state["n"] + their_interrupt("By how much?")}, QUESTIONS)

    def ours():
        thread = {"checkpointer": saver, "thread_id": str(next(threads))}
        graph.run({"n": 0}, **thread)
        return [graph.run(resume=1, **thread) for _ in range(QUESTIONS)][-1]

    def langgraph():
        their_graph.invoke({"n": 0}, thread := theirs.new_thread())
        return [their_graph.invoke(Command(resume=1), thread) for _ in range(QUESTIONS)][-1]

    name = "interrupt and answer, in memory; per call"
    return row(name, ours, langgraph, lambda got: got["n"] == QUESTIONS, QUESTIONS + 1)


def finished_threads() -> Iterator[Row]:
    graph, saver = flows.loop(STEPS), InMemorySaver()
    graph.run({"n": 0}, checkpointer=saver, thread_id="t")
    their_graph, thread, steps = their_loop(), theirs.new_thread(), range(1, STEPS + 1)
    their_graph.invoke({"n": 0}, thread)
    yield row(
        "opening a finished thread, in memory; per call",
        lambda: graph.run(checkpointer=saver, thread_id="t"),
        lambda: their_graph.invoke(None, thread),
        lambda got: got["n"] == STEPS,
        1,
        "Our saver remembers the thread's latest state; its first opening takes about twice as long.",
    )
    yield row(
        "reading a step by its number, in memory; per step",
        lambda: [dict(read_step(saver, "t", step).firings[-2].writes)["n"] for step in steps],
        lambda: [
            next(their_graph.get_state_history(thread, filter={"step": step}, limit=1)).values["n"]
            for step in steps
        ],
        [*steps].__eq__,
        STEPS,
    )
    yield row(
        "a thread's timeline, in memory; per checkpoint",
        lambda: timeline(saver, "t")["steps"],
        lambda: [*their_graph.get_state_history(thread)],
        lambda got: len(got) == STEPS + 2,
        STEPS + 2,
        "Ours has each checkpoint's tasks and changes, and the last state. LangGraph's has every state.",
    )


def doorkey() -> Row:
    from wireloop.nodes.simulator import Simulator

    load_nodes(EXAMPLES / "doorkey_nodes.py")
    graph, resources = Graph.load(EXAMPLES / "doorkey.json"), {"gym": Simulator()}

    def episodes(**thread) -> list:
        return [graph.run({"seed": seed}, resources=resources, **thread).outputs for seed in range(5)]

    expected = episodes()
    calls = {OURS: lambda: episodes(checkpointer=InMemorySaver(), thread_id="t"), "unjournaled": episodes}
    figures = race(calls, expected.__eq__, per=sum(episode["steps"] for episode in expected), batches=20)
    return Row(
        "MiniGrid DoorKey episodes, in memory; per step", "µs", figures, note="A step has three commits."
    )


def rows() -> Iterator[Row]:
    yield short_runs()
    yield async_nodes()
    yield questions()
    yield from finished_threads()
    yield doorkey()
