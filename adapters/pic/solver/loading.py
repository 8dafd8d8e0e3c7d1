"""The target as particles, and the pulse as a vector potential, in the solver's units.

A heavy sheet loses energy to its own wake, which in 1D acts as a strong false collision rate.
So particles are lightest where hot electrons are born, and are split when they turn hot.
"""

import math

import numpy as np
from numpy.typing import NDArray

from adapters.pic.case import PULSE_CUT_FWHM
from adapters.pic.solver.resolution import Resolution
from adapters.pic.solver.state import THERMAL_MOMENTUM, Particles, Scaled

Doubles = NDArray[np.float64]

# The fastest protons start in the last nanometre: gaps begin at 0.01 nm and grow by 2% each.
_REAR_GAP = 1e-4
_REAR_GROWTH = 0.02

# A particle's weight grows as this power of the plasma that lies in front of it.
_GRADING = 0.7


def load_target(
    target: Scaled, resolution: Resolution, rng: np.random.Generator
) -> tuple[Particles, Particles]:
    """Electrons and protons in pairs at the same, evenly graded places: a start without noise."""
    depth = _depth_axis(target)
    in_preplasma = np.maximum(depth - target.thickness, 0)
    density = target.density * np.exp(-in_preplasma / max(target.preplasma, 1e-9))
    behind = _integrate(density, depth)

    outermost = 0.05 + 0.5 * math.exp(-target.preplasma / 0.1)
    grading = density / (behind[-1] - behind + outermost) ** _GRADING
    per_length = np.maximum(
        resolution.particles * grading / _integrate(grading, depth)[-1],
        resolution.least_per_cell / resolution.cell,
    )
    if surface := resolution.surface:
        in_layer = density / (1 + ((behind[-1] - behind) / surface.areal_density) ** 4)
        per_length += surface.particles * in_layer / _integrate(in_layer, depth)[-1]
    count = _integrate(per_length + 1 / (_REAR_GAP + _REAR_GROWTH * depth), depth)

    borders_and_centres = np.linspace(0, count[-1], 2 * round(count[-1]) + 1)
    places = np.interp(borders_and_centres, count, depth)
    weight = np.diff(np.interp(places[::2], depth, behind))
    # Neighbours in memory should deposit into different cells, or each waits for the last.
    order = rng.permutation(len(weight))
    z, weight = -places[1::2][order], weight[order]
    thermal = THERMAL_MOMENTUM * rng.standard_normal(len(z))
    return Particles.of(z, thermal, weight), Particles.of(z, 0.0, weight)


def _depth_axis(target: Scaled) -> Doubles:
    """Distances from the rear surface, close together at both surfaces."""
    crowded = target.thickness * np.geomspace(1e-7, 1, 800)
    preplasma = np.linspace(target.thickness, -target.front, 800)
    return np.unique(np.concatenate([crowded, target.thickness - crowded, preplasma]))


def _integrate(values: Doubles, axis: Doubles) -> Doubles:
    return np.cumulative_sum(0.5 * (values[1:] + values[:-1]) * np.diff(axis), include_initial=True)


def split_hot_electrons(
    electrons: Particles, a0: float, resolution: Resolution, rng: np.random.Generator
) -> Particles:
    """Halve the hot electrons that are much heavier than their share. Charge and energy stay."""
    room = resolution.particles + 2 * resolution.hot_particles
    room += resolution.surface.particles if resolution.surface else 0
    hot = electrons.momentum**2 + electrons.quiver**2 > min(0.5, 0.1 + 0.2 * a0) ** 2
    # The light will heat at least the layer that it can displace, whose areal density is a0.
    share = max(float(electrons.weight @ hot), a0) / resolution.hot_particles
    heavy = np.flatnonzero(hot & (electrons.weight > 2 * share))
    if len(heavy) < 8 or np.count_nonzero(hot) > room:
        return electrons
    split = Particles.of(*(np.concatenate([array, array[heavy]]) for array in electrons))
    twins = len(electrons.z) + np.arange(len(heavy))
    shift = resolution.cell * rng.uniform(0.1, 0.3, len(heavy))
    for half, side in ((heavy, -1), (twins, 1)):
        split.weight[half] *= 0.5
        split.z[half] += side * shift
    return split


def pulse(laser: Scaled, z: Doubles | float, time: Doubles | float) -> Doubles:
    """The vector potential of the incident light."""
    phase = np.asarray(z + laser.thickness - time)
    envelope = laser.a0 * np.exp(-2 * math.log(2) * (phase / laser.fwhm) ** 2)
    return np.where(np.abs(phase) < PULSE_CUT_FWHM * laser.fwhm, envelope * np.sin(phase), 0.0)
