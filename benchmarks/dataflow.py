"""Dataflow graphs beside LangGraph, NeoGraph and PocketFlow on the same shapes, and their growth."""

import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks import flow_floors as floors
from benchmarks import flow_workloads as flows
from benchmarks import graph_peers as peers
from benchmarks import graph_workloads as workloads
from benchmarks.flow_features import journaled, pairs, running
from benchmarks.harness import OURS, Row, at_most, faster, race, within
from wireloop import Graph, load_nodes
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.checkpoint.sqlite import SqliteSaver

LANGGRAPH = workloads.api_of("langgraph")
EXAMPLES = Path(__file__).parents[1] / "examples"
BY_HAND = "wired by hand"
SMALL = "wireloop at a tenth"
LINEAR = within(1.5, SMALL)


def counts_to(expected: int) -> Callable:
    return lambda output: output["n"] == expected


def rows() -> Iterator[Row]:
    yield from scheduling()
    yield from overlapping()
    yield from doorkey()
    yield from features()
    yield from growth()
    yield memory()


def scheduling() -> Iterator[Row]:
    calls = {
        OURS: running(flows.chain()),
        "LangGraph": workloads.chain(LANGGRAPH),
        "NeoGraph": peers.neograph_chain(),
        "PocketFlow": peers.pocketflow_chain(),
        BY_HAND: floors.chain,
    }
    note = "Ours also fires a graphIn and a graphOut."
    figures = race(calls, counts_to(3), batches=9)
    yield Row(
        "3-node chain; per run", "µs", figures, faster(2, "NeoGraph"), faster(2, "PocketFlow"), note=note
    )

    calls = {
        OURS: running(flows.fan_out()),
        "LangGraph": workloads.fan_out(LANGGRAPH),
        "NeoGraph": peers.neograph_fan_out(),
        BY_HAND: floors.fan_out,
    }
    figures = race(calls, counts_to(5), batches=9)
    name = "5-way fan-out into a LIST port; per run"
    yield Row(name, "µs", figures, faster(2, "NeoGraph"), faster(6, "NeoGraph"), note=note)

    calls = {
        OURS: running(flows.loop(1000)),
        "LangGraph": workloads.loop(LANGGRAPH, 1000),
        "NeoGraph": peers.neograph_loop(1000),
        "PocketFlow": peers.pocketflow_loop(1000),
    }
    figures = race(calls, counts_to(1000), per=1000, batches=9)
    name = "loop of iterIn, one node, iterOut; per iteration"
    yield Row(name, "µs", figures, faster(1.5, "NeoGraph"), faster(4, "NeoGraph"))


def overlapping() -> Iterator[Row]:
    figures = race({OURS: running(flows.fan_out(5, flows.Sleep, ms=50))}, counts_to(5), unit="ms")
    yield Row("five independent 50 ms nodes", "ms", figures, at_most(60))

    calls = {OURS: running(flows.uneven()), "serial": running(flows.uneven(), max_concurrency=1)}
    figures = race(calls, counts_to(4), unit="ms", batches=3)
    yield Row("120 ms beside a chain of three of 40 ms, then a 10 ms join", "ms", figures, at_most(140))


def doorkey() -> Iterator[Row]:
    import gymnasium

    from wireloop.nodes.simulator import Simulator

    load_nodes(EXAMPLES / "doorkey_nodes.py")
    import doorkey_nodes as agent

    graph, resources = Graph.load(EXAMPLES / "doorkey.json"), {"gym": Simulator()}
    make_env = partial(gymnasium.make, "minigrid:MiniGrid-DoorKey-8x8-v0")
    kept_env = make_env()

    def plain_episode(seed, env):
        observation, _ = env.reset(seed=seed)
        known, place, action, thoughts, total = {}, (0, 0), None, [], 0.0
        for steps in count(1):
            pose = agent.locate(observation, place, action)
            place, seen = pose["place"], agent.look(observation["image"], pose["place"], pose["heading"])
            if not seen.items() <= known.items():
                known = known | seen
            action, aim = agent.decide(known, pose)
            thoughts.append(f"{aim}: {agent.ACTION_NAMES[action]}")
            observation, reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                return {"success": total > 0, "steps": steps}

    seeds = range(10)
    ways = {
        "each in a new environment, as by default": {
            OURS: lambda: [graph.run({"seed": seed}).outputs for seed in seeds],
            "plain loop": lambda: [plain_episode(seed, make_env()) for seed in seeds],
            BY_HAND: lambda: [floors.doorkey_episode(agent, seed, make_env()) for seed in seeds],
        },
        "in one environment, as in an evaluation": {
            OURS: lambda: [graph.run({"seed": seed}, resources=resources).outputs for seed in seeds],
            "plain loop": lambda: [plain_episode(seed, kept_env) for seed in seeds],
            BY_HAND: lambda: [floors.doorkey_episode(agent, seed, kept_env) for seed in seeds],
        },
    }
    expected = [plain_episode(seed, kept_env) for seed in seeds]
    steps = sum(episode["steps"] for episode in expected)
    for way, calls in ways.items():
        figures = race(calls, expected.__eq__, per=steps, batches=100, batch_seconds=0.01)
        name = f"MiniGrid DoorKey episodes, {way}; per step"
        yield Row(name, "µs", figures, within(1.3, "plain loop"), within(1.1, "plain loop"))


def features() -> Iterator[Row]:
    from langgraph.checkpoint.sqlite import SqliteSaver as LangGraphSqlite

    steps, must, goal = workloads.STEPS, faster(5, "LangGraph"), faster(30, "LangGraph")
    with (
        tempfile.TemporaryDirectory() as folder,
        SqliteSaver(f"{folder}/ours.db") as our_file,
        LangGraphSqlite.from_conn_string(f"{folder}/theirs.db") as their_file,
    ):
        for name, ours, theirs in pairs(our_file, their_file):
            calls = {OURS: ours, "LangGraph": theirs}
            figures = race(calls, counts_to(steps), per=steps, batch_seconds=0.025)
            yield Row(f"{name}; per iteration or node", "µs", figures, must, goal)


def growth() -> Iterator[Row]:
    """One graph of 10,000 beside ten of 1,000; the figure is for each node or iteration.

    Both sides hold as much memory. One small graph run ten times would stay in the processor's caches.
    """

    def loaded_and_run(graph):
        data = graph.to_dict()
        return lambda: Graph.from_dict(data).run({"n": 0})

    def all_of(calls):
        results = [call() for call in calls]
        return {"n": sum(result["n"] for result in results)}

    shapes = {
        "loop appending 1 KB to a container": lambda n: running(flows.loop(n, flows.Remember)),
        "the same, journaled": lambda n: journaled(flows.loop(n, flows.Remember), InMemorySaver()),
        "fan-out": lambda n: running(flows.fan_out(n)),
        "fan-out of independent nodes": lambda n: running(flows.fan_out(n, flows.AddOneIndependently)),
        "fan-out, journaled": lambda n: journaled(flows.fan_out(n), InMemorySaver()),
        "chain, loaded and run": lambda n: loaded_and_run(flows.chain(n)),
        "loops in series": lambda n: running(flows.loops_in_series(n // 2)),
    }
    for name, shape in shapes.items():
        large, tenths = shape(10_000), [shape(1000) for _ in range(10)]
        calls = {OURS: large, SMALL: partial(all_of, tenths)}
        figures = race(calls, counts_to(10_000), per=10_000, batches=3)
        yield Row(f"{name}, of 10,000; for each", "µs", figures, LINEAR)


def memory() -> Row:
    def peak(steps):
        call = running(flows.loop(steps))
        call()
        tracemalloc.start()
        try:
            assert call()["n"] == steps
            return tracemalloc.get_traced_memory()[1] / 1000
        finally:
            tracemalloc.stop()

    return Row("peak memory of a loop of 1,000,000", "kB", {OURS: peak(10**6), SMALL: peak(10**5)}, LINEAR)
