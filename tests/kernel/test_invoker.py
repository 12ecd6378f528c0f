import asyncio
import ctypes
import pickle
import threading
import time
from dataclasses import dataclass

import httpx
import pytest

from tests.kernel.support import both_drivers, fire, play
from tests.waiting import PATIENCE
from wireloop.cache.memory import InMemoryCache
from wireloop.errors import GraphInterrupt, NodeTimeoutError, RunCancelled
from wireloop.kernel.interrupts import interrupt
from wireloop.kernel.invoker import Invoker
from wireloop.kernel.policies import CachePolicy, RetryPolicy, TimeoutPolicy, default_retry_on
from wireloop.kernel.run import NOT_RECORDED, Run
from wireloop.kernel.task import Task

QUICK = RetryPolicy(initial_interval=0.001, jitter=False)


class Flaky(Exception):
    pass


def succeeds_on(attempt):
    def node(task):
        if task.attempt < attempt:
            raise Flaky(f"attempt {task.attempt}")
        return {"attempt": task.attempt}

    return node


def watched():
    run, events = Run(), []
    run.listen(events.append)
    return run, events


@both_drivers
def test_retries_are_events_within_one_firing(mode):
    run, events = watched()
    assert play(mode, fire(run, Invoker("n", succeeds_on(3), retry=QUICK)), run) == {"attempt": 3}
    assert [(event.kind, event.attempt, event.data) for event in events] == [
        ("node_start", 1, None),
        ("node_retry", 1, 0.001),
        ("node_retry", 2, 0.002),
        ("node_finish", 3, None),
    ]


@both_drivers
def test_the_last_error_comes_out_unwrapped(mode):
    run, events = watched()
    with pytest.raises(Flaky, match="attempt 3"):
        play(mode, fire(run, Invoker("n", succeeds_on(4), retry=QUICK)), run)
    assert (events[-1].kind, events[-1].error) == ("node_error", "attempt 3")


def test_a_servers_retry_after_lengthens_the_wait():
    def busy(task):
        if task.attempt == 1:
            error = Flaky()
            error.retry_after = 0.02
            raise error

    run, events = watched()
    play("sync", fire(run, Invoker("n", busy, retry=QUICK)), run)
    assert events[1].data == 0.02


def test_cancelling_ends_a_backoff_wait():
    run = Run()
    run.listen(lambda event: threading.Timer(0.01, run.cancel).start(), ["node_retry"])
    with pytest.raises(RunCancelled):
        play("sync", fire(run, Invoker("n", succeeds_on(2), retry=RetryPolicy(initial_interval=100))), run)


def test_delays_grow_to_their_cap_and_jitter_adds_under_a_second():
    assert [RetryPolicy(jitter=False, max_interval=3).delay(n) for n in (1, 2, 3, 4, 9999)] == [
        0.5,
        1,
        2,
        3,
        3,
    ]
    delays = {RetryPolicy().delay(1) for _ in range(20)}
    assert len(delays) > 1 and all(0.5 <= delay < 1.5 for delay in delays)


def http_error(status):
    return httpx.HTTPStatusError("", request=None, response=httpx.Response(status))


def test_the_default_rule_retries_outages_but_not_bugs():
    assert all(map(default_retry_on, [ConnectionResetError(), Flaky(), http_error(503)]))
    assert not any(map(default_retry_on, [ValueError(), KeyError(), TimeoutError(), http_error(404)]))


@both_drivers
def test_a_timeout_drops_a_result_that_comes_late(mode):
    async def stubborn(task):
        try:
            await asyncio.sleep(PATIENCE)
        except asyncio.CancelledError:
            task.write("custom", "late")
        return "late"

    run, events = watched()
    with pytest.raises(NodeTimeoutError) as caught:
        play(mode, fire(run, Invoker("n", afunction=stubborn, timeout=0.01)), run)
    assert [event.kind for event in events] == ["node_start", "node_error"]
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.node, copy.kind, copy.timeout, str(copy)) == ("n", "run", 0.01, str(caught.value))


@pytest.mark.parametrize(("refresh_on", "kind"), [("auto", "run"), ("heartbeat", "idle")])
def test_output_restarts_the_idle_clock_unless_only_heartbeats_count(refresh_on, kind):
    async def chatty(task):
        while True:
            task.write("custom", "alive")
            await asyncio.sleep(0)

    run = Run()
    policy = TimeoutPolicy(run_timeout=0.6, idle_timeout=0.3, refresh_on=refresh_on)
    with pytest.raises(NodeTimeoutError) as caught:
        play("async", fire(run, Invoker("n", afunction=chatty, timeout=policy)), run)
    assert caught.value.kind == kind


@both_drivers
def test_a_timeout_counts_the_time_before_the_node_first_waits(mode):
    async def slow_to_begin(task):
        time.sleep(0.03)
        for _ in range(10):
            await asyncio.sleep(0)

    with pytest.raises(NodeTimeoutError):
        play(mode, fire(run := Run(), Invoker("n", afunction=slow_to_begin, timeout=0.02)), run)


def test_the_default_cache_key_tells_equal_values_of_other_types_apart():
    values = [1, True, 1.0, "1", b"1", bytearray(b"1"), [1], (1,), None, 0.0, -0.0]
    inputs = [*({"a": value} for value in values), {1: 1}, {True: 1}, [("a", 1)]]
    assert len(set(map(CachePolicy().key_func, inputs))) == len(inputs)


def test_a_sync_node_cannot_have_a_timeout():
    with pytest.raises(ValueError, match="only supported for async nodes"):
        Invoker("n", print, timeout=1)


def test_the_cache_keeps_callables_and_input_types_apart_and_hands_out_copies():
    run, calls = Run(), []
    run.cache = InMemoryCache()

    def make(tag):
        return Invoker("n", lambda task: calls.append(tag) or [tag, task.input], cache=CachePolicy())

    first, second = make("first"), make("second")
    play("sync", fire(run, first, {"a": 1, "b": 2}), run).append("spoilt")
    assert play("sync", fire(run, first, {"b": 2, "a": 1}), run) == ["first", {"a": 1, "b": 2}]
    assert play("sync", fire(run, second, {"a": 1, "b": 2}), run)[0] == "second"
    assert play("sync", fire(run, first, {"a": True, "b": 2}), run)[1]["a"] is True
    assert calls == ["first", "second", "first"]


@dataclass
class Found:
    items: list


class Client:
    def __deepcopy__(self, memo):
        return self


def test_a_cached_object_keeps_its_class_though_the_name_is_given_to_another(monkeypatch):
    cache, key, stored = InMemoryCache(), (("owner", "node"), "key"), Found([1])
    cache.set({key: (stored, None)})
    monkeypatch.setitem(globals(), "Found", Client)
    copy = cache.get([key])[key]
    assert copy == stored and copy.items is not stored.items


def test_a_cached_object_decides_how_it_is_copied():
    cache, key, client = InMemoryCache(), (("owner", "node"), "key"), Client()
    cache.set({key: (Found([client]), None)})
    assert cache.get([key])[key].items[0] is client


@pytest.mark.parametrize("value", [threading.Lock(), ctypes.pointer(ctypes.c_int())], ids=["lock", "pointer"])
def test_a_result_that_cannot_be_copied_is_refused_by_its_nodes_name(value):
    with pytest.raises(TypeError, match="The result of 'node' cannot be cached"):
        InMemoryCache().set({(("owner", "node"), "key"): ([value], None)})


class Notebook:
    blocking = True

    def __init__(self):
        self.results, self.errors, self.threads = {}, [], set()

    def replay(self, task):
        return self.results.get(task.input, NOT_RECORDED)

    def record(self, task, result, error):
        self.threads.add(threading.get_ident())
        if error is None:
            self.results[task.input] = result
        else:
            self.errors.append(error)


def test_a_recorded_result_is_replayed_even_if_empty_and_storage_stays_off_the_loop():
    notebook, calls = Notebook(), []

    async def node(task):
        calls.append(task.input)

    for _ in range(2):
        run = Run()
        run.use_recorder(notebook)
        assert play("async", fire(run, Invoker("n", afunction=node), "key"), run) is None
    assert calls == ["key"]
    assert threading.get_ident() not in notebook.threads


def with_answers(mode, invoker, answers):
    task = Task(run := Run(), invoker, None, 0)
    task.answers = answers
    return play(mode, invoker.invoke(task), run)


def test_questions_in_sequence_are_answered_by_position_whatever_they_ask():
    async def ask(payload):
        return interrupt(payload)

    async def node(task):
        return [interrupt("changed"), await asyncio.create_task(ask("changed too"))]

    assert with_answers("async", Invoker("n", afunction=node), [("a", 0), ("b", "")]) == [0, ""]


def test_racing_questions_never_get_each_others_answers():
    async def ask(payload):
        return interrupt(payload)

    async def node(task):
        return await asyncio.gather(ask("b"), ask("a"))

    invoker = Invoker("n", afunction=node)
    with pytest.raises(GraphInterrupt) as caught:
        with_answers("async", invoker, [("a", "for a")])
    assert caught.value.interrupts[0].value == "b"
    assert with_answers("async", invoker, [("a", "for a"), ("b", "for b")]) == ["for b", "for a"]


def test_a_nested_run_makes_no_event_that_the_outer_one_has_switched_off():
    outer, inner = Run(), Run()
    outer.listen(print, {"node_start", "viewer_data"})
    outer.wanted = {"node_start"}
    inner.nest_in(Task(outer, Invoker("n", print), None, 0))
    assert inner.wanted == {"node_start"}


@both_drivers
def test_an_async_listener_is_awaited_before_the_node_runs_and_its_errors_change_nothing(mode, caplog):
    order = []

    async def listener(event):
        await asyncio.sleep(0.005)
        order.append(event.kind)
        raise ValueError

    run = Run()
    run.listen(listener)
    play(mode, fire(run, Invoker("n", lambda task: order.append("body"))), run)
    assert order == ["node_start", "body", "node_finish"]
    assert caplog.text.count("on_event callback failed") == 2
