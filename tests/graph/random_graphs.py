"""Seeded random StateGraphs, built alike on wireloop or on LangGraph."""

import operator
import random
from importlib import import_module
from types import SimpleNamespace
from typing import Annotated, TypedDict

NAMES = ["n9", "B", "n10", "a", "c", "Z"]


def api(package):
    modules = [import_module(f"{package}.{name}") for name in ("types", "graph", "checkpoint.memory")]
    names = ("Command", "Send", "Overwrite", "RetryPolicy", "interrupt", "StateGraph", "InMemorySaver")
    return SimpleNamespace(**{n: next(getattr(m, n) for m in modules if hasattr(m, n)) for n in names})


def merge(left, right):
    return dict([*left.items(), *right.items()])


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    total: Annotated[int, operator.add]
    table: Annotated[dict, merge]
    last: str
    item: int


class ChildOutput(TypedDict, total=False):
    table: Annotated[dict, merge]
    total: Annotated[int, operator.add]


def build(lib, seed, *, defers=True, depth=0):
    """The builder for `seed`. Every choice is made here, so nodes behave alike whatever the timing."""
    rng = random.Random(f"{seed} {depth}")
    names = [f"{name}{'_' * depth}" for name in rng.sample(NAMES, rng.randint(2, 3 if depth else 6))]
    graph = lib.StateGraph(State, output_schema=ChildOutput if depth else None)
    for position, name in enumerate(names):
        later = names[position + 1 :]
        if depth < 2 and rng.random() < 0.1:
            child = build(lib, rng.random(), defers=defers, depth=depth + 1).compile()
            graph.add_node(name, child)
            continue
        goto = rng.sample(later, rng.randint(1, min(2, len(later)))) if later and rng.random() < 0.2 else []
        retry = lib.RetryPolicy(initial_interval=0, jitter=False) if rng.random() < 0.15 else None
        node = make_node(lib, rng, name, goto, rng.random() < 0.2, flaky=retry is not None)
        graph.add_node(
            name, node, defer=rng.random() < 0.15 and defers, retry_policy=retry, destinations=tuple(goto)
        )
    for name in rng.sample(names[:3], rng.choice([1, 1, 2])):
        graph.add_edge("__start__", name)
    for position, name in enumerate(names):
        add_edges(lib, rng, graph, name, names[:position], names[position + 1 :])
    return graph


def make_node(lib, rng, name, goto, asks, flaky):
    shape = rng.choice(["log", "log", "log", "many", "many", "nothing", "twice", "last", "overwrite"])
    sends, streams, questions = rng.random() < 0.3, rng.random() < 0.2, rng.randint(1, 2)

    def node(state, runtime):
        if flaky and runtime.execution_info.node_attempt == 1:
            raise ConnectionError
        label = f"{name}/{state.get('item')}/{len(state.get('log', ()))}"
        answers = [lib.interrupt(f"{label}?{i}") for i in range(questions)] if asks else []
        if streams:
            runtime.stream_writer(label)
        update = {
            "log": {"log": [label, *answers]},
            "many": {"total": 1, "log": [label, *answers], "table": {name: state.get("total")}},
            "nothing": None,
            "twice": [("log", [label]), ("log", answers), ("total", 2)],
            "last": {"last": label},
            "overwrite": {"table": lib.Overwrite({name: answers})},
        }[shape]
        if not goto and shape != "twice":
            return update
        return lib.Command(update=update, goto=[lib.Send(to, {"item": 7}) if sends else to for to in goto])

    return node if flaky or streams else lambda state: node(state, None)


def add_edges(lib, rng, graph, name, earlier, later):
    for target in rng.sample(later, min(len(later), rng.choice([0, 1, 1, 2]))):
        graph.add_edge(name, target)
    if len(earlier) > 1 and rng.random() < 0.3:
        graph.add_edge(rng.sample(earlier, 2), name)
    kind, ahead, limit = rng.random(), rng.choice([*later, "__end__"]), rng.randint(1, 5)
    if kind < 0.2:
        routes = {"again": rng.choice([*earlier, name]), "on": ahead}
        graph.add_conditional_edges(name, lambda s: "again" if len(s["log"]) < limit else "on", routes)
    elif kind < 0.35 and ahead != "__end__":
        graph.add_conditional_edges(
            name,
            lambda s: [lib.Send(ahead, {"item": i}) for i in range((len(s["log"]) + limit) % 3)],
            [ahead],
        )
    elif kind < 0.45:
        graph.add_conditional_edges(name, lambda s: later[s["total"] % 2 :: 2], [*later, "__end__"])
    elif kind < 0.55:
        graph.add_edge(name, "__end__")
