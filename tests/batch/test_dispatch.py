"""Episodes that raise, hang or kill their worker, on real worker processes."""

import pytest

from tests.batch import puppets
from tests.batch.driver import is_gone
from tests.batch.puppets import attempts, script, wait_until
from wireloop.batch import Evaluation, evaluate


def causes(result):
    return {episode["index"]: episode["cause"] for episode in result.episodes if episode["cause"]}


@pytest.mark.parametrize("graph", [puppets.dataflow, puppets.stategraph], ids=["dataflow", "stategraph"])
def test_failed_episodes_are_recorded_with_their_cause_and_the_others_go_on(graph, tmp_path):
    result = graph.eval(episodes=script(tmp_path, 6, {1: "raise", 2: "crash", 4: "exit"}), worker_count=2)
    assert [episode["index"] for episode in result.episodes] == list(range(6))
    assert causes(result) == {1: "exception", 2: "crash", 4: "exception"}
    assert "no luck with 1" in result.episodes[1]["error"]
    assert "in perform" in result.episodes[1]["traceback"]
    assert "SIGKILL" in result.episodes[2]["error"]
    assert result["score"] == (0 + 6 + 10) / 3
    assert result.summary["statistics"]["score"]["failed"] == result.failed == 3


def test_an_episode_is_tried_again_until_its_retries_are_spent(tmp_path):
    acts = {0: "raise once", 1: "crash once", 2: "raise", 3: "crash"}
    result = evaluate(puppets.dataflow, episodes=script(tmp_path, 5, acts), retries=2)
    assert causes(result) == {2: "exception", 3: "crash"}
    assert [episode["attempts"] for episode in result.episodes] == [2, 2, 3, 3, 1]
    assert [len(attempts(tmp_path, seed)) for seed in range(5)] == [2, 2, 3, 3, 1]


@pytest.mark.parametrize("act", ["hang", "freeze"])
def test_a_hung_episode_times_out_and_its_neighbour_is_not_blamed(act, tmp_path):
    episodes = script(tmp_path, 2, {0: act, 1: "hang once" if act == "freeze" else ""}, cue=2)
    result = evaluate(puppets.dataflow, episodes=episodes, timeout=1.5, concurrency=2)
    assert causes(result) == {0: "timeout"}
    assert act == "freeze" or "in perform" in result.episodes[0]["traceback"]
    helpers = [int(mark.name.split("-")[1]) for mark in tmp_path.glob("helper-*")]
    wait_until(lambda: all(map(is_gone, [*attempts(tmp_path), *helpers])))


def test_episodes_that_share_a_killers_worker_spend_no_retry(tmp_path):
    acts = dict.fromkeys(range(4), "hang once") | {2: "crash"}
    result = evaluate(puppets.dataflow, episodes=script(tmp_path, 4, acts, cue=4), concurrency=4)
    assert causes(result) == {2: "crash"}
    assert [episode["attempts"] for episode in result.episodes] == [1] * 4


def test_sixty_four_waiting_episodes_overlap_in_one_process(tmp_path):
    result = evaluate(puppets.dataflow, episodes=script(tmp_path, 64, cue=64), concurrency=64)
    assert (result.failed, len(result.episodes), len(set(attempts(tmp_path)))) == (0, 64, 1)


def test_a_slow_episode_holds_up_no_other(tmp_path):
    episodes = script(tmp_path, 60)
    episodes[10]["cue"] = 60  # Ends only once all the others have begun, those queued behind it too.
    result = evaluate(puppets.dataflow, episodes=episodes, worker_count=2)
    assert (result.failed, len(attempts(tmp_path))) == (0, 60)


def test_a_stop_is_honoured_between_episodes_and_the_rest_can_follow(tmp_path):
    options = {"seeds": range(3000), "out": tmp_path}
    evaluation = Evaluation(puppets.dataflow, **options)
    stopped = evaluation.run(on_episode=lambda record: evaluation.stop())
    assert (stopped.status, stopped.failed) == ("cancelled", 0)
    assert "not run yet" in (tmp_path / "report.html").read_text()
    finished = evaluate(puppets.dataflow, **options)
    assert finished.summary["resumed_count"] == stopped.summary["completed_count"]
    assert (finished.status, finished["score"]) == ("completed", 2999)
