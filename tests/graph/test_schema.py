import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, NotRequired, TypedDict, TypeVar

import pytest
import typing_extensions
from pydantic import BaseModel, Field

from wireloop.channels import EphemeralValue, Topic, UntrackedValue
from wireloop.graph import START, StateGraph
from wireloop.graph.layout import Layout
from wireloop.graph.schema import ROOT, Kind, read_schema
from wireloop.managed import IsLastStep, RemainingSteps

T = TypeVar("T")


def channel(annotation):
    return read_schema(TypedDict("State", {"key": annotation})).channels["key"]


def single(schema, node, **schemas):
    return StateGraph(schema, **schemas).add_node("node", node).add_edge(START, "node").compile()


@pytest.mark.parametrize(
    ("annotation", "kind"),
    [
        (int, Kind.PLAIN),
        (Annotated[int, "a description"], Kind.PLAIN),
        (Annotated[int, operator.add, "not last"], Kind.PLAIN),
        (Annotated[int, "first", max], Kind.REDUCER),
        (NotRequired[Annotated[list, operator.add]], Kind.REDUCER),
        (Annotated[NotRequired[list], operator.add], Kind.REDUCER),
        (typing_extensions.ReadOnly[Annotated[list, operator.add]], Kind.REDUCER),
        (Annotated[int, EphemeralValue], Kind.EPHEMERAL),
        (Annotated[list, Topic(int, accumulate=True)], Kind.TOPIC),
        (Annotated[object, UntrackedValue, "note"], Kind.UNTRACKED),
    ],
)
def test_an_annotation_decides_the_kind_of_key(annotation, kind):
    assert channel(annotation).kind is kind


@pytest.mark.parametrize(
    ("declared", "start"),
    [
        (list[int], []),
        (Sequence[int], []),
        (Mapping[str, int], {}),
        (int, 0),
        (list | None, None),
        (Any, None),
    ],
)
def test_a_reducer_key_starts_as_its_types_empty_value_if_it_has_one(declared, start):
    initial = channel(Annotated[declared, operator.add]).initial
    assert (initial and initial()) == start


@pytest.mark.parametrize("reducer", [len, lambda a: a, lambda a, b, c=1: a, lambda *args: args])
def test_a_reducer_needs_two_parameters(reducer):
    with pytest.raises(ValueError, match=r"Invalid reducer signature for State\.key"):
        channel(Annotated[int, reducer])


@pytest.mark.parametrize("schema", [dict, str, Any, list[str], Annotated[list, operator.add]])
def test_a_schema_without_fields_is_one_value(schema):
    assert list(read_schema(schema).channels) == [ROOT]


def test_a_dict_state_is_replaced_not_merged():
    assert single(dict, lambda state: {"b": state["a"]}).invoke({"a": 1}) == {"b": 1}


def test_a_generic_schema_keeps_its_fields():
    class Box(TypedDict, Generic[T]):
        item: T
        count: int

    assert single(Box[str], lambda state: {"count": 1}).invoke({"item": "x"}) == {"item": "x", "count": 1}


def test_a_key_cannot_be_given_two_reducers():
    first, plain = TypedDict("A", {"key": Annotated[int, operator.add]}), TypedDict("B", {"key": int})
    assert StateGraph(first, input_schema=plain).channels["key"].reducer is operator.add
    with pytest.raises(ValueError, match=r"'key' already exists.*C declares it with the reducer max"):
        StateGraph(first, output_schema=TypedDict("C", {"key": Annotated[int, max]}))


def test_managed_keys_reach_nodes_only():
    class State(TypedDict):
        seen: tuple
        left: RemainingSteps
        last: NotRequired[IsLastStep]

    graph = single(State, lambda state: {"seen": (state["left"], state["last"])})
    assert graph.invoke({}, {"recursion_limit": 2}) == {"seen": (1, True)}
    with pytest.raises(ValueError, match="managed channels detected in State: left, last"):
        StateGraph(dict, input_schema=State)


class Public(TypedDict):
    question: str
    answer: str


@dataclass
class Private:
    LIMIT: ClassVar[int] = 3
    question: str
    hint: str = "none"


def test_a_first_parameters_annotation_narrows_its_input_and_adds_private_keys():
    def hint(state):
        return {"hint": "think"}

    def answer(state: Private):
        return {"answer": repr(state)}

    graph = StateGraph(Public).add_sequence([hint, answer]).add_edge(START, "hint").compile()
    assert graph.invoke({"question": "?"}) == {
        "question": "?",
        "answer": "Private(question='?', hint='think')",
    }


def test_a_returned_model_writes_all_but_a_none_that_is_only_the_default():
    class Model(BaseModel):
        unset: int | None = None
        cleared: int | None = None
        default: Annotated[int, Field(ge=0)] = 5

    assert Layout([read_schema(Model)]).writes(Model(cleared=None)) == [("cleared", None), ("default", 5)]


def test_an_annotation_that_cannot_be_resolved_says_why():
    with pytest.raises(NameError, match="top level of its module"):
        StateGraph(TypedDict("State", {"key": "Undefined"}))  # noqa: F821


class Described(BaseModel):
    """A question."""

    text: str = Field("", description="What to ask")


@pytest.mark.parametrize("schema", [Described, Private, typing_extensions.TypedDict("S", {"a": int})])
def test_json_schemas_equal_langgraphs(schema):
    from langgraph.graph import StateGraph as Theirs

    ours, theirs = (
        cls(schema).add_node("a", print).add_edge(START, "a").compile() for cls in (StateGraph, Theirs)
    )
    assert ours.get_input_jsonschema() == theirs.get_input_jsonschema()
    assert ours.get_output_jsonschema() == theirs.get_output_jsonschema()


def test_a_state_without_fields_has_the_json_schema_of_its_type():
    expected = {"title": "LangGraphInput", "type": "array", "items": {"type": "integer"}}
    assert single(list[int], print).get_input_jsonschema() == expected


def test_a_typing_typeddict_has_a_json_schema_too():
    class Context(TypedDict, total=False):
        user: str

    graph = single(Public, print, context_schema=Context)
    assert graph.get_input_jsonschema()["required"] == ["question", "answer"]
    assert graph.get_context_jsonschema() == {
        "title": "Context",
        "type": "object",
        "properties": {"user": {"title": "User", "type": "string"}},
    }
