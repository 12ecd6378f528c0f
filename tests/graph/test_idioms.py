import operator
from functools import reduce
from typing import Annotated, TypedDict

import pytest

from wireloop.checkpoint import codec
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.graph import START, StateGraph
from wireloop.graph.idioms import joined_types
from wireloop.types import Send

THREAD = {"configurable": {"thread_id": "t"}}


def guarded_sum(left, right):
    if not left:
        left = []
    if right is None:
        return left
    return left + (right if isinstance(right, list) else [right])


def updated_copy(left=None, right=None):
    merged = dict(left or {})
    merged.update(right)
    return merged


def extend_in_place(left, right):
    left += right
    return left


def update_in_place(left, right):
    left.update(right)
    return left


def extend_both(left, right):
    left.extend(right)
    right.extend(right)
    return left


def remembering(left, right, seen=[]):  # noqa: B006
    seen.append(right)
    return left + right


def closing_over(suffix):
    return lambda left, right: left + right + suffix


@pytest.mark.parametrize(
    ("reducer", "joined"),
    [
        (lambda a, b: a + b, list),
        (lambda a, b: [*a, *b], list),
        (lambda a, b: (a or []) + (b or []), list),
        (guarded_sum, list),
        (lambda a, b: a.union(b), set),
        (lambda a, b: {**a, **b}, dict),
        (updated_copy, dict),
    ],
)
def test_the_usual_ways_to_join_are_known(reducer, joined):
    assert joined_types(reducer) == joined_types(reducer, in_place=True) == {joined}


@pytest.mark.parametrize(
    ("reducer", "joined"),
    [
        (extend_in_place, {list}),
        (operator.iadd, {list}),
        (update_in_place, {dict, set}),
        (operator.ior, {dict, set}),
    ],
)
def test_a_join_in_place_is_known_as_such(reducer, joined):
    assert (joined_types(reducer), joined_types(reducer, in_place=True)) == (set(), joined)


@pytest.mark.parametrize(
    "reducer",
    [
        lambda a, b: b,
        lambda a, b: b + a,
        lambda a, b: a + b if b else [],
        lambda a, b: a + b if a else [],
        lambda a, b: (a + b)[-100:],
        lambda a, b: a + b if len(a) < 100 else b,
        lambda a, b: a if a is b else a + b,
        lambda a, b: a if a == b else a + b,
        lambda a, b: a + [item for item in b if item not in a],
        lambda a, b: sorted(a + b),
        lambda a, b: list(set(a + b)),
        lambda a, b: list(set(a) | set(b)),
        lambda a, b: a + list(set(b)),
        lambda a, b: [1, 2, *b] if a else b,
        lambda a, b: b.union(a),
        lambda a, b: (*a, *b),
        lambda a, b: {**b, **a},
        lambda a, b: {**b, **a, **b},
        lambda a, b: dict(a, **b),
        eval("lambda a, b: list(a + b)", {"list": sorted}),
        extend_both,
        remembering,
        closing_over([]),
    ],
)
def test_a_reducer_that_may_do_more_is_not_known(reducer):
    assert not joined_types(reducer) | joined_types(reducer, in_place=True)


def graph_of(kind, reducer, node, route):
    builder = StateGraph(TypedDict("State", {"value": Annotated[kind, reducer]})).add_node("node", node)
    return builder.add_conditional_edges(START, route).compile(InMemorySaver())


def test_a_reducer_that_drops_repeats_does_so():
    graph = graph_of(list, lambda a, b: list(set(a + b)), lambda _: {"value": [2, 3]}, lambda _: "node")
    assert sorted(graph.invoke({"value": [1, 2]}, THREAD)["value"]) == [1, 2, 3]


def test_a_known_reducer_still_gets_writes_of_other_types():
    writes = [["a"], "b", None, ("c",), ["d"]]
    graph = graph_of(
        list, guarded_sum, lambda write: {"value": write}, lambda _: [Send("node", w) for w in writes]
    )
    expected = {"value": [0, "a", "b", ("c",), "d"]}
    assert graph.invoke({"value": [0]}, THREAD) == expected == graph.get_state(THREAD).values


@pytest.mark.parametrize(
    ("reducer", "make"),
    [
        (operator.or_, lambda n: {n % 7}),
        (lambda a, b: a | b, lambda n: {n % 7}),
        (lambda a, b: a | b, lambda n: {n % 7: n}),
        (operator.ior, lambda n: {str(n % 7): [n]}),
        (operator.or_, lambda n: {str(n): [n]}),
        (operator.iadd, lambda n: [n]),
        (operator.add, str),
    ],
)
def test_the_writes_of_a_step_are_joined_as_if_in_turn(reducer, make):
    sends = [Send("node", n) for n in range(20)]
    graph = graph_of(type(make(3)), reducer, lambda n: {"value": make(n)}, lambda _: sends)
    expected = {"value": reduce(reducer, map(make, range(20)), make(3))}
    assert repr(graph.invoke({"value": make(3)}, THREAD)) == repr(expected)
    assert graph.get_state(THREAD).values == expected


class Row:
    encodings = 0

    def encode(self):
        Row.encodings += 1


@pytest.mark.parametrize(
    ("kind", "reducer", "write"),
    [
        (list, lambda a, b: a + b, lambda n: [Row()]),
        (list, extend_in_place, lambda n: [Row()]),
        (dict, lambda a, b: {**a, **b}, lambda n: {str(n): Row()}),
        (dict, operator.ior, lambda n: {str(n): Row()}),
    ],
)
def test_a_step_with_a_known_reducer_does_not_look_at_earlier_items(kind, reducer, write, monkeypatch):
    codec.register_codec(Row, Row.encode, lambda _: Row())
    monkeypatch.setattr(Row, "encodings", 0)
    builder = StateGraph(TypedDict("State", {"value": Annotated[kind, reducer]}))
    builder.add_node("node", lambda state: {"value": write(len(state["value"]))}).add_edge(START, "node")
    builder.add_conditional_edges("node", lambda state: "node" if len(state["value"]) < 100 else "__end__")
    graph = builder.compile(InMemorySaver())
    graph.invoke({"value": kind()}, THREAD)
    assert Row.encodings < 500
    assert len(graph.get_state(THREAD).values["value"]) == 100


def test_without_a_journal_a_join_in_place_copies_nothing():
    lists = []
    builder = StateGraph(TypedDict("State", {"value": Annotated[list, operator.iadd]}))
    builder.add_sequence(
        [(name, lambda state: lists.append(state["value"]) or {"value": [1]}) for name in "ab"]
    )
    assert builder.add_edge(START, "a").compile().invoke({"value": [0]}) == {"value": [0, 1, 1]}
    assert lists[0] is lists[1]
