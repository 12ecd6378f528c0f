"""Independent nodes run side by side. Barriers, not clocks, show that they do."""

import asyncio
import logging
import threading
import time

import pytest

from tests.dataflow.running import (
    add_one,
    both_ways,
    branches,
    doing,
    finish,
    in_a_row,
    independent,
    looping,
)
from tests.waiting import PATIENCE
from wireloop import (
    FireList,
    FireSpec,
    Graph,
    Node,
    Port,
    RetryPolicy,
    RunError,
    StopExecution,
    register_node,
)
from wireloop.dataflow import lookahead
from wireloop.kernel import monitor


def waiting_for(event, **more):
    def wait(inputs, ctx):
        assert event.wait(PATIENCE), "it did not run alongside"
        return inputs

    return doing(wait, **more)


def setting(event, **more):
    return independent(lambda inputs, ctx: event.set() or inputs, **more)


@both_ways
def test_siblings_run_at_once_and_gather_in_edge_order(mode):
    barrier = threading.Barrier(5, timeout=PATIENCE)

    def sibling(number):
        return independent(lambda inputs, ctx: {"value": number, "place": barrier.wait()})

    assert finish(branches(*([sibling(n)] for n in range(5))), mode, {"x": 0})["y"] == [0, 1, 2, 3, 4]


@both_ways
@pytest.mark.parametrize("limit", [None, 3])
def test_quick_independent_nodes_share_a_thread_until_the_queue_is_held_up(mode, limit, monkeypatch):
    monkeypatch.setattr(monitor, "watch", lambda _: None)  # No firing is slow, however busy the machine.
    quick = independent(lambda inputs, ctx: {"value": threading.get_ident()})
    assert (
        len(set(finish(branches(*([quick] for _ in range(5))), mode, {"x": 0}, max_concurrency=limit)["y"]))
        == 1
    )


def test_a_fan_out_that_calls_its_own_graph_is_refused_before_it_has_spread(caplog):
    caplog.set_level(logging.ERROR, "wireloop")
    calls = []

    def again(inputs, ctx):
        calls.append(None)
        assert len(calls) < 20_000, "it has spread"
        return graph.run({"x": 0}).outputs

    graph = branches(*([independent(again)] for _ in range(12)))
    with pytest.raises(RunError, match="nested more than 50 deep") as raised:
        graph.run({"x": 0}, max_concurrency=1)
    assert len(calls) < 20_000
    assert len(str(raised.value)) < 20_000


def test_nested_runs_share_one_bound_on_their_threads(monkeypatch):
    monkeypatch.setattr(lookahead, "MAX_THREADS", 3)
    running, most = [], []

    def count(inputs, ctx):
        running.append(None)
        time.sleep(0.01)
        most.append(len(running))
        running.pop()
        return inputs

    inner = branches(*[[independent(count)]] * 8)
    outer = branches(*[[independent(lambda inputs, ctx: {"value": inner.run({"x": 1})["y"]})]] * 8)
    assert outer.run({"x": 0})["y"] == [1] * 64
    assert max(most) <= 8 + 2 + 2 * 7  # Each run's own thread, and two runs that begin just below the bound.


def test_nodes_that_wait_for_each_other_meet_in_nested_runs_that_pass_the_bound(monkeypatch):
    monkeypatch.setattr(lookahead, "MAX_THREADS", 3)

    def run_meeting(inputs, ctx):
        barrier = threading.Barrier(3, timeout=PATIENCE)

        def meet(inputs, ctx):
            time.sleep(0.02)
            return {"value": barrier.wait()}

        return {"value": sorted(branches(*[[independent(meet)]] * 3).run({"x": 0})["y"])}

    assert branches(*[[independent(run_meeting)]] * 6).run({"x": 0})["y"] == [0, 1, 2] * 6


@both_ways
@pytest.mark.parametrize("slow_is_independent", [False, True])
def test_a_chain_runs_on_while_an_earlier_node_is_still_going(mode, slow_is_independent):
    reached = threading.Event()
    slow = waiting_for(reached, independent=slow_is_independent)
    finish(branches([slow], [independent(add_one), independent(add_one), setting(reached)]), mode, {"x": 0})


@both_ways
def test_a_slow_first_node_does_not_hold_up_those_behind_an_input_or_a_null_source(mode):
    barrier, graph = threading.Barrier(3, timeout=PATIENCE), Graph()
    meet = independent(lambda inputs, ctx: {"value": inputs, "place": barrier.wait()})
    graph.add(doing(lambda inputs, ctx: {"value": barrier.wait()}, inputs=(), independent=True))
    for name, source in (("given", graph.graph_in("x")), ("none", graph.add("nullSource"))):
        in_a_row(graph, source.out("value"), {name: meet}) >> graph.graph_out(name).in_("value")
    assert finish(graph, mode, {"x": 3}).outputs == {"given": {"value": 3}, "none": {"value": None}}


@both_ways
def test_a_chain_runs_on_through_a_list_port(mode):
    reached = threading.Event()
    graph = branches([waiting_for(reached, independent=True)], [independent(add_one)], [independent(add_one)])
    gather = graph.add(setting(reached, inputs=[Port("value", "LIST[ANY]")]))
    for source in ("n1_0", "n2_0"):
        graph.node(source).out("value") >> gather.in_("value")
    finish(graph, mode, {"x": 0})


@both_ways
def test_every_iteration_of_a_loop_overlaps(mode):
    barrier = threading.Barrier(2, timeout=PATIENCE)
    meet = independent(lambda inputs, ctx: {"value": ctx.step, "place": barrier.wait()})
    graph = looping(50, a=lambda inputs, ctx: {"value": 0})
    branches([meet], [independent(add_one), meet], graph=graph, source=graph.node("a").out("value"))
    assert finish(graph, mode, {"x": 0}).steps == 50


@both_ways
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("limit", [1, 2, 3])
def test_max_concurrency_bounds_them_and_is_reached(mode, is_async, limit):
    barrier, running, most = threading.Barrier(limit, timeout=PATIENCE), [], []

    def count(inputs, ctx):
        running.append(None)
        barrier.wait()
        time.sleep(0.002)  # Time for one too many to begin.
        most.append(len(running))
        barrier.wait()
        running.pop()
        return inputs

    async def count_async(inputs, ctx):
        return await asyncio.to_thread(count, inputs, ctx)

    graph = branches(*[[independent(count_async if is_async else count)]] * 6)
    finish(graph, mode, {"x": 0}, max_concurrency=limit)
    assert most == [limit] * 6


@pytest.mark.parametrize("reason", ["grant", "hook", "global hook"])
def test_a_grant_or_a_hook_makes_a_node_ordinary(reason):
    threads = []
    graph = branches(*[[independent(lambda inputs, ctx: threads.append(threading.current_thread()))]] * 3)
    hook = {"event": "PostNodeExecute", "command": "true", "match_node_id": "n2_0", "timeout_ms": 20_000}
    if reason == "grant":
        graph.grant(graph.node("n2_0"), graph.container("box"))
    elif reason == "hook":
        graph.hook(**hook)
    graph.run({"x": 0}, global_hooks=[hook] if reason == "global hook" else ())
    assert threads[2] is threading.current_thread()


@both_ways
def test_failures_are_recorded_in_the_serial_order(mode):
    failed = threading.Event()

    def fail_late(inputs, ctx):
        assert failed.wait(PATIENCE)
        raise ValueError("first")

    def fail_at_once(inputs, ctx):
        failed.set()
        raise ValueError("second")

    with pytest.raises(RunError, match=r"n0_0@step0: first; n1_0@step0: second"):
        finish(branches([independent(fail_late)], [independent(fail_at_once)]), mode, {"x": 0})


@both_ways
def test_an_abort_cancels_what_runs_ahead_and_shows_none_of_it(mode):
    begun, cancelled, events = threading.Event(), threading.Event(), []

    def stop(inputs, ctx):
        assert begun.wait(PATIENCE)
        raise StopExecution

    async def hang(inputs, ctx):
        try:
            begun.set()
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    result = finish(branches([doing(stop)], [independent(hang)]), mode, {"x": 0}, on_event=events.append)
    assert (result.status, cancelled.is_set()) == ("done", True)
    assert "n1_0" not in {event.node_id for event in events if event.kind != "warning"}


@register_node
class WhichThread(Node):
    node_type = "test__which_thread"

    def forward(self, inputs, ctx):
        return {"value": threading.get_ident()}


@both_ways
def test_the_children_of_an_early_node_wait_for_its_turn_and_the_runs_thread(mode):
    spawned = threading.Event()

    def spawn(inputs, ctx):
        spawned.set()
        return FireList([FireSpec("test__which_thread")], aggregator={"kind": "passthrough_last"})

    def ordinary(inputs, ctx):
        assert spawned.wait(PATIENCE)
        return {"value": threading.get_ident()}

    first, second = finish(branches([doing(ordinary)], [independent(spawn)]), mode, {"x": 0})["y"]
    assert first == second


@both_ways
def test_an_aborted_run_does_not_retry_a_node_that_ran_ahead(mode):
    failed, attempts = threading.Event(), []

    def stop(inputs, ctx):
        assert failed.wait(PATIENCE)
        raise StopExecution

    def flaky(inputs, ctx):
        attempts.append(failed.set())
        raise ConnectionError

    retried = independent(flaky, retry_policy=RetryPolicy(initial_interval=PATIENCE, max_attempts=2))
    assert finish(branches([doing(stop)], [retried]), mode, {"x": 0}).terminated
    assert len(attempts) == 1


@both_ways
def test_a_wide_fan_out_that_waits_and_then_calls_its_own_graph_is_refused_for_its_depth(mode, monkeypatch):
    monkeypatch.setattr("wireloop.dataflow.recursion.HEAD_START_SECONDS", PATIENCE)
    calls = []

    def again(inputs, ctx):
        calls.append(None)
        time.sleep(0.003)
        return graph.run({"x": 0}).outputs

    async def again_async(inputs, ctx):
        calls.append(None)
        await asyncio.sleep(0)
        return (await graph.arun({"x": 0})).outputs

    graph = branches(*[[independent(again if mode == "run" else again_async)]] * 300)
    with pytest.raises(RunError, match="nested more than 50 deep") as raised:
        finish(graph, mode, {"x": 0})
    assert len(calls) < 4000
    assert not raised.value.result.warnings
