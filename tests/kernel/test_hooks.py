import json
import os
import shlex

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.fuzzing import seeded
from tests.kernel.support import both_drivers, fire, play
from tests.waiting import PATIENCE, eventually
from wireloop.errors import BadInputError
from wireloop.kernel import commands
from wireloop.kernel.commands import HookFailure, read_reply
from wireloop.kernel.files import parse_json
from wireloop.kernel.hooks import POST, PRE, Hook, load_hooks
from wireloop.kernel.invoker import Invoker
from wireloop.kernel.run import Run


def replying(event, action, **changes):
    reply = json.dumps({"action": action, "modified_data": changes})
    return Hook(event, f"echo {shlex.quote(reply)}", timeout_ms=PATIENCE * 1000)


def hooked(hooks, given, mode="sync"):
    run = Run()
    run.use_hooks(hooks)
    return play(mode, fire(run, Invoker("n", lambda task: task.input), given), run), run


@both_drivers
def test_pre_hooks_merge_into_the_inputs_and_post_hooks_replace_the_result(mode):
    pre = [replying(PRE, "modify", a=1, b=1), replying(PRE, "modify", b=2)]
    assert hooked(pre, {"c": 3}, mode)[0] == {"a": 1, "b": 2, "c": 3}
    assert hooked([replying(POST, "modify", z=0)], {"c": 3}, mode)[0] == {"z": 0}


def test_a_block_skips_the_node_or_keeps_its_result():
    assert hooked([replying(PRE, "block")], {"c": 3})[0] == {}
    assert hooked([replying(POST, "modify", z=0), replying(POST, "block")], {"c": 3})[0] == {"c": 3}


def test_a_hook_inherits_the_environment_but_no_model_key(tmp_path, monkeypatch):
    (profiles := tmp_path / "profiles.toml").write_text('[lab]\napi_key_env = "LAB_TOKEN"')
    monkeypatch.setattr("wireloop.kernel.keys.profiles_path", lambda: profiles)
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_ADMIN_KEY", "LAB_TOKEN"):
        monkeypatch.setenv(name, "sk-secret")
    monkeypatch.setenv("LAB_ROOM", "7")
    hooked([Hook(PRE, f"sh -c 'env > {tmp_path}/seen'", timeout_ms=PATIENCE * 1000)], {})
    seen = (tmp_path / "seen").read_text()
    assert ("LAB_ROOM=7" in seen, "sk-secret" in seen) == (True, False)


def test_bulky_values_reach_a_hook_as_stubs(tmp_path):
    inputs = {
        "array": numpy.zeros((2, 3), "uint8"),
        "image": Image.new("RGB", (4, 5)),
        "raw": b"abc",
        "deep": [{1: (2,), "n": numpy.int64(7)}],
    }
    hooked([Hook(PRE, f"tee {tmp_path / 'seen'}", timeout_ms=PATIENCE * 1000)], inputs)
    assert json.loads((tmp_path / "seen").read_text())["inputs"] == {
        "array": {"__type": "ndarray", "shape": [2, 3], "dtype": "uint8"},
        "image": {"__type": "Image", "size": [4, 5], "mode": "RGB"},
        "raw": {"__type": "bytes", "length": 3},
        "deep": [{"1": "(2,)", "n": 7}],
    }


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "empty"),
        ("echo 'open", "closing quotation"),
        ("no-such-command", "No such file"),
        ("echo hello", "not valid JSON"),
        ("echo [1]", "not an object"),
        ("""echo '{"action": "stop"}'""", "'stop'"),
        ("""echo '{"action": "modify", "modified_data": 1}'""", "modified_data"),
        ("yes", "limit of 16 MiB"),
    ],
)
def test_a_broken_hook_warns_and_the_node_runs(command, cause, caplog):
    result, run = hooked([Hook(PRE, command, timeout_ms=PATIENCE * 1000)], {"a": 1})
    assert result == {"a": 1}
    assert [(warning.code, warning.node_id) for warning in run.warnings] == [("hook_failed", "n")]
    assert cause in caplog.text


def test_a_timeout_kills_the_hooks_children_too(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
        command = f"sh -c '(echo up; sleep 60) > {pipe} & wait'"
        _, run = hooked([Hook(PRE, command, timeout_ms=1000)], {})
        assert "timeout" in run.warnings[0].message
        assert reader.read(3) == b"up\n"
        eventually(lambda: reader.read(1) is not None)  # None for as long as the child holds its end open.


@pytest.mark.parametrize(
    ("fields", "matched"),
    [
        ({}, True),
        ({"match_node_type": "env__*"}, True),
        ({"match_node_type": "env_*"}, False),
        ({"match_node_type": "other", "match_node_id": "n"}, True),
        ({"match_node_id": "other"}, False),
        ({"enabled": False}, False),
    ],
)
def test_matching(fields, matched):
    assert Hook(PRE, "true", **fields).matches("env__step", "n") is matched


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_hook_file_reads_the_same_as_windows_saves_it(tmp_path, encoding):
    (path := tmp_path / "hooks.json").write_text(
        '[\r\n{"event": "GraphStart", "command": "echo é", "timeout_ms": null}]', encoding
    )
    assert load_hooks(path) == (Hook("GraphStart", "echo é"),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[{", "line 1, column 3"),
        ("\n", "it is empty"),
        ("// mine\n[]", "line 1, column 1: .*no comments"),
        ("[{},\n]", "comma"),
        ("```json\n[]", "found '```json'"),
        ("{}", "expected a list"),
        ('[{"event": "PreNode", "command": "x"}]', "entry 1: .*Did you mean 'PreNodeExecute'"),
        ('[{"event": "GraphStart"}]', "no 'command'"),
        ('[{"event": "GraphStart", "command": "x", "enabled": "false"}]', "true or false"),
        ('[{"event": "GraphStart", "command": "x", "Enabled": false}]', "Did you mean 'enabled'"),
        ('[{"event": "GraphStart", "command": "x", "command": "y"}]', "'command' appears twice"),
        pytest.param("[" * 201 + "]" * 201, "deeper than the limit", id="deep"),
        pytest.param("[" * 100_000, "deeper than the limit", id="very deep"),
    ],
)
def test_a_bad_hook_file_is_refused_with_its_name_and_the_cause(tmp_path, text, message):
    (path := tmp_path / "hooks.json").write_text(text)
    with pytest.raises(BadInputError, match=rf"hooks\.json: .*{message}"):
        load_hooks(path)


WORDS = st.sampled_from(["action", "modified_data", "modify", "block", "continue"])
JSON = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner),
    max_leaves=8,
)


@seeded(200)
@given(st.binary() | JSON.map(lambda value: json.dumps(value).encode()))
def test_any_reply_is_understood_or_is_a_hook_failure(output):
    try:
        changes = read_reply(output)
    except HookFailure:
        return
    assert not changes or changes == parse_json(output, "")["modified_data"]


def test_ctrl_c_during_the_kill_of_a_timed_out_hook_still_ends_it(monkeypatch):
    kill, processes = commands._kill_with_children, []

    def pressed_once(process):
        processes.append(process)
        if len(processes) == 1:
            raise KeyboardInterrupt
        kill(process)

    monkeypatch.setattr(commands, "_kill_with_children", pressed_once)
    with pytest.raises(KeyboardInterrupt):
        commands.ask_command("sleep 30", {}, 0.01)
    assert processes[0].poll() is not None
