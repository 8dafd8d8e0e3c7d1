import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from loopctl.optimiser import Optimiser
from loopctl.optimiser.compiled import _compiled, best_among, knowledge_gradient, on_model_scale
from tests.loopctl.optimiser.helpers import hill, problem, run


@given(st.integers(0, 10**6), st.integers(1, 9), st.integers(1, 40))
def test_the_knowledge_gradient_is_the_rise_of_the_best_mean_after_conditioning(seed, rivals, more):
    random, count = np.random.default_rng(seed), rivals + more
    root = random.normal(size=(count, 5))
    covariance, means, noise = root @ root.T, random.normal(size=count), random.random(count) + 0.1
    expected = np.zeros(count)
    for shot in range(count):
        total = covariance[shot, shot] + noise[shot]
        for sigmas in (-4, -2, 2, 4):
            after = means + covariance[shot] / total * sigmas * np.sqrt(total)
            expected[shot] += after[:rivals].max() - means[:rivals].max()
    found = knowledge_gradient(
        covariance[:rivals].astype(np.float32), means[:rivals], np.diag(covariance).copy(), noise
    )
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_a_trackers_knowledge_gradient_uses_the_exact_posterior():
    import torch

    optimiser, _ = run(Optimiser(problem(3)), hill, 14)
    outlook = optimiser._chooser.plan.candidates.outlook
    tracker, rivals = outlook.trackers["y"], np.arange(0, 200, 25)
    posterior = optimiser.model().posterior(torch.tensor(outlook.settings)).distribution
    covariance = posterior.covariance_matrix.numpy() / tracker.model.hyper.scale**2
    expected = knowledge_gradient(
        covariance[rivals].astype(np.float32),
        tracker.mean[rivals],
        np.diag(covariance).copy(),
        tracker.noise,
    )
    found = tracker.knowledge_gradient(rivals, tracker.kernel_with(rivals), tracker.mean[rivals])
    assert expected.max() > 0.1
    np.testing.assert_allclose(found, expected, atol=0.01 * expected.max())


def test_the_rivals_kept_covariances_follow_pending_shots_and_results():
    optimiser, _ = run(Optimiser(problem(3)), hill, 14)
    tracker = optimiser._chooser.plan.candidates.outlook.trackers["y"]
    rivals = np.arange(0, 200, 25)

    def gradient(indices):
        return tracker.knowledge_gradient(indices, tracker.kernel_with(rivals), np.zeros(8))

    tracker.expect(3)
    for change in (
        lambda: tracker.expect(25),
        lambda: tracker.observe_candidate(50, 0.5, 0, expected=False),
        tracker.forget_pending,
    ):
        before = gradient(rivals)
        change()
        kept, afresh = gradient(rivals), gradient(rivals.copy())
        assert np.abs(afresh - before).max() > 1e-3 * before.max()
        np.testing.assert_allclose(kept, afresh, atol=1e-4 * before.max())


@given(st.lists(st.tuples(st.floats(allow_nan=False), st.booleans()), min_size=1))
def test_the_best_is_the_highest_that_the_mask_allows(pairs):
    scores, mask = map(np.array, zip(*pairs, strict=True))
    best = best_among(scores, mask)
    assert mask[best] and scores[best] == scores[mask].max() if mask.any() else best == 0


def test_values_beyond_a_limit_become_bounds_and_zero_the_weakest_so_far():
    measured = np.array([[0.0, 0.0], [4.0, 4.0], [50.0, 50.0], [np.inf, np.nan]])
    sides, weakest = np.zeros((4, 2)), np.full(2, np.nan)
    low, high = np.array([-np.inf, 1.0]), np.array([np.inf, 9.0])
    values = on_model_scale(measured, sides, low, high, np.array([True, False]), weakest)
    np.testing.assert_allclose(np.exp(values[:, 0]), [4, 4, 50, np.nan])
    np.testing.assert_array_equal(values[:, 1], [1, 4, 9, np.nan])
    assert sides.tolist() == [[-1, -1], [0, 0], [0, 1], [0, 0]]


def test_a_kernel_compiles_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", _refuse)
    assert _compiled("f8")(lambda value: 2 * value)(1.5) == 3


def _refuse(_):
    raise PermissionError
