"""A nested graph that is resumed partway goes on with its caller's very objects."""

import operator
import pickle
import random
import subprocess
import sys
import threading
from collections import ChainMap, Counter, deque
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, TypedDict
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.checkpoint.threads import stored_bytes
from tests.dataflow.running import both_ways, chain, doing, finish, looping
from tests.dataflow.test_sharing import EDITS, WRAPPERS, with_a_waiter
from tests.fuzzing import seeded
from tests.graph.topology.support import document, load
from wireloop import Port, RunError, interrupt
from wireloop.checkpoint import codec
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.errors import JournalError
from wireloop.func import task
from wireloop.graph import START, StateGraph
from wireloop.testing import crash_test, run_to_end
from wireloop.types import Command, Send

CONFIG = {"configurable": {"thread_id": "t"}}


class State(TypedDict, total=False):
    x: Any
    y: Any
    seen: Any


@pytest.fixture
def thread():
    return {"checkpointer": InMemorySaver(), "thread_id": "t"}


def editing(change):
    """A node that changes its input and passes it on."""

    def edit(inputs, ctx):
        change(inputs["value"])
        return inputs

    return edit


def appending(item):
    return editing(lambda it: it.append(item))


def asking(inputs, ctx):
    inputs["value"].append("asked")
    inputs["value"].append(interrupt("?"))
    return inputs


def calling(inner):
    return lambda inputs, ctx: {"value": inner.run({"x": inputs["value"]})["y"]}


def logging(levels=1):
    """Appends `LOGGED` to its input, and returns that very list."""
    graph = chain(before=appending("before"), ask=asking, after=appending("after"))
    for _ in range(levels - 1):
        graph = chain(call=calling(graph), wait=lambda inputs, ctx: inputs)
    return graph


LOGGED = ["before", "asked", "yes", "after"]


def holding(inner, make=list):
    """Gives `inner` an object, and shows it afterwards from a value that has waited on another wire."""
    return with_a_waiter(lambda: {"value": (it := make()), "outer": [it]}, calling(inner), repr)


def state_graph(*nodes, schema=State, **options):
    builder = StateGraph(schema).add_sequence([(f"s{number}", node) for number, node in enumerate(nodes)])
    return builder.add_edge(START, "s0").compile(**options)


def show(state):
    return {"seen": [*state["x"]]}


def survives(graph, x=0):
    """The outputs, which no crash changes."""
    report = crash_test(graph, {"x": x}, answer=lambda question: "yes")
    assert report, report
    return report.outputs


@pytest.mark.parametrize("levels", [1, 2, 3])
def test_the_caller_sees_the_changes_made_before_a_pause_and_after_it(levels):
    assert survives(holding(logging(levels)))["z"] == repr([LOGGED])


@both_ways
def test_the_caller_sees_the_changes_made_before_a_failure_and_after_it(mode, thread):
    divisors = iter([0, 1])
    flaky = editing(lambda it: (it.append("tried"), 1 / next(divisors)))
    graph = holding(chain(a=appending("a"), flaky=flaky, b=appending("b")))
    with pytest.raises(RunError):
        finish(graph, mode, {"x": 0}, **thread)
    assert finish(graph, mode, **thread)["z"] == repr([["a", "tried", "b"]])


def test_the_objects_are_found_again_in_a_new_process(tmp_path):
    program = (
        "import sys; from wireloop.checkpoint.sqlite import SqliteSaver\n"
        "from tests.dataflow.test_given import holding, logging\n"
        "with SqliteSaver(sys.argv[1]) as saver:\n"
        "    print(holding(logging(2)).run({}, checkpointer=saver, thread_id='t').outputs.get('z'))"
    )
    for arguments, expected in [("{'x': 0}", None), ("resume='yes'", [LOGGED])]:
        command = [sys.executable, "-c", program.replace("{}", arguments), tmp_path / "runs.db"]
        shown = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
        assert shown.strip() == repr(expected)


MORE_EDITS = {
    **EDITS,
    "deque": (lambda: deque([1, 2], 2), lambda it: it.append(3)),
    "Counter": (lambda: Counter("ab"), lambda it: it.update("a")),
    "namespace": (lambda: SimpleNamespace(a=1, b=2), lambda it: vars(it).popitem()),
    "ChainMap": (ChainMap, lambda it: it.update(a=1)),
}


@pytest.mark.parametrize(
    ("wrapper", "edit"), [*((w, "list") for w in WRAPPERS), *(("dict", e) for e in MORE_EDITS)]
)
def test_a_change_is_made_again_in_an_object_of_any_kind(wrapper, edit):
    (wrap, unwrap), (new, change) = WRAPPERS[wrapper], MORE_EDITS[edit]
    step = editing(lambda outer: change(unwrap(outer)))
    inner = chain(one=step, two=step)
    graph = with_a_waiter(lambda: {"outer": (it := new()), "value": wrap(it)}, calling(inner), repr)
    assert survives(graph)["z"] == graph.run({"x": 0})["z"] != repr(new())


def test_an_object_that_has_been_taken_out_of_the_input_is_still_the_callers():
    inner = chain(take=lambda inputs, ctx: {"value": inputs["value"].pop(0)}, ask=asking, b=appending("b"))

    def make():
        rows = [["first"], ["second"]]
        return {"value": rows, "outer": [rows, *rows]}

    shown = survives(with_a_waiter(make, calling(inner), repr))["z"]
    assert shown == repr([[["second"]], ["first", "asked", "yes", "b"], ["second"]])


def test_what_the_graph_returns_is_the_object_that_the_caller_holds():
    inner = chain(pick=lambda inputs, ctx: {"value": inputs["value"][20]})

    def call(inputs, ctx):
        row = calling(inner)(inputs, ctx)["value"]
        row.append(interrupt("?"))
        return {"value": [at for at, it in enumerate(inputs["value"]) if it]}

    assert survives(chain(call=call), [[] for _ in range(30)]) == {"y": [20]}


@pytest.mark.parametrize("levels", [1, 2])
@pytest.mark.parametrize("has_sibling", [False, True])
def test_a_state_graph_keeps_the_changes(levels, has_sibling):
    builder = StateGraph(State).add_sequence([("inner", logging(levels)), show]).add_edge(START, "inner")
    if has_sibling:
        builder.add_node("sibling", lambda state: {"seen": interrupt("?")}).add_edge(START, "sibling")
    assert survives(builder.compile(), []) == {"x": LOGGED, "y": LOGGED, "seen": LOGGED}


def test_a_topology_keeps_the_changes():
    inner = logging()
    nodes = {"call": lambda state: {"y": len(inner.run({"x": state["x"]})["y"])}, "show": show}
    graph = load(document("S>call call>show", {"x": {}, "y": {}, "seen": {}}), nodes)
    assert survives(graph, [])["seen"] == LOGGED


def test_a_state_graph_keeps_the_changes_to_a_key_with_a_reducer():
    class Growing(State):
        x: Annotated[list, operator.add]

    inner = logging()
    graph = state_graph(lambda state: {"x": [len(inner.run({"x": state["x"]})["y"])]}, show, schema=Growing)
    assert survives(graph, ["given"])["seen"] == ["given", *LOGGED, 5]


@pytest.mark.parametrize("wrap", [lambda function: function, lambda it: lambda log: task(it)(log).result()])
def test_a_state_graphs_node_may_run_several_graphs_on_a_part_of_its_state(wrap):
    inner = logging()

    def run(log):
        inner.run({"x": log})

    def node(state):
        wrap(run)(state["x"]["log"])
        wrap(run)(state["x"]["log"])
        return {"y": interrupt("?")}

    assert survives(state_graph(node), {"log": []})["x"] == {"log": LOGGED * 2}


def test_a_sibling_that_ends_during_a_pause_does_not_store_the_paused_graphs_changes():
    paused, finishing, has_paused = logging(), chain(a=appending("a")), threading.Event()

    def pause(state):
        try:
            paused.run({"x": state["x"]["paused"]})
        finally:
            has_paused.set()

    def end(state):
        assert has_paused.wait(10)
        finishing.run({"x": state["x"]["ended"]})

    builder = StateGraph(State).add_node(pause).add_node(end).add_edge(START, "pause").add_edge(START, "end")
    graph = builder.compile(InMemorySaver())
    graph.invoke({"x": {"paused": [], "ended": []}}, CONFIG)
    assert graph.invoke(Command(resume="yes"), CONFIG) == {"x": {"paused": LOGGED, "ended": ["a"]}}


def test_a_pause_does_not_undo_what_a_task_has_finished_with():
    inner = chain(a=appending("a"))

    def node(state):
        inner.run({"x": state["x"]})
        task(lambda log: len(inner.run({"x": log})["y"]))(state["x"]).result()
        interrupt("?")

    graph = state_graph(node, checkpointer=InMemorySaver())
    graph.invoke({"x": []}, CONFIG)
    assert graph.invoke(Command(resume="yes"), CONFIG) == {"x": ["a", "a"]}


@pytest.mark.parametrize("by_sends", [False, True])
def test_a_fan_out_that_changes_its_rows_costs_storage_in_proportion(by_sends):
    inner = chain(a=appending("a" * 40))

    def work(row):
        inner.run({"x": row})

    def node(state):
        if by_sends:
            return Command(goto=[Send("work", row) for row in state["x"]])
        for row in state["x"]:
            task(work)(row).result()
        return {"y": interrupt("?")}

    def size(rows):
        builder = StateGraph(State).add_node(node).add_node(work).add_edge(START, "node")
        graph = builder.compile(saver := InMemorySaver())
        run_to_end(graph, {"x": [[row] for row in range(rows)]}, saver, "t", answer=str)
        assert graph.get_state(CONFIG).values["x"] == [[row, "a" * 40] for row in range(rows)]
        return stored_bytes(saver)

    assert size(200) < 2.1 * size(100)


def test_a_state_that_has_come_to_contain_itself_does_not_stop_the_graph():
    inner = logging()
    graph = state_graph(
        lambda state: state["x"].update(me=state["x"]),
        lambda state: {"x": 0, "y": inner.run({"x": state["x"]["log"]})["y"]},
        checkpointer=InMemorySaver(),
    )
    graph.invoke({"x": {"log": []}}, CONFIG)
    assert graph.invoke(Command(resume="yes"), CONFIG) == {"x": 0, "y": LOGGED}


def test_a_change_that_an_earlier_node_made_outlasts_a_pause_in_the_graph():
    graph = state_graph(lambda state: state["x"].append("earlier"), logging(), show)
    report = run_to_end(graph, {"x": []}, InMemorySaver(), answer=lambda question: "yes")
    assert report.outputs["seen"] == ["earlier", *LOGGED]


def test_an_object_in_two_inputs_stays_one_although_a_state_graph_makes_two_of_it():
    inner = chain(ask=asking)
    ports = [Port("rows"), Port("go")]
    last = inner.add(doing(lambda inputs, ctx: {"value": repr(inputs["rows"])}, inputs=ports))
    inner.graph_in("y").out("value") >> last.in_("rows")
    inner.node("ask").out("value") >> last.in_("go")
    last.out("value") >> inner.graph_out("seen").in_("value")
    graph = state_graph(lambda state: {"x": (row := []), "y": ([], row)}, inner)
    report = run_to_end(graph, {"x": 0}, InMemorySaver(), answer=lambda question: "yes")
    assert report.outputs["seen"] == repr(([], ["asked", "yes"]))


def test_a_value_that_the_caller_gives_differently_is_left_alone_with_a_warning(caplog):
    graph = state_graph(logging(), show, checkpointer=InMemorySaver())
    graph.invoke({"x": []}, CONFIG)
    result = graph.invoke(Command(resume="yes", update={"x": ["mine"]}), CONFIG)
    assert result == {"x": ["mine"], "y": LOGGED, "seen": ["mine"]}
    assert "node 's0' runs has changed its input 'x' in place" in caplog.text


def test_what_is_the_same_in_a_value_that_differs_is_still_the_callers(thread):
    ids = iter(range(2))
    inner = chain(take=lambda inputs, ctx: {"value": inputs["value"]["log"]}, ask=asking)

    def call(inputs, ctx):
        inner.run({"x": {"id": next(ids), "log": inputs["value"]}})
        return inputs

    graph = chain(call=call)
    graph.run({"x": []}, **thread)
    result = graph.run(resume="yes", **thread)
    assert (result["y"], result.warnings) == (["asked", "yes"], [])


def test_a_change_is_not_made_again_in_a_twin_that_has_taken_the_objects_place(thread):
    jobs = [{"done": False}, {"done": False}]
    inner = chain(work=editing(lambda it: it.pop(0).update(done=True)), ask=editing(lambda _: interrupt("?")))
    graph = chain(call=lambda inputs, ctx: {"value": inner.run({"x": jobs})["y"]})
    graph.run({"x": 0}, **thread)
    assert graph.run(resume="yes", **thread)["y"] == jobs == [{"done": False}]


def test_a_change_that_a_state_graph_in_between_could_lose_is_warned_of(thread):
    middle = state_graph(chain(a=appending("a")))
    result = chain(call=lambda inputs, ctx: {"value": middle.invoke({"x": inputs["value"]})["y"]}).run(
        {"x": []}, **thread
    )
    assert [issue.code for issue in result.warnings] == ["not_shared"]


def test_a_change_that_only_a_registered_codec_can_see_is_made_again():
    codec.register_codec(random.Random, pickle.dumps, pickle.loads)
    roll = editing(lambda dice: dice.random())
    graph = with_a_waiter(
        lambda: dict.fromkeys(["value", "outer"], random.Random(1)),
        calling(chain(one=roll, two=roll)),
        lambda dice: dice.random(),
    )
    assert survives(graph)["z"] == graph.run({"x": 0})["z"]


@pytest.mark.parametrize("make", [lambda scratch: threading.Lock(), lambda scratch: {"owner": scratch}])
def test_a_change_that_cannot_be_stored_is_warned_of_only_by_a_resume(make, thread):
    def scribble(inputs, ctx):
        inputs["value"]["rows"][0]["helper"] = make(inputs["value"])
        return {"value": []}

    inner = chain(scribble=scribble, ask=asking)
    graph = chain(call=lambda inputs, ctx: {"value": inner.run({"x": {"rows": [{}, {}]}})["y"]})
    assert graph.run({"x": 0}, **thread).warnings == []
    result = graph.run(resume="yes", **thread)
    assert result["y"] == ["asked", "yes"]
    assert [issue.code for issue in result.warnings] == ["not_shared"]


class Tape:
    __slots__ = ("at",)

    def __init__(self, at=0):
        self.at = at


def test_a_change_that_cannot_be_made_again_is_refused_by_name(thread):
    codec.register_codec(Tape, lambda tape: tape.at, Tape)
    inner = chain(wind=editing(lambda tape: setattr(tape, "at", 1)), ask=editing(lambda _: interrupt("?")))
    graph = holding(inner, Tape)
    graph.run({"x": 0}, **thread)
    with pytest.raises(JournalError, match=r"node 'edit' runs has changed its input 'x' .* this Tape"):
        graph.run(resume="yes", **thread)


@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_carried_conversation_costs_storage_for_its_new_messages_only(is_in_place):
    def add(inputs, ctx):
        chat = inputs["value"]["chat"] if is_in_place else [*inputs["value"]["chat"]]
        chat += ("user", "hello"), {"text": f"{len(chat):>40}"}
        return inputs if is_in_place else {"value": {"chat": chat}}

    def size(turns):
        graph = looping(turns, call=calling(chain(a=add, ask=editing(lambda _: interrupt("?")), b=add)))
        report = run_to_end(graph, {"x": {"chat": []}}, saver := InMemorySaver(), "t", answer=str)
        assert len(report.outputs["y"]["chat"]) == 4 * turns
        return stored_bytes(saver)

    assert size(80) < 2.1 * size(40)


def lists_in(value):
    found = [value]
    for it in found:
        found += [item for item in it if type(item) is list and not any(item is seen for seen in found)]
    return found


def shuffle(seed, inputs, ctx):
    """Changes, moves, shares and drops the lists that it can reach, and perhaps asks."""
    dice, ctx.kept = random.Random(seed), ctx.kept or []
    value = inputs["value"]
    for _ in range(3):
        one, other = dice.choices(lists_in([value, *ctx.kept])[1:], k=2)
        move = dice.randrange(8)
        if move == 0 and not any(one is inside for inside in lists_in(other)):
            one.insert(dice.randint(0, len(one)), other)
        elif move == 1 and one:
            ctx.kept.append(one.pop(dice.randrange(len(one))))
        elif move == 2:
            one.reverse()
        elif move == 3:
            value = [*one, [seed], *ctx.kept]
        elif move == 4:
            one.append(interrupt("?"))
        else:
            one.append(dice.choice([seed, [seed]]))
    return {"value": value}


def random_graph(dice, depth):
    nodes = {}
    for number in range(3):
        is_nested = depth and dice.random() < 0.5
        nodes[f"n{number}"] = (
            calling(random_graph(dice, depth - 1)) if is_nested else partial(shuffle, dice.randrange(10**6))
        )
    return chain(**nodes)


def shape(value):
    """Its content, and which of its lists are one."""
    lists = lists_in(value)
    places = {id(it): [place] for place, it in enumerate(lists)}
    return [[places.get(id(item), item) for item in it] for it in lists]


@seeded(4)
@given(st.integers(0, 10**6))
def test_random_changes_in_nested_graphs_end_as_they_do_without_a_journal(seed):
    inner = random_graph(random.Random(seed), 2)

    def call(inputs, ctx):
        held = lists_in(inputs["value"])
        return {"value": shape([inner.run({"x": inputs["value"]})["y"], *held])}

    graph = chain(make=lambda inputs, ctx: {"value": [[], 1, row := [[]], [], [row], []]}, call=call)
    outputs = survives(graph)
    with patch.dict(globals(), interrupt=lambda question: "yes"):
        assert outputs == graph.run({"x": 0}).outputs
