"""A conversation that is carried along in another value is not stored again."""

import copy
import dataclasses
import random
from typing import Any, TypedDict

import pytest

from tests.checkpoint.test_changes import edit
from tests.checkpoint.threads import cold, stored_bytes, writing
from tests.checkpoint.values import exactly
from tests.dataflow.running import chain, looping
from tests.graph.topology.support import document, load
from wireloop import Graph, node
from wireloop.checkpoint import prune, timeline
from wireloop.checkpoint.errors import UnstorableValueError
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.checkpoint.records import Question, TaskResult
from wireloop.func import entrypoint, task
from wireloop.graph import END, START, MessagesState, StateGraph
from wireloop.types import Command, Send, interrupt

CONFIG = {"configurable": {"thread_id": "t"}}
TURNS = 24


@dataclasses.dataclass
class Request:
    history: list


def counted(messages):
    return {"messages": [("ai", str(len(messages)))]}


def one_node(work, saver=None, schema=MessagesState):
    return StateGraph(schema).add_node("node", work).add_edge(START, "node").compile(saver)


def chatting(graph, **options):
    def turn(text):
        return [one.content for one in graph.invoke({"messages": [text]}, CONFIG, **options)["messages"]]

    return turn


def in_a_question_and_its_answer(saver):
    def ask(state):
        return counted(interrupt([{"action": "review", "request": Request(state["messages"])}])["edited"])

    graph = one_node(ask, saver)

    def turn(text):
        graph.invoke({"messages": [text]}, CONFIG)
        cold(saver)
        state = graph.get_state(CONFIG)
        shown = state.interrupts[0].value[0]["request"].history
        assert shown == state.values["messages"]
        return [one.content for one in graph.invoke(Command(resume={"edited": shown}), CONFIG)["messages"]]

    return turn


def in_sends_that_each_add_to_it(saver):
    def send(state):
        return [Send("work", {"chat": [*state["messages"], n], "n": n}) for n in range(5)]

    def work(arg):
        assert arg["chat"].pop() == arg["n"]
        return None if arg["n"] else counted(arg["chat"])

    graph = StateGraph(MessagesState).add_node(work).add_conditional_edges(START, send).compile(saver)

    def turn(text):
        graph.invoke({"messages": [text]}, CONFIG, interrupt_before=["work"])
        cold(saver)
        return [one.content for one in graph.invoke(None, CONFIG)["messages"]]

    return turn


def in_a_subgraphs_input_under_another_name(saver):
    child = one_node(lambda state: None, schema=Request)
    graph = one_node(lambda state: counted(child.invoke({"history": state["messages"]})["history"]), saver)
    return chatting(graph)


def in_a_tasks_result(saver):
    @task
    def reply(said):
        return [*said, str(len(said))]

    @entrypoint(saver)
    def chat(text, *, previous=None):
        said = reply([*(previous or []), text]).result()
        interrupt("?")
        return said

    def turn(text):
        chat.invoke(text, CONFIG)
        cold(saver)
        return chat.invoke(Command(resume=True), CONFIG)

    return turn


def in_a_handoff_that_is_stored_at_exit(saver):
    child = one_node(lambda state: Command(graph=Command.PARENT, update=counted(state["messages"]), goto=END))
    return chatting(one_node(child, saver), durability="exit")


def in_a_subgraph_whose_caller_hands_off_at_exit(saver):
    inner = one_node(lambda state: None)

    def hand_off(state):
        return Command(graph=Command.PARENT, update=counted(inner.invoke(state)["messages"]), goto=END)

    return chatting(one_node(one_node(hand_off), saver), durability="exit")


def in_a_send_for_the_parent(saver):
    child = one_node(lambda state: Command(graph=Command.PARENT, goto=sending_to("work")(state)[0]))
    builder = StateGraph(MessagesState).add_node("child", child).add_edge(START, "child")
    return pausing(builder.add_node("work", lambda arg: counted(arg["chat"])).compile(saver))


def pausing(graph, **options):
    """Each turn stops before `work`, and goes on from what is stored."""

    def turn(text):
        graph.invoke({"messages": [text]}, CONFIG, interrupt_before=["work"], **options)
        cold(graph.checkpointer)
        return [one.content for one in graph.invoke(None, CONFIG, **options)["messages"]]

    return turn


def working(route, saver):
    builder = StateGraph(MessagesState).add_conditional_edges(START, route)
    builder.add_node("relay", lambda arg: Command(goto=Send("work", arg)))
    return builder.add_node("work", lambda arg: None if arg["n"] else counted(arg["chat"])).compile(saver)


def sending_to(node):
    return lambda state: [Send(node, {"chat": [*state["messages"]], "n": n}) for n in range(3)]


def in_sends_that_follow_sends(saver):
    return pausing(working(sending_to("relay"), saver))


def in_sends_that_are_stored_at_exit(saver):
    return pausing(working(sending_to("work"), saver), durability="exit")


def in_a_send_that_a_command_brings(saver):
    graph = working(lambda _: END, saver)

    def turn(text):
        chat = graph.invoke({"messages": [text]}, CONFIG)["messages"]
        send = Send("work", {"chat": chat, "n": 0})
        graph.invoke(Command(update={"messages": chat[-1:]}, goto=send), CONFIG)
        return [one.content for one in cold(saver).load("t").values["messages"]]

    return turn


def in_a_topologys_sends(saver):
    def send(state):
        return [Send("work", {"chat": state["log"], "n": n}) for n in range(3)]

    def work(state):
        return None if state["n"] else interrupt("?") and {"log": [str(len(state["chat"]))]}

    described = document("S>send", {"chat": {}, "n": {}})
    described["nodes"]["work"] = {"type": "function"}
    graph = load(described, {"send": send, "work": work}, checkpointer=saver)

    def turn(text):
        graph.run({"log": [text]}, thread_id="t", resume_if_exists=True)
        cold(saver)
        return graph.resume("t", True).values["log"]

    return turn


def in_a_dataflow_graph_that_is_resumed(saver, wrap=list, unwrap=list):
    class Chat(TypedDict):
        chat: Any
        text: str

    def reply(inputs, ctx):
        interrupt("?")
        said = unwrap(inputs["value"])
        return {"value": wrap([*said, {"text": str(len(said))}])}

    inner = chain(reply=reply, wait=lambda inputs, ctx: inputs)

    def node(state):
        said = [*unwrap(state["chat"])] if "chat" in state else []
        return {"chat": inner.run({"x": wrap([*said, {"text": state["text"]}])})["y"]}

    graph = one_node(node, saver, Chat)

    def turn(text):
        graph.invoke({"text": text}, CONFIG)
        cold(saver)
        return [one["text"] for one in unwrap(graph.invoke(Command(resume=True), CONFIG)["chat"])]

    return turn


def in_an_object_that_a_dataflow_graph_is_given(saver):
    return in_a_dataflow_graph_that_is_resumed(saver, Request, lambda request: request.history)


@pytest.mark.parametrize(
    "carried",
    [
        in_a_question_and_its_answer,
        in_sends_that_each_add_to_it,
        in_a_subgraphs_input_under_another_name,
        in_a_tasks_result,
        in_a_handoff_that_is_stored_at_exit,
        in_a_subgraph_whose_caller_hands_off_at_exit,
        in_a_send_for_the_parent,
        in_sends_that_follow_sends,
        in_sends_that_are_stored_at_exit,
        in_a_send_that_a_command_brings,
        in_a_topologys_sends,
        in_a_dataflow_graph_that_is_resumed,
        in_an_object_that_a_dataflow_graph_is_given,
    ],
)
def test_a_thread_grows_by_what_is_new_in_a_conversation_that_is_carried(saver, carried):
    turn, said, sizes = carried(saver), [], []
    for number in range(TURNS):
        said += f"{number:>1000}", str(len(said) + 1)
        assert turn(said[-2]) == said
        sizes.append(stored_bytes(saver))
    assert sizes[-1] - sizes[-9] < 1.2 * (sizes[-9] - sizes[-17])
    prune(saver, keep_last=1)
    assert turn("last") == [*said, "last", str(len(said) + 1)]


def test_questions_that_stay_open_are_not_stored_again_at_each_answer(saver):
    def ask(number):
        return {"messages": [interrupt(f"{number:>5000}")]}

    builder = StateGraph(MessagesState).add_node(ask)
    graph = builder.add_conditional_edges(START, lambda _: [Send("ask", n) for n in range(20)]).compile(saver)
    result = graph.invoke({"messages": []}, CONFIG)
    while asked := result.get("__interrupt__"):
        assert [*graph.get_state(CONFIG).interrupts] == asked
        result = graph.invoke(Command(resume={asked[0].id: asked[0].value.strip()}), CONFIG)
    assert [one.content for one in result["messages"]] == [*map(str, range(20))]
    assert stored_bytes(saver) < 2.5 * 20 * 5000


def test_a_question_that_is_asked_otherwise_the_next_time_is_stored_again(saver):
    wordings = [1, True]
    builder = StateGraph(MessagesState).add_node("a", lambda _: interrupt("a") and None)
    builder.add_node("b", lambda _: interrupt(wordings.pop(0))).add_edge(START, "a").add_edge(START, "b")
    graph = builder.compile(saver)
    first, _ = graph.invoke({"messages": []}, CONFIG)["__interrupt__"]
    graph.invoke(Command(resume={first.id: "yes"}), CONFIG)
    assert graph.get_state(CONFIG).interrupts[0].value is True


def test_a_refusal_names_its_place_in_a_value_that_borrows(saver):
    graph = one_node(lambda state: interrupt({"chat": [*state["messages"], object()]}), saver)
    with pytest.raises(UnstorableValueError, match=r'interrupt\["chat"\]\[9\] from node .node.'):
        graph.invoke({"messages": [f"{n:>100}" for n in range(9)]}, CONFIG)


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_commands_send_is_kept_as_given_while_its_update_changes_the_lender(saver, durability):
    class Rows(TypedDict):
        rows: list
        seen: list

    builder = StateGraph(Rows).add_node("work", lambda arg: interrupt("?") and {"seen": arg["rows"]})
    graph = builder.add_conditional_edges(START, lambda _: END).compile(saver)
    rows = [f"{n:>100}" for n in range(9)]
    graph.invoke({"rows": rows}, CONFIG)
    command = Command(update={"rows": rows[:0:-1]}, goto=Send("work", {"rows": rows}))
    graph.invoke(command, CONFIG, durability=durability)
    cold(saver)
    assert graph.invoke(Command(resume=True), CONFIG) == {"rows": rows[:0:-1], "seen": rows}


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_dataflow_run_asks_with_what_is_on_its_wires(saver, durability):
    @node
    def review(rows):
        return interrupt({"first": rows})[1:] + interrupt({"second": rows[1:]})[:2]

    graph = Graph("reviewing", step_budget=3)
    loop, body = graph.loop(carry=["rows"]), graph.add(review)
    loop.seed("rows", graph.graph_in("rows").out("value"))
    loop.feed("rows", body.in_("rows"))
    loop.carry("rows", body.out("value"))
    loop.final("rows") >> graph.graph_out("rows").in_("value")
    rows, thread = [f"{n:>100}" for n in range(9)], {"thread_id": "t", "durability": durability}
    result = graph.run({"rows": rows}, checkpointer=saver, **thread)
    for _ in range(3):
        for name, asked in ("first", rows), ("second", rows[1:]):
            assert timeline(cold(saver), "t")["interrupts"][0]["value"] == {name: asked}
            prune(saver, keep_last=1)
            result = graph.run(resume=asked, checkpointer=saver, **thread)
        rows = rows[1:] + rows[1:3]
    assert result["rows"] == rows


def test_a_dataflow_run_grows_by_what_is_new_in_what_it_asks_or_hands_on(saver):
    inner = chain(add=lambda inputs, _: {"value": [*inputs["value"], f"{len(inputs['value']):>1000}"]})
    graph = looping(
        TURNS,
        ask=lambda inputs, _: {"value": interrupt({"chat": inputs["value"]})},
        call=lambda inputs, _: {"value": inner.run({"x": inputs["value"]})["y"]},
    )
    thread, sizes = {"checkpointer": saver, "thread_id": "t"}, []
    result = graph.run({"x": []}, **thread)
    for _ in range(TURNS):
        sizes.append(stored_bytes(cold(saver)))
        result = graph.run(resume=result.interrupts[0].value["chat"], **thread)
    assert result["y"] == [f"{number:>1000}" for number in range(TURNS)]
    assert cold(saver).load("t", saver.namespaces("t")[-1]).values["outputs/y"] == result["y"]
    assert sizes[-1] - sizes[-9] < 1.2 * (sizes[-9] - sizes[-17])


def test_input_that_borrows_keeps_its_order(saver):
    texts = {key: key * 600 for key in "abc"}
    graph = one_node(lambda _: None, saver, TypedDict("Texts", dict.fromkeys(texts, str)))
    graph.invoke(texts, CONFIG)
    graph.invoke(texts | {"a": "new"}, CONFIG)
    assert [*[*cold(saver).history("t")][2].values][3:] == ["~input:a", "~input:b", "~input:c"]


def test_wide_input_is_not_compared_key_by_key(monkeypatch):
    keys, looks = [f"key{n}" for n in range(1000)], []
    graph = one_node(lambda _: None, InMemorySaver(), TypedDict("Wide", dict.fromkeys(keys, list)))
    graph.invoke({key: [1, 2, 3, 4] for key in keys}, CONFIG)
    monkeypatch.setattr("wireloop.checkpoint.loans._has_middle", lambda *_: looks.append(1))
    assert graph.invoke(given := {key: [5, 6, 7, 8] for key in keys}, CONFIG) == given
    assert len(looks) < 200 * len(keys)


def large_value(rng):
    rows = [{"n": n, "text": rng.randbytes(20).hex(), "tags": [n, 1.0]} for n in range(rng.randrange(4, 30))]
    as_dict = {row["text"]: row for row in rows}
    return rng.choice([rows, as_dict, dict(enumerate(rows)), tuple(rows), rng.randbytes(600).hex()])


def carrying(rng, state, depth=0):
    key = rng.choice([*state])
    if depth == 3 or rng.random() < 0.3:
        part = copy.deepcopy(state[key])
        if type(part) in (list, dict) and rng.random() < 0.7:
            edit(part, rng)
        return part
    parts = [carrying(rng, state, depth + 1) for _ in range(rng.randrange(1, 4))]
    named = {rng.choice([key, "v", "$", "other", 1]): part for part in parts}
    return rng.choice([parts, tuple(parts), Request(parts), named, named])


@pytest.mark.parametrize("seed", range(30))
def test_what_borrows_comes_back_exactly_however_its_lenders_change(seed):
    rng, saver, expected = random.Random(seed), InMemorySaver(), []
    state = {key: large_value(rng) for key in "abv"}
    with writing(saver) as writer:
        writer.commit(state, step=0)
        for step in range(1, 9):
            asked, carried = carrying(rng, state), {f"~{step}:a": carrying(rng, state)}
            writer.record_interrupts("asker", "asker", [Question("id", asked)])
            for value in state.values():
                if type(value) in (list, dict):
                    edit(value, rng)
            results = [TaskResult("0", "node", [*carried.items()])] * (step % 2)
            writer.commit(state | carried, step=step, results=results, removed=[f"~{step - 1}:a"])
            expected.append((exactly(asked), exactly(dict(sorted((state | carried).items())))))
    history = [*cold(saver).history("t")][::-1]
    for (asked, values), before, after in zip(expected, history, history[1:], strict=False):
        assert exactly(before.tasks["asker"].interrupts[0].value) == asked
        assert exactly(dict(sorted(after.values.items()))) == values
        assert exactly(dict(sorted(cold(saver).load("t", "", after.id).values.items()))) == values
