"""Both ends over real sockets."""

import math
import socket
import sys
import textwrap
import time
from contextlib import ExitStack

import numpy as np
import pytest

from adapters.link import journal
from adapters.link.client import Link
from adapters.link.conversation import LinkError
from adapters.link.device import FunctionDevice
from adapters.link.server import Server, serve
from adapters.protocol import Limit, Measurement
from surrogate.errors import InputError
from tests.adapters.link.helpers import ANY_PORT, Bench, gather, program, statuses, until


@pytest.fixture
def joined(tmp_path):
    """Serve a device and connect to it."""
    with ExitStack() as stack:

        def join(device, **options):
            server = stack.enter_context(Server(device, ANY_PORT, tmp_path))
            stack.callback(device.ready.set)
            link = stack.enter_context(Link(server.address, "campaign", 1, **options))
            link.connect(wait_s=60)
            return link

        yield join


def order(link, *values, first=0):
    for shot_id, x in enumerate(values, first):
        link.send(shot_id, {"x": x})


def test_shots_come_back_in_order_and_exact(joined):
    link = joined(Bench(window=8))
    values = [4e-14, 0.1 + 0.2, 100.0, 1 / 3]
    order(link, *values)
    assert link.free == 4
    reports = gather(link, 4)
    assert [report.outcomes["y"] for report in reports] == [2 * x for x in values]
    assert all(abs(report.time_s - time.time()) < 600 for report in reports)
    assert link.free == 8


def test_the_first_move_is_judged_from_where_the_stage_is(joined):
    bench = Bench(max_move=5, window=4)
    bench.x = 50.0
    link = joined(bench)
    assert (link.position, link.context) == ({"x": 50}, {"humidity": 0.4})
    order(link, 10, 55, 60, 100.5)
    assert statuses(gather(link, 4)) == {0: "refused", 1: "ok", 2: "ok", 3: "refused"}
    assert link.position == {"x": 60}


def test_a_move_planned_from_an_expired_shot_is_refused(joined):
    link = joined(bench := Bench(max_move=5, window=4))
    link.send(0, {"x": 5}, ttl_s=-1)
    link.send(1, {"x": 10})
    assert statuses(gather(link, 2)) == {0: "withdrawn", 1: "refused"}
    assert not bench.fired and link.position == {"x": 0}


def test_a_knob_that_an_operator_turned_is_followed(joined):
    link = joined(bench := Bench(max_move=5))
    bench.x = 80.0
    until(lambda: link.position == {"x": 80}, lambda: link.poll(0.05))
    order(link, 1)
    assert statuses(gather(link, 1)) == {0: "refused"}


def test_a_shot_much_slower_than_the_timeout_is_waited_for(joined):
    bench = Bench()
    bench.ready.clear()
    link = joined(bench, timeout_s=1.0)
    order(link, 1)
    assert link.poll(2.5) == [] and link.alive
    bench.ready.set()
    assert statuses(gather(link, 1)) == {0: "ok"}


def test_an_adapter_that_loses_the_loop_fires_nothing_stale(joined):
    bench = Bench(window=3)
    bench.ready.clear()
    link = joined(bench, timeout_s=1.0)
    order(link, 1, 2, 3)
    until(lambda: bench.entered, lambda: link.poll(0.01))
    until(lambda: bench.entered[0].withdrawn)
    bench.ready.set()
    assert set(statuses(gather(link, 3)).values()) == {"withdrawn"}
    order(link, 4, first=3)
    gather(link, 1)
    assert bench.fired == [3]


def test_a_shot_stays_open_until_its_withdrawal_is_confirmed(joined):
    bench = Bench(window=3)
    bench.ready.clear()
    link = joined(bench)
    order(link, 1, 2, 3)
    link.withdraw([1, 2])
    assert list(link.open) == [0, 1, 2]
    assert statuses(gather(link, 2)) == {1: "withdrawn", 2: "withdrawn"}
    bench.ready.set()
    assert statuses(gather(link, 1)) == {0: "ok"}


@pytest.mark.parametrize("cause", ["critical", "interlock", "out_of_targets"])
def test_a_halt_empties_the_queue_and_holds_until_resume(joined, cause):
    bench = Bench(window=4)
    if cause != "critical":
        bench.measure = lambda shot: Measurement(status=cause if shot.shot_id == 1 else "ok")
    link = joined(bench, critical={"y": Limit(high=10)})
    order(link, 1, 6, 2, 3)
    reports = gather(link, 4)
    assert bench.fired == [0, 1] and reports[1].halt == link.halted != ""
    assert link.free == 0
    order(link, 1, first=4)
    assert statuses(gather(link, 1)) == {4: "withdrawn"}
    link.resume()
    order(link, 1, first=5)
    assert statuses(gather(link, 1)) == {5: "ok"}


def test_an_exception_is_a_fault_and_the_next_shot_fires(joined):
    bench = Bench(window=2)
    bench.measure = lambda shot: Measurement(outcomes={"y": 1 / shot.shot_id})
    order(link := joined(bench), 1, 2)
    fault, measured = gather(link, 2)
    assert (fault.status, measured.status) == ("fault", "ok")
    assert "ZeroDivisionError" in fault.message


def test_spectra_and_missing_values_cross_the_link(joined):
    axis, spectrum = np.linspace(0, 40, 2000), np.random.default_rng(0).lognormal(20, 5, 2000)
    bench = Bench(window=2, energy_mev=axis)
    bench.measure = lambda shot: Measurement(
        outcomes={"y": math.inf}, spectrum=spectrum[shot.shot_id :]
    )
    order(link := joined(bench), 1, 2)
    whole, short = gather(link, 2)
    assert (whole.spectrum == spectrum).all() and (whole.energy_mev == axis).all()
    assert math.isnan(whole.outcomes["y"])
    assert short.spectrum is None and "no energy axis" in short.message


def test_unasked_shots_and_updates_arrive_once_across_a_restart_of_the_loop(joined):
    link = joined(bench := Bench())
    bench.report("unasked", Measurement(facility_shot=7, readback={"x": 3}, complete=False))
    bench.report("update", Measurement(facility_shot=7, outcomes={"y": 1}))
    unasked, update = gather(link, 2, store=False)
    assert (unasked.kind, update.kind, update.facility_shot) == ("unasked", "update", 7)
    with Link(link.address, "campaign", 2) as resumed:
        resumed.connect(known_reports=[unasked.id])
        assert [report.id for report in gather(resumed, 1)] == [update.id]


def test_one_campaign_at_a_time_owns_an_adapter(joined):
    link = joined(Bench(), timeout_s=60)
    with Link(link.address, "rival", 1) as rival:
        with pytest.raises(LinkError, match="busy: campaign campaign owns it"):
            rival.connect(wait_s=1.5)
        link.close()
        assert rival.connect(wait_s=30).knobs["x"].unit == "um"


def test_a_resumed_campaign_takes_over_from_a_dead_one_and_settles_its_shots(joined):
    bench = Bench(window=4)
    old = joined(bench, timeout_s=60)
    order(old, 1)
    gather(old, 1, store=False)
    bench.ready.clear()
    order(old, 2, 3, first=1)
    until(lambda: len(bench.entered) == 2, lambda: old.poll(0.01))
    with Link(old.address, "campaign", 2) as new:
        new.connect(open_shots=[0, 1, 2, 3])
        assert new.free == 0
        bench.ready.set()
        assert statuses(gather(new, 4)) == {0: "ok"} | dict.fromkeys([1, 2, 3], "withdrawn")
    assert bench.fired == [0]
    with Link(old.address, "campaign", 3) as newest:
        newest.connect()
        with pytest.raises(LinkError, match="taken over"):
            old.poll(60)


def test_a_queue_runs_many_shots_at_once_and_repeats_unfinished_ones_after_a_restart(tmp_path):
    class Queue(Bench):
        def close(self):
            self.measure = lambda shot: Measurement(status="fault")
            super().close()

    first, second = Queue(slots=256, repeatable=True), Queue(slots=256, repeatable=True)
    first.ready.clear()
    with Server(first, ANY_PORT, tmp_path) as server, Link(server.address, "study", 1) as link:
        link.connect()
        order(link, *[1] * 256)
        until(lambda: len(first.entered) == 256, lambda: link.poll(0.01))
    with Server(second, ANY_PORT, tmp_path) as server, Link(server.address, "study", 2) as link:
        link.connect(open_shots=range(256))
        assert statuses(gather(link, 256)) == dict.fromkeys(range(256), "ok")
    assert sorted(second.fired) == list(range(256))


def test_an_adapter_killed_in_mid_shot_fires_nothing_twice(tmp_path):
    script = tmp_path / "adapter.py"
    script.write_text(
        textwrap.dedent("""
        import sys, time
        from adapters.link.server import serve

        def shoot(setpoint):
            print(setpoint["x"], flush=True)
            time.sleep(600 * (setpoint["x"] == 2))
            return {"y": 2 * setpoint["x"]}

        ready = lambda address: print(address, flush=True)
        serve(shoot, sys.argv[1], ready=ready, knobs={"x": (0, 10)}, window=3)
        """)
    )
    with (
        program(script, ANY_PORT, cwd=tmp_path) as (process, address),
        Link(address, "c", 1) as old,
    ):
        old.connect(wait_s=60)
        order(old, 1, 2, 3)
        old.flush()
        assert [process.stdout.readline() for _ in range(2)] == ["1.0\n", "2.0\n"]
        process.kill()
    with program(script, address, cwd=tmp_path) as (process, _), Link(address, "c", 2) as link:
        link.connect(open_shots=[0, 1, 2], wait_s=60)
        reports = gather(link, 3)
        assert statuses(reports) == {0: "ok", 1: "lost", 2: "withdrawn"}
        assert reports[0].outcomes == {"y": 2}
        process.terminate()
        assert process.stdout.read() == ""
        assert process.wait() == 0 or sys.platform == "win32"


def test_a_link_rides_out_a_restart_but_not_new_limits(tmp_path):
    with Server(Bench(), ANY_PORT, tmp_path) as server:
        link = Link(server.address, "campaign", 1, timeout_s=0.5)
        link.connect()
    with link:
        order(link, 1)
        until(lambda: not link.alive, lambda: link.poll(0.05))
        with Server(bench := Bench(), server.address, tmp_path):
            assert gather(link, 1)[0].status in ("lost", "withdrawn") and not bench.fired
        changed = Server(Bench(max_move=1), server.address, tmp_path)
        with changed, pytest.raises(LinkError, match="other knobs, limits"):
            link.poll(60)


def test_nothing_fires_once_the_journal_cannot_be_written(tmp_path, monkeypatch):
    def full(file, data):
        raise OSError(28, "No space left on device")

    bench = Bench()
    with (
        pytest.raises(OSError, match="No space left"),
        Server(bench, ANY_PORT, tmp_path) as server,
        Link(server.address, "campaign", 1) as link,
    ):
        link.connect()
        monkeypatch.setattr(journal, "_write_all", full)
        order(link, 1)
        until(server.stopping.is_set, lambda: link.poll(0.01))
    assert not bench.entered


def test_a_record_restored_from_backup_cannot_take_an_old_result_for_a_new_shot(joined):
    order(old := joined(bench := Bench()), 1)
    gather(old, 1, store=False)
    with Link(old.address, "campaign", 2) as restored:
        restored.connect()
        assert restored.next_shot_id == 1
        order(restored, 50)
        assert statuses(gather(restored, 1)) == {0: "refused"}
    assert bench.fired == [0]


@pytest.mark.parametrize(
    ("answer", "status", "outcomes"),
    [
        ({"y": np.float32(2), "z": np.array(3)}, "ok", {"y": 2, "z": 3}),
        ({"y": 2, "spectrum": [1, 2], "energy_mev": np.arange(2)}, "ok", {"y": 2}),
        (Measurement(outcomes={"y": 2}, facility_shot=np.int64(7)), "ok", {"y": 2}),
        (None, "no_data", {}),
        (7.9, "fault", {}),
        ({"y": "high"}, "fault", {}),
        (OSError("no file \udcff" * 9999), "fault", {}),
    ],
    ids=range(7),
)
def test_whatever_a_function_answers_becomes_a_result(tmp_path, caplog, answer, status, outcomes):
    caplog.set_level("CRITICAL", "adapters")  # xdist cannot pass on a log that is not Unicode

    def shoot(setpoint):
        if isinstance(answer, Exception):
            raise answer
        return answer

    device = FunctionDevice(shoot, read=lambda: {"x": 3}, knobs={"x": (0, 9, "um")})
    with Server(device, ANY_PORT, tmp_path) as server, Link(server.address, "c", 1) as link:
        link.connect()
        assert link.position == {"x": 3}
        order(link, 1)
        (report,) = gather(link, 1)
    assert (report.status, report.outcomes) == (status, outcomes)


def test_a_wake_socket_ends_the_wait(joined):
    link = joined(Bench())
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.send(b"!")
        assert link.poll(1e6, wake=reader) == []


def test_an_absent_adapter_a_taken_port_and_a_taken_journal_are_explained(tmp_path):
    with Server(Bench(), ANY_PORT, tmp_path) as server:
        with pytest.raises(InputError, match="Cannot serve at"):
            serve(Bench(), server.address, tmp_path / "other")
        with pytest.raises(InputError, match="another adapter is using"):
            serve(Bench(), ANY_PORT, tmp_path)
    with Link(server.address, "c", 1) as link, pytest.raises(LinkError, match="Start it"):
        link.connect(wait_s=0.1)


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({}, "For example"),
        ({"knobs": {"x": (2, 1)}}, "swap them"),
        ({"knobs": {"x": {"low": 0, "high": 1, "maxmove": 1}}}, "maxmove"),
        ({"knobs": {"x": (0, 1)}, "windw": 2}, "Did you mean 'window'"),
    ],
)
def test_a_badly_declared_function_is_explained(options, cure, tmp_path):
    with pytest.raises(InputError, match=cure):
        serve(dict, ANY_PORT, tmp_path, **options)
