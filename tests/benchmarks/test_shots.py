import numpy as np
import pytest

from benchmarks.shots.runs import Run, advance
from benchmarks.shots.summary import score
from benchmarks.shots.tasks import TASKS

# The published optimum of Hartmann-6, and the function's value at the centre of the cube.
PEAK = np.array([0.20169, 0.150011, 0.476874, 0.275332, 0.311652, 0.6573])
PEAK_VALUE, CENTRE_VALUE = 3.32237, 0.505315


class PeakAfterThreeResults:
    """Fires at a corner, and recommends the centre until it has three results."""

    results = 0

    def ask(self):
        return np.zeros(6)

    def tell(self, point, reading):
        self.results += 1

    def recommend(self):
        return {"best": PEAK if self.results >= 3 else np.full(6, 0.5)}


def test_a_run_scores_the_true_value_of_each_recommendation_across_a_resume():
    task = TASKS["hartmann6"](0)
    run = Run(task.optimum)
    for shots in (2, 4):
        list(advance(run, task, PeakAfterThreeResults(), shots))
    centre = CENTRE_VALUE / PEAK_VALUE
    assert run.shares["best"] == pytest.approx([centre, centre, 1, 1], abs=1e-4)
    assert score([run.shares["best"]]).shots_to_95 == 3


@pytest.mark.parametrize(
    ("median", "expected"),
    [
        ([0.96, 0.96, 0.96, 0.96], (1, True)),
        ([0.96, 0.90, 0.96, 0.96], (3, True)),
        ([0.50, 0.50, 0.50, 0.96], (4, True)),
        ([0.96, 0.96, 0.96, 0.90], (4, False)),
        ([0.90] * 160 + [0.96], (150, False)),
    ],
)
def test_shots_to_95_is_where_the_median_stays_as_far_as_all_seeds_ran(median, expected):
    lucky, unlucky = [1.0] * 200, [0.0] * 200
    assert score([lucky, median, unlucky])[:2] == expected
