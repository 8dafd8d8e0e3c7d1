"""A sheet as people keep it reads like a clean one, or is refused with its cause."""

import logging

import numpy as np
import openpyxl
import pandas as pd
import pytest

from surrogate.errors import InputError
from surrogate.tables import (
    elapsed_seconds,
    find_columns,
    limits,
    read_spectrum,
    read_table,
)

NAMES = ["z_um", "counts"]
VALUES = [[-12.5, 80000.0], [1.234, np.nan], [50.0, 1250000.25]]
SHEETS = {
    "clean": "z_um,counts\n-12.5,80000\n1.234,\n50,1250000.25\n",
    "windows": "\ufeffz_um,counts\r\n-12.5,80000\r\n1.234,\r\n50,1250000.25",
    "decimal commas": "z_um;counts\n-12,5;80000\n1,234;\n50;1250000,25\n",
    "thousands points": "z_um;counts\n-12,5;80.000\n1,234;\n50;1.250.000,25\n",
    "thousands commas": 'z_um,counts\n-12.5,"80,000"\n1.234,\n50,"1,250,000.25"\n',
    "thousands spaces": "z_um;counts\n\u221212,5;80 000\n1,234;\n50;1\u00a0250\u00a0000,25\n",
    "excel's hint": "sep=|\nz_um|counts\n-12.5|8e4\n1.234|#N/A\n50|1.25000025D6\n",
    "title": "Run 7, Monday\nOperator,Kim\n\nz_um,counts\n-12.5,80000\n1.234,n/a\n50,1250000.25\n",
    "empty rows": "z_um,counts\n\n-12.5,80000\n,\n1.234,NaN\n\n50,1250000.25\n,\n",
    "units and case": "Z (µm),COUNTS [1/sr]\n-12.5,80000\n1.234,-\n50,1250000.25\n",
    "units row": "z,counts\num,-\n-12.5,80000\n1.234,\n50,1250000.25\n",
    "units in cells": "z,counts\n-12.5 um,80000\n1.234 um,\n50 um,1250000.25\n",
    "comments": 'note,counts,z_um\n"a, b;\nc",80000,-12.5\n,,1.234\n5" foil,1250000.25,50\n',
    "short row": "z_um,counts\n-12.5,80000\n1.234\n50,1250000.25,\n",
    "notes and totals": "z_um,counts\n-12.5,80000\nnew foil\n1.234,\n50,1250000.25\nTotal,1e6\n",
    "deviation": "z_um,counts\n-12.5,80000\n1.234,\n50,1250000.25\nStd. dev.,7\nMaximum,9\n",
    "struck out": "n,z_um,counts\n1,-12.5,80000\n#2,7,7\n# at 5, 6, 7\n3,1.234,\n4,50,1250000.25\n",
    "struck out, spaces": "# z_um counts\n-12.5 80000\n# 7 7\n1.234 nan\n50 1250000.25\n",
    "labels with #": "foil,z_um,counts\n#1,-12.5,80000\nspare,1.234,\n#3,50,1250000.25\n",
    "errors with #": "w,z_um,counts\n1,-12.5,80000\n#N/A,1.234,\n#NAME?,50,1250000.25\n",
    "a name like a total": "by,z_um,counts\nMax,-12.5,80000\nMax,1.234,\nKim,50,1250000.25\n",
    "wide title": "Foils, thin, Monday\nz_um,counts\n-12.5,80000\n1.234,\n50,1250000.25\n",
    "title with numbers": "Run,12,J,3.0\nz_um,counts\n-12.5,80000\n1.234,\n50,1250000.25\n",
    "a number as a name": "z_um,counts,800\n-12.5,80000,1\n1.234,,2\n50,1250000.25,3\n",
    "numpy with units": "# z [um]  counts\n-12.5  80000\n1.234 nan\n  50 1250000.25\n",
    "joined files": "z_um,counts\n-12.5,80000\nz_um,counts\n1.234,\n50,1250000.25\n",
    "numpy": "# z_um counts\n-12.5  80000\n1.234 nan\n  50 1250000.25\n",
    "geecs": "Bin #\tU1 Alias:z_um\tcounts\n1\t-12.5\t80000\n2\t1.234\t\n3\t50\t1250000.25\n",
}


@pytest.fixture
def sheet(tmp_path):
    def write(text, name="log.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize("way", SHEETS)
def test_every_way_of_saving_gives_the_same_numbers(sheet, way):
    np.testing.assert_array_equal(find_columns(read_table(sheet(SHEETS[way])), NAMES), VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("z_um;counts\n1;980\n2;1.250\n", r"line 3: in '1\.250'.*decimals or thousands"),
        ("z_um;counts\n1,234;5\n2,500;6\n", r"line 2: in '1,234'.*decimals or thousands"),
        ("z_um;counts;w\n1,5;80.000;0.25\n", r"line 2: in '80.000'.*decimals or thousands"),
        ("Title\nz_um,counts\n1,2\n\n3,lots\n", r"line 5: 'lots' in column 'counts'"),
        ("z_um,counts\n1,2\n3,4\n3,5,6\n", "line 4 has 3 cells"),
        ('z_um,counts,note\n1,2,"\n3,4,"\n5,6,\n', "line 2: a quotation mark joins"),
        ('z_um,note,counts\n1,",2\n3,",4\n', "line 2: a quotation mark joins"),
        ("z (um),counts\n1 mm,2\n3 mm,4\n", "says um, but its cells are in mm"),
        ('z_um,counts,note\n1,2,"open\n3,4,x\n', "line 2: a quotation mark"),
        ("z_um,conuts\n1,2\n", "Did you mean 'conuts'"),
        ("z_um (mm),counts\n1,2\n", "is in mm, but z_um is in um"),
        ("z_um,counts,counts\n1,2,3\n", "could each be 'counts'"),
        ("1,2\n3,4\n", "no header"),
        ("z_um,counts\n", "no rows"),
        ("", "is empty"),
        ("z (µm),counts\n1,2\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_doubtful_sheet_is_refused_with_its_cause(sheet, text, message):
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        find_columns(read_table(sheet(text)), NAMES)


def test_rows_that_are_not_data_are_reported(sheet, caplog):
    with caplog.at_level(logging.INFO):
        read_table(sheet(SHEETS["notes and totals"]))
    assert "3 ('new foil')" in caplog.text and "6 ('Total')" in caplog.text


def test_a_blank_cell_is_refused_where_every_value_is_needed(sheet):
    with pytest.raises(InputError, match="line 3: 'counts' is blank"):
        find_columns(read_table(sheet(SHEETS["clean"])), NAMES, complete=True)


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".h5", ".jsonl", ".npy", ".json", ".pkl"])
def test_a_file_of_another_format_is_refused(sheet, suffix):
    with pytest.raises(InputError, match=f"log{suffix}"):
        read_table(sheet(SHEETS["clean"], f"log{suffix}"))


def test_a_table_past_the_limit_is_refused(sheet, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="more than 2 rows"):
        read_table(sheet(SHEETS["clean"]))


def test_a_workbook_gives_its_one_table_or_the_named_one(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    shots = book.create_sheet("Shots")
    for row in (["Run 7"], [], [None, *NAMES], [None, -12.5, 8e4], [None, 1.234, "n/a"]):
        shots.append(row)
    shots.append([None, 50, "1250000.25"])
    book.save(tmp_path / "log.xlsx")
    np.testing.assert_array_equal(find_columns(read_table(tmp_path / "log.xlsx"), NAMES), VALUES)
    book.copy_worksheet(shots)
    book.save(tmp_path / "log.xlsx")
    with pytest.raises(InputError, match="several sheets"):
        read_table(tmp_path / "log.xlsx")
    assert len(read_table(tmp_path / "log.xlsx#Shots")) == 3


@pytest.mark.parametrize(
    "times",
    [
        ["2024-03-08 23:59:00", "2024-03-09T00:00:30"],
        ["2024-03-08T23:59:00Z", "2024-03-09T01:00:30+01:00"],
        ["08.03.2024 23:59:00", "09.03.2024 00:00:30"],
        ["28/03/2024 23:59:00", "29/03/2024 00:00:30"],
        ["3/8/2024 1:59:00 PM", "3/8/2024 2:00:30 PM"],
        ["8 Mar 2024 23:59:00", "9 Mar 2024 00:00:30"],
        ["23:59:00", "00:00:30"],
    ],
)
def test_dates_in_any_spelling_give_the_same_interval(times):
    frame = pd.DataFrame({"time": times})
    assert elapsed_seconds(frame, frame.time).tolist() == [0, 90]


def test_a_date_that_reads_two_ways_is_not_guessed():
    frame = pd.DataFrame({"time": ["01/02/2024 10:00", "01/03/2024 10:00"]})
    with pytest.raises(InputError, match="day or the month first"):
        elapsed_seconds(frame, frame.time)


def test_spectra_come_from_one_file_for_each_shot(sheet, tmp_path):
    (tmp_path / "spectra").mkdir()
    sheet("2.0 5\n1.0 7\n", "spectra/shot 1.txt")
    sheet("E (keV),dN/dE\n500,1\n1500,2\n2500,3\n", "spectra/2.csv")
    table = read_table(sheet("z,Spectrum file\n1,spectra\\shot 1.txt\n2,\n3,spectra/2.csv\n"))
    assert table.energy_mev[0].tolist() == [1, 2] and table.spectrum[0].tolist() == [7, 5]
    assert table.spectrum[1] is None
    assert table.energy_mev[2].tolist() == [0.5, 1.5, 2.5] and table.spectrum[2][0] == 1000
    with pytest.raises(InputError, match=r"line 2: There is no file.*3\.csv"):
        read_table(sheet("z,spectrum\n1,spectra/3.csv\n"))


@pytest.mark.parametrize(
    "text",
    [
        "# Energy [keV]  dN/dE\n1000 5\n2000 4\n",
        "# Proton energy [keV]  dN/dE [1/MeV/sr]\n1000 5000\n2000 4000\n",
        "# energies in keV\n# E N\n1000 5\n2000 4\n",
        "# Energy in keV 2024-05-01\n1000 5\n2000 4\n",
        "# E/keV 1024 channels\n1000 5\n2000 4\n",
        "# energy keV 1/MeV/sr\n1000 5000\n2000 4000\n",
        "# cutoff energy (keV): 500\nE (MeV),N\n1,5000\n2,4000\n",
        "# Run 3, Ev 12, resolution keV 50, max energy (keV): 2000\n1 5000\n2 4000\n",
        "# filter for 500 keV\n1 5000\n2 4000\n",
        "# energy resolution (keV): 50\nEnergy,Signal\n1,5000\n2,4000\n",
        "# kT [keV] = 350, ev 12 of run 3\n1 5000\n2 4000\n",
        "E (eV),N\n1e6,5e-3\n2e6,4e-3\n",
        "E/keV,N (MeV^-1)\n1000,5000\n2000,4000\n",
        "E (MeV),counts per keV\n1,5\n2,4\n",
        ",E,dNdE\n0,1.0,5000\n1,2.0,4000\n",
        "1 5000 7\n2 4000 7\n",
    ],
)
def test_a_spectrum_comes_in_mev_whatever_its_file_is_in(sheet, text):
    np.testing.assert_allclose(read_spectrum(sheet(text)), [[1, 2], [5000, 4000]])


@pytest.mark.parametrize("title", ["# in keV or in MeV", "E,N (1/keV)", "# Energy [keV]: 1 to 2"])
def test_a_spectrum_in_an_unclear_unit_is_refused(sheet, title):
    with pytest.raises(InputError, match="is not clear"):
        read_spectrum(sheet(f"{title}\n1,5\n2,4\n"))


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ("flux_per_m2 (1/m2)", "flux_per_m2"),
        ("Intensity (W/cm2)", "intensity_w_cm2"),
        ("speed_ms (m/s)", "speed_ms"),
        ("chirp_nm (nm/mm)", "chirp_nm"),
        ("i_w_cm2 (W cm-2)", "i_w_cm2"),
    ],
)
def test_a_compound_unit_agrees_with_the_name_that_spells_it(sheet, header, name):
    assert find_columns(read_table(sheet(f"z,{header}\n1,2\n")), [name])[name].tolist() == [2]


@pytest.mark.parametrize(
    "header",
    ["e_max_mev (KeV)", "focus_um [ mm ]", "flux_per_m2 (1/cm2)", "intensity_w_cm2 (kW/cm2)"],
)
def test_a_unit_that_contradicts_its_name_is_refused_however_it_is_spelt(sheet, header):
    with pytest.raises(InputError, match="Convert it to"):
        find_columns(read_table(sheet(f"z,{header}\n1,2\n")), [header.split()[0]])


def test_images_are_no_spectra(sheet):
    assert list(read_table(sheet("z,Spectrum\n1,TP_1.tif\n"))) == ["z", "Spectrum"]


def test_text_with_a_decimal_comma_leaves_the_numbers_of_a_workbook_alone(tmp_path):
    pd.DataFrame({"y": [1.234, 5.678], "foil": "1,5"}).to_excel(tmp_path / "t.xlsx", index=False)
    assert read_table(tmp_path / "t.xlsx").y.tolist() == [1.234, 5.678]


def test_a_geecs_variable_answers_to_its_alias(sheet):
    table = read_table(sheet("U_Laser Energy Alias:E laser (J)\tU_TP R1 Alias:e_max_mev\n3\t7\n"))
    assert find_columns(table, ["E laser", "e_laser_j"]).to_numpy().tolist() == [[3, 3]]
    with pytest.raises(InputError, match="Did you mean 'e_max_mev'"):
        find_columns(table, ["e_max"])


def test_times_as_in_file_names_are_read(sheet):
    table = read_table(sheet("time,z\n20240305_235900,1\n20240306_001200,2\n"))
    assert elapsed_seconds(table, table.time).tolist() == [0, 780]


def test_spectra_come_from_lists_in_cells(sheet):
    table = read_table(sheet('z,energy_mev,spectrum\n1,"[1, 2]","[7, 5]"\n'))
    assert table.spectrum[0].tolist() == [7, 5]
    with pytest.raises(InputError, match="line 2: the spectrum has 3 values"):
        read_table(sheet('z,energy_mev,spectrum\n1,"[1, 2]","[7, 5, 1]"\n'))


def test_other_peoples_files_read_as_numpy_and_pandas_read_them(field_data):
    path = field_data / "polimi-spectrum" / "SHOT 3 results_prot.txt"
    np.testing.assert_array_equal(np.column_stack(read_spectrum(path)), np.loadtxt(path))
    path = field_data / "laib-cutoffs" / "d_full_clean.csv"
    expected = pd.read_csv(path, dtype=str).drop(columns="target_material").map(float)
    np.testing.assert_array_equal(find_columns(read_table(path), expected.columns), expected)


def test_a_blank_between_spaces_is_not_guessed_but_a_comment_may_be_left_off(tmp_path):
    (tmp_path / "log.dat").write_text("z gdd n note\n1 2 3 fine\n4 5 6\n7 8 9\n")
    assert read_table(tmp_path / "log.dat").n.tolist() == [3, 6, 9]
    (tmp_path / "log.dat").write_text("z gdd n\n1 2 3\n4   6\n7 8 9\n")
    with pytest.raises(InputError, match=r"line 3 .* which is blank"):
        read_table(tmp_path / "log.dat")


def test_columns_that_matlab_stored_as_rows_are_columns(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file["z"], file["n"] = [[1.0, 2, 3]], [[4.0, 5, 6]]
    assert read_table(tmp_path / "log.h5").to_dict("list") == {"n": [4, 5, 6], "z": [1, 2, 3]}
