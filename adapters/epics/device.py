"""A machine behind EPICS Channel Access: move, wait for the readbacks, trigger, collect."""

import contextlib
import math
import time
from pathlib import Path
from typing import Any

import numpy as np

from adapters.epics.settings import EpicsSettings
from adapters.link.device import Device, Reporter, Shot
from adapters.protocol import Declaration, Knob, Limit, Measurement, Status
from surrogate.errors import InputError, import_extra

POLL_S = 0.005
READ_TIMEOUT_S = 1.0
_INVALID = 3  # the alarm severity of a value that cannot be trusted
_WRITE_ACCESS = 2


class EpicsDevice(Device):
    """Finds its IOCs as every EPICS client does, through EPICS_CA_ADDR_LIST."""

    def __init__(self, path: Path | str) -> None:
        self._path = Path(path)
        self._settings = settings = EpicsSettings.load(self._path)
        self._client = import_extra("caproto.threading.client", "epics")
        signals = settings.context | settings.outcomes
        self.declaration = Declaration(
            name=settings.name,
            knobs={
                name: Knob(**knob.model_dump(include=set(Knob.model_fields)))
                for name, knob in settings.knobs.items()
            },
            outcomes={name: signal.unit for name, signal in settings.outcomes.items()},
            context={name: signal.unit for name, signal in settings.context.items()},
            critical={name: s.limit for name, s in signals.items() if s.limit != Limit()},
        )

    def open(self, report: Reporter) -> None:
        self._channels = self._client.Context(timeout=READ_TIMEOUT_S)
        names = self._settings.all_pvs()
        self._pvs = dict(zip(names, self._channels.get_pvs(*names), strict=True))
        deadline_s = time.monotonic() + self._settings.connect_timeout_s
        while (absent := self._disconnected()) and time.monotonic() < deadline_s:
            time.sleep(POLL_S)
        if absent:
            fault = f"no IOC serves {', '.join(absent)}. Check the names and EPICS_CA_ADDR_LIST."
        elif locked := [name for name in self._settings.written() if not self._writable(name)]:
            fault = f"the IOC forbids writing to {', '.join(locked)}. Ask for write access."
        else:
            return
        self.close()
        raise InputError(f"{self._path}: {fault}")

    def close(self) -> None:
        self._channels.disconnect(wait=False)

    def _disconnected(self) -> list[str]:
        return [name for name, pv in self._pvs.items() if not pv.connected]

    def _writable(self, name: str) -> bool:
        return bool(self._pvs[name].access_rights & _WRITE_ACCESS)

    def _get(self, name: str) -> Any:
        return self._pvs[name].read(data_type="time")

    def _number(self, name: str) -> float:
        return _scalar(self._get(name))

    def _put(self, name: str, value: float) -> None:
        # caproto repeats an awaited write after a dropped circuit, which could trigger twice.
        self._pvs[name].write([value], wait=False, data_type=self._client.ca.ChannelType.DOUBLE)

    def _readback(self) -> dict[str, float]:
        return {name: self._number(knob.readback) for name, knob in self._settings.knobs.items()}

    def read(self) -> Measurement:
        if self._disconnected():
            return Measurement()
        context = {name: self._number(signal.pv) for name, signal in self._settings.context.items()}
        return Measurement(readback=self._readback(), context=context)

    def fire(self, shot: Shot) -> Measurement:
        if held := self._reason_to_hold(shot):
            return held
        for name, value in shot.setpoint.items():
            self._put(self._settings.knobs[name].setpoint, value)
        if held := self._wait_until_settled(shot):
            return held
        measurement = self.read()
        for name, limit in self.declaration.critical.items():
            if limit.broken_by(value := measurement.context.get(name, math.nan)):
                measurement.status = Status.INTERLOCK
                measurement.message = f"{name} = {value:g} is past its critical limit"
                return measurement
        sources = [signal.pv for signal in self._settings.outcomes.values()]
        sources += [self._settings.spectrum.pv] if self._settings.spectrum else []
        before_s = {name: self._get(name).metadata.timestamp for name in sources}
        if held := self._reason_to_hold(shot):
            return held
        measurement.time_s = time.time()
        if trigger := self._settings.trigger:
            self._put(trigger.pv, trigger.value)
        self._collect(measurement, before_s, measurement.time_s)
        return measurement

    def _reason_to_hold(self, shot: Shot) -> Measurement | None:
        if shot.withdrawn:
            return Measurement(status=Status.WITHDRAWN, message="taken back before the trigger")
        for interlock in self._settings.interlocks:
            connected = self._pvs[interlock.pv].connected
            if (state := self._number(interlock.pv) if connected else math.nan) != interlock.ok:
                text = f"{interlock.pv} reads {state:g}" if connected else f"{interlock.pv} is gone"
                return Measurement(status=Status.INTERLOCK, message=text)
        if absent := self._disconnected():
            return Measurement(status=Status.FAULT, message=f"not fired: lost {', '.join(absent)}")
        if (counter := self._settings.targets_left) and not self._number(counter) > 0:
            return Measurement(status=Status.OUT_OF_TARGETS, message=f"{counter} shows none")
        return None

    def _wait_until_settled(self, shot: Shot) -> Measurement | None:
        """None once every readback has stayed within tolerance for `settle_s`."""
        settings = self._settings
        started_s = moving_s = time.monotonic()
        while not (held := self._reason_to_hold(shot)):
            readback = self._readback()
            moving = [
                f"{name} was told {shot.setpoint[name]:g} and reads {readback[name]:g}"
                for name, knob in settings.knobs.items()
                if not abs(readback[name] - shot.setpoint[name]) <= knob.tolerance
                or (knob.done and not self._number(knob.done) > 0)
            ]
            now_s = time.monotonic()
            if moving and now_s > started_s + settings.move_timeout_s:
                text = f"not fired: after {settings.move_timeout_s:g} s, {'; '.join(moving)}"
                return Measurement(status=Status.FAULT, readback=readback, message=text)
            if moving:
                moving_s = now_s
            elif now_s >= moving_s + settings.settle_s:
                return None
            time.sleep(POLL_S)
        return held

    def _collect(
        self, measurement: Measurement, before_s: dict[str, float], fired_s: float
    ) -> None:
        """Fill in the outcomes whose time stamps are both new and later than the trigger."""
        settings = self._settings
        deadline_s = time.monotonic() + settings.outcome_timeout_s
        fresh: dict[str, Any] = {}
        notes: dict[str, str] = {}
        while waiting := [name for name in before_s if name not in fresh]:
            for name in waiting:
                notes[name] = f"{name} gave nothing new"
                with contextlib.suppress(TimeoutError):  # one dead camera must not lose the rest
                    response = self._get(name)
                    stamp_s = response.metadata.timestamp
                    if stamp_s > before_s[name] and stamp_s >= fired_s - settings.clock_skew_s:
                        fresh[name] = response
                        del notes[name]
                    elif stamp_s > before_s[name]:
                        notes[name] = (
                            f"{name} is stamped {fired_s - stamp_s:.3g} s before the trigger "
                            "(if its IOC's clock runs behind, set clock_skew_s)"
                        )
            if not notes or time.monotonic() > deadline_s:
                break
            time.sleep(POLL_S)
        measurement.message = "; ".join(notes.values())
        measurement.outcomes = {
            name: _scalar(fresh[signal.pv]) if signal.pv in fresh else math.nan
            for name, signal in settings.outcomes.items()
        }
        with contextlib.suppress(TimeoutError):
            self._add_extras(measurement, fresh)
        if measurement.spectrum is None and all(map(math.isnan, measurement.outcomes.values())):
            measurement.status = Status.NO_DATA

    def _add_extras(self, measurement: Measurement, fresh: dict[str, Any]) -> None:
        spectrum, counter = self._settings.spectrum, self._settings.shot_number
        if spectrum and (response := fresh.get(spectrum.pv)) is not None and _valid(response):
            measurement.energy_mev = np.array(self._get(spectrum.energy_mev).data, dtype=float)
            measurement.spectrum = np.array(response.data, dtype=float)
        if counter and (number := self._number(counter)) >= 0:
            measurement.facility_shot = int(number)


def _valid(response: Any) -> bool:
    return len(response.data) > 0 and response.metadata.severity != _INVALID


def _scalar(response: Any) -> float:
    return float(response.data[0]) if _valid(response) else math.nan
