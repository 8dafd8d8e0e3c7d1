"""A fine-tuned model's correction: Bayesian linear regression on top of the frozen networks."""

from collections.abc import Mapping

from surrogate.arrays import Array, namespace


def correction_features(unit: Array, mean: Array, weights: Mapping[str, Array]) -> Array:
    """`[k, n, p]` from `[n, d]` unit settings and the networks' `[n, k]` standardised mean.

    In order: an offset, the mean itself, a slope for each input, and smooth random waves.
    """
    xp = namespace(unit)
    centred = xp.clip(unit, -1.0, 2.0) - weights["centre"]
    shared = xp.concatenate([centred, xp.cos(centred @ weights["waves"] + weights["phases"])], 1)
    own = (mean - weights["level"]).swapaxes(0, 1)[..., None]
    return xp.concatenate([xp.ones_like(own), own, shared + xp.zeros_like(own)], 2)


def correct(unit: Array, mean: Array, weights: Mapping[str, Array]) -> tuple[Array, Array, Array]:
    """The corrected `[n, k]` mean, its added variance, and `[m, n, k]` draws of that error."""
    features = correction_features(unit, mean, weights)
    doubt = features @ weights["root"]
    return (
        mean + (features @ weights["coefficients"])[..., 0].swapaxes(0, 1),
        (doubt**2).sum(2).swapaxes(0, 1),
        (doubt @ weights["draws"]).swapaxes(0, 2),
    )
