"""Config, options, hooks, events and stopping."""

import asyncio
import json
import pickle
import shlex
import sys
import threading
from contextvars import ContextVar
from dataclasses import dataclass

import cloudpickle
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
from wireloop.config import get_config, get_store, get_stream_writer
from wireloop.errors import GraphDrained, NodeCancelledError
from wireloop.graph import END, START, StateGraph
from wireloop.runtime import RunControl, Runtime, get_runtime
from wireloop.store.memory import InMemoryStore
from wireloop.types import RetryPolicy

NEW = {"log": []}


def test_bound_and_given_configs_add_up_and_the_callers_dict_is_left_alone(way):
    graph = chain(a=lambda state: {"value": get_config()}).compile()
    bound = graph.with_config({"tags": ["bound"], "configurable": {"x": 1, "y": 1}}, metadata={"m": 1})
    given = {"tags": ["given"], "y": 2, "thread_id": 7}
    seen = way(bound).invoke(NEW, given)["value"]
    assert (seen["tags"], seen["configurable"]["x"], seen["configurable"]["y"]) == (["bound", "given"], 1, 2)
    assert {"m": 1, "thread_id": 7, "langgraph_node": "a", "langgraph_step": 1}.items() <= seen[
        "metadata"
    ].items()
    assert (given, graph.config) == ({"tags": ["given"], "y": 2, "thread_id": 7}, None)


def test_a_subgraph_inherits_context_store_and_tags(way):
    @dataclass
    class Context:
        user: str

    def inside(state):
        return {"value": (get_runtime().context, get_store(), get_config()["tags"])}

    builder = StateGraph(State, Context).add_node("a", chain(Inner, x=inside).compile()).add_edge(START, "a")
    output = way(builder.compile(store=(store := InMemoryStore()))).invoke(
        NEW, {"tags": ["t"]}, context={"user": "kim"}
    )
    assert output["value"] == (Context("kim"), store, ["t"])


def test_execution_info_counts_attempts_of_one_task(way):
    seen, stumble = [], fails(1)

    def node(state, runtime):
        seen.append(runtime.execution_info)
        stumble(state)

    builder = (
        StateGraph(State).add_node("a", node, retry_policy=RetryPolicy(0, jitter=False)).add_edge(START, "a")
    )
    graph = way(saved(builder))
    graph.invoke(NEW, THREAD)
    assert seen[0].patch(node_attempt=2) == seen[1]
    assert [*graph.get_state_history(THREAD)][1].tasks[0].id == seen[0].task_id


def test_a_runtime_is_frozen_and_merges_what_the_other_sets():
    runtime = Runtime(context="mine", previous=1).merge(Runtime(previous=0))
    assert (runtime.context, runtime.previous, runtime.override(context=2).context) == ("mine", 0, 2)
    with pytest.raises(AttributeError):
        runtime.context = 3


@pytest.mark.parametrize("getter", [get_config, get_store, get_stream_writer, get_runtime])
def test_a_getter_outside_a_node_says_so(getter):
    with pytest.raises(RuntimeError, match=f"{getter.__name__}.*outside"):
        getter()


def test_each_task_gets_its_own_copy_of_the_callers_context_variables(way):
    variable = ContextVar("variable", default="caller's")

    def node(state):
        seen = variable.get()
        variable.set("leaked")
        return {"log": [seen]}

    builder = side_by_side(a=node, b=node).add_node("c", node).add_edge("a", "c")
    assert (way(builder.compile()).invoke(NEW), variable.get()) == ({"log": ["caller's"] * 3}, "caller's")


def test_siblings_that_wait_for_each_other_all_finish(way):
    meeting = threading.Barrier(3, timeout=PATIENCE)
    graph = side_by_side(**dict.fromkeys("abc", lambda state: {"log": [meeting.wait()]})).compile()
    assert sorted(way(graph).invoke(NEW)["log"]) == [0, 1, 2]


def test_of_several_errors_the_first_in_write_order_is_raised(way):
    second_has_failed = threading.Event()

    def first(state):
        second_has_failed.wait(PATIENCE)
        raise KeyError("first")

    def second(state):
        second_has_failed.set()
        raise ValueError("second")

    with pytest.raises(KeyError) as raised:
        way(side_by_side(b=second, a=first).compile()).invoke(NEW)
    assert raised.value.__notes__ == ["Raised by node 'a' in step 1."]


def test_a_pause_after_a_fan_out_does_not_show_its_writes_twice(way):
    builder = side_by_side(a=logs("a"), b=logs("b")).add_node("c", asks("?")).add_edge("a", "c")
    assert way(builder.compile()).invoke(NEW)["log"] == ["a", "b"]


def test_a_sync_node_that_raises_cancelled_error_has_failed(way):
    with pytest.raises(NodeCancelledError):
        way(chain(a=fails(1, error=asyncio.CancelledError)).compile()).invoke(NEW)


def test_an_async_node_or_router_under_invoke_is_refused_by_name():
    async def route(state):
        return END

    with pytest.raises(TypeError, match="Node 'a' is async"):
        chain(a=route).compile().invoke(NEW)
    graph = chain(a=logs("a")).add_conditional_edges("a", route).compile()
    with pytest.raises(TypeError, match="Router 'route' is async"):
        graph.invoke(NEW)
    assert (graph.needs_async, asyncio.run(graph.ainvoke(NEW))) == (True, {"log": ["a"]})


def test_a_router_that_blocks_stays_off_the_event_loop():
    async def node(state):
        return {"log": [1], "value": asyncio.get_running_loop()}

    def route(state):
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0.001), state["value"]).result(PATIENCE)
        return "a" if len(state["log"]) < 5 else END

    assert (
        asyncio.run(chain(a=node).add_conditional_edges("a", route).compile().ainvoke(NEW))["log"] == [1] * 5
    )


def test_async_nodes_that_never_wait_can_still_be_cancelled():
    async def node(state):
        return None

    async def run_briefly():
        async with asyncio.timeout(0.01):
            await chain(a=node).add_edge("a", "a").compile().ainvoke(NEW, {"recursion_limit": 10**12})

    with pytest.raises(TimeoutError):
        asyncio.run(run_briefly())


def test_a_step_timeout_cancels_the_step_and_leaves_the_thread_free():
    async def hang(state):
        await asyncio.Event().wait()

    graph = saved(chain(a=hang))
    graph.step_timeout = 0.01
    with pytest.raises(TimeoutError, match="step_timeout"):
        asyncio.run(graph.ainvoke(NEW, THREAD))
    graph.update_state(THREAD, {"log": ["by hand"]}, "a")


def test_a_drain_saves_the_step_and_the_thread_goes_on(way):
    runs = Runs()
    drain = runs.counting("a", lambda state: get_runtime().control.request_drain("deploy") or {"log": ["a"]})
    graph = way(saved(chain(a=drain, b=logs("b"))))
    with pytest.raises(GraphDrained, match="deploy"):
        graph.invoke(NEW, THREAD, control=RunControl())
    assert (graph.invoke(None, THREAD), runs) == ({"log": ["a", "b"]}, {"a": 1})


def test_batch_overlaps_its_calls_and_keeps_their_order(way):
    meeting = threading.Barrier(3, timeout=PATIENCE)

    def node(state):
        meeting.wait()
        return {"value": 6 // state["value"]}

    graph = way(chain(a=node).compile())
    first, failed, last = graph.batch([{"value": value} for value in (1, 0, 2)], return_exceptions=True)
    assert (first["value"], type(failed), last["value"]) == (6, ZeroDivisionError, 3)
    with pytest.raises(ValueError, match="1 inputs but 2 configs"):
        graph.batch([NEW], [{}, {}])


def test_events_tell_a_run_from_start_to_error_with_its_subgraph(way):
    events = []
    graph = way(chain(a=chain(Inner, x=logs("x", "steps")).compile(), b=fails(1)).compile())
    with pytest.raises(Flaky):
        graph.invoke({"value": 0}, on_event=events.append)
    assert [(len(event.namespace), event.kind, event.node_id) for event in events] == [
        (0, "graph_start", None),
        (0, "node_start", "a"),
        (1, "graph_start", None),
        (1, "node_start", "x"),
        (1, "node_finish", "x"),
        (1, "step_end", None),
        (1, "graph_complete", None),
        (0, "node_finish", "a"),
        (0, "step_end", None),
        (0, "node_start", "b"),
        (0, "node_error", "b"),
        (0, "graph_error", None),
    ]


def replying(reply):
    return shlex.join([sys.executable, "-S", "-c", f"print({json.dumps(reply)!r})"])


def test_shell_hooks_change_a_nodes_input_and_block_another(way):
    modify = {
        "event": "PreNodeExecute",
        "command": replying({"action": "modify", "modified_data": {"value": 2}}),
    }
    block = {"event": "PreNodeExecute", "command": replying({"action": "block"}), "match_node_id": "b"}
    builder = chain(a=lambda state: {"log": [state["value"]]}, b=logs("b"), c=logs("c"))
    graph = way(builder.compile(hooks=[{**modify, "match_node_id": "a", "timeout_ms": 30_000}]))
    output = graph.invoke({"value": 1}, global_hooks=[{**block, "timeout_ms": 30_000}])
    assert output == {"log": [2, "c"], "value": 1}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"durability": "exti"}, ValueError, "Did you mean 'exit'"),
        ({"output_keys": "lgo"}, ValueError, "output key"),
        ({"version": "v9"}, ValueError, "'v1', 'v2'"),
        ({"config": {"recursion_limit": 0}}, ValueError, "at least 1"),
        ({"config": {"max_concurrency": "2"}}, ValueError, "max_concurrency"),
        ({"config": "thread-1"}, TypeError, "A config is a dict"),
        ({"checkpoint_during": False}, NotImplementedError, "durability"),
        ({"contxt": 1}, TypeError, "contxt"),
    ],
)
def test_a_bad_option_is_refused_before_anything_runs(way, options, error, message):
    runs = Runs()
    with pytest.raises(error, match=message):
        way(chain(a=runs.counting("a", logs("a"))).compile()).invoke(NEW, **options)
    assert not runs


def test_a_graph_that_has_run_can_go_to_another_process():
    graph = saved(chain(a=logs("a"), b=logs("b")), interrupt_before=["b"], name="named")
    graph.invoke(NEW, THREAD)
    twin = pickle.loads(cloudpickle.dumps(graph))
    assert (twin.name, twin.checkpointer, twin.invoke(NEW)) == ("named", None, {"log": ["a"]})
