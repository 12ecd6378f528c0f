"""Pausing, stepping, stopping and cancelling a live run."""

import asyncio
import gc
import itertools
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import anyio
import pytest

from tests.dataflow.running import (
    LOG,
    add_one,
    both_ways,
    branches,
    chain,
    doing,
    finish,
    independent,
    log_and_add,
    looping,
)
from tests.waiting import PATIENCE
from wireloop.kernel import loops


@contextmanager
def in_background(executor, mode):
    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(finish, executor, mode)
        finally:
            executor.stop()


@both_ways
def test_another_thread_pauses_restores_steps_and_resumes(mode):
    def pause_after_four(event):
        if event.kind == "step_end" and event.step == 4 and not asked.is_set():
            executor.pause()
            asked.set()

    asked = threading.Event()
    executor = looping(6, LOG, a=log_and_add).executor({"x": 0}, on_event=pause_after_four)
    box = executor.containers["graph_state"]
    assert executor.status == "idle"
    with in_background(executor, mode) as running:
        assert asked.wait(PATIENCE)
        assert executor.restore_step(2)
        assert executor.wait_until_paused(PATIENCE)
        assert (executor.status, executor.step_counter, box.read("log")) == ("paused", 2, [0, 1])
        executor.step()
        assert executor.wait_until_paused(PATIENCE)
        assert (executor.get_checkpoints(), box.read("log")) == ([1, 2, 3], [0, 1, 4])
        executor.resume()
        result = running.result(PATIENCE)
    # The restore gave two iterations back to the budget, and left the carried value alone.
    assert (result.steps, result["y"], executor.status) == (6, 8, "done")
    assert not executor.wait_until_paused()


@both_ways
@pytest.mark.parametrize("independent", [False, True])
def test_without_a_loop_a_step_is_one_firing(mode, independent):
    fired = []
    node = doing(lambda inputs, ctx: fired.append(inputs) or inputs, independent=independent)
    graph = chain(a=node)
    graph.node("in_x").out("value") >> graph.add(node).in_("value")
    executor = graph.executor({"x": 0})
    executor.pause()
    with in_background(executor, mode) as running:
        for expected in (0, 0, 1, 2):
            assert executor.wait_until_paused(PATIENCE)
            assert len(fired) == expected
            executor.step()
        assert running.result(PATIENCE)["y"] == 0


@both_ways
def test_a_stop_while_paused_runs_the_after_loop_stage(mode):
    graph = looping(9, a=add_one)
    after = graph.add(doing(add_one))
    graph.node("iter_out").out("final_x") >> after.in_("value")
    after.out("value") >> graph.graph_out("z").in_("value")
    executor = graph.executor({"x": 0})
    executor.step()
    executor.step()
    with in_background(executor, mode) as running:
        assert executor.wait_until_paused(PATIENCE)
        executor.stop()
        result = running.result(PATIENCE)
    assert (result.status, result.terminated, result.outputs) == ("stopped", False, {"y": 2, "z": 3})


@both_ways
@pytest.mark.parametrize("kind", [threading.Event, asyncio.Event])
def test_the_callers_events_pause_and_stop_the_run(mode, kind):
    def pause_at_two(inputs, ctx):
        if ctx.step == 2:
            going.clear()
        return add_one(inputs, ctx)

    going, stopping = kind(), kind()
    executor = looping(9, a=pause_at_two).executor({"x": 0}, pause_event=going, stop_event=stopping)
    with in_background(executor, mode) as running:
        assert executor.wait_until_paused(PATIENCE)
        assert executor.step_counter == 0
        executor.resume()
        assert executor.wait_until_paused(PATIENCE)
        stopping.set()
        result = running.result(PATIENCE)
    assert (result.status, result["y"], stopping.is_set()) == ("stopped", 2, True)


@both_ways
def test_a_stop_cuts_the_step_delay_short(mode):
    stepped = threading.Event()
    graph = looping(9, a=add_one)
    executor = graph.executor(
        {"x": 0}, step_delay_ms=10**7, on_event=lambda e: e.kind == "step_end" and stepped.set()
    )
    with in_background(executor, mode) as running:
        assert stepped.wait(PATIENCE)
        executor.stop()
        assert running.result(PATIENCE).steps == 1


def test_a_paused_run_leaves_the_event_loop_free():
    async def main():
        executor = looping(3, a=add_one).executor({"x": 0})
        executor.step()
        running = asyncio.create_task(executor.arun())
        assert await asyncio.to_thread(executor.wait_until_paused, PATIENCE)
        executor.resume()
        return await running

    assert asyncio.run(main())["y"] == 3


def test_async_nodes_that_never_wait_let_another_task_stop_the_run():
    async def quick(inputs, ctx):
        return inputs

    async def main():
        executor = looping(10**9, a=quick, b=quick).executor({"x": 0})
        running = asyncio.create_task(executor.arun())
        await asyncio.sleep(0)
        executor.stop()
        return await running

    assert asyncio.run(main()).status == "stopped"


def test_an_executor_runs_once():
    executor = chain(a=add_one).executor({"x": 0})
    executor.run()
    with pytest.raises(RuntimeError, match="runs once"):
        executor.run()
    assert executor.status == "done"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_cancelled_run_still_shuts_down_signals_and_runs_its_hooks(is_async, tmp_path):
    begun, ended = threading.Event(), []

    def busy(inputs, ctx):
        ctx.graph_state.write("v", 1)
        begun.set()
        return inputs

    async def hang(inputs, ctx):
        busy(inputs, ctx)
        await asyncio.Event().wait()

    node = doing(hang if is_async else busy, shutdown=lambda self: ended.append("shutdown"))
    graph = looping(10**9, {"v": {"lifetime": "run"}}, a=node)
    graph.hook("GraphComplete", f"tee {tmp_path / 'heard'}", timeout_ms=PATIENCE * 1000)
    executor = graph.executor({"x": 0})

    async def main():
        running = asyncio.create_task(executor.arun())
        assert await asyncio.to_thread(begun.wait, PATIENCE)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

    asyncio.run(main())
    assert (executor.status, ended, executor.containers["graph_state"].read("v")) == (
        "cancelled",
        ["shutdown"],
        None,
    )
    assert json.loads((tmp_path / "heard").read_text())["event"] == "GraphComplete"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_run_in_a_cancelled_anyio_scope_lets_its_caller_go_and_still_shuts_down(is_async):
    caller_left, ended, threads = threading.Event(), threading.Event(), []

    def block(inputs, ctx):
        threads.append(threading.get_ident())
        loop.call_soon_threadsafe(scope.cancel)
        assert caller_left.wait(PATIENCE)
        return inputs

    async def hang(inputs, ctx):
        scope.cancel()
        await asyncio.Event().wait()

    async def close_slowly(self):
        await asyncio.sleep(0)

    first = doing(add_one, shutdown=lambda self: threads.append(threading.get_ident()))
    graph = chain(a=first, b=doing(hang if is_async else block, shutdown=close_slowly))
    executor = graph.executor({"x": 0}, on_event=lambda event: event.kind == "graph_complete" and ended.set())

    async def main():
        nonlocal loop, scope
        loop = asyncio.get_running_loop()
        with anyio.CancelScope() as scope:
            await executor.arun()
        caller_left.set()
        assert scope.cancelled_caught
        assert await asyncio.to_thread(ended.wait, PATIENCE)

    loop = scope = None
    asyncio.run(main())
    assert (executor.status, len(threads), len(set(threads))) == ("cancelled", 1 if is_async else 2, 1)


async def _add_one_later(inputs, ctx):
    await asyncio.sleep(0)
    return add_one(inputs, ctx)


async def _listen_later(event):
    await asyncio.sleep(0)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning", "ignore::RuntimeWarning")
def test_ctrl_c_at_any_call_of_a_run_that_uses_threads_and_a_loop_ends_it():
    graph = branches([independent(add_one)], [independent(_add_one_later)], [doing(_add_one_later)])
    graph.run({"x": 0}, on_event=_listen_later)

    def press_at_call(frame, event, function):
        # Only CPython 3.14 lets a signal in after `__enter__`, and then it skips `__exit__` (gh-148874).
        can_strike = event == "c_return" and function.__name__ != "__enter__"
        if can_strike and "wireloop" in frame.f_globals["__name__"] and next(calls) == position:
            pressed.append(position)
            signal.raise_signal(signal.SIGINT)

    pressed, heard = [], []
    for position in range(150):
        calls = itertools.count()
        try:
            sys.setprofile(press_at_call)
            graph.run({"x": 0}, on_event=_listen_later)
        except KeyboardInterrupt:
            heard.append(position)
        finally:
            sys.setprofile(None)
    gc.collect()
    assert heard == pressed
    assert len(heard) > 100


INTERRUPTED = """
import asyncio, sys, threading, time
from tests.dataflow.running import chain, doing

def sleep(inputs, ctx):
    print("begun", flush=True)
    for _ in range(6000):  # In slices: a signal that comes just before a sleep waits for its end.
        time.sleep(0.01)

async def hang(inputs, ctx):
    print("begun", flush=True)
    await asyncio.Event().wait()

body, overlaps = sleep if sys.argv[1] == "sync" else hang, sys.argv[1] == "overlapped"
graph = chain(a=doing(body, independent=overlaps, shutdown=lambda self: print("shut")))
graph.node("in_x").out("value") >> graph.add(doing(body, independent=overlaps)).in_("value")
try:
    graph.run({"x": 0}, on_event=lambda event: event.status and print(event.status))
except KeyboardInterrupt:
    print("threads", threading.active_count())
"""


@pytest.mark.parametrize("kind", ["sync", "async", "overlapped"])
def test_ctrl_c_ends_the_run_cleanly_and_leaves_no_thread(kind, request):
    command = [sys.executable, "-c", INTERRUPTED, kind]
    with subprocess.Popen(command, cwd=request.config.rootpath, stdout=subprocess.PIPE, text=True) as child:
        try:
            for _ in range(2 if kind == "overlapped" else 1):
                assert child.stdout.readline() == "begun\n"
            child.send_signal(signal.SIGINT)
            assert child.stdout.read().splitlines() == ["shut", "cancelled", "threads 1"]
        finally:
            child.kill()


@pytest.mark.parametrize("hop", [1, 2])
def test_ctrl_c_between_two_thread_hops_still_shuts_the_nodes_down(hop, monkeypatch):
    shut, hops, visit = [], itertools.count(1), loops._Visit

    def pressed_before(*arguments):
        if next(hops) == hop:
            raise KeyboardInterrupt
        return visit(*arguments)

    first = doing(add_one, shutdown=lambda self: shut.append("a"))
    graph = chain(a=first, b=doing(_add_one_later), c=add_one, d=doing(_add_one_later))
    monkeypatch.setattr(loops, "_Visit", pressed_before)
    with pytest.raises(KeyboardInterrupt):
        graph.run({"x": 0})
    assert shut == ["a"]
