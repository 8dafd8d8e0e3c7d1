import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from surrogate.support import Support, new_support


def clustered(runs, inputs):
    rng = np.random.default_rng([runs, inputs])
    return Support(new_support(rng.random((runs, inputs)) ** 2, rng)), rng.random((200, inputs))


@settings(max_examples=30)
@given(st.integers(1, 700), st.integers(1, 14), st.floats(-6, 1))
def test_the_shortcut_never_overstates_the_density_and_is_exact_below_enough(runs, inputs, enough):
    support, points = clustered(runs, inputs)
    exact, quick = support.log_density(points), support.log_density(points, enough)
    assert (quick <= exact + 1e-4).all()
    assert np.minimum(quick, enough) == pytest.approx(np.minimum(exact, enough), abs=1e-4)


def test_the_bound_is_close_enough_to_be_of_use():
    support, points = clustered(3000, 3)
    gaps = support.log_density(points) - support.log_density(points, -np.inf)
    assert 0 < np.median(gaps) < 1.5


def test_tensors_get_the_same_novelty_and_can_be_mapped_over():
    support, points = clustered(300, 3)
    novelty = support.novelty(points[:40])
    assert 5 < (novelty > 0).sum() < 35
    mapped = torch.vmap(support.novelty)(torch.tensor(points[:40, None]))
    assert mapped[:, 0].numpy() == pytest.approx(novelty, abs=1e-3)
