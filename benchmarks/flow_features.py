"""Each feature of dataflow graphs, beside LangGraph's nearest. Every call returns {"n": STEPS}."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

import numpy as np

from benchmarks import flow_workloads as flows
from benchmarks import graph_workloads as theirs
from benchmarks.graph_workloads import STEPS
from wireloop import CachePolicy, FireList, FireSpec, Graph, RetryPolicy, node
from wireloop.cache.memory import InMemoryCache
from wireloop.checkpoint.memory import InMemorySaver

LANGGRAPH = theirs.api_of("langgraph")
FRAME = np.zeros((64, 64, 3), np.uint8)


def running(graph: Graph, **options) -> Callable:
    return lambda: graph.run({"n": 0}, **options)


def awaiting(graph: Graph, **options) -> Callable:
    async def call():
        return await graph.arun({"n": 0}, **options)

    return call


def journaled(graph: Graph, saver) -> Callable:
    threads = count()
    return lambda: graph.run({"n": 0}, checkpointer=saver, thread_id=str(next(threads)))


@node(outputs=["n"])
def add_by(n, by=0):
    return n + by


class Retried(flows.AddOne):
    retry_policy = RetryPolicy()


class Timed(flows.AddOneAsync):
    timeout = 60


class IndependentAsync(flows.AddOneAsync):
    independent = True


class Film(flows.AddOne):
    def forward(self, inputs, ctx):
        ctx.frame = FRAME + inputs["n"]
        return {"n": inputs["n"] + 1}


class Spawn(flows.AddOne):
    node_type = "benchmark__spawn"

    def forward(self, inputs, ctx):
        return FireList([FireSpec(flows.AddOne.node_type, inputs) for _ in range(STEPS)])

    def aggregate(self, child_results):
        return {"n": sum(result["n"] for result in child_results)}


def filming():
    class Filmed(theirs.Counter):
        frame: np.ndarray

    def film(state):
        return {"n": state["n"] + 1, "frame": FRAME + state["n"]}

    return theirs.on_new_threads(
        theirs.loop_of(LANGGRAPH, film, schema=Filmed, checkpointer=LANGGRAPH.InMemorySaver())
    )


def remembering():
    def remember(state):
        return {"n": state["n"] + 1, "items": [{"text": f"{state['n']:1024}"}]}

    return theirs.invoking(theirs.loop_of(LANGGRAPH, remember, schema=theirs.Gathering))


def cache_hits():
    computed = set()

    class Cached(flows.AddOne):
        cache_policy = CachePolicy()

        def forward(self, inputs, ctx):
            assert inputs["n"] not in computed, "the cache was missed"
            computed.add(inputs["n"])
            return super().forward(inputs, ctx)

    return running(flows.loop(STEPS, Cached), cache=InMemoryCache())


def listened_to(graph: Graph) -> Callable:
    """As LangGraph's does, it keeps the events and takes its answer from them."""

    def call():
        events = []
        graph.run({"n": 0}, on_event=events.append)
        return next(e.outputs for e in reversed(events) if e.kind == "node_finish" and "n" in e.outputs)

    return call


def listening():
    graph = theirs.loop_of(LANGGRAPH)
    return lambda: [*graph.stream({"n": 0}, stream_mode="tasks")][-1]["result"]


def pairs(our_file, their_file) -> Iterator[tuple[str, Callable, Callable]]:
    """The name of each row, our call and LangGraph's. The files are SQLite savers."""
    api, loop = LANGGRAPH, partial(flows.loop, STEPS)
    plain = theirs.loop(api, STEPS)
    sends = theirs.sends(api, STEPS)
    data = flows.chain(STEPS).to_dict()

    yield "loop, arun, sync node", awaiting(loop()), theirs.sync_nodes_awaited(api)
    yield "loop, arun, async node", awaiting(loop(flows.AddOneAsync)), theirs.async_nodes(api)
    yield "loop, run, async node", running(loop(flows.AddOneAsync)), theirs.async_nodes(api)
    yield "loop, @node function with a setting", running(loop(add_by, by=1)), plain
    yield "loop, with a listener", listened_to(loop()), listening()
    yield "loop, with a retry policy", running(loop(Retried)), theirs.retry_policy(api)
    yield "loop, with a timeout", awaiting(loop(Timed)), theirs.timeouts(api)
    yield "loop, cache hits", cache_hits(), theirs.cache_hits(api)
    yield "loop, appending to a container", running(loop(flows.Remember)), remembering()
    yield "loop, journal in memory", journaled(loop(), InMemorySaver()), theirs.saved_steps(api)
    in_file = theirs.on_new_threads(theirs.loop_of(api, checkpointer=their_file))
    yield "loop, journal in SQLite", journaled(loop(), our_file), in_file
    yield "loop, a 12 KB array through the journal", journaled(loop(Film), InMemorySaver()), filming()
    yield "loop, composite in a composite", running(flows.loop_of_composites(STEPS)), theirs.subgraphs(api)
    yield "loop in a loop", running(flows.nested_loops(STEPS)), theirs.subgraphs(api)
    yield "fan-out, independent nodes", running(flows.fan_out(STEPS, flows.AddOneIndependently)), sends
    overlapped = awaiting(flows.fan_out(STEPS, IndependentAsync))
    yield "fan-out, arun, independent async nodes", overlapped, theirs.async_sends(api)
    yield "fan-out, journaled", journaled(flows.fan_out(STEPS), InMemorySaver()), theirs.saved_sends(api)
    yield "FireList", running(flows.chain(1, Spawn)), sends
    yield "load and compile", lambda: {"n": len(Graph.from_dict(data).flat.nodes) - 2}, theirs.compiling(api)
