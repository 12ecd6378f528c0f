import pickle
import random
import subprocess
import sys
import textwrap
from uuid import UUID

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, RemoveMessage, ToolMessage
from langgraph.graph import add_messages as langgraph_add_messages

from wireloop.graph.message import REMOVE_ALL_MESSAGES, Message, add_messages


def said(*ids):
    return [HumanMessage(id, id=id) for id in ids]


def ids(messages):
    return [message.id for message in messages]


def run_without_langchain(program):
    check = "\nimport sys; assert 'langchain_core' not in sys.modules"
    subprocess.run([sys.executable, "-c", textwrap.dedent(program) + check], check=True)


def test_every_form_becomes_a_whole_message_with_an_id():
    merged = add_messages(
        "hi", [("assistant", "yes"), {"role": "user", "content": "more"}, AIMessageChunk("part")]
    )
    assert [type(m) for m in merged] == [HumanMessage, AIMessage, HumanMessage, AIMessage]
    assert len(set(ids(merged))) == 4 and None not in ids(merged)


def test_a_known_id_replaces_in_place_and_the_old_list_is_untouched():
    left = said("a", "b")
    merged = add_messages(left, [AIMessage("new", id="a"), *said("c")])
    assert [m.content for m in merged] == ["new", "b", "c"]
    assert left == said("a", "b")


def test_removal_by_id_and_of_everything_before():
    assert ids(add_messages(said("a", "b"), RemoveMessage(id="a"))) == ["b"]
    assert ids(add_messages(said("a", "b"), {"role": "remove", "id": "b"})) == ["a"]
    write = [*said("c"), RemoveMessage(id=REMOVE_ALL_MESSAGES), *said("d")]
    assert ids(add_messages(said("a", "b"), write)) == ["d"]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: add_messages(said("a"), RemoveMessage(id="z")), "ID that doesn't exist \\('z'\\)"),
        (lambda: add_messages(format="anthropic"), "Unrecognized format="),
        (lambda: add_messages(said("a"), None), "'right' is None"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_the_openai_format_splits_tool_results_and_keeps_ids():
    blocks = [{"type": "tool_result", "tool_use_id": "1", "content": "4"}, {"type": "text", "text": "so?"}]
    reducer = add_messages(format="langchain-openai")
    merged = reducer(said("a"), HumanMessage(blocks, id="b"))
    assert {type(m) for m in merged[1:]} == {HumanMessage, ToolMessage}
    assert ids(merged) == ["a", "b", "b-1"]
    assert reducer(merged, []) == merged
    assert pickle.loads(pickle.dumps(reducer)) is reducer


def test_stamping_fixes_ids_without_changing_the_callers_containers():
    given = [{"role": "user", "content": "a"}, "b", AIMessage("c")]
    write = add_messages.stamp(given)
    assert given[:2] == [{"role": "user", "content": "a"}, "b"]
    assert ids(add_messages([], write)) == ids(add_messages([], write))
    assert given[2].id == write[2].id is not None


def test_a_merger_says_how_much_of_the_list_it_left_alone():
    merge = add_messages.merger()
    state, kept = merge([], said("a", "b", "c"))
    assert kept == 0
    assert merge(state, said("d"))[1] == 3
    assert merge(state, said("b"))[1] == 1
    assert merge(state, RemoveMessage(id="c"))[1] == 2
    assert merge([*state, "text"], said("d"))[1] == 3


def test_several_writes_in_one_call_apply_in_turn():
    merged, kept = add_messages.merger()(said("a", "b", "c"), RemoveMessage(id="b"), said("d"), said("b"))
    assert (ids(merged), kept) == (["a", "c", "d", "b"], 1)


def test_appending_does_not_look_at_earlier_messages():
    class Counted(HumanMessage):
        def __getattribute__(self, name):
            reads.append(name)
            return super().__getattribute__(name)

    reads = []
    merge = add_messages.merger()
    state, _ = merge([], [Counted("x") for _ in range(50)])
    reads.clear()
    merge(state, said("preview"))
    assert ids(merge(state, said("real"))[0][50:]) == ["real"]
    assert reads == []


@pytest.mark.parametrize("seed", range(30))
def test_a_merger_agrees_with_langgraph_through_previews_failures_and_changes_in_place(seed):
    rng = random.Random(seed)
    merge, state = add_messages.merger(), []
    for turn in range(60):
        names = [rng.choice("abcdefgh") for _ in range(rng.randrange(4))]
        write = [RemoveMessage(id=n) if rng.random() < 0.25 else AIMessage(str(turn), id=n) for n in names]
        match rng.randrange(8):
            case 0:
                rng.shuffle(state)
            case 1 if state:
                state[rng.randrange(len(state))] = HumanMessage("swapped", id=rng.choice("abxy"))
            case 2 if state:
                state[-1].id = f"renamed{turn}"
                write.append(state[-1])
        try:
            expected = langgraph_add_messages(list(state), write)
        except ValueError:
            with pytest.raises(ValueError, match="Attempting to delete"):
                merge(state, write)
            continue
        merged, kept = merge(state, write)
        assert merged == expected
        assert merged[:kept] == state[:kept]
        if rng.random() < 0.7:
            state = merged


def test_plain_messages_need_no_langchain():
    run_without_langchain("""
        from wireloop.graph.message import add_messages

        first, second = add_messages("hi", {"type": "ai", "content": "yes", "id": "1"})
        assert (first.type, first.content, first["role"]) == ("human", "hi", "user") and first.id
        assert second == {"role": "assistant", "content": "yes", "id": "1"} and second.tool_calls == []
        assert not hasattr(first, "tool_calls")
        assert add_messages([first, second], {"role": "remove", "id": "1"}) == [first]
        call = {"id": "c", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
        (asking,) = add_messages([], {"role": "assistant", "tool_calls": [call]})
        assert asking.tool_calls == [{"name": "add", "args": {"a": 1}, "id": "c", "type": "tool_call"}]
        for bad in (5, {"content": "x"}, {"role": "user"}, ("robot", "x")):
            try:
                add_messages([], [bad])
            except ValueError as error:
                assert "message" in str(error)
            else:
                raise AssertionError(bad)
    """)


def test_plain_messages_become_langchains_once_it_is_loaded():
    stored = [Message(role="assistant", content="yes", id="1")]
    assert add_messages(stored, []) == [AIMessage("yes", id="1")]


@pytest.mark.parametrize(
    "last", [AIMessage("again", id="0"), AIMessage("again", id="a"), RemoveMessage(id="a")]
)
def test_a_long_write_still_replaces_and_removes(last):
    state, write = said("a", "b"), [*said(*map(str, range(40))), last]
    assert add_messages.merger()(state, write)[0] == langgraph_add_messages(state, write)


def test_a_long_write_finds_a_message_whose_id_was_changed_in_place():
    merge = add_messages.merger()
    state, _ = merge([], said("a", "b"))
    state[0].id = "renamed"
    write = [*said(*map(str, range(40))), state[0]]
    assert merge(state, write)[0] == langgraph_add_messages(state, write)


def test_new_ids_are_random_uuids():
    made = ids(add_messages([], ["text"] * 200))
    assert made == [str(UUID(id, version=4)) for id in made]
    assert len(set(made)) == 200
