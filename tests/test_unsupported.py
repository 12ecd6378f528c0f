from typing import Annotated, TypedDict

import pytest

from wireloop.graph import START, StateGraph


def builder(node=print):
    return StateGraph(TypedDict("State", {"n": int})).add_node("a", node).add_edge(START, "a")


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("from wireloop.pregel import Pregel", "StateGraph"),
        ("from wireloop.pregel.remote import RemoteGraph", "in this process"),
        ("import wireloop._internal._constants", "StateGraph"),
        ("from wireloop.channels import DeltaChannel", "reducer"),
        ("from wireloop.channels.last_value import LastValue", "reducer"),
        ("from wireloop.managed.base import ManagedValue", "RemainingSteps"),
        ("from wireloop.checkpoint.serde.jsonplus import JsonPlusSerializer", "import_threads"),
        ("from wireloop.checkpoint.redis import RedisSaver", "Postgres"),
        ("from wireloop.cache.sqlite import SqliteCache", "InMemoryCache"),
        ("from wireloop.graph.ui import push_ui_message", "own process"),
        ("from wireloop.runtime import ServerInfo", "own process"),
        ("from wireloop import stream", "messages"),
        ("from wireloop.types import TracePolicy", "messages"),
        ("from wireloop.graph.message import push_message", "messages"),
        ("from wireloop.graph import Graph", "StateGraph"),
        ("from wireloop.graph import MessageGraph", "MessagesState"),
        ("from wireloop.prebuilt import ValidationNode", "ToolNode"),
    ],
)
def test_a_module_or_name_that_is_left_out_says_what_to_use(statement, advice):
    with pytest.raises(ImportError, match=f"does not support.*{advice}"):
        exec(statement)


def test_other_missing_names_fail_as_usual():
    with pytest.raises(ModuleNotFoundError):
        exec("import wireloop.nothing")
    with pytest.raises(ImportError, match="cannot import name"):
        exec("from wireloop.channels import Nothing")


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        (lambda: StateGraph(dict, config_schema=dict), "context_schema"),
        (lambda: StateGraph(dict, input=dict), "input_schema"),
        (lambda: StateGraph(dict, output=dict), "output_schema"),
        (lambda: builder().add_node("b", print, retry=None), "retry_policy"),
        (lambda: builder().add_node("b", print, trace_policy=None), "stream"),
        (lambda: builder().compile(transformers=[]), "stream"),
        (lambda: builder().compile().invoke({}, checkpoint_during=True), "durability"),
        (lambda: list(builder().compile().stream({}, stream_mode="tools")), "custom"),
        (lambda: builder().compile().channels, "reducer"),
        (lambda: builder().compile().nodes["a"].bound, "add_node"),
        (lambda: builder().compile().get_graph().to_json(), "draw_mermaid"),
    ],
)
def test_an_argument_or_method_that_is_left_out_says_what_to_use(use, advice):
    with pytest.raises(NotImplementedError, match=advice):
        use()


def test_langgraphs_own_objects_are_refused_by_name():
    from langgraph.channels import EphemeralValue
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command, Send

    for use in (
        lambda: builder().compile(InMemorySaver()),
        lambda: builder().compile().invoke(Command(resume=1)),
        lambda: builder(lambda state: Command(goto="a")).compile().invoke({}),
        lambda: builder().add_conditional_edges("a", lambda state: [Send("a", {})]).compile().invoke({}),
        lambda: StateGraph(TypedDict("State", {"n": Annotated[int, EphemeralValue]})),
    ):
        with pytest.raises(TypeError, match="LangGraph"):
            use()
