"""Environments, resources and metrics, as a worker's slots deal with them."""

import asyncio
import time
from decimal import Decimal
from typing import TypedDict

import numpy as np
import pytest

from tests.batch import corridor
from tests.batch.driver import is_gone
from tests.batch.puppets import wait_until
from wireloop import Graph, node
from wireloop.batch import EvalError, GraphSource, evaluate
from wireloop.batch.metrics import gather
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.graph import START, StateGraph
from wireloop.store.memory import InMemoryStore
from wireloop.types import interrupt


@pytest.mark.parametrize(("workers", "slots"), [(2, 1), (2, 2)])
def test_a_proxy_node_reaches_its_own_slots_environment_and_no_other(workers, slots, tmp_path, monkeypatch):
    monkeypatch.setenv("CORRIDOR_CLOSED", str(tmp_path))
    result = corridor.graph.eval(episodes=-1, worker_count=workers, concurrency=slots)
    assert (len(result.episodes), result.failed) == (12, 0)
    for episode in result.episodes:
        assert episode["metrics"]["episode"] == episode["index"]
        assert episode["metrics"]["server"] // slots == episode["worker_id"]
    servers = {int(episode["metrics"]["pid"]) for episode in result.episodes}
    assert len(servers) == workers * slots
    wait_until(lambda: all(map(is_gone, servers)))
    uses = [int(mark.name.split("-")[-1]) for mark in tmp_path.iterdir()]
    assert (len(uses), sum(uses)) == (workers * slots, 12 * 3)


def test_one_worker_has_no_overrides_and_nothing_leaks_between_episodes():
    result = corridor.graph.eval(episodes=3, start_index=4, split="val")
    plain = corridor.graph.run(step_budget_override=3)["metrics"]
    assert [episode["metrics"] for episode in result.episodes] == [plain] * 3
    assert [(e["index"], e["episode_id"], e["scene"], e["steps"]) for e in result.episodes] == [
        (index, f"val-{index}", "hall", 3) for index in (4, 5, 6)
    ]


def test_each_episode_has_its_own_selectors_and_is_averaged_with_its_task():
    selectors = [{"task_id": "b"}, {"task_id": "a"}, {"task_id": "b", "split": "broken"}]
    result = corridor.graph.eval(
        episode_indices=[7, 2, 7], episode_selectors=selectors, split="val", step_budget=2
    )
    assert [(e["index"], e["selectors"]["task_id"], e["status"]) for e in result.episodes] == [
        (2, "a", "completed"),
        (7, "b", "completed"),
        (7, "b", "error"),
    ]
    assert "did not start episode 7" in result.episodes[2]["error"]
    assert result.by_task == {task: {"firings": 2, "visits": 2} for task in "ab"}
    assert result.summary["errors_by_task"] == {"a": 0, "b": 1}


def test_a_factory_that_fails_ends_the_evaluation_before_it_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("CORRIDOR_BROKEN", "1")
    with pytest.raises(EvalError, match=r"(?s)Worker 1 cannot set up.*no GPU left"):
        corridor.graph.eval(episodes=4, worker_count=2, out=tmp_path)
    assert not any(path.read_text() for path in tmp_path.glob("results.jsonl"))


def test_an_episode_past_the_end_of_the_environments_list_is_refused():
    with pytest.raises(EvalError, match="no episode 12: 'corridor' has 12"):
        corridor.graph.eval(episodes=13)


def test_a_loop_that_runs_out_of_time_keeps_its_steps_and_partial_metrics():
    @node
    def crawl(distance):
        time.sleep(0.01)
        return distance + 1

    graph = Graph()
    crawling, loop = graph.add(crawl), graph.loop(carry=["distance"])
    loop.seed("distance", graph.graph_in("seed").out("value"))
    loop.feed("distance", crawling.in_("distance"))
    loop.carry("distance", crawling.out("value"))
    loop.final("distance") >> graph.graph_out("distance").in_("value")
    result = graph.eval(seeds=[0], per_step_budget_sec=0.001)
    (episode,) = result.episodes
    assert (episode["cause"], episode["error"], result.metrics) == ("timeout", "No result after 1 s.", {})
    assert episode["metrics"]["distance"] == episode["steps"] > 0


def test_a_graph_meant_for_evaluation_must_give_metrics():
    graph = Graph(eval_graph=True)
    graph.graph_in("answer").out("value") >> graph.graph_out("answer").in_("value")
    result = graph.eval(episodes=[{"answer": "words"}, {"answer": 3}, {"answer": float("nan")}])
    assert [episode["cause"] for episode in result.episodes] == ["no_metrics", None, None]
    assert (result["answer"], result.summary["statistics"]["answer"]["not_finite"]) == (3, 1)


def test_a_state_graph_starts_each_episode_afresh_on_its_slots_own_event_loop():
    class State(TypedDict, total=False):
        seed: int
        turns: int
        remembered: int
        loop: int

    async def turn(state, *, store):
        if state["seed"] == 0:
            interrupt("May I?")
        await store.aput(("memory",), str(state["seed"]), {})
        await asyncio.sleep(0.01)
        return {
            "remembered": len(await store.asearch(("memory",))),
            "turns": state.get("turns", 0) + 1,
            "loop": id(asyncio.get_running_loop()),
        }

    graph = (
        StateGraph(State)
        .add_node(turn)
        .add_edge(START, "turn")
        .compile(checkpointer=InMemorySaver(), store=InMemoryStore())
    )
    result = graph.eval(seeds=range(60), concurrency=12)
    assert result["remembered"] == 1
    assert (result["turns"], result.failed, result.episodes[0]["cause"]) == (1, 1, "interrupt")
    assert len({episode["metrics"].get("loop") for episode in result.episodes[1:]}) <= 12


def test_a_store_with_a_model_that_cannot_be_copied_is_still_fresh_for_each_episode(tmp_path):
    (tmp_path / "remembering.py").write_text(
        """
import threading
from wireloop.graph import START, StateGraph
from wireloop.store.memory import InMemoryStore

class Embedder:
    def __init__(self):
        self.lock = threading.Lock()
    def __call__(self, texts):
        return [[1.0, 0.0] for _ in texts]

def remember(state, *, store):
    store.put(("notes",), str(state["seed"]), {"text": "seen"})
    return {"notes": len(store.search(("notes",), query="seen"))}

store = InMemoryStore(index={"embed": Embedder(), "dims": 2})
graph = StateGraph(dict).add_node(remember).add_edge(START, "remember").compile(store=store)
"""
    )
    result = evaluate(GraphSource(f"{tmp_path / 'remembering.py'}:graph"), seeds=range(3))
    assert (result.failed, result.metrics) == (0, {"notes": 1}), result.episodes[0]


def test_metrics_come_from_the_metrics_output_then_other_outputs_then_the_run():
    outputs = {"metrics": '{"a": 1, "b": 1, "c": 1, "note": "x"}', "b": np.bool_(False), "c": 2, "list": [1]}
    assert gather(outputs, {"c": np.float32(3), "d": Decimal("0.5"), "e": 10**400}) == {
        "a": 1.0,
        "b": 0.0,
        "c": 3.0,
        "d": 0.5,
        "e": None,
    }
