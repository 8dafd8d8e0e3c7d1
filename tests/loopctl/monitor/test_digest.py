import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.watch import lengthen
from loopctl import Campaign
from loopctl.monitor.digest import END_SHOTS, SAMPLE_SHOTS, Digest, even_sample
from loopctl.monitor.headline import number
from loopctl.monitor.lookup import Lookup
from loopctl.record.entries import Result
from loopctl.record.writer import RecordWriter
from tests.loopctl.monitor import campaigns


def digest_of(folder):
    digest = Digest(folder)
    digest.refresh()
    return digest


@given(st.integers(0, 10**9), st.integers(0, 10**9))
def test_a_sample_is_bounded_and_even_and_never_wants_a_shot_that_it_passed_over(count, more):
    ids = even_sample(count)
    assert min(count, SAMPLE_SHOTS // 2 - 1) <= len(ids) <= SAMPLE_SHOTS
    gaps = np.diff([0, *ids, count + 1])
    assert gaps.min() > 0 and gaps.max() <= 1 + 4 * count / SAMPLE_SHOTS
    assert {i for i in even_sample(count + more) if i <= count} <= set(ids)


@pytest.mark.parametrize("burst", [2, 3, 4, 10])
def test_a_sample_does_not_keep_step_with_bursts(burst):
    shares = np.bincount(np.array(even_sample(1_000_000)) % burst) / len(even_sample(1_000_000))
    assert shares == pytest.approx(1 / burst, abs=0.05)


def test_a_digest_agrees_with_the_export(recorded):
    folder = recorded("laser").folder
    shots, table = digest_of(folder).shots("all"), Campaign(folder).shots()
    assert shots.ids.tolist() == table["shot_id"].tolist()
    for name in ("e_max_mev", "focus_um"):
        assert shots.values(name).tolist() == table[name].tolist()
    assert shots.predictions("e_max_mev")[2].tolist() == table["e_max_mev_predicted_hi"].tolist()


def test_a_long_record_is_sampled_and_only_news_are_read_again(copy_of, monkeypatch):
    lengthen(folder := copy_of("line"), 30_000)
    read, at = [], Lookup.at
    monkeypatch.setattr(Lookup, "at", lambda self, seqs: read.extend(seqs) or at(self, seqs))
    digest = digest_of(folder)
    assert len(read) <= 2 * (SAMPLE_SHOTS + 2 * END_SHOTS)
    assert digest.shots("latest").ids[[0, -1]].tolist() == [29_501, 30_000]
    assert not digest.refresh()

    read.clear()
    old = digest.shots("all").results[400]
    with RecordWriter(folder) as record:
        record.add_result(replace(old, outcomes={"y": -7.0}))
        record.add_result(Result(30_001, "ok", {"x": 5}, outcomes={"y": 3.0}))
        record.add_result(Result(30_002, "withdrawn", {"x": 5}))
        record.commit(record.summary())
    assert digest.refresh()
    assert len(read) == 3
    assert digest.shots("all").values("y")[400] == -7
    assert digest.shots("latest").values("y")[-1] == 3


def test_a_folder_that_is_begun_afresh_shows_none_of_its_old_shots(copy_of):
    digest = digest_of(folder := copy_of("line"))
    shutil.rmtree(folder)
    campaigns.record_campaign(folder, campaigns.LINE, lambda *_: {"outcomes": {"y": 1.0}}, 3)
    digest.refresh()
    assert digest.shots("all").values("y").tolist() == [1, 1, 1]


@given(st.floats(-1e300, 1e300, allow_subnormal=False))
def test_a_headline_number_is_short_and_right(value):
    assert len(text := number(value)) <= 10
    assert float(text.replace(",", "")) == pytest.approx(value, rel=5.1e-3, abs=0)
