import copy
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.conftest import EXAMPLES

WIRELOOP = [sys.executable, "-m", "wireloop"]
DOORKEY = [EXAMPLES / "doorkey.json", "--nodes", EXAMPLES / "doorkey_nodes.py"]
NODES = """
    import time
    from wireloop import Node, Port

    class Shout(Node):
        node_type = "cli__shout"
        input_ports = [Port("text", "TEXT")]
        output_ports = [Port("text", "TEXT"), Port("loud", "BOOL")]

        def forward(self, inputs, ctx):
            print("chatter", flush=True)
            if inputs["text"] == "wait":
                for _ in range(6000):  # In slices: a signal just before a sleep waits for its end.
                    time.sleep(0.01)
            return {"text": inputs["text"].upper()}
"""


def edge(source, source_handle, target, target_handle):
    handles = {"sourceHandle": source_handle, "targetHandle": target_handle}
    return {"id": f"{source}-{target}", "source": source, "target": target, **handles}


GRAPH = {
    "name": "shouting",
    "nodes": [
        {"id": "in", "type": "graphIn", "config": {"portName": "text"}},
        {"id": "shout", "type": "cli__shout"},
        {"id": "out", "type": "graphOut", "config": {"portName": "result"}},
    ],
    "edges": [edge("in", "value", "shout", "text"), edge("shout", "text", "out", "value")],
}


@pytest.fixture
def shouting(write):
    return [write("graph.json", GRAPH), "--nodes", write("shouting.py", NODES)]


def test_the_demo_reaches_its_goal(wireloop):
    result = wireloop("run", *DOORKEY, "--input", "seed=3", "--json")
    assert (result["status"], result["outputs"]["success"]) == ("done", True)
    assert result["outputs"]["steps"] == result["steps"] > 0


def test_json_output_is_one_object_although_a_node_prints(wireloop, shouting):
    assert wireloop("run", *shouting, "--input", "text=a=b", "--json")["outputs"] == {"result": "A=B"}


def test_an_input_is_json_where_it_is_json(wireloop, write):
    echo = write("echo.json", {"nodes": GRAPH["nodes"][::2], "edges": [edge("in", "value", "out", "value")]})
    typed = ["3", '"3"', "[1, null]", "{oops", "NaN", ""]
    read = [wireloop("run", echo, "--input", f"text={text}", "--json")["outputs"]["result"] for text in typed]
    assert read == [3, "3", [1, None], "{oops", "NaN", ""]


def test_a_failed_run_shows_the_nodes_own_traceback_and_is_logged(wireloop, shouting):
    errors = wireloop("run", *shouting, "--input", "text=3", "--log", "log.jsonl", status=1).stderr
    assert 'inputs["text"].upper()' in errors and "shout@step0" in errors
    assert "invoker.py" not in errors
    lines = [json.loads(line) for line in Path("log.jsonl").read_text().splitlines()]
    assert [(line["node_id"], line["status"]) for line in lines] == [("in", "done"), ("shout", "error")]


def test_output_cannot_steer_the_terminal(wireloop, shouting):
    assert "result: \\x1b[2J" in wireloop("run", *shouting, "--input", "text=\x1b[2j").stdout


def broken(change):
    graph = copy.deepcopy(GRAPH)
    change(graph)
    return graph


VIEWER = {"id": "view", "type": "textViewer"}
BROKEN = {
    "json": ('{"nodes": [\n}', "line 2, column 1"),
    "field type": (broken(lambda g: g["nodes"][1].update(config=[])), "config"),
    "duplicate id": (broken(lambda g: g["nodes"].append(g["nodes"][1])), "[duplicate_id]"),
    "port": (broken(lambda g: g["edges"][0].update(targetHandle="txet")), "Did you mean 'text'?"),
    "type": (broken(lambda g: g["nodes"][1].update(type="cli__shuot")), "Did you mean 'cli__shout'?"),
    "wire type": (
        broken(
            lambda g: (g["nodes"].append(VIEWER), g["edges"].append(edge("shout", "loud", "view", "text")))
        ),
        "[wire_type]",
    ),
    "pivot": (broken(lambda g: g["nodes"].append({"id": "loop", "type": "iterIn"})), "[pairing]"),
}


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_file_is_bad_input_that_names_the_file_and_the_cause(
    wireloop, write, shouting, command, fault
):
    content, cause = BROKEN[fault]
    write("graph.json", content)
    errors = wireloop(command, *shouting, status=2).stderr
    assert "graph.json" in errors and cause in errors and "Traceback" not in errors


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--input", "txt=a"], "Did you mean 'text'?"),
        (["--input", "text"], "NAME=VALUE"),
        (["--input", "text=a", "--input", "text=b"], "twice"),
        (["--nodes", "absent.py"], "no such file"),
        (["--hooks", "absent.json"], "absent.json"),
        (["--log", "no/folder/log"], "cannot be written"),
        (["--thread", "t"], "--db"),
    ],
)
def test_a_bad_option_is_reported_as_json_too(wireloop, shouting, words, cause):
    result = wireloop("run", *shouting, *words, "--json", status=2)
    assert result["status"] == "invalid" and cause in result["error"]


def test_a_dry_run_needs_no_node_types(wireloop, write):
    graph = write("graph.json", broken(lambda g: g["nodes"][1].update(type="absent__node")))
    assert "unknown_type" in wireloop("run", graph, status=2).stderr
    assert wireloop("run", graph, "--dry-run", "--json")["outputs"] == {"result": 0}


def test_a_files_hooks_need_leave_and_a_later_hook_file_replaces_an_earlier(wireloop, write, shouting):
    def hooks(name):
        return [{"event": "GraphStart", "command": f"touch {name}", "timeout_ms": 20_000}]

    write("graph.json", {**GRAPH, "hooks": hooks("own")})
    files = ["--hooks", write("a.json", hooks("first")), "--hooks", write("b.json", hooks("second"))]
    assert "--allow-hooks" in wireloop("run", *shouting, *files, status=2).stderr
    assert "--allow-hooks" in wireloop("check", *shouting).stderr
    assert not Path("own").exists()
    wireloop("run", *shouting, *files, "--allow-hooks")
    assert [Path(name).exists() for name in ("own", "first", "second")] == [True, False, True]


def test_ctrl_c_ends_a_run_without_a_traceback_and_keeps_its_log(shouting, tmp_path):
    command = [*WIRELOOP, "run", *shouting, "--input", "text=wait", "--log", "log.jsonl"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"chatter\n"
        child.send_signal(signal.SIGINT)
        assert (child.stderr.read().strip(), child.wait()) == (b"Stopped by Ctrl-C.", 130)
    assert json.loads((tmp_path / "log.jsonl").read_text())["node_id"] == "in"


def test_a_terminal_shows_which_node_is_running(shouting, tmp_path):
    ours, theirs = pty.openpty()
    command = [*WIRELOOP, "run", *shouting, "--input", "text=wait"]
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "100"}
    with subprocess.Popen(command, cwd=tmp_path, stdout=theirs, stderr=theirs, env=environment) as child:
        os.close(theirs)
        screen = b""
        while b"2 firings" not in screen or b"shout\r" not in screen.partition(b"2 firings")[2]:
            screen += os.read(ours, 4096)
        child.kill()
    os.close(ours)
    assert b"shouting" in screen


def test_draw_and_nodes(wireloop, shouting):
    assert "shout" in wireloop("draw", *shouting, "--json")["mermaid"]
    assert "cli__shout" in wireloop("nodes", *shouting[1:]).stdout
    assert [port["name"] for port in wireloop("nodes", "textParse", "--json")["inputs"]] == ["text"]
    assert "Did you mean 'textParse'?" in wireloop("nodes", "textparse", status=2).stderr


def test_a_topology_runs_with_the_tables_of_its_nodes_file(wireloop, write):
    topology = {
        "channels": {"n": {"initial": 0}},
        "nodes": {"double": {"type": "double"}},
        "edges": [{"from": "__start__", "to": "double"}, {"from": "double", "to": "__end__"}],
    }
    tables = "NODE_TYPES = {'double': lambda name, config: lambda state: {'n': 2 * state['n']}}"
    target = [write("topology.json", topology), "--nodes", write("doubling.py", tables)]
    result = wireloop("run", *target, "--input", "n=4", "--json")
    assert (result["status"], result["outputs"], result["trace"]) == ("done", {"n": 8}, ["double"])
    assert wireloop("check", *target, "--json")["kind"] == "topology"
    assert "double" in wireloop("draw", *target).stdout
    assert "double" in wireloop("check", "topology.json", status=2).stderr


def test_a_topology_is_read_once_so_it_may_come_through_a_pipe():
    folder = EXAMPLES / "topology"
    (nodes,) = folder.glob("*.py")
    command = [*WIRELOOP, "check", "/dev/stdin", "--nodes", nodes]
    checked = subprocess.run(command, input=(folder / "review.json").read_bytes(), capture_output=True)
    assert b"no problems in 5 nodes" in checked.stdout, checked.stderr


@pytest.mark.parametrize("words", [["--help"], ["run", "keeping.py:graph", "--input", "n=1"]])
def test_only_a_dataflow_graph_loads_the_dataflow_engine(words, write, tmp_path):
    source = """
        from wireloop.graph import StateGraph

        graph = StateGraph(dict).add_node("keep", lambda state: state).set_entry_point("keep")
    """
    write("keeping.py", source)
    command = [sys.executable, "-v", "-m", "wireloop", *words]
    imports = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert "'wireloop.cli.running'" in imports
    assert "'wireloop.dataflow" not in imports


def test_a_type_whose_ports_need_a_config_does_not_break_the_list(wireloop, write):
    source = """
        from wireloop import Node, Port

        class Wide(Node):
            node_type = "needy__wide"

            @classmethod
            def resolve_ports(cls, config):
                return [Port(name) for name in config["names"]], []
    """
    assert "needy__wide" in wireloop("nodes", "--nodes", write("needy.py", source)).stdout
