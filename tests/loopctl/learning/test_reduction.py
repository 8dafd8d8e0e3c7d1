import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from loopctl.learning.reduction import VarianceReduction


def weighted_variance(kernel, noise_sd, importance, run):
    """By a Gaussian process's textbook formula, after runs at the candidates `run`."""
    gram = kernel[np.ix_(run, run)] + np.diag(noise_sd[run] ** 2)
    explained = kernel[:, run] @ np.linalg.solve(gram, kernel[run])
    return importance @ np.diag(kernel - explained)


@given(st.integers(0, 99), st.lists(st.integers(0, 19), min_size=1, max_size=12), st.booleans())
def test_gains_agree_with_an_exact_gaussian_process(seed, run, withdraw):
    rng = np.random.default_rng(seed)
    features, (noise_sd, importance) = rng.normal(size=(20, 6)), rng.uniform(0.3, 2, (2, 20))
    reduction = VarianceReduction(features, noise_sd, importance)
    reduction.add(features[run], noise_sd[run])
    if withdraw:
        reduction.add(features[[3, 4]], noise_sd[[3, 4]])
        reduction.remove(features[[3, 4]], noise_sd[[3, 4]])

    kernel = features @ features.T
    now = weighted_variance(kernel, noise_sd, importance, run)
    after = [weighted_variance(kernel, noise_sd, importance, [*run, i]) for i in range(20)]
    expected = (now - np.array(after)) / (importance @ np.diag(kernel))
    np.testing.assert_allclose(reduction.gains(), expected, rtol=1e-2, atol=1e-5)


def test_noise_makes_a_run_worth_less():
    gains = VarianceReduction(np.eye(2), np.array([0.1, 3.0]), np.ones(2)).gains()
    assert gains[0] > 5 * gains[1]
