"""One writer to a thread, clean cancellation, and tasks that really overlap."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from tests.graph.faults.support import THREAD, build
from tests.waiting import PATIENCE
from wireloop.checkpoint import open_saver
from wireloop.checkpoint.errors import ThreadBusyError, ThreadTakenError
from wireloop.errors import NodeCancelledError
from wireloop.types import Command, RetryPolicy, Send, interrupt


class Gate:
    """Holds a node until the test lets it go."""

    def __init__(self):
        self.reached, self.opened, self.passed = threading.Event(), threading.Event(), []

    def hold(self, entry):
        self.passed.append(entry)
        self.reached.set()
        assert self.opened.wait(PATIENCE)
        return {"log": [entry]}


def test_a_second_run_on_a_busy_thread_is_refused_while_reads_go_on(invoke, saver):
    gate = Gate()
    graph = build("S>a", a=lambda state: gate.hold("a")).compile(saver)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(invoke, graph, {"log": ["first"]}, THREAD)
        assert gate.reached.wait(PATIENCE)
        assert graph.get_state(THREAD).values == {"log": ["first"]}
        for write in (
            lambda: invoke(graph, {"log": ["second"]}, THREAD),
            lambda: graph.update_state(THREAD, {}),
        ):
            with pytest.raises(ThreadBusyError):
                write()
        gate.opened.set()
    assert first.result() == graph.get_state(THREAD).values == {"log": ["first", "a"]}


def test_a_stream_that_nobody_reads_can_be_overtaken_and_then_writes_nothing(saver):
    graph = build("S>a a>b").compile(saver)
    idle = graph.stream({"log": ["idle"]}, THREAD)
    next(idle)
    result = graph.invoke({"log": ["new"]}, THREAD)
    with pytest.raises(ThreadTakenError):
        list(idle)
    assert result == graph.get_state(THREAD).values == {"log": ["idle", "a", "new", "a", "b"]}


def test_a_question_can_be_answered_as_soon_as_a_stream_reports_it(saver):
    graph = build("S>a S>b", a=lambda state: {"log": [interrupt("?")]}).compile(saver)
    stream = graph.stream({}, THREAD)
    next(chunk for chunk in stream if "__interrupt__" in chunk)
    assert graph.invoke(Command(resume="yes"), THREAD) == {"log": ["yes", "b"]}
    assert all("b" in chunk for chunk in stream)


def test_of_two_answers_at_once_one_runs_the_node_and_the_other_is_told(invoke, location):
    gate = Gate()
    builder = build("S>a", a=lambda state: gate.hold(interrupt("?")))
    with open_saver(location, create=True) as one, open_saver(location) as two, ThreadPoolExecutor() as pool:
        invoke(builder.compile(one), {}, THREAD)
        winner = pool.submit(invoke, builder.compile(one), Command(resume="yes"), THREAD)
        assert gate.reached.wait(PATIENCE)
        with pytest.raises(ThreadBusyError):
            invoke(builder.compile(two), Command(resume="no"), THREAD)
        gate.opened.set()
        assert winner.result()["log"] == gate.passed == ["yes"]


def test_a_cancelled_call_frees_its_thread_and_keeps_what_had_finished(saver):
    async def scenario():
        finished, attempts = asyncio.Event(), []

        async def slow(state):
            attempts.append("started")
            try:
                await asyncio.sleep(PATIENCE if len(attempts) == 1 else 0)
            except asyncio.CancelledError:
                attempts.append("cancelled")
                raise
            return {"log": ["slow"]}

        builder = build("S>quick S>slow quick>later", slow=slow)
        graph = builder.compile(saver)

        async def read():
            async for _ in graph.astream({}, THREAD):
                finished.set()

        call = asyncio.create_task(read())
        await finished.wait()
        call.cancel()
        await asyncio.wait([call])
        assert (call.cancelled(), attempts, builder.ran) == (True, ["started", "cancelled"], ["quick"])
        assert (await graph.ainvoke(None, THREAD))["log"] == ["quick", "slow", "later"]
        assert builder.ran == ["quick", "later"]

    asyncio.run(scenario())


def test_a_nodes_own_cancelled_error_fails_the_run():
    async def node(state):
        raise asyncio.CancelledError

    with pytest.raises(NodeCancelledError, match="'a'"):
        asyncio.run(build("S>a S>b", a=node).compile().ainvoke({}))


def fan_out(worker, count):
    return (
        build("S>a", worker=worker)
        .add_conditional_edges("a", lambda s: [Send("worker", {})] * count)
        .compile()
    )


def test_forty_blocking_tasks_all_overlap(invoke):
    meeting = threading.Barrier(40, timeout=PATIENCE)
    assert sorted(invoke(fan_out(lambda state: {"log": [meeting.wait()]}, 40), {})["log"][1:]) == list(
        range(40)
    )


def test_the_event_loop_goes_on_while_sync_tasks_block():
    async def scenario():
        gate = Gate()
        call = asyncio.create_task(fan_out(lambda state: gate.hold("w"), 40).ainvoke({}))
        while len(gate.passed) < 40:
            await asyncio.sleep(0.001)
        gate.opened.set()
        return await call

    assert len(asyncio.run(scenario())["log"]) == 41


@pytest.mark.parametrize("config", [{"max_concurrency": 3}, {"configurable": {"max_concurrency": 3}}])
def test_max_concurrency_bounds_the_overlap(invoke, config):
    meeting, room = threading.Barrier(3, timeout=PATIENCE), threading.Semaphore(3)

    def worker(state):
        admitted = room.acquire(blocking=False)
        meeting.wait()
        room.release()
        return {"log": [admitted]}

    assert invoke(fan_out(worker, 12), {}, config)["log"][1:] == [True] * 12


def test_a_saver_serves_sync_calls_inside_a_running_loop_and_async_ones(saver):
    async def scenario():
        graph = build("S>a S>b").compile(saver)
        graph.invoke({}, THREAD)
        await graph.ainvoke({}, THREAD)
        graph.update_state(THREAD, {"value": 1}, as_node="a")
        assert await graph.aget_state(THREAD) == graph.get_state(THREAD)
        assert saver.get_tuple(THREAD) == await saver.aget_tuple(THREAD)
        return graph.get_state(THREAD).values

    assert asyncio.run(scenario()) == {"log": ["a", "b", "a", "b"], "value": 1}


def test_a_run_outlives_a_dropped_postgres_connection(invoke, postgres_url):
    import psycopg

    name = f"dropped_{threading.get_native_id()}"

    def drop(state):
        with psycopg.connect(postgres_url, autocommit=True) as other:
            query = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = %s"
            return {"log": [bool(other.execute(query, [name]).fetchall())]}

    with open_saver(f"{postgres_url}&application_name={name}", create=True) as saver:
        graph = build("S>a a>drop drop>b", drop=drop).compile(saver)
        assert invoke(graph, {}, THREAD) == graph.get_state(THREAD).values == {"log": ["a", True, "b"]}
        assert len(list(graph.get_state_history(THREAD))) == 5


def first_call_holds(gate):
    """A sync node that streams a chunk, and the first time then waits at `gate`."""

    def node(state, writer):
        writer("begun")
        return {"log": ["again"]} if gate.passed else gate.hold("first")

    return node


def test_a_stream_that_is_left_in_mid_step_can_be_overtaken(invoke, saver):
    gate = Gate()
    graph = build("S>a", a=first_call_holds(gate)).compile(saver)
    unread = graph.stream({}, THREAD, stream_mode="custom")
    assert next(unread) == "begun" and gate.reached.wait(PATIENCE)
    assert invoke(graph, None, THREAD)["log"] == ["again"]
    gate.opened.set()
    with pytest.raises(ThreadTakenError):
        list(unread)
    assert graph.get_state(THREAD).values["log"] == ["again"]


def test_the_thread_is_free_right_after_breaking_out_of_an_async_stream(saver):
    async def talk(state, writer):
        writer("token")
        await asyncio.sleep(PATIENCE)

    async def scenario():
        graph = build("S>a", a=talk).compile(saver)
        async for _ in graph.astream({}, THREAD, stream_mode="custom"):
            break
        graph.update_state(THREAD, {"log": ["stopped"]}, as_node="a")
        return graph.get_state(THREAD).values["log"]

    assert asyncio.run(scenario()) == ["stopped"]


def test_a_second_answer_never_overtakes_the_stream_that_brought_the_first(saver):
    gate = Gate()
    hold = first_call_holds(gate)
    graph = build("S>a", a=lambda state, writer: interrupt("?") and hold(state, writer)).compile(saver)
    graph.invoke({}, THREAD)
    unread = graph.stream(Command(resume="yes"), THREAD, stream_mode="custom")
    next(unread)
    with pytest.raises(ThreadBusyError):
        graph.invoke(Command(resume="no"), THREAD)
    gate.opened.set()
    assert (list(unread), gate.passed) == ([], ["first"])


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("blocks", [False, True])
def test_a_cancel_scope_ends_the_async_nodes_and_frees_the_thread(saver, streamed, blocks):
    gate, tidied = Gate(), []

    async def scenario():
        async def cancels(state):
            if not tidied:
                try:
                    await asyncio.to_thread(gate.reached.wait, PATIENCE if blocks else 0)
                    scope.cancel()
                    await asyncio.sleep(PATIENCE)
                finally:
                    await asyncio.sleep(0)
                    tidied.append(True)

        graph = build("S>a S>b", a=cancels, b=first_call_holds(gate) if blocks else None).compile(saver)
        with anyio.CancelScope() as scope:
            if streamed:
                async for _ in graph.astream({}, THREAD, stream_mode="custom"):
                    pass
            else:
                await graph.ainvoke({}, THREAD)
        assert tidied
        return await graph.ainvoke(None, THREAD)

    try:
        assert asyncio.run(scenario())["log"] == ["again" if blocks else "b"]
    finally:
        gate.opened.set()


def test_a_failure_under_ainvoke_ends_the_backoff_of_a_sync_sibling():
    gate = Gate()

    def flaky(state):
        gate.reached.set()
        raise ConnectionError

    builder = build("S>b", b=lambda state: gate.reached.wait(PATIENCE) / 0)
    builder.add_node("a", flaky, retry_policy=RetryPolicy(initial_interval=PATIENCE, max_attempts=2))
    with pytest.raises(ZeroDivisionError):
        asyncio.run(builder.add_edge("__start__", "a").compile().ainvoke({}))
