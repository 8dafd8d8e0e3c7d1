"""Excel formulas, with and without their calculated values."""

import zipfile

import numpy as np
import openpyxl
import pytest

from loopctl import InputError, read_table

ROWS = [["z", "counts", "n"], [1, 5, "=B2*2"], [2, 0, "=B3*2"], [3, 7, 14]]


def saved(path, rows, *replacements):
    """As openpyxl saves it, with pieces of its XML as another program would have written them."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in members.items():
            text = text.replace("<v></v>", "<v/>").replace("<v />", "<v/>")
            for old, new in replacements:
                text = text.replace(old, new, 1)
            archive.writestr(name, text)
    return path


@pytest.mark.parametrize("zeros", [0, 2], ids=["openpyxl", "XlsxWriter"])
def test_a_formula_that_was_never_calculated_is_named(tmp_path, zeros):
    path = saved(tmp_path / "log.xlsx", ROWS, *[("<v/>", "<v>0</v>")] * zeros)
    with pytest.raises(InputError, match=r"log\.xlsx, sheet 'Sheet', cell C2: .* no calculated"):
        read_table(path)


@pytest.mark.parametrize(
    ("replacements", "expected"),
    [
        ([("<v/>", "<v>10</v>"), ("<v/>", "<v>0</v>")], [10, 0, 14]),
        ([("<v/>", "<v>0</v>")] * 2 + [('fullCalcOnLoad="1"', "")], [0, 0, 14]),
        ([("<v/>", "<v>10</v>"), ('r="C3"', 'r="C3" t="str"')], [10, np.nan, 14]),
    ],
    ids=["numbers", "true zeros", "empty text"],
)
def test_calculated_formulas_give_their_values(tmp_path, replacements, expected):
    table = read_table(saved(tmp_path / "log.xlsx", ROWS, *replacements))
    np.testing.assert_array_equal(table["n"], expected)


def test_a_total_need_not_be_calculated(tmp_path):
    rows = [["z", "n"], [1, 5], [2, 6], ["Total", "=SUM(B2:B3)"]]
    assert read_table(saved(tmp_path / "log.xlsx", rows))["n"].tolist() == [5, 6]
