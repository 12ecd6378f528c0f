"""The faults that only a topology's channels and routing can have."""

import operator
import os
import threading

import pytest

from tests.graph.faults.support import in_turn
from tests.graph.topology.support import document, load
from wireloop.checkpoint import open_saver
from wireloop.checkpoint.errors import UnstorableValueError
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.errors import BadInputError, InvalidUpdateError, NodeInterrupt
from wireloop.types import Command, Send, interrupt

SUMMED = {"items": {"reducer": "add", "initial": []}}


@pytest.mark.parametrize("siblings", ["", "S>b"])
@pytest.mark.parametrize(
    ("bad", "kind", "named"),
    [
        ({"items": "text"}, TypeError, "reducer of 'items', on a write from 'a'"),
        ({"itmes": []}, InvalidUpdateError, "'a' wrote to 'itmes'"),
        (Command(goto="nowhere"), InvalidUpdateError, "'a' returned a goto to 'nowhere'"),
        (Send("nowhere", {}), InvalidUpdateError, "'a' returned a Send to 'nowhere'"),
        (Send("a", {"items": "text"}), TypeError, "reducer of 'items'"),
        (Send("a", {"log": threading.Lock()}), UnstorableValueError, "lock"),
    ],
)
def test_a_rejected_result_is_named_and_its_node_runs_again(call, saver, siblings, bad, kind, named):
    nodes = {"a": in_turn(bad, {"log": "mended"}), "b": lambda state: {"items": ["b"]}}
    graph = load(
        document(f"S>a {siblings}", SUMMED), nodes, reducers={"add": operator.add}, checkpointer=saver
    )
    with pytest.raises(kind, match=named):
        call(graph, "run", thread_id="t")
    assert call(graph, "resume", "t").values == {"log": ["mended"], "items": ["b"] if siblings else []}


def test_a_node_that_raises_stop_iteration_is_named(call):
    graph = load(document("S>a"), {"a": lambda state: next(iter(()))})
    with pytest.raises(RuntimeError, match="StopIteration") as raised:
        call(graph, "run")
    assert raised.value.__notes__ == ["Raised by node 'a' in step 1."]


def test_a_send_task_whose_write_is_rejected_runs_again_without_its_sender(call):
    described = document("S>a")
    described["nodes"]["b"] = {"type": "function"}
    nodes = {"a": in_turn(Send("b", None)), "b": in_turn({"lgo": 1}, {"log": "mended"})}
    graph = load(described, nodes, checkpointer=InMemorySaver())
    with pytest.raises(InvalidUpdateError, match="lgo"):
        call(graph, "run", thread_id="t")
    assert call(graph, "resume", "t").values == {"log": ["mended"]}


def test_a_condition_that_failed_routes_when_resumed_and_the_writes_apply_once(call):
    described = document("S>a", conditional_edges=[{"from": "a", "condition": "c", "routes": {"on": "b"}}])
    described["nodes"]["b"] = {"type": "function"}
    nodes = {"a": in_turn({"log": "a"}), "b": in_turn({"log": "b"})}
    graph = load(described, nodes, conditions={"c": in_turn(OSError(), "on")}, checkpointer=InMemorySaver())
    with pytest.raises(OSError):
        call(graph, "run", thread_id="t")
    assert call(graph, "resume", "t").values == {"log": ["a", "b"]}


def test_a_misspelt_input_warns_with_the_nearest_channel(call):
    graph = load(document("S>a"), {"a": lambda state: None})
    with pytest.warns(UserWarning, match="'logs'.*Did you mean 'log'"):
        assert call(graph, "run", {"logs": 1}).values == {"log": []}


def test_questions_in_a_subgraph_and_beside_it_are_answered_by_id_in_any_order(call, saver):
    def raising(state, resume_value=None):
        if resume_value is None:
            raise NodeInterrupt("c")
        return {"log": resume_value}

    described = document("S>inner S>c")
    described["nodes"]["inner"] = {"type": "subgraph", "definition": document("S>a S>b")}
    nodes = {name: lambda state, name=name: {"log": interrupt(name)} for name in "ab"}
    graph = load(described, {**nodes, "c": raising}, checkpointer=saver)
    result = call(graph, "run", thread_id="t")
    for name, left in [("b", "abc"), ("c", "ac"), ("a", "a")]:
        ids = {question.value: question.id for question in result.interrupts}
        assert "".join(ids) == left
        result = call(graph, "resume", "t", {ids[name]: name.upper()})
    assert result.values == {"log": ["A", "B", "C"]}


@pytest.mark.parametrize("by_id", [False, True])
def test_an_answer_can_be_sent_again_after_its_node_failed(call, by_id):
    failing = in_turn(OSError(), None)
    nodes = {"a": lambda state: {"log": [interrupt("pay?"), failing(state)]}}
    graph = load(document("S>a"), nodes, checkpointer=InMemorySaver())
    (question,) = call(graph, "run", thread_id="t").interrupts
    answer = {question.id: "yes"} if by_id else "yes"
    with pytest.raises(OSError):
        call(graph, "resume", "t", answer)
    assert call(graph, "resume", "t", answer).values == {"log": ["yes", None]}


def test_a_half_filled_barrier_whose_node_was_renamed_is_refused(call):
    def joining(name):
        described = document(f"S>a S>b a>{name} b>ask ask>{name}")
        described["nodes"][name]["barrier"] = {"wait_for": ["a", "ask"]}
        nodes = dict.fromkeys(["a", "b", name], lambda state: None)
        return load(described, {**nodes, "ask": lambda state: interrupt("?")}, checkpointer=saver)

    saver = InMemorySaver()
    call(joining("join"), "run", thread_id="t")
    with pytest.raises(BadInputError, match="'join'"):
        call(joining("meet"), "resume", "t", {})
    assert call(joining("join"), "resume", "t", {}).trace == ["ask", "join"]


def test_an_answer_sent_again_after_a_sibling_failed_goes_to_the_same_question(call):
    nodes = {
        "a": lambda state: {"log": [interrupt("one"), interrupt("two")]},
        "b": in_turn(NodeInterrupt("b"), OSError(), None),
    }
    graph = load(document("S>a S>b"), nodes, checkpointer=InMemorySaver())
    call(graph, "run", thread_id="t")
    with pytest.raises(OSError):
        call(graph, "resume", "t", 1)
    assert [question.value for question in call(graph, "resume", "t", 1).interrupts] == ["two"]
    assert call(graph, "resume", "t", 2).values == {"log": [1, 2]}


@pytest.mark.parametrize("reducer", ["append", "add"])
def test_storage_grows_with_what_was_written(tmp_path, reducer):
    nodes = {"a": lambda state: {"items": [os.urandom(500).hex()]}}
    described = document("S>a a>a", {"items": {"reducer": reducer, "initial": []}})
    with open_saver(tmp_path / "runs.db", create=True) as saver:
        graph = load(described, nodes, reducers={"add": operator.add}, checkpointer=saver)
        items = graph.run(thread_id="t", max_steps=400).values["items"]
        assert saver.load("t", "", saver.find_step("t", 123)).values["items"] == items[:123]
    assert (tmp_path / "runs.db").stat().st_size < 1_200_000
