"""In a dataflow graph or a topology an answer reaches its own question, once, or its sender is told."""

import asyncio

import pytest

from tests.graph.faults import support
from tests.graph.faults.support import in_turn
from wireloop import RunError, interrupt
from wireloop.checkpoint import timeline
from wireloop.checkpoint.errors import UnknownThreadError
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.errors import BadInputError, UnknownInterruptError
from wireloop.types import Command, RetryPolicy


def asking(*questions):
    return lambda value: [interrupt(question) for question in questions]


def open_questions(saver):
    return sorted(asked.value for task in saver.load("t").tasks.values() for asked in task.interrupts)


@pytest.mark.parametrize("answer", [False, 0, "", {}])
def test_a_falsy_answer_is_delivered_and_no_answer_asks_again(build, answer):
    graph = build({"a": asking("why?")}, saver=InMemorySaver())
    graph.run()
    assert list(graph.resume(None).questions) == ["why?"]
    assert repr(graph.resume(answer).values) == repr({"a": [answer]})


def test_an_id_answers_only_its_own_question_and_only_once(build, saver):
    graph = build({"a": asking("one", "two")}, saver=saver)
    first = graph.run().questions["one"]
    with pytest.raises(UnknownInterruptError):
        graph.resume({"0" * 32: "stray"})
    assert saver.thread("t").status == "interrupted"
    second = graph.resume({first: 1}).questions["two"]
    with pytest.raises(UnknownInterruptError):
        graph.resume({first: "again"})
    with pytest.warns(UserWarning, match=first):
        assert graph.resume({first: "again", second: 2}).values == {"a": [1, 2]}


def test_none_is_an_answer_when_it_is_given_by_id(build):
    graph = build({"a": asking("why?")}, saver=InMemorySaver())
    assert graph.resume({graph.run().questions["why?"]: None}).values == {"a": [None]}


def test_an_answer_to_a_finished_thread_warns_and_to_an_unknown_one_raises(build, saver):
    graph = build({"a": in_turn("once")}, saver=saver)
    graph.run()
    with pytest.warns(UserWarning, match="unused"):
        assert graph.resume("yes").values == {"a": "once"}
    with pytest.raises(UnknownThreadError, match="typo"):
        graph.resume("yes", thread="typo")
    with pytest.raises(UnknownThreadError, match="typo"):
        graph.resume("yes", thread="typo")
    assert saver.thread("typo") is None


def test_an_answer_to_a_thread_that_failed_before_it_asked_warns_and_answers_nothing(build):
    graph = build({"a": in_turn(OSError("down"), 1), "b": asking("pay?")}, saver=InMemorySaver())
    with pytest.raises((RunError, OSError)):
        graph.run()
    with pytest.warns(UserWarning, match="unused"):
        assert list(graph.resume("yes").questions) == ["pay?"]


def test_racing_questions_never_get_each_others_answers(build):
    order = ["left", "right"]

    async def ask(name):
        for _ in range(order.index(name) * 3):
            await asyncio.sleep(0)
        return interrupt(name)

    async def both(value):
        answers = await asyncio.gather(ask("left"), ask("right"), return_exceptions=True)
        for answer in sorted(answers, key=lambda it: isinstance(it, str)):
            if isinstance(answer, BaseException):
                raise answer
        return answers

    graph = build({"both": both}, saver=InMemorySaver())
    outcome = graph.run()
    for _ in range(2):
        order.reverse()
        (question,) = outcome.questions
        outcome = graph.resume(f"for {question}")
    assert outcome.values == {"both": ["for left", "for right"]}


def test_questions_asked_in_turn_are_matched_by_position_whatever_their_payload(build):
    clock = iter(range(99))
    graph = build({"a": lambda value: [interrupt(next(clock)) for _ in "12"]}, saver=InMemorySaver())
    graph.run()
    graph.resume("first")
    assert graph.resume("second").values == {"a": ["first", "second"]}


def test_siblings_are_answered_one_at_a_time_and_a_finished_one_runs_once(build, saver):
    graph = build({"a": in_turn("done")}, {"b": asking("b1", "b2")}, {"c": asking("c1")}, saver=saver)
    outcome, answered = graph.run(), []
    while outcome.questions:
        assert open_questions(saver) == sorted(outcome.questions)
        assert not outcome.questions.keys() & answered
        answered.append(last := max(outcome.questions))
        outcome = graph.resume({outcome.questions[last]: last.upper()})
    assert outcome.values == {"a": "done", "b": ["B1", "B2"], "c": ["C1"]}


def test_a_sibling_that_gave_nothing_counts_as_finished(build):
    graph = build({"a": in_turn(None)}, {"b": asking("why?")}, saver=InMemorySaver())
    graph.run()
    assert graph.resume(1).values == {"b": [1]}


def test_an_interrupt_is_not_retried_and_each_attempt_finds_its_answer(build):
    attempts, failing = [], in_turn(ConnectionError(), None)

    def ask(value):
        attempts.append(value)
        answer = interrupt("pay?")
        failing(value)
        return answer

    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)
    graph = build({"a": ask}, saver=InMemorySaver(), retry=retry)
    graph.run()
    assert len(attempts) == 1
    assert (graph.resume(False).values, len(attempts)) == ({"a": False}, 3)


@pytest.mark.parametrize("answer", ["yes", None])
def test_a_thread_that_waits_in_a_renamed_node_is_refused_and_left_for_the_old_graph(build, saver, answer):
    old, new = (build({name: asking("pay?")}, saver=saver) for name in ("approve", "confirm"))
    old.run()
    before = timeline(saver, "t")
    with pytest.raises(BadInputError, match="approve"):
        new.resume(answer)
    assert timeline(saver, "t") | {"updated": 0} == before | {"updated": 0}
    assert old.resume("yes").values == {"approve": ["yes"]}


def test_a_change_that_touches_no_waiting_work_just_works(build):
    saver = InMemorySaver()
    build({"old": str, "ask": asking("pay?")}, saver=saver).run()
    changed = build({"new": str, "ask": asking("pay?"), "added": len}, saver=saver)
    assert changed.resume("yes").values["added"] == 1


def test_a_thread_of_another_kind_of_graph_is_refused_and_left_as_it_was(build):
    saver = InMemorySaver()
    other = support.build("S>a", a=lambda state: {"value": interrupt("pay?")}).compile(saver)
    other.invoke({}, support.THREAD)
    graph = build({"a": str}, saver=saver)
    for call in (graph.run, graph.resume):
        with pytest.raises(BadInputError, match="Thread 't'"):
            call(1)
    assert (saver.thread("t").status, open_questions(saver)) == ("interrupted", ["pay?"])


def test_a_state_graph_leaves_another_kinds_thread_as_it_was(build, saver):
    graph, other = build({"a": asking("pay?")}, saver=saver), support.build("S>a").compile(saver)
    graph.run()
    for given in ({}, None, Command(resume="yes")):
        with pytest.raises(BadInputError, match="not a state graph's"):
            other.invoke(given, support.THREAD)
    with pytest.raises(BadInputError, match="not a state graph's"):
        other.update_state(support.THREAD, {"value": 1}, as_node="a")
    assert graph.resume("mine").values == {"a": ["mine"]}
