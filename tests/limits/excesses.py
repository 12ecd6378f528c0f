"""Input far past each limit. Run as a program, it tries the one named, in little memory and time."""

import asyncio
import gc
import resource
import sys
from functools import partial
from pathlib import Path

from wireloop import Graph, node
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.graph import START, StateGraph, load_topology
from wireloop.kernel.hooks import load_hooks
from wireloop.kernel.keys import profiles_path, read_profiles

MEMORY_BYTES, CPU_SECONDS = 2**30, 30
ENDLESS = Path("/dev/zero")


def deep_file():
    Path("deep.json").write_text("[" * 10_000_000)
    return "deep.json"


def endless_profiles():
    profiles_path().parent.mkdir()
    profiles_path().symlink_to(ENDLESS)
    read_profiles()


def endless_episodes():
    from wireloop.batch.episode_files import read_rows

    list(read_rows(ENDLESS))


def endless_hook():
    graph = Graph()
    graph.add("note")
    graph.hook("GraphStart", "yes", timeout_ms=100_000)
    raise Warning(*(warning.message for warning in graph.run().warnings))


def endless_request():
    from wireloop.server import create_app

    graph = Graph()
    graph.add("note")
    app = create_app({"graph": graph}, token="token", saver=InMemorySaver())
    headers = [(b"host", b"127.0.0.1"), (b"authorization", b"Bearer token")]
    request = {"type": "http", "method": "POST", "path": "/api/outline", "query_string": b""}
    answer = []

    async def receive():
        return {"type": "http.request", "body": b" " * 2**16, "more_body": True}

    async def send(message):
        answer.append(message.get("status") or message["body"].decode())

    asyncio.run(app({**request, "scheme": "http", "headers": headers}, receive, send))
    raise Warning(*answer)


def composite_in_itself():
    graph = {"nodes": [{"id": "c", "type": "compositeNode"}]}
    graph["nodes"][0]["subgraph"] = graph
    Graph.from_dict(graph)


def one_node(**node):
    return {"nodes": {"a": node}, "edges": [{"from": START, "to": "a"}]}


def topology_in_itself():
    document = one_node(type="subgraph")
    document["nodes"]["a"]["definition"] = document
    load_topology(document)


def stored(value):
    builder = StateGraph(dict).add_node("a", lambda state: {"value": value}).add_edge(START, "a")
    builder.compile(InMemorySaver()).invoke({}, {"configurable": {"thread_id": "t"}})


def deep_value():
    value = []
    for _ in range(10_000):
        value = [value]
    stored(value)


def value_in_itself():
    value = []
    value += [value, value]
    stored(value)


def state_graph(function, width, saver):
    builder = StateGraph(dict)
    for name in "ab"[:width]:
        builder.add_node(name, function).add_edge(START, name)
    graph = builder.compile(saver)
    return (
        partial(graph.invoke, {}),
        partial(graph.ainvoke, {}),
        {"config": {"configurable": {"thread_id": 1}}},
    )


def dataflow(function, width, saver):
    graph = Graph()
    for _ in range(width):
        graph.add(node(function))
    return graph.run, graph.arun, {"checkpointer": saver, "thread_id": "t"}


def topology(function, width, saver):
    document = one_node(type="function")
    document["edges"] *= width
    graph = load_topology(document, node_types={"function": lambda name, config: function})
    return graph.run, graph.arun, {}


def calls_itself(make, is_async, width, saver=None):
    def plain(state=None):
        run()

    async def awaiting(state=None):
        await arun()

    run, arun, thread = make(awaiting if is_async else plain, width, saver)
    options = thread if saver else {}
    asyncio.run(arun(**options)) if is_async else run(**options)


EXCESSES = {
    "endless graph file": (lambda: Graph.load(ENDLESS), "limit of 64 MiB"),
    "endless topology file": (lambda: load_topology(ENDLESS), "limit of 64 MiB"),
    "endless hook file": (lambda: load_hooks(ENDLESS), "limit of 64 MiB"),
    "endless profile file": (endless_profiles, "limit of 1 MiB"),
    "endless episode file": (endless_episodes, "more than 67,108,864 characters"),
    "endless hook output": (endless_hook, "limit of 16 MiB"),
    "endless request": (endless_request, "413.*limit"),
    "deep graph file": (lambda: Graph.load(deep_file()), "limit of 200 levels"),
    "deep topology file": (lambda: load_topology(deep_file()), "limit of 200 levels"),
    "composite in itself": (composite_in_itself, "limit of 200 levels"),
    "topology in itself": (topology_in_itself, "limit of 32 levels"),
    "deep value": (deep_value, "more than 200 levels"),
    "value in itself": (value_in_itself, "contains itself"),
    **{
        f"{make.__name__} calls itself {how}": (partial(calls_itself, make, *settings), "calls itself needs")
        for make in (state_graph, dataflow, topology)
        for how, settings in {
            "once": (False, 1),
            "async and saved": (True, 1, InMemorySaver()),
            "twice async": (True, 2),
        }.items()
    },
}

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    gc.disable()  # Its passes over thousands of live runs would take nine tenths of the time.
    try:
        EXCESSES[sys.argv[1]][0]()
    except Exception as refusal:
        print(refusal)
