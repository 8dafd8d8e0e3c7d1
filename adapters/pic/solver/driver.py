"""The one driver: stages of compiled steps, with the grids refitted in between."""

import math
import time

import numpy as np
from numpy.typing import NDArray

from adapters.pic.case import Case, Run
from adapters.pic.solver import kernels
from adapters.pic.solver.lanes import WIDTH
from adapters.pic.solver.loading import load_target, pulse, split_hot_electrons
from adapters.pic.solver.resolution import choose_resolution
from adapters.pic.solver.state import (
    Electrostatics,
    Light,
    Mesh,
    Scaled,
    Singles,
    aligned_zeros,
    whole_vectors,
)
from surrogate import plasma

SOLVER_VERSION = "loopctl-pic 1.2"
"""Stored with every run. It changes with the numerics: before the point, if the results do too."""

_SUBCYCLES = 4
_PROTON_STEPS_PER_STAGE = 32
_MESH_GROWTH = 2.0
_SURFACE_MARGIN = 0.1  # in front of a sharp surface, where its fine cells begin
_SWEPT_MARGIN = 2.5  # they end at this many times the swept layer's depth
_DARK_BELOW_QUIVER_SHARE = 0.01
_GONE_BEYOND = 100.0
_COARSEN_EVERY = 200.0
_SMOOTH_EVERY = 5.0
_SMOOTH_BELOW_CELL = 0.02  # coarser grids take too few steps for rounding to add up


class Simulation:
    """A run in progress. It is `lit` until the light has left the plasma, then electrostatic."""

    def __init__(self, case: Case, seed: int = 0, refinement: float = 1.0) -> None:
        self._started_s = time.thread_time()
        self.case, self.seed = case, seed
        self.scaled = scaled = Scaled.of(case)
        self.resolution = choose_resolution(case, refinement)
        self._rng = np.random.default_rng(seed)
        self.electrons, self.protons = load_target(scaled, self.resolution, self._rng)
        self.time, self.dt = scaled.start, self.resolution.cell
        self.lit = True
        self._escaped = 0.0
        self._coarsened_at = self._smoothed_at = -math.inf
        self._workspace = aligned_zeros(0).reshape(5, 0)

        left, right = scaled.light_box
        self.light = Light.dark(left, whole_vectors((right - left) / self.dt))
        inside = slice(WIDTH - 1, 1 - WIDTH)
        nodes = self.light_nodes()[inside]
        self.light.potential[inside] = pulse(scaled, nodes, self.time)
        self.light.previous[inside] = pulse(scaled, nodes, self.time - self.dt)

        self._remesh(scaled.critical - 1, 1.0, self.dt)

    @property
    def finished(self) -> bool:
        """Whether the end time is reached."""
        return self.time > self.scaled.end - 1e-6

    def light_nodes(self) -> NDArray[np.float64]:
        """Where the vector potential is held."""
        cells = np.arange(len(self.light.potential), dtype=np.float64)
        return self.light.start + (cells + 0.5) * self.resolution.cell

    def advance(self) -> None:
        """Run one stage, which is a few femtoseconds."""
        remaining = self.scaled.end - self.time
        proton_steps = min(_PROTON_STEPS_PER_STAGE, math.ceil(remaining / (self.dt * _SUBCYCLES)))
        steps = proton_steps * _SUBCYCLES
        if not self.lit:
            self.dt = min(self.dt, remaining / steps)
        self._take_steps(proton_steps)
        self.time += steps * self.dt
        self.electrons = split_hot_electrons(
            self.electrons, self.case.a0, self.resolution, self._rng
        )
        if (
            self.lit
            and self.dt < _SMOOTH_BELOW_CELL
            and self.time > self._smoothed_at + _SMOOTH_EVERY
        ):
            self._smooth_light()
        if self.lit and self._light_has_left():
            self.lit = False
            self.electrons.quiver[:] = 0
        if not self.lit and self.time > self._coarsened_at + _COARSEN_EVERY:
            self._coarsen()

    def _take_steps(self, proton_steps: int) -> None:
        steps = proton_steps * _SUBCYCLES
        reach = steps * self.dt
        ion_front = float(self.protons.z.max())
        if ion_front + 0.5 * reach > self._resolved_to:
            # The field peaks sharply at the ion front, and wide cells there lower the cutoff.
            self._remesh(self._resolved_from, 1.2 * max(ion_front, 0.0) + reach, self._cell)
        ends = np.array(
            [
                np.minimum(self.electrons.z.min(), self.protons.z.min()) - reach,
                np.maximum(self.electrons.z.max(), ion_front) + reach,
            ],
            dtype=np.float64,
        )
        if not np.isfinite(ends).all():
            raise FloatingPointError(f"{self.case} went unstable. Run it with more refinement.")
        self._escaped += kernels.advance(
            self.electrons,
            self.protons,
            self.mesh,
            self.grid,
            _span(np.searchsorted(self.edges, ends), self.mesh.cells),
            self.light,
            _span((ends - self.light.start) / self.dt, len(self.light.potential)),
            self._incoming(steps if self.lit else 0),
            self._scratch(),
            self.dt,
            proton_steps,
            _SUBCYCLES,
        )

    def _scratch(self) -> Singles:
        if self._workspace.shape[1] < len(self.electrons.z):
            self._workspace = aligned_zeros(10 * len(self.electrons.z)).reshape(5, -1)
        return self._workspace

    def _incoming(self, steps: int) -> NDArray[np.float64]:
        """What the left boundary adds at each step, on top of letting reflected light out."""
        boundary = self.light.start + (WIDTH - 0.5) * self.dt
        times = self.time + self.dt * np.arange(-1, steps + 1)
        wave = pulse(self.scaled, boundary, times)
        return wave[2:] - wave[:-2]

    def _smooth_light(self) -> None:
        """Take out the wave two cells long. No plasma screens it, and rounding feeds it."""
        self._smoothed_at = self.time
        for potential in (self.light.potential, self.light.previous):
            potential[WIDTH + 2 : -WIDTH - 2] -= np.diff(potential[WIDTH:-WIDTH], 4) / 16

    def _light_has_left(self) -> bool:
        if self.time < 2 * self.scaled.fwhm:
            return False
        z, momentum, weight, quiver = self.electrons
        # A few electrons can ride away on the reflected pulse, and would keep the run lit.
        weight = weight * (z > self.scaled.front - _GONE_BEYOND)
        gamma = np.sqrt(1 + momentum**2 + quiver**2)
        transverse = weight @ (gamma - np.sqrt(1 + momentum**2))
        return bool(transverse <= _DARK_BELOW_QUIVER_SHARE * (weight @ (gamma - 1)))

    def _coarsen(self) -> None:
        """Lengthen cells and steps as far as the falling density allows."""
        self._coarsened_at = self.time
        density = self.grid.proton_charge[:-1] / np.diff(self.edges)
        peak = float(np.convolve(density, np.full(5, 0.2)).max())
        cell = self.resolution.dark_cell(peak)
        if cell > 1.15 * self.mesh.cell:
            self.dt = cell
            dense_from = float(self.edges[np.argmax(density > 0.1 * peak)])
            self._remesh(dense_from, self._resolved_to, cell)

    def _remesh(self, low: float, high: float, cell: float) -> None:
        """From `low` to `high` no cell is wider than `cell`. A lit, sharp surface's are finer."""
        self._resolved_from, self._resolved_to, self._cell = low, high, cell
        growth, surface, scaled = _MESH_GROWTH, self.resolution.surface, self.scaled
        if self.lit and surface and surface.cell < cell:
            swept_to = _SWEPT_MARGIN * surface.areal_density / scaled.density - scaled.thickness
            # Cells widen to `cell` over this many times `growth`.
            widening = (cell / surface.cell) ** 2 - 1
            growth = min((high - min(swept_to, 0.0)) / widening, growth)
            low, high = scaled.critical - _SURFACE_MARGIN, high - widening * growth
            cell = surface.cell
        beyond_light_cone = 2 * (scaled.end - scaled.start - scaled.front)
        self.mesh = Mesh.reaching(low, high, cell, growth, beyond_light_cone)
        self.grid = Electrostatics.on(self.mesh)
        self.edges = self.mesh.edges()

    def longitudinal_field(self) -> Singles:
        """The field of the particles as they now stand, at `edges`."""
        grid, span = Electrostatics.on(self.mesh), (WIDTH, self.mesh.cells - WIDTH)
        kernels.deposit_charge(self.protons, self.mesh, grid, self._scratch()[0])
        kernels.collect_protons(grid, span)
        kernels.deposit_charge(self.electrons, self.mesh, grid, self._scratch()[0])
        kernels.solve_gauss(grid, span)
        return grid.field

    def transmission(self) -> float:
        """The share of the pulse that has passed the slab's rear surface."""
        if self.scaled.pulse_energy == 0:
            return 0.0
        rear = int(-self.light.start / self.resolution.cell)
        now, then = self.light.potential[rear:-WIDTH], self.light.previous[rear:-WIDTH]
        # Backward light moves one cell a step to the left, so it drops out of this difference.
        forward = (now[:-1] - then[1:]).astype(np.float64)
        in_box = float(forward @ forward) / (4 * self.resolution.cell)
        return (self._escaped + in_box) / self.scaled.pulse_energy

    def proton_weight_per_m2(self) -> NDArray[np.float64]:
        """How many real protons each particle stands for."""
        unit = plasma.critical_density_per_m3(self.case.wavelength_um) * 1e-6 / self.scaled.per_um
        return unit * self.protons.weight.astype(np.float64)

    def finish(self) -> Run:
        """Run to the end time, and sum up the forward protons."""
        while not self.finished:
            self.advance()
        forward = self.protons.momentum > 0
        return Run.from_protons(
            self.case,
            plasma.kinetic_energy_mev(self.protons.momentum[forward].astype(np.float64)),
            self.proton_weight_per_m2()[forward],
            seed=self.seed,
            transmission=self.transmission(),
            cost_s=time.thread_time() - self._started_s,
            solver=SOLVER_VERSION,
            settings={
                "cell_nm": 1e3 * self.resolution.cell / self.scaled.per_um,
                "particles": len(self.electrons.z),
                "refinement": self.resolution.refinement,
            },
        )


def _span(ends: NDArray[np.generic], cells: int) -> kernels.Span:
    """Whole vectors of a grid that cover two cell coordinates and the particles' shapes there."""
    low, high = (min(max(int(end), WIDTH), cells - WIDTH) for end in ends)
    return max(WIDTH, (low - 4) // WIDTH * WIDTH), min(cells - WIDTH, whole_vectors(high + 4))


def simulate(case: Case, seed: int = 0, refinement: float = 1.0) -> Run:
    """Run a case. The seed draws the electrons' thermal motion."""
    return Simulation(case, seed, refinement).finish()
