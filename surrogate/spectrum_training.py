"""Fitting the beta-VAE and the experts, and calibrating the spectrum's band.

The VAE's two wide layers are fixed at the shapes' principal components. Those are orthogonal, so
the squared error over 2,000 bins equals that over 48 components, at a fortieth of the cost.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from surrogate.arrays import Floats, with_prefix
from surrogate.calibration import fit_variances
from surrogate.descent import Descent
from surrogate.features import standardisation, standardise
from surrogate.fitting import MEMBERS, Effort, batches, focal_weights, robust_likelihood
from surrogate.networks import new_stack
from surrogate.spectrum_branch import (
    BINS,
    LOWEST_SPEED,
    SPEEDS,
    SpectrumBranch,
    decode,
    encode,
    mix_experts,
)
from surrogate.spectrum_runs import SpectrumRuns, follows_flux, normalised_shapes
from surrogate.spectrum_tables import spectrum_floor

COMPONENTS, LATENT, EXPERTS = 48, 12, 3
BETA = 3e-4  # the weight of the KL divergence, against the error as a share of the variance
MAX_SPECTRA = 10_000
_PROFILE_KNOTS = 12
_EXPERT_HIDDEN = (32, 32, 32)
_AUTOENCODER_RATE, _EXPERT_RATE = 0.01, 0.02
DECAY = 100.0  # over the number of rows


def principal_components(
    curves: Floats, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """The mean, a `[c, bins]` basis, and `[n, c]` components whose variances sum to one."""
    mean = curves.mean(0)
    centred = curves - mean
    span = rng.standard_normal((curves.shape[1], count + 48), dtype=np.float32)
    for _ in range(2):
        span = np.linalg.qr(centred.T @ (centred @ span))[0]
    directions = np.linalg.svd(centred @ span, full_matrices=False)[2][:count] @ span.T
    size = np.float32(np.sqrt((centred**2).sum(1).mean()) + 1e-6)
    return mean, directions * size, centred @ directions.T / size


def shape_steps(rows: int, effort: Effort) -> int:
    """How long a network learns to predict spectra. Their fine structure comes late."""
    return effort.steps(rows, 200, 4000)


def _fit_autoencoder(components: Tensor, effort: Effort) -> dict[str, Floats]:
    count, width = components.shape
    start = with_prefix("encoder", new_stack(1, (width, 96, 2 * LATENT), effort.rng))
    start |= with_prefix("decoder", new_stack(1, (LATENT, 64, 64, width), effort.rng))
    start["encoder.bias1"][..., LATENT:] = -3.0
    draw = batches(np.ones((1, count)), min(256, 2 * count), effort)

    def loss(weights: dict[str, Tensor]) -> Tensor:
        batch = components[draw()[0]]
        mean, log_sd = encode(weights, batch)
        jitter = torch.tensor(effort.rng.standard_normal(mean.shape, dtype=np.float32))
        error = (decode(weights, mean + log_sd.exp() * jitter.to(mean.device)) - batch) ** 2
        divergence = 0.5 * (mean**2 + (2 * log_sd).exp() - 1) - log_sd
        total: Tensor = error.sum(1) + BETA * divergence.sum(1)
        return total.mean()

    steps = effort.steps(count / 2, 300, 2000)
    descent = Descent(start, effort.device)
    for step in descent.run(loss, steps, _AUTOENCODER_RATE, decay=0.01):
        effort.report("Autoencoder", step, steps)
    return descent.arrays()


def _fit_experts(
    features: Tensor,
    components: Tensor,
    height: Tensor,
    chances: Floats,
    autoencoder: Mapping[str, Floats],
    effort: Effort,
) -> dict[str, Floats]:
    """Train the experts through the frozen decoder, on the error of the shape itself."""
    count, width = features.shape
    frozen = {
        name: torch.tensor(array, device=effort.device) for name, array in autoencoder.items()
    }
    latent = encode(frozen, components)[0]
    start = with_prefix("router", new_stack(MEMBERS, (width, 16, EXPERTS), effort.rng))
    sizes = (width, *_EXPERT_HIDDEN, LATENT + 2)
    start |= with_prefix("experts", new_stack(MEMBERS * EXPERTS, sizes, effort.rng))
    start[f"experts.bias{len(_EXPERT_HIDDEN)}"][..., -1] = -1.0
    draw = batches(chances, int(np.clip(count // 2, 48, 256)), effort)

    def loss(weights: dict[str, Tensor]) -> Tensor:
        drawn = draw()
        heads = mix_experts(weights, features[drawn])
        code = heads[..., :-2]
        error = ((decode(frozen, code) - components[drawn]) ** 2).sum(2).add(1e-8).sqrt()
        shape = robust_likelihood(error, heads[..., -1])
        size = ((heads[..., -2] - height[drawn]) ** 2 + 0.05**2).sqrt()
        # The pull toward the encoder's code keeps the decoder where it was trained.
        stray = ((code - latent[drawn]) ** 2).mean(2)
        total: Tensor = shape + size + 0.02 * stray
        return total.mean(1).sum()

    steps = shape_steps(count, effort)
    descent = Descent(start, effort.device)
    for step in descent.run(loss, steps, _EXPERT_RATE, min(DECAY / count, 0.25)):
        effort.report("Experts", step, steps)
    return descent.arrays()


def fit_shapes(
    expanded: Floats, shapes: Floats, height: Floats, cutoff_mev: Floats, effort: Effort
) -> dict[str, Floats]:
    """The VAE of `[n, BINS]` shapes, and the experts that predict them and their `[n]` heights."""
    mean, basis, components = principal_components(shapes, COMPONENTS, effort.rng)
    standard = standardisation(expanded)
    height_scale = np.array([height.mean(), height.std() + 1e-6], np.float32)

    def on_device(array: Floats) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=effort.device)

    autoencoder = _fit_autoencoder(on_device(components), effort)
    experts = _fit_experts(
        on_device(standardise(expanded, standard)),
        on_device(components),
        on_device((height - height_scale[0]) / height_scale[1]),
        effort.rng.gamma(4.0, size=(MEMBERS, len(height))) * focal_weights(cutoff_mev),
        autoencoder,
        effort,
    )
    return standard | autoencoder | experts | {"mean": mean, "basis": basis, "height": height_scale}


def fit_spectrum(runs: SpectrumRuns, effort: Effort) -> dict[str, Floats]:
    """The arrays of a `SpectrumBranch`, but for its band's calibration."""
    floor = spectrum_floor(runs.spectra, runs.cutoff_mev)
    shapes, height = normalised_shapes(runs, floor)
    return fit_shapes(runs.expanded, shapes, height, runs.cutoff_mev, effort) | {
        "floor": np.array([floor]),
        "follows_flux": np.array([float(follows_flux(runs, shapes, height))]),
        "noise_profile": np.zeros(_PROFILE_KNOTS, np.float32),
    }


def calibrate_band(
    arrays: Mapping[str, Floats], held: SpectrumRuns, log_cutoff: Floats, log_flux: Floats
) -> dict[str, Floats]:
    """The band's constants, from held-out runs and the members' `[m, n]` scalars for them."""
    branch = SpectrumBranch(arrays)
    speeds = SPEEDS[BINS // 96 :: BINS // 48]
    energy = held.cutoff_mev[:, None] * speeds**2
    truth, measured = [], []
    for spectrum, row, cutoff in zip(held.spectra, energy, held.cutoff_mev, strict=True):
        truth.append(spectrum.log_at(row, cutoff, branch.floor))
        measured.append(row >= spectrum.energy_mev[0])
    centre, disagreement, head = branch.summarise(held.expanded, log_cutoff, log_flux, energy)
    residual = np.array(truth) - np.maximum(centre, np.log(branch.floor))
    kept = np.array(measured) & (residual != 0)

    position = np.sqrt(energy / np.exp(log_cutoff.mean(0))[:, None]).clip(0, 1)[kept]
    size = np.log(np.abs(residual[kept]) + 1e-4) - np.broadcast_to(head[:, None], kept.shape)[kept]
    knots = np.linspace(LOWEST_SPEED, 1, _PROFILE_KNOTS)[:, None]
    nearness = np.exp(-0.5 * ((position - knots) / 0.06) ** 2) + 1e-6
    profile = (nearness @ size / nearness.sum(1)).astype(np.float32)
    branch = SpectrumBranch({**arrays, "noise_profile": profile})
    log_noise = branch.log_noise(head, log_cutoff.mean(0), energy)[kept]
    fitted = fit_variances(residual[kept], disagreement[kept], log_noise, np.zeros(1), None)
    constants = (*fitted, *np.quantile(log_noise, (0.005, 0.995)))
    names = ("noise_offset", "noise_slope", "gain", "dof", "noise_low", "noise_high")
    band = {name: np.array([value]) for name, value in zip(names, constants, strict=True)}
    return band | {"noise_profile": profile}
