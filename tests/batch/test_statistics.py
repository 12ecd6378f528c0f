import random
import statistics

import pytest

from wireloop.batch.statistics import Sample, student_t, task_of


def described(values):
    sample = Sample()
    for value in values:
        sample.add(value)
    return sample.describe()


@pytest.mark.parametrize(
    ("freedom", "tabled"), [(1, 12.706), (4, 2.776), (5, 2.571), (10, 2.228), (30, 2.042), (1000, 1.962)]
)
def test_student_t_matches_the_tables(freedom, tabled):
    assert student_t(freedom) == pytest.approx(tabled, abs=0.001)


def test_a_mean_has_students_interval():
    figures = described([2, 4, 4, 4, 5, 5, 7, 9])
    assert [figures[key] for key in ("mean", "ci_low", "ci_high")] == pytest.approx(
        [5, 3.2125, 6.7875], abs=1e-3
    )


def test_a_rate_has_wilsons_interval_which_has_a_width_even_with_no_failure():
    assert described([1.0] * 10)["ci_low"] == pytest.approx(0.7225, abs=1e-4)
    figures = described([1.0] * 81 + [0.0] * 182)
    assert (figures["ci_low"], figures["ci_high"]) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_a_small_spread_on_a_large_mean_is_not_lost():
    draw = random.Random(1)
    values = [1e9 + draw.random() for _ in range(1000)]
    assert described(values)["std"] == pytest.approx(statistics.stdev(values), rel=1e-3)


def test_one_value_has_no_interval_and_values_that_are_not_finite_are_counted():
    figures = described([2.5, None])
    assert [figures[key] for key in ("mean", "ci_low", "count", "not_finite")] == [2.5, None, 1, 1]


def test_a_task_is_named_by_its_id_or_else_its_selectors():
    assert task_of({"task_id": "pick", "split": "val"}) == "pick"
    assert task_of({"task_id": 3, "split": "val"}) == '{"split": "val", "task_id": 3}'
    assert task_of({}) == "_default"
