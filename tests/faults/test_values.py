"""Dataflow graphs and topologies store a value exactly, or refuse it and go on once it is mended."""

import sys
import threading
import types
import weakref
from dataclasses import dataclass

import pytest

from tests.graph.faults.support import in_turn
from tests.graph.faults.test_values import awkward_values, exactly
from tests.waiting import assert_freed
from wireloop import interrupt
from wireloop.cache.memory import InMemoryCache
from wireloop.checkpoint import open_saver, timeline
from wireloop.checkpoint.errors import UnreadableValueError, UnstorableValueError
from wireloop.checkpoint.memory import InMemorySaver


def test_awkward_values_come_back_exactly_as_input_result_question_and_answer(build, saver):
    values = awkward_values()
    ask = lambda value: [*value, *interrupt(values), *interrupt("more")]  # noqa: E731
    graph = build({"write": lambda value: value + values, "ask": ask}, saver=saver)
    graph.run(values)
    stored = [asked.value for task in saver.load("t").tasks.values() for asked in task.interrupts]
    assert exactly(*stored) == exactly(values)
    graph.resume(values)
    assert exactly(graph.resume([]).values["ask"]) == exactly(values * 3)
    assert exactly(graph.resume().values["ask"]) == exactly(values * 3)


def test_a_cache_hit_is_exact_and_shares_nothing(build):
    values = awkward_values()
    graph = build({"a": in_turn(values.copy())}, cache=InMemoryCache())
    for _ in range(3):
        found = graph.run().values["a"]
        assert exactly(found) == exactly(values)
        found.clear()


@pytest.mark.parametrize("siblings", [[], [{"sibling": str}]], ids=["alone", "beside another"])
def test_an_unstorable_result_is_refused_before_the_next_node_and_can_be_mended(build, saver, siblings):
    ran = []
    row = {"writer": in_turn({"handles": [threading.Lock()]}, "mended"), "next": ran.append}
    graph = build(row, *siblings, saver=saver)
    with pytest.raises(UnstorableValueError, match=r'(?s)(?=.*writer)(?=.*\["handles"\]\[0\]).*lock'):
        graph.run()
    assert not ran
    assert (graph.resume().values["writer"], ran) == ("mended", ["mended"])


def test_an_unstorable_input_question_or_answer_is_refused_and_spoils_nothing(build, saver):
    lock = threading.Lock()
    payloads = [lock]
    graph = build({"ask": lambda value: str(interrupt(payloads[0]))}, saver=saver)
    with pytest.raises(UnstorableValueError, match="lock"):
        graph.run(lock)
    assert saver.thread("t") is None
    with pytest.raises(UnstorableValueError, match="lock"):
        graph.run()
    payloads[0] = "why?"
    assert list(graph.resume().questions) == ["why?"]
    assert graph.resume("because").values == {"ask": "because"}


def test_an_unstorable_answer_that_must_be_kept_leaves_its_question_open(build, saver):
    graph = build({"ask": lambda value: [interrupt("one"), interrupt("two")]}, saver=saver)
    graph.run()
    with pytest.raises(UnstorableValueError, match="lock"):
        graph.resume(threading.Lock())
    assert list(graph.resume(1).questions) == ["two"]
    assert graph.resume(2).values == {"ask": [1, 2]}


def test_without_a_saver_any_object_passes_through(build):
    lock = threading.Lock()
    assert build({"a": lambda value: value}).run(lock).values["a"] is lock


def test_a_class_that_is_gone_is_named_and_the_thread_is_left_as_it_was(build, tmp_path, monkeypatch):
    module = types.ModuleType("shop")
    monkeypatch.setitem(sys.modules, "shop", module)
    exec("from dataclasses import dataclass\n@dataclass\nclass Cart:\n    items: int", vars(module))
    with open_saver(tmp_path / "runs.db", create=True) as saver:
        row = {"fill": lambda value: module.Cart(1), "ask": lambda cart: interrupt("pay?") * cart.items}
        graph = build(row, saver=saver)
        graph.run()
        before = timeline(saver, "t")["steps"]
        with monkeypatch.context() as patch:
            patch.delattr(module, "Cart")
            with pytest.raises(UnreadableValueError, match="Cart"):
                graph.resume(5)
        assert timeline(saver, "t")["steps"] == before
        assert graph.resume(5).values["ask"] == 5


def test_later_changes_in_place_never_reach_a_saved_step(build, saver):
    def grow(items):
        items[0].append("item")
        return items

    def look(items):
        stored = [saver.load("t", "", step.id).values for step in saver.history("t")]
        return sorted({repr(value).count("item") for values in stored for value in values.values()})

    assert build({"a": grow, "b": grow, "c": grow, "look": look}, saver=saver).run([[]]).values["look"] == [
        *range(4)
    ]


def test_a_step_is_committed_before_the_next_starts(build, tmp_path):
    def look(value):
        with open_saver(tmp_path / "runs.db") as reader:
            return "written" in repr(reader.load("t").values)

    with open_saver(tmp_path / "runs.db", create=True) as saver:
        assert build({"a": lambda value: "written", "look": look}, saver=saver).run().values["look"] is True


@dataclass
class Parcel:
    weight: int = 1


@pytest.mark.parametrize("siblings", [[], [{"sibling": str}]], ids=["alone", "beside another"])
def test_a_finished_run_keeps_no_reference_to_its_values(build, saver, siblings):
    graph = build({"a": lambda value: Parcel()}, *siblings, saver=saver)
    parcel = weakref.ref(graph.run().values["a"])
    assert_freed(parcel)


def test_a_cache_entry_belongs_to_its_callable_and_to_its_exact_input(build):
    cache = InMemoryCache()
    first, second = (build({"n": lambda value, tag=tag: f"{tag} {value!r}"}, cache=cache) for tag in "ab")
    for value in (1, 1.0, True, "1", [1], (1,), {1: 0}, {"1": 0}):
        assert [graph.run(value).values["n"] for graph in (first, second)] == [f"a {value!r}", f"b {value!r}"]


def test_a_result_that_used_an_answer_is_not_cached(build):
    graph = build({"approve": lambda value: interrupt("pay?")}, saver=InMemorySaver(), cache=InMemoryCache())
    graph.run()
    assert graph.resume("yes").values == {"approve": "yes"}
    assert list(graph.run(thread="other").questions) == ["pay?"]
