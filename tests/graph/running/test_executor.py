"""`NodeExecutor`, driven with no graph."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.graph.running.support import AT_ONCE, Flaky, Runs, State, asks, chain, fails, logs
from tests.waiting import PATIENCE
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.errors import GraphInterrupt, InvalidUpdateError
from wireloop.graph import NodeExecutor
from wireloop.types import Command, Send


def test_execute_node_with_retry_asks_the_lookup_and_leaves_the_state(way):
    asked = []
    nodes = {"a": fails(2, logs("a"))}
    executor = way(NodeExecutor(nodes, State, retry_policy_for=lambda name: asked.append(name) or AT_ONCE))
    state = {"log": ["before"]}
    assert executor.execute_node_with_retry("a", state).writes == [("log", ["a"])]
    assert (state, asked) == ({"log": ["before"]}, ["a"])


def test_a_node_whose_attempts_are_spent_raises_its_own_error(way):
    executor = way(NodeExecutor({"a": fails(3)}, State, retry_policy_for=lambda name: AT_ONCE))
    with pytest.raises(Flaky) as raised:
        executor.execute_node_with_retry("a", {}, step=7)
    assert raised.value.__notes__ == ["Raised by node 'a' in step 7."]


def test_run_one_applies_its_writes_and_reports_its_routes(way):
    command = Command(update={"log": ["a"], "value": 1}, goto=["b", Send("b", 2)])
    executor = way(NodeExecutor({"a": lambda state: command, "b": logs("b")}, State))
    state, trace = {"log": ["before"]}, []
    result = executor.run_one("a", state, trace=trace)
    assert (result.goto, result.sends) == (("b",), (Send("b", 2),))
    assert (state, trace) == ({"log": ["before", "a"], "value": 1}, ["a"])


def test_run_parallel_keeps_ready_order_whichever_node_ends_first(way):
    second_is_done = threading.Event()

    def first(state):
        assert second_is_done.wait(PATIENCE)
        return {"log": [("z", state["log"])]}

    def second(state):
        second_is_done.set()
        return {"log": [("a", state["log"])]}

    state, trace = {}, []
    results = way(NodeExecutor({"a": second, "z": first}, State)).run_parallel(["z", "a"], state, trace=trace)
    assert [result.node for result in results] == trace == ["z", "a"]
    assert state == {"log": [("z", []), ("a", [])]}


def test_run_sends_routes_each_task_in_send_order(way):
    def work(item):
        return Command(update={"log": [item]}, goto="odd" if item % 2 else "even")

    executor = way(NodeExecutor({"work": work, "odd": logs(1), "even": logs(0)}, State))
    state = {}
    results = executor.run_sends([Send("work", item) for item in range(12)], state)
    assert [result.goto for result in results] == [("even",), ("odd",)] * 6
    assert state == {"log": [*range(12)]}


@pytest.mark.parametrize(
    ("other", "error"),
    [(fails(99), Flaky), (asks("?"), GraphInterrupt), (lambda state: {"value": 2}, InvalidUpdateError)],
)
def test_a_step_that_cannot_commit_leaves_state_and_trace(way, other, error):
    executor = way(NodeExecutor({"a": lambda state: {"log": ["a"], "value": 1}, "b": other}, State))
    state, trace = {"log": []}, []
    with pytest.raises(error):
        executor.run_parallel(["a", "b"], state, trace=trace)
    assert (state, trace) == ({"log": []}, [])


def test_results_recorded_in_a_journal_are_replayed_and_not_run_again(way):
    runs, saver = Runs(), InMemorySaver()
    executor = way(NodeExecutor({"a": runs.counting("a", logs("a")), "b": fails(1, logs("b"))}, State))
    claim = saver.claim("t")
    journal = claim.writer()
    journal.commit({}, step=0)
    with pytest.raises(Flaky):
        executor.run_parallel(["a", "b"], {}, journal=journal)
    claim.close("failed")

    state = {}
    results = executor.run_parallel(["a", "b"], state, replay=saver.load("t").tasks)
    assert [result.replayed for result in results] == [True, False]
    assert (state, runs) == ({"log": ["a", "b"]}, {"a": 1})


def test_events_go_to_the_sink_of_that_call_only(way):
    executor, events = way(NodeExecutor({"a": logs("a")}, State)), []
    executor.run_one("a", {}, step=3, on_event=events.append)
    executor.run_one("a", {})
    assert [(event.kind, event.step) for event in events] == [("node_start", 3), ("node_finish", 3)]


def test_a_fan_out_runs_on_the_given_pool(way):
    with ThreadPoolExecutor(2, thread_name_prefix="given") as pool:
        executor = way(
            NodeExecutor({"a": lambda item: {"log": [threading.current_thread().name]}}, State, pool=pool)
        )
        executor.run_sends([Send("a", 1), Send("a", 2)], state := {})
    assert [name.startswith("given") for name in state["log"]] == [True, True]


def test_an_unknown_node_is_named(way):
    with pytest.raises(KeyError, match=r"'wrok'.*'work'"):
        way(NodeExecutor({"work": logs(1)}, State)).run_one("wrok", {})


def test_a_compiled_graph_runs_on_an_executor_that_can_be_driven_alone(way):
    executor = chain(a=logs("a"), b=logs("b")).compile().executor
    assert way(executor).run_one("a", {}).goto == ("b",)
