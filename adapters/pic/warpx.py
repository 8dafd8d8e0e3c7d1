"""The standard case in WarpX, in 1D or 2D: its deck, its command and its result.

A 2D run has a Gaussian spot, polarised in the plane, between periodic sides three spots apart.
Its flux and spectrum are per area of the spot, so that they compare with 1D.
"""

import math
from dataclasses import asdict
from importlib import resources
from pathlib import Path
from string import Template
from typing import Literal

import numpy as np
from pydantic import BaseModel, PositiveFloat, ValidationError

from adapters.pic import openpmd
from adapters.pic.case import ELECTRON_TEMPERATURE_EV, PULSE_CUT_FWHM, Case, Run
from surrogate import plasma
from surrogate.errors import InputError
from surrogate.plasma import LIGHT_SPEED_UM_PER_FS

DECK_NAME = "deck.in"
SETUP_NAME = "loopctl-warpx.json"
_FORMAT = 1
_COURANT = 0.95


class DeckSetup(BaseModel):
    """What a deck was written for, kept beside it."""

    format: int = _FORMAT
    case: Case
    dimensions: Literal[1, 2]
    seed: int
    cell_nm: PositiveFloat
    spot_um: PositiveFloat
    steps: int


def solver_name(dimensions: int) -> str:
    """What its runs are labelled with."""
    return f"warpx {dimensions}d"


def command(dimensions: int = 1) -> list[str]:
    """The argument list that runs a deck, from within its folder."""
    return [f"warpx.{dimensions}d", DECK_NAME]


def write_deck(
    case: Case,
    folder: Path,
    dimensions: Literal[1, 2] = 1,
    seed: int = 0,
    *,
    cell_nm: float | None = None,
    spot_um: float = 4.0,
) -> Path:
    """Write a deck into `folder`. `spot_um` is the intensity FWHM of a 2D run.

    Cells are by default 1/80 of the wavelength in 1D and 1/40 in 2D, or less in a dense target.
    """
    if dimensions not in (1, 2):
        raise InputError(f"dimensions is {dimensions}, but must be 1 or 2.")
    skin_nm = 1e3 * plasma.skin_depth_um(case.n0_nc, 0.0, case.wavelength_um)
    if cell_nm is None:
        cell_nm = dimensions * min(12.5 * case.wavelength_um, 0.79 * skin_nm)
    if not (0 < cell_nm < 2 * skin_nm and spot_um > 0):
        raise InputError(
            f"cell_nm is {cell_nm:g} and spot_um {spot_um:g}. Give positive values, with cells "
            f"under {2 * skin_nm:.3g} nm, above which {case.n0_nc:g} nc is unstable."
        )
    cell_um = 1e-3 * cell_nm
    antenna_um = min(-5.0, case.front_um - 4 * cell_um)
    low_um, high_um = _box_um(case, dimensions, antenna_um)
    cells = [round((high_um - low_um) / cell_um)]
    low, high = [low_um], [low_um + cells[0] * cell_um]
    dt_fs = _COURANT * cell_um / LIGHT_SPEED_UM_PER_FS
    if dimensions == 2:  # cells are twice as wide as long
        across = math.ceil(1.5 * spot_um / cell_um)
        cells, low, high = [across, *cells], [-across * cell_um, *low], [across * cell_um, *high]
        dt_fs /= math.hypot(1, 0.5)

    lead_fs = PULSE_CUT_FWHM * case.tau_fs - antenna_um / LIGHT_SPEED_UM_PER_FS
    # The last moment at which all of a transmitted pulse is still in the box.
    light_fs = min(high_um / LIGHT_SPEED_UM_PER_FS - 1.6 * case.tau_fs, case.end_fs)
    steps = round((lead_fs + case.end_fs) / dt_fs)
    template = resources.files("adapters.pic").joinpath("warpx.in").read_text(encoding="utf-8")
    deck = Template(template).substitute(
        asdict(case) | {"preplasma_um": max(case.preplasma_um, 1e-6)},
        spot_um=spot_um,
        cut_fwhm=PULSE_CUT_FWHM,
        temperature_ev=ELECTRON_TEMPERATURE_EV,
        steps=steps,
        light_step=round((lead_fs + light_fs) / dt_fs),
        dt_s=1e-15 * dt_fs,
        seed=seed % (2**31 - 1) + 1,  # WarpX refuses 0
        dimensions=dimensions,
        cells=" ".join(map(str, cells)),
        low_m=" ".join(str(1e-6 * end) for end in low),
        high_m=" ".join(str(1e-6 * end) for end in high),
        sides="periodic" if dimensions == 2 else "",
        max_grid_size=1048576,
        tile_size="512" if dimensions == 1 else "1024 64",
        antenna_m=1e-6 * antenna_um,
        species="\n".join(_species(case, dimensions, cell_um)),
    )
    setup = DeckSetup(
        case=case, dimensions=dimensions, seed=seed, cell_nm=cell_nm, spot_um=spot_um, steps=steps
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / SETUP_NAME).write_text(setup.model_dump_json(indent=1), encoding="utf-8")
    (folder / DECK_NAME).write_text(deck, encoding="utf-8")
    return folder / DECK_NAME


def _box_um(case: Case, dimensions: int, antenna_um: float) -> tuple[float, float]:
    """Long enough for the fastest proton, and for the whole pulse behind the target."""
    reach_um = 0.3 * case.end_fs
    if dimensions == 1:
        behind, ahead = 0.4, 0.8 if case.a0 <= 30 else 1.0
    else:
        behind, ahead = 0.1, min(0.25 + 0.017 * case.a0, 1.0)
    high_um = max(ahead * reach_um, 3.5 * LIGHT_SPEED_UM_PER_FS * case.tau_fs)
    return min(-behind * reach_um, antenna_um - 10), high_um + max(case.thickness_um - 3.5, 0)


def _species(case: Case, dimensions: int, cell_um: float) -> list[str]:
    rear_um = case.thickness_um - min(2 * cell_um, 0.5 * case.thickness_um)
    bulk = max(round(8000 * cell_um / (case.thickness_um - case.front_um)), 16)
    sources = {
        "bulk": (case.front_um, rear_um, str(bulk) if dimensions == 1 else "2 2"),
        "rear": (rear_um, case.thickness_um, "500" if dimensions == 1 else "2 16"),
    }
    lines = []
    for kind in ("electron", "proton"):
        lines += [f"{kind}s.species_type = {kind}", f"{kind}s.injection_sources = bulk rear"]
        for source, (low_um, high_um, per_cell) in sources.items():
            settings = {
                "injection_style": "NUniformPerCell",
                "num_particles_per_cell_each_dim": per_cell,
                "zmin": str(1e-6 * low_um),
                "zmax": str(1e-6 * high_um),
                "profile": "parse_density_function",
                "density_function(x,y,z)": '"n0*nc*exp(min(z,0)/Lg)"',
                "momentum_distribution_type": "gaussian" if kind == "electron" else "at_rest",
            }
            if kind == "electron":
                settings |= {f"u{axis}_th": "uth" for axis in "xyz"}
            lines += [f"{kind}s.{source}.{key} = {value}" for key, value in settings.items()]
    return lines


def read_setup(folder: Path) -> DeckSetup:
    """What `write_deck` was asked for in this folder."""
    path = folder / SETUP_NAME
    try:
        setup = DeckSetup.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError) as error:
        raise InputError(
            f"{path} is missing or damaged. Read a deck of your own as a template's openPMD output."
        ) from error
    if setup.format > _FORMAT:
        raise InputError(f"{path} was written by a newer loopctl. Upgrade loopctl to read it.")
    return setup


def read_run(folder: Path) -> Run:
    """The result in a finished folder. Its `cost_s` is NaN: only who ran it can tell."""
    setup = read_setup(folder)
    dump = folder / "diags" / "protons" / f"openpmd_{setup.steps:06d}.h5"
    light = sorted((folder / "diags" / "light").glob("*.h5"))
    if not (dump.exists() and light):
        raise InputError(f"{folder} holds no output of step {setup.steps}. Let WarpX finish.")
    energy_mev, weight = openpmd.read_protons(dump, "protons")
    if not np.isfinite(energy_mev).all():
        raise FloatingPointError(f"The protons in {dump} hold NaN or infinity.")
    spot_m = 1e-6 * setup.spot_um * math.sqrt(math.pi / math.log(16))
    width_m = spot_m if setup.dimensions == 2 else 1.0
    case = setup.case
    incident = plasma.fluence_j_per_m2(case.a0, case.tau_fs, case.wavelength_um) * width_m
    return Run.from_protons(
        case,
        energy_mev,
        weight / width_m,
        seed=setup.seed,
        transmission=_light_behind(light[-1], case) / incident if incident else 0.0,
        cost_s=math.nan,
        solver=solver_name(setup.dimensions),
        settings={"cell_nm": setup.cell_nm}
        | ({"spot_um": setup.spot_um} if setup.dimensions == 2 else {}),
    )


def _light_behind(file: Path, case: Case) -> float:
    """The energy of the forward light behind the slab."""
    electric, magnetic = openpmd.read_field(file, "E", "x"), openpmd.read_field(file, "B", "y")
    forward = 0.5 * (electric.values + plasma.LIGHT_SPEED_M_PER_S * magnetic.values)
    rear = int((1e-6 * case.thickness_um - electric.start_m["z"]) / electric.cell_m["z"])
    behind = np.moveaxis(forward, list(electric.cell_m).index("z"), 0)[rear:]
    volume = math.prod(electric.cell_m.values())
    return float(plasma.VACUUM_PERMITTIVITY_F_PER_M * np.sum(behind**2) * volume)
