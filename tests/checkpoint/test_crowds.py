"""Many async runs on one database."""

import asyncio
import operator
import threading
from contextlib import contextmanager
from typing import Annotated, TypedDict

from tests.waiting import PATIENCE
from wireloop.checkpoint import open_saver
from wireloop.graph import START, StateGraph


class Log(TypedDict):
    log: Annotated[list, operator.add]


def calls(node, saver, count):
    graph = StateGraph(Log).add_sequence([("a", node), ("b", node)]).add_edge(START, "a").compile(saver)
    return [
        asyncio.create_task(graph.ainvoke({"log": [n]}, {"configurable": {"thread_id": str(n)}}))
        for n in range(count)
    ]


async def count(state):
    return {"log": [len(state["log"])]}


@contextmanager
def stalled(saver, monkeypatch):
    """The database answers nothing while inside. Gives the threads that wait for it."""
    saver.claim("warm").close("done")
    answers, threads, run = threading.Event(), set(), saver.database._run

    def slow_run(*given):
        threads.add(threading.get_ident())
        assert answers.wait(PATIENCE)
        return run(*given)

    monkeypatch.setattr(saver.database, "_run", slow_run)
    try:
        yield threads
    finally:
        answers.set()


def test_runs_that_wait_for_a_slow_database_do_not_take_a_thread_each(location, monkeypatch):
    async def main():
        with stalled(saver, monkeypatch) as threads:
            running = calls(count, saver, 300)
            await asyncio.sleep(0.1)
            assert len(threads) < 150
        return await asyncio.gather(*running)

    with open_saver(location, create=True) as saver:
        assert asyncio.run(main()) == [{"log": [n, 1, 2]} for n in range(300)]


def test_sync_nodes_of_many_runs_still_wait_for_each_other(location):
    everyone = threading.Barrier(60, timeout=PATIENCE)

    async def main():
        return await asyncio.gather(*calls(lambda _: {"log": [everyone.wait()]}, saver, 60))

    with open_saver(location, create=True) as saver:
        assert sorted(final["log"][2] for final in asyncio.run(main())) == [*range(60)]


def test_runs_that_are_cancelled_while_they_queue_leave_their_threads_free(location, monkeypatch):
    async def main():
        with stalled(saver, monkeypatch):
            running = calls(count, saver, 60)
            await asyncio.sleep(0.01)
            for call in running[::2]:
                call.cancel()
        await asyncio.wait(running)
        assert [call.cancelled() for call in running] == [True, False] * 30
        return await asyncio.gather(*calls(count, saver, 60))

    monkeypatch.setattr("wireloop.kernel.loops.GRACE_SECONDS", PATIENCE)
    with open_saver(location, create=True) as saver:
        finals = asyncio.run(main())
    assert [final["log"][-3] for final in finals] == [*range(60)]
