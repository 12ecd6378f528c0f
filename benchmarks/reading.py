"""Reading saved threads on SQLite: the latest state, and history."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from importlib import import_module
from pathlib import Path
from zlib import crc32

import msgpack
from langchain_core.messages import AIMessage, HumanMessage

from benchmarks.graph_workloads import Counter, Gathering, chain_of, loop_of, new_thread
from benchmarks.harness import OURS, PACKAGES, Row, at_most, faster_or_at, race, within
from benchmarks.storage import APIS, FIVE_TIMES, STEPS, THIRTY_TIMES, THREAD, Files, counted, talk
from benchmarks.waiting_thread import avisit
from wireloop.checkpoint.layout import AGE, METADATA, SNAPSHOT, SOURCE, STEP, TIME, checkpoint_id, iso_time
from wireloop.types import StateSnapshot

NEWEST = """
    SELECT record.id, body FROM wireloop_logs AS log, wireloop_records AS record
    WHERE thread = ? AND ns = '' AND record.id > log.id << 30 AND record.id < (log.id + 1) << 30
    ORDER BY record.id DESC LIMIT 1"""


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as open_savers:
        files = Files(Path(folder), open_savers)
        for section in (long_thread, short_threads, conversation, again, awaited, subgraph, parts_of_history):
            yield from section(files)


def connected(graph):
    return closing(sqlite3.connect(graph.checkpointer.database.path, check_same_thread=False))


def state_afresh(graph, config):
    if reader := getattr(graph.checkpointer, "reader", None):
        reader.forget()  # As in a new process.
    return graph.get_state(config)


def long_thread(files: Files) -> Iterator[Row]:
    def loading(steps):
        graph = counted(files, steps)
        return lambda: state_afresh(graph, THREAD).values == {"n": steps}

    figures = race({OURS: loading(100_000), "1,000 steps": loading(STEPS)}, bool)
    yield Row("get_state of a thread of 100,000 steps, nothing cached", "µs", figures, at_most(1000))


def state_by_hand(cursor, config) -> StateSnapshot:
    """The least that reads a finished counter: its last record, checked and unpacked."""
    thread_id = config["configurable"]["thread_id"]
    ((key, body),) = cursor.execute(NEWEST, (thread_id,)).fetchall()
    number, data = key % (1 << 30), body[:-4]
    assert crc32(data, number) == int.from_bytes(body[-4:], "little")
    head = msgpack.unpackb(data)
    place = {"thread_id": thread_id, "checkpoint_ns": ""}
    own = {"configurable": {**place, "checkpoint_id": checkpoint_id(head[TIME], number)}}
    parent = {"configurable": {**place, "checkpoint_id": checkpoint_id(head[TIME] - head[AGE], number - 1)}}
    metadata = {**head[METADATA], "source": head[SOURCE], "step": head[STEP]}
    return StateSnapshot(head[SNAPSHOT], (), own, metadata, iso_time(head[TIME]), parent, (), ())


def short_threads(files: Files) -> Iterator[Row]:
    threads = [new_thread() for _ in range(STEPS)]
    graphs = {
        engine: loop_of(APIS[engine], steps=3, schema=Counter, checkpointer=files.saver(engine))
        for engine in PACKAGES
    }
    for graph in graphs.values():
        for thread in threads:
            graph.invoke({"n": 0}, thread)

    def in_turn(read):
        return lambda: all(read(thread).values == {"n": 3} for thread in threads)

    calls = {engine: in_turn(graph.get_state) for engine, graph in graphs.items()}
    with connected(graphs[OURS]) as bare:
        figures = race(calls | {"by hand": in_turn(partial(state_by_hand, bare.cursor()))}, bool, per=STEPS)
    yield Row(
        f"get_state of each of {STEPS:,} short threads, on SQLite; per thread",
        "µs",
        figures,
        FIVE_TIMES,
        THIRTY_TIMES,
        note="There are more threads than a saver remembers. By hand: the query, and a snapshot of it.",
    )

    def newest(graph):
        return lambda: [found.config for found in graph.checkpointer.list(None, limit=10)]

    last = threads[-1]["configurable"]["thread_id"]
    figures = race(
        {engine: newest(graph) for engine, graph in graphs.items()},
        lambda configs: len(configs) == 10 and configs[0]["configurable"]["thread_id"] == last,
    )
    name = "saver.list of the ten newest checkpoints among those threads"
    yield Row(name, "µs", figures, FIVE_TIMES, THIRTY_TIMES)


def conversation(files: Files) -> Iterator[Row]:
    turns = 30

    def chatted(engine):
        module = import_module(f"{PACKAGES[engine]}.graph")
        answer = lambda state: {"messages": [AIMessage("word " * 40)]}  # noqa: E731
        graph = chain_of(APIS[engine], answer, 1, module.MessagesState, checkpointer=files.saver(engine))
        for _ in range(turns):
            graph.invoke({"messages": [HumanMessage("more")]}, THREAD)
        return partial(state_afresh, graph, THREAD)

    yield Row(
        f"get_state of a conversation of {turns} turns, nothing cached, on SQLite",
        "µs",
        race(
            {engine: chatted(engine) for engine in PACKAGES},
            lambda state: len(state.values["messages"]) == 2 * turns,
        ),
        FIVE_TIMES,
        THIRTY_TIMES,
        note="It is replayed from three records a turn. LangGraph stores all of it at each step.",
    )


def last_record(cursor):
    """The least that shows a file's only thread to be unchanged."""
    (last,) = cursor.execute("SELECT MAX(id) FROM wireloop_records").fetchone()
    return lambda: cursor.execute("SELECT body FROM wireloop_records WHERE id >= ?", (last,)).fetchall()


def again(files: Files) -> Iterator[Row]:
    def chatted(engine):
        graph = loop_of(APIS[engine], talk, 200, Gathering, checkpointer=files.saver(engine))
        graph.invoke({"n": 0}, THREAD)
        return graph

    asking = "The floor is the query that shows the thread to be unchanged."
    walking = "Each checkpoint is unpacked and replayed, and its snapshot and tasks are built."
    for thread, steps, make in (
        ("a counter", STEPS, partial(counted, files, STEPS)),
        ("a chat", 200, chatted),
    ):
        graphs = {engine: make(engine) for engine in PACKAGES}
        calls = {engine: partial(graph.get_state, THREAD) for engine, graph in graphs.items()}
        figures = race(calls, lambda state, steps=steps: state.values["n"] == steps)
        with connected(graphs[OURS]) as bare:
            figures |= race({"floor": last_record(bare.cursor())}, bool)
        where = f"{thread} of {steps:,} steps, on SQLite"
        yield Row(
            f"get_state again of {where}", "µs", figures, faster_or_at("floor"), THIRTY_TIMES, note=asking
        )

        calls = {
            engine: lambda graph=graph: [*graph.get_state_history(THREAD)] for engine, graph in graphs.items()
        }
        figures = race(calls, lambda history, steps=steps: len(history) == steps + 2, per=steps + 2)
        yield Row(
            f"history of {where}; per checkpoint", "µs", figures, FIVE_TIMES, THIRTY_TIMES, note=walking
        )


def awaited(files: Files) -> Iterator[Row]:
    graph = counted(files, 3)

    async def hop():
        return await avisit(query)

    async def state():
        return (await graph.aget_state(THREAD)).values == {"n": 3}

    with connected(graph) as bare:
        query = last_record(bare.cursor())
        figures = race({OURS: state, "floor": hop}, bool)
    note = "The floor is that query on a waiting thread."
    yield Row("aget_state again, on SQLite", "µs", figures, within(1.5, "floor"), note=note)


def subgraph(files: Files) -> Iterator[Row]:
    def paused(engine):
        api = APIS[engine]
        inner = chain_of(api, lambda state: {"n": api.interrupt("How many?")}, 1)
        graph = chain_of(api, inner, 1, checkpointer=files.saver(engine))
        graph.invoke({"n": 0}, THREAD)
        return partial(graph.get_state, THREAD, subgraphs=True)

    figures = race(
        {engine: paused(engine) for engine in PACKAGES}, lambda state: state.tasks[0].state.interrupts
    )
    yield Row("get_state again with a waiting subgraph's, on SQLite", "µs", figures, FIVE_TIMES, THIRTY_TIMES)


def parts_of_history(files: Files) -> Iterator[Row]:
    graphs = {engine: counted(files, STEPS, engine) for engine in PACKAGES}
    middles = {
        engine: [*graph.get_state_history(THREAD)][STEPS // 2].config for engine, graph in graphs.items()
    }

    def selecting(engine, **selection):
        return lambda: [state.values["n"] for state in graphs[engine].get_state_history(THREAD, **selection)]

    for part, expected, selection in (
        (
            "ten checkpoints from the middle",
            [*range(499, 489, -1)],
            lambda engine: {"before": middles[engine], "limit": 10},
        ),
        ("the checkpoint of one step, by filter,", [300], lambda engine: {"filter": {"step": 300}}),
        ("a filter on the caller's metadata that matches none", [], lambda engine: {"filter": {"user": "b"}}),
    ):
        figures = race(
            {engine: selecting(engine, **selection(engine)) for engine in PACKAGES}, expected.__eq__
        )
        yield Row(f"{part} of {STEPS:,} steps, on SQLite", "µs", figures, FIVE_TIMES, THIRTY_TIMES)

    def by_id(engine):
        states = [*graphs[engine].get_state_history(THREAD)][:STEPS:37]
        return lambda: all(graphs[engine].get_state(state.config).values == state.values for state in states)

    figures = race({engine: by_id(engine) for engine in PACKAGES}, bool, per=len(range(0, STEPS, 37)))
    note = "It is replayed from the snapshot before it."
    yield Row(
        "get_state of an earlier checkpoint, on SQLite", "µs", figures, FIVE_TIMES, THIRTY_TIMES, note=note
    )

    calls = {engine: partial(graph.get_state, new_thread()) for engine, graph in graphs.items()}
    figures = race(calls, lambda state: state.values == {})
    note = "The query also makes sure that it is not in LangGraph's tables."
    yield Row("get_state of an unknown thread, on SQLite", "µs", figures, FIVE_TIMES, THIRTY_TIMES, note=note)
