"""The table, the comparison and the report."""

import csv
import re

import pytest

from wireloop import Graph, node

MARKUP = "<img src=x onerror=alert(1)>"


def scoring(function):
    graph = Graph(name=MARKUP)
    scorer = graph.add(node(function))
    graph.graph_in("seed").out("value") >> scorer.in_("seed")
    scorer.out("value") >> graph.graph_out("metrics").in_("value")
    return graph


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_users_text_stays_text_in_the_table_and_the_report(tmp_path):
    def score(seed):
        if seed == "fail":
            raise ValueError(MARKUP + "\ud800")
        return {MARKUP: -1.5}

    seeds = ["=1+1", " @SUM(A1)", "-2", -2, "Café\nbar", "fail"]
    episodes = [{"seed": seed, "id": MARKUP, "task_id": f"{MARKUP}{n % 2}"} for n, seed in enumerate(seeds)]
    scoring(score).eval(episodes=episodes, out=tmp_path)

    rows = table(tmp_path / "results.csv")
    assert [row["inputs.seed"] for row in rows] == ["'=1+1", "' @SUM(A1)", "'-2", "-2", "Café\nbar", "fail"]
    assert rows[0][f"metrics.{MARKUP}"] == "-1.5"
    page = (tmp_path / "report.html").read_text()
    assert "&lt;img" in page
    assert not re.search(r"<img|<script|<link|https?:|url\(", page)
    assert ("<svg" in page, "1 failed" in page, "By task" in page) == (True, True, True)


def test_the_report_survives_extreme_and_constant_values(tmp_path):
    def score(seed):
        return {
            "huge": (-1) ** seed * 1.7e308,
            "tiny": seed * 5e-324,
            "flat": 1e17,
            "near": 1e16 + 2 * seed,
            "nan": 1e999,
        }

    result = scoring(score).eval(seeds=range(5), out=tmp_path)
    assert (result["flat"], result.summary["statistics"]["nan"]["not_finite"]) == (1e17, 5)
    assert "5 not finite" in (tmp_path / "report.html").read_text()


def test_a_comparison_pairs_episodes_by_their_inputs(tmp_path):
    scoring(lambda seed: {"score": 100 * seed / (seed != 3)}).eval(seeds=range(6), out=tmp_path / "old")
    new = scoring(lambda seed: {"score": 100 * seed + seed % 2})
    comparison = new.eval(seeds=[7, 5, 4, 3, 2, 1], out=tmp_path / "new", against=tmp_path / "old").summary[
        "comparison"
    ]

    assert [comparison[key] for key in ("paired", "only_here", "only_there", "failed_only_there")] == [
        5,
        1,
        1,
        1,
    ]
    score = comparison["metrics"]["score"]
    assert [score[key] for key in ("difference", "higher", "lower", "same")] == [0.5, 2, 0, 2]
    assert (score["ci_low"], score["ci_high"]) == pytest.approx((-0.4187, 1.4187), abs=1e-3)
    assert [(row["inputs"], row["this"], row["other"]) for row in table(tmp_path / "new/comparison.csv")] == [
        ('{"seed": 5}', "501.0", "500.0"),
        ('{"seed": 3}', "completed", "error"),
        ('{"seed": 1}', "101.0", "100.0"),
    ]
    assert "Against old" in (tmp_path / "new/report.html").read_text()
