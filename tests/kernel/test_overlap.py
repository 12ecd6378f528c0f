import asyncio
import signal
import threading
import time

import pytest

from tests.kernel.support import both_drivers, fire, play
from tests.waiting import PATIENCE
from wireloop import workers
from wireloop.kernel.invoker import Invoker
from wireloop.kernel.overlap import Overlap
from wireloop.kernel.run import Run


def overlap(mode, invokers, limit=None):
    run = Run()
    on_loop = any(invoker.function is None for invoker in invokers)
    fan_out = Overlap(run, lambda invoker: fire(run, invoker), limit)
    play(mode, fan_out.run_all(invokers, on_loop=on_loop), run)


def sync_nodes(count, function):
    return [Invoker(str(index), function) for index in range(count)]


@both_drivers
def test_siblings_that_wait_on_each_other_all_finish(mode):
    barrier, arrived = threading.Barrier(100, timeout=PATIENCE), []
    overlap(mode, sync_nodes(100, lambda task: arrived.append(barrier.wait())))
    assert sorted(arrived) == list(range(100))


@both_drivers
def test_async_siblings_wait_on_each_other_and_on_a_sync_one(mode):
    barrier, flag, done = asyncio.Barrier(3), threading.Event(), []

    async def meet(task):
        await barrier.wait()
        flag.set()

    blocking = Invoker("blocking", lambda task: done.append(flag.wait(PATIENCE)))
    overlap(mode, [blocking, *(Invoker(name, afunction=meet) for name in "abc")])
    assert done == [True]


@both_drivers
@pytest.mark.parametrize("limit", [1, 3])
def test_the_limit_is_reached_and_never_passed(mode, limit):
    barrier, running, peaks = threading.Barrier(limit, timeout=PATIENCE), [], []

    def node(task):
        running.append(task)
        peaks.append(len(running))
        barrier.wait()
        time.sleep(0.005)
        running.remove(task)

    overlap(mode, sync_nodes(9, node), limit)
    assert (len(peaks), max(peaks)) == (9, limit)


@both_drivers
@pytest.mark.parametrize(("limit", "expected"), [(None, ["0", "1", "2"]), (1, ["0"])])
def test_a_failure_stops_only_those_that_the_limit_held_back(mode, limit, expected):
    ran = []

    def node(task):
        ran.append(task.name)
        raise ValueError(task.name)

    with pytest.raises(ValueError, match="0"):
        overlap(mode, sync_nodes(3, node), limit)
    assert sorted(ran) == expected


def test_the_earliest_items_error_wins_however_late_it_comes():
    second_failed = threading.Event()

    def first(task):
        second_failed.wait(PATIENCE)
        time.sleep(0.01)
        raise KeyError

    def second(task):
        second_failed.set()
        raise ValueError

    with pytest.raises(KeyError):
        overlap("sync", [Invoker("first", first), Invoker("second", second)])


def test_a_failure_cancels_async_siblings_and_waits_for_them():
    ended = []

    async def fails(task):
        raise ValueError

    async def waits(task):
        try:
            await asyncio.sleep(PATIENCE)
        except asyncio.CancelledError:
            await asyncio.sleep(0)
            ended.append(task.name)
            raise

    nodes = [Invoker("a", afunction=waits), Invoker("b", afunction=fails), Invoker("c", afunction=waits)]
    with pytest.raises(ValueError):
        overlap("async", nodes)
    assert sorted(ended) == ["a", "c"]


def test_siblings_keep_off_a_thread_that_runs_an_event_loop():
    threads = set()

    async def notebook():
        overlap("sync", sync_nodes(3, lambda task: threads.add(threading.get_ident())))

    asyncio.run(notebook())
    assert threads and threading.get_ident() not in threads


@both_drivers
@pytest.mark.parametrize("on_loop", [False, True])
def test_items_started_from_other_items_are_all_joined(mode, on_loop):
    run, done = Run(), []

    async def work(depth):
        done.append(depth)
        for _ in range(2 if depth < 7 else 0):
            fan_out.start(depth + 1, on_loop=on_loop)

    async def steps():
        fan_out.start(0, on_loop=on_loop)
        await fan_out.join()

    fan_out = Overlap(run, work, 3)
    play(mode, steps(), run)
    assert len(done) == 2**8 - 1


@both_drivers
def test_sync_tasks_beside_async_ones_keep_to_the_cap_on_threads(mode, monkeypatch):
    monkeypatch.setattr("wireloop.kernel.overlap.MAX_THREADS", 3)
    begun, at_once, gate = [], [], threading.Event()

    def block(task):
        begun.append(task)
        assert gate.wait(PATIENCE)

    async def count(task):
        while len(begun) < 3:
            await asyncio.sleep(0.001)
        await asyncio.sleep(0.05)  # Time for any others to begin.
        at_once.append(len(begun))
        gate.set()

    overlap(mode, [Invoker("count", None, count), *sync_nodes(12, block)])
    assert (at_once, len(begun)) == ([3], 12)


def test_ctrl_c_as_a_lane_is_added_leaves_none_counted_that_never_began(monkeypatch):
    borrow, done = workers.borrow, threading.Event()

    def pressed():
        signal.raise_signal(signal.SIGINT)
        return borrow()

    monkeypatch.setattr(workers, "borrow", pressed)
    with pytest.raises(KeyboardInterrupt):
        Overlap(Run(), lambda item: done.set()).start("item")
    assert done.wait(PATIENCE)
