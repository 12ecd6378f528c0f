"""The mistakes that a super-step engine invites."""

import operator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest

from tests.graph.running.support import (
    AT_ONCE,
    THREAD,
    Flaky,
    Inner,
    Runs,
    State,
    asks,
    chain,
    fails,
    logs,
    questions,
    saved,
    side_by_side,
)
from wireloop.cache.memory import InMemoryCache
from wireloop.errors import GraphRecursionError, InvalidUpdateError
from wireloop.graph import END, START, StateGraph
from wireloop.types import CachePolicy, Command, Overwrite, RetryPolicy, Send, interrupt

NEW = {"log": []}


def test_writes_apply_by_name_then_by_send_index_and_next_lists_sends_first(way):
    builder = side_by_side(**{name: logs(name) for name in ("n9", "a", "n10")}, B=asks("B?"))
    builder.add_node("work", lambda item: {"log": [item]})
    builder.add_conditional_edges(START, lambda state: [Send("work", item) for item in range(12)])
    graph = way(saved(builder))
    graph.invoke(NEW, THREAD)
    assert [task.name for task in graph.get_state(THREAD).tasks] == ["work"] * 12 + ["n9", "a", "n10", "B"]
    assert graph.invoke(Command(resume="B"), THREAD)["log"] == ["B", "a", "n10", "n9", *range(12)]


def test_a_router_sees_its_own_tasks_writes_and_no_siblings(way):
    seen = []
    builder = side_by_side(a=logs("a"), b=logs("b"))
    builder.add_conditional_edges("b", lambda state: seen.append(state["log"]) or END)
    way(builder.compile()).invoke({"log": ["in"]})
    assert seen == [["in", "b"]]


@pytest.mark.parametrize("reducer", [operator.iadd, lambda log, write: operator.iadd(log, write)])
def test_previews_do_not_feed_a_reducer_that_works_in_place_twice(way, reducer):
    class InPlace(TypedDict):
        log: Annotated[list, reducer]

    builder = side_by_side(InPlace, a=logs("a"), b=logs("b"), c=asks("?"))
    graph = way(saved(builder.add_conditional_edges("a", lambda state: END)))
    assert graph.invoke(NEW, THREAD)["log"] == graph.get_state(THREAD).values["log"] == ["a", "b"]
    assert graph.invoke(Command(resume="c"), THREAD)["log"] == ["a", "b", "c"]


def test_a_task_whose_router_fails_runs_again_whole(way):
    runs = Runs()
    builder = chain(a=runs.counting("a", logs("a"))).add_node("b", logs("b"))
    graph = way(saved(builder.add_conditional_edges("a", fails(1, lambda state: "b"))))
    with pytest.raises(Flaky):
        graph.invoke(NEW, THREAD)
    assert (graph.invoke(None, THREAD), runs) == ({"log": ["a", "b"]}, {"a": 2})


def test_a_failed_attempt_leaves_no_write_route_or_send(way):
    results = iter([Command(update={"log": ["lost"]}, goto=["b", Send("b", 1)]), None])
    builder = StateGraph(State).add_node("a", lambda state: next(results), retry_policy=AT_ONCE)
    builder.add_node("b", logs("b")).add_edge(START, "a").add_conditional_edges(
        "a", fails(1, lambda state: END)
    )
    assert way(builder.compile()).invoke(NEW) == NEW


def test_a_sibling_that_wrote_nothing_counts_as_finished(way):
    runs = Runs()
    graph = way(saved(side_by_side(a=runs.counting("a", lambda state: None), b=asks("?"))))
    graph.invoke(NEW, THREAD)
    graph.invoke(Command(resume="b"), THREAD)
    assert runs == {"a": 1}


def test_a_finished_siblings_writes_edges_sends_and_arrivals_commit_once_on_resume(way):
    runs = Runs()
    sibling = runs.counting("a", lambda state: Command(update={"log": ["a"]}, goto=Send("sent", 1)))
    builder = side_by_side(a=sibling, b=asks("?"))
    for name in ("after", "joined", "sent"):
        builder.add_node(name, logs(name))
    graph = way(saved(builder.add_edge("a", "after").add_edge(["a", "b"], "joined")))
    assert graph.invoke(NEW, THREAD)["log"] == ["a"]
    assert graph.invoke(Command(resume="b"), THREAD)["log"] == ["a", "b", "after", "joined", "sent"]
    assert runs == {"a": 1}


def test_an_answer_is_used_once(way):
    graph = way(saved(chain(a=lambda state: {"log": [interrupt("first"), interrupt("second")]})))
    graph.invoke(NEW, THREAD)
    assert questions(graph.invoke(Command(resume=1), THREAD)) == ["second"]
    assert questions(graph.invoke(None, THREAD)) == ["second"]


def test_a_falsy_answer_stays_with_its_task_through_a_retry_and_a_failure(way):
    stumble = fails(4)

    def node(state):
        answer = interrupt("?")
        stumble(state)
        return {"log": [answer]}

    graph = way(saved(StateGraph(State).add_node("a", node, retry_policy=AT_ONCE).add_edge(START, "a")))
    graph.invoke(NEW, THREAD)
    with pytest.raises(Flaky):
        graph.invoke(Command(resume=0), THREAD)
    assert graph.invoke(None, THREAD) == {"log": [0]}


def test_an_interrupt_is_neither_retried_nor_handled(way):
    runs, builder = Runs(), StateGraph(State)
    builder.set_node_defaults(retry_policy=RetryPolicy(retry_on=Exception), error_handler=logs("handled"))
    builder.add_node("a", runs.counting("a", asks("?"))).add_edge(START, "a")
    assert (questions(way(builder.compile()).invoke(NEW)), runs) == (["?"], {"a": 1})


def test_an_update_as_the_interrupted_task_commits_its_finished_siblings(way):
    graph = way(saved(side_by_side(a=logs("a"), b=asks("?"), c=logs("c"))))
    graph.invoke(NEW, THREAD)
    graph.update_state(THREAD, {"log": ["edit"]}, as_node="b")
    assert graph.get_state(THREAD)[:2] == ({"log": ["a", "edit", "c"]}, ())


def test_an_update_after_a_fan_out_acts_as_the_sender(way):
    builder = chain(split=logs("split")).add_node("work", logs("work"))
    graph = way(saved(builder.add_conditional_edges("split", lambda state: [Send("work", 1)] * 2)))
    graph.invoke(NEW, THREAD)
    graph.update_state(THREAD, {"value": 1})
    assert graph.get_state(THREAD).next == ("work", "work")


def test_goto_adds_to_edges_and_end_stops_nothing(way):
    builder = chain(a=lambda state: Command(goto=["c", END]), b=logs("b")).add_node("c", logs("c"))
    assert way(builder.compile()).invoke(NEW) == {"log": ["b", "c"]}


@pytest.mark.parametrize(
    "result", [Command(goto="nowhere"), Send("nowhere", 1), Send(END, 1), Command(goto=START)]
)
def test_an_unknown_destination_fails_the_task(way, result):
    with pytest.raises(InvalidUpdateError, match="node 'a'"):
        way(chain(a=lambda state: result).compile()).invoke(NEW)


def test_a_deferred_node_is_released_beside_pending_sends(way):
    builder = chain(a=lambda state: Send("work", 1)).add_node("work", logs("work"))
    builder.add_node("late", logs("late"), defer=True).add_edge("a", "late")
    assert way(builder.compile()).invoke(NEW) == {"log": ["late", "work"]}


def test_arrivals_and_deferred_triggers_outlive_a_pause(way):
    builder = (
        chain(a=logs("a"), b=asks("?")).add_node("joined", logs("joined")).add_edge(["a", "b"], "joined")
    )
    graph = way(saved(builder.add_node("late", logs("late"), defer=True).add_edge("a", "late")))
    graph.invoke(NEW, THREAD)
    assert graph.invoke(Command(resume="b"), THREAD) == {"log": ["a", "b", "joined", "late"]}


def test_a_barrier_is_emptied_before_the_arrivals_of_the_step_that_it_fires(way):
    def again(state):
        return Command(update={"log": ["a"]}, goto="a" if len(state["log"]) < 2 else ())

    builder = side_by_side(a=again, b=logs("b")).add_node("joined", logs("joined"))
    builder.add_conditional_edges("joined", lambda state: "b" if state["log"].count("joined") < 2 else END)
    graph = way(builder.add_edge(["a", "b"], "joined").compile())
    assert graph.invoke(NEW) == {"log": ["a", "b", "a", "joined", "b", "joined"]}


def test_a_breakpoint_in_a_loop_stops_once_on_each_visit(way):
    builder = chain(a=logs("a")).add_conditional_edges(
        "a", lambda state: "a" if len(state["log"]) < 3 else END
    )
    graph = way(saved(builder, interrupt_before=["a"]))
    lengths = [len(graph.invoke(given, THREAD)["log"]) for given in (NEW, None, None, None)]
    assert lengths == [0, 1, 2, 3]


def test_a_run_of_n_steps_needs_a_limit_of_n_plus_one(way):
    graph = way(chain(a=logs("a"), b=logs("b")).compile())
    assert graph.invoke(NEW, {"recursion_limit": 3}) == {"log": ["a", "b"]}
    with pytest.raises(GraphRecursionError, match="limit of 2"):
        graph.invoke(NEW, {"recursion_limit": 2})


def test_a_command_as_input_applies_once_and_its_sends_come_after_those_pending(way):
    builder = chain(a=lambda state: Send("work", "pending")).add_node("work", lambda item: {"log": [item]})
    graph = way(saved(builder, interrupt_before=["work"]))
    assert graph.invoke(Command(update={"log": ["once"]}), THREAD) == {"log": ["once"]}
    assert graph.invoke(Command(goto=Send("work", "added")), THREAD) == {"log": ["once", "pending", "added"]}


def test_a_cache_hit_routes_afresh_and_shares_no_value(way):
    runs, routes = Runs(), iter(["b", END])
    builder = StateGraph(State).add_node("b", logs("b")).add_edge(START, "a")
    builder.add_node("a", runs.counting("a", lambda state: {"value": [1]}), cache_policy=CachePolicy())
    graph = way(builder.add_conditional_edges("a", lambda state: next(routes)).compile(cache=InMemoryCache()))
    graph.invoke(NEW)["value"].append("changed")
    assert (graph.invoke(NEW), runs) == ({"log": [], "value": [1]}, {"a": 1})


def test_overwrite_is_unwrapped_on_a_plain_key_and_on_an_absent_one(way):
    class Unseeded(TypedDict):
        log: Annotated[list | None, operator.add]
        value: int

    graph = way(chain(Unseeded, a=lambda state: {"log": Overwrite([1]), "value": Overwrite(2)}).compile())
    assert graph.invoke({}) == {"log": [1], "value": 2}


def test_a_write_conflict_leaves_the_step_open_and_readable(way):
    graph = way(saved(side_by_side(a=lambda state: {"value": 1}, b=lambda state: {"value": 2})))
    with pytest.raises(InvalidUpdateError, match="At key 'value'"):
        graph.invoke({"value": 0}, THREAD)
    assert graph.get_state(THREAD)[:2] == ({"log": [], "value": 0}, ("a", "b"))


def test_a_subgraph_that_shares_an_appending_key_returns_the_parents_items_again(way):
    with pytest.warns(UserWarning, match="twice"):
        graph = way(chain(child=chain(a=logs("a")).compile()).compile())
    assert graph.invoke({"log": ["in"]}) == {"log": ["in", "in", "a"]}


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_checkpoint_keeps_no_reference_to_a_live_value(way, durability):
    graph = way(saved(chain(a=lambda state: {"value": {"deep": [1]}})))
    graph.invoke(NEW, THREAD, durability=durability)["value"]["deep"].append(2)
    assert graph.get_state(THREAD).values["value"] == {"deep": [1]}


def test_a_cached_node_that_was_answered_asks_the_next_thread_too(way):
    builder = StateGraph(State).add_node("a", asks("?"), cache_policy=CachePolicy()).add_edge(START, "a")
    graph = way(saved(builder, cache=InMemoryCache()))
    graph.invoke(NEW, THREAD)
    graph.invoke(Command(resume="yes"), THREAD)
    assert questions(graph.invoke(NEW, {"thread_id": "other"})) == ["?"]


@pytest.mark.parametrize("config", [{}, {"max_concurrency": 1}])
def test_a_fan_out_inside_a_fan_out_does_not_deadlock_on_one_worker(way, config):
    with ThreadPoolExecutor(1) as pool:
        child = side_by_side(Inner, x=logs("x", "steps"), y=logs("y", "steps")).compile(executor=pool)

        def node(state):
            return {"log": child.invoke({})["steps"]}

        graph = way(side_by_side(a=node, b=node).compile(executor=pool))
        assert graph.invoke(NEW, config) == {"log": ["x", "y", "x", "y"]}
