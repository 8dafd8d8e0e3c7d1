import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopctl import InputError
from loopctl.record.entries import Result
from loopctl.record.reader import Record
from loopctl.record.table import shot_table
from loopctl.record.writer import RecordWriter

readings = st.dictionaries(st.text(), st.none() | st.floats(allow_nan=False, allow_infinity=False))


@given(st.lists(st.tuples(st.integers(1, 4), readings), max_size=8))
def test_each_shot_reads_back_exactly_as_last_written(tmp_path_factory, written):
    folder = tmp_path_factory.mktemp("record")
    results = [Result(shot_id, "ok", {"x": 4e-14}, outcomes=values) for shot_id, values in written]
    with RecordWriter(folder) as record:
        for result in results:
            record.add_result(result)
        record.commit({})
        record.add_result(Result(9, "ok", {}))  # never committed
    with Record(folder) as record:
        assert {r.shot_id: r for r in record.results()} == {r.shot_id: r for r in results}


def test_an_outcome_cannot_displace_the_tables_own_columns(tmp_path):
    with RecordWriter(tmp_path) as record:
        record.add_result(Result(1, "ok", {"x": 1}, outcomes={"status": 3, "spread": 0.2}))
        record.commit({})
    row = shot_table(tmp_path).iloc[0]
    assert (row["status"], row["status_"], row["spread_"]) == ("ok", 3, 0.2)


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    RecordWriter(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "record.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    before = (tmp_path / "record.sqlite").read_bytes()
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        RecordWriter(tmp_path)
    assert (tmp_path / "record.sqlite").read_bytes() == before


@pytest.mark.parametrize("content", [b"", b"not a database" * 100])
def test_another_file_is_not_mistaken_for_a_record(cli, tmp_path, content):
    (tmp_path / "record.sqlite").write_bytes(content)
    answer = cli("status", tmp_path)
    assert (answer.code, "record.sqlite" in answer.err) == (2, True)


@pytest.mark.parametrize("time_s", [1.8e12, 1e300])
def test_an_adapters_impossible_time_does_not_block_the_export(tmp_path, time_s):
    with RecordWriter(tmp_path) as record:
        record.add_result(Result(1, "ok", {"x": 1}, time_s=time_s))
        record.add_result(Result(2, "ok", {"x": 2}, time_s=86_400.5))
        record.commit({})
    times = shot_table(tmp_path)["time_utc"]
    assert [str(time) for time in times] == ["NaT", "1970-01-02 00:00:00.500000+00:00"]


def test_a_damaged_record_is_named(cli, tmp_path):
    with RecordWriter(tmp_path) as record:
        for shot_id in range(200):
            record.add_result(Result(shot_id, "ok", {"x": 1}))
        record.commit({})
    with (tmp_path / "record.sqlite").open("rb+") as file:
        file.seek(4096)
        file.write(bytes(40_000))
    for command in (["status"], ["export", "-o", tmp_path / "shots.csv"]):
        answer = cli(*command, tmp_path)
        assert (answer.code, "record.sqlite is damaged" in answer.err) == (2, True)


def test_an_export_that_cannot_hold_spectra_does_not_read_them(cli, tmp_path, monkeypatch):
    with RecordWriter(tmp_path) as record:
        record.add_result(Result(1, "ok", {"x": 1}, **record.add_spectrum([1, 2], [3, 4])))
        record.commit({})
    monkeypatch.setattr(Record, "blob", lambda *_: pytest.fail("a spectrum was read"))
    answer = cli("export", tmp_path, "-o", tmp_path / "shots.csv")
    assert (answer.code, "leaves out" in answer.err) == (0, True)


def test_a_long_record_with_a_leap_in_its_ids_gives_one_table_of_numbers(tmp_path):
    values = {shot_id: None if shot_id < 6000 else shot_id / 2 for shot_id in range(1, 7000)}
    values[2**40] = 1.5
    with RecordWriter(tmp_path) as record:
        for shot_id in reversed(values):
            record.add_result(Result(shot_id, "ok", {"x": 1.0}, outcomes={"y": values[shot_id]}))
        record.add_result(Result(6500, "ok", {"x": 1.0}, outcomes={"y": -1.0}))
        record.commit({})
    table = shot_table(tmp_path)
    assert table["shot_id"].tolist() == list(values)
    assert table["y"].dtype == float
    assert table["y"].dropna().tolist() == [y for y in (values | {6500: -1.0}).values() if y]
