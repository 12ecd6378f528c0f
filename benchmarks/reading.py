"""Reading saved threads: the latest state, and history."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.graph_workloads import Counter, Gathering, loop_of, new_thread
from benchmarks.harness import OURS, Row, at_most, race
from benchmarks.storage import APIS, FIVE_TIMES, STEPS, THEIRS, THIRTY_TIMES, THREAD, Files, counted, talk


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as open_savers:
        yield from reading(Files(Path(folder), open_savers))


def reading(files: Files) -> Iterator[Row]:
    def loading(steps):
        graph = counted(files, steps)

        def call():
            graph.checkpointer.reader.forget()  # As in a new process.
            return graph.get_state(THREAD).values == {"n": steps}

        return call

    figures = race({OURS: loading(100_000), "1,000 steps": loading(STEPS)}, bool)
    yield Row(
        "get_state of a thread of 100,000 steps, nothing cached",
        "µs",
        figures,
        at_most(1000),
        note="The time depends on how far back the last snapshot is.",
    )

    def read_in_turn(engine):
        graph = loop_of(APIS[engine], steps=3, schema=Counter, checkpointer=files.saver(engine))
        threads = [new_thread() for _ in range(STEPS)]
        for thread in threads:
            graph.invoke({"n": 0}, thread)
        return lambda: all(graph.get_state(thread).values == {"n": 3} for thread in threads)

    yield Row(
        f"get_state of each of {STEPS:,} short threads, on SQLite; per thread",
        "µs",
        race({engine: read_in_turn(engine) for engine in (OURS, THEIRS)}, bool, per=STEPS),
        FIVE_TIMES,
        THIRTY_TIMES,
        note="There are more threads than a saver remembers, so each state is replayed from its records.",
    )

    def chatted(engine):
        graph = loop_of(APIS[engine], talk, 200, Gathering, checkpointer=files.saver(engine))
        graph.invoke({"n": 0}, THREAD)
        return graph

    asking = "Much of the time is the query that shows the thread to be unchanged."
    walking = "Each checkpoint is unpacked and replayed, and its snapshot and tasks are built."
    for thread, steps, make in (
        ("a counter", STEPS, partial(counted, files, STEPS)),
        ("a chat", 200, chatted),
    ):
        graphs = {engine: make(engine) for engine in (OURS, THEIRS)}
        calls = {engine: partial(graph.get_state, THREAD) for engine, graph in graphs.items()}
        figures = race(calls, lambda state, steps=steps: state.values["n"] == steps)
        where = f"{thread} of {steps:,} steps, on SQLite"
        yield Row(f"get_state again of {where}", "µs", figures, FIVE_TIMES, THIRTY_TIMES, note=asking)

        calls = {
            engine: lambda graph=graph: [*graph.get_state_history(THREAD)] for engine, graph in graphs.items()
        }
        figures = race(calls, lambda history, steps=steps: len(history) == steps + 2, per=steps + 2)
        yield Row(
            f"history of {where}; per checkpoint", "µs", figures, FIVE_TIMES, THIRTY_TIMES, note=walking
        )
