import asyncio
import multiprocessing
import operator
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest

from wireloop.checkpoint.memory import InMemorySaver
from wireloop.config import get_config, get_stream_writer
from wireloop.graph import START, StateGraph
from wireloop.store.memory import InMemoryStore
from wireloop.types import Command, RetryPolicy, Send, interrupt

THREAD = {"configurable": {"thread_id": "t", "unit": "kg"}}


class State(TypedDict):
    items: list
    results: Annotated[list, operator.add]


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(params=["threads", "processes"])
def pool(request):
    if request.param == "processes":
        yield request.getfixturevalue("processes")
    else:
        with ThreadPoolExecutor(1, "given") as threads:
            yield threads


def mapping(work, pool, retry=None, **options):
    builder = StateGraph(State).add_node("work", work, retry_policy=retry)
    builder.add_conditional_edges(START, lambda state: [Send("work", item) for item in state["items"]])
    return builder.compile(executor=pool, **options)


@pytest.mark.parametrize("use_async", [False, True])
def test_tasks_run_on_the_executor_with_their_config_and_context(pool, use_async):
    def work(item, runtime):
        here = os.getpid(), threading.current_thread().name
        return {"results": [(f"{item * runtime.context}{get_config()['configurable']['unit']}", here)]}

    graph, call = mapping(work, pool), ({"items": [1, 2, 2]}, THREAD)
    state = asyncio.run(graph.ainvoke(*call, context=10)) if use_async else graph.invoke(*call, context=10)
    assert [text for text, _ in state["results"]] == ["10kg", "20kg", "20kg"]
    assert all(pid != os.getpid() or name.startswith("given") for _, (pid, name) in state["results"])


def test_retries_go_by_the_errors_own_class_and_chunks_come_back(pool):
    class Busy(Exception):
        def __init__(self, item, attempt):
            super().__init__(f"{item} is busy")

    def work(item, runtime):
        get_stream_writer()((item, attempt := runtime.execution_info.node_attempt))
        if attempt < item:
            raise Busy(item, attempt)

    graph = mapping(work, pool, RetryPolicy(0.001, jitter=False, max_attempts=2, retry_on=Busy))
    assert sorted(graph.stream({"items": [1, 2]}, stream_mode="custom")) == [(1, 1), (2, 1), (2, 2)]
    with pytest.raises(Busy, match="3 is busy"):
        graph.invoke({"items": [3]})


def test_questions_are_asked_and_answered_by_id(pool):
    graph = mapping(lambda item: {"results": [item and interrupt(item)]}, pool, checkpointer=InMemorySaver())
    paused = graph.invoke({"items": ["a", "", "b"]}, THREAD)
    answers = {question.id: question.value.upper() for question in paused["__interrupt__"]}
    assert graph.invoke(Command(resume=answers), THREAD)["results"] == ["A", "", "B"]


def test_an_answer_given_at_a_breakpoint_reaches_the_first_question(pool):
    options = {"checkpointer": InMemorySaver(), "interrupt_before": ["work"]}
    graph = mapping(lambda item: {"results": [interrupt(item)]}, pool, **options)
    graph.invoke({"items": ["a"]}, THREAD)
    assert graph.invoke(Command(resume="early"), THREAD)["results"] == ["early"]


def test_a_fan_out_inside_a_fan_out_does_not_wait_for_its_parents_place(pool):
    inner = mapping(lambda item: {"results": [-item]}, pool)
    outer = mapping(lambda items: {"results": inner.invoke({"items": items})["results"]}, pool)
    assert outer.invoke({"items": [[1, 2], [3]]})["results"] == [-1, -2, -3]


@pytest.mark.filterwarnings("ignore:The subgraph")
def test_what_cannot_cross_is_refused_by_name(processes):
    inner = mapping(lambda item: None, None)
    refusals = {
        "its input cannot be pickled": (mapping(lambda item: None, processes), threading.Lock()),
        "its value cannot be pickled": (mapping(lambda item: {"results": [threading.Lock()]}, processes), 1),
        "the store cannot": (
            mapping(lambda item, store: store.get(("a",), "b"), processes, store=InMemoryStore()),
            1,
        ),
        "the journal that its subgraph": (
            mapping(inner, processes, checkpointer=InMemorySaver()),
            {"items": []},
        ),
    }
    for cause, (graph, item) in refusals.items():
        with pytest.raises(TypeError, match=f"Node 'work'.*{cause}"):
            graph.invoke({"items": [item]}, THREAD)
