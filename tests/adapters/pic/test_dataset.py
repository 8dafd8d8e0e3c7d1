from collections import Counter

import numpy as np
import pytest
from scipy.stats import qmc

from adapters.pic import dataset
from adapters.pic.case import CORE_BOX


def unit(plan):
    columns = []
    for name, (low, high, log) in CORE_BOX.items():
        scale = np.log if log else np.asarray
        values = scale([each.inputs[name] for each in plan])
        columns.append((values - scale(low)) / (scale(high) - scale(low)))
    return np.column_stack(columns)


def test_a_longer_plan_keeps_every_case_and_its_split():
    assert dataset.core_plan(5000)[:300] == dataset.core_plan(300)


def test_the_splits_have_their_sizes():
    sizes = Counter(each.split for each in dataset.core_plan())
    assert sizes == {"train": 5529, "test": 820, "calibration": 1024}


@pytest.mark.parametrize("split", ["train", "calibration", "test"])
def test_each_split_fills_the_box_by_itself(split):
    points = unit([each for each in dataset.core_plan(1024) if each.split == split])
    random = np.random.default_rng(0).random(points.shape)
    assert qmc.discrepancy(points) < qmc.discrepancy(random) / 3


def test_no_two_sets_share_a_case_or_a_seed():
    plans = dataset.core_plan() + dataset.repeat_plan() + dataset.laser_plan() + dataset.wide_plan()
    assert len({each.seed for each in plans}) == len(plans)
    assert len({tuple(each.inputs.values()) for each in plans}) == len(plans) - 50 * 7
