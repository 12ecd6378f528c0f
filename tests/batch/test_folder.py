import json
from contextlib import closing

import pytest

from tests.batch import puppets
from tests.batch.driver import records
from tests.batch.puppets import attempts, script
from wireloop import Graph, node
from wireloop.batch import EvalError, evaluate
from wireloop.batch.folder import Folder, Results


def scaled_by(factor):
    @node
    def scale(seed):
        return seed * factor

    graph = Graph(name="scale")
    scaling = graph.add(scale)
    graph.graph_in("seed").out("value") >> scaling.in_("seed")
    scaling.out("value") >> graph.graph_out("score").in_("value")
    return graph


@pytest.fixture
def finished(tmp_path):
    evaluate(scaled_by(2), seeds=range(3), out=tmp_path)
    return tmp_path


def test_running_again_finishes_only_what_is_missing_or_torn(tmp_path):
    options = {"episodes": script(tmp_path, 5, {0: "raise"}), "out": tmp_path / "out"}
    first = evaluate(puppets.dataflow, **options)
    results = tmp_path / "out/results.jsonl"
    lines = results.read_bytes().splitlines(keepends=True)
    results.write_bytes(b"".join(lines[:3]) + lines[3][:-1])
    second = evaluate(puppets.dataflow, **options, worker_count=2)
    assert [len(attempts(tmp_path, seed)) for seed in range(5)] == [1, 1, 1, 2, 2]
    assert [record["episode_index"] for record in records(tmp_path / "out")] == list(range(5))
    assert second.summary["statistics"] == first.summary["statistics"]
    assert second.summary["run_id"] == first.summary["run_id"]


def test_a_folder_takes_only_its_own_graph_list_and_settings(finished):
    before = (finished / "results.jsonl").read_bytes(), (finished / "summary.json").read_bytes()
    for graph, options, message in [
        (scaled_by(3), {"seeds": range(3)}, "another graph"),
        (scaled_by(2), {"seeds": range(1, 4)}, "another episode list"),
        (scaled_by(2), {"seeds": range(3), "step_budget": 5}, "step_budget was None"),
    ]:
        with pytest.raises(EvalError, match=message):
            evaluate(graph, out=finished, **options)
    assert ((finished / "results.jsonl").read_bytes(), (finished / "summary.json").read_bytes()) == before
    assert evaluate(scaled_by(2), seeds=range(3), out=finished).summary["resumed_count"] == 3


def test_a_second_driver_is_refused(tmp_path):
    with closing(Folder(tmp_path)), pytest.raises(EvalError, match="Another evaluation is writing"):
        evaluate(puppets.dataflow, seeds=[1], out=tmp_path)


def test_files_of_another_program_are_not_overwritten(tmp_path):
    (tmp_path / "results.csv").write_text("precious")
    with pytest.raises(EvalError, match=r"results\.csv from elsewhere"):
        evaluate(puppets.dataflow, seeds=[1], out=tmp_path)
    assert (tmp_path / "results.csv").read_text() == "precious"


def test_a_damaged_or_repeated_line_and_a_newer_format_are_refused_by_name(finished):
    lines = (finished / "results.jsonl").read_text().splitlines(keepends=True)
    for second_line in ("\0\0\0\n", lines[0], '{"position": 9}\n'):
        (finished / "results.jsonl").write_text(lines[0] + second_line + lines[2])
        with pytest.raises(EvalError, match="line 2 is damaged"):
            Results(finished)
    (finished / "evaluation.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(EvalError, match="format 2"):
        Results(finished)
