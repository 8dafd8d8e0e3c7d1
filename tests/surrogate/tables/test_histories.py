"""Histories of other optimisers. Those of today's releases are in tests/loopctl/ecosystem."""

import numpy as np
import pytest
import yaml

from surrogate.errors import InputError
from surrogate.tables import read_table


def test_an_old_xopt_dump_is_in_the_order_of_its_row_numbers(field_data):
    path = field_data / "histories" / "xopt-dump.yaml"
    values = yaml.safe_load(path.read_text())["data"]["f"]
    table = read_table(path)
    assert table.f.tolist() == [values[str(row)] for row in range(1, 44)]
    assert (table.attrs["knobs"], table.attrs["goals"]) == (["Position"], {"f": "maximize"})


def test_rows_that_libensemble_never_evaluated_have_no_outcome(field_data):
    path = field_data / "histories" / "libensemble-history.npy"
    history, table = np.load(path), read_table(path)
    assert table.status.value_counts().to_dict() == {"ok": 500, "not evaluated": 20}
    np.testing.assert_array_equal(table[table.attrs["knobs"]], history["x"])
    np.testing.assert_array_equal(
        table.f_0, np.where(history["returned"], history["f"][:, 0], np.nan)
    )


def test_an_old_ax_snapshot_gives_a_row_for_each_trial(field_data):
    table = read_table(field_data / "histories" / "ax-snapshot.json")
    assert table.trial_index.tolist() == list(range(26)) and table.accuracy.notna().all()
    assert table.loc[0, ["lr", "momentum", "accuracy"]].tolist() == [2.6e-5, 0.58, 0.8418333333]
    assert table.attrs["goals"] == {"accuracy": "maximize"}


def test_an_optimas_folder_stands_for_its_longest_history(tmp_path):
    for count in (9, 16):
        history = np.ones(count, dtype=[("x", float), ("sim_ended", bool)])
        np.save(tmp_path / f"exploration_history_after_sim_{count}.npy", history)
    assert len(read_table(tmp_path)) == 16


def test_python_objects_in_a_history_are_never_loaded(tmp_path):
    made = tmp_path / "made"
    (tmp_path / "dump.yaml").write_text(f"data: !!python/object/apply:os.mkdir ['{made}']\n")
    np.save(tmp_path / "history.npy", np.array([({},)], dtype=[("x", object)]))
    for name in ("dump.yaml", "history.npy"):
        with pytest.raises(InputError, match="Python objects"):
            read_table(tmp_path / name)
    assert not made.exists()
