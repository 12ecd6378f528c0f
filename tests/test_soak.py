"""Runs that end in every way must leave nothing behind. WIRELOOP_SOAK_RUNS=100000 gives the long form."""

import asyncio
import contextlib
import gc
import logging
import operator
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import psutil
import pytest

from tests.waiting import eventually
from wireloop import Graph, RunError, node
from wireloop.checkpoint.sqlite import SqliteSaver
from wireloop.config import get_stream_writer
from wireloop.errors import NodeTimeoutError
from wireloop.graph import START, StateGraph
from wireloop.types import Command, RetryPolicy, Send, interrupt

RUNS = int(os.environ.get("WIRELOOP_SOAK_RUNS", 600))
HOOKS = [{"event": "PreNodeExecute", "command": "true", "match_node_id": "last", "timeout_ms": 20_000}]
STUCK_HOOKS = [{"event": "GraphStart", "command": "sleep 60", "timeout_ms": 1}]


class State(TypedDict):
    how: str
    log: Annotated[list, operator.add]


def work(how):
    get_stream_writer()(how)
    if how == "fail":
        raise ConnectionError
    if how == "block":
        time.sleep(0.004)
    return {"log": [interrupt("?") if how == "ask" else how]}


async def wait(state):
    await asyncio.sleep(60 if state["how"] == "hang" else 0)


def state_graph(last, checkpointer=None, **policy):
    builder = StateGraph(State).add_node("last", last, **policy)
    builder.add_node("work", work, retry_policy=RetryPolicy(0, jitter=False))
    builder.add_conditional_edges(START, lambda state: [Send("work", how) for how in (state["how"], "fine")])
    return builder.add_edge("work", "last").compile(checkpointer)


@node(outputs=["how"], independent=True)
def side(how):
    return work(how)["log"][0]


@node(outputs=[])
async def join(left, right):
    await wait({"how": left})


def dataflow_graph():
    g = Graph()
    source, last = g.graph_in("how"), g.add(join, id="last")
    for port in ("left", "right"):
        branch = g.add(side)
        source.out("value") >> branch.in_("how")
        branch.out("how") >> last.in_(port)
    return g


async def cancel(call):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(call, 0.002)


async def abandon(chunks):
    async with contextlib.aclosing(chunks):
        await anext(chunks)


def endings(saver):
    """One call for each way in which a run can end."""
    plain, awaiting, flow = state_graph(lambda state: None), state_graph(wait), dataflow_graph()
    timed, saved = state_graph(wait, timeout=0.001), state_graph(lambda state: None, saver)

    def raises(error, call):
        with pytest.raises(error):
            call()

    def pause_and_resume():
        thread = f"{os.getpid()}-{threading.get_ident()}"
        config = {"configurable": {"thread_id": thread}}
        saved.invoke({"how": "ask"}, config)
        assert saved.invoke(Command(resume="yes"), config)["log"] == ["yes", "fine"]
        saver.delete_thread(thread)

    return [
        lambda: plain.invoke({"how": "block"}),
        lambda: raises(ConnectionError, lambda: plain.invoke({"how": "fail"})),
        lambda: next(plain.stream({"how": "block"}, stream_mode="custom")),
        lambda: plain.invoke({"how": "fine"}, global_hooks=HOOKS),
        lambda: asyncio.run(abandon(awaiting.astream({"how": "hang"}, stream_mode="custom"))),
        lambda: asyncio.run(cancel(awaiting.ainvoke({"how": "hang"}))),
        lambda: raises(NodeTimeoutError, lambda: asyncio.run(timed.ainvoke({"how": "hang"}))),
        pause_and_resume,
        lambda: flow.run({"how": "block"}),
        lambda: raises(RunError, lambda: flow.run({"how": "fail"})),
        lambda: flow.run({"how": "fine"}, global_hooks=STUCK_HOOKS),
        lambda: asyncio.run(cancel(flow.arun({"how": "hang"}))),
    ]


def play(calls, runs):
    for number in range(runs):
        calls[number % len(calls)]()


def held():
    """What the process holds once its idle workers have gone."""
    ours = ("wireloop-worker", "wireloop-monitor")
    eventually(threading.enumerate, lambda threads: not any(one.name.startswith(ours) for one in threads))
    gc.collect()
    process = psutil.Process()
    tasks = sum(type(thing) is asyncio.Task for thing in gc.get_objects())
    return {
        "threads": threading.active_count(),
        "files": process.num_fds(),
        "children": len(process.children()),
        "tasks": tasks,
    }, sys.getallocatedblocks()


@pytest.fixture
def calls(tmp_path):
    logging.disable()  # Pytest would keep a record of every failed hook.
    with SqliteSaver.from_conn_string(str(tmp_path / "soak.db")) as saver:
        yield endings(saver)
    logging.disable(logging.NOTSET)


@pytest.mark.timeout(max(120, RUNS // 50))
def test_memory_threads_tasks_files_and_children_stay_flat(calls):
    play(calls, 20 * len(calls))
    handles_before, blocks_before = held()
    play(calls, RUNS)
    handles, blocks = held()
    print(f"{RUNS} runs: {handles_before} -> {handles}; memory blocks {blocks_before} -> {blocks}")
    assert all(handles[name] <= count for name, count in handles_before.items())
    assert blocks - blocks_before < 3000


def test_many_threads_share_the_same_graphs(calls):
    with ThreadPoolExecutor(8) as threads:
        for played in [threads.submit(play, calls, 3 * len(calls)) for _ in range(8)]:
            assert played.exception() is None


def test_sync_calls_work_inside_a_notebooks_event_loop():
    async def cell():
        state = state_graph(lambda state: None).invoke({"how": "block"})
        return state["log"], dataflow_graph().run({"how": "block"}).status

    assert asyncio.run(cell()) == (["block", "fine"], "done")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_every_kind_of_run_works_after_fork(calls):
    play(calls, len(calls))
    if (child := os.fork()) == 0:
        try:
            play(calls, len(calls))
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
