"""A typo or a lost route never ends as a success."""

import pytest

from tests.graph.faults.support import THREAD, build, history
from wireloop.errors import InvalidUpdateError
from wireloop.types import Command, RetryPolicy, Send


@pytest.mark.parametrize(
    ("returned", "label", "path_map", "error"),
    [
        (Command(goto="tagret"), [], None, InvalidUpdateError),
        (Command(goto=Send("tagret", {})), [], None, InvalidUpdateError),
        (None, "tagret", None, InvalidUpdateError),
        (None, Send("tagret", {}), ["target"], InvalidUpdateError),
        (None, "tagret", ["target"], KeyError),
    ],
)
def test_a_route_to_no_node_names_its_source_and_target(invoke, returned, label, path_map, error):
    builder = build("S>source", source=lambda state: returned, target=None)
    with pytest.raises(error, match=r"(?s)(?=.*'source')(?=.*'tagret')(?=.*Did you mean 'target')"):
        invoke(builder.add_conditional_edges("source", lambda state: label, path_map).compile(), {})


def test_every_command_of_a_subgraphs_step_reaches_the_parent_in_write_order(invoke, saver):
    def hand_up(name, goto):
        return lambda state: Command(graph=Command.PARENT, update={"log": [name]}, goto=goto)

    child = build("S>second S>first", second=hand_up("second", "x"), first=hand_up("first", "y")).compile()
    graph = build("S>child", child=lambda state: child.invoke(state), x=None, y=None).compile(saver)
    assert invoke(graph, {}, THREAD)["log"] == ["first", "second", "x", "y"]


def test_an_unknown_key_is_dropped_with_one_warning_that_names_the_nearest(invoke):
    graph = build("S>a", a=lambda state: {"valeu": 1}).compile()
    with pytest.warns(UserWarning, match="'a'.*'valeu'.*'value'") as caught:
        assert invoke(graph, {"log": []}) == invoke(graph, {"log": []}) == {"log": []}
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("config", "options", "named"),
    [
        ({}, {"interrupt_before": ["frist"]}, "frist"),
        ({}, {"stream_mode": "update"}, "update"),
        ({"checkpoint_id": "1f000000-0000-6000-8000-000000000000"}, {}, "1f000000"),
    ],
)
def test_a_typo_in_a_call_raises_before_anything_runs(invoke, saver, config, options, named):
    builder = build("S>first")
    graph = builder.compile(saver)
    invoke(graph, {}, THREAD)
    before = history(graph)
    with pytest.raises(ValueError, match=named):
        invoke(graph, {}, {"configurable": {"thread_id": "t", **config}}, **options)
    assert (builder.ran, history(graph)) == (["first"], before)


def test_the_chunks_of_a_failed_attempt_can_be_told_apart_on_request():
    def node(state, writer, runtime):
        writer(attempt := runtime.execution_info.node_attempt)
        if attempt == 1:
            raise ConnectionError
        return {"log": [attempt]}

    graph = build("S>a", a=node).set_node_defaults(retry_policy=RetryPolicy(0, jitter=False)).compile()
    modes = ["custom", "updates"]
    assert list(graph.stream({}, stream_mode=modes)) == [
        ("custom", 1),
        ("custom", 2),
        ("updates", {"a": {"log": [2]}}),
    ]
    marked = [(part["type"], part["attempt"]) for part in graph.stream({}, stream_mode=modes, attempts=True)]
    assert marked == [("custom", 1), ("attempt_failed", 1), ("custom", 2), ("updates", 2)]
