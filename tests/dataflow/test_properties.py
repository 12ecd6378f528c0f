"""On random graphs, neither overlap nor a crash changes what a run gives."""

import asyncio
import logging
import os
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest

from tests.dataflow import random_graphs
from tests.dataflow.random_graphs import (
    HOARDING,
    MEDDLING,
    MOSTLY_INDEPENDENT,
    ORDINARY,
    calls,
    random_graph,
    summary,
)
from wireloop.checkpoint.base import BaseCheckpointSaver
from wireloop.checkpoint.memory import InMemorySaver, MemoryStorage
from wireloop.dataflow import feeders, ledger, lookahead, sharing
from wireloop.errors import JournalError
from wireloop.kernel import monitor

SCALE = int(os.environ.get("WIRELOOP_TRIALS", "1"))


@pytest.fixture(autouse=True)
def quiet_warnings(caplog):
    caplog.set_level(logging.ERROR, "wireloop")


def keep_awake(monkeypatch):
    """Have even quick nodes run ahead."""
    monkeypatch.setattr(
        lookahead, "monitor", SimpleNamespace(**vars(monitor) | {"watch": lookahead.Lookahead.widen})
    )
    monkeypatch.setattr(lookahead, "_ALERT_SECONDS", 3600)


def trace(graph, mode, **options):
    events = []

    def listen(event):
        events.append((event.kind, event.step, event.node_id, repr(event.inputs), repr(event.outputs)))

    options["on_event"] = listen
    result = graph.run({"x": 1}, **options) if mode == "run" else asyncio.run(graph.arun({"x": 1}, **options))
    return summary(graph, result), events


@pytest.mark.parametrize("seed", range(100 * SCALE))
def test_overlap_gives_the_serial_results_and_events(seed, monkeypatch):
    graph = random_graph(seed)
    serial = trace(graph, "run", max_concurrency=1)
    monkeypatch.setitem(random_graphs.delays, "most", 0.001)
    monkeypatch.setattr(monitor, "TICK_SECONDS", 0.0001)
    monkeypatch.setattr(lookahead, "_ALERT_SECONDS", seed // 6 % 2)
    calls.clear()
    if seed % 5 < 2:  # Otherwise the lookahead wakes and dozes at any point.
        keep_awake(monkeypatch)
    assert trace(graph, ["run", "arun"][seed % 2], max_concurrency=[None, 100, 2][seed % 3]) == serial
    assert set(calls.values()) == {1}
    assert summary(graph, graph.run({"x": 1})) == serial[0]


@pytest.mark.parametrize("seed", range(100 * SCALE))
def test_shortcuts_change_neither_the_order_nor_the_results(seed, monkeypatch):
    def outcome(graph, **options):
        calls.clear()
        return summary(graph, graph.run({"x": 1}, **options)), list(calls)

    # In a run that may be stopped, every firing passes through the queue.
    expected = outcome(random_graph(seed, ORDINARY), stop_event=threading.Event())
    assert outcome(random_graph(seed, ORDINARY)) == expected
    monkeypatch.setattr(feeders, "MANY_LOOPS", 0)
    monkeypatch.setattr(feeders, "MANY_FEEDERS", [0, 4][seed % 2])
    assert outcome(random_graph(seed, ORDINARY)) == expected


class Died(BaseException):
    pass


class DyingStorage(MemoryStorage):
    """Takes `writes` writes, and then none until it is revived."""

    def __init__(self, writes):
        super().__init__()
        self.writes = writes

    def append(self, *arguments):
        with self._lock:
            self.writes -= 1
            if self.writes < 0:
                raise Died
            super().append(*arguments)


@pytest.mark.parametrize(
    "types",
    [ORDINARY, MOSTLY_INDEPENDENT, MEDDLING, HOARDING],
    ids=["serial", "overlapped", "meddling", "hoarding"],
)
@pytest.mark.parametrize("seed", range(10 * SCALE))
def test_a_crash_at_any_write_ends_as_an_unbroken_run(seed, types, monkeypatch):
    graph = random_graph(seed, types)
    expected = summary(graph, graph.run({"x": 1}, max_concurrency=1))
    options = {"on_event": lambda event: None} if seed % 3 == 0 else {}
    options["max_concurrency"] = 100
    if seed % 5 < 3:
        keep_awake(monkeypatch)
    else:  # The lookahead wakes and dozes at any point.
        monkeypatch.setitem(random_graphs.delays, "most", 0.0003)
        monkeypatch.setattr(monitor, "TICK_SECONDS", 0.0001)
        monkeypatch.setattr(lookahead, "_ALERT_SECONDS", 0)
    if seed % 2:  # So that the queue keeps changing its form.
        monkeypatch.setattr(ledger, "SHORT_QUEUE", 2)
    if seed % 4 < 2:
        monkeypatch.setattr(sharing, "_WORTH_SEALING", 1)
    for writes in range(120):
        storage = DyingStorage(writes)
        calls.clear()
        with suppress(Died, JournalError):
            graph.run({"x": 1}, checkpointer=BaseCheckpointSaver(storage), thread_id="t", **options)
        has_died, storage.writes = storage.writes < 0, 10**9
        result = graph.run({"x": 1}, checkpointer=BaseCheckpointSaver(storage), thread_id="t")
        assert summary(graph, result) == expected, f"after {writes} writes"
        if types is not MOSTLY_INDEPENDENT:
            assert calls.total() - len(calls) <= has_died, "only the firing in flight may be repeated"
        if not has_died:
            break


@pytest.mark.parametrize("types", [MOSTLY_INDEPENDENT, HOARDING], ids=["overlapped", "hoarding"])
@pytest.mark.parametrize("seed", range(15 * SCALE))
def test_going_back_to_any_step_ends_as_the_first_time(seed, types):
    graph = random_graph(seed, types)
    saved = {"checkpointer": InMemorySaver(), "thread_id": "t"}
    first = graph.run({"x": 1}, **saved)
    for step in range(first.steps + 1):
        assert summary(graph, graph.run(from_step=step, **saved)) == summary(graph, first)
