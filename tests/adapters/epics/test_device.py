"""The EPICS adapter against a real IOC. Searches and beacons go to our own loopback ports."""

import itertools
import json
import math
import socket
from pathlib import Path

import pytest

from adapters.epics.device import EpicsDevice
from adapters.link.contract import check_adapter
from adapters.link.device import Shot
from tests.adapters.link.helpers import ANY_PORT, program, until

client = pytest.importorskip("caproto.threading.client")

MACHINE = """
trigger = { pv = "T:trigger" }
interlocks = [{ pv = "T:door", ok = 1 }]
targets_left = "T:targets"
shot_number = "T:shots"
spectrum = { pv = "T:spectrum", energy_mev = "T:axis" }
connect_timeout_s = 60
settle_s = 0.02
outcomes.e_max_mev = { pv = "T:emax", unit = "MeV" }
context.humidity = { pv = "T:humidity", critical_high = 0.9 }

[knobs.focus_um]
setpoint = "T:focus"
readback = "T:focus_rbv"
low = -50
high = 50
max_move = 20
tolerance = 0.1
"""
IDS = itertools.count()


@pytest.fixture(scope="module")
def ioc():
    with (
        socket.socket(type=socket.SOCK_DGRAM) as sink,
        socket.socket(type=socket.SOCK_DGRAM) as spare,
        pytest.MonkeyPatch.context() as patch,
    ):
        sink.bind(("127.0.0.1", 0))
        spare.bind(("127.0.0.1", 0))
        sink_port, port = sink.getsockname()[1], spare.getsockname()[1]
        spare.close()
        for name, value in {
            "CA_ADDR_LIST": "127.0.0.1",
            "CA_AUTO_ADDR_LIST": "NO",
            "CA_SERVER_PORT": port,
            "CA_REPEATER_PORT": sink_port,
            "CAS_INTF_ADDR_LIST": "127.0.0.1",
            "CAS_SERVER_PORT": port,
            "CAS_BEACON_ADDR_LIST": "127.0.0.1",
            "CAS_AUTO_BEACON_ADDR_LIST": "NO",
            "CAS_BEACON_PORT": sink_port,
        }.items():
            patch.setenv(f"EPICS_{name}", str(value))
        assert client.ca.get_client_address_list() == [("127.0.0.1", port)]
        assert client.ca.get_beacon_address_list() == [("127.0.0.1", sink_port)]
        if client.ca.get_local_address() != "127.0.0.1":
            pytest.skip("with netifaces installed, caproto looks for its repeater beyond loopback")
        with program(Path(__file__).with_name("ioc.py")):
            context = client.Context(timeout=60)
            yield lambda name: context.get_pvs(f"T:{name}")[0]
            context.disconnect(wait=False)


@pytest.fixture
def machine(ioc, tmp_path):
    devices = []

    def open_device(extra=""):
        (path := tmp_path / "machine.toml").write_text(extra + MACHINE)
        devices.append(device := EpicsDevice(path))
        device.open(None)
        return device

    yield open_device
    for device in devices:
        device.close()
    for name, value in (("mood", 0), ("door", 1), ("targets", 1000), ("focus", 0)):
        ioc(name).write([value])
    ioc("humidity").write([0.4])
    until(lambda: ioc("focus_rbv").read().data[0] == 0)


def fire(device, focus_um, withdrawn=False):
    return device.fire(Shot("c", next(IDS), {"focus_um": focus_um}, withdrawn))


def shots(ioc):
    return int(ioc("shots").read().data[0])


def test_the_trigger_waits_for_the_stage_and_the_outcome_is_this_shots(ioc, machine):
    device, before = machine(), shots(ioc)
    for count, focus_um in enumerate((15.0, 4.0, 4.0), 1):
        measurement = fire(device, focus_um)
        assert measurement.outcomes == {"e_max_mev": 100 + focus_um}
        assert measurement.readback == {"focus_um": focus_um}
        assert measurement.spectrum.tolist() == [focus_um] * 5
        assert measurement.facility_shot == before + count
    assert measurement.energy_mev.tolist() == [1, 2, 3, 4, 5]
    assert measurement.context == {"humidity": 0.4}


@pytest.mark.parametrize(("mood", "why"), [(2, "nothing new"), (3, "before the trigger")])
def test_an_outcome_older_than_the_trigger_is_not_taken(ioc, machine, mood, why):
    device = machine("outcome_timeout_s = 1")
    ioc("mood").write([mood])
    measurement = fire(device, 8)
    assert measurement.status == "no_data" and math.isnan(measurement.outcomes["e_max_mev"])
    assert why in measurement.message


def test_an_outcome_in_invalid_alarm_is_missing(ioc, machine):
    ioc("mood").write([4])
    assert math.isnan(fire(machine(), 0).outcomes["e_max_mev"])


@pytest.mark.parametrize(
    ("pv", "value", "status"),
    [
        ("mood", 1, "fault"),
        ("door", 0, "interlock"),
        ("humidity", 0.95, "interlock"),
        ("targets", 0, "out_of_targets"),
    ],
)
def test_a_machine_that_is_not_ready_is_not_triggered(ioc, machine, pv, value, status):
    device, before = machine("move_timeout_s = 0.2"), shots(ioc)
    ioc(pv).write([value])
    assert fire(device, 10).status == status
    assert fire(device, 0, withdrawn=True).status == "withdrawn"
    assert shots(ioc) == before


def test_serve_epics_passes_the_contract(ioc, tmp_path):
    (path := tmp_path / "machine.toml").write_text(MACHINE)
    command = ("-m", "loopctl", "serve", "epics", path, "--address", ANY_PORT, "--json")
    before = shots(ioc)
    with program(*command, cwd=tmp_path) as (_, line):
        findings = check_adapter(json.loads(line)["address"], fire=True)
    assert {finding.verdict for finding in findings} == {"passed"}
    assert shots(ioc) == before + 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tolerance =", "tolerence =", "Did you mean 'tolerance'"),
        ("low = -50", "", "knobs.focus_um.low"),
        ("low = -50", "low = ", "line 15"),
        ("T:emax", "T:absent", "no IOC serves"),
    ],
)
def test_a_mistake_in_the_file_is_named(ioc, tmp_path, cli, old, new, message):
    (path := tmp_path / "machine.toml").write_text(MACHINE.replace(old, new).replace("60", "0.5"))
    run = cli("serve", "epics", path, "--address", ANY_PORT, "--journal", tmp_path / "journal")
    assert run.code == 2 and message in run.err and "machine.toml" in run.err
