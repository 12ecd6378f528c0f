"""A real scheduler and two Dask worker processes, all on loopback."""

import json
import operator
import os
import shutil
import signal
from importlib import import_module
from pathlib import Path
from typing import Annotated, TypedDict

import psutil
import pytest
from distributed import Client, LocalCluster

from tests.batch import corridor, puppets
from tests.batch.driver import DOORKEY, PUPPET, episode_file, is_gone, records, scores, started, wireloop
from tests.batch.puppets import attempts, script, wait_until
from wireloop.batch import EvalError, Evaluation, GraphSource
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.graph import START, StateGraph
from wireloop.types import Command, RetryPolicy, Send, interrupt


@pytest.fixture(scope="module")
def client():
    # Without an explicit host, or in-process, Dask looks for its address by routing towards the internet.
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, processes=True, protocol="tcp://", **loopback
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def scheduler(client):
    client.cluster.scale(2)
    wait_until(lambda: len(client.nthreads()) == 2)
    return client.scheduler.address


def test_doorkey_scores_the_same_on_one_worker_two_workers_and_dask(scheduler, tmp_path):
    pools = {"one": (), "two": ("--workers", 2), "dask": ("--scheduler", scheduler)}
    for name, pool in pools.items():
        run = wireloop("eval", *DOORKEY, "--seeds", "0:500", "--out", tmp_path / name, *pool)
        assert run.returncode == 0, run.stdout + run.stderr
    assert len(scores(tmp_path / "one")) == 500
    assert scores(tmp_path / "one") == scores(tmp_path / "two") == scores(tmp_path / "dask")
    assert {record["worker_id"] for record in records(tmp_path / "dask")} == {0, 1}
    assert len({steps for _, _, steps in scores(tmp_path / "one")}) > 5


def test_crashes_and_hangs_cost_no_dask_worker(client, scheduler, tmp_path):
    hosts = client.run(os.getpid)
    episodes = script(tmp_path, 6, {1: "crash", 3: "hang", 4: "raise"})
    result = puppets.dataflow.eval(episodes=episodes, scheduler=scheduler, timeout=2)
    assert [episode["cause"] for episode in result.episodes] == [
        None,
        "crash",
        None,
        "timeout",
        "exception",
        None,
    ]
    assert client.run(os.getpid) == hosts


def test_each_worker_on_a_cluster_has_its_own_environment(scheduler):
    result = corridor.graph.eval(episodes=-1, scheduler=scheduler)
    seen = [(episode["metrics"]["server"], episode["metrics"]["episode"]) for episode in result.episodes]
    assert seen == [(episode["worker_id"], index) for index, episode in enumerate(result.episodes)]


def test_files_reach_workers_that_cannot_see_them(scheduler, tmp_path):
    nodes = tmp_path / "my_nodes.py"
    nodes.write_text(Path(puppets.__file__).read_text())
    graph = puppets.dataflow.save(tmp_path / "graph.json")
    evaluation = Evaluation(GraphSource(str(graph), [str(nodes)]), seeds=[1, 2], scheduler=scheduler)
    nodes.unlink()
    graph.unlink()
    assert evaluation.run()["score"] == 3


@pytest.mark.parametrize("way", ["file", "module", "python"])
def test_the_modules_that_nodes_import_reach_workers_too(scheduler, tmp_path, monkeypatch, way):
    project, name = tmp_path / "project", f"far_{way}"
    sources = {
        f"{name}.py": "from wireloop import Graph, node\n"
        f"@node(node_type='{name}__score')\n"
        "def score(seed):\n    from far_tools.sums import add\n    return add(seed)\n"
        "graph = Graph()\nscorer = graph.add(score)\n"
        "graph.graph_in('seed').out('value') >> scorer.in_('seed')\n"
        "scorer.out('value') >> graph.graph_out('score').in_('value')\n",
        "far_tools/__init__.py": "",
        "far_tools/sums.py": "from . import base\ndef add(n): return n + base.BASE\n",
        "far_tools/base.py": "BASE = 40\n",
    }
    (project / "far_tools").mkdir(parents=True)
    for file, text in sources.items():
        (project / file).write_text(text)
    monkeypatch.syspath_prepend(project)
    graph = import_module(name).graph
    if way != "python":
        nodes = name if way == "module" else str(project / f"{name}.py")
        graph = GraphSource(str(graph.save(tmp_path / "graph.json")), [nodes])
    evaluation = Evaluation(graph, seeds=[1, 3], scheduler=scheduler)
    shutil.rmtree(project)
    assert evaluation.run()["score"] == 42


def test_killing_the_driver_leaves_nothing_on_the_cluster(scheduler, tmp_path):
    episodes = episode_file(tmp_path / "e.jsonl", script(tmp_path, 8, {2: "hang once", 5: "hang once"}))
    arguments = (PUPPET, "--episodes", episodes, "--out", tmp_path / "out", "--scheduler", scheduler)
    with started(*arguments):
        wait_until(lambda: attempts(tmp_path, 2) and attempts(tmp_path, 5))
    wait_until(lambda: all(map(is_gone, attempts(tmp_path))))
    assert wireloop("eval", *arguments).returncode == 0
    assert [record["episode_index"] for record in records(tmp_path / "out")] == list(range(8))


def test_episodes_of_a_killed_dask_worker_run_again_for_free_and_count_once(client, scheduler, tmp_path):
    episodes = episode_file(tmp_path / "e.jsonl", script(tmp_path, 20, {7: "hang once"}))
    with started(
        PUPPET, "--episodes", episodes, "--out", tmp_path / "out", "--scheduler", scheduler
    ) as driver:
        (worker,) = wait_until(lambda: attempts(tmp_path, 7))
        host = psutil.Process(worker).ppid()
        assert host in client.run(os.getpid).values()
        os.kill(host, signal.SIGKILL)
        assert driver.wait() == 0
    ended = records(tmp_path / "out")
    assert [(record["episode_index"], record["attempts"]) for record in ended] == [(n, 1) for n in range(20)]
    assert json.loads((tmp_path / "out/summary.json").read_text())["aggregate_metrics"] == {"score": 19}
    wait_until(lambda: is_gone(worker))


def test_a_dask_worker_that_joins_later_gets_episodes_too(client, scheduler, tmp_path):
    episodes = episode_file(tmp_path / "e.jsonl", script(tmp_path, 3, cue=3))
    with started(
        PUPPET, "--episodes", episodes, "--out", tmp_path / "out", "--scheduler", scheduler
    ) as driver:
        wait_until(lambda: len(attempts(tmp_path)) == 2)
        client.cluster.scale(3)
        assert driver.wait() == 0
    assert {record["worker_id"] for record in records(tmp_path / "out")} == {0, 1, 2}


def test_an_address_that_dask_cannot_use_is_refused():
    with pytest.raises(EvalError, match="Cannot reach the Dask scheduler at carrier-pigeon://"):
        puppets.dataflow.eval(seeds=[1], scheduler="carrier-pigeon://127.0.0.1:1")


def test_a_dask_executor_spreads_a_fan_out_with_retries_interrupts_and_the_journal_intact(client, tmp_path):
    class State(TypedDict):
        done: Annotated[list, operator.add]

    def work(item: str):
        (tmp_path / f"{item}-{os.getpid()}-{os.urandom(4).hex()}").touch()
        if item == "flaky" and len(list(tmp_path.glob("flaky-*"))) < 3:
            raise ConnectionError("try again")
        return {"done": [interrupt("Which?") if item == "ask" else item]}

    builder = StateGraph(State).add_node(work, retry_policy=RetryPolicy(initial_interval=0.001))
    builder.add_conditional_edges(
        START, lambda _: [Send("work", item) for item in ("same", "flaky", "ask", "same")]
    )
    graph = builder.compile(checkpointer=InMemorySaver(), executor=client.get_executor())
    config = {"configurable": {"thread_id": "1"}}

    assert [question.value for question in graph.invoke({"done": []}, config)["__interrupt__"]] == ["Which?"]
    assert graph.invoke(Command(resume="that"), config) == {"done": ["same", "flaky", "that", "same"]}
    marks = [mark.name.split("-") for mark in tmp_path.iterdir()]
    assert sorted(item for item, _, _ in marks) == ["ask"] * 2 + ["flaky"] * 3 + ["same"] * 2
    assert {int(pid) for _, pid, _ in marks} <= set(client.run(os.getpid).values())
