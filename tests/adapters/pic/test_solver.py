import csv
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.pic.case import Case
from adapters.pic.solver import Simulation, kernels, simulate
from adapters.pic.solver.snapshots import Snapshots, record
from adapters.pic.solver.state import Electrostatics, Mesh, Particles, aligned_zeros
from surrogate import plasma
from surrogate.errors import InputError

with Path(__file__).with_name("warpx_cases.csv").open() as file:
    WARPX = [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]
WAVENUMBER_PER_UM = 2 * math.pi / 0.8


def run_until(simulation, time_fs):
    while simulation.time < time_fs * simulation.scaled.per_fs:
        simulation.advance()
    return simulation


def kinetic_energy(particles, mass=1.0):
    momentum, quiver = particles.momentum.astype(float), particles.quiver.astype(float)
    return mass * particles.weight @ (np.sqrt(1 + momentum**2 + quiver**2) - 1)


def matter_energy(simulation):
    field = simulation.longitudinal_field().astype(float)
    electric = 0.5 * np.trapezoid(field**2, simulation.edges)
    protons = kinetic_energy(simulation.protons, 1836.153)
    return electric + protons + kinetic_energy(simulation.electrons)


@pytest.mark.parametrize("density", [1.0, 3.0])
def test_a_cold_plasma_oscillates_at_the_plasma_frequency(density):
    simulation = Simulation(Case(0.0, 30.0, density, 4.0, 0.0))
    electrons = simulation.electrons
    mode = np.sin(2 * np.pi * electrons.z / simulation.scaled.thickness)
    electrons.momentum[:] = 0.01 * mode
    frequency = math.sqrt(density * (1 + 1 / 1836.153))
    for _ in range(3):
        simulation.advance()
        share = (electrons.weight * mode) @ electrons.momentum / (0.01 * electrons.weight @ mode**2)
        elapsed = simulation.time - simulation.scaled.start
        assert share == pytest.approx(math.cos(frequency * elapsed), abs=0.1)


def test_weak_light_decays_over_the_skin_depth_and_is_reflected():
    simulation = run_until(Simulation(Case(0.01, 60.0, 10.0, 1.0, 0.0), refinement=2), -5)
    depth = simulation.light_nodes() + simulation.scaled.thickness
    skin = (depth > 0.2) & (depth < 1.0)
    decay = -np.polyfit(depth[skin], np.log(np.abs(simulation.light.potential[skin])), 1)[0]
    assert decay == pytest.approx(math.sqrt(10 - 1), rel=0.03)
    assert run_until(simulation, 130).transmission() < 1e-6


@pytest.mark.parametrize(("density", "thickness_um"), [(5.0, 0.1), (10.0, 0.03), (0.5, 0.3)])
def test_a_slab_transmits_weak_light_as_fresnel_says(density, thickness_um):
    index = np.sqrt(complex(1 - density))
    phase = index * WAVENUMBER_PER_UM * thickness_um
    expected = 1 / abs(np.cos(phase) - 0.5j * (index + 1 / index) * np.sin(phase)) ** 2
    simulation = Simulation(Case(0.01, 30.0, density, thickness_um, 0.0), refinement=2)
    assert run_until(simulation, 80).transmission() == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("case", [Case(20, 25, 20, 1.0, 0.1), Case(10, 25, 8, 0.2, 0.1)])
def test_energy_passes_from_light_to_matter_and_stays_there(case):
    simulation = run_until(Simulation(case), 45)
    now, then = (part.astype(float) for part in simulation.light[:2])
    inside, right = slice(16, -17), slice(17, -16)
    slopes = np.concatenate([now[inside] - then[right], now[right] - then[inside]])
    light = slopes @ slopes / (4 * simulation.dt)
    absorbed = matter_energy(simulation)
    assert absorbed > 0.05 * simulation.scaled.pulse_energy
    assert light + absorbed == pytest.approx(simulation.scaled.pulse_energy, rel=0.02)

    while simulation.lit:
        simulation.advance()
    absorbed = matter_energy(simulation)
    simulation.finish()
    assert matter_energy(simulation) == pytest.approx(absorbed, rel=0.01)


def test_a_dense_target_does_not_heat_with_the_laser_off():
    simulation = Simulation(Case(0.0, 30.0, 100.0, 2.0, 0.05))
    before = matter_energy(simulation)
    run = simulation.finish()
    assert matter_energy(simulation) == pytest.approx(before, rel=0.1)
    assert run.e_max_mev < 0.1
    assert run.flux_per_m2 == 0


@pytest.mark.parametrize("reference", [WARPX[i] for i in (2, 5, 7, 8)], ids=lambda row: row["case"])
def test_results_agree_with_warpx(reference):
    runs = [simulate(Case.from_row(reference), seed) for seed in range(3)]
    for name, tolerance in (("e_max_mev", 0.2), ("flux_per_m2", 0.06)):
        mean = np.mean([getattr(run, name) for run in runs])
        assert mean == pytest.approx(reference[name], rel=tolerance)
    assert runs[0].transmission == pytest.approx(reference["transmission"], rel=0.08, abs=0.005)
    carried_mev = [np.trapezoid(run.energy_mev * run.spectrum, run.energy_mev) for run in runs]
    carried = np.mean(carried_mev) * plasma.JOULES_PER_MEV
    assert carried == pytest.approx(reference["proton_energy_j_per_m2"], rel=0.2)


def test_a_seed_repeats_its_run_and_another_seed_does_not():
    case = Case(10, 25, 8, 0.2, 0.1)
    first, again, other = (simulate(case, seed) for seed in (1, 1, 2))
    assert np.array_equal(first.spectrum, again.spectrum)
    assert first.e_max_mev != other.e_max_mev


@settings(max_examples=8)
@given(
    st.builds(
        Case,
        a0=st.floats(0, 100),
        tau_fs=st.floats(10, 40),
        n0_nc=st.floats(0.02, 30),
        thickness_um=st.floats(0.001, 3),
        preplasma_um=st.floats(0, 1),
        wavelength_um=st.floats(2, 5),
    )
)
def test_any_case_keeps_its_charge_and_gives_finite_results(case):
    simulation = Simulation(case)
    run = simulation.finish()
    edge = 0.01 if case.preplasma_um else case.n0_nc
    areal = case.n0_nc * case.thickness_um + (case.n0_nc - edge) * case.preplasma_um
    for particles in (simulation.electrons, simulation.protons):
        assert particles.weight.sum() / simulation.scaled.per_um == pytest.approx(areal, rel=1e-3)
    assert np.isfinite(run.spectrum).all()
    assert 0 <= run.transmission < 1.02


def test_the_field_on_a_stretched_mesh_is_the_charge_to_its_left():
    rng = np.random.default_rng(0)
    mesh = Mesh.reaching(-2.0, 1.0, 0.05, 2.0, 200.0)
    grid, span = Electrostatics.on(mesh), (16, mesh.cells - 16)
    electrons, protons = (Particles.of(rng.normal(0, s, 9001), 0.0, 1 / 9001) for s in (30, 3))
    for particles, step in ((protons, kernels.collect_protons), (electrons, kernels.solve_gauss)):
        kernels.deposit_charge(particles, mesh, grid, aligned_zeros(len(particles.z)))
        step(grid, span)
    edges = mesh.edges()[:, np.newaxis]
    exact = (edges > protons.z) @ protons.weight - (edges > electrons.z) @ electrons.weight
    assert np.abs(exact).max() > 0.3
    assert np.abs(grid.field - exact).max() < 2e-3


def test_snapshots_leave_the_run_alone_and_hold_its_protons(tmp_path):
    case = Case(10, 25, 8, 0.5, 0.0)
    run, recorded = record(case, seed=3)
    recorded.save(tmp_path / "run.h5")
    frames = Snapshots.load(tmp_path / "run.h5")
    assert (frames.case, run.e_max_mev) == (case, simulate(case, seed=3).e_max_mev)
    assert frames.time_fs[-1] == pytest.approx(500, abs=0.5)
    fastest = plasma.kinetic_energy_mev(frames.proton_momentum_mc[-1].max())
    assert fastest == pytest.approx(run.e_max_mev, rel=1e-4)
    inside = (frames.z_um[0] > 0.2) & (frames.z_um[0] < 0.45)
    assert frames.proton_density_nc[0, inside].mean() == pytest.approx(8, rel=0.05)


def test_an_unstable_run_raises_instead_of_giving_numbers():
    simulation = Simulation(Case(10, 25, 8, 0.2, 0.1))
    simulation.electrons.momentum[5] = np.nan
    with pytest.raises(FloatingPointError):
        simulation.finish()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("a0", 1e19),
        ("a0", -1),
        ("tau_fs", 4e-14),
        ("tau_fs", 1.2),
        ("n0_nc", 3e28),
        ("thickness_um", 0),
        ("preplasma_um", math.nan),
        ("wavelength_um", 800),
        ("a0", "high"),
    ],
)
def test_unphysical_input_is_refused_by_name(name, value):
    with pytest.raises(InputError, match=name):
        Case.from_row(WARPX[0] | {name: value})


def test_rounding_builds_no_wave_on_a_fine_grid():
    simulation = run_until(Simulation(Case(2, 15, 150, 0.05, 0.0)), 35)
    assert not simulation.lit
    assert np.abs(np.diff(simulation.light.potential[40:-40], 8)).max() / 2**8 < 1e-3


def test_the_coarsest_refinement_does_not_heat_a_target_in_faint_light():
    assert simulate(Case(1e-3, 10, 20, 0.1, 0), 0, 0.5).e_max_mev < 0.01


def test_a_sharp_surface_is_resolved_by_default():
    case = Case(a0=3, tau_fs=15, n0_nc=80, thickness_um=0.2, preplasma_um=0)
    assert simulate(case).e_max_mev == pytest.approx(simulate(case, 0, 1.8).e_max_mev, rel=0.12)


@settings(max_examples=20)
@given(st.floats(0.5, 10), st.floats(30, 300), st.floats(0.05, 15), st.floats(0, 0.035))
def test_cells_graded_from_a_sharp_surface_are_fine_enough_at_the_rear(a0, n0, thickness, ramp):
    simulation = Simulation(Case(a0, 30, n0, thickness, ramp))
    edges, resolution = simulation.edges, simulation.resolution
    front, rear = np.searchsorted(edges, [simulation.scaled.critical, 0])
    assert np.diff(edges)[front] == pytest.approx(resolution.surface.cell, rel=0.01)
    assert np.diff(edges)[front:rear].max() <= 1.01 * resolution.cell
