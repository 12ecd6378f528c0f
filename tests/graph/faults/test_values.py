"""A value comes back from storage exactly, or is refused when it is written."""

import enum
import gc
import operator
import os
import sys
import threading
import types
import weakref
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from typing import Annotated, NamedTuple, TypedDict
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, PrivateAttr, ValidationError

from tests.graph.faults.support import THREAD, build, history, in_turn
from tests.waiting import assert_freed
from wireloop.cache.memory import InMemoryCache
from wireloop.checkpoint import open_saver
from wireloop.checkpoint.errors import UnreadableValueError, UnstorableValueError
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.types import CachePolicy, Command, Send, interrupt


class Outer:
    class Colour(enum.Enum):
        RED = "red"


class Animal(BaseModel):
    name: str


class Dog(Animal):
    tricks: tuple = ()


class Owner(BaseModel):
    pet: Animal
    _secret: int = PrivateAttr(0)


def awkward_values():
    @dataclass
    class Local:
        size: int

        def __post_init__(self):
            self.size += 1

    class Pair(NamedTuple):
        left: int

    owner = Owner(pet=Dog(name="Rex", tricks=("sit",)))
    owner._secret = 7
    containers = [(1, 2), {(1, 2)}, {1: "a"}, Counter("aab"), OrderedDict(b=1, a=2), defaultdict(list, a=[1])]
    scalars = [2**70, "a\ud83db", "a\0b", float("nan"), float("inf"), -0.0, 1e22, Fraction(1, 3)]
    moment = datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1)
    return [
        *containers,
        *scalars,
        moment,
        Outer.Colour.RED,
        owner,
        Local(1),
        Pair(1),
        {"__class__": "os.system"},
    ]


def exactly(values):
    """What tells values apart by type and content at every depth, NaN included."""
    return [(type(value), ascii(value), getattr(value, "_secret", None)) for value in values]


def test_awkward_values_come_back_exactly_from_every_place_that_stores_them(invoke, saver):
    values = awkward_values()
    builder = build("S>write", write=lambda state: Command(update={"log": values}, goto=Send("ask", values)))
    graph = builder.add_node(
        "ask", lambda sent: {"log": [*sent, *interrupt(values), *interrupt("more")]}
    ).compile(saver)
    invoke(graph, {"value": values}, THREAD)
    paused = graph.get_state(THREAD)
    assert exactly(paused.values["value"]) == exactly(paused.interrupts[0].value) == exactly(values)
    invoke(graph, Command(resume=values), THREAD)
    invoke(graph, Command(resume=[]), THREAD)
    graph.update_state(THREAD, {"log": values}, as_node="ask")
    assert exactly(graph.get_state(THREAD).values["log"]) == exactly(values * 4)


def test_awkward_values_come_back_exactly_from_the_cache(invoke):
    values = awkward_values()
    builder = build("S>a", a=in_turn({"log": values})).set_node_defaults(cache_policy=CachePolicy())
    graph = builder.compile(cache=InMemoryCache())
    assert exactly(invoke(graph, {})["log"]) == exactly(invoke(graph, {})["log"]) == exactly(values)


@pytest.mark.parametrize("siblings", ["", "S>sibling"])
@pytest.mark.parametrize(
    ("bad", "named"),
    [
        ({"handles": [threading.Lock()]}, r'value\["handles"\]\[0\].*lock'),
        (defaultdict(lambda: 0), "defaultdict"),
    ],
)
def test_an_unstorable_write_fails_its_step_and_the_mended_node_goes_on(invoke, saver, siblings, bad, named):
    builder = build(f"S>a a>later {siblings}", a=in_turn({"value": bad}, {"value": "mended"}))
    graph = builder.compile(saver)
    with pytest.raises(UnstorableValueError, match=f"(?=.*node 'a')(?=.*{named})"):
        invoke(graph, {}, THREAD)
    assert "later" not in builder.ran
    assert invoke(graph, None, THREAD)["value"] == "mended"


def test_an_unstorable_input_update_question_answer_or_send_is_refused_and_spoils_nothing(invoke, saver):
    lock = threading.Lock()
    payloads = ["?", "?", lock]
    builder = build("S>ask ask>send", ask=lambda state: {"value": interrupt(payloads.pop())})
    builder.add_conditional_edges("send", in_turn([Send("send", lock)], []))
    graph = builder.compile(saver)
    for refused in ({"value": lock}, {}):
        with pytest.raises(UnstorableValueError):
            invoke(graph, refused, THREAD)
    invoke(graph, None, THREAD)
    with pytest.raises(UnstorableValueError):
        graph.update_state(THREAD, {"value": lock})
    for answer in (lock, "yes"):
        with pytest.raises(UnstorableValueError):
            invoke(graph, Command(resume=answer), THREAD)
    assert invoke(graph, None, THREAD) == {"log": ["send"], "value": "yes"}


def test_without_a_saver_any_object_passes_through(invoke):
    lock = threading.Lock()
    assert invoke(build("S>a", a=in_turn({"value": lock})).compile(), {})["value"] is lock


def test_a_class_that_is_gone_is_named_and_a_new_field_gets_its_default(location, monkeypatch):
    def define(source):
        module = types.ModuleType("shapes")
        monkeypatch.setitem(sys.modules, "shapes", module)
        exec(
            f"import dataclasses\n@dataclasses.dataclass\nclass Point:\n    x: int\n    {source}",
            vars(module),
        )
        return module

    with open_saver(location, create=True) as saver:
        build("S>a").compile(saver).invoke({"value": [define("").Point(1)]}, THREAD)
    monkeypatch.delitem(sys.modules, "shapes")
    gc.collect()
    with open_saver(location) as saver:
        graph = build("S>a").compile(saver)
        with pytest.raises(UnreadableValueError, match=r"(?s)(?=.*Point)(?=.*value\[0\])"):
            graph.get_state(THREAD)
        shapes = define("y: int = 5")
        assert graph.get_state(THREAD).values["value"] == [shapes.Point(1, 5)]


class Model(BaseModel):
    log: Annotated[list, operator.add] = []
    value: int = 0


@pytest.mark.parametrize("siblings", ["", "S>sibling"])
@pytest.mark.parametrize(
    ("write", "error"), [({"log": "text"}, TypeError), ({"value": "text"}, ValidationError)]
)
def test_a_rejected_write_raises_by_key_and_does_not_spoil_the_thread(invoke, saver, siblings, write, error):
    graph = build(f"S>a {siblings}", Model, a=in_turn(write, {"value": 2})).compile(saver)
    with pytest.raises(error, match=next(iter(write))):
        invoke(graph, {"value": 1}, THREAD)
    assert graph.get_state(THREAD).values["value"] == history(graph)[0].values["value"] == 1
    with pytest.raises(error):
        graph.update_state(THREAD, write, as_node="a")
    graph.update_state(THREAD, {"value": 3}, as_node="a")
    assert invoke(graph, {}, THREAD)["value"] == 2


@pytest.mark.parametrize(
    "reducer", [operator.add, lambda left, right: [*left, *filter(None, right)]], ids=["known", "other"]
)
def test_storage_grows_with_what_was_written_and_keeps_every_state(tmp_path, reducer):
    class Chat(TypedDict):
        log: Annotated[list, reducer]
        value: str

    builder = build("S>a", Chat, a=lambda state: {"log": [os.urandom(500).hex()], "value": state["value"]})
    builder.add_conditional_edges("a", lambda state: "a" if len(state["log"]) < 400 else [])
    with open_saver(tmp_path / "chat.db", create=True) as saver:
        graph = builder.compile(saver)
        final = graph.invoke({"value": os.urandom(20_000).hex()}, THREAD)["log"]
        assert [state.values["log"] for state in history(graph)[:-1]] == [
            final[:n] for n in range(400, -1, -1)
        ]
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 1_000_000


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_later_changes_in_place_never_reach_a_saved_checkpoint(invoke, saver, durability):
    def append(state):
        state["value"]["items"].append(0)
        return {"value": state["value"]}

    graph = build("S>a a>b b>c", a=append, b=append, c=append).compile(saver)
    invoke(graph, {"value": {"items": []}}, THREAD, durability=durability)["value"]["items"].append("after")
    assert [len(state.values["value"]["items"]) for state in history(graph)[:-1]] == [3, 2, 1, 0]


@pytest.mark.parametrize("reducer", [operator.iadd, lambda log, write: operator.iadd(log, write)])
@pytest.mark.parametrize("siblings", ["", "S>b"])
def test_a_reducer_that_works_in_place_gets_each_write_once(invoke, saver, siblings, reducer):
    builder = build(f"S>a {siblings}", TypedDict("InPlace", {"log": Annotated[list, reducer]}))
    graph = builder.add_conditional_edges("a", lambda state: []).compile(saver)
    expected = ["given", "a", "b"] if siblings else ["given", "a"]
    assert (
        invoke(graph, {"log": ["given"]}, THREAD)["log"] == graph.get_state(THREAD).values["log"] == expected
    )


def test_debug_warns_of_a_change_in_place_that_is_not_returned(capsys):
    graph = build("S>a", a=lambda state: state["value"].append(1)).compile(debug=True)
    with pytest.warns(UserWarning, match="'a'.*'value'"):
        graph.invoke({"value": []})


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_a_step_is_committed_before_the_next_starts(invoke, location, durability):
    with open_saver(location, create=True) as saver, open_saver(location) as reader:
        builder = build("S>a", a=lambda state: {"log": [len(reader.load("t").values["log"])]})
        builder.add_conditional_edges("a", lambda state: "a" if len(state["log"]) < 20 else [])
        assert invoke(builder.compile(saver), {}, THREAD, durability=durability)["log"] == list(range(20))


@dataclass
class Payload:
    size: int


@pytest.mark.parametrize("saved", [False, True])
def test_a_finished_run_keeps_no_reference_to_its_values(invoke, saved):
    graph = build("S>a S>b a>c", a=lambda state: {"value": Payload(1)}).compile(
        InMemorySaver() if saved else None
    )
    kept = weakref.ref(invoke(graph, {}, THREAD)["value"])
    assert_freed(kept)


def file_under(folders, new):
    for name, items in new.items():
        folders.setdefault(name, []).extend(items)
    return folders


class Filed(TypedDict):
    folders: Annotated[dict, file_under]
    total: Annotated[int, operator.add]


def filing(item):
    return lambda state: {"folders": {"inbox": [item]}}


def test_routers_of_siblings_do_not_repeat_writes_to_a_nested_list(invoke):
    builder = build("S>a S>b", Filed, a=filing("a"), b=filing("b"))
    graph = builder.add_conditional_edges("a", lambda state: []).compile()
    assert invoke(graph, {"folders": {"inbox": ["given"]}})["folders"] == {"inbox": ["given", "a", "b"]}


def test_showing_a_pause_does_not_repeat_a_write_made_in_place(invoke, saver):
    builder = build("S>a S>b", Filed, a=filing("a"), b=lambda state: filing(interrupt("?"))(state))
    graph = builder.compile(saver)
    invoke(graph, {"folders": {"inbox": ["given"]}}, THREAD)
    assert invoke(graph, Command(resume="b"), THREAD)["folders"] == {"inbox": ["given", "a", "b"]}


def test_a_commit_that_fails_halfway_keeps_nothing_that_was_reduced_in_place(invoke, saver):
    graph = build("S>a S>b", Filed, a=filing("a"), b=in_turn({"total": "x"}, {"total": 1})).compile(saver)
    with pytest.raises(TypeError):
        invoke(graph, {"folders": {"inbox": ["given"]}}, THREAD)
    assert invoke(graph, None, THREAD) == {"folders": {"inbox": ["given", "a"]}, "total": 1}
