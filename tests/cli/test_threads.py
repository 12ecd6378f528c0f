from pathlib import Path

import pytest

from tests.cli.test_running import DOORKEY

PROGRAM = """
    import operator, pathlib
    from typing import Annotated, TypedDict
    from wireloop import Graph
    from wireloop.graph import START, StateGraph
    from wireloop.types import interrupt

    class State(TypedDict):
        topic: str
        notes: Annotated[list, operator.add]

    def draft(state):
        return {"notes": [f"draft on {state['topic']}"]}

    async def approve(state):
        if pathlib.Path("broken").exists():
            raise KeyError("no approver")
        return {"notes": [interrupt("Publish?")]}

    def build(second="approve"):
        return StateGraph(State).add_sequence([draft, (second, approve)]).add_edge(START, "draft")

    graph = build().compile()
    renamed = build("approval").compile()

    class Topic(TypedDict):
        topic: str

    nested, nested_renamed = (
        StateGraph(Topic).add_node("inner", inner).add_edge(START, "inner").compile()
        for inner in (graph, renamed)
    )

    def in_dataflow(inner):
        flow = Graph()
        node = flow.add(inner, id="inner")
        flow.graph_in("topic").out("value") >> node.in_("topic")
        return flow

    flow, flow_renamed = map(in_dataflow, (graph, renamed))
    deep, deep_renamed = (
        StateGraph(Topic).add_node("flow", inner).add_edge(START, "flow").compile()
        for inner in (flow, flow_renamed)
    )
"""
DB = ["--db", "runs.db"]
THREAD = [*DB, "--thread", "first"]


@pytest.fixture
def program(write):
    return write("publishing.py", PROGRAM)


@pytest.fixture
def waiting(wireloop, program):
    return wireloop("run", f"{program}:graph", "--input", "topic=bees", *THREAD, "--json", status=3)


def test_an_interrupted_run_is_listed_shown_and_answered(wireloop, program, waiting):
    [question] = waiting["interrupts"]
    assert (waiting["status"], waiting["trace"], question["value"]) == ("interrupted", ["draft"], "Publish?")
    assert [(t["thread_id"], t["status"]) for t in wireloop("threads", *DB, "--json")] == [
        ("first", "interrupted")
    ]
    shown = wireloop("show", "first", *DB).stdout
    assert f"{question['id']} re-enters approve" in shown and "draft on bees" in shown
    assert wireloop("show", "first", *DB, "--step", "0", "--json")["state"] == {"topic": "bees", "notes": []}
    done = wireloop("resume", f"{program}:build", *THREAD, "--answer", "false", "--json")
    assert (done["outputs"]["notes"], done["trace"]) == (["draft on bees", False], ["approve"])


def test_the_timeline_keeps_errors_and_answers_and_spells_values_plainly(wireloop, program):
    Path("broken").touch()
    wireloop("run", f"{program}:graph", "--input", "topic=bees", *THREAD, status=1)
    Path("broken").unlink()
    wireloop("resume", f"{program}:graph", *THREAD, status=3)
    wireloop("resume", f"{program}:graph", *THREAD, "--answer", "yes")
    shown = wireloop("show", "first", *DB).stdout
    assert """after KeyError('no approver'); asks "Publish?", told "yes"; notes=["yes"]""" in shown
    assert "open" not in wireloop("show", "first", *DB, "--step", "1").stdout


@pytest.mark.parametrize(("name", "path"), [("nested", "inner"), ("flow", "inner"), ("deep", "flow|inner")])
def test_a_thread_that_waits_on_a_renamed_node_of_a_subgraph_is_found(wireloop, program, name, path):
    wireloop("run", f"{program}:{name}", "--input", "topic=bees", *THREAD, status=3)
    wireloop("check", f"{program}:{name}", *DB)
    assert f"'{path}|approve'" in wireloop("check", f"{program}:{name}_renamed", *DB, status=2).stderr


def test_going_back_asks_again(wireloop, program, waiting):
    wireloop("resume", f"{program}:graph", *THREAD, "--answer", "yes")
    again = wireloop("resume", f"{program}:graph", *THREAD, "--from-step", "0", "--json", status=3)
    assert (again["outputs"]["notes"], again["trace"]) == (["draft on bees"], ["draft"])


def test_a_failed_run_says_how_to_go_on_and_does(wireloop, program):
    Path("broken").touch()
    errors = wireloop("run", f"{program}:graph", "--input", "topic=bees", *THREAD, status=1).stderr
    assert "no approver" in errors and "no approver" in wireloop("show", "first", *DB).stdout
    Path("broken").unlink()
    assert "Publish?" in wireloop(*errors.partition("To go on: wireloop ")[2].split(), status=3).stderr


def test_a_thread_that_waits_on_a_renamed_node_is_found_and_refused(wireloop, program, waiting):
    wireloop("check", f"{program}:graph", *DB)
    errors = wireloop("check", f"{program}:renamed", *DB, status=2).stderr
    assert "'first'" in errors and "'approve'" in errors
    assert "'approve'" in wireloop("resume", f"{program}:renamed", *THREAD, "--answer", "1", status=2).stderr


def test_pruning_keeps_what_a_resume_needs(wireloop, program, waiting):
    pruned = wireloop("prune", *DB, "--older-than", "0s", "--keep-last", "1", "--json")
    assert pruned["threads"] == 0 and pruned["checkpoints"] > 0
    assert '"draft on bees", 1' in wireloop("resume", f"{program}:graph", *THREAD, "--answer", "1").stdout
    assert wireloop("prune", *DB, "--older-than", "0s", "--json")["threads"] == 1


def test_a_dataflow_thread_goes_back_and_ends_the_same(wireloop):
    first = wireloop("run", *DOORKEY, "--input", "seed=1", *THREAD, "--json")
    assert "done" in wireloop("show", "first", *DB, "--step", "3").stdout
    assert wireloop("resume", *DOORKEY, *THREAD, "--from-step", "3", "--json")["outputs"] == first["outputs"]


def test_a_mistyped_thread_file_or_name_creates_nothing(wireloop, program, waiting):
    assert "Did you mean 'first'?" in wireloop("show", "frist", *DB, status=2).stderr
    assert "Did you mean 'graph'?" in wireloop("run", f"{program}:grpah", status=2).stderr
    wireloop("threads", "--db", "rnus.db", status=2)
    assert not Path("rnus.db").exists()
