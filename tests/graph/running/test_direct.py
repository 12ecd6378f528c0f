"""The scheduler calls plain nodes itself and makes their tasks only on demand, which nobody can tell."""

import asyncio
import operator
import sys
import threading
import time
from contextvars import ContextVar, copy_context
from itertools import count
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel, ValidationError

from tests.graph.running.support import AT_ONCE, THREAD, Flaky, fails
from tests.waiting import PATIENCE
from wireloop.checkpoint.memory import InMemorySaver, MemoryStorage
from wireloop.config import get_config
from wireloop.errors import GraphRecursionError, InvalidUpdateError, NodeTimeoutError
from wireloop.func import task
from wireloop.graph import END, START, StateGraph, add_messages
from wireloop.graph.ending import end_run
from wireloop.runtime import get_runtime
from wireloop.types import Send


class State(TypedDict):
    n: int
    seen: Annotated[list, operator.add]


def looping(node, router, saver=None, **policies):
    return (
        StateGraph(State)
        .add_node("a", node, **policies)
        .add_edge(START, "a")
        .add_conditional_edges("a", router)
        .compile(saver)
    )


def side_by_side(**nodes):
    builder = StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder.compile()


def test_code_that_outlives_its_node_still_finds_that_task():
    kept = []

    def node(state):
        kept.append(copy_context())
        return {"n": state["n"] + 1}

    looping(node, lambda state: "a" if state["n"] < 3 else END).invoke({"n": 0})
    assert [context.run(get_config)["metadata"]["langgraph_step"] for context in kept] == [1, 2, 3]
    assert kept[0].run(get_config) is kept[0].run(get_config)


def test_siblings_that_ask_for_their_task_keep_their_place_among_those_that_do_not():
    graph = side_by_side(
        a=lambda state: {"seen": ["a"]},
        b=lambda state, config: {"seen": [config["metadata"]["langgraph_node"]]},
        c=lambda state: {"seen": ["c"]},
    )
    assert graph.invoke({"seen": ["input"]})["seen"] == ["input", "a", "b", "c"]


def test_siblings_that_write_one_key_are_named():
    with pytest.raises(InvalidUpdateError, match="written by 'a', 'b'"):
        side_by_side(a=lambda state: {"n": 1}, b=lambda state: {"n": 2}).invoke({"n": 0})


def test_a_failing_router_names_its_node_and_step():
    with pytest.raises(ZeroDivisionError) as raised:
        looping(lambda state: {"n": state["n"] - 1}, lambda state: 1 / state["n"] and "a").invoke({"n": 2})
    assert raised.value.__notes__ == ["Raised by node 'a' in step 2."]


def test_a_config_of_only_the_recursion_limit_is_kept_and_shown():
    limits = []

    def node(state, config):
        limits.append(config["recursion_limit"])
        return {"n": 1}

    with pytest.raises(GraphRecursionError, match="limit of 3"):
        looping(node, lambda state: "a").invoke({"n": 0}, {"recursion_limit": 3})
    assert limits == [3, 3, 3]


def add_one(state):
    return {"n": state["n"] + 1}


async def add_one_async(state):
    return add_one(state)


saved_or_not = pytest.mark.parametrize("make_saver", [lambda: None, InMemorySaver], ids=["unsaved", "saved"])


@saved_or_not
def test_async_nodes_that_never_wait_let_the_loop_run_and_can_be_cancelled(make_saver):
    graph = looping(add_one_async, lambda state: "a", make_saver())

    async def main():
        run = asyncio.create_task(graph.ainvoke({"n": 0}, THREAD | {"recursion_limit": 10**9}))
        for _ in range(3):
            await asyncio.sleep(0)
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run

    asyncio.run(main())


@saved_or_not
def test_no_sync_node_starts_after_its_async_caller_has_cancelled(make_saver):
    calls, entered, cancelled = [], threading.Event(), threading.Event()

    def node(state):
        calls.append(state["n"])
        entered.set()
        cancelled.wait()
        return add_one(state)

    async def main():
        run = asyncio.create_task(looping(node, lambda state: "a", make_saver()).ainvoke({"n": 0}, THREAD))
        await asyncio.to_thread(entered.wait)
        run.cancel()
        await asyncio.sleep(0)
        cancelled.set()
        await asyncio.wait([run])
        assert run.cancelled()

    asyncio.run(main())
    assert calls == [0]


@saved_or_not
def test_each_node_and_router_of_an_async_run_is_called_in_its_own_place(make_saver):
    on_loop = []

    def note(name):
        on_loop.append((name, threading.current_thread() is threading.main_thread()))

    async def awaited(state):
        note("awaited")
        return add_one(state)

    builder = StateGraph(State).add_node(awaited).add_edge(START, "awaited").add_edge("called", "awaited")
    builder.add_node("called", lambda state: note("called") or add_one(state))
    ahead = iter(["awaited", "called", ["awaited", "called"]])
    builder.add_conditional_edges("awaited", lambda state: note("router") or next(ahead, END))
    with pytest.raises(InvalidUpdateError):
        asyncio.run(builder.compile(make_saver()).ainvoke({"n": 0}, THREAD))
    assert {*on_loop} == {("awaited", True), ("called", False), ("router", False)}


@pytest.mark.parametrize("fans_out", [False, True])
def test_a_retry_knows_when_the_first_attempt_began_though_that_never_asked(way, fans_out):
    attempts = []

    def node(state):
        attempts.append(time.time())
        if len(attempts) == 1:
            raise Flaky
        return {"seen": [get_runtime().execution_info]}

    builder = StateGraph(State).add_node("a", node, retry_policy=AT_ONCE).add_edge(START, "a")
    if fans_out:
        builder.add_node("b", lambda state: None).add_edge(START, "b")
    [info] = way(builder.compile()).invoke({"n": 0})["seen"]
    assert info.node_attempt == 2
    assert info.node_first_attempt_time <= attempts[0]


def test_a_failing_router_retries_its_node(way):
    calls = []
    graph = looping(
        lambda state: calls.append(1) or add_one(state), fails(2, lambda state: END), retry_policy=AT_ONCE
    )
    assert way(graph).invoke({"n": 0})["n"] == 1
    assert len(calls) == 3


def test_the_timeout_of_a_send_holds_in_a_sync_call():
    class Either:
        def invoke(self, state, config):
            return add_one(state)

        async def ainvoke(self, state, config):
            await asyncio.Event().wait()

    builder = StateGraph(State).add_node("a", Either())
    builder.add_conditional_edges(START, lambda state: [Send("a", state, timeout=0.01)])
    with pytest.raises(NodeTimeoutError):
        builder.compile().invoke({"n": 0})


def test_the_timeouts_of_sends_hold_after_a_resume():
    async def waits(state):
        await asyncio.sleep(PATIENCE)

    builder = StateGraph(State).add_node("a", waits)
    builder.add_conditional_edges(START, lambda state: [Send("a", state, timeout=0.01)] * 2)
    graph = builder.compile(InMemorySaver())
    asyncio.run(graph.ainvoke({"n": 0}, THREAD, interrupt_before=["a"]))
    with pytest.raises(NodeTimeoutError):
        asyncio.run(graph.ainvoke(None, THREAD))


@saved_or_not
def test_a_runtime_that_is_read_later_tells_of_its_own_task(make_saver):
    runtimes, configs = [], []

    def node(state, runtime):
        runtimes.append(runtime)
        return add_one(state)

    def router(state, config):
        configs.append(config["configurable"])
        return "a" if state["n"] < 3 else END

    looping(node, router, make_saver()).invoke({"n": 0}, THREAD)
    told = [(it.execution_info.checkpoint_id, it.execution_info.checkpoint_ns) for it in runtimes]
    assert told == [(place["checkpoint_map"][""], place["checkpoint_ns"]) for place in configs]
    assert len({*told}) == 3


@pytest.mark.parametrize("inside", ["a task", "an unsaved subgraph"])
def test_a_runtime_that_is_read_later_names_the_node_that_it_was_inside(inside):
    runtimes = []

    def keep(state):
        runtimes.append(get_runtime())

    child = StateGraph(dict).add_node(keep).add_edge(START, "keep").compile(checkpointer=False)
    call = (lambda: task(keep)({}).result()) if inside == "a task" else (lambda: child.invoke({}))
    builder = StateGraph(dict).add_node("a", lambda state: call() and None).add_edge(START, "a")
    graph = builder.compile(InMemorySaver())
    graph.invoke({}, THREAD)
    (node,) = [*graph.get_state_history(THREAD)][1].tasks
    assert runtimes[0].execution_info.checkpoint_ns.startswith(f"a:{node.id}|keep:")


def test_an_empty_dict_from_a_sibling_is_a_write_to_a_state_without_fields():
    builder = StateGraph(Annotated[dict, lambda _, new: new])
    builder.add_node("a", lambda state: {}).add_node("b", lambda state: None)
    assert builder.add_edge(START, "a").add_edge(START, "b").compile().invoke({"old": 1}) == {}


@pytest.mark.parametrize("update", [{"n": 1}, {"seen": [1]}, None])
@pytest.mark.parametrize("make_saver", [lambda: None, InMemorySaver])
def test_a_router_has_the_context_variables_of_the_caller_whatever_its_node_returns(way, make_saver, update):
    variable, read = ContextVar("variable", default="caller"), []

    def node(state):
        variable.set("node")
        return update

    def router(state):
        read.append((variable.get(), get_config()["metadata"]["langgraph_node"]))
        return END

    way(looping(node, router, make_saver())).invoke({"n": 0}, THREAD)
    assert read == [("caller", "a")]


def test_a_retry_does_not_run_as_part_of_handling_the_first_error(way):
    handling = []

    def node(state):
        handling.append(sys.exception())
        raise Flaky

    with pytest.raises(Flaky) as raised:
        way(looping(node, lambda state: END, retry_policy=AT_ONCE)).invoke({"n": 0})
    assert handling == [None, None, None]
    assert raised.value.__context__ is None


def test_an_error_keeps_its_context_in_a_graph_that_is_called_while_handling_another():
    def node(state):
        try:
            return state["missing"]
        except KeyError:
            raise Flaky  # noqa: B904

    try:
        raise OSError
    except OSError:
        with pytest.raises(Flaky) as raised:
            looping(node, lambda state: END).invoke({"n": 0})
    assert type(raised.value.__context__) is KeyError


def test_a_sibling_whose_input_is_invalid_fails_a_saved_run_with_that_error(way):
    class Strict(BaseModel):
        n: int

    builder = StateGraph(State).add_node("a", lambda state: None, input_schema=Strict)
    builder.add_node("b", lambda state: None).add_edge(START, "a").add_edge(START, "b")
    with pytest.raises(ValidationError):
        way(builder.compile(InMemorySaver())).invoke({"n": "many"}, THREAD)


def test_ctrl_c_just_after_the_last_step_keeps_that_step_and_frees_the_thread():
    def press(frame, event, _):
        if event == "call" and frame.f_code is end_run.__code__:
            raise KeyboardInterrupt

    graph = looping(lambda state: {"n": 1}, lambda state: END, InMemorySaver())
    sys.setprofile(press)
    try:
        with pytest.raises(KeyboardInterrupt):
            graph.invoke({"n": 0}, THREAD)
    finally:
        sys.setprofile(None)
    assert graph.get_state(THREAD)[:2] == ({"n": 1, "seen": []}, ())
    assert graph.invoke({"n": 0}, THREAD)["n"] == 1


@saved_or_not
def test_the_result_of_a_node_that_a_cancelled_caller_has_left_behind_is_dropped(make_saver):
    has_begun, may_end, has_ended = threading.Event(), threading.Event(), threading.Event()
    heard = []

    def node(state):
        has_begun.set()
        assert may_end.wait(PATIENCE)
        return {"n": 1}

    def on_event(event):
        heard.append((event.kind, event.status))
        has_ended.set()

    async def main():
        graph = looping(node, lambda state: heard.append("router") or END, make_saver())
        call = asyncio.create_task(graph.ainvoke({"n": 0}, THREAD, on_event=on_event))
        assert await asyncio.to_thread(has_begun.wait, PATIENCE)
        call.cancel()
        await asyncio.wait([call])
        may_end.set()
        assert await asyncio.to_thread(has_ended.wait, PATIENCE)

    on_event.kinds = {"graph_complete", "graph_error"}
    asyncio.run(main())
    assert heard == [("graph_complete", "cancelled")]


def test_ctrl_c_as_a_thread_in_memory_is_freed_never_loses_it():
    for call in count():
        calls = count()

        def press(frame, event, _, calls=calls, call=call):
            if event == "c_return" and frame.f_code is MemoryStorage.release.__code__ and next(calls) == call:
                raise KeyboardInterrupt

        graph = looping(lambda state: {"n": 1}, lambda state: END, InMemorySaver())
        sys.setprofile(press)
        try:
            graph.invoke({"n": 0}, THREAD)
            break
        except KeyboardInterrupt:
            assert graph.get_state(THREAD).values == {"n": 1, "seen": []}
        finally:
            sys.setprofile(None)
    assert call > 0


@saved_or_not
def test_a_router_the_stream_and_the_state_agree_on_a_step_that_is_reduced_once(way, make_saver):
    reduced, routed = [], []

    class Chat(TypedDict):
        messages: Annotated[list, add_messages]
        total: Annotated[int, lambda total, more: reduced.append(more) or total + more]

    def router(state):
        routed.append((state["total"], state["messages"][-1].id))
        return "a" if state["total"] < 4 else END

    builder = StateGraph(Chat).add_node("a", lambda state: {"messages": ["hi"], "total": 2})
    graph = way(builder.add_edge(START, "a").add_conditional_edges("a", router).compile(make_saver()))
    chunks = [*graph.stream({"messages": []}, THREAD, stream_mode=["updates", "values"])]
    told = [chunk["a"]["messages"][0].id for mode, chunk in chunks if mode == "updates"]
    assert told == [message.id for message in chunks[-1][1]["messages"]]
    assert routed == [(2, told[0]), (4, told[1])]
    assert reduced == [2, 2]
