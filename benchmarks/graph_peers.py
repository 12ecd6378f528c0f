"""The headline workloads on NeoGraph and PocketFlow, each written as its own documentation does."""

from collections.abc import Callable
from itertools import count, pairwise

import neograph_engine as ng
import pocketflow

WORKERS = [f"worker{number}" for number in range(5)]


class _Function(ng.GraphNode):
    def __init__(self, name, function):
        super().__init__()
        self.name, self.function = name, function

    def get_name(self):
        return self.name

    def run(self, given):
        return self.function(given.state)


def _neograph(functions, channels, edges, steps=50, store=None, **more) -> Callable[[], object]:
    registry = ng.GraphRegistry()
    registry.register_type("function", lambda name, config, context: _Function(name, functions[name]))
    registry.register_condition("below", lambda state: "again" if state.get("n") < steps else "done")
    topology = {
        "schema_version": ng.TOPOLOGY_SCHEMA_VERSION,
        "channels": {name: {"reducer": reducer} for name, reducer in channels.items()},
        "nodes": {name: {"type": "function"} for name in functions},
        "edges": [{"from": source, "to": target} for source, target in edges],
        **more,
    }
    engine = ng.GraphEngine.compile(topology, ng.NodeContext(), store, registry, stderr_notices=False)

    config, threads = ng.RunConfig(input={"n": 0}, max_steps=steps + 1), count()

    def run():
        if store is not None:
            config.thread_id = str(next(threads))
        output = engine.run(config).output
        return {"n": output["channels"]["n"]["value"]}

    return run


def _add_one(state):
    return [ng.ChannelWrite("n", state.get("n") + 1)]


def neograph_chain(store=None):
    edges = pairwise([ng.START_NODE, "a", "b", "c", ng.END_NODE])
    return _neograph(dict.fromkeys("abc", _add_one), {"n": "overwrite"}, edges, store=store)


def neograph_loop(steps, store=None):
    branch = {"from": "a", "condition": "below", "routes": {"again": "a", "done": ng.END_NODE}}
    edges = [(ng.START_NODE, "a")]
    return _neograph({"a": _add_one}, {"n": "overwrite"}, edges, steps, store, conditional_edges=[branch])


def neograph_fan_out():
    functions = dict.fromkeys(WORKERS, lambda state: [ng.ChannelWrite("items", [1])])
    functions["join"] = lambda state: [ng.ChannelWrite("n", len(state.get("items")))]
    edges = [edge for worker in WORKERS for edge in pairwise([ng.START_NODE, worker, "join"])]
    return _neograph(functions, {"n": "overwrite", "items": "append"}, edges)


class _AddOne(pocketflow.Node):
    def post(self, shared, prepared, result):
        shared["n"] += 1


class _AddOneUntil(pocketflow.Node):
    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def post(self, shared, prepared, result):
        shared["n"] += 1
        return "again" if shared["n"] < self.steps else "done"


def _pocketflow(first) -> Callable[[], object]:
    flow = pocketflow.Flow(first)

    def run():
        shared = {"n": 0}
        flow.run(shared)
        return shared

    return run


def pocketflow_chain():
    first = _AddOne()
    first >> _AddOne() >> _AddOne()
    return _pocketflow(first)


def pocketflow_loop(steps):
    node = _AddOneUntil(steps)
    node - "again" >> node
    node - "done" >> pocketflow.Node()
    return _pocketflow(node)
