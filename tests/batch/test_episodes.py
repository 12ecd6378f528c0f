import pickle
from contextlib import closing

import numpy as np
import pytest

from tests.batch import puppets
from wireloop import Graph
from wireloop.batch import EvalError, Evaluation
from wireloop.batch.episodes import EpisodeList

GRAPH = {"inputs": ["seed", "question"], "env_nodeset": None, "episode_count": None}


def listed(**options):
    with closing(EpisodeList(options, GRAPH)) as episodes:
        return list(episodes), episodes.digest


def test_rows_can_be_chosen_by_index():
    episodes, _ = listed(seeds=range(10, 20), episode_indices=[3, 1])
    assert [pickle.loads(episode.payload)[:2] for episode in episodes] == [
        (1, {"seed": 11}),
        (3, {"seed": 13}),
    ]
    assert len(listed(seeds=range(10), start_index=8)[0]) == 2


def test_a_task_column_groups_episodes_and_is_no_input():
    ((episode,), _) = listed(episodes=[{"seed": 1, "task_id": 7, "id": 12}])
    assert pickle.loads(episode.payload) == (0, {"seed": 1}, {})
    assert (episode.known["selectors"], episode.known["episode_id"]) == ({"task_id": "7"}, "12")


def test_selectors_that_would_linger_in_a_panel_are_refused():
    options = {"episodes": 2, "episode_selectors": [{"split": "test"}, {}]}
    with pytest.raises(EvalError, match="must set the same names"):
        EpisodeList(options, {**GRAPH, "env_nodeset": "env"})
    assert [episode.known["selectors"] for episode in listed(**options)[0]] == [{"split": "test"}, {}]


def test_lists_are_the_same_if_their_inputs_are():
    def digest(*rows):
        return listed(episodes=rows)[1]

    assert digest({"seed": 1, "question": "a"}) == digest({"Question": "a", "seed": 1})
    assert digest({"seed": 1}, {"seed": 2}) != digest({"seed": 2}, {"seed": 1})
    assert digest({"seed": np.zeros(5000)}) == digest({"seed": np.zeros(5000)})
    assert digest({"seed": np.zeros(5000)}) != digest({"seed": np.eye(1, 5000, 2500)[0]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": [{"seed": 1, "qestion": "a"}]}, "Did you mean 'question'"),
        ({"episodes": [{"level": 1}]}, "no such input; it has 'seed', 'question'"),
        ({"episodes": [{"seed": 1, "SEED": 2}]}, "'seed' twice"),
        ({"episodes": []}, "no episodes"),
        ({"episodes": [3]}, "must be a dict"),
        ({"episodes": [{"seed": (n for n in ())}]}, "cannot be sent"),
        ({"seeds": range(3), "episode_indices": [5]}, "no episode 5"),
        ({"seeds": range(3), "episode_selectors": [{}]}, "has 1 entries, but there are 3"),
        ({"seeds": range(10**30)}, "at most 10,000,000"),
    ],
)
def test_a_list_that_cannot_be_meant_is_refused(options, message):
    with pytest.raises(EvalError, match=message):
        listed(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 2}, "no option 'workers'"),
        ({"worker_count": 0}, "at least 1"),
        ({"episodes": 0}, "or -1 for all"),
        ({"timeout": float("nan")}, "seconds above 0"),
        ({"episode_indices": [-1]}, "from 0"),
        ({"selectors": "val"}, "must be a dict"),
        ({"record": True}, "needs out"),
        ({"llm": (n for n in ())}, "cannot be sent to a worker"),
    ],
)
def test_a_bad_option_is_refused_before_anything_starts(options, message):
    with pytest.raises(EvalError, match=message):
        Evaluation(puppets.dataflow, **options)


def test_an_input_that_only_some_rows_give_is_pointed_out(caplog):
    listed(episodes=[{"seed": 1, "question": "a"}, {"seed": 2}, {"seed": 3}])
    assert caplog.messages == ["2 of 3 episodes lack the input 'question'."]


def test_an_episode_that_gives_nothing_for_want_of_an_input_counts_as_failed():
    graph = Graph()
    graph.graph_in("seed")
    graph.graph_in("weight").out("value") >> graph.graph_out("score").in_("value")
    result = graph.eval(episodes=[{"seed": 1}, {"seed": 2, "weight": 3}])
    assert (result["score"], result.failed) == (3, 1)
    assert "lacks 'weight'" in result.episodes[0]["error"]


def test_a_title_may_have_spaces_for_underscores():
    (episode,), _ = listed(episodes=[{"Seed": 1, "Task ID": "sums", "Episode ID": "a"}])
    assert (episode.known["episode_id"], episode.known["selectors"]) == ("a", {"task_id": "sums"})
