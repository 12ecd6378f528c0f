import asyncio
import threading
from dataclasses import dataclass

import pytest

from tests.graph.running.support import (
    THREAD,
    Flaky,
    Inner,
    Runs,
    State,
    asks,
    chain,
    fails,
    logs,
    saved,
    side_by_side,
)
from tests.waiting import PATIENCE
from wireloop.checkpoint.errors import UnstorableValueError
from wireloop.config import get_stream_writer
from wireloop.errors import NodeTimeoutError
from wireloop.graph import START, StateGraph
from wireloop.types import Command, GraphOutput, Send

NEW = {"log": []}


def test_no_step_starts_until_the_reader_asks_for_more(way):
    runs = Runs()
    chunks = way(chain(a=runs.counting("a", logs("a")), b=runs.counting("b", logs("b"))).compile()).stream(
        NEW
    )
    assert not runs
    assert (next(chunks), runs) == ({"a": {"log": ["a"]}}, {"a": 1})
    chunks.close()
    assert runs == {"a": 1}


def test_a_custom_chunk_arrives_while_its_lone_node_still_runs(way):
    was_read = threading.Event()

    def node(state, writer):
        writer("early")
        return {"value": was_read.wait(PATIENCE)}

    chunks = way(chain(a=node).compile()).stream(
        NEW, {"max_concurrency": 1}, stream_mode=["custom", "updates"]
    )
    assert next(chunks) == ("custom", "early")
    was_read.set()
    assert [*chunks] == [("updates", {"a": {"value": True}})]


def test_a_tasks_start_is_read_before_it_ends(way):
    runs = Runs()
    chunks = way(chain(a=runs.counting("a", logs("a"))).compile()).stream(NEW, stream_mode="tasks")
    assert (next(chunks)["triggers"], runs) == (("branch:to:a",), {})
    assert next(chunks)["result"] == {"log": ["a"]}


def test_a_siblings_update_arrives_while_the_other_still_runs(way):
    was_read = threading.Event()
    chunks = way(
        side_by_side(a=lambda state: {"value": was_read.wait(PATIENCE)}, b=logs("b")).compile()
    ).stream(NEW)
    assert next(chunks) == {"b": {"log": ["b"]}}
    was_read.set()
    assert [*chunks] == [{"a": {"value": True}}]


def test_chunks_made_before_an_error_come_first(way):
    chunks = way(chain(a=logs("a"), b=fails(1)).compile()).stream(NEW, stream_mode=["updates", "tasks"])
    seen = []
    with pytest.raises(Flaky):
        seen.extend(chunks)
    assert [mode for mode, _ in seen] == ["tasks", "updates", "tasks", "tasks", "tasks"]
    assert isinstance(seen[-1][1]["error"], Flaky)


def test_a_values_chunk_does_not_change_afterwards(way):
    chunks = [*way(chain(a=logs("a"), b=logs("b")).compile()).stream(NEW, stream_mode="values")]
    assert chunks == [{"log": []}, {"log": ["a"]}, {"log": ["a", "b"]}]


def test_a_closed_stream_keeps_its_steps_and_frees_its_thread(way):
    runs = Runs()
    graph = way(saved(chain(a=runs.counting("a", logs("a")), b=logs("b"))))
    chunks = graph.stream(NEW, THREAD)
    next(chunks)
    chunks.close()
    assert (graph.invoke(None, THREAD), runs) == ({"log": ["a", "b"]}, {"a": 1})


def test_closing_an_async_stream_cancels_its_running_nodes():
    endings = []

    async def slow(state, writer):
        writer("begun")
        try:
            await asyncio.Event().wait()
        finally:
            endings.append("cancelled")

    async def read_one():
        chunks = chain(a=slow).compile().astream(NEW, stream_mode="custom")
        await anext(chunks)
        await chunks.aclose()
        return [*endings]

    assert asyncio.run(read_one()) == ["cancelled"]


def test_a_subgraphs_chunks_show_only_on_request(way):
    child = chain(Inner, x=lambda state: get_stream_writer()("inside")).compile()
    graph = way(chain(child=child).compile())
    assert [*graph.stream({"value": 1}, stream_mode="custom")] == []
    [((part,), chunk)] = graph.stream({"value": 1}, stream_mode="custom", subgraphs=True)
    assert (part.partition(":")[0], chunk) == ("child", "inside")


def test_v2_gives_the_state_as_its_class_and_the_questions_beside_it(way):
    @dataclass
    class Typed:
        value: int = 0

    graph = way(chain(Typed, a=lambda state: {"value": state.value + 1}, b=asks("?", "value")).compile())
    *_, last = graph.stream(Typed(1), stream_mode="values", version="v2")
    assert (last["data"], [asked.value for asked in last["interrupts"]]) == (Typed(2), ["?"])
    output = graph.invoke(Typed(1), version="v2")
    assert isinstance(output, GraphOutput)
    assert (output.value, len(output.interrupts)) == (Typed(2), 1)


def test_output_keys_narrow_results_and_chunks(way):
    graph = way(chain(a=lambda state: {"log": ["a"], "value": 1}, b=logs("b")).compile())
    assert graph.invoke(NEW, output_keys="value") == 1
    assert [*graph.stream(NEW, output_keys=["value"])] == [{"a": {"value": 1}}, {"b": None}]


def test_a_state_without_fields_streams_its_one_value(way):
    graph = way(chain(str, a=str.upper).compile())
    assert [*graph.stream("x", stream_mode=["values", "updates"])] == [
        ("values", "x"),
        ("updates", {"a": "X"}),
        ("values", "X"),
    ]


def test_a_key_written_twice_shows_both_writes(way):
    graph = way(chain(a=lambda state: Command(update=[("log", [1]), ("log", [2])])).compile())
    assert graph.invoke(NEW, stream_mode="updates") == [{"a": [{"log": [1]}, {"log": [2]}]}]
    assert graph.invoke(NEW, stream_mode="tasks")[1]["result"] == {"log": {"$writes": [[1], [2]]}}


def test_an_assigned_stream_mode_is_the_default(way):
    graph = chain(a=logs("a")).compile()
    graph.stream_mode = "values"
    assert [*way(graph).stream(NEW)] == [{"log": []}, {"log": ["a"]}]


def test_print_mode_prints_and_changes_no_result(way, capsys):
    assert way(chain(a=logs("a")).compile()).invoke(NEW, print_mode="updates") == {"log": ["a"]}
    assert capsys.readouterr().out == "[updates] {'a': {'log': ['a']}}\n"


def test_a_state_that_cannot_become_its_class_fails_a_v2_stream(way):
    @dataclass
    class Needs:
        value: int
        other: int

    builder = StateGraph(Needs).add_node("a", logs("a"), input_schema=State).set_entry_point("a")
    with pytest.raises(TypeError, match="other"):
        [*way(builder.compile()).stream({"value": 1}, stream_mode="values", version="v2")]


def test_an_error_handler_ends_a_task_but_starts_none(way):
    builder = StateGraph(State).add_node("a", fails(1), error_handler=logs("handled")).add_edge(START, "a")
    chunks = way(builder.compile()).stream({}, stream_mode="tasks")
    assert [(chunk["name"], "result" in chunk) for chunk in chunks] == [
        ("a", False),
        ("a", True),
        ("__error_handler__a", True),
    ]


def test_steps_that_make_no_chunk_need_no_word_from_the_reader_but_one_that_does_waits_for_it(way):
    runs = Runs()
    quiet, loud = (
        runs.counting("quiet", logs("q")),
        runs.counting("loud", lambda _: get_stream_writer()("hi")),
    )
    chunks = way(chain(a=quiet, b=quiet, c=loud, d=quiet, e=loud).compile()).stream(NEW, stream_mode="custom")
    assert next(chunks) == "hi"
    chunks.close()
    assert runs == {"quiet": 2, "loud": 1}


def test_an_update_chunk_is_not_the_nodes_own_dict(way):
    result = {"value": 1}
    for builder in (chain, side_by_side):
        chunks = [*way(builder(a=lambda _: result, b=lambda _: None).compile()).stream(NEW)]
        assert {"b": None} in chunks
        (update,) = [chunk["a"] for chunk in chunks if "a" in chunk]
        assert update == result and update is not result


def test_an_update_that_cannot_be_saved_is_streamed_once(way):
    chunks = []
    with pytest.raises(UnstorableValueError):
        chunks += way(saved(chain(a=lambda _: {"value": threading.Lock()}))).stream(NEW, THREAD)
    assert [[*chunk] for chunk in chunks] == [["a"]]


def test_streamed_sends_keep_their_timeouts():
    async def stall(_):
        await asyncio.sleep(PATIENCE)

    builder = StateGraph(State).add_node(stall)
    graph = builder.add_conditional_edges(START, lambda _: [Send("stall", 0, timeout=0.01)] * 2).compile()
    with pytest.raises(NodeTimeoutError):
        asyncio.run(graph.ainvoke(NEW, stream_mode="updates"))
