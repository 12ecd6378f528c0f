"""Objects that several stored values have in common: a resumed run ends as an unbroken one does."""

import gc
import io
import pickle
import random
import weakref
from collections import OrderedDict, deque, namedtuple
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest
from pydantic import BaseModel, PrivateAttr

from tests.checkpoint.threads import stored_bytes
from tests.dataflow.running import LOG, chain, doing, looping
from wireloop import Port, interrupt
from wireloop.checkpoint import codec
from wireloop.checkpoint.errors import UnstorableValueError
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.dataflow import anatomy
from wireloop.dataflow.history import read_step
from wireloop.testing import crash_test, run_to_end

Pair = namedtuple("Pair", ["name", "it"])


@dataclass(frozen=True, slots=True)
class Box:
    it: Any


class Model(BaseModel):
    it: Any = None
    _hidden: Any = PrivateAttr(None)


def hiding(it):
    model = Model()
    model._hidden = it
    return model


WRAPPERS = {
    "list": (lambda it: [0, [it]], lambda outer: outer[1][0]),
    "dict": (lambda it: {(1, 2): 0, "a": {"b": it}}, lambda outer: outer["a"]["b"]),
    "tuple": (lambda it: (0, it), lambda outer: outer[1]),
    "named tuple": (lambda it: Pair("a", it), lambda outer: outer.it),
    "deque": (lambda it: deque([it], 3), lambda outer: outer[0]),
    "OrderedDict": (lambda it: OrderedDict(a=it), lambda outer: outer["a"]),
    "namespace": (lambda it: SimpleNamespace(it=it), lambda outer: outer.it),
    "dataclass": (Box, lambda outer: outer.it),
    "model": (lambda it: Model(it=it), lambda outer: outer.it),
    "private attribute": (hiding, lambda outer: outer._hidden),
}
EDITS = {
    "list": (list, lambda it: it.append(1)),
    "dict": (lambda: {"n": 1}, lambda it: it.update(n=True)),
    "set": (set, lambda it: it.add(1)),
    "bytearray": (bytearray, lambda it: it.append(1)),
    "array": (lambda: np.zeros(2), lambda it: it.fill(1)),
    "model": (Model, lambda it: setattr(it, "it", 1)),
}


@pytest.fixture
def thread():
    return {"checkpointer": InMemorySaver(), "thread_id": "t"}


def with_a_waiter(make, edit, show, wire_type="ANY"):
    """`make` gives a `value` for `edit`, and an `outer` that waits for `show` until after the edit."""
    graph = chain(make=doing(lambda inputs, ctx: make(), outputs=["value", "outer"]), edit=edit)
    ports = [Port("outer", wire_type), Port("go")]
    waiter = graph.add(doing(lambda inputs, ctx: {"value": show(inputs["outer"])}, inputs=ports), id="show")
    graph.node("make").out("outer") >> waiter.in_("outer")
    graph.node("edit").out("value") >> waiter.in_("go")
    waiter.out("value") >> graph.graph_out("z").in_("value")
    return graph


@pytest.mark.parametrize("wire_type", ["ANY", "LIST[ANY]"])
@pytest.mark.parametrize(
    ("wrapper", "edit"), [*((w, "list") for w in WRAPPERS), *(("dict", e) for e in EDITS)]
)
def test_a_change_reaches_the_waiting_value_that_contains_the_object(wrapper, edit, wire_type):
    (wrap, unwrap), (new, change) = WRAPPERS[wrapper], EDITS[edit]

    def make():
        outer = wrap(it := new())
        return {"value": {"other": [it]}, "outer": outer if wire_type == "ANY" else [outer]}

    graph = with_a_waiter(
        make,
        lambda inputs, ctx: change(inputs["value"].pop("other")[0]) or {"value": 0},
        lambda outer: repr(unwrap(outer if wire_type == "ANY" else outer[0])),
        wire_type,
    )
    change(expected := new())
    report = crash_test(graph, {"x": 0})
    assert report, report
    assert report.outputs["z"] == repr(expected)


def test_an_object_that_is_twice_in_one_value_is_still_one_after_a_resume(thread):
    def edit(inputs, ctx):
        inputs["value"][0].append(interrupt("?"))
        return inputs

    graph = chain(make=lambda inputs, ctx: {"value": [[]] * 2}, edit=edit)
    graph.run({"x": 0}, **thread)
    assert graph.run(resume=1, **thread)["y"] == [[1], [1]]


def test_an_object_that_was_replaced_by_its_equal_is_no_longer_shared():
    def make(inputs, ctx):
        return {"value": Model(it=(it := [])), "other": it}

    def replace(inputs, ctx):
        inputs["value"].it = []
        return inputs

    def edit(inputs, ctx):
        inputs["other"].append(1)
        return {"value": inputs["value"].it}

    graph = chain(
        make=doing(make, outputs=["value", "other"]),
        replace=replace,
        edit=doing(edit, inputs=[Port("value"), Port("other")]),
    )
    graph.node("make").out("other") >> graph.node("edit").in_("other")
    report = crash_test(graph, {"x": 0})
    assert report, report
    assert report.outputs == {"y": []}


@pytest.mark.parametrize("edits_at_once", [False, True])
def test_a_row_that_is_taken_from_a_waiting_table_stays_a_part_of_it(edits_at_once):
    def pick(inputs, ctx):
        if edits_at_once:
            inputs["value"][8]["tags"].append("picked")
        return {"value": inputs["value"][7]}

    graph = chain(
        make=lambda inputs, ctx: {"value": [{"tags": []} for _ in range(50)]},
        pick=pick,
        edit=lambda inputs, ctx: inputs["value"]["tags"].append("edited") or {"value": 0},
        show=doing(
            lambda inputs, ctx: {"value": inputs["table"][7:9]}, inputs=[Port("table"), Port("value")]
        ),
    )
    graph.node("make").out("value") >> graph.node("show").in_("table")
    report = crash_test(graph, {"x": 0})
    assert report, report
    assert report.outputs == {"y": [{"tags": ["edited"]}, {"tags": ["picked"] * edits_at_once}]}


def test_what_an_asking_node_changed_reaches_no_value_that_contains_the_object(thread):
    def make(inputs, ctx):
        ctx.graph_state.write("log", {"it": (it := [])})
        return {"value": it}

    def ask(inputs, ctx):
        inputs["value"].append("once")
        return {"value": interrupt("?")}

    graph = looping(1, LOG, make=make, ask=ask)
    graph.run({"x": 0}, **thread)
    assert graph.run(resume=1, **thread).containers["graph_state"]["log"] == [{"it": ["once"]}]


def test_a_step_looks_only_at_what_its_node_had_in_hand(thread, monkeypatch):
    def log(inputs, ctx):
        ctx.graph_state.write("log", item := {"edited": False})
        return {"value": item}

    looks, contents = [], anatomy._Dict.contents
    monkeypatch.setattr(anatomy._Dict, "contents", lambda *given: looks.append(1) or contents(*given))
    graph = looping(300, LOG, log=log, edit=lambda inputs, ctx: inputs["value"].update(edited=True) or inputs)
    graph.run({"x": 0}, **thread)
    assert len(looks) < 6 * 300
    assert graph.run(**thread).containers["graph_state"]["log"] == [{"edited": True}] * 300


def test_lists_that_share_their_items_cost_storage_for_the_new_ones_only():
    def add(inputs, ctx):
        return {"value": [*(inputs["value"] or []), {"step": ctx.step}]}

    def size(steps):
        looping(steps, a=add, b=add).run({"x": 0}, checkpointer=(saver := InMemorySaver()), thread_id="t")
        return stored_bytes(saver)

    assert size(300) < 3 * size(150)


@dataclass
class Game:
    dice: random.Random


@pytest.mark.parametrize(
    ("make", "roll"),
    [
        (lambda: io.StringIO("abcd"), lambda file: file.read(1)),
        (lambda: Game(random.Random(1)), lambda game: game.dice.random()),
    ],
)
def test_a_change_that_only_a_registered_codec_can_see_is_stored(make, roll):
    def play(inputs, ctx):
        ctx.it = ctx.it or make()
        return {"value": roll(ctx.it)}

    codec.register_codec(type(make()), pickle.dumps, pickle.loads)
    report = crash_test(looping(4, play=play), {"x": 0})
    assert report, report


@pytest.mark.parametrize("is_returned", [False, True])
def test_a_value_that_has_come_to_contain_itself_is_refused(thread, is_returned):
    def edit(inputs, ctx):
        inputs["value"][0].append(inputs["value"])
        return inputs if is_returned else {"value": 0}

    graph = with_a_waiter(lambda: {"value": (it := [[]]), "outer": it}, edit, len)
    with pytest.raises(UnstorableValueError, match=r"store [^~]*: it contains itself"):
        graph.run({"x": 0}, **thread)


def test_a_finished_run_frees_its_values_without_a_garbage_collection(thread):
    made = []

    def make(inputs, ctx):
        made.append(weakref.ref(it := Model(it=[])))
        ctx.kept = [it]
        return {"value": {"it": it}}

    gc.disable()
    try:
        looping(3, a=make).run({"x": 0}, **thread)
        assert [reference() for reference in made] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.parametrize("rows", [2, 50])
@pytest.mark.parametrize("place", ["accumulator", "append_only"])
def test_a_row_that_is_taken_from_an_earlier_item_of_a_log_stays_a_part_of_it(place, rows):
    def pick(inputs, ctx):
        ctx.log = ctx.log or []
        write = partial(ctx.graph_state.write, "log") if place == "accumulator" else ctx.log.append
        write([{"marks": []} for _ in range(rows)])
        first = (ctx.log or ctx.graph_state.read("log"))[0]
        return {"value": first[1]["marks"] if ctx.step else []}

    def edit(inputs, ctx):
        inputs["value"].append(ctx.step)
        return {"value": [*inputs["value"]]}

    report = crash_test(looping(4, LOG, pick=doing(pick, append_only=("log",)), edit=edit), {"x": 0})
    assert report, report
    assert report.outputs == {"y": [1, 2, 3]}


@pytest.mark.parametrize("sends_at", [{0, 1, 2}, {1}])
@pytest.mark.parametrize("turn", [str, lambda who: {"who": who}])
def test_an_append_only_list_that_is_sent_on_stays_one_list(turn, sends_at):
    def ask(inputs, ctx):
        ctx.log = ctx.log or []
        ctx.log.append(turn("user"))
        return {"value": {"log": ctx.log} if ctx.step in sends_at else {}}

    def reply(inputs, ctx):
        ctx.log = inputs["value"].get("log", ctx.log or [])
        ctx.log.append(turn("model"))
        return {"value": [*ctx.log]}

    report = crash_test(looping(4, ask=doing(ask, append_only=("log",)), reply=reply), {"x": 0})
    assert report, report
    assert report.outputs["y"][-6:] == [turn("user"), turn("model")] * 3


@pytest.mark.parametrize("pauses", [False, True])
def test_a_logged_item_that_keeps_growing_costs_storage_for_its_growth_only(pauses):
    def act(inputs, ctx):
        if ctx.episode is None:
            ctx.episode = {"steps": []}
            ctx.graph_state.write("log", ctx.episode)
        ctx.episode["steps"].append(f"{pauses and interrupt('?')} {ctx.step}" * 50)
        return inputs

    def size(steps):
        run_to_end(looping(steps, LOG, act=act), {"x": 0}, saver := InMemorySaver(), "t", answer=str)
        [episode] = read_step(saver, "t").containers["graph_state"]["log"]
        assert len({*episode["steps"]}) == steps
        return stored_bytes(saver)

    assert size(80) < 2.5 * size(40)
