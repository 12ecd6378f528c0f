import asyncio
import threading

import pytest

from tests.model_server import PROMPT_TOKENS, Fail, Say
from tests.nodes.support import EXAMPLES, fed_in_turn, fire, one_node
from wireloop import Graph, RunError

AT_ONCE = {"initial_interval": 0, "jitter": False}
POSE = {"position": [1, 2.345, -3], "orientation": [0, -0.7071068, 0, 0.7071068]}
MESSAGES = {"messages": {"type": "accumulator"}}
RUNNERS = pytest.mark.parametrize(
    "run", [Graph.run, lambda g, *args, **options: asyncio.run(g.arun(*args, **options))], ids=["run", "arun"]
)


async def echo(messages, **settings):
    return [messages[-1]["content"]]


def granted(g, states):
    g.grant("it", g.container("graph_state", states=states))
    return g


@pytest.mark.parametrize(
    ("inputs", "template", "prompt"),
    [
        ({"prompt": "As is {x}"}, "unused", "As is {x}"),
        ({"prompt": "", "scene": "{plan}", "plan": "P"}, "{scene} {plan} {step}", "{plan} P 0"),
        ({"scene": None}, "{scene}, {history}, {pos}", "(no scene), (no history), (no pos)"),
        ({"pose": POSE}, "{position} at {heading}", "1.00, 2.35, -3.00 at 270.0"),
        ({"extra": ["a", "b"]}, 'Say {"k": 1}: {extra}', 'Say {"k": 1}: a\nb'),
    ],
)
def test_the_template_is_filled_in_one_pass(inputs, template, prompt):
    assert fire("llmCall", inputs, {"template": template}, llm=echo) == {
        "response": prompt,
        "responses": [prompt],
    }


def test_an_undeclared_input_that_got_nothing_is_a_known_name():
    g = one_node("llmCall", ["scene", "extra"], template="{extra}")
    assert g.run({"scene": "x"}, llm=echo)["y"]["response"] == "(no extra)"


def test_an_unknown_name_in_the_template_fails_the_node():
    with pytest.raises(RunError, match=r"\{histroy\}.*Did you mean 'history'"):
        fire("llmCall", {}, {"template": "{histroy}"}, llm=echo)


def test_granted_state_fills_what_the_inputs_leave_open_and_takes_the_response():
    states = {name: {"config": {"initial_value": ["a", "b"]}} for name in ("plan", "scene")}
    g = granted(one_node("llmCall", ["scene"], template="{scene} {plan}", write_to_state="plan"), states)
    assert g.run({"scene": "S"}, llm=echo).containers["graph_state"]["plan"] == "S a\nb"


def test_the_hosts_model_gets_the_messages_the_images_and_the_settings_that_are_set():
    calls = []

    async def llm(**request):
        calls.append(request)
        return ["one", "two"]

    inputs = {"prompt": "Hi", "system_prompt": "Wired", "rgb": [b"png"], "image_labels": "front"}
    config = {"system_prompt": "Configured", "temperature": 0, "n": 2, "profile": "", "model": None}
    assert fire("llmCall", inputs, config, llm=llm) == {"response": "one", "responses": ["one", "two"]}
    messages = [{"role": "system", "content": "Wired"}, {"role": "user", "content": "Hi"}]
    settings = {"temperature": 0, "n": 2, "image_detail": "low", "image_mime": "image/png"}
    assert calls == [{"messages": messages, "images": [b"png"], "image_labels": ["front"], **settings}]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({}, "There is no model to call"),
        ({"base_url": "http://127.0.0.1:1/v1"}, "A graph cannot set 'base_url'"),
        ({"mode": "conversation"}, "with the accumulator 'messages'"),
    ],
)
def test_a_call_that_cannot_be_made_fails_the_node(config, words):
    with pytest.raises(RunError, match=words):
        fire("llmCall", {"prompt": "Hi"}, config)


def test_a_conversation_keeps_each_turn_once_even_through_a_retry(serve):
    server = serve("A1", Fail(500), "A2")
    g = granted(fed_in_turn("llmCall", "prompt", ["Q1", "Q2"], mode="conversation", n=3), MESSAGES)
    g.node("it").policy(retry=AT_ONCE)
    kept = g.run().containers["graph_state"]["messages"]
    assert kept == [
        {"role": "user" if text[0] == "Q" else "assistant", "content": text}
        for text in ("Q1", "A1", "Q2", "A2")
    ]
    assert server.requests[-1] == {"model": "tiny", "messages": kept[:3]}


def test_a_conversation_answers_tool_calls_with_their_results(serve):
    server = serve(Say(tool_calls=[("add", {"a": 1})]), "It is 2")
    results = [[], [{"id": "call_1_0", "content": 2}]]
    g = fed_in_turn(
        "llmCall", "tool_results", results, mode="conversation", template="1+1?", tools=[{"name": "add"}]
    )
    events = []
    assert granted(g, MESSAGES).run(on_event=events.append)["y"]["response"] == "It is 2"
    first = next(event for event in events if (event.kind, event.node_id) == ("node_finish", "it"))
    assert first.outputs["tool_calls"] == [{"id": "call_1_0", "name": "add", "args": {"a": 1}}]
    _, asked, answered = server.requests[1]["messages"]
    assert (asked["tool_calls"][0]["id"], answered) == (
        "call_1_0",
        {"role": "tool", "tool_call_id": "call_1_0", "content": "2"},
    )


def test_structured_output_comes_parsed(serve):
    serve('{"go": "left"}')
    assert fire("llmCall", {"prompt": "?"}, {"response_format": "json_object"})["parsed"] == {"go": "left"}


@RUNNERS
def test_tokens_of_a_cut_attempt_can_be_told_from_those_of_the_retry(serve, run):
    serve(Say("wrong start here", cut_after=3), "right answer")
    g, events = one_node("llmCall", template="?"), []
    g.node("it").policy(retry=AT_ONCE)
    assert run(g, on_event=events.append)["y"]["response"] == "right answer"
    tokens = [(event.attempt, event.data) for event in events if event.kind == "token"]
    assert tokens == [(1, "wrong"), (1, " start"), (2, "right"), (2, " answer")]
    ends = [event.data for event in events if event.kind == "model_end"]
    assert [(end["error"], end.get("output_tokens")) for end in ends] == [
        ("ModelUnavailableError", None),
        (None, 2),
    ]


def test_a_retry_waits_as_long_as_the_server_asks(serve):
    serve(Fail(429, retry_after="0.05"), "fine")
    g, events = one_node("llmCall", template="?"), []
    g.node("it").policy(retry=AT_ONCE)
    g.run(on_event=events.append)
    assert [event.data for event in events if event.kind == "node_retry"] == [0.05]


@pytest.mark.parametrize(("status", "requests"), [(400, 1), (503, 3)])
def test_only_the_engine_retries_and_never_a_bad_request(serve, status, requests):
    server = serve(respond=lambda body: Fail(status))
    g = one_node("llmCall", template="?")
    g.node("it").policy(retry=AT_ONCE)
    with pytest.raises(RunError, match=f"HTTP {status}"):
        g.run()
    assert len(server.requests) == requests


def test_a_key_that_the_server_repeats_reaches_no_event_error_log_or_journal(
    serve, monkeypatch, caplog, tmp_path
):
    from wireloop.checkpoint.sqlite import SqliteSaver

    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    server, events = serve(Fail(401, "Incorrect API key provided: sk-secret")), []
    with SqliteSaver.from_conn_string(str(tmp_path / "runs.db")) as saver, pytest.raises(RunError) as caught:
        one_node("llmCall", template="?").run(on_event=events.append, checkpointer=saver, thread_id="t")
    assert server.headers[0]["authorization"] == "Bearer sk-secret"
    assert "Incorrect API key provided: ***" in str(caught.value)
    assert caught.value.__cause__.__context__ is None
    assert "sk-secret" not in f"{events}{caplog.text}{[path.read_bytes() for path in tmp_path.iterdir()]}"


@RUNNERS
def test_the_debaters_speak_at_the_same_time_and_the_judge_hears_them_in_order(serve, run):
    all_asked = threading.Barrier(3, timeout=30)

    def respond(body):
        role = body["messages"][0]["content"]
        if "judge" not in role:
            all_asked.wait()
        return role.split()[-1]

    server = serve(respond=respond)
    result = run(Graph.load(EXAMPLES / "debate.json"), {"question": "Tabs?"})
    assert result["verdict"] == "debate."
    assert "Arguments:\nfavour.\nagainst.\nbenefits.\n" in server.requests[3]["messages"][1]["content"]
    assert result.usage == {
        "input_tokens": 4 * PROMPT_TOKENS,
        "output_tokens": 4,
        "total_tokens": 4 * PROMPT_TOKENS + 4,
    }
