"""The scalar branches: for each outcome, an ensemble of networks with a mean and a noise head."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from surrogate.arrays import (
    Array,
    Floats,
    Weights,
    namespace,
    sigmoid,
    under_prefix,
    working_precision,
)
from surrogate.calibration import calibrated_noise, distance_variance, gate_spread
from surrogate.correction import correct
from surrogate.features import InputMap, standardise
from surrogate.networks import run_stack
from surrogate.spectra import FLUX_THRESHOLD_MEV
from surrogate.support import Support

_THRESHOLD_WIDTH = 0.005  # in ln(cutoff)


class Belief(NamedTuple):
    """What the ensemble holds about `n` settings, on the model's scale."""

    mean: Array  # [n, k]
    epistemic_sd: Array  # [n, k]
    noise_sd: Array  # [n, k]
    spread: Array  # [n], as the gate judges it

    @property
    def total_sd(self) -> Array:
        """`[n, k]` deviation of one new run from the mean."""
        return namespace(self.mean).hypot(self.epistemic_sd, self.noise_sd)


def split_heads(outputs: Array, outcomes: int) -> tuple[Array, Array]:
    """A stack's `[m * k, n, 2]` outputs as means and log noise, each `[m, n, k]`."""
    heads = outputs.reshape(len(outputs) // outcomes, outcomes, *outputs.shape[1:]).swapaxes(1, 2)
    return heads[..., 0], heads[..., 1]


def mean_and_variance(members: Array) -> tuple[Array, Array]:
    """Over the first axis. numpy and torch disagree on `var`, so it is written out."""
    mean = members.sum(0) / len(members)
    return mean, ((members - mean) ** 2).sum(0) / (len(members) - 1) + 1e-12


class ScalarBranches:
    """Evaluates all members of all outcomes in one pass, on arrays or tensors."""

    def __init__(self, input_map: InputMap, arrays: Mapping[str, Floats]) -> None:
        self.input_map = input_map
        self.support = Support(under_prefix("support", arrays))
        self.networks = Weights(under_prefix("networks", arrays))
        self._correction = Weights(under_prefix("correction", arrays))
        self._bumps = Weights(under_prefix("bumps", arrays))
        self.constants = Weights(
            {
                **under_prefix("features", arrays),
                **under_prefix("outcomes", arrays),
                **under_prefix("calibration", arrays),
                **under_prefix("flux_rule", arrays),
            }
        )

    def network_inputs(self, x: Array) -> Array:
        """`[n, d]` settings to `[n, f]` standardised features."""
        return working_precision(standardise(self.input_map.expand(x), self.constants.like(x)))

    def _heads(self, x: Array) -> tuple[Array, Array]:
        if self._correction.arrays:
            x = self.input_map.from_unit(
                self.input_map.to_unit(x) + self._correction.like(x)["shift"]
            )
        outputs = run_stack(self.networks.like(x), self.network_inputs(x))
        means, log_noise = split_heads(outputs, len(self.constants.arrays["sd"]))
        if self._bumps.arrays:
            w = self._bumps.like(x)
            squares = ((self.input_map.to_unit(x)[:, None] - w["centre"]) ** 2).sum(2)
            means = means + namespace(x).exp(-0.5 * squares / w["width"] ** 2) @ w["height"]
        return means, log_noise

    def _zero_unreached_flux(self, mean: Array) -> Array:
        """Lower the `[n, k]` standardised flux to its floor where the cutoff is under 1 MeV."""
        w = self.constants.like(mean)
        if "is_flux" not in w:
            return mean
        log_cutoff = ((w["mean"] + w["sd"] * mean) * w["is_cutoff"]).sum(1)
        short = sigmoid((math.log(FLUX_THRESHOLD_MEV) - log_cutoff) / _THRESHOLD_WIDTH)
        return mean - w["is_flux"] * short[:, None] * (mean - w["no_flux"])

    def _on_model_scale(self, standardised: Array) -> Array:
        w = self.constants.like(standardised)
        return namespace(standardised).maximum(w["mean"] + w["sd"] * standardised, w["floor"])

    def mean(self, x: Array) -> Array:
        """The `[n, k]` mean alone, which needs no distances."""
        mean = self._zero_unreached_flux(self._heads(x)[0].mean(0))
        if self._correction.arrays:
            mean = correct(self.input_map.to_unit(x), mean, self._correction.like(x))[0]
        return self._on_model_scale(mean)

    def evaluate(self, x: Array) -> tuple[Belief, Array]:
        """The belief, and each member's `[m, n, k]` deviation in standard deviations."""
        w = self.constants.like(x)
        means, log_noise = self._heads(x)
        mean, disagreement = mean_and_variance(means)
        noise = calibrated_noise(log_noise.sum(0) / len(log_noise), w)
        unit = self.input_map.to_unit(x)
        novelty = self.support.novelty(unit)
        spread = gate_spread(disagreement, noise, novelty, w)
        variance = w["gain"] * disagreement + distance_variance(novelty[:, None], w["edge"])
        if "noise_share" in w:
            variance, noise = variance + (1 - w["noise_share"]) * noise, w["noise_share"] * noise
        deviations = (means - mean) / disagreement**0.5
        mean = self._zero_unreached_flux(mean)
        if self._correction.arrays:
            tuning = self._correction.like(x)
            mean, added, draws = correct(unit, mean, tuning)
            deviations = deviations * variance**0.5 + draws
            deviations = deviations / mean_and_variance(deviations)[1] ** 0.5
            variance = variance + added
            noise = namespace(x).where(tuning["noise"] > 0, tuning["noise"], noise)
        sds = w["sd"] * variance**0.5, w["sd"] * noise**0.5
        return Belief(self._on_model_scale(mean), *sds, spread), deviations
