import json
import math
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.link.salvage import salvage_reply
from adapters.protocol import (
    Declaration,
    ProtocolError,
    Reply,
    Report,
    decode_for_adapter,
    decode_for_loop,
    encode,
)
from surrogate.errors import InputError

ENVELOPE = {"type": "reply", "session": "s", "clock_s": 0, "received": 0, "first": 0}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)


def frames_of(report, *arrays):
    return [json.dumps({**ENVELOPE, "reports": [report]}).encode(), *arrays]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_numbers_survive_exactly_and_a_missing_one_is_null(values):
    report = Report(shot_id=1, outcomes={"a": values[0], "b": math.nan}, spectrum=values)
    text, array = encode(Reply(**ENVELOPE, reports=[report]))
    sent = json.loads(text, parse_constant=pytest.fail)["reports"][0]
    assert sent["outcomes"] == {"a": values[0], "b": None} and sent["spectrum"] == 1
    assert array == struct.pack(f"<{len(values)}d", *values)
    (back,) = decode_for_loop([text, array]).reports
    assert back.spectrum.tolist() == values and math.isnan(back.outcomes["b"])


def test_a_spectrum_may_be_a_json_list():
    (report,) = decode_for_loop(frames_of({"shot_id": 1, "spectrum": [1, None, 3]})).reports
    assert report.spectrum[::2].tolist() == [1, 3] and math.isnan(report.spectrum[1])


@pytest.mark.parametrize(
    "frames",
    [
        frames_of({"shot_id": 1, "spectrum": 2}, bytes(8)),
        frames_of({"shot_id": 1, "spectrum": 0}),
        frames_of({"shot_id": 1, "spectrum": 1}, bytes(7)),
        frames_of({"shot_id": 1, "spectrum": 1}, bytes(8 * 70_000)),
        frames_of({"shot_id": 1, "spectrum": [10**400]}),
        frames_of({"shot_id": 1, "status": "fine"}),
        frames_of({"outcomes": {}}),
        frames_of({"kind": "update", "id": "u"}),
        [b"[" * 100_000],
    ],
    ids=range(9),
)
def test_a_malformed_reply_is_a_protocol_error(frames):
    with pytest.raises(ProtocolError):
        decode_for_loop(frames)


@given(st.dictionaries(st.sampled_from(list(Report.model_fields)), JSON, max_size=2))
def test_any_json_is_either_a_report_or_stands_as_a_lost_one(fields):
    try:
        (report,) = decode_for_loop(frames_of({"shot_id": 1, **fields})).reports
    except ProtocolError:
        (report,) = salvage_reply(frames_of({"shot_id": 1, **fields})).reports
        assert report.status == "lost" and "malformed" in report.message
    assert all(isinstance(value, float) for value in report.outcomes.values())


def test_an_oversized_request_is_refused_unread():
    with pytest.raises(ProtocolError, match="over 1048576 bytes"):
        decode_for_adapter([b"{}", bytes(1 << 20)])


def test_every_mismatch_with_a_campaign_is_named():
    knobs = {"focus": {"low": -1, "high": 1, "unit": "mm"}, "gdd": {"low": 0, "high": 9}}
    declaration = Declaration(knobs=knobs, outcomes={"e_max": "MeV"})
    declaration.require({"focus": (-1, 1), "gdd": (3, 3)}, {"focus": "mm", "gdd": "fs2"}, ["e_max"])
    with pytest.raises(InputError) as raised:
        declaration.require({"focus": (-2, 1), "gd": (0, 1)}, {"focus": "um"}, ["emax"], ["rh"])
    for part in ("mean 'gdd'", "mean 'e_max'", "value 'rh'", "-1 to 1", "needs 'gdd'", "not 'um'"):
        assert part in str(raised.value)
