import json
import os
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from tests.batch import corridor, puppets
from tests.batch.driver import PUPPET, ROOT, episode_file, is_gone, records, started, wireloop
from tests.batch.puppets import attempts, script, wait_until


def test_json_output_is_the_summary_whatever_the_nodes_print(tmp_path):
    table = tmp_path / "episodes.csv"
    table.write_text("Episode_ID;SEED;act;note\nfirst;1;print;easy\nsecond;2;;hard\n")
    run = wireloop("eval", PUPPET, "--episodes", table, "--out", tmp_path / "out", "--json")
    assert run.returncode == 0, run.stderr
    assert {"format": 1, **json.loads(run.stdout)} == json.loads((tmp_path / "out/summary.json").read_text())
    assert all(text in run.stderr for text in ("more noise", "2/2", "score 3", "Kept as labels"))
    assert [
        (record["episode_id"], record["inputs"], record["labels"]["note"])
        for record in records(tmp_path / "out")
    ] == [
        ("first", {"seed": 1, "act": "print"}, "easy"),
        ("second", {"seed": 2}, "hard"),
    ]


@pytest.mark.parametrize("kind", ["dataflow", "stategraph"])
def test_a_recorded_failure_opens_in_show(kind, tmp_path):
    episodes = episode_file(tmp_path / "e.jsonl", script(tmp_path, 2, {1: "raise"}))
    target = f"{puppets.__file__}:{kind}"
    run = wireloop(
        "eval", target, "--episodes", episodes, "--out", tmp_path / "o t", "--record", "--retries", 1
    )
    assert run.returncode == 1, run.stderr
    (command,) = [line for line in run.stdout.splitlines() if "wireloop show" in line]
    assert "no luck with 1" in wireloop(*shlex.split(command)[1:]).stdout


def test_an_environments_own_list_and_global_hooks(tmp_path):
    hook = {"event": "GraphComplete", "command": f"tee -a {tmp_path / 'log'}", "timeout_ms": 60_000}
    (tmp_path / "hooks.json").write_text(json.dumps([hook]))
    options = ("--select", "split=val", "--count", 2, "--hooks", tmp_path / "hooks.json")
    run = wireloop("eval", f"{corridor.__file__}:graph", "--out", tmp_path / "out", *options)
    assert run.returncode == 0, run.stderr
    assert [record["episode_id"] for record in records(tmp_path / "out")] == ["val-0", "val-1"]
    assert (tmp_path / "log").read_text().count("GraphComplete") == 2


def test_after_a_killed_worker_and_a_killed_driver_each_episode_appears_once_and_no_process_is_left(tmp_path):
    episodes = episode_file(tmp_path / "e.jsonl", script(tmp_path, 30, {5: "hang once", 20: "freeze once"}))
    arguments = (PUPPET, "--episodes", episodes, "--out", tmp_path / "out", "--workers", 2, "--retries", 1)
    with started(*arguments) as driver:
        os.kill(wait_until(lambda: attempts(tmp_path, 5))[0], signal.SIGKILL)
        wait_until(lambda: list(tmp_path.glob("helper-*")))
        family = [process.pid for process in psutil.Process(driver.pid).children(recursive=True)]
    wait_until(lambda: all(map(is_gone, family)))
    kept = records(tmp_path / "out")
    assert 0 < len(kept) < 30

    assert wireloop("eval", *arguments).returncode == 0
    assert [record["metrics"] for record in records(tmp_path / "out")] == [
        {"score": 2 * n} for n in range(30)
    ]
    assert all(len(attempts(tmp_path, record["episode_index"])) == record["attempts"] for record in kept)


@pytest.mark.parametrize("request_to_end", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_evaluation_still_writes_its_summary(request_to_end, tmp_path):
    episodes = script(tmp_path, 3)
    episodes[2]["cue"] = 4
    with started(
        PUPPET, "--episodes", episode_file(tmp_path / "e.jsonl", episodes), "--out", tmp_path / "out"
    ) as driver:
        wait_until(lambda: len(records(tmp_path / "out")) == 2)
        driver.send_signal(request_to_end)
        assert driver.wait() == 130
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["status"], summary["completed_count"], summary["error_count"]) == ("cancelled", 2, 0)
    assert all(map(is_gone, attempts(tmp_path)))


def test_a_folder_refuses_changed_node_code_but_not_a_moved_node(tmp_path):
    nodes = tmp_path / "my_nodes.py"
    nodes.write_text((ROOT / "tests/batch/puppets.py").read_text())
    definition = puppets.dataflow.to_dict()

    def run():
        (tmp_path / "graph.json").write_text(json.dumps(definition))
        return wireloop(
            "eval", "graph.json", "--nodes", nodes, "--seeds", "0:2", "--out", "out", cwd=tmp_path
        )

    assert run().returncode == 0
    definition["nodes"][0]["position"] = {"x": 5, "y": 5}
    assert "2 from before" in run().stdout
    nodes.write_text(nodes.read_text().replace("seed * 2", "seed * 30"))
    refused = run()
    assert (refused.returncode, "another graph" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((PUPPET, "--seeds", "5"), "expected A:B"),
        ((PUPPET, "--seeds", "0:2", "--episodes", "e.csv"), "not both"),
        ((PUPPET,), "Give seeds, an episode file or a count"),
        ((PUPPET, "--seeds", "0:2", "--against", "nowhere"), "nowhere holds no evaluation"),
        (("nowhere.json", "--seeds", "0:2"), "nowhere.json"),
    ],
)
def test_bad_input_is_explained_and_exits_with_2(arguments, message, tmp_path):
    run = wireloop("eval", *arguments, "--out", "out", cwd=tmp_path)
    assert (run.returncode, message in run.stderr, "Traceback" in run.stderr) == (2, True, False), run.stderr


def test_a_module_that_evaluates_when_imported_does_not_spawn_workers_without_end(tmp_path):
    (tmp_path / "eager.py").write_text(
        (ROOT / "tests/batch/puppets.py").read_text() + "dataflow.eval(seeds=[1])"
    )
    run = wireloop("eval", "eager.py:dataflow", "--seeds", "0:1", "--out", "out", cwd=tmp_path)
    assert (run.returncode, "__main__" in run.stderr) == (2, True), run.stderr


def test_a_script_needs_no_main_guard_and_may_evaluate_inside_an_event_loop(tmp_path):
    (tmp_path / "script.py").write_text(
        """
import asyncio
from wireloop import Graph, node

@node
def square(seed):
    return seed**2

graph = Graph()
squaring = graph.add(square)
graph.graph_in("seed").out("value") >> squaring.in_("seed")
squaring.out("value") >> graph.graph_out("square").in_("value")

async def cell():
    result = graph.eval(seeds=[1, 3], worker_count=2, out="out")
    print(result["square"], result.summary["resumed_count"])

asyncio.run(cell())
"""
    )
    outputs = [
        subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True) for _ in range(2)
    ]
    assert outputs == ["5.0 0\n", "5.0 2\n"]
