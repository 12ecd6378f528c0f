"""Many runs or tasks on one database."""

import asyncio
import operator
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Annotated, TypedDict

import pytest

from tests.waiting import PATIENCE
from wireloop import workers
from wireloop.checkpoint import database, open_saver
from wireloop.checkpoint.database import PassingFault
from wireloop.graph import START, StateGraph
from wireloop.kernel import crew
from wireloop.kernel.crew import CROWD
from wireloop.kernel.run import Run
from wireloop.types import Send, interrupt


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


def test_a_thread_that_ends_one_visit_takes_the_next_that_waits(location, monkeypatch):
    async def main():
        with stalled(saver, monkeypatch):
            running = calls(count, saver, 60)
            await asyncio.sleep(0)
        for _ in range(60):
            assert claims.acquire(timeout=PATIENCE)  # The loop is held up, and can send nothing.
        return await asyncio.gather(*running)

    with open_saver(location, create=True) as saver:
        claims, claim = threading.Semaphore(0), saver.claim

        def counted_claim(thread, *given, **named):
            if thread != "warm":
                claims.release()
            return claim(thread, *given, **named)

        monkeypatch.setattr(saver, "claim", counted_claim)
        assert asyncio.run(main()) == [{"log": [n, 1, 2]} for n in range(60)]


def test_lanes_that_wait_for_their_runs_writer_do_not_take_a_thread_each(location, monkeypatch):
    async def work(state):
        arrived.append(state)
        await may_go_on.wait()
        return interrupt("?")

    async def main():
        call = asyncio.create_task(graph.ainvoke({"log": []}, {"configurable": {"thread_id": "t"}}))
        while len(arrived) < 300:
            await asyncio.sleep(0.005)
        with stalled(saver, monkeypatch):
            borrowed, borrow = [], workers.borrow
            monkeypatch.setattr(workers, "borrow", lambda: borrowed.append(1) or borrow())
            may_go_on.set()
            await asyncio.sleep(0.1)
            assert len(borrowed) < 150
        return await call

    arrived, may_go_on = [], asyncio.Event()
    builder = StateGraph(Log).add_node(work).add_conditional_edges(START, lambda _: [Send("work", 0)] * 300)
    with open_saver(location, create=True) as saver:
        graph = builder.compile(saver)
        assert len(asyncio.run(main())["__interrupt__"]) == 300


def side_by_side(way, node, saver, count):
    """Call `node` that many times from sync code, and give what it logged."""
    builder = StateGraph(Log).add_node("work", node)
    if way != "Sends":
        builder.add_edge(START, "work")
    if way == "batch":
        configs = [{"configurable": {"thread_id": str(n)}} for n in range(count)]
        return [final["log"][0] for final in builder.compile(saver).batch([{"log": []}] * count, configs)]
    if way == "subgraphs":
        child = builder.compile()
        builder = StateGraph(Log).add_node("work", lambda state: child.invoke(state))
    builder.add_conditional_edges(START, lambda _: [Send("work", {"log": []})] * count)
    return builder.compile(saver).invoke({"log": []}, {"configurable": {"thread_id": "t"}})["log"]


@pytest.mark.parametrize("way", ["Sends", "subgraphs", "batch"])
def test_sync_siblings_that_wait_for_a_slow_database_do_not_take_a_thread_each(location, monkeypatch, way):
    def stall(_):
        with once:
            if not has_stalled.is_set():
                stalling.enter_context(stalled(saver, monkeypatch))
                has_stalled.set()
        return {"log": [1]}

    once, has_stalled, borrowed, borrow = threading.Lock(), threading.Event(), [], workers.borrow
    monkeypatch.setattr(crew, "STALL_SECONDS", PATIENCE)
    monkeypatch.setattr(workers, "borrow", lambda: borrowed.append(1) or borrow())
    with open_saver(location, create=True) as saver, ThreadPoolExecutor(1) as aside:
        with ExitStack() as stalling:
            call = aside.submit(side_by_side, way, stall, saver, 600)
            assert has_stalled.wait(PATIENCE)
            time.sleep(0.2)
            assert len(borrowed) < 300
        assert call.result() == [1] * 600


@pytest.mark.parametrize("way", ["Sends", "subgraphs", "batch"])
def test_saved_sync_siblings_still_wait_for_each_other(location, monkeypatch, way):
    everyone = threading.Barrier(100, timeout=PATIENCE)
    monkeypatch.setattr(crew, "STALL_SECONDS", 2 * PATIENCE)
    with open_saver(location, create=True) as saver:
        assert sorted(side_by_side(way, lambda _: {"log": [everyone.wait()]}, saver, 100)) == [*range(100)]


def test_siblings_at_a_database_may_be_waiting_for_one_that_has_not_begun(tmp_path, monkeypatch):
    def run_once_all_have_begun(sql, *given):
        assert sql != "SELECT 1" or all_have_begun.wait(PATIENCE)
        return run(sql, *given)

    def work(_):
        if next(arrivals) == 99:
            all_have_begun.set()
        return {"log": saver.database.run("SELECT 1")[0]}

    arrivals, all_have_begun = iter(range(100)), threading.Event()
    monkeypatch.setattr(crew, "STALL_SECONDS", 0.01)
    with open_saver(tmp_path / "runs.db", create=True) as saver:
        run = saver.database._run
        monkeypatch.setattr(saver.database, "_run", run_once_all_have_begun)
        assert side_by_side("Sends", work, saver, 100) == [(1,)] * 100


def test_threads_that_are_slow_to_start_bring_on_no_more(location, monkeypatch):
    def slow_do(worker, message):
        threads.add(worker)
        assert may_start.wait(PATIENCE)
        return do(worker, message)

    async def main():
        running = calls(count, saver, 60)
        await asyncio.sleep(0.02)
        sent = len(threads)
        may_start.set()
        assert await asyncio.gather(*running) == [{"log": [n, 1, 2]} for n in range(60)]
        assert sent <= CROWD

    threads, may_start, do = set(), threading.Event(), workers.Worker._do
    workers.retire_idle()  # They have looked up `_do` already.
    monkeypatch.setattr(workers.Worker, "_do", slow_do)
    with open_saver(location, create=True) as saver:
        asyncio.run(main())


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


def test_runs_do_not_queue_for_a_database_that_is_down(location, monkeypatch):
    def fail_until_all_have_tried(*given):
        tries[threading.get_ident()] += 1
        if len(tries) < 60:
            raise PassingFault
        return run(*given)

    def clock():
        """For each thread, a fifth of the patience passes between its first two tries."""
        return time.monotonic() + (PATIENCE / 5 if tries[threading.get_ident()] > 1 else 0)

    async def main():
        return await asyncio.gather(*calls(count, saver, 60))

    with open_saver(location, create=True) as saver:
        saver.claim("warm").close("done")
        tries, run, saver.database.patience = Counter(), saver.database._run, PATIENCE
        monkeypatch.setattr(database, "time", SimpleNamespace(monotonic=clock, sleep=time.sleep))
        monkeypatch.setattr(saver.database, "_run", fail_until_all_have_tried)
        assert asyncio.run(main()) == [{"log": [n, 1, 2]} for n in range(60)]


def test_runs_that_are_cancelled_before_their_first_turn_take_no_thread(location, monkeypatch):
    async def main():
        with stalled(saver, monkeypatch) as threads:
            running = calls(count, saver, 300)
            await asyncio.sleep(0)
            for call in running[1:]:
                call.cancel()
            await asyncio.wait(running[150:])
            assert len(threads) < 150
        await asyncio.wait(running)

    monkeypatch.setattr("wireloop.kernel.loops.GRACE_SECONDS", PATIENCE)
    with open_saver(location, create=True) as saver:
        asyncio.run(main())
        assert saver.load("299") is None


@pytest.mark.parametrize("method", ["ainvoke", "aupdate_state"])
def test_a_call_that_was_left_waiting_for_its_claim_writes_nothing_later(location, monkeypatch, method):
    config = {"configurable": {"thread_id": "t"}}
    is_waiting, may_claim, has_ended = threading.Event(), threading.Event(), threading.Event()

    def late_claim(*given, **named):
        monkeypatch.undo()
        is_waiting.set()
        assert may_claim.wait(PATIENCE)
        claim = saver.claim(*given, **named)
        close = type(claim).close
        monkeypatch.setattr(type(claim), "close", lambda *a, **k: close(*a, **k) or has_ended.set())
        return claim

    async def main():
        given = ({"log": ["late"]}, config) if method == "ainvoke" else (config, {"log": ["late"]})
        call = asyncio.create_task(getattr(graph, method)(*given))
        await asyncio.to_thread(is_waiting.wait, PATIENCE)
        call.cancel()
        await asyncio.wait([call])

    with open_saver(location, create=True) as saver:
        graph = StateGraph(Log).add_node(count).add_edge(START, "count").compile(saver)
        monkeypatch.setattr(saver, "claim", late_claim)
        asyncio.run(main())
        asyncio.run(graph.ainvoke({"log": ["again"]}, config, interrupt_before=["count"]))
        before = graph.get_state(config), saver.thread("t").status
        may_claim.set()
        assert has_ended.wait(PATIENCE)
        assert (graph.get_state(config), saver.thread("t").status) == before


def test_storing_a_siblings_result_does_not_wake_every_nested_run(location, monkeypatch):
    turns, wakes, wake = [asyncio.Event() for _ in range(102)], [], Run.wake

    async def in_turn(state):
        (number,) = state["log"]
        if number < 100:
            await turns[number + 1].wait()
        await asyncio.sleep(0.001)
        turns[number].set()

    child = StateGraph(Log).add_node(in_turn).add_edge(START, "in_turn").compile(checkpointer=False)

    async def work(number):
        return await child.ainvoke({"log": [number]})

    builder = StateGraph(Log).add_node(work)
    builder.add_conditional_edges(START, lambda _: [Send("work", number) for number in range(101)])
    monkeypatch.setattr(Run, "wake", lambda run: wakes.append(1) or wake(run))
    with open_saver(location, create=True) as saver:
        call = builder.compile(saver).ainvoke({"log": []}, {"configurable": {"thread_id": "t"}})
        assert asyncio.run(call) == {"log": [*range(101)]}
    assert len(wakes) < 500
