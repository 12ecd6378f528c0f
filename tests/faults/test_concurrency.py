"""Dataflow graphs and topologies under rival callers, cancellation and lost connections."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.graph.faults.support import in_turn
from tests.waiting import PATIENCE
from wireloop import interrupt
from wireloop.checkpoint import open_saver, timeline
from wireloop.checkpoint.errors import ThreadBusyError
from wireloop.config import get_stream_writer
from wireloop.types import RetryPolicy


def test_a_rival_run_or_answer_is_refused_while_reads_go_on(build, saver):
    entered, leave, paid = threading.Event(), threading.Event(), []

    def pay(value):
        paid.append(interrupt("pay?"))
        entered.set()
        assert leave.wait(PATIENCE)
        return paid[-1]

    graph = build({"pay": pay}, saver=saver)
    graph.run()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(graph.resume, "mine")
        assert entered.wait(PATIENCE)
        for rival in (graph.run, graph.resume):
            with pytest.raises(ThreadBusyError):
                rival("theirs")
        assert timeline(saver, "t")["status"] == "running"
        leave.set()
        assert (first.result().values, paid) == ({"pay": "mine"}, ["mine"])


def test_a_cancelled_call_frees_its_thread_and_keeps_what_had_finished(engine, saver):
    seen = []

    async def scenario():
        stuck = asyncio.Event()

        async def slow(value):
            if stuck.is_set():
                return "second try"
            try:
                while "first try" not in repr(await asyncio.to_thread(timeline, saver, "t")):
                    await asyncio.sleep(0.001)
                stuck.set()
                await asyncio.Event().wait()
            finally:
                seen.append("cancelled")

        rows = {"quick": in_turn("first try")}, {"slow": slow, "after": seen.append}
        graph = engine(True, *rows, saver=saver)
        call = asyncio.create_task(graph.begin(0, "t"))
        await asyncio.wait_for(stuck.wait(), PATIENCE)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        assert seen == ["cancelled"]
        return graph

    assert asyncio.run(scenario()).resume().values == {"quick": "first try", "slow": "second try"}


@pytest.mark.parametrize("siblings", [[], [{"sibling": str}]], ids=["alone", "beside another"])
@pytest.mark.parametrize("is_async", [False, True], ids=["plain", "coroutine"])
def test_a_nodes_own_cancelled_error_fails_the_run(build, siblings, is_async):
    plain = in_turn(asyncio.CancelledError())

    async def coroutine(value):
        plain(value)

    with pytest.raises(Exception, match="CancelledError"):
        build({"a": coroutine if is_async else plain}, *siblings).run()


def test_forty_blocking_siblings_all_overlap(build):
    meeting = threading.Barrier(40, timeout=PATIENCE)
    graph = build(*({f"n{number}": lambda value: meeting.wait()} for number in range(40)))
    assert sorted(graph.run().values.values()) == list(range(40))


def test_max_concurrency_bounds_the_overlap_and_is_reached(build):
    meeting, slots = threading.Barrier(3, timeout=PATIENCE), threading.Semaphore(3)

    def work(value):
        had_slot = slots.acquire(blocking=False)
        meeting.wait()
        slots.release()
        return had_slot

    graph = build(*({f"n{number}": work} for number in range(12)))
    assert list(graph.run(max_concurrency=3).values.values()) == [True] * 12


@pytest.mark.parametrize("siblings", [[], [{"sibling": str}]], ids=["alone", "beside another"])
def test_the_event_loop_goes_on_while_a_sync_node_blocks(engine, siblings):
    async def scenario():
        loop = asyncio.get_running_loop()
        ping = lambda value: asyncio.run_coroutine_threadsafe(asyncio.sleep(0, "pong"), loop).result(PATIENCE)  # noqa: E731
        graph = engine(True, {"a": ping}, *siblings)
        return graph.values_of(await graph.begin(0, "t"))["a"]

    assert asyncio.run(scenario()) == "pong"


def test_a_sync_call_inside_a_running_loop_is_served_by_any_saver(engine, saver):
    async def awaiting(value):
        return await asyncio.sleep(0, "awaited")

    async def notebook():
        return engine(False, {"a": str}, {"b": awaiting}, saver=saver).run().values

    assert asyncio.run(notebook()) == {"a": "0", "b": "awaited"}


def test_a_fan_out_inside_a_fan_out_does_not_deadlock_on_one_worker(build, engine):
    inner = engine(False, {"x": str}, {"y": str})
    call = lambda value: inner.run(max_concurrency=1).values  # noqa: E731
    outcome = build({"a": call}, {"b": call}).run(max_concurrency=1)
    assert outcome.values == {name: {"x": "0", "y": "0"} for name in "ab"}


def test_the_chunks_of_a_failed_attempt_can_be_told_apart(build):
    outcomes, events = in_turn(ConnectionError(), "kept"), []

    def talk(value):
        get_stream_writer()("chunk")
        return outcomes(value)

    graph = build({"talk": talk}, retry=RetryPolicy(initial_interval=0, jitter=False))
    assert graph.run(on_event=events.append).values == {"talk": "kept"}
    told = [(event.kind, event.attempt) for event in events if event.kind in ("custom", "node_retry")]
    assert told == [("custom", 1), ("node_retry", 1), ("custom", 2)]


def test_a_run_outlives_a_dropped_postgres_connection(build, postgres_url):
    import psycopg

    name = f"dropped_{threading.get_native_id()}"

    def drop(value):
        with psycopg.connect(postgres_url, autocommit=True) as other:
            query = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = %s"
            return bool(other.execute(query, [name]).fetchall())

    with open_saver(f"{postgres_url}&application_name={name}", create=True) as saver:
        graph = build({"a": in_turn("a"), "drop": drop, "b": in_turn("b")}, saver=saver)
        assert graph.run().values == graph.resume().values == {"a": "a", "drop": True, "b": "b"}
