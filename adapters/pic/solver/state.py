"""What a run holds in memory, in the solver's units.

Time is in 1 / omega, length in c / omega, density in critical densities, momentum in m c, and
fields in m c omega / e. z = 0 is the slab's rear surface, where float32 needs its digits most.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from adapters.pic.case import ELECTRON_TEMPERATURE_EV, PULSE_CUT_FWHM, Case
from adapters.pic.solver.lanes import ROW, WIDTH
from surrogate import plasma

Singles = NDArray[np.float32]

MASS_RATIO = plasma.PROTON_MASS_KG / plasma.ELECTRON_MASS_KG
THERMAL_MOMENTUM = math.sqrt(1e-6 * ELECTRON_TEMPERATURE_EV / plasma.ELECTRON_REST_MEV)

MARGIN = 2 * WIDTH
"""Cells at each end of a grid that no particle uses, so that whole vectors can be read there."""


def aligned_zeros(size: int) -> Singles:
    """Zeros that start on a cache line, so that no vector straddles two."""
    block = np.zeros(size + WIDTH, dtype=np.float32)
    start = -block.ctypes.data // block.itemsize % WIDTH
    return block[start : start + size]


def whole_vectors(count: float) -> int:
    """`count`, rounded up to a multiple of the vector width."""
    return WIDTH * math.ceil(count / WIDTH)


class Particles(NamedTuple):
    """Sheets of one species. `quiver` is the transverse momentum at the last step."""

    z: Singles
    momentum: Singles
    weight: Singles
    quiver: Singles

    @classmethod
    def of(
        cls, z: ArrayLike, momentum: ArrayLike, weight: ArrayLike, quiver: ArrayLike = 0.0
    ) -> Self:
        """Copy the values into whole vectors, filled up with weightless twins of the last."""
        count = np.size(z)
        particles = cls(*(aligned_zeros(whole_vectors(count)) for _ in cls._fields))
        for array, values in zip(particles, (z, momentum, weight, quiver), strict=True):
            array[:count] = values
            array[count:] = array[count - 1]
        particles.weight[count:] = 0
        return particles


class Mesh(NamedTuple):
    """Cells of one size from `low` to `high`. A distance d outside, sqrt(1 + d / growth) wider."""

    low: float
    high: float
    cell: float
    growth: float
    origin: float
    cells: int

    @classmethod
    def reaching(cls, low: float, high: float, cell: float, growth: float, reach: float) -> Self:
        """A mesh that extends `reach` beyond each end of its even part."""
        outer = math.ceil(2 * growth * (math.sqrt(1 + reach / growth) - 1) / cell) + MARGIN
        origin = outer + math.ceil(-low / cell)
        cells = whole_vectors(origin + high / cell + outer)
        return cls(low, high, cell, growth, float(origin), cells)

    def edges(self) -> NDArray[np.float64]:
        """The position of each cell's left edge."""
        even = (np.arange(self.cells) - self.origin) * self.cell
        beyond = even - np.clip(even, self.low, self.high)
        return np.asarray(even + beyond * np.abs(beyond) / (4 * self.growth))


class Electrostatics(NamedTuple):
    """The longitudinal field on the edges of a mesh, and the charges in its cells."""

    field: Singles
    field_sum: Singles
    proton_charge: Singles
    shares: Singles

    @classmethod
    def on(cls, mesh: Mesh) -> Self:
        """Empty arrays for a mesh."""
        field, field_sum, proton_charge = (aligned_zeros(mesh.cells) for _ in range(3))
        return cls(field, field_sum, proton_charge, _shares(mesh.cells))


class Light(NamedTuple):
    """The vector potential now and one step ago, on even cells of size c dt from `start`."""

    potential: Singles
    previous: Singles
    current: Singles
    shares: Singles
    start: float

    @classmethod
    def dark(cls, start: float, cells: int) -> Self:
        """A grid without light."""
        potential, previous, current = (aligned_zeros(cells) for _ in range(3))
        return cls(potential, previous, current, _shares(cells), start)


def _shares(cells: int) -> Singles:
    """(cells, ROW): what a cell's particles give to its left neighbour, itself and its right."""
    return aligned_zeros(cells * ROW).reshape(cells, ROW)


class Scaled(NamedTuple):
    """A case in the solver's units, and the factors that lead back to the laboratory's."""

    a0: float
    fwhm: float
    density: float
    thickness: float
    preplasma: float
    front: float
    end: float
    per_um: float
    per_fs: float

    @classmethod
    def of(cls, case: Case) -> Self:
        """Convert a case."""
        per_um = 2 * math.pi / case.wavelength_um
        per_fs = per_um * plasma.LIGHT_SPEED_UM_PER_FS
        return cls(
            a0=case.a0,
            fwhm=per_fs * case.tau_fs,
            density=case.n0_nc,
            thickness=per_um * case.thickness_um,
            preplasma=per_um * case.preplasma_um,
            front=per_um * (case.front_um - case.thickness_um),
            end=per_fs * case.end_fs,
            per_um=per_um,
            per_fs=per_fs,
        )

    @property
    def start(self) -> float:
        """When the head of the pulse reaches the pre-plasma."""
        return self.front + self.thickness - PULSE_CUT_FWHM * self.fwhm

    @property
    def critical(self) -> float:
        """Where the density first reaches the critical one, or else the slab's front."""
        return -self.thickness - self.preplasma * max(math.log(self.density), 0.0)

    @property
    def light_box(self) -> tuple[float, float]:
        """The ends of the light's grid, which holds all dense plasma while the pulse lasts."""
        return self.front - max(320.0, self.fwhm), max(480.0, 1.5 * self.fwhm)

    @property
    def pulse_energy(self) -> float:
        """The incident energy per area."""
        return 0.5 * self.a0**2 * self.fwhm * math.sqrt(math.pi / (4 * math.log(2)))
