"""Reading and editing threads, replaying and forking."""

import os
import threading
from typing import Annotated, Any, TypedDict

import pytest

from tests.graph.running.support import (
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
from wireloop.channels import UntrackedValue
from wireloop.checkpoint.errors import StorageError
from wireloop.checkpoint.sqlite import SqliteSaver
from wireloop.errors import EmptyInputError, GraphDrained, InvalidUpdateError, NodeError
from wireloop.graph import END, START, StateGraph
from wireloop.types import Command, Send, StateUpdate

NEW = {"log": []}


def before(graph, name):
    return next(snapshot for snapshot in graph.get_state_history(THREAD) if snapshot.next == (name,))


def test_history_keeps_the_callers_scalars_and_can_be_narrowed(way, saver):
    graph = way(chain(a=logs("a"), b=logs("b")).compile(saver))
    graph.invoke(NEW, {"configurable": {"thread_id": "t", "user": "kim", "client": object()}})
    history = [*graph.get_state_history(THREAD)]
    assert history[0].metadata == {"source": "loop", "step": 2, "parents": {}, "user": "kim"}
    assert [*graph.get_state_history(THREAD, before=history[0].config, limit=2)] == history[1:3]
    assert [*graph.get_state_history(THREAD, filter={"source": "input"})] == history[3:]
    assert [*graph.get_state_history(history[1].config)] == history[1:2]


def test_a_replay_forks_asks_again_and_leaves_the_old_branch(way, saver):
    graph = way(chain(a=logs("a"), b=asks("?")).compile(saver))
    graph.invoke(NEW, THREAD)
    graph.invoke(Command(resume="old"), THREAD)
    old_end, origin = graph.get_state(THREAD), before(graph, "b")
    assert questions(graph.invoke(None, origin.config)) == ["?"]
    fork = graph.get_state(THREAD)
    assert (fork.metadata["source"], fork.parent_config) == ("fork", origin.config)
    assert graph.invoke(Command(resume="new"), THREAD) == {"log": ["a", "new"]}
    assert graph.get_state(old_end.config).values == {"log": ["a", "old"]}


@pytest.mark.parametrize("given", [{"log": ["in"]}, Command(update={"log": ["in"]})])
def test_a_replay_of_the_input_checkpoint_applies_the_input_once(way, given):
    graph = way(saved(chain(a=logs("a"))))
    graph.invoke(given, THREAD)
    assert graph.invoke(None, before(graph, START).config) == {"log": ["in", "a"]}


def test_input_survives_a_failure_of_the_entry_router(way):
    builder = StateGraph(State).add_node("a", logs("a"))
    graph = way(saved(builder.add_conditional_edges(START, fails(1, lambda state: "a"))))
    with pytest.raises(Flaky):
        graph.invoke({"log": ["in"]}, THREAD)
    assert graph.invoke(None, THREAD) == {"log": ["in", "a"]}


def test_a_commands_update_is_kept_with_the_open_checkpoint(way, saver):
    graph = way(chain(a=asks("?")).compile(saver))
    graph.invoke(NEW, THREAD)
    graph.invoke(Command(update={"log": ["edit"]}), THREAD)
    assert (graph.get_state(THREAD).values, len([*graph.get_state_history(THREAD)])) == ({"log": ["edit"]}, 2)
    assert graph.invoke(Command(resume="a"), THREAD) == {"log": ["edit", "a"]}


def test_an_edit_of_a_finished_siblings_write_wins(way):
    graph = way(saved(side_by_side(a=lambda state: {"value": "sibling"}, b=asks("?"))))
    graph.invoke(NEW, THREAD)
    graph.update_state(THREAD, {"value": "edit"}, as_node="b")
    assert graph.get_state(THREAD).values["value"] == "edit"


def test_an_update_stands_in_for_the_send_task_that_it_names(way):
    builder = StateGraph(State).add_node(
        "work", lambda item: asks("?")(item) if item == 1 else {"log": [item]}
    )
    graph = way(
        saved(builder.add_conditional_edges(START, lambda state: [Send("work", n) for n in range(3)]))
    )
    graph.invoke(NEW, THREAD)
    graph.update_state(THREAD, {"log": ["edit"]}, "work", graph.get_state(THREAD).tasks[1].id)
    assert graph.get_state(THREAD)[:2] == ({"log": [0, "edit", 2]}, ())


def test_an_update_as_end_commits_what_has_finished_and_drops_the_rest(way):
    builder = side_by_side(a=logs("a"), b=asks("?")).add_node("sent", logs("sent"))
    graph = way(saved(builder.add_conditional_edges(START, lambda state: Send("sent", 1))))
    graph.invoke(NEW, THREAD)
    graph.update_state(THREAD, None, END)
    assert graph.get_state(THREAD)[:2] == ({"log": ["a", "sent"]}, ())


def test_an_update_rescues_a_thread_that_waits_on_a_node_that_has_gone(way):
    old = saved(chain(a=logs("a"), gone=asks("?")))
    old.invoke(NEW, THREAD)
    graph = way(chain(a=logs("a"), b=logs("b")).compile(old.checkpointer))
    assert graph.get_state(THREAD).next == ("gone",)
    with pytest.warns(UserWarning, match="'gone'"):
        graph.update_state(THREAD, None, "a")
    assert graph.invoke(None, THREAD) == {"log": ["a", "b"]}


def test_a_copy_is_a_sibling_of_its_original(way, saver):
    graph = way(chain(a=logs("a"), b=logs("b")).compile(saver))
    graph.invoke(NEW, THREAD)
    original = before(graph, "b")
    copy = graph.get_state(graph.update_state(original.config, None, "__copy__"))
    assert (copy.values, copy.next, copy.parent_config) == (original.values, ("b",), original.parent_config)


def test_bulk_updates_rebuild_the_history_of_a_run(way):
    graph = way(saved(chain(a=logs("a"))))
    graph.invoke({"log": ["in"]}, THREAD)
    steps = [({"log": ["in"]}, "__input__"), ({"log": ["in"]}, START), ({"log": ["a"]}, "a")]
    graph.bulk_update_state({"thread_id": "made"}, [[StateUpdate(*step)] for step in steps])
    made, ran = (graph.get_state_history({"thread_id": name}) for name in ("made", "t"))
    assert [snapshot[:2] for snapshot in made] == [snapshot[:2] for snapshot in ran]


def test_an_ambiguous_or_unknown_node_is_refused_and_writes_nothing(way):
    graph = way(saved(side_by_side(left=logs("l"), right=logs("r"))))
    graph.invoke(NEW, THREAD)
    head = graph.get_state(THREAD)
    for as_node, message in [(None, "Ambiguous"), ("lefy", "Did you mean 'left'")]:
        with pytest.raises(InvalidUpdateError, match=message):
            graph.update_state(THREAD, NEW, as_node)
    assert graph.get_state(THREAD) == head


def test_a_handler_that_failed_runs_again_without_its_node(way, saver):
    runs, told = Runs(), []
    stumble = fails(1, logs("handled"))

    def handler(state, error: NodeError):
        told.append((error.node, type(error.error), str(error.error)))
        return stumble(state)

    builder = StateGraph(State).add_edge(START, "a")
    builder.add_node("a", runs.counting("a", fails(9, error=ValueError)), error_handler=handler)
    graph = way(builder.compile(saver))
    with pytest.raises(Flaky):
        graph.invoke(NEW, THREAD)
    assert (graph.invoke(None, THREAD), runs) == ({"log": ["handled"]}, {"a": 1})
    assert told == [("a", ValueError, "not yet")] * 2


def test_a_handled_sibling_stays_handled_through_a_pause(way):
    runs = Runs()
    builder = side_by_side(b=asks("?")).add_node("skipped", logs("skipped")).add_edge(START, "a")
    builder.add_node("a", fails(9), error_handler=runs.counting("handler", logs("handled")))
    graph = way(saved(builder.add_edge("a", "skipped")))
    graph.invoke(NEW, THREAD)
    assert (graph.invoke(Command(resume="b"), THREAD), runs) == ({"log": ["handled", "b"]}, {"handler": 1})


def test_an_untracked_key_holds_anything_and_is_never_stored(way):
    class WithClient(TypedDict):
        client: Annotated[Any, UntrackedValue]
        value: bool

    builder = chain(WithClient, a=lambda state: Send("b", state))
    graph = way(saved(builder.add_node("b", lambda state: {"value": "client" in state})))
    assert graph.invoke({"client": threading.Lock()}, THREAD)["value"] is True
    assert graph.get_state(THREAD).values == {"value": True}


def test_an_unknown_thread_reads_as_empty_and_cannot_be_continued(way):
    graph = way(saved(chain(a=logs("a"))))
    assert graph.get_state(THREAD)[:4] == ({}, (), THREAD, None)
    with pytest.raises(EmptyInputError, match="'t'"):
        graph.invoke(None, THREAD)


def test_a_missing_saver_or_thread_id_is_named(way):
    with pytest.raises(ValueError, match="No checkpointer"):
        way(chain(a=logs("a")).compile()).get_state(THREAD)
    with pytest.raises(ValueError, match="thread_id"):
        way(saved(chain(a=logs("a")))).invoke(NEW)


def test_history_keeps_the_error_of_a_task_that_later_finished(way):
    graph = way(saved(chain(a=fails(1, logs("a")))))
    with pytest.raises(Flaky):
        graph.invoke({}, THREAD)
    graph.invoke(None, THREAD)
    [task] = list(graph.get_state_history(THREAD))[1].tasks
    assert (task.error, task.result) == ("Flaky('not yet')", {"log": ["a"]})


@pytest.mark.parametrize("after", [["a"], "*"])
def test_a_breakpoint_after_a_node_holds_when_its_handler_stood_in(way, after):
    builder = chain().add_node("a", fails(1), error_handler=lambda state: Command(goto="c"))
    graph = way(saved(builder.add_node("c", logs("c")).set_entry_point("a"), interrupt_after=after))
    graph.invoke({}, THREAD)
    assert graph.get_state(THREAD).next == ("c",)


def test_a_step_past_the_largest_stored_size_is_refused_and_the_thread_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr("wireloop.checkpoint.sql._LARGEST_RECORD", 5_000)
    sizes = [10_000, 10]
    with SqliteSaver.from_conn_string(str(tmp_path / "runs.db")) as saver:
        graph = chain(a=logs("a"), b=lambda state: {"value": os.urandom(sizes.pop(0))}).compile(saver)
        with pytest.raises(StorageError, match=r"A step of thread 't' takes [\d,]+ bytes.* most is 5,000"):
            graph.invoke({"log": []}, THREAD)
        assert graph.get_state(THREAD).next == ("b",)
        output = graph.invoke(None, THREAD)
    assert (output["log"], len(output["value"])) == (["a"], 10)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("saves", [False, True])
def test_a_node_can_drain_a_run_that_was_given_no_control(way, saves, nested):
    def drain(state, runtime):
        assert not runtime.control.drain_requested
        runtime.control.request_drain("enough")
        assert runtime.drain_reason == "enough"

    runs = Runs()
    builder = chain(a=chain(Inner, x=drain).compile() if nested else drain, b=runs.counting("b", logs("b")))
    graph = way(saved(builder) if saves else builder.compile())
    with pytest.raises(GraphDrained, match="enough"):
        graph.invoke({"log": []}, THREAD)
    assert not runs
    if saves:
        assert graph.invoke(None, THREAD) == {"log": ["b"]}
