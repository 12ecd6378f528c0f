import pytest

from tests.nodes.support import fed_in_turn, fire
from wireloop import Graph, RunError, node
from wireloop.checkpoint.codec import register_codec
from wireloop.checkpoint.memory import InMemorySaver

CHOICES = {"choices": "STOP, LEFT,RIGHT"}
JSON_FIELD = {"mode": "json_field", "json_key": "a.b"}


@pytest.mark.parametrize(
    ("config", "text", "expected"),
    [
        (CHOICES, "stop?\nright \n\n", ("RIGHT", 2, "stop?")),
        ({**CHOICES, "scan": "full_text"}, "stop?\nright", ("STOP", 0, "?\nright")),
        (CHOICES, "left, left\nhm", ("LEFT", 1, ", left\nhm")),
        ({**CHOICES, "default": "LEFT"}, " hm ", ("LEFT", 1, " hm ")),
        (CHOICES, None, ("", -1, "")),
        ({"mode": "regex", "pattern": "answer: (.+)"}, "So. ANSWER: a\nb", ("a\nb", -1, "So.")),
        ({"mode": "regex", "pattern": r"\d+"}, "at 12 noon", ("12", -1, "at  noon")),
        ({"mode": "regex", "pattern": "x", "default": "none"}, "y", ("none", -1, "y")),
        (JSON_FIELD, 'So: {"a": {"b": false}}.', ("False", -1, 'So: {"a": {"b": false}}.')),
        ({**JSON_FIELD, "default": "?"}, '{"a": {"b": null}}', ("?", -1, '{"a": {"b": null}}')),
        (JSON_FIELD, '{"a": [1]}', ("", -1, '{"a": [1]}')),
    ],
)
def test_text_parse(config, text, expected):
    assert fire("textParse", {"text": text}, config) == dict(
        zip(("value", "index", "rest"), expected, strict=True)
    )


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"mode": "regexp"}, "Did you mean 'regex'"),
        ({"mode": "regex", "pattern": "("}, "not a regular expression"),
    ],
)
def test_a_bad_setting_fails_text_parse(config, words):
    with pytest.raises(RunError, match=words):
        fire("textParse", {"text": "x"}, config)


@pytest.mark.parametrize(
    ("config", "entries", "history"),
    [
        ({}, [None, " "], "(no history yet)"),
        ({"max_entries": "2"}, ["a", "b", "", " c "], "(...1 earlier steps omitted)\nStep 1: b\nStep 3: c"),
        ({"template": "{step:02}={entry}"}, ["{a}"], "00={a}"),
        ({"template": "{entry.__class__}"}, ["a"], "Step 0: a"),
    ],
)
def test_history_log(config, entries, history):
    assert fed_in_turn("historyLog", "entry", entries, **config).run()["y"] == {"history": history}


@pytest.mark.parametrize(
    ("viewer", "port", "shown"),
    [
        ("textViewer", "text", [{"text": "a"}, {}, {"text": "b"}]),
        ("imageViewer", "rgb", [{"rgb": "a"}, {}, {"rgb": "b"}]),
        ("textScroll", "text", [{"text": ["a"]}, {"text": ["a"]}, {"text": ["a", "b"]}]),
        ("actionLog", "action", [{"action": ["a"]}, {"action": ["a"]}, {"action": ["a", "b"]}]),
    ],
)
def test_viewers_send_what_they_are_given_as_events(viewer, port, shown):
    events = []
    assert fed_in_turn(viewer, port, ["a", None, "b"]).run(on_event=events.append)["y"] == {}
    sent = [(event.node_id, event.step, event.data) for event in events if event.kind == "viewer_data"]
    assert sent == [("it", step, fields) for step, fields in enumerate(shown)]


def test_a_journaled_log_encodes_each_entry_a_few_times_and_survives_a_rewind():
    encoded = []

    class Entry(int):
        pass

    register_codec(Entry, lambda entry: encoded.append(entry) or int(entry), Entry, name="log-entry")
    graph, events = Graph(step_budget=100), []
    loop, log = graph.loop(carry=["n"]), graph.add("actionLog")
    count = graph.add(node(outputs=["n"], node_type="scroll__count")(lambda n=None: Entry((n or 0) + 1)))
    loop.seed("n", graph.add("nullSource").out("value"))
    loop.feed("n", count.in_("n"))
    loop.carry("n", count.out("n"))
    count.out("n") >> log.in_("action")
    options = {"checkpointer": InMemorySaver(), "thread_id": "t", "on_event": events.append}
    graph.run(**options)
    assert len(encoded) < 20 * 100
    events.clear()
    graph.run(from_step=60, **options)
    shown = [event.data["action"] for event in events if event.kind == "viewer_data"]
    assert (shown[0], shown[-1]) == (list(range(1, 62)), list(range(1, 101)))
