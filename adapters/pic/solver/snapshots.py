"""Densities, fields and proton phase space in the course of a run, and their HDF5 file."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Self

import h5py
import numpy as np

from adapters.pic.case import Case, Run
from adapters.pic.solver.driver import SOLVER_VERSION, Simulation
from adapters.pic.solver.state import Particles
from surrogate import plasma
from surrogate.arrays import Floats
from surrogate.errors import InputError
from surrogate.files import atomic_path

_FORMAT = 1
_POINTS = 1000
_MOST_SNAPSHOTS = 1000


@dataclass(frozen=True, eq=False)
class Snapshots:
    """Each array has a row for each time. z = 0 is the slab's front, as at the start.

    Densities and fields are (times, points) at `z_um`, which follows the expanding plasma.
    `laser_a` is the signed peak of the vector potential near each point; it is zero once the
    light has left the plasma. Proton arrays are (times, particles).
    """

    case: Case
    time_fs: Floats
    z_um: Floats
    electron_density_nc: Floats
    proton_density_nc: Floats
    ez_v_per_m: Floats
    laser_a: Floats
    proton_z_um: Floats
    proton_momentum_mc: Floats
    proton_weight_per_m2: Floats

    def save(self, path: Path | str) -> None:
        """Write an HDF5 file with a data set for each array, and the case as attributes."""
        with atomic_path(Path(path)) as temporary, h5py.File(temporary, "w") as file:
            file.attrs.update(asdict(self.case), format=_FORMAT, solver=SOLVER_VERSION)
            for name in _ARRAYS:
                file.create_dataset(name, data=getattr(self, name), compression="gzip")

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """Read a file that `save` wrote."""
        try:
            with h5py.File(path, "r") as file:
                if file.attrs["format"] > _FORMAT:
                    raise InputError(f"{path} is from a newer loopctl. Upgrade loopctl to read it.")
                return cls(Case.from_row(file.attrs), *(file[name][()] for name in _ARRAYS))
        except (OSError, KeyError) as error:
            raise InputError(
                f"{path} holds no snapshots. Make them with: loopctl simulate --snapshots FOLDER"
            ) from error


_ARRAYS = [field.name for field in fields(Snapshots)[1:]]


def record(
    case: Case, seed: int = 0, refinement: float = 1.0, count: int = 24
) -> tuple[Run, Snapshots]:
    """Run a case as `simulate` does, with up to `count` snapshots, closest during the pulse."""
    if not 2 <= count <= _MOST_SNAPSHOTS:
        raise InputError(f"{count} snapshots were asked for. Ask for 2 to {_MOST_SNAPSHOTS}.")
    simulation = Simulation(case, seed, refinement)
    scaled = simulation.scaled
    first = -1.5 * scaled.fwhm
    frames = []
    for due in first + (scaled.end - first) * np.linspace(0, 1, count) ** 2:
        before = simulation.time
        while simulation.time < due and not simulation.finished:
            simulation.advance()
        if simulation.time > before:
            frames.append(_frame(simulation))
    arrays = (np.array(each, dtype=np.float32) for each in zip(*frames, strict=True))
    return simulation.finish(), Snapshots(case, *arrays)


def _edges(simulation: Simulation) -> Floats:
    """Even bins over the protons, and two wavelengths or a tenth more on either side."""
    low, high = float(simulation.protons.z.min()), float(simulation.protons.z.max())
    margin = max(4 * np.pi, 0.1 * (high - low))
    return np.linspace(low - margin, high + margin, _POINTS + 1)


def _frame(simulation: Simulation) -> list[Floats | float]:
    scaled, protons, edges = simulation.scaled, simulation.protons, _edges(simulation)
    centres = 0.5 * (edges[1:] + edges[:-1])

    def density(particles: Particles) -> Floats:
        weight = particles.weight.astype(np.float64)
        return np.asarray(np.histogram(particles.z, edges, weights=weight)[0] / np.diff(edges))

    def micrometres(z: Floats) -> Floats:
        return (z + scaled.thickness) / scaled.per_um

    field = np.interp(centres, simulation.edges, simulation.longitudinal_field())
    return [
        simulation.time / scaled.per_fs,
        micrometres(centres),
        density(simulation.electrons),
        density(protons),
        field * plasma.unit_field_v_per_m(simulation.case.wavelength_um),
        _laser_peaks(simulation, edges),
        micrometres(protons.z),
        protons.momentum.copy(),
        simulation.proton_weight_per_m2(),
    ]


def _laser_peaks(simulation: Simulation, edges: Floats) -> Floats:
    """Each bin's extreme value, because a bin can be wider than a cycle."""
    potential = simulation.light.potential * simulation.lit
    starts = np.searchsorted(simulation.light_nodes(), edges[:-1]).clip(max=len(potential) - 1)
    high, low = np.maximum.reduceat(potential, starts), np.minimum.reduceat(potential, starts)
    return np.where(high > -low, high, low)
