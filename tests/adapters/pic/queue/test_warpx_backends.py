"""Real WarpX runs through the queue. A long wavelength makes the grid coarse and the run short."""

import shutil

import pytest

from adapters.pic.case import Case
from adapters.pic.queue.backends import WarpX
from adapters.pic.queue.executors import LocalExecutor
from adapters.pic.queue.importing import import_runs
from adapters.pic.queue.task import Task
from adapters.pic.solver import simulate

pytest.importorskip("openpmd_api")
pytestmark = pytest.mark.skipif(not shutil.which("warpx.1d"), reason="WarpX is not on the PATH")
INPUTS = {"a0": 10, "tau_fs": 100, "n0_nc": 4, "thickness_um": 2, "preplasma_um": 0.5}


def test_warpx_runs_from_its_generated_deck_and_reads_back_as_any_openpmd_code(tmp_path):
    task = Task(
        name="shot-1", backend=WarpX(wavelength_um=10), inputs=INPUTS, seed=1, runs=tmp_path
    )
    with LocalExecutor(1) as executor:
        result = executor.submit(task).result()
    assert result.fault is None, result.message
    assert result.cost_s > 0
    assert result.row()["wavelength_um"] == 10
    own = simulate(Case(**INPUTS, wavelength_um=10))
    assert result.outcomes["e_max_mev"] == pytest.approx(own.e_max_mev, rel=0.3)
    assert result.outcomes["flux_per_m2"] == pytest.approx(own.flux_per_m2, rel=0.2)

    (tmp_path / "generated.toml").write_text("[code]\nkind = 'warpx'")
    (tmp_path / "deck.in").write_text("my_constants.a0 = {{a0}}")
    (tmp_path / "own.toml").write_text(
        "[code]\ndecks = 'deck.in'\ncommand = ['warpx.1d', 'deck.in']\nopenpmd = 'diags/protons'\n"
        "[inputs]\na0 = [0, 30]"
    )
    for queue in ("generated.toml", "own.toml"):
        (row,) = import_runs([task.folder / "attempt-1"], tmp_path / queue).to_dict("records")
        assert (row["a0"], row["e_max_mev"]) == (10, result.outcomes["e_max_mev"])
