import pandas as pd
import pytest

from adapters.pic.case import Case
from adapters.pic.solver import simulate
from loopctl.kinetics import kinetic_sections
from loopctl.simulation import simulate_table

HEADER = "a0,tau_fs,n0_nc,thickness_um,preplasma_um\n"


def test_simulate_runs_a_sheet_as_people_save_it(cli, tmp_path):
    cases, out = tmp_path / "cases.csv", tmp_path / "out.csv"
    cases.write_text(
        "name;A0;Tau (fs);n0_nc;Thickness (um);preplasma_um;wavelength_um;e_max_mev\n"
        "thin;10;25;8;0,2;0,1;1,053;1\nthick;10;25;8;1;0;0,8;2\n",
        encoding="utf-8-sig",
    )
    done = cli("simulate", cases, "-o", out, "--seed", 7, "--snapshots", tmp_path / "s", "--json")
    assert (done.code, done.json["runs"]) == (0, 2)
    assert "Estimated CPU time" in done.err
    runs = pd.read_csv(out)
    assert runs["name"].tolist() == ["thin", "thick"]
    expected = simulate(Case(10, 25, 8, 0.2, 0.1, 1.053), seed=7)
    assert runs["e_max_mev"][0] == pytest.approx(expected.e_max_mev)
    assert runs["flux_per_m2"][0] == pytest.approx(expected.flux_per_m2)
    written = sorted(path.name for path in tmp_path.rglob("*.*"))
    assert written == ["cases.csv", "out.csv", "row-1.h5", "row-1.html", "row-2.h5", "row-2.html"]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("10,25,8,1,0\n10,25,8,-1,0\n", ["line 3", "thickness_um"]),
        ("10,25,8,1,0\n10,,8,1,0\n", ["line 3", "tau_fs"]),
        ("10,5000,3000,200,20\n", ["line 2", "CPU time"]),
    ],
)
def test_a_bad_row_is_refused_before_any_run(cli, tmp_path, rows, words):
    (tmp_path / "cases.csv").write_text(HEADER + rows)
    done = cli("simulate", tmp_path / "cases.csv", "-o", tmp_path / "out.csv")
    assert done.code == 2
    assert all(word in done.err for word in ["cases.csv", *words])
    assert [path.name for path in tmp_path.iterdir()] == ["cases.csv"]


def test_an_interrupted_table_keeps_its_runs_and_goes_on(tmp_path):
    inputs = {"a0": 10, "tau_fs": 25, "n0_nc": 8, "thickness_um": 0.2, "preplasma_um": 0.1}
    cases, out = pd.DataFrame(inputs | {"seed": range(5)}), tmp_path / "out.parquet"

    def interrupt(done_s, total_s):
        if done_s > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        simulate_table(cases, out, workers=1, progress=interrupt)
    early = pd.read_parquet(out)
    finished = early["status"] == "ok"
    assert 0 < finished.sum() < 5
    assert early["e_max_mev"].notna().equals(finished)

    runs = simulate_table(cases, out, workers=1)
    assert runs["e_max_mev"].nunique() == 5
    # A run done again would have cost another time.
    assert runs["cost_s"][finished].equals(early["cost_s"][finished])
    assert pd.read_parquet(out)["spectrum"].map(len).tolist() == [160] * 5


def test_only_the_thinnest_kinetic_case_is_transparent():
    summary = kinetic_sections()[1].blocks[1]
    assert (summary["transmission: 1D"] > 0.2).tolist() == [False, False, True]
