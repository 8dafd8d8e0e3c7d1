import os
import shutil
import subprocess

import h5py
import numpy as np
import pytest

from adapters.pic import warpx
from adapters.pic.case import Case
from adapters.pic.openpmd import read_protons
from adapters.pic.solver import simulate
from surrogate.errors import InputError

api = pytest.importorskip("openpmd_api")

PROTON_KG, LIGHT_M_PER_S, PROTON_MEV = 1.67262192e-27, 299792458.0, 938.272
# Long waves need few cells.
SMALL = Case(10.0, 100.0, 4.0, 2.0, 0.5, wavelength_um=10.0)


def run_warpx(folder, dimensions, **options):
    command = warpx.command(dimensions)
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not on the PATH")
    warpx.write_deck(SMALL, folder, dimensions, seed=4, **options)
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run(command, cwd=folder, check=True, capture_output=True, env=environment)
    return warpx.read_run(folder)


def test_warpx_in_1d_agrees_with_the_solver(tmp_path):
    theirs, ours = run_warpx(tmp_path, 1), simulate(SMALL)
    assert (theirs.case, theirs.seed) == (SMALL, 4)
    assert theirs.e_max_mev == pytest.approx(ours.e_max_mev, rel=0.2)
    assert theirs.flux_per_m2 == pytest.approx(ours.flux_per_m2, rel=0.1)
    assert theirs.transmission == pytest.approx(ours.transmission, rel=0.05)


def test_warpx_in_2d_is_counted_per_area_of_the_spot(tmp_path):
    theirs, ours = run_warpx(tmp_path, 2, cell_nm=500, spot_um=20), simulate(SMALL)
    assert 0.25 < theirs.e_max_mev / ours.e_max_mev < 1.1
    assert 0.3 < theirs.flux_per_m2 / ours.flux_per_m2 < 3
    assert theirs.transmission == pytest.approx(ours.transmission, rel=0.2)


def test_an_unfinished_or_foreign_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="missing"):
        warpx.read_run(tmp_path)
    warpx.write_deck(SMALL, tmp_path)
    with pytest.raises(InputError, match="Let WarpX finish"):
        warpx.read_run(tmp_path)


def write_dump(path, step, momentum_mc, weight, *, software="any", macro=False, name="H"):
    """Particles that move along x, with momentum in units of m c."""
    series = api.Series(str(path), api.Access.create)
    series.set_software(software)
    species = series.iterations[step].particles[name]
    momentum_mc, weight = np.array(momentum_mc), np.array(weight)

    def store(component, values, unit=1.0):
        component.reset_dataset(api.Dataset(values.dtype, values.shape))
        component.store_chunk(values)
        component.unit_SI = unit

    stored = momentum_mc * weight if macro else momentum_mc
    store(species["momentum"]["x"], stored, PROTON_KG * LIGHT_M_PER_S)
    species["momentum"].set_attribute("macroWeighted", int(macro))
    species["momentum"].set_attribute("weightingPower", 1.0)
    for record in ("position", "positionOffset"):
        store(species[record]["x"], np.zeros(len(weight)))
    store(species["weighting"], weight)
    store(species["mass"], np.ones(len(weight)), PROTON_KG)
    series.close()


@pytest.mark.parametrize("macro", [False, True])
def test_the_last_step_gives_the_forward_protons(tmp_path, macro):
    write_dump(tmp_path / "data_%T.h5", 90, [0.1], [1.0])
    write_dump(tmp_path / "data_%T.h5", 100, [0.75, -0.9], [3.0, 5.0], macro=macro)
    for path in (tmp_path, tmp_path / "data_%T.h5", tmp_path / "data_100.h5"):
        energy_mev, weight = read_protons(path)
        assert energy_mev == pytest.approx([0.25 * PROTON_MEV], rel=1e-5)
        assert weight.tolist() == [3.0]


def test_bad_dumps_and_names_get_a_message(tmp_path):
    write_dump(tmp_path / "data_%T.h5", 1, [0.1], [1.0], name="protons")
    with pytest.raises(InputError, match="Did you mean 'protons'"):
        read_protons(tmp_path, "proton")
    (tmp_path / "data_2.h5").write_bytes((tmp_path / "data_1.h5").read_bytes()[:900])
    with pytest.raises(InputError, match=r"data_2\.h5 cannot be read"):
        read_protons(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        read_protons(tmp_path / "elsewhere")


def test_another_codes_dump_matches_its_raw_records(field_data):
    path = field_data / "openpmd" / "example_3.h5"
    with h5py.File(path) as file:
        raw = file["data/255/particles/Hydrogen1+"]
        momentum = np.array([raw["momentum"][axis][()] for axis in "xyz"])
        classical_j = (momentum**2).sum(0) / (2 * raw["mass"].attrs["value"])
    energy_mev, _ = read_protons(path)
    assert energy_mev == pytest.approx(classical_j[momentum[2] > 0] / 1.602177e-13, rel=1e-4)
