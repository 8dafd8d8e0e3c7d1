"""The cells, steps and particles that a case needs, and what they will cost."""

import math
from dataclasses import dataclass

from adapters.pic.case import Case
from adapters.pic.solver.state import MASS_RATIO, THERMAL_MOMENTUM, Scaled
from surrogate.errors import InputError
from surrogate.plasma import quiver_gamma

# Steps, as the phase that the laser or a plasma wave turns through in one.
_LASER_PHASE = 0.1
_PLASMA_PHASE = 0.75
_SKIN_PHASE = 0.3
_DARK_STEP = 0.3
# A steep surface that the light pushes deep has no thin layer to grade, so all cells are finer.
# The need fades with the square of the pre-plasma, over this length.
_STEEP_SKIN_PHASE = 0.05
_BLUNTING = 0.47

# On a sharp, dense surface the light moves electrons by a small part of the skin, and that is all
# the absorption there is. Only that layer needs fine cells and light particles.
_SHARP_BELOW_WAVELENGTHS = 0.05
_DENSE_ABOVE_NC_PER_A0 = 2.0
_SHARP_SKIN_PHASE = 0.2
_CELLS_PER_DEPLETED_LAYER = 25
_CELLS_PER_SCALE_LENGTH = 10
_SWEPT_SHARE = 0.4  # of what the peak's pressure would sweep up in one FWHM
_PARTICLES_PER_A0 = 3600  # in an areal density of a0, which is about what turns hot
_MOST_SURFACE_PARTICLES = 64_000

_PARTICLES = 8000
_HOT_PARTICLES = 8000
# Behind a target more massive than this, the noise of heavy sheets would rival the weak sheath.
_MASSIVE_NC_UM = 450.0

_LONGEST_S = 2 * 3600.0


@dataclass(frozen=True)
class Surface:
    """The layer that the light sweeps up on a sharp surface, and its own cells and particles."""

    areal_density: float
    cell: float
    particles: int


@dataclass(frozen=True)
class Resolution:
    """`cell` is both cell size and time step while there is light, in the solver's units."""

    cell: float
    particles: int
    hot_particles: int
    least_per_cell: float
    refinement: float
    surface: Surface | None

    def dark_cell(self, peak_density: float) -> float:
        """The cell and step once the light has gone: only plasma waves limit them."""
        plasma_phase = _PLASMA_PHASE * min(self.refinement, 1)  # more would heat a cold plasma
        return min(plasma_phase / math.sqrt(peak_density), _DARK_STEP) / self.refinement


def check_refinement(refinement: float) -> None:
    """Refuse a refinement that is unstable, or needlessly dear."""
    if not 0.5 <= refinement <= 16:
        raise InputError(f"refinement is {refinement}, but must be from 0.5 to 16. 1 is standard.")


def choose_resolution(case: Case, refinement: float = 1.0) -> Resolution:
    """Resolve the laser cycle, the slab's plasma frequency, and the skin that reflects the light.

    `refinement` divides cells and steps, and multiplies particles.
    """
    check_refinement(refinement)
    scaled = Scaled.of(case)
    # Light pressure sweeps up the pre-plasma until the space charge left behind balances it.
    reflecting = min(case.n0_nc, 1 + 2 * case.a0 / max(scaled.preplasma, 1e-9))
    skin = math.sqrt(math.sqrt(quiver_gamma(case.a0)) / reflecting)
    is_sharp = _has_sharp_surface(case)
    steep = min(_SKIN_PHASE * skin, _STEEP_SKIN_PHASE * skin + scaled.preplasma**2 / _BLUNTING)
    at_skin = _SHARP_SKIN_PHASE * skin if is_sharp else steep
    cell = min(_LASER_PHASE, _PLASMA_PHASE / math.sqrt(case.n0_nc), at_skin)
    surface = _surface(scaled, cell, refinement) if is_sharp else None
    resolution = Resolution(
        cell=cell / refinement,
        # Where so little is absorbed, heavy sheets behind the surface would add heat of their own.
        particles=round(_PARTICLES * refinement) + (surface.particles if surface else 0),
        hot_particles=round(_HOT_PARTICLES * refinement),
        least_per_cell=min(max(4.0, 4 * case.n0_nc * case.thickness_um / _MASSIVE_NC_UM), 12.0),
        refinement=refinement,
        surface=surface,
    )
    if (cost_s := _cost_s(scaled, resolution)) > _LONGEST_S:
        raise InputError(
            f"This case would take about {cost_s / 3600:.1f} h of CPU time, past the limit of "
            f"{_LONGEST_S / 3600:g} h. Lower tau_fs, n0_nc, thickness_um or the refinement."
        )
    return resolution


def _has_sharp_surface(case: Case) -> bool:
    is_dense = case.n0_nc > _DENSE_ABOVE_NC_PER_A0 * max(case.a0, 1)
    is_steep = case.preplasma_um < _SHARP_BELOW_WAVELENGTHS * case.wavelength_um
    return case.a0 > 0 and is_dense and is_steep


def _surface(scaled: Scaled, cell: float, refinement: float) -> Surface:
    """Hole boring sweeps up plasma at a rate that grows with the root of the density it meets."""
    push = scaled.a0 * scaled.fwhm / math.sqrt(2 * MASS_RATIO)
    swept = _SWEPT_SHARE * push / (1 / math.sqrt(scaled.density) + 4 * scaled.preplasma / push)
    swept = min(swept, scaled.density * (scaled.thickness + scaled.preplasma))
    finest = max(
        THERMAL_MOMENTUM / math.sqrt(scaled.density),  # the Debye length
        2 * scaled.a0 / scaled.density / _CELLS_PER_DEPLETED_LAYER,
        scaled.preplasma / _CELLS_PER_SCALE_LENGTH,
    )
    particles = min(_PARTICLES_PER_A0 * swept / scaled.a0, _MOST_SURFACE_PARTICLES)
    return Surface(swept, min(finest, cell) / refinement, round(particles * refinement))


def estimate_cost_s(case: Case, refinement: float = 1.0) -> float:
    """CPU seconds of a run on one AVX-512 core, usually to within 30%."""
    return _cost_s(Scaled.of(case), choose_resolution(case, refinement))


def _cost_s(scaled: Scaled, resolution: Resolution) -> float:
    """Steps times the work in each. The coefficients are fitted to timed runs."""
    cell = resolution.cell
    areal = scaled.density * (scaled.thickness + scaled.preplasma)
    loaded = max(resolution.particles, -scaled.front / cell * resolution.least_per_cell)
    loaded += resolution.surface.particles if resolution.surface else 0
    particles = loaded + 1.7 * resolution.hot_particles / (1 + 3.4 * scaled.a0 / math.sqrt(areal))
    left, right = scaled.light_box
    light_cells = (right - left) / max(cell, 0.04)  # finer grids are mostly vacuum, which is cheap
    lit_ns = (2 * scaled.fwhm - scaled.start) / cell * (particles + 2.2 * light_cells)
    # The stronger the pulse and the lighter the target, the sooner its density allows long steps.
    expansion = scaled.a0 * scaled.fwhm / (scaled.a0 * scaled.fwhm + 5.4 * areal)
    dense_step = min(resolution.dark_cell(scaled.density), _LASER_PHASE / resolution.refinement)
    dark_step = dense_step + expansion * (_DARK_STEP / resolution.refinement - dense_step)
    dark_ns = (scaled.end - 2 * scaled.fwhm) / dark_step * 1.6 * particles
    return 1e-9 * (lit_ns + dark_ns)
