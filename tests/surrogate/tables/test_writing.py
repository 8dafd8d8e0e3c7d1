import csv
import json

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surrogate.errors import InputError
from surrogate.tables import find_columns, read_table, write_table

WITH_ARRAYS = [".parquet", ".h5", ".jsonl"]
SUFFIXES = [".csv", ".tsv", ".xlsx", *WITH_ARRAYS]
FORMULAS = ["=1+1", "+SUM(A1)", "-2+3", "@cmd"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=10)
@given(st.lists(st.floats(allow_infinity=False, allow_nan=False), max_size=8))
def test_every_digit_comes_back(tmp_path_factory, suffix, numbers):
    path = tmp_path_factory.mktemp("out") / f"table{suffix}"
    values = [0.1 + 0.2, 4e-14, np.nan, *numbers]
    write_table(pd.DataFrame({"shot": range(len(values)), "y (1/sr)": values}), path)
    np.testing.assert_array_equal(find_columns(read_table(path), ["y"])["y"], values)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_text_comes_back(tmp_path, suffix):
    notes = [*FORMULAS, 'a "thin", µm;\nfoil']
    write_table(pd.DataFrame({"shot": range(5), "=note": notes}), tmp_path / f"t{suffix}")
    assert read_table(tmp_path / f"t{suffix}")["=note"].tolist() == notes


def test_text_never_becomes_a_formula(tmp_path):
    frame = pd.DataFrame({"=note": FORMULAS, "z": -1.5})
    write_table(frame, tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    assert all(row[0].startswith("'") for row in rows) and rows[1][1] == "-1.5"
    write_table(frame, tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert {cell.data_type for cell in sheet["A"]} == {"s"} and sheet["B2"].value == -1.5


@pytest.mark.parametrize("suffix", WITH_ARRAYS)
@pytest.mark.parametrize("lengths", [(3, 3, 3), (0, 2, 5)])
def test_spectra_come_back(tmp_path, suffix, lengths):
    spectra = [np.arange(1, n + 1) / 3 if n else None for n in lengths]
    frame = pd.DataFrame({"shot": range(3), "energy_mev": spectra, "spectrum": spectra})
    write_table(frame, tmp_path / f"t{suffix}")
    for found, written in zip(read_table(tmp_path / f"t{suffix}").spectrum, spectra, strict=True):
        np.testing.assert_array_equal(found, written)


def test_hdf5_spectra_may_share_one_axis(tmp_path):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file["run/z"], file["run/spectrum"] = [1.0, 2.0], np.ones((2, 4))
        file["run/energy_mev"] = [1.0, 2.0, 3.0, 4.0]
    table = read_table(tmp_path / "t.h5")
    assert table.z.tolist() == [1, 2] and table.energy_mev[1].tolist() == [1, 2, 3, 4]


def test_a_missing_value_is_strict_json(tmp_path):
    write_table(pd.DataFrame({"y": [np.nan], "z": [np.inf]}), tmp_path / "t.jsonl")
    assert json.loads((tmp_path / "t.jsonl").read_text()) == {"y": None, "z": None}


def test_a_write_that_fails_half_way_leaves_the_old_file(tmp_path, monkeypatch):
    write_table(pd.DataFrame({"y": [1]}), tmp_path / "t.csv")

    def fill_the_disk(self, path, **options):
        path.write_text("y\n")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(pd.DataFrame, "to_csv", fill_the_disk)
    with pytest.raises(InputError, match="No space left"):
        write_table(pd.DataFrame({"y": [2]}), tmp_path / "t.csv")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["y\n1\n"]
