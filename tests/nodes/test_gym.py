import gymnasium
import numpy as np
import pytest

from tests.nodes.support import EXAMPLES, fire
from wireloop import Graph, RunError, load_nodes, node
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.nodes.gym import GYM
from wireloop.nodes.simulator import Simulator, _make


class Counter(gymnasium.Env):
    """Adds up its actions, from a random start, for five steps."""

    observation_space, action_space = gymnasium.spaces.Discrete(10**9), gymnasium.spaces.Discrete(9)
    drift = 0
    closed = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.total = int(self.np_random.integers(10**8))
        return self.total, {}

    def step(self, action):
        self.total += action + self.drift
        return self.total, 1, False, False, {}

    def close(self):
        Counter.closed += 1


gymnasium.register("Counter-v0", Counter, max_episode_steps=5)


def episode(policy, env_id="Counter-v0"):
    g = Graph()
    reset, step, act = g.add("gym__reset", env_id=env_id), g.add("gym__step"), g.add(node(policy))
    loop = g.loop(carry=["observation", "episode"])
    g.graph_in("seed").out("value") >> reset.in_("seed")
    loop.seed("observation", reset.out("observation"))
    loop.feed("observation", act.in_("observation"))
    act.out("value") >> step.in_("action")
    loop.stop(step.out("done"))
    for name in ("observation", "episode"):
        loop.carry(name, step.out(name))
        loop.final(name) >> g.graph_out(name).in_("value")
    return g


def failing_once_at(step, seen):
    def policy(observation, ctx):
        seen.append(observation)
        if len(seen) == step + 1:
            raise RuntimeError("Interrupted")
        return ctx.step

    return policy


def test_an_episode_is_that_of_a_plain_loop():
    env, steps, done = gymnasium.make("CartPole-v1"), 0, False
    env.reset(seed=3)
    while not done:
        last, _, done, _, _ = env.step(1)
        steps += 1
    result = episode(lambda observation: 1, "CartPole-v1").run({"seed": 3})
    assert np.array_equal(result["observation"], last)
    assert result["episode"] == {"steps": steps, "reward": float(steps)}


def test_a_run_closes_its_own_environment_but_not_one_that_it_was_lent(monkeypatch):
    monkeypatch.setattr(Counter, "closed", 0)
    g, simulator = episode(lambda observation: 1), Simulator()
    alone = g.run({"seed": 1}).outputs
    assert Counter.closed == 1
    shared = [g.run({"seed": seed}, resources={"gym": simulator}).outputs for seed in (2, 1)]
    assert (Counter.closed, shared[1]) == (1, alone)
    with pytest.raises(RunError, match="has not been reset"):
        fire("gym__step", {"action": 0}, {}, resources={"gym": simulator})


@pytest.mark.parametrize("seed", [5, None])
def test_a_resumed_run_replays_its_actions_into_a_new_environment(seed):
    seen, thread = [], {"checkpointer": InMemorySaver(), "thread_id": "t"}
    g = episode(failing_once_at(3, seen))
    with pytest.raises(RunError, match="Interrupted"):
        g.run({"seed": seed}, **thread)
    assert g.run(**thread).outputs == {
        "observation": seen[0] + sum(range(5)),
        "episode": {"steps": 5, "reward": 5},
    }
    assert len(seen) == 6


def test_an_environment_that_disagrees_with_the_journal_fails_the_resume(monkeypatch):
    g, thread = episode(failing_once_at(3, [])), {"checkpointer": InMemorySaver(), "thread_id": "t"}
    with pytest.raises(RunError, match="Interrupted"):
        g.run({"seed": 5}, **thread)
    with monkeypatch.context() as patch:
        patch.setattr(Counter, "drift", 1)
        with pytest.raises(RunError, match="Counter-v0 disagrees with the journal after 1 actions"):
            g.run(**thread)
    assert g.run(**thread)["episode"]["steps"] == 5


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"env_id": "this:Env-v0"}, "must be a registered id"),
        ({"env_id": "CartPol-v1"}, "Did you mean.*CartPole"),
        ({"env_id": "Counter-v0", "seed": "7"}, "whole number"),
    ],
)
def test_a_bad_setting_fails_the_reset(config, words):
    with pytest.raises(RunError, match=words):
        fire("gym__reset", {}, config)


def test_render_draws_the_environment():
    g = Graph()
    render = g.add("gym__render")
    g.add("gym__reset", env_id="MiniGrid-Empty-5x5-v0", arguments={"tile_size": 8}).out("info") >> render.in_(
        "trigger"
    )
    render.out("image") >> g.graph_out("image").in_("value")
    assert g.run()["image"].shape == (40, 40, 3)


@pytest.fixture
def doorkey():
    load_nodes(EXAMPLES / "doorkey_nodes.py")
    return Graph.load(EXAMPLES / "doorkey.json")


def test_the_demo_solves_fifty_seeds(doorkey):
    simulator = Simulator()
    results = [doorkey.run({"seed": seed}, resources={"gym": simulator}).outputs for seed in range(50)]
    assert all(result["success"] is True and 5 < result["steps"] < 80 for result in results)
    assert GYM.names_of_actions(simulator)[2] == "forward"


def test_the_demo_renders_only_for_a_watcher_and_plays_the_same(doorkey, monkeypatch):
    events = []
    watched = doorkey.run({"seed": 1}, on_event=events.append)
    frames = [
        event.data["image"] for event in events if (event.kind, event.node_id) == ("viewer_data", "view")
    ]
    assert (len(frames), frames[0].shape) == (watched["steps"], (256, 256, 3))
    monkeypatch.delattr(Simulator, "render")
    assert doorkey.run({"seed": 1}).outputs == watched.outputs


@pytest.mark.parametrize("turns", ["left only", "right only"])
def test_the_demos_setting_changes_the_route(doorkey, turns):
    usual = doorkey.run({"seed": 1})["steps"]
    doorkey.node("plan").set(turns=turns)
    result = doorkey.run({"seed": 1})
    assert result["success"] and result["steps"] > usual


def test_an_id_without_a_version_names_the_latest():
    assert _make("CartPole", {}).spec.id == "CartPole-v1"
