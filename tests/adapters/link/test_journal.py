import numpy as np
import psutil
import pytest

from adapters.link import journal as module
from adapters.link.journal import Journal
from adapters.link.memory import Entry
from adapters.protocol import Report
from surrogate.errors import InputError

CLAIM = Entry(kind="claimed", campaign="c", epoch=1, link="l", highest=-1)


def shot(shot_id):
    report = Report(shot_id=shot_id, outcomes={"y": 0.1 * shot_id}, spectrum=np.arange(20.0))
    yield Entry(kind="begun", campaign="c", shot_id=shot_id, setpoint={"x": shot_id})
    yield Entry(kind="reported", campaign="c", report=report)


def write(journal, *entries):
    for entry in entries:
        journal.memory.apply(entry)
        journal.write(entry)


def reopened(folder):
    journal = Journal(folder)
    journal.close()
    return journal.memory.ledgers.get("c")


@pytest.fixture
def two_shots(tmp_path):
    journal = Journal(tmp_path)
    write(journal, CLAIM, *shot(0), *shot(1))
    journal.close()
    return next(tmp_path.glob("*.journal"))


def test_the_journal_stays_small_and_keeps_what_is_not_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "SEGMENT_BYTES", 20_000)
    journal = Journal(tmp_path)
    write(journal, CLAIM, *shot(0))
    for shot_id in range(1, 1000):
        write(journal, *shot(shot_id), Entry(kind="stored", campaign="c", count=1))
    journal.close()
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 25_000
    ledger = reopened(tmp_path)
    (report,) = ledger.unstored
    assert (report.shot_id, report.outcomes, ledger.last_begun) == (999, {"y": 0.1 * 999}, 999)
    assert report.spectrum.tolist() == list(range(20))


def test_a_torn_tail_keeps_the_whole_entries_and_vouches_for_nothing(two_shots):
    two_shots.write_bytes(two_shots.read_bytes()[:-3])
    ledger = reopened(two_shots.parent)
    assert [report.shot_id for report in ledger.unstored] == [0]
    assert ledger.last_begun is None


def test_a_half_written_segment_gives_way_to_the_one_before(two_shots):
    folder = two_shots.parent
    reopened(folder)
    (whole,) = folder.glob("*.journal")
    (folder / f"{9:012d}.journal").write_bytes(whole.read_bytes()[:-200])
    assert len(reopened(folder).unstored) == 2


def test_after_a_reboot_results_are_kept_but_nothing_is_called_unfired(two_shots, monkeypatch):
    assert reopened(two_shots.parent).last_begun == 1
    monkeypatch.setattr(psutil, "boot_time", lambda: 4e9)
    for _ in range(2):
        ledger = reopened(two_shots.parent)
        assert len(ledger.unstored) == 2 and ledger.last_begun is None


def test_a_newer_format_is_refused_and_left_alone(two_shots, monkeypatch):
    monkeypatch.setattr(module, "FORMAT", 0)
    with pytest.raises(InputError, match="newer loopctl"):
        Journal(two_shots.parent)
    monkeypatch.undo()
    assert len(reopened(two_shots.parent).unstored) == 2
