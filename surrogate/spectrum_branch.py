"""The spectrum branch: experts predict a shape's latent code, and the scalar branches place it.

A shape is ln(dN/dE) on 2,000 bins that end at the cutoff, so a 2 MeV run is resolved as well as a
400 MeV one. The cutoff branch stretches that axis, the flux branch sets the height, and a sigmoid
ends the spectrum at the cutoff: the three agree by construction.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from surrogate.arrays import (
    Array,
    Floats,
    Weights,
    namespace,
    sigmoid,
    under_prefix,
    working_precision,
)
from surrogate.calibration import LEVEL, half_width
from surrogate.features import standardise
from surrogate.networks import run_stack
from surrogate.scalars import mean_and_variance
from surrogate.spectra import FLUX_THRESHOLD_MEV

BINS = 2000
LOWEST_SPEED = 0.03
SPEEDS = np.linspace(LOWEST_SPEED, 1.0, BINS)
"""The bins, as sqrt(energy / cutoff): the share of the fastest proton's speed."""

COARSE_SPEEDS = np.linspace(LOWEST_SPEED, 1.0, 400, dtype=np.float32)
"""Fewer bins, which still resolve a predicted shape."""

FUSION_WIDTH = 0.002  # of the sigmoid, as a share of the cutoff
_QUADRATURE_POINTS = 96
_TIE_FROM_MEV, _TIE_BY_MEV = 1.1, 1.5  # nearer the threshold, flux says little about the height


def at_speeds(curves: Array, speeds: Array) -> Array:
    """Interpolate `[..., b]` curves, evenly spaced over `SPEEDS`, at `[..., e]` speeds."""
    xp, last = namespace(curves), curves.shape[-1] - 1
    position = xp.clip((speeds - LOWEST_SPEED) / (1 - LOWEST_SPEED), 0.0, 1.0) * last
    below = xp.clip(xp.floor(xp.nan_to_num(position)), 0, last - 1)
    if xp is np:
        index = below.astype(np.intp)
        # One flat index is several times faster than `take_along_axis`.
        index = index + np.arange(0, curves.size, last + 1).reshape(*curves.shape[:-1], 1)
        low, high = curves.take(index), curves.take(index + 1)
    else:
        low, high = (xp.take_along_dim(curves, below.long() + i, -1) for i in (0, 1))
    return low + (position - below) * (high - low)


def mix_experts(weights: Mapping[str, Array], features: Array) -> Array:
    """`[n, f]` or `[m, n, f]` to `[m, n, z + 2]`: latent code, ln height and log noise."""
    xp = namespace(features)
    votes = run_stack(under_prefix("router", weights), features)
    members, rows, experts = votes.shape
    shares = xp.exp(votes - xp.amax(votes, 2)[..., None])
    shares = (shares / shares.sum(2)[..., None]).swapaxes(1, 2)
    if features.ndim == 3:
        features = features[np.arange(members).repeat(experts)]
    opinions = run_stack(under_prefix("experts", weights), features)
    return (opinions.reshape(members, experts, rows, -1) * shares[..., None]).sum(1)


def decode(weights: Mapping[str, Array], latent: Array) -> Array:
    """`[..., z]` latent codes to `[..., c]` weights of the decoder's last, wide layer."""
    flat = run_stack(under_prefix("decoder", weights), latent.reshape(-1, latent.shape[-1]))
    return flat.reshape(*latent.shape[:-1], -1)


def encode(weights: Mapping[str, Array], components: Array) -> tuple[Array, Array]:
    """`[n, c]` outputs of the encoder's first, wide layer to the code's mean and log deviation."""
    both = run_stack(under_prefix("encoder", weights), components)[0]
    return both[:, : both.shape[1] // 2], both[:, both.shape[1] // 2 :]


def fusion(energy_mev: Array, log_cutoff: Array) -> Array:
    """ln of the sigmoid that ends a spectrum: `[..., e]` from `[..., e]` and `[...]`."""
    xp = namespace(log_cutoff)
    past = (energy_mev * xp.exp(-log_cutoff)[..., None] - 1) / FUSION_WIDTH
    return -xp.logaddexp(past, xp.zeros_like(past))


@dataclass(frozen=True)
class SpectrumForecast:
    """One new run's spectrum at each of `n` settings: Student-t in ln(dN/dE) and in ln(cutoff)."""

    energy_mev: Floats  # [n, e]
    centre: Floats  # [n, e] ln(dN/dE), if the run reaches that energy
    sd: Floats  # [n, e]
    dof: float
    log_cutoff: Floats  # [n]
    cutoff_sd: Floats  # [n]
    cutoff_dof: float

    def values(self) -> Floats:
        """`[n, e]` dN/dE, ended at the predicted cutoff."""
        fused = self.centre + fusion(self.energy_mev, self.log_cutoff)
        return np.asarray(np.exp(np.minimum(fused, 700)))

    def band(self, level: float = LEVEL) -> tuple[Floats, Floats]:
        """The `[n, e]` ends of the central interval. Where the run may stop short, one is zero."""
        from scipy.special import stdtr

        past = np.log(np.maximum(self.energy_mev, 1e-30)) - self.log_cutoff[:, None]
        width = self.cutoff_sd[:, None] * np.sqrt(1 - 2 / self.cutoff_dof) + 1e-12
        reached = np.maximum(stdtr(self.cutoff_dof, -past / width), 1e-12)
        ends = []
        for share_above in (0.5 + level / 2, 0.5 - level / 2):
            signed_level = 1 - 2 * np.minimum(share_above / reached, 1 - 1e-9)
            end = np.exp(
                np.minimum(self.centre + self.sd * half_width(self.dof, signed_level), 700)
            )
            ends.append(np.where(share_above < reached, end, 0.0))
        return ends[0], ends[1]


class SpectrumBranch:
    """Evaluates shapes, and places them at given cutoffs and fluxes. Takes arrays and tensors."""

    def __init__(self, arrays: Mapping[str, Floats]) -> None:
        nodes = (np.arange(_QUADRATURE_POINTS, dtype=np.float32) + 0.5) / _QUADRATURE_POINTS
        coarse = {
            "coarse_mean": at_speeds(arrays["mean"], COARSE_SPEEDS),
            "coarse_basis": at_speeds(arrays["basis"], COARSE_SPEEDS[None]),
        }
        self.weights = Weights({**arrays, **coarse, "nodes": nodes})
        self.floor = float(arrays["floor"][0])
        self.follows_flux = bool(arrays["follows_flux"][0])

    def shapes(self, expanded: Array) -> tuple[Array, Array, Array]:
        """From `InputMap.expand`: components `[m, n, c]`, ln height and log noise `[m, n]`."""
        w = self.weights.like(expanded)
        heads = mix_experts(w, working_precision(standardise(expanded, w)))
        height = w["height"][0] + w["height"][1] * heads[..., -2]
        return decode(w, heads[..., :-2]), height, heads[..., -1]

    def curves(self, components: Array, coarse: bool = False) -> Array:
        """`[..., c]` components to `[..., b]` shapes, at `SPEEDS` or at `COARSE_SPEEDS`."""
        w = self.weights.like(components)
        basis, mean = (w["coarse_basis"], w["coarse_mean"]) if coarse else (w["basis"], w["mean"])
        flat = components.reshape(-1, components.shape[-1]) @ basis + mean
        return flat.reshape(*components.shape[:-1], len(mean))

    def reconstruct(self, shapes: Floats) -> Floats:
        """`[n, BINS]` shapes, through the encoder and back through the decoder."""
        w = self.weights.arrays
        components = (shapes - w["mean"]) @ w["basis"].T / (w["basis"] ** 2).sum(1)
        return np.asarray(self.curves(decode(w, encode(w, components)[0])))

    def place(
        self, curves: Array, height: Array, log_cutoff: Array, log_flux: Array, energy_mev: Array
    ) -> Array:
        """ln(dN/dE) `[..., e]` before the fusion. Past the cutoff it holds its last value."""
        xp = namespace(curves)
        cutoff = xp.exp(log_cutoff)[..., None]
        if self.follows_flux:
            lowest = xp.clip(FLUX_THRESHOLD_MEV / cutoff, 0.0, 0.99) ** 0.5
            speeds = lowest + (1 - lowest) * self.weights.like(curves)["nodes"]
            density = xp.exp(xp.clip(at_speeds(curves, speeds), -40.0, 40.0)) * 2 * speeds
            counted = xp.log((density * (1 - lowest)).mean(-1))
            tie = (cutoff[..., 0] - _TIE_FROM_MEV) / (_TIE_BY_MEV - _TIE_FROM_MEV)
            height = height + sigmoid(12 * tie - 6) * (log_flux - counted - height)
        speeds = xp.clip(energy_mev / cutoff, 1e-12, None) ** 0.5
        return at_speeds(curves, speeds) + (height - log_cutoff)[..., None]

    def summarise(
        self, expanded: Floats, log_cutoff: Floats, log_flux: Floats, energy_mev: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The consensus ln(dN/dE) and the members' variance, both `[n, e]`, and the noise head.

        The consensus places the mean shape at the mean of the members' `[m, n]` scalars.
        """
        components, height, head = self.shapes(expanded)
        curves = self.curves(components)
        parts = (curves, height, log_cutoff, log_flux)
        disagreement = mean_and_variance(self.place(*parts, energy_mev))[1]
        shape, height, log_cutoff, log_flux = (part.mean(0) for part in parts)
        return (
            self.place(shape, height, log_cutoff, log_flux, energy_mev),
            disagreement,
            head.mean(0),
        )

    def log_noise(self, head: Floats, log_cutoff: Floats, energy_mev: Floats) -> Floats:
        """`[n, e]` uncalibrated log scatter of ln(dN/dE), from the noise heads' `[n]` mean."""
        speeds = np.sqrt(np.maximum(energy_mev, 0) / np.exp(log_cutoff)[:, None])
        profile = self.weights.arrays["noise_profile"]
        return np.asarray(head[:, None] + at_speeds(profile[None], speeds))
