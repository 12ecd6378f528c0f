import asyncio
import base64
import io
import json
import time
from email.utils import formatdate
from typing import TypedDict

import numpy as np
import openai
import pydantic
import pytest
from langchain_core.messages import AIMessage
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from PIL import Image

from tests.model_server import PROMPT_TOKENS, Fail, Hang, ModelServer, Raw, Say
from wireloop import RetryPolicy
from wireloop.graph import START, StateGraph
from wireloop.nodes import transport
from wireloop.nodes.model import ChatModel, ModelError, ModelUnavailableError
from wireloop.nodes.profiles import Endpoint

CALLS = [("add", {"a": 1, "b": [2]}), ("now", "")]


@pytest.fixture(params=["whole", "streamed"])
def model(request):
    chat = ChatModel()
    on_token = (lambda token: None) if request.param == "streamed" else None
    return lambda messages="?", **settings: chat.complete(messages, on_token=on_token, **settings)


def test_the_scripted_server_speaks_as_the_sdk_expects():
    say = Say("two words", tool_calls=CALLS[:1])
    with ModelServer(say, say) as server, openai.OpenAI(base_url=server.url, api_key="unused") as client:
        request = {"model": "tiny", "messages": [{"role": "user", "content": "?"}]}
        whole = ChatCompletion.model_validate(client.chat.completions.create(**request).to_dict())
        with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
            for event in stream:
                if event.type == "chunk":
                    ChatCompletionChunk.model_validate(event.chunk.to_dict())
            streamed = stream.get_final_completion()
    for completion in (whole, streamed):
        message = completion.choices[0].message
        assert (message.content, message.tool_calls[0].function.arguments) == (
            "two words",
            '{"a": 1, "b": [2]}',
        )
        assert completion.usage.completion_tokens == 3


def test_a_reply_has_the_texts_the_tool_calls_and_the_usage(serve, model):
    server = serve(Say("Let me see", tool_calls=CALLS))
    reply = model(n=2, tools=[{"name": "add"}], temperature=0)
    assert (reply.texts, reply.finish_reason) == (["Let me see"] * 2, "tool_calls")
    assert [(call["name"], call["args"]) for call in reply.tool_calls] == [CALLS[0], ("now", {})]
    assert reply.usage == {
        "input_tokens": PROMPT_TOKENS,
        "output_tokens": 5,
        "total_tokens": PROMPT_TOKENS + 5,
    }
    assert server.requests[0]["tools"] == [{"type": "function", "function": {"name": "add"}}]
    assert server.requests[0]["temperature"] == 0


def test_messages_may_take_any_form_that_a_state_holds(serve):
    server, call = serve("ok"), {"id": "c", "name": "add", "args": {"a": 1}}
    forms = [AIMessage("", tool_calls=[call]), {"role": "ai", "content": "", "tool_calls": [call], "id": "m"}]
    ChatModel().complete(["Hi", ("human", "Hi"), *forms])
    sent = {"id": "c", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    asked, answered = (
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "", "tool_calls": [sent]},
    )
    assert server.requests[0]["messages"] == [asked, asked, answered, answered]


def test_a_pydantic_model_is_sent_as_a_schema_and_returned_as_an_instance(serve, model):
    class Move(pydantic.BaseModel):
        steps: int

    server = serve('{"steps": 3}')
    assert model(response_format=Move).parsed == Move(steps=3)
    assert server.requests[0]["response_format"]["json_schema"]["schema"] == Move.model_json_schema()


def test_images_follow_their_labels_and_the_callers_messages_stay_as_they_were(serve):
    server, messages = serve("Red"), [{"role": "user", "content": "Colour?", "id": "m1"}]
    red = np.full((2, 3, 3), (255, 0, 0), np.uint8)
    ChatModel().complete(messages, images=[red, b"raw"], image_labels=["front"])
    (sent,) = server.requests[0]["messages"]
    question, label, first, second = sent["content"]
    assert (set(sent), question["text"], label["text"]) == ({"role", "content"}, "Colour?", "front")
    encoded = first["image_url"]["url"].removeprefix("data:image/png;base64,")
    assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(encoded))), red)
    assert second["image_url"] == {"url": "data:image/png;base64,cmF3", "detail": "low"}
    assert messages == [{"role": "user", "content": "Colour?", "id": "m1"}]


@pytest.mark.parametrize(
    ("step", "may_pass", "words"),
    [
        (Fail(400, "Too long."), False, r"'tiny' at 127.0.0.1:\d+ answered HTTP 400: Too long."),
        (Fail(429, code="insufficient_quota"), False, "HTTP 429"),
        (Fail(429, retry_after="86400"), False, "a wait of 86400 s"),
        (Fail(500, should_retry="false"), False, "HTTP 500"),
        (Fail(404, should_retry="true"), True, "HTTP 404"),
        (Fail(429), True, "HTTP 429"),
        (Fail(503, retry_after="soon"), True, "HTTP 503"),
        (Raw("data: {broken\n\n"), True, "not JSON|other than a chat completion"),
        (Raw("<html>", "text/html"), True, "other than a chat completion|before the answer was complete"),
        (Raw('{"choices": []}'), True, "before the answer was complete"),
        (
            Say(tool_calls=[("add", '{"a":')], finish_reason="length"),
            False,
            "call of 'add'.*raise max_tokens",
        ),
        (Say("", finish_reason="content_filter"), False, "refused"),
    ],
)
def test_a_failure_says_what_happened_and_whether_a_retry_may_help(serve, model, step, may_pass, words):
    server = serve(step)
    with pytest.raises(ModelError, match=words) as caught:
        model()
    assert RetryPolicy().matches(caught.value) is may_pass
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (Say("a b c", cut_after=2), "hung up"),
        (Say("a b c", end_after=2), "before the answer was complete"),
        (
            Raw('data: {"error": {"message": "Overloaded"}}\n\n', "text/event-stream"),
            "mid-answer: Overloaded",
        ),
        (Raw('data: {"choices": [{"delta": {"content": 7}}]}\n\n', "text/event-stream"), "other than"),
    ],
)
def test_a_broken_stream_is_never_taken_for_an_answer(serve, step, words):
    serve(step)
    with pytest.raises(ModelUnavailableError, match=words):
        ChatModel().complete("?", on_token=len)


def test_a_bad_request_reported_inside_a_stream_is_not_worth_a_retry(serve):
    error = {"message": "Too long.", "type": "invalid_request_error"}
    serve(Raw(f"data: {json.dumps({'error': error})}\n\n", "text/event-stream"))
    with pytest.raises(ModelError, match="Too long") as caught:
        ChatModel().complete("?", on_token=len)
    assert not RetryPolicy().matches(caught.value)


def test_streamed_calls_that_share_an_index_stay_apart(serve):
    calls = [{"index": 0, "id": name, "function": {"name": name, "arguments": '{"n": 1}'}} for name in "ab"]
    choices = [*({"delta": {"tool_calls": [call]}} for call in calls), {"finish_reason": "tool_calls"}]
    serve(Raw("".join(f"data: {json.dumps({'choices': [c]})}\n\n" for c in choices), "text/event-stream"))
    reply = ChatModel().complete("?", on_token=len)
    assert reply.tool_calls == [{"id": name, "name": name, "args": {"n": 1}} for name in "ab"]


@pytest.mark.parametrize(("is_openai", "name"), [(True, "max_completion_tokens"), (False, "max_tokens")])
def test_the_length_limit_is_sent_under_the_name_that_the_server_knows(serve, monkeypatch, is_openai, name):
    server = serve("ok")
    monkeypatch.setattr(Endpoint, "is_openai", is_openai)
    ChatModel(max_tokens=9).complete("?")
    assert {key: value for key, value in server.requests[0].items() if "tokens" in key} == {name: 9}


def test_an_endpoint_given_as_a_setting_is_refused_and_not_sent(serve):
    server = serve("ok")
    with pytest.raises(ModelError, match="'api_key' is no setting"):
        ChatModel(api_key="sk-other").complete("?")
    assert server.requests == []


def test_a_function_given_as_a_tool_is_refused_by_name(serve):
    serve()
    with pytest.raises(ModelError, match=r"described by a dict.*function len"):
        ChatModel().complete("?", tools=[len])


def test_retry_after_may_be_a_date(serve):
    serve(Fail(429, retry_after=formatdate(time.time() + 500, usegmt=True)))
    with pytest.raises(ModelUnavailableError) as caught:
        ChatModel().complete("?")
    assert 300 < caught.value.retry_after <= 500


def test_a_silent_server_times_out(serve, profile_file):
    profile_file.write_text(f'[slow]\nbase_url = "{serve(Hang()).url}"\nmodel = "m"\ntimeout = 0.05')
    with pytest.raises(ModelUnavailableError, match=r"silent for 0\.05 s"):
        ChatModel("slow").complete("?")


def test_calls_share_a_connection_that_closes_with_the_event_loop(serve):
    server, before = serve("a", "b"), set(transport._clients)

    async def ask_twice():
        return [(await ChatModel().acomplete("?")).text for _ in range(2)]

    assert asyncio.run(ask_twice()) == ["a", "b"]
    assert len(set(server.client_ports)) == 1
    assert set(transport._clients) <= before


def test_a_profile_sends_only_the_key_that_it_names(serve, profile_file, monkeypatch):
    server = serve("a", "b")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-openai")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: Bearer sk-openai\nApi-Key: sk-openai")
    monkeypatch.setenv("LAB_KEY", "sk-lab\n")
    table = f'base_url = "{server.url}"\r\nmodel = "big"\r\n'
    profile_file.write_text(
        f'[open]\r\n{table}[lab]\r\n{table}api_key_env = "LAB_KEY"', "utf-8-sig", newline=""
    )
    for profile in ("open", "lab"):
        ChatModel(profile).complete("?")
    assert [headers["authorization"] for headers in server.headers] == ["Bearer unused", "Bearer sk-lab"]
    assert "-openai" not in str(server.headers)
    assert server.requests[0]["model"] == "big"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[labs]", "no profile 'lab'.*Did you mean 'labs'"),
        ("[lab", "cannot be read as TOML"),
        ('[lab]\napi_key = "sk-secret"', "Did you mean 'api_key_env'"),
        ('[lab]\napi_key_env = "sk-secret"', "which is not set"),
        ('[lab]\nbase_url = "localhost:80"', "must be an address"),
        ("[lab]\nmodel = 3", "'model' must be a string"),
    ],
)
def test_a_bad_profile_is_explained_without_quoting_a_secret(profile_file, text, words):
    profile_file.write_text(text)
    with pytest.raises(ModelError, match=words) as caught:
        ChatModel("lab").complete("?")
    assert "profiles.toml" in str(caught.value)
    assert "sk-secret" not in str(caught.value)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_state_graph_node_streams_tokens_and_is_retried_by_its_policy(serve, is_async):
    class State(TypedDict):
        answer: str

    def ask(state):
        return {"answer": ChatModel().complete("?").text}

    async def ask_async(state):
        return {"answer": (await ChatModel().acomplete("?")).text}

    serve(Fail(500), "two words")
    retry = RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(State).add_node("ask", ask_async if is_async else ask, retry_policy=retry)
    graph, events = builder.add_edge(START, "ask").compile(), []
    result = (graph.ainvoke if is_async else graph.invoke)({"answer": ""}, on_event=events.append)
    assert (asyncio.run(result) if is_async else result) == {"answer": "two words"}
    assert [(event.attempt, event.data) for event in events if event.kind == "token"] == [
        (2, "two"),
        (2, " words"),
    ]
