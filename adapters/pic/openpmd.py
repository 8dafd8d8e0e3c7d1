"""Protons and fields from an openPMD dump, whichever code wrote it."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from surrogate import plasma
from surrogate.errors import InputError, did_you_mean, import_extra

Doubles = NDArray[np.float64]

_SUFFIXES = (".h5", ".bp", ".bp4", ".bp5")
_BEAM_AXES = {"smilei": "x", "epoch": "x", "picongpu": "y"}
_PROTON_NAME = re.compile("proton|hydrogen", re.IGNORECASE)


class Protons(NamedTuple):
    """Forward protons. A weight is per m2 from a 1D run, per m from a 2D one, a count from 3D."""

    energy_mev: Doubles
    weight: Doubles


class Field(NamedTuple):
    """One component in SI units, with the place of its first value and its cell, axis by axis."""

    values: Doubles
    start_m: dict[str, float]
    cell_m: dict[str, float]


def read_protons(path: Path | str, species: str | None = None, axis: str | None = None) -> Protons:
    """The forward protons at the last step of a file, a `%T` pattern, or a folder of dumps.

    Without `species`, every species of proton mass is taken. `axis` is the laser's direction,
    by default the habit of the code that wrote the dump.
    """
    for file in _dumps_latest_first(Path(path)):
        with _opened(file) as series:
            for index in sorted(series.iterations, reverse=True):
                if len(particles := series.iterations[index].particles):
                    names = _choose_species(file, series, particles, species)
                    parts = [_forward(file, series, particles[name], axis) for name in names]
                    return Protons(*(np.concatenate(each) for each in zip(*parts, strict=True)))
    raise InputError(f"{path} holds no openPMD particles. Have the code dump its protons.")


def read_field(file: Path, name: str, component: str) -> Field:
    """A mesh's component at the last step of one file."""
    with _opened(file) as series:
        mesh = series.iterations[max(series.iterations)].meshes[name]
        start, cell = (
            dict(zip(mesh.axis_labels, np.multiply(lengths, mesh.grid_unit_SI), strict=True))
            for lengths in (mesh.grid_global_offset, mesh.grid_spacing)
        )
        return Field(_load(series, mesh[component]), start, cell)


def _dumps_latest_first(path: Path) -> list[Path]:
    if "%" in path.name or (path.exists() and (path.is_file() or path.suffix in _SUFFIXES)):
        return [path]
    if not path.exists():
        raise InputError(f"{path} does not exist. Name an openPMD file, or a folder of them.")
    files = [file for file in path.rglob("*") if file.suffix in _SUFFIXES]
    return sorted(files, key=lambda file: -int(re.findall(r"\d+", f"0 {file.stem}")[-1]))


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Any]:
    api = import_extra("openpmd_api", "openpmd")
    try:
        series = api.Series(str(file), api.Access.read_only)
        with contextlib.closing(series):
            yield series
    except (api.Error, RuntimeError, KeyError, IndexError) as error:
        cause = " ".join(str(error).split())
        raise InputError(
            f"{file} cannot be read as openPMD ({cause}). Check that its run finished writing it."
        ) from error


def _load(series: Any, component: Any) -> Doubles:
    if 0 in component.shape:
        return np.zeros(0)
    values = component.load_chunk()
    series.flush()
    return np.asarray(values, dtype=np.float64) * float(component.unit_SI)


def _per_particle(series: Any, species: Any, name: str, component: str | None = None) -> Doubles:
    """A record for one real particle, where a code may have stored it for the whole macro one."""
    record = species[name]
    values = _load(series, record if component is None else record[component])
    if "macroWeighted" in record.attributes and record.get_attribute("macroWeighted"):
        weight = _load(series, species["weighting"])
        values = values / np.where(weight == 0, 1, weight) ** record.get_attribute("weightingPower")
    return values


def _mass_kg(series: Any, species: Any) -> float | None:
    masses = _per_particle(series, species, "mass") if "mass" in species else np.zeros(0)
    return float(masses.max()) if len(masses) else None


def _choose_species(file: Path, series: Any, particles: Any, wanted: str | None) -> list[str]:
    def are_protons(name: str) -> bool:
        mass = _mass_kg(series, particles[name])
        if mass is None:
            return bool(_PROTON_NAME.search(name))
        return abs(mass / plasma.PROTON_MASS_KG - 1) < 0.01

    names = list(particles)
    chosen = [name for name in names if (name == wanted if wanted else are_protons(name))]
    if not chosen:
        what = f"species {wanted!r}" if wanted else "protons, so name the species to read"
        raise InputError(f"{file} has no {what}. {did_you_mean(wanted or '', names)}")
    return chosen


def _forward(file: Path, series: Any, species: Any, axis: str | None) -> Protons:
    if missing := [name for name in ("momentum", "weighting") if name not in species]:
        raise InputError(f"{file} lacks the protons' {' and '.join(missing)}. Add it to the dump.")
    momentum = {
        part: _per_particle(series, species, "momentum", part) for part in species["momentum"]
    }
    software = series.software.casefold() if "software" in series.attributes else ""
    spans_z = "position" not in species or "z" in species["position"]
    axis = axis or _BEAM_AXES.get(software, "z" if spans_z else "x")
    if axis not in momentum:
        raise InputError(f"{file} has no momentum along {axis!r}. {did_you_mean(axis, momentum)}")
    mass_kg = _mass_kg(series, species) or plasma.PROTON_MASS_KG
    unit = mass_kg * plasma.LIGHT_SPEED_M_PER_S
    size = np.sqrt(sum((part / unit) ** 2 for part in momentum.values()))
    rest_mev = unit * plasma.LIGHT_SPEED_M_PER_S / plasma.JOULES_PER_MEV
    weight = _load(series, species["weighting"])
    kept = ~((momentum[axis] <= 0) | (weight == 0))  # a NaN stays, so that it is noticed
    return Protons(plasma.kinetic_energy_mev(size[kept], rest_mev), weight[kept])
