import functools
from types import SimpleNamespace
from typing import Literal

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.graph import CurveStyle

from tests.graph.random_graphs import api
from wireloop.graph import END, START, StateGraph
from wireloop.graph.drawing import Edge
from wireloop.types import Command


def noop(state): ...


def around(node, name="node", **options):
    return StateGraph(dict).add_node(name, node).add_edge(START, name).compile(**options)


CHILD = around(noop, "inner")


def test_dotted_edges_come_from_path_maps_destinations_and_annotations():
    def jump(state) -> Command[Literal["c"]]: ...
    def route(state) -> Literal["b", "__end__"]: ...

    graph = (
        StateGraph(dict)
        .add_node("a", jump)
        .add_node("b", noop, destinations={"c": "why"})
        .add_node("c", noop)
    )
    graph.add_conditional_edges(START, noop, {1: "a"}).add_conditional_edges("a", route)
    assert graph.compile().get_graph().edges == [
        Edge(START, "a", "1", True),
        Edge("a", END, None, True),
        Edge("a", "b", None, True),
        Edge("a", "c", None, True),
        Edge("b", "c", "why", True),
        Edge("c", END),
    ]


def test_a_deferred_node_is_drawn_after_what_it_waits_for():
    graph = StateGraph(dict).add_sequence([("a", noop), ("b", noop)]).add_node("last", noop, defer=True)
    edges = graph.add_edge(START, "a").add_edge("a", "last").compile().get_graph().edges
    assert edges[-3:] == [Edge("a", "last"), Edge("b", "last", None, True), Edge("last", END)]


def decorated(package):
    graph = api(package).StateGraph(dict)
    graph.add_node("größe x", noop, metadata={"tags": {"b", "a"}, "note": "<b>(1)</b>", "skipped": {}})
    graph.add_node("_later_", noop, defer=True, error_handler=noop)
    graph.add_conditional_edges(START, noop, {"one two three four five six seven eight nine ten": "größe x"})
    return graph.add_edge("größe x", "_later_").compile(
        interrupt_before=["_later_"], interrupt_after=["_later_"]
    )


@pytest.mark.parametrize("options", [{}, {"with_styles": False}, {"curve_style": CurveStyle.BASIS}])
def test_mermaid_text_equals_langgraphs(options):
    ours, theirs = (decorated(package).get_graph() for package in ("wireloop", "langgraph"))
    assert ours.draw_mermaid(**options) == theirs.draw_mermaid(**options)


def test_ascii_art_equals_langgraphs():
    assert decorated("wireloop").get_graph().draw_ascii() == decorated("langgraph").get_graph().draw_ascii()


def test_a_name_cannot_add_markup_to_the_mermaid_text():
    text = around(noop, 'a)\nclick b "<script>"').get_graph().draw_mermaid()
    assert "<script>" not in text
    assert "\nclick" not in text


def test_xray_opens_as_many_levels_as_asked():
    graph = around(around(CHILD, "middle"), "outer")
    assert [list(graph.get_graph(xray=levels).nodes)[-1] for levels in (1, True)] == [
        "outer:middle",
        "outer:middle:inner",
    ]


def callers():
    local, holder, bound = CHILD, SimpleNamespace(graph=CHILD), CHILD.invoke
    yield from (CHILD, RunnableLambda(noop) | RunnableLambda(lambda state: CHILD.invoke(state)))
    yield from (lambda state: local.invoke(state), lambda state: holder.graph.invoke(state))
    yield from (lambda state: bound(state), lambda state: [CHILD.invoke(item) for item in state])
    yield from (functools.partial(lambda state, graph: graph.invoke(state), graph=CHILD), bound)


@pytest.mark.parametrize("node", list(callers()))
def test_a_subgraph_is_found_wherever_the_node_keeps_it(node):
    assert list(around(node).get_subgraphs()) == [("node", CHILD)]


def test_a_subgraph_that_saves_nothing_is_not_listed():
    assert list(around(around(noop, checkpointer=False)).get_subgraphs()) == []


def test_nested_subgraphs_are_found_by_namespace():
    middle = around(CHILD, "middle")
    graph = around(middle, "outer")
    assert list(graph.get_subgraphs(recurse=True)) == [("outer", middle), ("outer|middle", CHILD)]
    assert list(graph.get_subgraphs(namespace="outer|middle", recurse=True)) == [("outer|middle", CHILD)]
    assert list(graph.get_subgraphs(namespace="out")) == []


def test_a_graph_that_calls_itself_can_be_listed_and_drawn():
    graph = around(lambda state: graph.invoke(state))
    assert list(graph.get_subgraphs(recurse=True)) == [("node", graph)]
    assert list(graph.get_graph(xray=True).nodes) == [START, "node", END]
